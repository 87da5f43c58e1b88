//! The result of a measurement.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Moment, Rate};

/// The rate at which a site starts to push back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Knee {
    pub rate: Rate,
    pub basis: Basis,
    pub measured_at: Moment,
    /// How many requests the site let through before it first pushed back.
    pub allowance: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Basis {
    Pushback,
    /// The staircase reached the highest rate that it may try.
    Top,
    /// The staircase was stopped, or ran out of stages.
    Stopped,
}

impl Knee {
    pub fn is_lower_bound(&self) -> bool {
        self.basis != Basis::Pushback
    }

    /// The longest that the site can remember: the time in which its allowance comes back.
    pub fn memory(&self) -> Duration {
        self.rate.interval().saturating_mul(self.allowance)
    }
}
