//! Probes that send requests of curtsy's own. A staircase without them rides on the scraper's.

mod background;
mod feed;
mod manual;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use manual::ProbeRequest;

pub struct Probes {
    /// The latest that were asked for by hand, oldest first.
    manual: Mutex<VecDeque<Arc<manual::Job>>>,
    starting: tokio::sync::Mutex<()>,
    background: Semaphore,
}

/// So that a restart with many origins to measure does not start them all together.
const BACKGROUND_AT_ONCE: usize = 4;

impl Probes {
    pub fn new() -> Self {
        Self { manual: Mutex::default(), starting: Default::default(), background: Semaphore::new(BACKGROUND_AT_ONCE) }
    }
}
