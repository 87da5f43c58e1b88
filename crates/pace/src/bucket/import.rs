//! Whether a bucket takes a knee that was measured elsewhere.

use super::{Bucket, End};
use crate::Trigger;
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::knee::Knee;
use crate::measurements::{NotTaken, is_later};

/// How pushback has left the origin that a bucket belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Calm,
    /// No rate may rise.
    Cut,
}

impl Bucket {
    /// Whether pushback keeps it under the rate that its knee, or its start, would give it.
    pub fn is_slowed(&self) -> bool {
        self.is_cut()
            || self.staircase().is_some_and(|search| search.has_met_pushback() || search.trigger() == Trigger::Failures)
    }

    pub fn check_import(&self, knee: Knee, origin: Condition, policy: &EffectivePolicy) -> Result<(), NotTaken> {
        if self.knee().or(policy.pool_knee).is_some_and(|known| !is_later(knee.measured_at, known.measured_at)) {
            return Err(NotTaken::NotNewer);
        }
        if let Some(search) = self.staircase()
            && (search.trigger() == Trigger::Manual || self.is_slowed() && search.started_at() > knee.measured_at)
        {
            return Err(NotTaken::BeingMeasured);
        }
        if origin == Condition::Cut && policy.ceiling(Some(knee)) > self.ceiling(policy) {
            return Err(NotTaken::Cut);
        }
        Ok(())
    }

    /// The knee replaces any search. A cut stays, and a bucket that is on hold goes on at no more than its rate so far.
    pub fn import(&mut self, knee: Knee, policy: &EffectivePolicy, journal: &mut Journal) {
        let before = self.rate(policy);
        self.end_search(End::Invalidated, policy, journal);
        self.set_knee(Some(knee));
        if let Some(before) = before.filter(|_| self.hold.until() > policy.now) {
            self.slow_to(before, policy);
        }
    }

    pub fn max_in_flight(&self) -> Option<u16> {
        self.detectors.concurrency.limit().map(|limit| limit.try_into().unwrap_or(u16::MAX))
    }

    pub fn limit_in_flight(&mut self, limit: Option<u16>) {
        if let Some(limit) = limit {
            self.detectors.concurrency.limit_to(limit);
        }
    }
}
