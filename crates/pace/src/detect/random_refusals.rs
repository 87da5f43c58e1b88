//! Tells refusals that come at random from those that the rate causes.

use std::time::Duration;

use schema::working;

use crate::tuning::TUNING;
use crate::{ClockOffset, Moment};

/// Exists only while a site is suspected of refusing at random. Refusals then count as random for as long as they are
/// rare, brief and irregular. A real limit soon breaks one of the three.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RandomRefusalDetector {
    /// A CUSUM of refusals against answers.
    refusals: f32,
    /// A CUSUM of seconds held against seconds passed.
    held: f32,
    last_refusal: Moment,
    /// Clean answers before the last refusal.
    gap: u32,
    /// Consecutive gaps that were within 25% of each other. Even spacing points to a limiter, not to random loss.
    alike_gaps: u8,
}

impl RandomRefusalDetector {
    /// Whether a refusal looks random by itself: it followed a long `gap` of clean answers, and asked for no long wait.
    pub fn is_isolated(gap: u32, retry_after: Option<Duration>, window: Duration) -> bool {
        (TUNING.random_min_gap..TUNING.random_max_gap).contains(&gap)
            && retry_after.is_none_or(|span| span <= longest_brief_hold(window))
    }

    /// Counts a refusal, and returns whether it can pass as random. If not, the counts start again.
    pub fn on_refusal(&mut self, now: Moment, gap: u32, hold: Duration, window: Duration) -> bool {
        let passed = now.since(self.last_refusal).as_secs_f32();
        self.refusals = (self.refusals - gap as f32 * TUNING.random_max_share).max(0.0) + 1.0;
        self.held = (self.held - passed * TUNING.random_max_held_share).max(0.0) + hold.as_secs_f32();
        let is_alike = gap.abs_diff(self.gap) <= self.gap / TUNING.random_alike_divisor;
        self.alike_gaps = if is_alike { self.alike_gaps.saturating_add(1) } else { 0 };
        self.last_refusal = now;
        self.gap = gap;

        let are_rare = self.refusals < TUNING.random_excess_threshold;
        let are_brief = self.held <= longest_brief_hold(window).as_secs_f32();
        let are_irregular = self.alike_gaps < TUNING.random_max_alike_gaps;
        let is_random = are_rare && are_brief && are_irregular;
        if !is_random {
            *self = Self::default();
        }
        is_random
    }

    pub fn save(&self, clock: ClockOffset) -> working::RandomRefusals {
        let Self { refusals, held, last_refusal, gap, alike_gaps } = *self;
        working::RandomRefusals { refusals, held, last: clock.time(last_refusal), gap, regular: alike_gaps }
    }

    pub fn restore(stored: &working::RandomRefusals, clock: ClockOffset) -> Self {
        let working::RandomRefusals { refusals, held, last, gap, regular } = *stored;
        Self { refusals, held, last_refusal: clock.moment(last), gap, alike_gaps: regular }
    }
}

fn longest_brief_hold(window: Duration) -> Duration {
    (window / TUNING.random_brief_divisor).max(TUNING.rounded_retry_after)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, secs};

    /// Which refusal is the first that does not pass as random, at one answer a second.
    fn first_real(gaps: &[u32], hold: f64) -> Option<usize> {
        let mut detector = RandomRefusalDetector::default();
        let mut now = 0.0;
        gaps.iter().position(|&gap| {
            now += f64::from(gap);
            !detector.on_refusal(at(now), gap, secs(hold), secs(60.0))
        })
    }

    #[test]
    fn rare_brief_and_irregular_refusals_are_random() {
        assert_eq!(first_real(&[200, 30, 500, 90, 10, 300, 700, 100], 1.0), None);
    }

    #[test]
    fn frequent_or_long_or_evenly_spaced_refusals_are_not() {
        assert_eq!(first_real(&[200, 2, 9, 4, 1], 1.0), Some(3));
        assert_eq!(first_real(&[200], 11.0), Some(0));
        assert_eq!(first_real(&[200, 210, 190, 200, 205], 1.0), Some(4));
    }
}
