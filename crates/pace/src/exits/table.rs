//! The exits that an origin has used, each with its bucket, in the order in which they come free.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::bucket::{Bucket, Inherit};
use crate::effective_policy::EffectivePolicy;
use crate::limit::Quotas;
use crate::tuning::TUNING;
use crate::wait::Blocked;
use crate::{Cause, ExitId, ExitPool, Fingerprint, Moment, PoolMember, RequestInfo};

/// The first is the lead.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExitTable {
    states: Vec<ExitState>,
    /// Where in a large pool this origin begins, so that a broad crawl does not send everything through one exit.
    offset: u32,
    /// Only once there is a choice to make.
    index: Option<Box<Index>>,
}

#[derive(Clone, Debug)]
pub(crate) struct ExitState {
    pub bucket: Bucket,
    pub fingerprint: Fingerprint,
    /// Only where the site is said to count per exit.
    pub quotas: Option<Box<Quotas>>,
    pub in_flight: u32,
    /// Its key in [`Index::by_readiness`].
    key: Moment,
}

#[derive(Clone, Debug, Default)]
struct Index {
    /// Keyed by the exit in that state. A map would keep each id a second time, at four times the size.
    positions: HashTable<u32>,
    /// Leaves out the exits that are down.
    by_readiness: BTreeSet<(Moment, u32)>,
    /// How many of the pool's exits are known to be in the table or down.
    examined: usize,
    revision: u32,
}

impl ExitTable {
    pub fn new(offset: u32, states: Vec<ExitState>) -> Self {
        Self { offset, states, index: None }
    }

    pub fn states(&self) -> &[ExitState] {
        &self.states
    }

    /// Call [`Self::reindex`] after changing when they are ready.
    pub fn states_mut(&mut self) -> &mut [ExitState] {
        &mut self.states
    }

    pub fn lead(&self) -> Option<&ExitState> {
        self.states.first()
    }

    pub fn get_mut(&mut self, exit: ExitId) -> Option<&mut ExitState> {
        self.position(exit).map(|position| &mut self.states[position])
    }

    pub fn position(&self, exit: ExitId) -> Option<usize> {
        match &self.index {
            Some(index) => index.position(exit, &self.states),
            None => self.states.iter().position(|state| state.exit() == exit),
        }
    }

    pub fn get(&self, exit: ExitId) -> Option<&ExitState> {
        self.states.get(self.position(exit)?)
    }

    /// How many of its exits are up.
    pub fn in_use(&self) -> usize {
        self.index.as_ref().map_or(self.states.len(), |index| index.by_readiness.len())
    }

    /// A new exit gets a fresh bucket.
    pub fn position_or_add(&mut self, exit: &PoolMember, pool: &ExitPool, policy: &EffectivePolicy) -> usize {
        if let Some(position) = self.position(exit.id) {
            return position;
        }
        let position = self.states.len();
        if position == self.states.capacity() {
            // A small table grows by an eighth, to waste little. A large one takes room for the whole pool at once:
            // untouched pages use no memory, whereas each further move would leave a freed copy behind.
            let more = if position < LARGE_TABLE { position / 8 } else { pool.len().saturating_sub(position) };
            self.states.reserve_exact(more.max(1));
        }
        let bucket = Bucket::new(exit.id);
        self.states.push(ExitState {
            bucket,
            fingerprint: exit.fingerprint,
            quotas: None,
            in_flight: 0,
            key: policy.now,
        });
        match &mut self.index {
            Some(index) => {
                index.add(position, &self.states);
                if pool.is_up(exit.id) {
                    index.by_readiness.insert((policy.now, position as u32));
                }
            }
            None => self.reindex(pool, policy),
        }
        position
    }

    pub fn make_lead(&mut self, position: usize, pool: &ExitPool, policy: &EffectivePolicy) {
        self.states.swap(0, position);
        self.reindex(pool, policy);
    }

    pub fn offset(&self) -> u32 {
        self.offset
    }

    /// Empties it. Call [`Self::replace_states`] next.
    pub fn take_states(&mut self) -> Vec<ExitState> {
        self.index = None;
        std::mem::take(&mut self.states)
    }

