//! One announced limit: so many requests until a reset.

use std::time::Duration;

use schema::commitments;

use crate::moment::scale;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Policy, Quota, Rate};

#[derive(Clone, Copy, Debug)]
pub(super) struct QuotaWindow {
    pub limit: u64,
    /// Less the requests in flight. `None` if the site gives only its rate.
    pub remaining: Option<u64>,
    pub resets_at: Moment,
    /// As announced, or else the longest wait for a reset seen so far.
    length: Duration,
}

impl QuotaWindow {
    /// Fills in what the site leaves out from the `known` state of the same window.
    pub fn read(now: Moment, quota: &Quota, known: Option<&Self>, policy: &Policy) -> Self {
        let reset = quota.reset.or(quota.window).unwrap_or(policy.window).min(policy.max_hold);
        let most_seen = quota.remaining.unwrap_or(0).saturating_add(1).max(known.map_or(0, |known| known.limit));
        let gives_a_rate = quota.limit.is_some() && quota.window.is_some();
        Self {
            limit: quota.limit.unwrap_or(most_seen).max(1),
            remaining: if quota.remaining.is_some() || gives_a_rate { quota.remaining } else { Some(UNLIMITED) },
            resets_at: now + reset,
            length: quota.window.unwrap_or(known.map_or(reset, |known| known.length.max(reset))),
        }
    }

    pub fn spend(&mut self, requests: u32) {
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining.saturating_sub(requests.into());
        }
    }

    /// The rate that it allows for good.
    pub fn rate(&self) -> Rate {
        if self.remaining > Some(UNLIMITED / 2) { Rate::MAX } else { Rate::of(self.limit as f64, self.length) }
    }

    /// When a request that takes `slots` may leave. The first half is free, and the rest is spread up to the reset.
    pub fn ready_at(&self, last_sent: Moment, slots: u32) -> Moment {
        match self.remaining {
            // Only an answer can tell how much the reset brought back.
            Some(0) if last_sent >= self.resets_at => last_sent + TUNING.quota_answer_timeout,
            Some(0) => self.resets_at,
            Some(remaining) if remaining <= self.limit / TUNING.quota_reserve_divisor => {
                let share = (f64::from(slots) / (remaining as f64 + 1.0)).min(1.0);
                last_sent + scale(self.resets_at.since(last_sent), share)
            }
            _ => Moment::EPOCH,
        }
    }

    /// `log2(limit / (remaining + 1/2))`, rounded down. `None` if the count is not worth saving.
    pub fn halvings(&self) -> Option<u32> {
        if self.length < TUNING.quota_min_saved_window {
            return None;
        }
        (self.limit.saturating_mul(2) / (self.remaining?.saturating_mul(2) | 1)).checked_ilog2()
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::QuotaWindow {
        let Self { limit, remaining, resets_at, length } = *self;
        commitments::QuotaWindow { limit, remaining, resets_at: clock.time(resets_at), length }
    }

    pub fn restore(stored: &commitments::QuotaWindow, clock: ClockOffset) -> Self {
        let commitments::QuotaWindow { limit, remaining, resets_at, length } = *stored;
        Self { limit, remaining, resets_at: clock.moment(resets_at), length }
    }
}

/// The count of a limit that came with neither a count nor a window, and so says nothing about the rate.
const UNLIMITED: u64 = u64::MAX;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};

    fn of_100(remaining: Option<u64>, window: Option<Duration>) -> QuotaWindow {
        let quota = Quota { limit: Some(100), remaining, reset: Some(secs(40.0)), window };
        QuotaWindow::read(at(0.0), &quota, None, &Policy::default())
    }

    #[test]
    fn the_first_half_is_free_and_the_rest_is_spread_up_to_the_reset() {
        let ready_at = |remaining| of_100(Some(remaining), None).ready_at(at(0.0), 1);
        assert_eq!([51, 39, 1, 0].map(ready_at), [Moment::EPOCH, at(1.0), at(20.0), at(40.0)]);
    }

    #[test]
    fn a_limit_gives_a_rate_only_with_a_count_or_a_window() {
        assert_eq!(of_100(None, None).rate(), Rate::MAX);
        assert_eq!(of_100(None, Some(secs(50.0))).rate(), rate(2.0));
        assert_eq!(of_100(Some(7), None).rate(), rate(2.5));
    }
}
