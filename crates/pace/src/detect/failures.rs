//! Tells trouble from chance among answers that prove nothing alone: bare 5xx, timeouts and 403s.

use schema::working;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FailureAccrual {
    /// A CUSUM: each failure adds one, and each answer drains a little.
    sum: f32,
    failures_in_a_row: u8,
    denials_in_a_row: u8,
}

impl FailureAccrual {
    pub fn clean(&mut self) {
        *self = Self { sum: (self.sum - DRAIN).max(0.0), ..Self::default() };
    }

    /// Counts a failure, and returns whether there have been too many for chance.
    pub fn fail(&mut self) -> bool {
        self.sum += 1.0 - DRAIN;
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.sum >= TRIP || self.failures_in_a_row >= FAILURE_RUN
    }

    /// Counts a denial, and returns whether it completes an unbroken run.
    pub fn deny(&mut self) -> bool {
        self.denials_in_a_row = self.denials_in_a_row.saturating_add(1);
        self.denials_in_a_row >= DENIAL_RUN
    }

    pub fn save(&self) -> working::Failures {
        working::Failures {
            sum: self.sum,
            failures_in_a_row: self.failures_in_a_row,
            denials_in_a_row: self.denials_in_a_row,
        }
    }

    pub fn restore(stored: &working::Failures) -> Self {
        Self { sum: stored.sum, failures_in_a_row: stored.failures_in_a_row, denials_in_a_row: stored.denials_in_a_row }
    }
}

/// Healthy sites fail 1% of the time. Only more than 4% builds up.
const DRAIN: f32 = 0.04;
const TRIP: f32 = 4.0;
/// One in a million at 1%.
const FAILURE_RUN: u8 = 3;
/// A few forbidden pages side by side are common.
const DENIAL_RUN: u8 = 5;
