//! What an origin knows about its exits together.

use std::time::Duration;

use schema::working;

use super::ramp::Ramp;
use crate::detect::{SharedLimitDetector, SoloTrial};
use crate::knee::Knee;
use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, Moment};

#[derive(Clone, Debug)]
pub(super) struct PoolState {
    /// What an exit without a knee of its own goes by.
    pub knee: Option<Knee>,
    pub ramp: Ramp,
    pub shared_limit: SharedLimitDetector,
    pub solo_trial: Option<SoloTrial>,
    /// An exit other than the lead that is being probed on request.
    pub probed_on_request: Option<ExitId>,
    /// An exit that checks the lead's knee, in case the site treats the lead worse than the rest.
    pub cross_checker: Option<ExitId>,
}

impl PoolState {
    pub fn new(now: Moment, knee: Option<Knee>) -> Box<Self> {
        Box::new(Self {
            knee,
            ramp: Ramp::new(now),
            shared_limit: SharedLimitDetector::default(),
            solo_trial: None,
            probed_on_request: None,
            cross_checker: None,
        })
    }

    pub fn may_start_solo_trial(&self, exits_in_use: usize) -> bool {
        exits_in_use <= TUNING.few_exits && self.knee.is_some() && self.solo_trial.is_none()
    }

    pub fn is_cross_check_due(&self, now: Moment, window: Duration) -> bool {
        let Some(knee) = self.knee else { return false };
        self.cross_checker.is_none()
            && !knee.is_lower_bound()
            && knee.measured_at + window.saturating_mul(TUNING.cross_check_windows) < now
    }

    /// The knee is stored apart, with what was learned.
    pub fn save(&self, clock: ClockOffset) -> working::Pool {
        working::Pool {
            ramp: self.ramp.save(clock),
            suspicion: self.shared_limit.save(clock),
            trial: self.solo_trial.map(SoloTrial::save),
            prober: self.probed_on_request.map(|exit| exit.0),
            examiner: self.cross_checker.map(|exit| exit.0),
        }
    }

    pub fn restore(stored: &working::Pool, knee: Option<Knee>, clock: ClockOffset) -> Box<Self> {
        Box::new(Self {
            knee,
            ramp: Ramp::restore(&stored.ramp, clock),
            shared_limit: SharedLimitDetector::restore(&stored.suspicion, clock),
            solo_trial: stored.trial.map(SoloTrial::restore),
            probed_on_request: stored.prober.map(ExitId),
            cross_checker: stored.examiner.map(ExitId),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, knee, secs};
    use crate::knee::Basis;

    #[test]
    fn only_a_knee_that_was_met_is_cross_checked_and_only_after_45_windows() {
        let is_due = |knee, seconds| PoolState::new(at(0.0), Some(knee)).is_cross_check_due(at(seconds), secs(10.0));
        assert!(!is_due(knee(1.0), 449.0) && is_due(knee(1.0), 451.0));
        assert!(!is_due(Knee { basis: Basis::MaxRate, ..knee(1.0) }, 451.0));
    }
}
