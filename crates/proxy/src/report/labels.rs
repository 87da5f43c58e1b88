//! Which origins have metric labels of their own, and the gauges of those that share the label "other".

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pace::Rate;
use parking_lot::Mutex;

use crate::base::wait_cause::ByCause;
use crate::metrics::Metrics;
use crate::origin::{self, Budgets, OriginHandle, OriginView};

#[derive(Default)]
pub struct Labels {
    /// `None` if every origin has its own.
    rest: Mutex<Option<Sums>>,
}

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub rate: Option<f64>,
    pub knee: Option<f64>,
    /// The longest.
    pub hold: f64,
    pub waiting: ByCause<usize>,
    pub learned_refusals: usize,
    pub routes: usize,
    /// Origins that take turns on a server.
    pub on_servers: usize,
    /// Origins that count all exits together.
    pub shared_limits: usize,
}

impl Labels {
    pub fn rest(&self) -> Option<Sums> {
        *self.rest.lock()
    }

    /// This also labels stored origins, so that their knees and holds show before any request has come.
    pub fn sum_up_the_rest(&self, origins: &[Arc<OriginHandle>], budgets: &Budgets) {
        let mut rest = None::<Sums>;
        for origin in origins.iter().filter(|origin| !origin.has_own_series()) {
            rest = Some(origin.view(|view| rest.unwrap_or_default().with(view, budgets)));
        }
        *self.rest.lock() = rest;
    }
}

impl Sums {
    pub fn with(self, view: &OriginView<'_>, budgets: &Budgets) -> Self {
        let summary = view.summary();
        let add = |sum: Option<f64>, rate: Option<f64>| rate.map(|rate| rate + sum.unwrap_or(0.0)).or(sum);
        Self {
            rate: add(self.rate, view.working_rate()),
            knee: add(self.knee, summary.knee.map(Rate::get)),
            hold: self.hold.max(summary.held_for.as_secs_f64()),
            waiting: self.waiting + origin::waiting_by_cause(view, budgets),
            learned_refusals: self.learned_refusals + view.pages.learned_refusals(),
            routes: self.routes + summary.routes,
            on_servers: self.on_servers + usize::from(view.server.is_some()),
            shared_limits: self.shared_limits + usize::from(summary.shared_limit),
        }
    }
}

/// Gives the labels to the origins that were busiest since the last call.
pub fn favour_the_busiest(origins: &[Arc<OriginHandle>], metrics: &Metrics) {
    let mut ranked = Vec::new();
    for origin in origins {
        let (requests, has_label) = origin.take_recent_requests();
        // A label changes hands only for a clear reason, since each change starts new series.
        let score = if has_label { u64::from(requests) * 2 + 10 } else { requests.into() };
        if score > 0 {
            ranked.push((score, has_label, origin));
        }
    }
    ranked.sort_unstable_by_key(|&(score, ..)| std::cmp::Reverse(score));
    let (winners, losers) = ranked.split_at(ranked.len().min(metrics.max_origins.load(Relaxed)));
    for (.., origin) in losers.iter().filter(|(_, has_label, _)| *has_label) {
        origin.set_series(metrics.other.clone());
        metrics.remove(&origin.name);
    }
    for (.., origin) in winners.iter().filter(|(_, has_label, _)| !has_label) {
        origin.set_series(metrics.series_for(&origin.name));
    }
}
