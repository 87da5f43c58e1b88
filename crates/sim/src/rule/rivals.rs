//! Other ways to pace a scraper, written from their usual descriptions.

use std::collections::VecDeque;

use fastrand::Rng;
use foldhash::HashMap;
use pace::{Outcome, Report};

use super::{Attempt, RETRIES, Rule};

/// A queue with eight requests in flight and two retries, like curtsy's, and a [`Throttle`] to set its pace.
pub struct Rival {
    throttle: Throttle,
    rng: Rng,
    waiting: VecDeque<u64>,
    /// When each request in flight left.
    sent: HashMap<u64, f64>,
    retries: HashMap<u64, u32>,
    next_send: f64,
    /// The last hold that it chose itself, until an answer is clean.
    backoff: f64,
    recovery_started_at: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Throttle {
    /// One rate, whatever happens.
    Fixed { rate: f64 },
    /// Full speed. After a refusal everything waits: for the Retry-After, or else for a time that doubles.
    Backoff,
    /// The delay moves halfway to the last response time, and an error never shortens it.
    AutoThrottle { delay: f64 },
    /// Doubles until the first refusal. Then each refusal halves the rate and waits like [`Self::Backoff`], and ten
    /// clean answers add a twentieth of the refused rate.
    Aimd { rate: f64, step: Option<f64>, clean: u32 },
    /// Doubles after 40 clean requests, and after a refusal stays at 60% of the last clean rate. It waits like
    /// [`Self::Backoff`].
    Textbook { rate: f64, clean: u32, settled: bool },
}

impl Throttle {
    pub const AUTO_THROTTLE: Self = Self::AutoThrottle { delay: 5.0 };
    pub const AIMD: Self = Self::Aimd { rate: 1.0, step: None, clean: 0 };
    pub const TEXTBOOK: Self = Self::Textbook { rate: 0.5 / 60.0, clean: 0, settled: false };

    fn gap(&self, rng: &mut Rng) -> f64 {
        match *self {
            Self::Fixed { rate } | Self::Aimd { rate, .. } | Self::Textbook { rate, .. } => 1.0 / rate,
            Self::Backoff => 0.0,
            Self::AutoThrottle { delay } => delay * (0.5 + rng.f64()),
        }
    }

    fn time(&mut self, report: &Report) {
        if let (Self::AutoThrottle { delay }, Some(latency)) = (self, report.latency) {
            let proposed = latency.as_secs_f64().max(f64::midpoint(*delay, latency.as_secs_f64())).min(60.0);
            *delay = if report.status == Some(200) { proposed } else { proposed.max(*delay) };
        }
    }

    fn accept(&mut self) {
        match self {
            Self::Aimd { rate, step, clean } => {
                *clean = (*clean + 1) % 10;
                *rate += if *clean == 0 { step.unwrap_or(*rate) } else { 0.0 };
            }
            Self::Textbook { rate, clean, settled: false } => {
                *clean = (*clean + 1) % 40;
                *rate *= if *clean == 0 { 2.0 } else { 1.0 };
            }
            _ => {}
        }
    }

    fn cut(&mut self) {
        match *self {
            Self::Aimd { rate, .. } => *self = Self::Aimd { rate: rate / 2.0, step: Some(rate / 20.0), clean: 0 },
            Self::Textbook { rate, settled: false, .. } => {
                *self = Self::Textbook { rate: rate * 0.3, clean: 0, settled: true }
            }
            _ => {}
        }
    }

    fn waits(&self) -> bool {
        !matches!(self, Self::Fixed { .. } | Self::AutoThrottle { .. })
    }
}

impl Rival {
    pub fn new(throttle: Throttle, seed: u64) -> Self {
        let (waiting, sent, retries) = Default::default();
        Self {
            throttle,
            rng: Rng::with_seed(seed),
            waiting,
            sent,
            retries,
            next_send: 0.0,
            backoff: 0.0,
            recovery_started_at: -1.0,
        }
    }

    /// One wave of refusals cuts once, and so does one spell of them. Stray 503s are only retried.
    fn push_back(&mut self, now: f64, sent: f64, report: &Report) {
        if sent > self.recovery_started_at {
            if self.backoff == 0.0 {
                self.throttle.cut();
            }
            self.backoff = (self.backoff * 2.0).clamp(1.0, 240.0);
            self.recovery_started_at = now;
        }
        let wait = report.retry_after.map_or(self.backoff, |wait| wait.as_secs_f64());
        self.next_send = self.next_send.max(now + wait * (1.0 + self.rng.f64() / 10.0));
    }
}

impl Rule for Rival {
    fn ask(&mut self, _: f64, url: u64) {
        self.waiting.push_back(url);
    }

    fn release(&mut self, now: f64, leaving: &mut Vec<Attempt>) -> Option<f64> {
        while self.sent.len() < CONCURRENCY && !self.waiting.is_empty() {
            if now < self.next_send {
                return Some(self.next_send);
            }
            let url = self.waiting.pop_front()?;
            self.sent.insert(url, now);
            leaving.push(Attempt { url, exit: 0 });
            self.next_send = now + self.throttle.gap(&mut self.rng);
        }
        None
    }

    fn answer(&mut self, now: f64, Attempt { url, .. }: Attempt, report: &Report) -> bool {
        let sent = self.sent.remove(&url).unwrap_or(now);
        self.throttle.time(report);
        match report.outcome {
            Outcome::Clean if sent > self.recovery_started_at => {
                self.backoff = 0.0;
                self.throttle.accept();
            }
            Outcome::Pushback(_) if self.throttle.waits() => self.push_back(now, sent, report),
            _ => {}
        }
        let retries = self.retries.remove(&url).unwrap_or(0);
        let retry = report.outcome != Outcome::Clean && retries < RETRIES;
        if retry {
            self.retries.insert(url, retries + 1);
            self.waiting.push_front(url);
        }
        retry
    }
}

const CONCURRENCY: usize = 8;
