//! The result of a measurement.

use std::time::Duration;

use schema::learned;

use crate::moment::scale;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Policy, Rate};

/// The rate at which a site starts to push back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Knee {
    pub rate: Rate,
    pub basis: Basis,
    pub measured_at: Moment,
    /// How many requests the site let through before it first pushed back.
    pub allowance: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Pushback,
    /// The staircase reached the highest rate that it may try.
    MaxRate,
    /// The staircase could send no faster: the concurrency was used up, or cache hits took the rest of `max_rate`.
    Capped,
    /// The staircase was stopped, or ran out of stages.
    Stopped,
}

impl Knee {
    pub fn is_lower_bound(&self) -> bool {
        self.basis != Basis::Pushback
    }

    /// The share of it to cruise at. A capped search has run at its full rate, and a margin would only idle.
    pub fn margin(&self, configured: f64) -> f64 {
        if self.basis == Basis::Capped { 1.0 } else { configured }
    }

    /// The longest that the site can remember: the time in which its allowance comes back.
    pub fn memory(&self) -> Duration {
        self.rate.interval().saturating_mul(self.allowance)
    }

    /// Whether it has missed its next measurement by far.
    pub fn has_expired(&self, now: Moment, policy: &Policy) -> bool {
        self.measured_at < now - scale(policy.probe_every, TUNING.knee_expiry)
    }

    pub fn save(&self, clock: ClockOffset) -> learned::Knee {
        let basis = match self.basis {
            Basis::Pushback => learned::Basis::Pushback,
            Basis::MaxRate => learned::Basis::Top,
            Basis::Capped | Basis::Stopped => learned::Basis::Stopped,
        };
        learned::Knee {
            rate: self.rate.get(),
            basis,
            measured_at: clock.time(self.measured_at),
            allowance: self.allowance,
            capped: self.basis == Basis::Capped,
        }
    }

    pub fn restore(stored: &learned::Knee, clock: ClockOffset) -> Self {
        let basis = match stored.basis {
            learned::Basis::Pushback => Basis::Pushback,
            learned::Basis::Top => Basis::MaxRate,
            learned::Basis::Stopped if stored.capped => Basis::Capped,
            learned::Basis::Stopped => Basis::Stopped,
        };
        Self {
            rate: stored.rate.into(),
            basis,
            measured_at: clock.moment(stored.measured_at),
            allowance: stored.allowance,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{knee, secs};

    #[test]
    fn the_memory_is_the_time_in_which_the_allowance_comes_back() {
        assert_eq!(Knee { allowance: 100, ..knee(2.0) }.memory(), secs(50.0));
    }

    #[test]
    fn a_lower_bound_stays_one_when_it_is_restored() {
        for basis in [Basis::Pushback, Basis::MaxRate, Basis::Capped, Basis::Stopped] {
            let restored = Knee::restore(&Knee { basis, ..knee(2.0) }.save(ClockOffset::NONE), ClockOffset::NONE);
            assert_eq!((restored.basis, restored.is_lower_bound()), (basis, basis != Basis::Pushback));
        }
    }
}
