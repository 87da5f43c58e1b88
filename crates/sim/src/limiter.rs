//! The ways in which sites count requests.

use std::collections::VecDeque;

#[derive(Clone, Debug)]
pub enum Limiter {
    TokenBucket {
        rate: f64,
        burst: f64,
        used: f64,
        at: f64,
    },
    FixedWindow {
        limit: u32,
        window: f64,
        offset: f64,
        current: f64,
        used: u32,
    },
    SlidingLog {
        limit: u32,
        window: f64,
        accepted: VecDeque<f64>,
    },
    /// This window's count, plus the last one's in proportion, as in HAProxy and at Cloudflare.
    SlidingCounter {
        limit: u32,
        window: f64,
        counts_refusals: bool,
        current: f64,
        used: f64,
        before: f64,
    },
    Ban {
        inner: Box<Limiter>,
        length: f64,
        until: f64,
    },
    Stacked(Vec<Limiter>),
}

impl Limiter {
    pub fn token_bucket(rate: f64, burst: u32) -> Self {
        Self::TokenBucket { rate, burst: burst.into(), used: 0.0, at: 0.0 }
    }

    /// The run begins `offset` seconds into a window.
    pub fn fixed_window(limit: u32, window: f64, offset: f64) -> Self {
        Self::FixedWindow { limit, window, offset, current: 0.0, used: 0 }
    }

    pub fn sliding_log(limit: u32, window: f64) -> Self {
        Self::SlidingLog { limit, window, accepted: VecDeque::new() }
    }

    pub fn sliding_counter(limit: u32, window: f64, counts_refusals: bool) -> Self {
        Self::SlidingCounter { limit, window, counts_refusals, current: 0.0, used: 0.0, before: 0.0 }
    }

    pub fn with_ban(self, length: f64) -> Self {
        Self::Ban { inner: Box::new(self), length, until: 0.0 }
    }

    /// Changes a token bucket's rate from now on.
    pub fn set_rate(&mut self, new: f64) {
        if let Self::TokenBucket { rate, .. } = self {
            *rate = new;
        }
    }

    /// The highest rate that it accepts for ever.
    pub fn limit(&self) -> f64 {
        match self {
            Self::TokenBucket { rate, .. } => *rate,
            Self::FixedWindow { limit, window, .. }
            | Self::SlidingLog { limit, window, .. }
            | Self::SlidingCounter { limit, window, .. } => f64::from(*limit) / window,
            Self::Ban { inner, .. } => inner.limit(),
            Self::Stacked(all) => all.iter().map(Self::limit).fold(f64::INFINITY, f64::min),
        }
    }

    /// Counts a request. A refusal comes with the seconds until one would pass.
    pub fn admit(&mut self, now: f64) -> Result<(), f64> {
        match self {
            Self::TokenBucket { rate, burst, used, at } => {
                *used = (*used - (now - *at) * *rate).max(0.0);
                *at = now;
                let short = *used + 1.0 - *burst;
                pass_or_wait(short <= 0.0, short / *rate)?;
                *used += 1.0;
                Ok(())
            }
            Self::FixedWindow { limit, window, offset, current, used } => {
                let position = (now + *offset) / *window;
                if position.floor() != *current {
                    *current = position.floor();
                    *used = 0;
                }
                pass_or_wait(used < limit, (1.0 - position.fract()) * *window)?;
                *used += 1;
                Ok(())
            }
            Self::SlidingLog { limit, window, accepted } => {
                while accepted.pop_front_if(|at| *at + *window <= now).is_some() {}
                let wait = accepted.front().map_or(0.0, |oldest| oldest + *window - now);
                pass_or_wait(accepted.len() < *limit as usize, wait)?;
                accepted.push_back(now);
                Ok(())
            }
            Self::SlidingCounter { limit, window, counts_refusals, current, used, before } => {
                let (position, limit) = (now / *window, f64::from(*limit));
                if position.floor() != *current {
                    *before = if position.floor() == *current + 1.0 { *used } else { 0.0 };
                    *current = position.floor();
                    *used = 0.0;
                }
                let left = 1.0 - position.fract();
                let passes = *before * left + *used < limit;
                if passes || *counts_refusals {
                    *used += 1.0;
                }
                let wait = if *used < limit { left - (limit - *used) / *before } else { left + 1.0 - limit / *used };
                pass_or_wait(passes, wait * *window)
            }
            Self::Ban { inner, length, until } => {
                if now >= *until && inner.admit(now).is_err() {
                    *until = now + *length;
                }
                pass_or_wait(now >= *until, *until - now)
            }
            Self::Stacked(all) => all.iter_mut().try_for_each(|limiter| limiter.admit(now)),
        }
    }
}

fn pass_or_wait(passes: bool, wait: f64) -> Result<(), f64> {
    if passes { Ok(()) } else { Err(wait) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all() -> [Limiter; 4] {
        [
            Limiter::token_bucket(2.0, 20),
            Limiter::fixed_window(20, 10.0, 3.0),
            Limiter::sliding_log(20, 10.0),
            Limiter::sliding_counter(20, 10.0, false),
        ]
    }

    #[test]
    fn each_accepts_its_limit_and_no_more() {
        for mut limiter in all() {
            let accepted = (0..100_000).filter(|&n| limiter.admit(f64::from(n) / 50.0).is_ok()).count();
            assert!((3950..=4030).contains(&accepted), "{accepted} by {limiter:?}");
        }
    }

    #[test]
    fn the_wait_that_comes_with_a_refusal_is_exact() {
        for mut limiter in all() {
            let mut now = 0.0;
            for _ in 0..500 {
                now += 0.21;
                if let Err(wait) = limiter.admit(now) {
                    assert!(limiter.clone().admit(now + wait * 0.99 - 1e-6).is_err() || wait < 1e-3, "{limiter:?}");
                    now += wait + 1e-6;
                    assert_eq!(limiter.admit(now), Ok(()), "{limiter:?}");
                }
            }
        }
    }
}