    pub fn replace_states(&mut self, states: Vec<ExitState>, pool: &ExitPool, policy: &EffectivePolicy) {
        self.states = states;
        self.reindex(pool, policy);
    }

    /// The state that comes free first, of those whose exit is up.
    pub fn soonest(&self, pool: &ExitPool) -> Option<&ExitState> {
        let is_up = |state: &&ExitState| pool.is_up(state.exit());
        match &self.index {
            Some(index) => index.by_readiness.iter().map(|&(_, position)| &self.states[position as usize]).find(is_up),
            None => self.states.iter().find(is_up),
        }
    }

    /// The next exit of the pool that is up and not in the table.
    pub fn next_unused<'p>(&self, pool: &'p ExitPool) -> Option<&'p PoolMember> {
        let examined = self.index.as_ref().map_or(0, |index| index.examined);
        (examined..pool.len()).find_map(|step| self.unused_at(step, pool))
    }

    /// Brings the index up to date, so that [`Self::soonest`] and [`Self::next_unused`] are right and quick.
    pub fn update_index(&mut self, request: &RequestInfo, pool: &ExitPool, policy: &EffectivePolicy) {
        let Some(mut index) = self.index.take() else { return };
        if index.revision != pool.up_revision() {
            self.sort(&mut index, pool, policy);
        }
        // A key may be too early, since a hold or a quota can have begun since. Only the first needs to be right.
        while let Some(&(key, position)) = index.by_readiness.first()
            && let state = &mut self.states[position as usize]
            && let ready_at = state.ready_at(request, policy)
            && ready_at > key.max(policy.now)
        {
            index.by_readiness.pop_first();
            index.by_readiness.insert((ready_at, position));
            state.key = ready_at;
        }
        let is_new = |step| {
            pool.up_at(self.pool_position(step, pool))
                .is_some_and(|exit| index.position(exit.id, &self.states).is_none())
        };
        index.examined = (index.examined..pool.len()).find(|&step| is_new(step)).unwrap_or(pool.len());
        self.index = Some(index);
    }

    /// Call after a request or an answer. Of the exits that are ready, the least recently used comes first.
    pub fn reorder(&mut self, position: usize, request: &RequestInfo, policy: &EffectivePolicy) {
        let (Some(index), Some(state)) = (&mut self.index, self.states.get_mut(position)) else { return };
        let key = state.ready_at(request, policy).max(policy.now);
        if key == state.key {
            return;
        }
        let is_up = index.by_readiness.remove(&(state.key, position as u32));
        if is_up {
            index.by_readiness.insert((key, position as u32));
            state.key = key;
        }
    }

    pub fn reindex(&mut self, pool: &ExitPool, policy: &EffectivePolicy) {
        self.index = None;
        if self.states.len() > 1 {
            let mut index = Box::<Index>::default();
            for position in 0..self.states.len() {
                index.add(position, &self.states);
            }
            self.sort(&mut index, pool, policy);
            self.index = Some(index);
        }
    }

    fn sort(&mut self, index: &mut Index, pool: &ExitPool, policy: &EffectivePolicy) {
        index.revision = pool.up_revision();
        index.examined = 0;
        let mut keys = Vec::new();
        for (state, position) in self.states.iter_mut().zip(0..) {
            if pool.is_up(state.exit()) {
                state.key = state.ready_at(&RequestInfo::default(), policy);
                keys.push((state.key, position));
            }
        }
        index.by_readiness = BTreeSet::from_iter(keys);
    }

    fn unused_at<'p>(&self, step: usize, pool: &'p ExitPool) -> Option<&'p PoolMember> {
        pool.up_at(self.pool_position(step, pool)).filter(|exit| self.position(exit.id).is_none())
    }

    /// A small pool is used in the order written. A large one is taken in strides, since neighbours in a list tend to
    /// share a subnet, and so a fate.
    fn pool_position(&self, step: usize, pool: &ExitPool) -> usize {
        if pool.len() <= TUNING.small_pool { step } else { self.offset as usize % pool.len() + step * pool.stride() }
    }
}

