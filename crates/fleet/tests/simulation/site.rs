//! A site that answers as it is told to, and logs each request.

use std::ops::Range;
use std::time::Duration;

use pace::{Outcome, Quota, Report, Signal};

#[derive(Default)]
pub struct Site {
    pub log: Vec<Arrival>,
    /// The next request of that instance gets a 429, with this Retry-After.
    pub refusal: Option<(usize, Option<Duration>)>,
    /// The next request of that instance gets a 200 that spends a quota for this long.
    pub last_of_quota: Option<(usize, Duration)>,
    /// One request in so many gets a bare 503.
    pub fails_one_in: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Duration,
    pub instance: usize,
    pub is_apart: bool,
    /// The instance has lost Redis while another may have it, and has not shared since.
    pub is_cut_off: bool,
}

impl Site {
    pub const LATENCY: Duration = Duration::from_millis(20);

    pub fn answer(&mut self, arrival: Arrival) -> Report {
        self.log.push(arrival);
        if let Some((_, retry_after)) = self.refusal.take_if(|(instance, _)| *instance == arrival.instance) {
            return Report { outcome: Outcome::Pushback(Signal::TooManyRequests), retry_after, ..Report::default() };
        }
        if let Some((_, reset)) = self.last_of_quota.take_if(|(instance, _)| *instance == arrival.instance) {
            let quota = Quota { limit: Some(1000), remaining: Some(0), reset: Some(reset), window: None };
            return Report { quotas: vec![quota], ..Report::default() };
        }
        if self.fails_one_in.is_some_and(|one_in| self.log.len().is_multiple_of(one_in)) {
            return Report { outcome: Outcome::Failure(Signal::ServerError), ..Report::default() };
        }
        Report { latency: Some(Self::LATENCY), ..Report::default() }
    }

    pub fn during(&self, span: Range<Duration>) -> impl Iterator<Item = &Arrival> {
        self.log.iter().filter(move |arrival| span.contains(&arrival.at))
    }

    /// The most requests in any span of that length, of those that `counts` picks, and when that span began.
    pub fn most_within(&self, length: Duration, counts: impl Fn(&Arrival) -> bool) -> (usize, Duration) {
        let times = Vec::from_iter(self.log.iter().filter(|arrival| counts(arrival)).map(|arrival| arrival.at));
        let from =
            |(first, &start): (usize, &Duration)| (times.partition_point(|&at| at < start + length) - first, start);
        times.iter().enumerate().map(from).max().unwrap_or_default()
    }
}
