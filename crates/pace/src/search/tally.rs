//! The figures in one row of a staircase's record.

use std::time::Duration;

use schema::working;

use crate::answer::Answer;
use crate::{Outcome, Phase, Rate, Signal, Stage, StageResult};

/// The answers of the stage under way. Decisions rest only on their count.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    requests: u32,
    soft_blocks: u32,
    statuses: Vec<(u16, u32)>,
    last_signal: Option<Signal>,
    /// Microseconds and bytes of evenly spread answers; 0 where unknown.
    samples: Vec<(u32, u32)>,
    /// The samples have been thinned by half this many times.
    thinned: u8,
}

impl Tally {
    pub fn add(&mut self, answer: &Answer) {
        self.requests = self.requests.saturating_add(1);
        if answer.outcome == Outcome::Pushback(Signal::BlockPage) {
            self.soft_blocks = self.soft_blocks.saturating_add(1);
        }
        if let Outcome::Pushback(signal)
        | Outcome::Failure(signal)
        | Outcome::Denial(signal)
        | Outcome::Unrelated(signal) = answer.outcome
        {
            self.note_signal(signal);
        }
        if let Some(status) = answer.status {
            match self.statuses.binary_search_by_key(&status, |&(status, _)| status) {
                Ok(found) => self.statuses[found].1 = self.statuses[found].1.saturating_add(1),
                Err(place) if self.statuses.len() < MAX_STATUSES => self.statuses.insert(place, (status, 1)),
                Err(_) => {}
            }
        }
        // Every 2^thinned-th answer is sampled.
        if self.requests.trailing_zeros() >= self.thinned.into() {
            let micros = answer.latency.map_or(0, |latency| latency.as_micros().clamp(1, u32::MAX.into()) as u32);
            self.samples.push((micros, answer.body_bytes.map_or(0, |bytes| bytes.min(u32::MAX.into()) as u32)));
        }
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.thinned += 1;
        }
    }

    pub fn note_signal(&mut self, signal: Signal) {
        self.last_signal = Some(signal);
    }

    pub fn requests(&self) -> u32 {
        self.requests
    }

    pub fn to_stage(&self, phase: Phase, rate: Rate, verdict: Option<StageResult>) -> Stage {
        let latency = |percent| percentile(self.samples.iter().map(|s| s.0), percent).map(Duration::from_micros);
        Stage {
            phase,
            rate,
            requests: self.requests,
            statuses: self.statuses.clone(),
            p50: latency(50),
            p95: latency(95),
            median_bytes: percentile(self.samples.iter().map(|s| s.1), 50),
            soft_blocks: self.soft_blocks,
            verdict,
            failed_by: self.last_signal.filter(|_| verdict == Some(StageResult::Fail)),
        }
    }

    pub fn save(&self) -> working::Tally {
        working::Tally { requests: self.requests, soft_blocks: self.soft_blocks, statuses: self.statuses.clone() }
    }

    pub fn restore(stored: &working::Tally) -> Self {
        Self {
            requests: stored.requests,
            soft_blocks: stored.soft_blocks,
            statuses: stored.statuses.clone(),
            ..Self::default()
        }
    }
}

fn percentile(values: impl Iterator<Item = u32>, percent: usize) -> Option<u64> {
    let mut known: Vec<u32> = values.filter(|&value| value > 0).collect();
    known.sort_unstable();
    known.get((known.len() * percent).div_ceil(100).checked_sub(1)?).map(|&value| value.into())
}

const MAX_STATUSES: usize = 16;
/// Exact for a textbook stage of 40, and small enough to keep for every origin.
const MAX_SAMPLES: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{clean_at, rate};

    #[test]
    fn a_long_stage_keeps_exact_counts_and_near_percentiles() {
        let mut tally = Tally::default();
        for millis in 1..=1000 {
            let status = Some(if millis % 100 == 0 { 503 } else { 200 });
            tally.add(&Answer { status, latency: Some(Duration::from_millis(millis)), ..clean_at(0.0) });
        }
        assert!(tally.samples.len() < MAX_SAMPLES);
        let stage = tally.to_stage(Phase::Climb, rate(1.0), None);
        assert_eq!((stage.statuses, stage.median_bytes), (vec![(200, 990), (503, 10)], None));
        assert!((450..550).contains(&stage.p50.unwrap().as_millis()), "{:?}", stage.p50);
    }
}
