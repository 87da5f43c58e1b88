//! Notices a site that queues requests instead of refusing them.

use std::time::Duration;

use schema::working;

use crate::Rate;

/// Judges by the median of each ten answers, which a few slow pages cannot move. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LatencyDetector {
    baseline: f32,
    /// How many medians the baseline rests on.
    medians: u8,
    watch: Watch,
    /// Answers to pass over, while the site's queue has time to change.
    skip: u16,
    batch: [u16; BATCH],
    filled: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Watch {
    #[default]
    Calm,
    JustCut,
    /// The last median since the cut.
    StillSlow(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trend {
    Steady,
    Rising,
    /// The rate has been cut, and the effect is not yet known.
    Pending,
    /// Neither better nor worse at the lower rate, so the rate was not the cause. This is the baseline now.
    Unmoved,
}

impl LatencyDetector {
    /// `may_drift` lets the baseline follow the site upwards, which it must not while the rate is being raised.
    pub fn observe(&mut self, latency: Duration, rate: Rate, may_drift: bool) -> Trend {
        let Some(median) = self.median_with(latency) else {
            return if self.watch == Watch::Calm { Trend::Steady } else { Trend::Pending };
        };
        let level = f32::from(median);
        if self.medians < 2 || level <= (3.0 * self.baseline).max(self.baseline + LEAST_RISE) {
            self.watch = Watch::Calm;
            self.follow(level, may_drift);
            return Trend::Steady;
        }
        let (watch, trend) = match self.watch {
            Watch::Calm => (Watch::JustCut, Trend::Rising),
            Watch::StillSlow(before) if level > 1.25 * f32::from(before) => (Watch::JustCut, Trend::Rising),
            Watch::StillSlow(before) if level >= 0.85 * f32::from(before) => {
                self.baseline = level;
                (Watch::Calm, Trend::Unmoved)
            }
            Watch::JustCut | Watch::StillSlow(_) => (Watch::StillSlow(median), Trend::Pending),
        };
        (self.watch, self.skip) =
            (watch, if trend == Trend::Pending { (rate.get() * f64::from(level) / 1e3) as u16 } else { 0 });
        trend
    }

    pub fn baseline(&self) -> Option<Duration> {
        (self.medians > 0).then(|| Duration::from_micros((self.baseline * 1e3) as u64))
    }

    pub fn save(&self) -> working::Latency {
        let Self { baseline, medians, skip, batch, filled, .. } = *self;
        let watch = match self.watch {
            Watch::Calm => working::LatencyWatch::Calm,
            Watch::JustCut => working::LatencyWatch::JustCut,
            Watch::StillSlow(median) => working::LatencyWatch::StillSlow(median),
        };
        working::Latency { baseline, medians, watch, skip, batch, filled }
    }

    pub fn restore(stored: &working::Latency) -> Self {
        let working::Latency { baseline, medians, skip, batch, filled, .. } = *stored;
        let watch = match stored.watch {
            working::LatencyWatch::Calm => Watch::Calm,
            working::LatencyWatch::JustCut => Watch::JustCut,
            working::LatencyWatch::StillSlow(median) => Watch::StillSlow(median),
        };
        Self { baseline, medians, watch, skip, batch, filled }
    }

    fn follow(&mut self, level: f32, may_drift: bool) {
        if self.medians < 3 || may_drift || level < self.baseline + LEAST_RISE / 2.0 {
            self.medians = self.medians.saturating_add(1).min(SMOOTHING);
            self.baseline += (level - self.baseline) / f32::from(self.medians);
        }
    }

    fn median_with(&mut self, latency: Duration) -> Option<u16> {
        if let Some(fewer) = self.skip.checked_sub(1) {
            self.skip = fewer;
            return None;
        }
        let position = usize::from(self.filled) % BATCH;
        self.batch[position] = u16::try_from(latency.as_millis()).unwrap_or(u16::MAX);
        self.filled = ((position + 1) % BATCH) as u8;
        (self.filled == 0).then(|| *self.batch.select_nth_unstable(BATCH / 2 - 1).1)
    }
}

const BATCH: usize = 10;
/// Three times a very short time is still no queue.
const LEAST_RISE: f32 = 100.0;
const SMOOTHING: u8 = 64;
