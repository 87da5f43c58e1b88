//! Detects a site that queues or delays requests instead of refusing them.

use std::time::Duration;

use schema::working;

use super::slow_share::SlowShare;
use crate::tuning::TUNING;

/// Compares answers with a baseline, which follows the median of each batch. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LatencyDetector {
    baseline: f32,
    /// How many medians the baseline rests on.
    medians: u8,
    /// Answers have taken this long whatever the rate.
    tolerated: u16,
    /// A bit for each route that has been quick, by its hash. A slow answer on any other may be just a slow page.
    quick_routes: u16,
    /// Slow answers in a row on such other routes.
    left_out: u8,
    batch: [u16; TUNING.latency_batch],
    batch_len: u8,
    slow_share: SlowShare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trend {
    Steady,
    /// Answers have become slow, and take about this long.
    Rising(Duration),
}

/// How closely to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    /// Only the median counts, and the baseline follows the site upwards.
    Loose,
    /// For a search. A rise in the share of slow answers counts too, and a growing queue cannot move the baseline.
    Close,
}

impl LatencyDetector {
    pub fn observe(&mut self, latency: Duration, route: u64, watch: Watch) -> Trend {
        let millis = to_millis(latency);
        let is_slow = self.is_over_threshold(millis);
        if !is_slow {
            self.quick_routes |= bit(route);
        } else if !self.was_quick(route) {
            self.leave_out();
            return Trend::Steady;
        }
        self.left_out = 0;
        if self.medians >= TUNING.latency_min_medians {
            let has_risen = self.slow_share.observe(is_slow);
            if has_risen && watch == Watch::Close {
                return self.rise(millis);
            }
        }
        match self.add_to_batch(millis) {
            Some(median) if self.is_over_threshold(median) => return self.rise(median),
            Some(median) => self.update_baseline(median.into(), watch),
            None => {}
        }
        Trend::Steady
    }

    /// Whether an answer took far longer than others on its route have.
    pub fn is_slow(&self, latency: Duration, route: u64) -> bool {
        self.was_quick(route) && self.is_over_threshold(to_millis(latency))
    }

    /// Answers that take about `latency` are not slow from now on.
    pub fn tolerate(&mut self, latency: Duration) {
        self.tolerated = self.tolerated.max(to_millis(latency));
    }

    pub fn forget_tolerance(&mut self) {
        self.tolerated = 0;
    }

    pub fn baseline(&self) -> Option<Duration> {
        (self.medians > 0).then(|| Duration::from_micros((self.baseline * 1e3) as u64))
    }

    pub fn save(&self) -> working::Latency {
        let Self { baseline, medians, tolerated, quick_routes, batch, batch_len, .. } = *self;
        working::Latency { baseline, medians, batch, filled: batch_len, tolerated, quick_routes }
    }

    pub fn restore(stored: &working::Latency) -> Self {
        let working::Latency { baseline, medians, batch, filled, tolerated, quick_routes } = *stored;
        Self { baseline, medians, tolerated, quick_routes, batch, batch_len: filled, ..Self::default() }
    }

    fn is_over_threshold(&self, millis: u16) -> bool {
        let threshold = (TUNING.latency_rise_factor * self.baseline)
            .max(self.baseline + TUNING.latency_min_rise)
            .max(TUNING.latency_tolerance * f32::from(self.tolerated));
        self.medians >= TUNING.latency_min_medians && f32::from(millis) > threshold
    }

    fn was_quick(&self, route: u64) -> bool {
        self.quick_routes & bit(route) != 0
    }

    /// Once the traffic has moved to slower routes for good, they get a baseline of their own.
    fn leave_out(&mut self) {
        self.left_out = self.left_out.saturating_add(1);
        if self.left_out >= TUNING.latency_max_left_out {
            *self = Self { tolerated: self.tolerated, ..Self::default() };
        }
    }

    fn rise(&mut self, millis: u16) -> Trend {
        self.batch_len = 0;
        self.slow_share.drop_run();
        Trend::Rising(Duration::from_millis(millis.into()))
    }

    fn update_baseline(&mut self, level: f32, watch: Watch) {
        let is_warming_up = self.medians < TUNING.latency_warm_up;
        if is_warming_up || watch == Watch::Loose || level < self.baseline + TUNING.latency_max_drift {
            self.medians = self.medians.saturating_add(1).min(TUNING.latency_smoothing);
            self.baseline += (level - self.baseline) / f32::from(self.medians);
        }
    }

    /// Returns the batch's median if this completes it.
    fn add_to_batch(&mut self, millis: u16) -> Option<u16> {
        let position = usize::from(self.batch_len) % TUNING.latency_batch;
        self.batch[position] = millis;
        self.batch_len = ((position + 1) % TUNING.latency_batch) as u8;
        if self.batch_len > 0 {
            return None;
        }
        let (_, median, _) = self.batch.select_nth_unstable(TUNING.latency_batch / 2 - 1);
        Some(*median)
    }
}

fn to_millis(latency: Duration) -> u16 {
    u16::try_from(latency.as_millis()).unwrap_or(u16::MAX)
}

fn bit(route: u64) -> u16 {
    1 << (route % u64::from(u16::BITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether ten answers that each take `millis` show a rise.
    fn rises(detector: &mut LatencyDetector, millis: u64, route: u64, watch: Watch) -> bool {
        (0..10).any(|_| detector.observe(Duration::from_millis(millis), route, watch) != Trend::Steady)
    }

    fn first_rise(medians: &[u64], watch: Watch) -> Option<usize> {
        let mut detector = LatencyDetector::default();
        medians.iter().position(|&millis| rises(&mut detector, millis, 0, watch))
    }

    fn used_to(millis: u64) -> LatencyDetector {
        let mut detector = LatencyDetector::default();
        assert!((0..5).all(|_| !rises(&mut detector, millis, 0, Watch::Loose)));
        detector
    }

    #[test]
    fn a_rise_must_be_both_threefold_and_a_tenth_of_a_second() {
        assert_eq!(first_rise(&[5, 5, 90], Watch::Loose), None);
        assert_eq!(first_rise(&[200, 200, 550], Watch::Loose), None);
        assert_eq!(first_rise(&[200, 200, 650], Watch::Loose), Some(2));
    }

    #[test]
    fn a_closely_watched_baseline_does_not_follow_a_slow_rise() {
        let medians = [100, 100, 100, 200, 250, 290, 350];
        assert_eq!([Watch::Close, Watch::Loose].map(|watch| first_rise(&medians, watch)), [Some(6), None]);
    }

    #[test]
    fn a_tolerated_latency_is_no_rise_and_a_much_longer_one_is() {
        let mut detector = used_to(100);
        detector.tolerate(Duration::from_secs(2));
        assert_eq!([2500, 3500].map(|millis| rises(&mut detector, millis, 0, Watch::Close)), [false, true]);
    }

    #[test]
    fn a_route_that_was_never_quick_is_compared_only_with_itself() {
        let mut detector = used_to(100);
        assert!((0..40).all(|_| !rises(&mut detector, 2000, 1, Watch::Close)));
        assert!(rises(&mut detector, 7000, 1, Watch::Close));
    }
}
