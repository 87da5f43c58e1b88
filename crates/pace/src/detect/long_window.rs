//! Detects a limit over a span far longer than any stage, such as 1,000 requests an hour.

use std::time::Duration;

use schema::working;

use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Rate};

/// Such a site opens, lets its allowance through at any rate, and is closed for the rest of its window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LongWindowDetector {
    /// The end of the last long closure.
    opened_at: Option<Moment>,
    /// Requests accepted since then.
    accepted: u32,
    /// The same for the cycle before.
    accepted_before: u32,
}

/// From one opening of a long window to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cycle {
    pub accepted: u32,
    pub rate: Rate,
    pub closed_for: Duration,
}

impl LongWindowDetector {
    pub fn on_clean(&mut self) {
        self.accepted = self.accepted.saturating_add(1);
    }

    /// The cycle that a long closure completes by ending at `opened_at`, if it followed closely on the last one.
    pub fn cycle(&self, opened_at: Moment, closed_for: Duration) -> Option<Cycle> {
        let length = opened_at.since(self.opened_at?);
        if length > closed_for.saturating_mul(TUNING.cycle_max_closures) || self.accepted < TUNING.cycle_min_accepted {
            return None;
        }
        Some(Cycle { accepted: self.accepted, rate: Rate::of(self.accepted.into(), length), closed_for })
    }

    /// Whether the site accepted as many requests in this cycle as in the last. Between outages it does not.
    pub fn repeats_its_allowance(&self) -> bool {
        self.accepted.abs_diff(self.accepted_before) <= self.accepted_before / TUNING.cycle_alike_divisor
    }

    pub fn on_long_closure_ended(&mut self, opened_at: Moment) {
        *self = Self { opened_at: Some(opened_at), accepted: 0, accepted_before: self.accepted };
    }

    pub fn save(&self, clock: ClockOffset) -> working::LongWindow {
        let opened_at = self.opened_at.map(|at| clock.time(at));
        working::LongWindow { opened_at, accepted: self.accepted, before: self.accepted_before }
    }

    pub fn restore(stored: &working::LongWindow, clock: ClockOffset) -> Self {
        let opened_at = stored.opened_at.map(|at| clock.moment(at));
        Self { opened_at, accepted: stored.accepted, accepted_before: stored.before }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};

    fn accept(detector: &mut LongWindowDetector, requests: u32) {
        for _ in 0..requests {
            detector.on_clean();
        }
    }

    #[test]
    fn two_closures_in_close_succession_give_the_rate_between_their_ends() {
        let mut detector = LongWindowDetector::default();
        accept(&mut detector, 900);
        assert_eq!(detector.cycle(at(0.0), secs(3000.0)), None);
        detector.on_long_closure_ended(at(0.0));
        accept(&mut detector, 900);
        assert_eq!(detector.cycle(at(3600.0), secs(3000.0)).map(|cycle| cycle.rate), Some(rate(0.25)));
        assert_eq!(detector.cycle(at(3600.0), secs(600.0)), None);
        assert!(detector.repeats_its_allowance());
        accept(&mut detector, 100);
        assert!(!detector.repeats_its_allowance());
    }
}
