//! Detects a site that queues requests instead of refusing them.

use std::time::Duration;

use schema::working;

use crate::Rate;
use crate::tuning::TUNING;

/// Compares the median of each batch of answers with a baseline. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LatencyDetector {
    baseline: f32,
    /// How many medians the baseline rests on.
    medians: u8,
    state: State,
    /// Answers to ignore: those that were already in the site's queue, and so cannot show the effect of a cut.
    skip: u16,
    batch: [u16; TUNING.latency_batch],
    batch_len: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Normal,
    JustCut,
    /// With the last median since the cut.
    StillSlow(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trend {
    Steady,
    /// A queue has built up, or has grown since the last cut.
    Rising,
    /// The rate has been cut, and the effect is not yet known.
    Pending,
    /// Neither better nor worse at the lower rate, so the rate was not the cause. This is the baseline now.
    Unmoved,
}

/// Whether the baseline may follow the site upwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Baseline {
    Drifting,
    /// For a search, in which a slowly growing queue would otherwise carry the baseline along.
    Pinned,
}

impl LatencyDetector {
    /// Takes in the `latency` of a request sent under `rate`.
    pub fn observe(&mut self, latency: Duration, rate: Rate, baseline: Baseline) -> Trend {
        let Some(median) = self.add_to_batch(latency) else {
            return if self.state == State::Normal { Trend::Steady } else { Trend::Pending };
        };
        let level = f32::from(median);
        let threshold = (TUNING.latency_rise_factor * self.baseline).max(self.baseline + TUNING.latency_min_rise);
        if self.medians < TUNING.latency_min_medians || level <= threshold {
            self.state = State::Normal;
            self.update_baseline(level, baseline);
            return Trend::Steady;
        }
        match self.state {
            State::Normal => {
                self.state = State::JustCut;
                Trend::Rising
            }
            State::StillSlow(before) if level > TUNING.latency_growing * f32::from(before) => {
                self.state = State::JustCut;
                Trend::Rising
            }
            State::StillSlow(before) if level >= TUNING.latency_draining * f32::from(before) => {
                self.state = State::Normal;
                self.baseline = level;
                Trend::Unmoved
            }
            State::JustCut | State::StillSlow(_) => {
                self.state = State::StillSlow(median);
                // Little's law: the queue holds rate × latency requests.
                self.skip = (rate.get() * f64::from(level) / 1e3) as u16;
                Trend::Pending
            }
        }
    }

    pub fn baseline(&self) -> Option<Duration> {
        (self.medians > 0).then(|| Duration::from_micros((self.baseline * 1e3) as u64))
    }

    pub fn save(&self) -> working::Latency {
        let Self { baseline, medians, skip, batch, batch_len, .. } = *self;
        let watch = match self.state {
            State::Normal => working::LatencyWatch::Calm,
            State::JustCut => working::LatencyWatch::JustCut,
            State::StillSlow(median) => working::LatencyWatch::StillSlow(median),
        };
        working::Latency { baseline, medians, watch, skip, batch, filled: batch_len }
    }

    pub fn restore(stored: &working::Latency) -> Self {
        let working::Latency { baseline, medians, skip, batch, filled, .. } = *stored;
        let state = match stored.watch {
            working::LatencyWatch::Calm => State::Normal,
            working::LatencyWatch::JustCut => State::JustCut,
            working::LatencyWatch::StillSlow(median) => State::StillSlow(median),
        };
        Self { baseline, medians, state, skip, batch, batch_len: filled }
    }

    fn update_baseline(&mut self, level: f32, baseline: Baseline) {
        let is_warming_up = self.medians < TUNING.latency_warm_up;
        if is_warming_up || baseline == Baseline::Drifting || level < self.baseline + TUNING.latency_max_drift {
            self.medians = self.medians.saturating_add(1).min(TUNING.latency_smoothing);
            self.baseline += (level - self.baseline) / f32::from(self.medians);
        }
    }

    /// Returns the batch's median if this completes it.
    fn add_to_batch(&mut self, latency: Duration) -> Option<u16> {
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        let position = usize::from(self.batch_len) % TUNING.latency_batch;
        self.batch[position] = u16::try_from(latency.as_millis()).unwrap_or(u16::MAX);
        self.batch_len = ((position + 1) % TUNING.latency_batch) as u8;
        if self.batch_len > 0 {
            return None;
        }
        let (_, median, _) = self.batch.select_nth_unstable(TUNING.latency_batch / 2 - 1);
        Some(*median)
    }
}

#[cfg(test)]
mod tests {
    use super::Trend::*;
    use super::*;
    use crate::fixtures::rate;

    /// The trend after each batch, at a rate so low that no answers are skipped.
    fn trends<const N: usize>(medians: [u64; N], baseline: Baseline) -> [Trend; N] {
        let mut detector = LatencyDetector::default();
        medians.map(|millis| {
            let mut observe = || detector.observe(Duration::from_millis(millis), rate(0.01), baseline);
            std::array::from_fn::<_, 10, _>(|_| observe())[9]
        })
    }

    #[test]
    fn a_rise_must_be_both_threefold_and_a_tenth_of_a_second() {
        assert_eq!(trends([5, 5, 90], Baseline::Drifting), [Steady; 3]);
        assert_eq!(trends([200, 200, 550], Baseline::Drifting), [Steady; 3]);
        assert_eq!(trends([200, 200, 650], Baseline::Drifting), [Steady, Steady, Rising]);
    }

    #[test]
    fn after_a_cut_the_queue_grows_or_drains_or_was_none() {
        for (next, trend) in [(1300, Rising), (800, Pending), (100, Steady), (1000, Unmoved)] {
            assert_eq!(trends([100, 100, 1000, 1000, next], Baseline::Drifting)[3..], [Pending, trend]);
        }
    }

    #[test]
    fn a_pinned_baseline_does_not_follow_a_slow_rise() {
        let medians = [100, 100, 100, 200, 250, 290, 350];
        assert_eq!([Baseline::Pinned, Baseline::Drifting].map(|mode| trends(medians, mode)[6]), [Rising, Steady]);
    }
}
