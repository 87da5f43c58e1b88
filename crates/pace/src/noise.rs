//! Tells refusals that come at random from those that the rate causes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Moment;

/// Exists only while a site is suspected of refusing at random. Refusals then pass as strays for as long as they are
/// both rare and cheap; a real limit soon makes them one or the other no longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Noise {
    /// A CUSUM of refusals against answers.
    refusals: f32,
    /// A CUSUM of seconds held against seconds passed.
    held: f32,
    last: Moment,
}

impl Noise {
    /// Whether a refusal could be a stray: it came out of the blue, and the site was soon open again.
    pub fn resembles(clean_before: u32, shut_for: Duration, window: Duration) -> bool {
        clean_before >= LONE_AFTER && shut_for <= cheap(window)
    }

    /// Counts a refusal, and returns whether it can pass as a stray.
    pub fn absorbs(&mut self, now: Moment, clean_before: u32, hold: Duration, window: Duration) -> bool {
        let passed = now.since(self.last).as_secs_f32();
        self.refusals = (self.refusals - clean_before as f32 * RARE).max(0.0) + 1.0;
        self.held = (self.held - passed * CHEAP_SHARE).max(0.0) + hold.as_secs_f32();
        self.last = now;
        let stray = self.refusals < TRIP && self.held <= cheap(window).as_secs_f32();
        if !stray {
            *self = Self::default();
        }
        stray
    }
}

fn cheap(window: Duration) -> Duration {
    (window / 6).max(Duration::from_secs(2))
}

const LONE_AFTER: u32 = 30;
const RARE: f32 = 0.02;
const CHEAP_SHARE: f32 = 0.25;
const TRIP: f32 = 3.5;
