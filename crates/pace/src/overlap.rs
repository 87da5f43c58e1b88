//! Notices a site that limits requests in flight and not their rate.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Overlap {
    /// The most requests in flight at which one was accepted.
    accepted: u16,
    /// Refusals in a row that came with more than that in flight.
    strikes: u8,
}

impl Overlap {
    pub fn accept(&mut self, in_flight: u32) {
        if in_flight > self.accepted.into() && self.limit().is_none() {
            *self = Self { accepted: u16::try_from(in_flight).unwrap_or(u16::MAX), strikes: 0 };
        }
    }

    /// Counts a refusal, and returns whether it shows that overlap is the cause.
    pub fn refuse(&mut self, in_flight: u32) -> bool {
        if self.limit().is_some() {
            return false;
        }
        self.strikes = if self.accepted > 0 && in_flight > self.accepted.into() { self.strikes + 1 } else { 0 };
        self.limit().is_some()
    }

    pub fn limit(&self) -> Option<u32> {
        (self.strikes >= STRIKES).then_some(self.accepted.max(1).into())
    }
}

/// The rate is cut after the first, so a rate limit would not set a new record with the second.
const STRIKES: u8 = 2;
