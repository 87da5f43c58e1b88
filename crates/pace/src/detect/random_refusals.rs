//! Tells refusals that come at random from those that the rate causes.

use std::ops::Range;
use std::time::Duration;

use schema::working;

use crate::ClockOffset;
use crate::Moment;

/// Exists only while a site is suspected of refusing at random. Refusals then pass as strays for as long as they are
/// both rare and cheap; a real limit soon makes them one or the other no longer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RandomRefusalDetector {
    /// A CUSUM of refusals against answers.
    refusals: f32,
    /// A CUSUM of seconds held against seconds passed.
    held: f32,
    last: Moment,
    /// Clean answers before the last refusal.
    gap: u32,
    /// Gaps in a row that were much alike. Chance is never so punctual.
    regular: u8,
}

impl RandomRefusalDetector {
    /// Whether a refusal could be a stray: it came out of the blue, and asked for no long wait.
    pub fn resembles(clean_before: u32, retry_after: Option<Duration>, window: Duration) -> bool {
        LONE_AFTER.contains(&clean_before) && retry_after.is_none_or(|span| span <= cheap(window))
    }

    /// Whether a clean run is too long for a site that refuses at random.
    pub fn is_disproved_by(clean_run: u32) -> bool {
        clean_run > LONE_AFTER.end
    }

    /// Counts a refusal, and returns whether it can pass as a stray.
    pub fn absorbs(&mut self, now: Moment, clean_before: u32, hold: Duration, window: Duration) -> bool {
        let passed = now.since(self.last).as_secs_f32();
        self.refusals = (self.refusals - clean_before as f32 * RARE).max(0.0) + 1.0;
        self.held = (self.held - passed * CHEAP_SHARE).max(0.0) + hold.as_secs_f32();
        self.regular = if clean_before.abs_diff(self.gap) <= self.gap / 4 { self.regular.saturating_add(1) } else { 0 };
        (self.last, self.gap) = (now, clean_before);
        let stray = self.refusals < TRIP && self.regular < REGULAR && self.held <= cheap(window).as_secs_f32();
        if !stray {
            *self = Self::default();
        }
        stray
    }

    pub fn save(&self, clock: ClockOffset) -> working::RandomRefusals {
        working::RandomRefusals {
            refusals: self.refusals,
            held: self.held,
            last: clock.time(self.last),
            gap: self.gap,
            regular: self.regular,
        }
    }

    pub fn restore(stored: &working::RandomRefusals, clock: ClockOffset) -> Self {
        Self {
            refusals: stored.refusals,
            held: stored.held,
            last: clock.moment(stored.last),
            gap: stored.gap,
            regular: stored.regular,
        }
    }
}

fn cheap(window: Duration) -> Duration {
    (window / 6).max(Duration::from_secs(2))
}

/// At 0.5%, nine gaps in ten are this long.
const LONE_AFTER: Range<u32> = 20..2000;
const RARE: f32 = 0.02;
const CHEAP_SHARE: f32 = 0.25;
/// By chance, once in four thousand refusals.
const REGULAR: u8 = 4;
const TRIP: f32 = 3.5;
