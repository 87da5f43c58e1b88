//! Progress that only counts while demand fills the rate.

use std::time::Duration;

use crate::Rate;
use crate::tuning::TUNING;

/// A count of clean answers that unused slots set back. An application-limited sender proves nothing about a rate, and
/// at a saturated rate the count measures time too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SaturatedRun(u32);

impl SaturatedRun {
    pub fn of(answers: u32) -> Self {
        Self(answers)
    }

    /// The answers that take `span` at `rate`, and no fewer than `at_least`.
    pub fn length(rate: Rate, span: Duration, at_least: u32) -> u32 {
        at_least.max((rate.get() * span.as_secs_f64()).ceil() as u32)
    }

    /// Counts an answer whose request followed `unused_slots`, and returns whether `length` is reached.
    pub fn advance(&mut self, unused_slots: u32, length: u32) -> bool {
        self.0 = self.0.saturating_add(1);
        self.set_back(unused_slots, length);
        self.0 >= length
    }

    pub fn set_back(&mut self, unused_slots: u32, length: u32) {
        let max_setback = length.div_ceil(TUNING.max_setback_divisor);
        self.0 = self.0.saturating_sub(unused_slots.saturating_mul(TUNING.setback_per_unused_slot).min(max_setback));
    }

    pub fn answers(self) -> u32 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demand_for_every_other_slot_never_completes_a_run() {
        let mut run = SaturatedRun::default();
        assert!((0..1000).all(|_| !run.advance(1, 20)));
        assert_eq!((0..1000).position(|_| run.advance(0, 20)), Some(19));
    }

    #[test]
    fn one_long_gap_costs_a_quarter_of_the_length() {
        let mut run = SaturatedRun::of(79);
        run.advance(10_000, 100);
        assert_eq!(run.answers(), 55);
    }
}
