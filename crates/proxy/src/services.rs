//! What the process provides to every origin and request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::base::clock::Clock;
use crate::base::notices::Notices;
use crate::base::watchdog::Watchdog;
use crate::fleet_link::FleetLink;
use crate::metrics::Metrics;
use crate::persist::Store;
use crate::run_ports::RunPorts;

pub struct Services {
    pub clock: Clock,
    pub fleet: Option<Arc<FleetLink>>,
    pub notices: Notices,
    pub store: Store,
    pub metrics: Metrics,
    pub run_ports: RunPorts,
    pub runtime: Handle,
    pub watchdog: Watchdog,
    /// Cancelled when the proxy begins to stop.
    pub shutdown: CancellationToken,
    pub exits_changed: Notify,
    queued: AtomicUsize,
    waiting: AtomicUsize,
}

impl Services {
    pub fn new(store: Store, metrics: Metrics, fleet: Option<Arc<FleetLink>>) -> Self {
        Self {
            clock: store.clock(),
            fleet,
            notices: Notices::default(),
            watchdog: store.watchdog(),
            store,
            metrics,
            run_ports: RunPorts::default(),
            runtime: Handle::current(),
            shutdown: CancellationToken::new(),
            exits_changed: Notify::new(),
            queued: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
        }
    }

    /// Clients' requests that wait, whatever for.
    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    pub fn count_waiting(&self, change: isize) {
        self.waiting.fetch_add(change.cast_unsigned(), Relaxed);
    }

    /// Requests in the queues of all origins, curtsy's own too.
    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    pub fn count_queued(&self, before: usize, after: usize) {
        if before != after {
            self.queued.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}
