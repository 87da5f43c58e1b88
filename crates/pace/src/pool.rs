//! The exits that an origin may use.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use foldhash::HashMap;
use schema::commitments;

use crate::{Policy, Rate};

/// Shared by every origin with the same exits. Only health changes after it is made.
#[derive(Debug)]
pub struct ExitPool {
    exits: Vec<(PoolMember, AtomicU8)>,
    positions: HashMap<ExitId, usize>,
    /// Every exit that was listed, sorted.
    by_fingerprint: Vec<(Fingerprint, ExitId)>,
    up: AtomicUsize,
    revision: AtomicU32,
    up_revision: AtomicU32,
    stride: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Down,
    /// It takes only the requests that name it.
    Standby,
    Up,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolMember {
    pub id: ExitId,
    pub name: Arc<str>,
    pub fingerprint: Fingerprint,
}

/// Where an exit leads, whatever it is named. A knee measured under another fingerprint is only a hint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint {
    /// A hash of all but the password. [`Self::UNKNOWN_ACCOUNT`] in old documents, and for several exits in one.
    pub account: u32,
    /// A hash that covers the password too.
    pub login: u16,
}

/// A stable hash of an exit's identity. An origin has at most one bucket for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExitId(pub u64);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Successor<'a> {
    /// The same exit, perhaps with another name or password.
    One(&'a PoolMember),
    /// Several exits could be that one.
    AnyOnAccount,
    None,
}

/// Everything about an origin that comes from the configuration.
#[derive(Clone, Debug)]
pub struct Rules {
    pub policy: Arc<Policy>,
    pub pool: Arc<ExitPool>,
}

impl ExitPool {
    /// All exits start up. Of several with one id, the first stands for all.
    pub fn new(listed: Vec<PoolMember>) -> Self {
        let mut by_fingerprint: Vec<_> = listed.iter().map(|exit| (exit.fingerprint, exit.id)).collect();
        by_fingerprint.sort_unstable();
        let mut exits: Vec<(PoolMember, AtomicU8)> = Vec::new();
        let mut positions = HashMap::<ExitId, usize>::default();
        for exit in listed {
            if let Some(&first) = positions.get(&exit.id) {
                exits[first].0.fingerprint.account = Fingerprint::UNKNOWN_ACCOUNT;
            } else {
                positions.insert(exit.id, exits.len());
                exits.push((exit, AtomicU8::new(Availability::Up as u8)));
            }
        }
        let stride = golden_stride(exits.len());
        Self {
            stride,
            up: AtomicUsize::new(exits.len()),
            exits,
            positions,
            by_fingerprint,
            revision: AtomicU32::new(0),
            up_revision: AtomicU32::new(0),
        }
    }

    pub fn set_up(&self, id: ExitId, up: bool) {
        self.set_availability(id, if up { Availability::Up } else { Availability::Down });
    }

    pub fn set_availability(&self, id: ExitId, availability: Availability) {
        let Some((_, state)) = self.entry(id) else { return };
        let before = state.swap(availability as u8, Relaxed);
        if before == availability as u8 {
            return;
        }
        if availability == Availability::Up {
            self.up.fetch_add(1, Relaxed);
            self.up_revision.fetch_add(1, Release);
        } else if before == Availability::Up as u8 {
            self.up.fetch_sub(1, Relaxed);
            self.up_revision.fetch_add(1, Release);
        }
        self.revision.fetch_add(1, Release);
    }

    pub fn is_up(&self, id: ExitId) -> bool {
        self.entry(id).is_some_and(|(_, state)| state.load(Relaxed) == Availability::Up as u8)
    }

    /// Whether a request that names it can take it.
    pub fn is_usable(&self, id: ExitId) -> bool {
        self.entry(id).is_some_and(|(_, state)| state.load(Relaxed) != Availability::Down as u8)
    }

    pub fn any_up(&self) -> bool {
        self.count_up() > 0
    }

    pub(crate) fn count_up(&self) -> usize {
        self.up.load(Relaxed)
    }

    /// The first exit that is up, counting round the pool from any `position`.
    pub fn any_up_from(&self, position: usize) -> Option<ExitId> {
        let start = position.checked_rem(self.len())?;
        (start..start + self.len()).find_map(|position| self.up_at(position)).map(|exit| exit.id)
    }

    pub fn len(&self) -> usize {
        self.exits.len()
    }

    pub fn is_empty(&self) -> bool {
        self.exits.is_empty()
    }

    pub fn get(&self, id: ExitId) -> Option<&PoolMember> {
        self.entry(id).map(|(exit, _)| exit)
    }

