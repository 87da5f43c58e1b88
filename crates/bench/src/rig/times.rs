//! When requests reached a site, and figures from that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Request;
use http::header::HOST;
use parking_lot::Mutex;

use super::{Server, page};

/// A server that notes each arrival, by site.
pub struct Stopwatch {
    pub server: Server,
    arrivals: Arc<Mutex<HashMap<String, Vec<Instant>>>>,
}

impl Stopwatch {
    pub fn start() -> anyhow::Result<Self> {
        let arrivals = Arc::<Mutex<HashMap<String, Vec<Instant>>>>::default();
        let noted = arrivals.clone();
        let server = Server::start(move |request: Request<_>| {
            let site = request.headers().get(HOST).and_then(|site| site.to_str().ok()).unwrap_or_default();
            noted.lock().entry(site.to_owned()).or_default().push(Instant::now());
            page(&[])
        })?;
        Ok(Self { server, arrivals })
    }

    pub fn take(&self, site: u32) -> Vec<Instant> {
        self.arrivals.lock().remove(&self.server.site(site).to_string()).unwrap_or_default()
    }
}

/// Per second, between the first arrival and the last.
pub fn mean_rate(arrivals: &[Instant]) -> Option<f64> {
    let [first, .., last] = arrivals else { return None };
    Some((arrivals.len() - 1) as f64 / (*last - *first).as_secs_f64())
}

/// The most arrivals within any stretch shorter than `span`.
pub fn busiest(arrivals: &[Instant], span: Duration) -> usize {
    let from = |(index, start): (usize, &Instant)| arrivals[index..].partition_point(|at| *at < *start + span);
    arrivals.iter().enumerate().map(from).max().unwrap_or(0)
}

pub fn median_ms(mut spans: Vec<Duration>) -> f64 {
    spans.sort_unstable();
    spans.get(spans.len() / 2).map_or(f64::NAN, |span| span.as_secs_f64() * 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_shows_in_the_busiest_stretch_and_not_in_the_mean() {
        let start = Instant::now();
        let at = |milliseconds: [u64; 5]| milliseconds.map(|at| start + Duration::from_millis(at));
        let (even, bursty) = (at([0, 500, 1000, 1500, 2000]), at([0, 990, 1000, 1010, 2000]));
        assert_eq!([mean_rate(&even), mean_rate(&bursty)], [Some(2.0); 2]);
        assert_eq!([even, bursty].map(|arrivals| busiest(&arrivals, Duration::from_millis(500))), [1, 3]);
        assert_eq!(mean_rate(&even[..1]), None);
    }
}
