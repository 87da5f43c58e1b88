//! Tells a `Retry-After` on good replies that counts down to a fixed instant from one that asks for a pause.

use std::time::Duration;

use pace::Moment;

use crate::time::ROUNDING;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Countdown {
    /// The instant that the first reply of the current window named, and its wait.
    end: Moment,
    first_wait: Duration,
    proven_until: Moment,
}

impl Countdown {
    /// Whether this wait is only a countdown. The proof is a second good reply that names the same instant with a
    /// shorter wait, and it carries over to later windows.
    pub fn observe(&mut self, wait: Duration, now: Moment) -> bool {
        let end = now + wait;
        let is_same_instant = end.since(self.end).max(self.end.since(end)) <= TOLERANCE;
        if !is_same_instant {
            // A countdown does not move before it has run out.
            if now + TOLERANCE < self.end {
                self.proven_until = Moment::EPOCH;
            }
            self.end = end;
            self.first_wait = wait;
        } else if wait + ROUNDING <= self.first_wait {
            self.proven_until = now + PROOF_LASTS;
        }
        now < self.proven_until
    }
}

/// A second of rounding, and some difference in latency.
const TOLERANCE: Duration = Duration::from_millis(1500);

/// A countdown renews its proof in every window, so this only matters once a site has changed.
const PROOF_LASTS: Duration = Duration::from_secs(600);
