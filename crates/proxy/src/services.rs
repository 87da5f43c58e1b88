//! What every site needs from the process around it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::fleet::Fleet;
use crate::journal::Journal;
use crate::keeper::Keeper;
use crate::metrics::Metrics;

pub struct Services {
    pub clock: Clock,
    pub fleet: Option<Fleet>,
    pub journal: Journal,
    pub keeper: Keeper,
    pub metrics: Metrics,
    pub runtime: Handle,
    pub exits_changed: Notify,
    queued: AtomicUsize,
    stopping: AtomicBool,
    stopped: Notify,
}

impl Services {
    pub fn new(clock: Clock, keeper: Keeper, metrics: Metrics, fleet: Option<Fleet>) -> Self {
        Self {
            clock,
            fleet,
            journal: Journal::default(),
            keeper,
            metrics,
            runtime: Handle::current(),
            exits_changed: Notify::new(),
            queued: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            stopped: Notify::new(),
        }
    }

    /// Requests waiting, over all sites.
    pub fn queued(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }

    pub fn count_queued(&self, before: usize, after: usize) {
        self.queued.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.stopped.notify_waiters();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub async fn until_stopping(&self) {
        let stopped = self.stopped.notified();
        if !self.is_stopping() {
            stopped.await;
        }
    }
}
