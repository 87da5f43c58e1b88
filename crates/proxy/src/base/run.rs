//! One `curtsy run`, and what its program has done.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::run_counts::RunCounts;
use super::run_waits::RunWaits;

#[derive(Debug)]
pub struct Run {
    pub id: u64,
    /// When counting began. A restart of the daemon begins it again.
    pub since: Timestamp,
    pub waits: Mutex<RunWaits>,
    handshakes: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    total: RunCounts,
    /// The first [`MAX_ORIGINS`] that it used.
    origins: HashMap<Arc<str>, RunCounts>,
    has_more_origins: bool,
    /// Requests that have arrived, and are not counted yet.
    pending: u64,
}

impl Run {
    pub fn new(id: u64) -> Arc<Self> {
        let (waits, state) = Default::default();
        Arc::new(Self { id, since: Timestamp::now(), waits, handshakes: 0.into(), state })
    }

    /// Applies `change` to the total, and to the origin's counts.
    pub fn count(&self, origin: &Arc<str>, change: impl Fn(&mut RunCounts)) {
        self.state.lock().count(Some(origin), change);
    }

    pub fn begin_request(&self) {
        self.state.lock().pending += 1;
    }

    /// Call once for each [`Self::begin_request`]. A request that was turned away at once has no origin.
    pub fn end_request(&self, origin: Option<&Arc<str>>, change: impl Fn(&mut RunCounts)) {
        let mut state = self.state.lock();
        state.pending -= 1;
        state.count(origin, change);
    }

    pub fn count_handshake(&self) {
        self.handshakes.fetch_add(1, Relaxed);
    }

    pub fn handshakes(&self) -> u64 {
        self.handshakes.load(Relaxed)
    }

    /// Whether the origin has counts of its own.
    pub fn lists(&self, origin: &str) -> bool {
        self.state.lock().origins.contains_key(origin)
    }

    pub fn may_have_used(&self, origin: &str) -> bool {
        let has_more_origins = self.state.lock().has_more_origins;
        has_more_origins || self.lists(origin) || self.waits.lock().has_one_at(origin)
    }

    /// Also returns how many of its `requests` have not ended yet.
    pub fn total(&self) -> (RunCounts, u64) {
        let state = self.state.lock();
        (RunCounts { requests: state.total.requests + state.pending, ..state.total.clone() }, state.pending)
    }

    /// Also says whether some were left out.
    pub fn origins(&self) -> (HashMap<Arc<str>, RunCounts>, bool) {
        let state = self.state.lock();
        (state.origins.clone(), state.has_more_origins)
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl State {
    fn count(&mut self, origin: Option<&Arc<str>>, change: impl Fn(&mut RunCounts)) {
        change(&mut self.total);
        let Some(origin) = origin else { return };
        if let Some(counts) = self.origins.get_mut(origin) {
            change(counts);
        } else if self.origins.len() < MAX_ORIGINS {
            change(self.origins.entry(origin.clone()).or_default());
        } else {
            self.has_more_origins = true;
        }
    }
}

/// About a megabyte for each run.
const MAX_ORIGINS: usize = 1000;

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;
    use crate::base::outcome::RequestOutcome;

    #[test]
    fn a_broad_crawl_lists_its_first_origins_whole_and_totals_all() {
        let run = Run::new(1);
        let visit = |origins: usize| {
            for origin in 0..origins {
                run.begin_request();
                run.end_request(Some(&origin.to_string().into()), |counts| {
                    counts.count_request(RequestOutcome::Ok, Some(StatusCode::OK));
                });
            }
        };
        visit(MAX_ORIGINS);
        assert!(!run.origins().1);
        visit(20 * MAX_ORIGINS);
        let ((origins, is_cut), (total, pending)) = (run.origins(), run.total());
        assert_eq!((origins.len(), is_cut), (MAX_ORIGINS, true));
        assert!(origins.values().all(|counts| counts.requests == 2));
        assert_eq!((total.requests, total.pages(), pending), (21_000, 21_000, 0));
    }
}
