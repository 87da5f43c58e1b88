//! The demo's site: a token bucket that shuts out whoever empties it, as many CDNs' rate rules do.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

#[derive(Clone)]
pub struct Site {
    pub address: SocketAddr,
    start: Instant,
    limiter: Arc<Mutex<Limiter>>,
}

/// Its times count from the start of the demo.
#[derive(Default)]
struct Limiter {
    /// How much of the burst is used up.
    level: f64,
    drained_at: Duration,
    shut_until: Duration,
    served: Vec<Duration>,
    refused: Vec<Duration>,
}

pub const LIMIT: f64 = 40.0;
pub const SHUT_OUT: Duration = Duration::from_secs(2);
const BURST: f64 = 10.0;

impl Site {
    pub async fn open(start: Instant, tasks: &mut JoinSet<Result<()>>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let site = Self { address: listener.local_addr()?, start, limiter: Arc::default() };
        tasks.spawn(site.clone().serve(listener));
        Ok(site)
    }

    pub fn pages_since(&self, since: Duration) -> usize {
        self.limiter().served.iter().filter(|at| **at >= since).count()
    }

    pub fn refusals(&self) -> Vec<Duration> {
        self.limiter().refused.clone()
    }

    async fn serve(self, listener: TcpListener) -> Result<()> {
        loop {
            let (socket, _) = listener.accept().await?;
            let site = self.clone();
            let service = service_fn(move |_| std::future::ready(Ok::<_, Infallible>(site.answer())));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    }

    fn answer(&self) -> Response<String> {
        let Err(wait) = self.limiter().admit(self.start.elapsed()) else {
            return Response::new("A page worth having.\n".to_owned());
        };
        let mut refusal = Response::new("Too many requests.\n".to_owned());
        *refusal.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        refusal.headers_mut().insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        refusal
    }

    fn limiter(&self) -> MutexGuard<'_, Limiter> {
        self.limiter.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Limiter {
    /// The error is how long the site stays shut.
    fn admit(&mut self, now: Duration) -> Result<(), Duration> {
        self.level = (self.level - now.saturating_sub(self.drained_at).as_secs_f64() * LIMIT).max(0.0);
        self.drained_at = now;
        if self.level + 1.0 > BURST && now >= self.shut_until {
            self.shut_until = now + SHUT_OUT;
        }
        if now < self.shut_until {
            self.refused.push(now);
            return Err(self.shut_until - now);
        }
        self.level += 1.0;
        self.served.push(now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusals_in_a_minute(rate: f64) -> usize {
        let mut limiter = Limiter::default();
        (0..(60.0 * rate) as u32)
            .filter(|n| limiter.admit(Duration::from_secs_f64(f64::from(*n) / rate)).is_err())
            .count()
    }

    #[test]
    fn the_limit_is_the_one_that_the_demo_states() {
        assert_eq!(refusals_in_a_minute(LIMIT), 0);
        assert!(refusals_in_a_minute(LIMIT * 1.02) > 0);
    }
}
