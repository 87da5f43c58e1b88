//! Additive increase and multiplicative decrease, under a ceiling.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Rate;
use crate::stretch::Stretch;

/// Keeps a share of the ceiling and not a rate, so a cut outlasts a change of ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Aimd {
    share: f32,
    stretch: Stretch,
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
        *self = Self { share: (self.share / 2.0).max(lowest), ..Self::default() };
    }

    /// Takes back a cut whose cause was not the rate.
    pub fn undo_cut(&mut self) {
        self.share = (self.share * 2.0).min(1.0);
    }

    /// Counts a clean answer, and returns whether it brought the rate back to the ceiling.
    pub fn grow(&mut self, rate: Rate, window: Duration, missed: u32) -> bool {
        if !self.is_cut() || !self.stretch.advance(missed, Stretch::length(rate, window / 6, 10)) {
            return false;
        }
        *self = Self { share: (self.share + STEP).min(1.0), ..Self::default() };
        !self.is_cut()
    }
}

impl Default for Aimd {
    fn default() -> Self {
        Self { share: 1.0, stretch: Stretch::default() }
    }
}

/// Ten clean stretches undo a cut.
const STEP: f32 = 0.05;
