//! Additive increase and multiplicative decrease, under a ceiling.

use std::time::Duration;

use crate::Rate;
use crate::saturated_run::SaturatedRun;
use crate::tuning::TUNING;

/// Keeps a share of the ceiling and not a rate, so a cut outlasts a change of ceiling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Aimd {
    share: f32,
    /// Towards the next increase.
    progress: SaturatedRun,
    /// The share that it may grow back to.
    max_share: f32,
}

impl Aimd {
    pub fn rate(&self, ceiling: Rate, min_rate: Rate) -> Rate {
        ceiling.times(self.share.into()).max(min_rate).min(ceiling)
    }

    pub fn is_cut(&self) -> bool {
        self.share < 1.0
    }

    pub fn cut(&mut self, ceiling: Rate, min_rate: Rate) {
        let lowest = (min_rate.get() / ceiling.get()).min(1.0) as f32;
        *self =
            Self { share: (self.share / TUNING.cut_divisor).max(lowest), progress: SaturatedRun::default(), ..*self };
    }

    /// Cuts to `rate`, unless it is lower already.
    pub fn cut_to(&mut self, rate: Rate, ceiling: Rate) {
        self.share = self.share.min((rate.get() / ceiling.get()) as f32);
    }

    /// Keeps it from growing past where it is now.
    pub fn freeze(&mut self) {
        self.max_share = self.max_share.min(self.share);
    }

    pub fn unfreeze(&mut self) {
        self.max_share = 1.0;
    }

    /// Takes back a cut whose cause was not the rate.
    pub fn undo_cut(&mut self) {
        self.share = (self.share * TUNING.cut_divisor).min(self.max_share);
    }

    /// Counts a clean answer, and returns whether it brought the rate back to the ceiling.
    pub fn grow(&mut self, rate: Rate, memory: Duration, unused_slots: u32) -> bool {
        if !self.is_cut() {
            return false;
        }
        let length = SaturatedRun::length(rate, memory / TUNING.increases_per_window, TUNING.increase_answers);
        let is_due = self.progress.advance(unused_slots, length);
        if !is_due {
            return false;
        }
        *self = Self {
            share: (self.share + TUNING.increase_step).min(self.max_share),
            progress: SaturatedRun::default(),
            ..*self
        };
        !self.is_cut()
    }

    /// What cuts have left of the ceiling, if any are in force, and the progress towards the next increase.
    pub fn save(&self) -> (Option<f32>, u32) {
        (self.is_cut().then_some(self.share), self.progress.answers())
    }

    pub fn restore(share: Option<f32>, progress: u32) -> Self {
        Self { share: share.unwrap_or(1.0).clamp(0.0, 1.0), progress: SaturatedRun::of(progress), ..Self::default() }
    }
}

impl Default for Aimd {
    fn default() -> Self {
        Self { share: 1.0, progress: SaturatedRun::default(), max_share: 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{rate, secs};

    fn cut(times: usize) -> Aimd {
        let mut aimd = Aimd::default();
        for _ in 0..times {
            aimd.cut(rate(8.0), rate(1.0));
        }
        aimd
    }

    #[test]
    fn cuts_halve_the_rate_down_to_the_minimum() {
        assert_eq!([1, 2, 9].map(|times| cut(times).rate(rate(8.0), rate(1.0))), [4.0, 2.0, 1.0].map(rate));
    }

    #[test]
    fn ten_increases_of_ten_answers_undo_a_cut() {
        let mut aimd = cut(1);
        assert_eq!((1..1000).find(|_| aimd.grow(rate(1.0), secs(60.0), 0)), Some(100));
    }

    #[test]
    fn a_frozen_rate_does_not_grow() {
        let mut aimd = cut(1);
        aimd.freeze();
        assert!((0..1000).all(|_| !aimd.grow(rate(1.0), secs(60.0), 0)));
        assert_eq!(aimd.rate(rate(8.0), rate(1.0)), rate(4.0));
    }
}
