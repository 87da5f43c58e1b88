//! The exits that an origin may use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use pace::{Availability, ExitId, ExitPool, Moment, PoolMember};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::exit::{Exit, SiteId, fingerprint};
use super::health::{Condition, Standing};
use super::ranking::{Ranking, USABLE};
use crate::base::hash;

/// The pacing core sees identities. This maps them to the exits behind them.
pub struct ExitTable {
    pub pool: Arc<ExitPool>,
    pub members: Vec<Arc<Exit>>,
    /// Whether waiting for one of these exits could be in vain.
    pub can_run_out: bool,
    /// Positions in `members`.
    by_identity: HashMap<ExitId, Vec<usize>>,
    by_name: HashMap<Arc<str>, Arc<Exit>>,
    turn: AtomicUsize,
    ranking: Mutex<Ranking>,
    /// Spares a healthy list's requests the lock on `ranking`.
    needs_checks: AtomicBool,
}

/// Which exit each session is on.
pub struct Sessions(Cache<u64, Arc<str>>);

const MAX_SESSIONS: usize = 100_000;

impl ExitTable {
    pub fn new(members: Vec<Arc<Exit>>, now: Moment) -> Self {
        let mut by_identity = HashMap::<ExitId, Vec<usize>>::default();
        let mut listed = Vec::new();
        for (position, exit) in members.iter().enumerate() {
            listed.push(PoolMember {
                id: exit.id,
                name: exit.identity.clone(),
                fingerprint: fingerprint(&exit.settings),
            });
            by_identity.entry(exit.id).or_default().push(position);
        }
        let table = Self {
            pool: Arc::new(ExitPool::new(listed)),
            can_run_out: members.iter().any(|exit| exit.can_fail() || exit.accounts.any()),
            by_name: members.iter().map(|exit| (exit.name.clone(), exit.clone())).collect(),
            by_identity,
            members,
            turn: AtomicUsize::new(0),
            ranking: Mutex::default(),
            needs_checks: AtomicBool::new(false),
        };
        table.refresh_all(now);
        table
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Exit>> {
        self.by_name.get(name)
    }

    pub fn identity(&self, id: ExitId) -> Option<&Arc<str>> {
        Some(&self.members[*self.by_identity.get(&id)?.first()?].identity)
    }

    pub fn identities(&self) -> usize {
        self.by_identity.len()
    }

    /// A usable exit with this identity. They take turns, and those that are offered come first.
    pub fn pick(&self, id: ExitId, now: Moment) -> Option<&Arc<Exit>> {
        let positions = self.by_identity.get(&id)?;
        let start = if positions.len() > 1 { self.turn.fetch_add(1, Relaxed) } else { 0 };
        let mut usable = round_from(positions, start)
            .map(|&position| &self.members[position])
            .filter(|exit| exit.unusable_until(now).is_none());
        let first = usable.next()?;
        if positions.len() == 1 || self.is_offered(first, now) {
            return Some(first);
        }
        usable.find(|exit| self.is_offered(exit, now)).or(Some(first))
    }

    /// The exits with this identity, or for `None` all.
    pub fn behind(&self, id: Option<ExitId>) -> impl Iterator<Item = &Arc<Exit>> {
        let all = if id.is_none() { self.members.as_slice() } else { &[] };
        let positions = id.and_then(|id| self.by_identity.get(&id)).into_iter().flatten();
        all.iter().chain(positions.map(|&position| &self.members[position]))
    }

    /// Whether one of those is neither down, disabled nor out of budget.
    pub fn works(&self, id: Option<ExitId>, now: Moment) -> bool {
        self.behind(id).any(|exit| exit.condition(now) == Condition::Up)
    }

    /// Whether requests that name no exit may get this one.
    pub fn is_offered(&self, exit: &Exit, now: Moment) -> bool {
        let standing = exit.standing(now);
        standing <= Standing::Checked || standing <= self.ranking.lock().worst_offered()
    }

    /// Any one of the exits that are offered.
    pub fn any_offered(&self, now: Moment) -> Option<&Arc<Exit>> {
        self.pick(self.pool.any_up_from(hash::random() as usize)?, now)
    }

    /// The usable exit that is likeliest to reach `site`, of those not `tried`.
    pub fn other_than(&self, tried: &[Arc<Exit>], site: SiteId, now: Moment) -> Option<&Arc<Exit>> {
        let (ranking, start) = (self.ranking.lock(), hash::random());
        let candidates = || {
            let positions = USABLE.into_iter().flat_map(|standing| ranking.members(standing, start));
            positions.map(|position| (ranking.standing(position), &self.members[position]))
        };
        let is_new =
            |exit: &Exit| tried.iter().all(|tried| tried.name != exit.name) && exit.unusable_until(now).is_none();
        let promising = candidates()
            .take_while(|(standing, _)| *standing < Standing::Dead)
            .find(|(_, exit)| !exit.has_missed(site) && is_new(exit));
        promising.or_else(|| candidates().find(|(_, exit)| is_new(exit))).map(|(_, exit)| exit)
    }

    /// Whether any exit has one of these standings.
    pub fn has_any(&self, standings: &[Standing]) -> bool {
        let ranking = self.ranking.lock();
        standings.iter().any(|&standing| ranking.count(standing) > 0)
    }

    pub fn has_one_that_works(&self) -> bool {
        self.has_any(&[Standing::Worked, Standing::Checked])
    }

    /// A lone exit needs none: it is offered whenever it is usable.
    pub fn needs_checks(&self) -> bool {
        self.needs_checks.load(Relaxed)
    }

    /// Up to `most` exits that `fit`, the most promising first. Of the dead there is only one while another exit works,
    /// so that a list of any length costs the same to keep up.
    pub fn due_for_check(&self, most: usize, fits: impl Fn(&Exit) -> bool) -> Vec<Arc<Exit>> {
        let ranking = self.ranking.lock();
        let of =
            |standing| ranking.members(standing, 0).map(|position| &self.members[position]).filter(|exit| fits(exit));
        let untried = if ranking.doubts_untried() { most } else { 0 };
        let dead = if ranking.count(Standing::Worked) + ranking.count(Standing::Checked) > 0 { 1 } else { most };
        let due = of(Standing::Recovering)
            .chain(of(Standing::Untried).take(untried))
            .chain(of(Standing::Missed))
            .chain(of(Standing::Dead).take(dead));
        due.take(most).cloned().collect()
    }

    /// Tells the pacing core of a change in an identity's exits. `true` if the set of those that are offered changed.
    pub fn refresh(&self, id: ExitId, now: Moment) -> bool {
        let Some(positions) = self.by_identity.get(&id) else { return false };
        let mut ranking = self.ranking.lock();
        let (before, revision) = (ranking.worst_offered(), self.pool.up_revision());
        for &position in positions {
            ranking.set(position, self.members[position].standing(now));
        }
        let after = ranking.worst_offered();
        let crossed = USABLE.into_iter().filter(|&standing| (standing <= before) != (standing <= after));
        let others =
            crossed.flat_map(|standing| ranking.members(standing, 0)).map(|position| self.members[position].id);
        // Those that come into use go first, so that the pool is never empty in between.
        if after > before {
            self.publish(&ranking, others.chain([id]));
        } else {
            self.publish(&ranking, [id].into_iter().chain(others));
        }
        self.pool.up_revision() != revision
    }

    pub fn refresh_all(&self, now: Moment) {
        let mut ranking = self.ranking.lock();
        *ranking = Ranking::new(self.members.iter().map(|exit| exit.standing(now)));
        self.publish(&ranking, self.by_identity.keys().copied());
    }

    fn publish(&self, ranking: &Ranking, identities: impl Iterator<Item = ExitId>) {
        let worst_offered = ranking.worst_offered();
        for id in identities {
            let best =
                self.by_identity.get(&id).into_iter().flatten().map(|&position| ranking.standing(position)).min();
            let availability = match best {
                Some(best) if best <= worst_offered => Availability::Up,
                Some(best) if best < Standing::Resting => Availability::Standby,
                _ => Availability::Down,
            };
            self.pool.set_availability(id, availability);
        }
        self.needs_checks.store(self.members.len() > 1 && ranking.needs_checks(), Relaxed);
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
        // With the untried left out, sessions would crowd for good on the first exits to work.
        let is_untried = |exit: &Exit| exit.standing(now) == Standing::Untried;
        if let Some(exit) = current.filter(|exit| is_untried(exit) || table.is_offered(exit, now)) {
            return Some(exit);
        }
        let exit = round_from(&table.members, key as usize)
            .find(|exit| is_untried(exit) || table.pool.is_up(exit.id) && table.is_offered(exit, now))?;
        // An origin that may not use the session's exit must not move the session for the others.
        if known.is_none() || current.is_some() {
            self.0.insert(key, exit.name.clone());
        }
        Some(exit)
    }

    pub fn move_to(&self, session: &str, exit: &Exit) {
        self.0.insert(hash::stable(&[session.as_bytes()]), exit.name.clone());
    }
}

fn round_from<T>(items: &[T], start: usize) -> impl Iterator<Item = &T> {
    let (before, from) = items.split_at(start.checked_rem(items.len()).unwrap_or(0));
    from.iter().chain(before)
}
