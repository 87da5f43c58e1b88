//! Detects what all exits have in common: one limit for all of them, or an outage.

use std::time::Duration;

use schema::working;

use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, Moment};

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedLimitDetector {
    /// The exits lately refused under their own knees, oldest first.
    refused: Vec<(ExitId, Moment)>,
    /// A CUSUM of those exits against clean answers.
    sum: f32,
    failures_in_a_row: u32,
}

impl SharedLimitDetector {
    pub fn on_clean(&mut self) {
        self.sum = (self.sum - TUNING.shared_drain).max(0.0);
        self.failures_in_a_row = 0;
    }

    /// Counts a refusal, and returns whether the limit seems shared by the `exits_in_use`.
    pub fn on_refusal(&mut self, now: Moment, exit: ExitId, exits_in_use: usize, memory: Duration) -> bool {
        self.refused.retain(|&(_, at)| now.since(at) <= memory.saturating_mul(TUNING.shared_memories));
        match self.refused.iter().position(|&(known, _)| known == exit) {
            Some(position) => _ = self.refused.remove(position),
            None => self.sum += 1.0,
        }
        self.refused.push((exit, now));
        let is_majority = self.refused.len() > (exits_in_use / TUNING.shared_majority_divisor).max(1);
        is_majority || self.sum >= TUNING.shared_threshold
    }

    /// Counts a failure, and returns whether the whole site seems to be down.
    pub fn on_failure(&mut self) -> bool {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.failures_in_a_row >= TUNING.pool_outage_run
    }

    pub fn save(&self, clock: ClockOffset) -> working::Suspicion {
        let refused = self.refused.iter().map(|&(exit, at)| (exit.0, clock.time(at))).collect();
        working::Suspicion { refused, sum: self.sum, failures_in_a_row: self.failures_in_a_row }
    }

    pub fn restore(stored: &working::Suspicion, clock: ClockOffset) -> Self {
        let refused = stored.refused.iter().map(|&(exit, at)| (ExitId(exit), clock.moment(at))).collect();
        Self { refused, sum: stored.sum, failures_in_a_row: stored.failures_in_a_row }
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
