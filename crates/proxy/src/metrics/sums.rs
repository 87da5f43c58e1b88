//! The gauges of one origin, or of all those that share the label "other".

use std::sync::Arc;

use pace::{Moment, Rate};

use super::Metrics;
use crate::site::{Site, State};

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub rate: Option<f64>,
    pub knee: Option<f64>,
    /// The longest.
    pub hold: f64,
    pub queued: usize,
}

impl Sums {
    pub fn with(self, state: &State, now: Moment) -> Self {
        let summary = state.origin.summary(now, &state.rule.pace);
        let add = |sum: Option<f64>, rate: Option<Rate>| rate.map(|rate| rate.get() + sum.unwrap_or(0.0)).or(sum);
        Self {
            rate: add(self.rate, summary.rate),
            knee: add(self.knee, summary.knee),
            hold: self.hold.max(summary.held_for.as_secs_f64()),
            queued: self.queued + state.queue.len(),
        }
    }
}

impl Metrics {
    pub fn sum_up_the_rest(&self, sites: &[Arc<Site>], now: Moment) {
        let mut rest = None::<Sums>;
        for site in sites {
            let mut state = site.lock();
            // This also labels stored origins, so that their knees and holds show before any request has come.
            if !site.series(&mut state).is_own() {
                rest = Some(rest.unwrap_or_default().with(&state, now));
            }
        }
        *self.rest.lock() = rest;
    }
}
