//! Detectors. Each watches answers for one pattern, and none changes a rate.

mod concurrency;
mod failures;
mod latency;
mod long_window;
mod random_refusals;
mod refused_urls;
mod shared_limit;
mod slow_share;
mod stall;

pub(crate) use concurrency::ConcurrencyDetector;
pub(crate) use failures::FailureAccrual;
pub(crate) use latency::{LatencyDetector, Trend, Watch};
pub(crate) use long_window::{Cycle, LongWindowDetector};
pub(crate) use random_refusals::RandomRefusalDetector;
pub(crate) use refused_urls::{Blame, RefusedUrlDetector};
pub(crate) use shared_limit::{SharedLimitDetector, SoloTrial};
pub(crate) use stall::{StallDetector, Timing};

/// The detectors that every bucket has. Those that only matter after pushback are kept in its `Recovery`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Detectors {
    pub failures: FailureAccrual,
    pub latency: LatencyDetector,
    pub stall: StallDetector,
    pub concurrency: ConcurrencyDetector,
    /// Clean answers since the last pushback.
    pub clean_run: u32,
    /// The site has accepted a request, robots.txt aside.
    pub has_answered: bool,
}

impl Detectors {
    pub fn on_clean(&mut self, in_flight: u32) {
        self.has_answered = true;
        self.clean_run = self.clean_run.saturating_add(1);
        self.failures.on_clean();
        self.concurrency.on_clean(in_flight);
    }
}