impl Index {
    fn position(&self, exit: ExitId, states: &[ExitState]) -> Option<usize> {
        let found = self.positions.find(hash(exit), |&position| states[position as usize].exit() == exit);
        found.map(|&position| position as usize)
    }

    fn add(&mut self, position: usize, states: &[ExitState]) {
        let hash_at = |&position: &u32| hash(states[position as usize].exit());
        let position = position as u32;
        self.positions.insert_unique(hash_at(&position), position, hash_at);
    }
}

fn hash(exit: ExitId) -> u64 {
    FixedState::default().hash_one(exit)
}

impl ExitState {
    pub fn new(bucket: Bucket, fingerprint: Fingerprint, quotas: Option<Quotas>) -> Self {
        Self { bucket, fingerprint, quotas: quotas.map(Box::new), in_flight: 0, key: Moment::EPOCH }
    }

    /// Whether a hold, a spent quota or a cut is in force.
    pub fn is_restricted(&self, now: Moment) -> bool {
        let is_spent = self.quotas.as_ref().is_some_and(|quotas| quotas.spent_until() > Some(now));
        self.bucket.hold().until() > now || self.bucket.is_cut() || is_spent
    }

    pub fn keep_commitments_of(&mut self, other: &Self, inherit: Inherit, policy: &EffectivePolicy) {
        self.bucket.keep_commitments_of(&other.bucket, inherit, policy);
        if let Some(theirs) = &other.quotas {
            self.quotas.get_or_insert_default().keep_spent_of(theirs, policy.now);
        }
    }

    pub fn exit(&self) -> ExitId {
        self.bucket.exit().unwrap_or_default()
    }

    pub fn check(&self, request: &RequestInfo, is_quick: bool, policy: &EffectivePolicy) -> Result<(), Blocked> {
        let quota = self.quotas.as_ref().map_or(Ok(()), |quotas| quotas.check(request, policy));
        let own = if is_quick { self.bucket.hold().check(policy.now) } else { self.bucket.check(policy) };
        Blocked::longer(own, quota)?;
        if self.is_full(policy) { Err(Blocked::pending(Cause::Concurrency)) } else { Ok(()) }
    }

    pub fn is_full(&self, policy: &EffectivePolicy) -> bool {
        self.in_flight >= self.bucket.concurrency(policy)
    }

    fn ready_at(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Moment {
        if self.is_full(policy) {
            return Moment::NEVER;
        }
        let quota = self.quotas.as_ref().and_then(|quotas| quotas.check(request, policy).err()?.alarm);
        self.bucket.ready_at(policy).max(quota.unwrap_or_default())
    }
}

/// From this many exits on, the table reserves room for the whole pool.
const LARGE_TABLE: usize = 512;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;
    use crate::fixtures::{at, policy_at, rules, secs};
    use crate::limit::HoldSource;

    fn fill(table: &mut ExitTable, pool: &ExitPool) -> Vec<u64> {
        while let Some(exit) = table.next_unused(pool) {
            table.position_or_add(exit, pool, &policy_at(0.0));
        }
        table.states().iter().map(|state| state.exit().0).collect()
    }

    #[test]
    fn a_small_pool_is_used_in_order_and_a_large_one_in_strides() {
        let order = |exits| fill(&mut ExitTable::new(7, Vec::new()), &rules(Policy::default(), exits).pool);
        assert_eq!(order(3), [0, 1, 2]);
        let large = order(100);
        assert!(large.len() == 100 && large.array_windows().all(|[a, b]| a.abs_diff(*b) > 10), "{large:?}");
    }

    #[test]
    fn the_soonest_exit_is_neither_held_nor_down() {
        let (mut table, pool) = (ExitTable::default(), rules(Policy::default(), 3).pool);
        fill(&mut table, &pool);
        table.states_mut()[0].bucket.hold_mut().extend(at(0.0), secs(9.0), HoldSource::Backoff);
        pool.set_up(ExitId(1), false);
        table.update_index(&RequestInfo::default(), &pool, &policy_at(1.0));
        assert_eq!((table.soonest(&pool).map(ExitState::exit), table.in_use()), (Some(ExitId(2)), 2));
    }
}
