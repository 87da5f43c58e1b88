//! Additive increase and multiplicative decrease, under a ceiling.

use std::time::Duration;

use crate::Rate;
use crate::saturated_run::SaturatedRun;

/// Keeps a share of the ceiling and not a rate, so a cut outlasts a change of ceiling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Aimd {
    share: f32,
    stretch: SaturatedRun,
    /// The share that it may grow back to.
    limit: f32,
}

impl Aimd {
    pub fn rate(&self, ceiling: Rate, floor: Rate) -> Rate {
        ceiling.times(self.share.into()).max(floor).min(ceiling)
    }

    pub fn is_cut(&self) -> bool {
        self.share < 1.0
    }

    pub fn cut(&mut self, ceiling: Rate, floor: Rate) {
        let lowest = (floor.get() / ceiling.get()).min(1.0) as f32;
        *self = Self { share: (self.share / 2.0).max(lowest), stretch: SaturatedRun::default(), ..*self };
    }

    /// Cuts to `rate`, unless it is lower already.
    pub fn cut_to(&mut self, rate: Rate, ceiling: Rate) {
        self.share = self.share.min((rate.get() / ceiling.get()) as f32);
    }

    /// While `frozen`, it grows no further than where it is now.
    pub fn freeze(&mut self, frozen: bool) {
        self.limit = if frozen { self.limit.min(self.share) } else { 1.0 };
    }

    /// Takes back a cut whose cause was not the rate.
    pub fn undo_cut(&mut self) {
        self.share = (self.share * 2.0).min(self.limit);
    }

    /// Counts a clean answer, and returns whether it brought the rate back to the ceiling.
    pub fn grow(&mut self, rate: Rate, window: Duration, unused_slots: u32) -> bool {
        if !self.is_cut() || !self.stretch.advance(unused_slots, SaturatedRun::length(rate, window / 6, 10)) {
            return false;
        }
        *self = Self { share: (self.share + STEP).min(self.limit), stretch: SaturatedRun::default(), ..*self };
        !self.is_cut()
    }

    /// What cuts have left of the ceiling, if any are in force, and the progress towards the next increase.
    pub fn save(&self) -> (Option<f32>, u32) {
        (self.is_cut().then_some(self.share), self.stretch.answers())
    }

    pub fn restore(share: Option<f32>, progress: u32) -> Self {
        Self { share: share.unwrap_or(1.0).clamp(0.0, 1.0), stretch: SaturatedRun::of(progress), ..Self::default() }
    }
}

impl Default for Aimd {
    fn default() -> Self {
        Self { share: 1.0, stretch: SaturatedRun::default(), limit: 1.0 }
    }
}

/// Ten clean stretches undo a cut.
const STEP: f32 = 0.05;
