//! The exits that an origin may use.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::Policy;

/// Shared by every origin with the same exits. Only health changes after it is made.
#[derive(Debug)]
pub struct Pool {
    exits: Vec<(PoolExit, AtomicBool)>,
    positions: HashMap<ExitId, usize>,
    up: AtomicUsize,
    revision: AtomicU32,
    stride: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolExit {
    pub id: ExitId,
    pub name: Arc<str>,
    /// A fingerprint of where the exit leads. A knee measured under another fingerprint is only a hint.
    pub address: u64,
}

/// A stable hash of an exit's identity. An origin has at most one bucket for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ExitId(pub u64);

/// Everything about an origin that comes from the configuration.
#[derive(Clone, Debug)]
pub struct Rules {
    pub policy: Arc<Policy>,
    pub pool: Arc<Pool>,
}

impl Pool {
    /// All exits start up. Of several with one id, the first stands for all.
    pub fn new(listed: Vec<PoolExit>) -> Self {
        let (mut exits, mut positions) = (Vec::new(), HashMap::default());
        for exit in listed {
            positions.entry(exit.id).or_insert_with(|| {
                exits.push((exit, AtomicBool::new(true)));
                exits.len() - 1
            });
        }
        let stride = golden_stride(exits.len());
        Self { stride, up: AtomicUsize::new(exits.len()), exits, positions, revision: AtomicU32::new(0) }
    }

    pub fn set_up(&self, id: ExitId, up: bool) {
        if self.entry(id).is_some_and(|(_, flag)| flag.swap(up, Relaxed) != up) {
            self.up.fetch_add(if up { 1 } else { usize::MAX }, Relaxed);
            self.revision.fetch_add(1, Release);
        }
    }

    pub fn is_up(&self, id: ExitId) -> bool {
        self.entry(id).is_some_and(|(_, up)| up.load(Relaxed))
    }

    pub fn any_up(&self) -> bool {
        self.up.load(Relaxed) > 0
    }

    pub fn len(&self) -> usize {
        self.exits.len()
    }

    pub fn is_empty(&self) -> bool {
        self.exits.is_empty()
    }

    pub fn get(&self, id: ExitId) -> Option<&PoolExit> {
        self.entry(id).map(|(exit, _)| exit)
    }

    /// Changes whenever an exit goes down or comes back.
    pub(crate) fn revision(&self) -> u32 {
        self.revision.load(Acquire)
    }

    /// A step that visits every exit once, and keeps neighbours far apart.
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    pub(crate) fn first(&self) -> Option<&PoolExit> {
        self.exits.first().map(|(exit, _)| exit)
    }

    /// The exit at `position`, counted round and round the pool, if it is up.
    pub(crate) fn up_at(&self, position: usize) -> Option<&PoolExit> {
        let (exit, up) = self.exits.get(position.checked_rem(self.len())?)?;
        up.load(Relaxed).then_some(exit)
    }

    fn entry(&self, id: ExitId) -> Option<&(PoolExit, AtomicBool)> {
        match self.exits.as_slice() {
            [only] => (only.0.id == id).then_some(only),
            exits => exits.get(*self.positions.get(&id)?),
        }
    }
}

fn golden_stride(len: usize) -> usize {
    let shares_a_factor = |stride: usize| (2..=stride).any(|n| stride.is_multiple_of(n) && len.is_multiple_of(n));
    (len * 618 / 1000..len).find(|&stride| stride > 0 && !shares_a_factor(stride)).unwrap_or(1)
}
