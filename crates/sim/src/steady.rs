//! The grid of limiters that never change, and how a rule scores on it.

use std::fmt;

use fastrand::Rng;
use pace::{Policy, Rate};

use crate::limiter::Limiter;
use crate::rule::{Curtsy, Rival, Rule, Throttle};
use crate::site::{self, RefusalStyle, Reply};
use crate::world::{Scraper, World};

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub family: Family,
    /// Each seed moves it by up to a fifth, so that no rule is lucky in its steps.
    pub per_minute: f64,
    pub refusal: RefusalStyle,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    TokenBucket { burst: u32 },
    FixedWindow { seconds: f64 },
    SlidingLog,
    SlidingCounter,
    RefusalsCount,
    Ban,
    Stacked,
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub case: Case,
    pub limit: f64,
    /// Of the limit, in the last third of the run.
    pub share: f64,
    pub refusals: usize,
    /// The share of all requests that the limiter refused.
    pub refused: f64,
    pub inside_retry_after: usize,
    /// Seconds to the first knee, and the share of the limit delivered until then.
    pub search: Option<(f64, f64)>,
}

impl Case {
    /// Every family at every rate, with and without Retry-After.
    pub fn grid(seeds: u64) -> Vec<Self> {
        let mut cases = Vec::new();
        for family in Family::ALL {
            for per_minute in [2.0, 6.0, 20.0, 60.0, 150.0, 500.0, 1500.0] {
                for refusal in [RefusalStyle::RetryAfter, RefusalStyle::Bare(429)] {
                    let first = cases.len() as u64;
                    cases.extend((first..first + seeds).map(|seed| Self { family, per_minute, refusal, seed }));
                }
            }
        }
        cases
    }

    pub fn curtsy(self, margin: f64) -> (Score, World<Curtsy>) {
        let (score, world) = self.run(Curtsy::new(Policy { margin, ..unbounded() }, 1, self.seed), 0.0);
        let search = world.rule.first_knee().map(|at| (at, world.log.rate(0.0..at) / score.limit));
        (Score { search, ..score }, world)
    }

    pub fn rival(self, throttle: Throttle) -> Score {
        // The textbook's stages alone take 160 minutes, which is not held against it.
        let head_start = if matches!(throttle, Throttle::Textbook { .. }) { 9600.0 } else { 0.0 };
        self.run(Rival::new(throttle, self.seed), head_start).0
    }

    pub fn limiter(self) -> Limiter {
        let mut rng = Rng::with_seed(self.seed);
        let rate = self.per_minute / 60.0 * (0.8 + 0.4 * rng.f64());
        let per = |seconds: f64| ((rate * seconds).round() as u32).max(1);
        match self.family {
            Family::TokenBucket { burst } => Limiter::token_bucket(rate, burst),
            Family::FixedWindow { seconds } => Limiter::fixed_window(per(seconds), seconds, seconds * rng.f64()),
            Family::SlidingLog => Limiter::sliding_log(per(60.0), 60.0),
            Family::SlidingCounter => Limiter::sliding_counter(per(60.0), 60.0, false),
            Family::RefusalsCount => Limiter::sliding_counter(per(60.0), 60.0, true),
            Family::Ban => Limiter::sliding_log(per(60.0), 60.0).with_ban(300.0),
            Family::Stacked => Limiter::Stacked(vec![
                Limiter::fixed_window(per(3.0).max(2), 1.0, rng.f64()),
                Limiter::fixed_window(per(60.0), 60.0, 60.0 * rng.f64()),
            ]),
        }
    }

    /// An hour, or 3,000 requests' worth of the limit if that is longer, with 1% stray 503s.
    fn run<R: Rule>(self, rule: R, head_start: f64) -> (Score, World<R>) {
        let limit = self.limiter().limit();
        let mut site =
            site::with_strays(site::limited(self.limiter(), self.refusal), Reply::status(503), 0.01, !self.seed);
        let mut world = World::new(rule, Scraper::BUSY, self.seed);
        let length = (3000.0 / limit).max(3600.0);
        // A rule that hammers a slow site has shown what it does long before the end.
        world.run_until(head_start + length, &mut site, |world| world.log.hits.len() >= MAX_REQUESTS);
        let (log, end) = (&world.log, world.now());
        let score = Score {
            case: self,
            limit,
            share: log.rate(end - length.min(end) / 3.0..end) / limit,
            refusals: log.refusals(),
            refused: log.refusals() as f64 / log.hits.len() as f64,
            inside_retry_after: log.inside_retry_after,
            search: None,
        };
        (score, world)
    }
}

impl Family {
    pub const ALL: [Self; 11] = [
        Self::TokenBucket { burst: 2 },
        Self::TokenBucket { burst: 20 },
        Self::TokenBucket { burst: 100 },
        Self::FixedWindow { seconds: 10.0 },
        Self::FixedWindow { seconds: 60.0 },
        Self::FixedWindow { seconds: 300.0 },
        Self::SlidingLog,
        Self::SlidingCounter,
        Self::RefusalsCount,
        Self::Ban,
        Self::Stacked,
    ];
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TokenBucket { burst } => write!(f, "Token bucket, burst {burst}"),
            Self::FixedWindow { seconds } => write!(f, "Fixed window, {seconds} s"),
            Self::SlidingLog => f.write_str("Sliding log, 60 s"),
            Self::SlidingCounter => f.write_str("Sliding counter, 60 s"),
            Self::RefusalsCount => f.write_str("The same, counting refusals"),
            Self::Ban => f.write_str("5 min ban after a breach"),
            Self::Stacked => f.write_str("Per second and per minute"),
        }
    }
}

/// The defaults, with the maximum rates out of the way.
pub fn unbounded() -> Policy {
    Policy { max_rate: Rate::per_second(1000.0), max_total_rate: Some(Rate::per_second(10_000.0)), ..Policy::default() }
}

/// The value that `percent` of the others do not exceed. NaN if there are none.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

const MAX_REQUESTS: usize = 120_000;
