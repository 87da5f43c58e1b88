//! Notices a site that limits requests in flight and not their rate.

use schema::working;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ConcurrencyDetector {
    /// The most requests in flight at which several were accepted.
    accepted: u16,
    /// Requests accepted with more than that in flight. A few prove nothing: the site is done before we are.
    beyond: u8,
    /// How many were in flight at the last refusal.
    refused: u16,
    limited: bool,
}

impl ConcurrencyDetector {
    pub fn accept(&mut self, in_flight: u32) {
        if in_flight > self.accepted.into() && !self.limited {
            self.beyond = self.beyond.saturating_add(1);
            if self.beyond >= SEVERAL {
                (self.accepted, self.beyond) = (self.accepted.saturating_add(1), 0);
            }
        }
    }

    /// Counts a refusal, and returns whether it shows that overlap is the cause. That takes two in a row with more in
    /// flight than is ever accepted: the rate is cut after the first, so a rate limit would not set a record twice.
    pub fn refuse(&mut self, in_flight: u32) -> bool {
        if self.limited {
            return false;
        }
        let in_flight = u16::try_from(in_flight).unwrap_or(u16::MAX);
        let fewest = in_flight.min(std::mem::replace(&mut self.refused, in_flight));
        self.limited = self.accepted > 0 && fewest > self.accepted;
        self.limited
    }

    /// Takes a limit that was found earlier or elsewhere, unless it has a lower one.
    pub fn limit_to(&mut self, in_flight: u16) {
        self.accepted = if self.limited { self.accepted.min(in_flight) } else { in_flight };
        self.limited = true;
    }

    pub fn limit(&self) -> Option<u32> {
        self.limited.then_some(self.accepted.max(1).into())
    }

    pub fn save(&self) -> working::Concurrency {
        working::Concurrency {
            accepted: self.accepted,
            beyond: self.beyond,
            refused: self.refused,
            limited: self.limited,
        }
    }

    pub fn restore(stored: &working::Concurrency) -> Self {
        Self { accepted: stored.accepted, beyond: stored.beyond, refused: stored.refused, limited: stored.limited }
    }
}

const SEVERAL: u8 = 3;
