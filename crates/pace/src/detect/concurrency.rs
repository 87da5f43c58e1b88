//! Detects a site that limits requests in flight and not their rate.

use schema::working;

use crate::tuning::TUNING;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ConcurrencyDetector {
    /// The highest concurrency at which several requests were accepted.
    accepted: u16,
    /// Requests accepted at a higher concurrency than that.
    beyond: u8,
    /// The concurrency at the last refusal.
    refused: u16,
    /// `accepted` is the site's limit.
    limited: bool,
}

impl ConcurrencyDetector {
    pub fn on_clean(&mut self, in_flight: u32) {
        if self.limited || in_flight <= self.accepted.into() {
            return;
        }
        self.beyond = self.beyond.saturating_add(1);
        let was_refused = self.refused == self.accepted.saturating_add(1);
        let proofs = if was_refused { TUNING.concurrency_proofs_if_refused } else { TUNING.concurrency_proofs };
        if self.beyond >= proofs {
            self.accepted = self.accepted.saturating_add(1);
            self.beyond = 0;
        }
    }

    /// Counts a refusal, and returns whether it reveals a limit. That takes two in a row at a concurrency that is never
    /// accepted. The first one cuts the rate, so under a rate limit the second would come with fewer in flight.
    pub fn on_refusal(&mut self, in_flight: u32) -> bool {
        if self.limited {
            return false;
        }
        let previous = self.refused;
        self.refused = u16::try_from(in_flight).unwrap_or(u16::MAX);
        self.limited = self.accepted > 0 && previous.min(self.refused) > self.accepted;
        self.limited
    }

    /// The site still refuses with only so many `in_flight`, so the first refusal's concurrency was not the cause.
    pub fn on_still_closed(&mut self, in_flight: u32) {
        self.refused = self.refused.min(u16::try_from(in_flight).unwrap_or(u16::MAX));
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
        let Self { accepted, beyond, refused, limited } = *self;
        working::Concurrency { accepted, beyond, refused, limited }
    }

    pub fn restore(stored: &working::Concurrency) -> Self {
        let working::Concurrency { accepted, beyond, refused, limited } = *stored;
        Self { accepted, beyond, refused, limited }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_after(refusals: [u32; 2]) -> Option<u32> {
        let mut detector = ConcurrencyDetector::default();
        for in_flight in [2, 2, 2, 2, 2, 2, 3] {
            detector.on_clean(in_flight);
        }
        for in_flight in refusals {
            detector.on_refusal(in_flight);
        }
        detector.limit()
    }

    #[test]
    fn only_two_refusals_in_a_row_above_what_is_accepted_reveal_a_limit() {
        assert_eq!([[3, 3], [8, 2], [2, 8]].map(limit_after), [Some(2), None, None]);
    }
}
