//! A run of clean answers to requests that filled the rate.

use std::time::Duration;

use crate::Rate;

/// Counted in answers alone: at a filled rate they measure time too, and idle time proves nothing.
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

    /// Counts an answer whose request followed `missed` unused slots, and returns whether `length` is reached.
    pub fn advance(&mut self, unused_slots: u32, length: u32) -> bool {
        // One gap costs a quarter at most, so that demand that comes in long spells still gets somewhere.
        let setback = unused_slots.saturating_mul(SETBACK_PER_SLOT).min(length.div_ceil(4));
        self.0 = self.0.saturating_add(1).saturating_sub(setback);
        self.0 >= length
    }

    pub fn answers(self) -> u32 {
        self.0
    }
}

/// Progress then needs more than three slots in four to be used.
const SETBACK_PER_SLOT: u32 = 3;
