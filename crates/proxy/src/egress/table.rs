//! The exits that an origin may use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use pace::{ExitId, ExitPool, Moment, PoolMember};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::exit::{Exit, fingerprint};
use super::health::Condition;
use crate::base::hash;

/// The pacing core sees identities. This maps them to the exits behind them.
pub struct ExitTable {
    pub pool: Arc<ExitPool>,
    pub members: Vec<Arc<Exit>>,
    /// Whether waiting for one of these exits could be in vain.
    pub can_run_out: bool,
    by_identity: HashMap<ExitId, Vec<Arc<Exit>>>,
    by_name: HashMap<Arc<str>, Arc<Exit>>,
    turn: AtomicUsize,
    refreshing: Mutex<()>,
}

/// Which exit each session is on.
pub struct Sessions(Cache<u64, Arc<str>>);

const MAX_SESSIONS: usize = 100_000;

impl ExitTable {
    pub fn new(members: Vec<Arc<Exit>>, now: Moment) -> Self {
        let mut by_identity = HashMap::<ExitId, Vec<Arc<Exit>>>::default();
        let mut listed = Vec::new();
        for exit in &members {
            listed.push(PoolMember {
                id: exit.id,
                name: exit.identity.clone(),
                fingerprint: fingerprint(&exit.settings),
            });
            by_identity.entry(exit.id).or_default().push(exit.clone());
        }
        let table = Self {
            pool: Arc::new(ExitPool::new(listed)),
            can_run_out: members.iter().any(|exit| exit.can_fail() || exit.accounts.any()),
            by_name: members.iter().map(|exit| (exit.name.clone(), exit.clone())).collect(),
            by_identity,
            members,
            turn: AtomicUsize::new(0),
            refreshing: Mutex::new(()),
        };
        for &id in table.by_identity.keys() {
            table.refresh(id, now);
        }
        table
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Exit>> {
        self.by_name.get(name)
    }

    pub fn identity(&self, id: ExitId) -> Option<&Arc<str>> {
        Some(&self.by_identity.get(&id)?.first()?.identity)
    }

    pub fn identities(&self) -> usize {
        self.by_identity.len()
    }

    /// A usable exit with this identity. They take turns.
    pub fn pick(&self, id: ExitId, now: Moment) -> Option<&Arc<Exit>> {
        let exits = self.by_identity.get(&id)?;
        let start = if exits.len() > 1 { self.turn.fetch_add(1, Relaxed) } else { 0 };
        first_usable(exits, start, now, |_| true)
    }

    /// The exits with this identity, or for `None` all.
    pub fn behind(&self, id: Option<ExitId>) -> &[Arc<Exit>] {
        id.map_or(&self.members, |id| self.by_identity.get(&id).map_or(&[], Vec::as_slice))
    }

    /// Whether one of those is neither down, disabled nor out of budget.
    pub fn works(&self, id: Option<ExitId>, now: Moment) -> bool {
        self.behind(id).iter().any(|exit| exit.condition(now) == Condition::Up)
    }

    /// A usable exit that is none of these.
    pub fn other_than(&self, tried: &[Arc<Exit>], now: Moment) -> Option<&Arc<Exit>> {
        let is_new = |exit: &Exit| tried.iter().all(|tried| tried.name != exit.name);
        first_usable(&self.members, hash::random() as usize, now, is_new)
    }

    /// Tells the pacing core whether an identity has a usable exit.
    pub fn refresh(&self, id: ExitId, now: Moment) {
        let _in_order = self.refreshing.lock();
        let exits = self.by_identity.get(&id);
        self.pool.set_up(id, exits.is_some_and(|exits| first_usable(exits, 0, now, |_| true).is_some()));
    }
}

impl Sessions {
    pub fn new() -> Self {
        Self(Cache::new(MAX_SESSIONS))
    }

    /// A new session's exit follows from its name alone, so a restart or an eviction seldom moves it.
    pub fn exit_for<'a>(&self, session: &str, table: &'a ExitTable, now: Moment) -> Option<&'a Arc<Exit>> {
        let key = hash::stable(&[session.as_bytes()]);
        let known = self.0.get(&key);
        let current = known.as_ref().and_then(|name| table.named(name));
        if let Some(exit) = current.filter(|exit| exit.unusable_until(now).is_none()) {
            return Some(exit);
        }
        let exit = first_usable(&table.members, key as usize, now, |_| true)?;
        // An origin that may not use the session's exit must not move the session for the others.
        if known.is_none() || current.is_some() {
            self.0.insert(key, exit.name.clone());
        }
        Some(exit)
    }
}

fn first_usable(exits: &[Arc<Exit>], start: usize, now: Moment, fits: impl Fn(&Exit) -> bool) -> Option<&Arc<Exit>> {
    let (before, from) = exits.split_at(start.checked_rem(exits.len())?);
    from.iter().chain(before).find(|exit| fits(exit) && exit.unusable_until(now).is_none())
}
