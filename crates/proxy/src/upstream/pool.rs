//! Connections that are kept for the next request.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use pace::Moment;

use super::{Key, Link};

pub struct Pool {
    /// The most recently used last.
    idle: DashMap<Key, Idle, foldhash::fast::RandomState>,
    /// Connections opened since the last trim. Only those can take the pool past its cap.
    opened: AtomicUsize,
    most_idle: usize,
}

/// A mutex only to make the links shareable: the map's own lock is what guards them.
#[derive(Default)]
struct Idle(parking_lot::Mutex<Vec<(Moment, Box<Link>)>>);

/// Under the 60 s after which most load balancers drop a connection without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(55);

impl Pool {
    pub fn new(most_idle: usize) -> Self {
        Self { idle: DashMap::default(), opened: AtomicUsize::new(0), most_idle }
    }

    pub fn take(&self, key: &Key, now: Moment) -> Option<Box<Link>> {
        loop {
            let (since, mut link) = {
                let mut idle = self.idle.get_mut(key)?;
                let links = idle.0.get_mut();
                let (since, mut link) = links.pop()?;
                if let Some(shared) = link.share().filter(|_| now.since(since) < LONGEST_IDLE && link.is_ready()) {
                    links.push((now, link));
                    return Some(shared);
                }
                (since, link)
            };
            if now.since(since) < LONGEST_IDLE && link.is_ready() {
                link.is_reused = true;
                return Some(link);
            }
        }
    }

    /// An HTTP/2 connection can serve others from the start.
    pub fn opened(&self, link: &Link, now: Moment) {
        if let Some(shared) = link.share() {
            self.idle.insert(link.key.clone(), Idle(vec![(now, shared)].into()));
        }
        if self.opened.fetch_add(1, Relaxed) >= self.slack() {
            self.trim(now);
        }
    }

    pub fn put_back(&self, mut link: Box<Link>, now: Moment) {
        if link.is_http2() || !link.is_ready() {
            return;
        }
        match self.idle.get_mut(&link.key) {
            Some(mut idle) => idle.0.get_mut().push((now, link)),
            None => self.idle.entry(link.key.clone()).or_default().0.get_mut().push((now, link)),
        }
    }

    /// Closes what is dead or stale, and the least recently used of what is over the cap.
    pub fn trim(&self, now: Moment) {
        self.opened.store(0, Relaxed);
        let mut ages = Vec::new();
        self.idle.iter().for_each(|idle| ages.extend(idle.0.lock().iter().map(|(since, _)| *since)));
        ages.sort_unstable();
        let over = ages.len().saturating_sub(self.most_idle - self.slack());
        let cutoff = over.checked_sub(1).map_or(Moment::EPOCH, |last| ages[last]).max(now - LONGEST_IDLE);
        self.idle.retain(|_, idle| {
            let links = idle.0.get_mut();
            links.retain_mut(|(since, link)| *since > cutoff && link.is_ready());
            !links.is_empty()
        });
    }

    fn slack(&self) -> usize {
        self.most_idle / 4
    }
}
