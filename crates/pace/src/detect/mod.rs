//! Detectors. Each watches answers for one pattern, and none changes a rate.

mod concurrency;
mod failures;
mod latency;
mod long_window;
mod random_refusals;
mod refused_urls;

pub(crate) use concurrency::ConcurrencyDetector;
pub(crate) use failures::FailureAccrual;
pub(crate) use latency::{LatencyDetector, Trend};
pub(crate) use long_window::{Cycle, LongWindowDetector};
pub(crate) use random_refusals::RandomRefusalDetector;
pub(crate) use refused_urls::{Blame, RefusedUrlDetector};
