//! The test for one limit on several members: the exits of a pool, or the hosts of a server.
//!
//! [`SharedLimitDetector`] notices that they are refused together. [`SoloTrial`] shows whether one does better alone.

use std::time::Duration;

use schema::working;

use crate::saturated_run::SaturatedRun;
use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, Moment, Rate};

#[derive(Clone, Debug)]
pub(crate) struct SharedLimitDetector<M = ExitId> {
    /// The members lately refused, oldest first.
    refused: Vec<(M, Moment)>,
    /// A CUSUM of those members against clean answers.
    sum: f32,
    failures_in_a_row: u32,
}

/// One member runs at a rate that it was refused at in company. If it does well, the limit is shared.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SoloTrial<M = ExitId> {
    pub member: M,
    progress: SaturatedRun,
}

impl<M> Default for SharedLimitDetector<M> {
    fn default() -> Self {
        Self { refused: Vec::new(), sum: 0.0, failures_in_a_row: 0 }
    }
}

impl<M: PartialEq> SharedLimitDetector<M> {
    pub fn on_clean(&mut self) {
        self.sum = (self.sum - TUNING.shared_drain).max(0.0);
        self.failures_in_a_row = 0;
    }

    /// Counts a refusal, and returns whether the limit seems shared by the members `in_use`.
    pub fn on_refusal(&mut self, now: Moment, member: M, in_use: usize, memory: Duration) -> bool {
        self.refused.retain(|&(_, at)| now.since(at) <= memory.saturating_mul(TUNING.shared_memories));
        match self.refused.iter().position(|(known, _)| *known == member) {
            Some(position) => _ = self.refused.remove(position),
            None => self.sum += 1.0,
        }
        self.refused.push((member, now));
        let is_majority = self.refused.len() > (in_use / TUNING.shared_majority_divisor).max(1);
        is_majority || self.sum >= TUNING.shared_threshold
    }

    /// Counts a failure, and returns whether the whole site seems to be down.
    pub fn on_failure(&mut self) -> bool {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.failures_in_a_row >= TUNING.pool_outage_run
    }
}

impl SharedLimitDetector {
    pub fn save(&self, clock: ClockOffset) -> working::Suspicion {
        let refused = self.refused.iter().map(|&(exit, at)| (exit.0, clock.time(at))).collect();
        working::Suspicion { refused, sum: self.sum, failures_in_a_row: self.failures_in_a_row }
    }

    pub fn restore(stored: &working::Suspicion, clock: ClockOffset) -> Self {
        let refused = stored.refused.iter().map(|&(exit, at)| (ExitId(exit), clock.moment(at))).collect();
        Self { refused, sum: stored.sum, failures_in_a_row: stored.failures_in_a_row }
    }
}

impl<M> SoloTrial<M> {
    pub fn new(member: M) -> Self {
        Self { member, progress: SaturatedRun::default() }
    }

    /// Counts a clean answer, and returns whether the member has now done well by itself.
    pub fn on_clean(&mut self, unused_slots: u32, rate: Rate, memory: Duration) -> bool {
        self.progress.advance(unused_slots, Self::length(rate, memory))
    }

    /// How long a trial takes if demand fills the rate.
    pub fn span(rate: Rate, memory: Duration) -> Duration {
        rate.interval().saturating_mul(Self::length(rate, memory))
    }

    fn length(rate: Rate, memory: Duration) -> u32 {
        SaturatedRun::length(rate, memory.saturating_mul(TUNING.solo_trial_memories), TUNING.stage_answers)
    }
}

impl SoloTrial {
    pub fn save(self) -> working::Trial {
        working::Trial { exit: self.member.0, progress: self.progress.answers() }
    }

    pub fn restore(stored: working::Trial) -> Self {
        Self { member: ExitId(stored.exit), progress: SaturatedRun::of(stored.progress) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, secs};

    /// Which of the refused `exits` shows a shared limit, with so many clean answers after each.
    fn revealing(mut exits: impl Iterator<Item = u64>, in_use: usize, clean: usize) -> Option<u64> {
        let mut detector = SharedLimitDetector::default();
        exits.find(|&exit| {
            let is_shared = detector.on_refusal(at(0.0), ExitId(exit), in_use, secs(60.0));
            for _ in 0..clean {
                detector.on_clean();
            }
            is_shared
        })
    }

    #[test]
    fn one_exit_alone_never_shows_a_shared_limit() {
        assert_eq!(revealing(std::iter::repeat_n(1, 100), 2, 0), None);
    }

    #[test]
    fn a_majority_of_exits_or_a_dense_run_of_them_does() {
        assert_eq!(revealing(1..=100, 100, 9), Some(51));
        assert_eq!(revealing(1..=100, 100, 0), Some(8));
    }
}
