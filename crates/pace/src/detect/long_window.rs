//! Notices a limit over a span far longer than any stage, such as 1,000 requests an hour.

use std::time::Duration;

use schema::working;

use crate::ClockOffset;
use crate::{Moment, Rate};

/// Such a site opens, lets its allowance through at any rate, and is shut for the rest of its window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LongWindowDetector {
    /// The end of the last long closure.
    opened_at: Option<Moment>,
    accepted: u32,
    /// The same for the turn before.
    before: u32,
}

/// From one opening to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cycle {
    pub accepted: u32,
    pub rate: Rate,
    pub shut_for: Duration,
}

impl LongWindowDetector {
    pub fn accept(&mut self) {
        self.accepted = self.accepted.saturating_add(1);
    }

    /// Notes the end of a long closure, and returns the turn that it completes. One that `looks_like_outage` counts
    /// only if it came after as many requests as the last, which outages do not.
    pub fn open(&mut self, now: Moment, shut_for: Duration, looks_like_outage: bool) -> Option<Cycle> {
        let fresh = Self { opened_at: Some(now), accepted: 0, before: self.accepted };
        let Self { opened_at, accepted, before } = std::mem::replace(self, fresh);
        if looks_like_outage && accepted.abs_diff(before) > before / 20 {
            return None;
        }
        let length = now.since(opened_at?);
        let back_to_back = length <= shut_for.saturating_mul(LONGEST_TURN) && accepted >= FEWEST_ACCEPTED;
        back_to_back.then(|| Cycle { accepted, rate: Rate::of(accepted.into(), length), shut_for })
    }

    pub fn save(&self, clock: ClockOffset) -> working::LongWindow {
        working::LongWindow {
            opened_at: self.opened_at.map(|at| clock.time(at)),
            accepted: self.accepted,
            before: self.before,
        }
    }

    pub fn restore(stored: &working::LongWindow, clock: ClockOffset) -> Self {
        Self {
            opened_at: stored.opened_at.map(|at| clock.moment(at)),
            accepted: stored.accepted,
            before: stored.before,
        }
    }
}

/// In closures. Anything longer has spanned several windows, or the closures were unrelated.
const LONGEST_TURN: u32 = 5;
/// Fewer is one closure with a gap in it.
const FEWEST_ACCEPTED: u32 = 10;
