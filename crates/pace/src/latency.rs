//! Notices a site that queues requests instead of refusing them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Moment;

/// Judges by the median of each ten answers, which a few slow pages cannot move. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Latency {
    baseline: f32,
    /// How many medians the baseline rests on.
    medians: u8,
    /// The median that caused a cut, until the effect of that cut is known. Otherwise 0.
    alarming: u16,
    batch: [u16; BATCH],
    filled: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trend {
    Steady,
    Rising,
    /// As slow after the cut as before it, so the rate was not the cause. This is the baseline now.
    Unmoved,
}

impl Latency {
    /// `may_drift` lets the baseline follow the site upwards; not while the rate is being raised.
    pub fn observe(&mut self, latency: Duration, sent: Moment, cut_at: Moment, may_drift: bool) -> Trend {
        // The site's queue needs time to drain before the cut can show.
        if sent <= cut_at + Duration::from_millis(2 * u64::from(self.alarming)) {
            return Trend::Steady;
        }
        let Some(median) = self.median_with(latency) else { return Trend::Steady };
        let (level, before) = (f32::from(median), f32::from(std::mem::take(&mut self.alarming)));
        if self.medians > 0 && level > (3.0 * self.baseline).max(self.baseline + LEAST_RISE) {
            if (0.7 * before..1.5 * before).contains(&level) {
                self.baseline = level;
                return Trend::Unmoved;
            }
            self.alarming = median;
            return Trend::Rising;
        }
        if self.medians == 0 || may_drift || level < self.baseline + LEAST_RISE / 2.0 {
            self.medians = (self.medians + 1).min(SMOOTHING);
            self.baseline += (level - self.baseline) / f32::from(self.medians);
        }
        Trend::Steady
    }

    pub fn baseline(&self) -> Option<Duration> {
        (self.medians > 0).then(|| Duration::from_micros((self.baseline * 1e3) as u64))
    }

    fn median_with(&mut self, latency: Duration) -> Option<u16> {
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
