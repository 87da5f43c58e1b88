//! Connections that are kept for the next request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use pace::Moment;
use quick_cache::sync::Cache;

use super::{Connection, PoolKey};
use crate::base::target::Target;

pub struct ConnectionPool {
    /// The most recently used last.
    idle: DashMap<PoolKey, Idle, foldhash::fast::RandomState>,
    /// Connections opened since the last trim. Only those can take the pool past its cap.
    opened: AtomicUsize,
    most_idle: usize,
    /// Sites that agree to HTTP/2 and then demand HTTP/1.1.
    needs_http1: Cache<Arc<Target>, ()>,
}

/// A mutex only to make the connections shareable: the map's own lock is what guards them.
#[derive(Default)]
struct Idle(parking_lot::Mutex<Vec<(Moment, Box<Connection>)>>);

/// Under the 60 s after which most load balancers drop a connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(55);
const MAX_HTTP1_SITES: usize = 4096;

impl ConnectionPool {
    pub fn new(most_idle: usize) -> Self {
        Self {
            idle: DashMap::default(),
            opened: AtomicUsize::new(0),
            most_idle,
            needs_http1: Cache::new(MAX_HTTP1_SITES),
        }
    }

    pub fn needs_http1(&self, target: &Arc<Target>) -> bool {
        self.needs_http1.get(target).is_some()
    }

    pub fn note_needs_http1(&self, target: Arc<Target>) {
        self.needs_http1.insert(target, ());
    }

    pub fn take(&self, key: &PoolKey, now: Moment) -> Option<Box<Connection>> {
        loop {
            let (since, mut connection) = {
                let mut idle = self.idle.get_mut(key)?;
                let connections = idle.0.get_mut();
                let last_with_room = connections.iter().rposition(|(_, connection)| !connection.is_full())?;
                let (since, mut connection) = connections.remove(last_with_room);
                if let Some(shared) =
                    connection.share().filter(|_| now.since(since) < MAX_IDLE && connection.is_ready())
                {
                    connections.push((now, connection));
                    return Some(shared);
                }
                (since, connection)
            };
            if now.since(since) < MAX_IDLE && connection.is_ready() {
                connection.is_reused = true;
                return Some(connection);
            }
        }
    }

    /// An HTTP/2 connection can serve others from the start.
    pub fn opened(&self, connection: &Connection, now: Moment) {
        if let Some(shared) = connection.share() {
            self.idle.entry(connection.key.clone()).or_default().0.get_mut().push((now, shared));
        }
        if self.opened.fetch_add(1, Relaxed) >= self.slack() {
            self.trim(now);
        }
    }

    pub fn put_back(&self, mut connection: Box<Connection>, now: Moment) {
        if connection.is_http2() || !connection.is_ready() {
            return;
        }
        match self.idle.get_mut(&connection.key) {
            Some(mut idle) => idle.0.get_mut().push((now, connection)),
            None => self.idle.entry(connection.key.clone()).or_default().0.get_mut().push((now, connection)),
        }
    }

    /// Closes what is dead or stale, and the least recently used of what is over the cap.
    pub fn trim(&self, now: Moment) {
        self.opened.store(0, Relaxed);
        let mut ages = Vec::new();
        self.idle.iter().for_each(|idle| ages.extend(idle.0.lock().iter().map(|(since, _)| *since)));
        ages.sort_unstable();
        let over = ages.len().saturating_sub(self.most_idle - self.slack());
        let cutoff = over.checked_sub(1).map_or(Moment::EPOCH, |last| ages[last]).max(now - MAX_IDLE);
        self.idle.retain(|_, idle| {
            let connections = idle.0.get_mut();
            connections.retain_mut(|(since, connection)| *since > cutoff && connection.is_ready());
            !connections.is_empty()
        });
    }

    fn slack(&self) -> usize {
        self.most_idle / 4
    }
}