    /// What has become of an exit that once had this id and led this way. A site knows it by where it leads, so that
    /// counts for more than its name.
    pub(crate) fn successor(&self, id: ExitId, old: Fingerprint) -> Successor<'_> {
        let namesake = self.get(id);
        if let Some(exit) = namesake.filter(|exit| exit.fingerprint.may_be(old)) {
            return Successor::One(exit);
        }
        let mut same_account = self.on_account(old.account);
        let renamed = same_account.clone().find(|(fingerprint, _)| *fingerprint == old);
        if let Some(exit) = renamed.and_then(|(_, id)| self.get(id)).or(namesake) {
            return Successor::One(exit);
        }
        match (same_account.next(), same_account.next()) {
            (None, _) => Successor::None,
            (Some((_, id)), None) => self.get(id).map_or(Successor::None, Successor::One),
            (Some(_), Some(_)) => Successor::AnyOnAccount,
        }
    }

    /// The exits that differ at most in their passwords. If the account is unknown, any exit may be on it.
    pub(crate) fn on_account(&self, account: u32) -> impl Iterator<Item = (Fingerprint, ExitId)> + Clone {
        let mut exits = self.by_fingerprint.as_slice();
        if account != Fingerprint::UNKNOWN_ACCOUNT {
            exits = &exits[exits.partition_point(|(fingerprint, _)| fingerprint.account < account)..];
            exits = &exits[..exits.partition_point(|(fingerprint, _)| fingerprint.account == account)];
        }
        exits.iter().copied()
    }

    /// Changes with the set of exits that are up.
    pub fn up_revision(&self) -> u32 {
        self.up_revision.load(Acquire)
    }

    /// Changes with the availability of any exit.
    pub(crate) fn revision(&self) -> u32 {
        self.revision.load(Acquire)
    }

    /// A step that visits every exit once, and keeps neighbours far apart.
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    pub(crate) fn first(&self) -> Option<&PoolMember> {
        self.exits.first().map(|(exit, _)| exit)
    }

    /// The exit at `position`, counted round and round the pool, if it is up.
    pub(crate) fn up_at(&self, position: usize) -> Option<&PoolMember> {
        let (exit, state) = self.exits.get(position.checked_rem(self.len())?)?;
        (state.load(Relaxed) == Availability::Up as u8).then_some(exit)
    }

    fn entry(&self, id: ExitId) -> Option<&(PoolMember, AtomicU8)> {
        match self.exits.as_slice() {
            [only] => (only.0.id == id).then_some(only),
            exits => exits.get(*self.positions.get(&id)?),
        }
    }
}

impl Rules {
    /// `max_total_rate`. Its default is never below the rate of one exit, so a single exit can do without that.
    pub(crate) fn total_limit(&self) -> Option<Rate> {
        if self.pool.len() > 1 { self.policy.total_rate() } else { self.policy.max_total_rate }
    }
}

impl Fingerprint {
    pub const UNKNOWN_ACCOUNT: u32 = 0;

    /// Whether the two agree in all that is known of both.
    pub fn may_be(self, other: Self) -> bool {
        let is_unknown = self.account == Self::UNKNOWN_ACCOUNT || other.account == Self::UNKNOWN_ACCOUNT;
        self.login == other.login && (self.account == other.account || is_unknown)
    }

    pub fn save(self) -> commitments::Fingerprint {
        commitments::Fingerprint { account: self.account, login: self.login }
    }

    pub fn restore(stored: commitments::Fingerprint) -> Self {
        Self { account: stored.account, login: stored.login }
    }
}

/// The first stride from 0.618 of `len` on that is coprime with it. Steps of the golden ratio spread most evenly.
fn golden_stride(len: usize) -> usize {
    let shares_a_factor = |stride: usize| (2..=stride).any(|n| stride.is_multiple_of(n) && len.is_multiple_of(n));
    (len * 618 / 1000..len).find(|&stride| stride > 0 && !shares_a_factor(stride)).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rules};
    use crate::{Origin, RateMode, RequestInfo};

    #[test]
    fn only_a_real_change_of_health_counts() {
        let pool = rules(Policy::default(), 2).pool;
        for id in [0, 0, 9] {
            pool.set_up(ExitId(id), false);
        }
        assert_eq!((pool.revision(), pool.any_up()), (1, true));
        pool.set_up(ExitId(1), false);
        assert!(!pool.any_up());
    }

    #[test]
    fn an_exit_on_standby_takes_only_requests_that_name_it() {
        let rules = rules(Policy { rate: RateMode::Unlimited, ..Policy::default() }, 2);
        rules.pool.set_availability(ExitId(0), Availability::Standby);
        let mut origin = Origin::new(at(0.0), &rules, 1);
        let exits = [(1.0, None), (2.0, Some(ExitId(0))), (3.0, None), (4.0, None)].map(|(now, exit)| {
            origin.admit(at(now), &rules, &RequestInfo { exit, ..RequestInfo::default() }).unwrap().exit().0
        });
        assert_eq!(exits, [1, 0, 1, 1]);
    }

    #[test]
    fn an_exit_is_succeeded_by_the_one_that_leads_the_same_way() {
        let pool = rules(Policy::default(), 2).pool;
        let successor = |id, account| match pool.successor(ExitId(id), Fingerprint { account, login: 0 }) {
            Successor::One(exit) => Some(exit.id.0),
            Successor::AnyOnAccount | Successor::None => None,
        };
        assert_eq!(
            [successor(0, 1), successor(0, 2), successor(9, 2), successor(9, 9)],
            [Some(0), Some(1), Some(1), None]
        );
    }
}
