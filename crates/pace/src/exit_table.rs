//! The exits that an origin has used, each with its bucket, in the order in which they come free.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::bucket::{Bucket, Inherit};
use crate::effective_policy::EffectivePolicy;
use crate::limit::Quotas;
use crate::wait::Blocked;
use crate::{Cause, ExitId, Fingerprint, Moment, Pool, PoolExit, Want};

/// The first seat is the lead: the exit that probes.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExitTable {
    seats: Vec<ExitState>,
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
    /// Keyed by the exit in that seat. A map would keep each id a second time, at four times the size.
    positions: HashTable<u32>,
    /// Leaves out the exits that are down.
    by_readiness: BTreeSet<(Moment, u32)>,
    /// How many of the pool's exits are known to be seated or down.
    examined: usize,
    revision: u32,
}

impl ExitTable {
    pub fn new(offset: u32, seats: Vec<ExitState>) -> Self {
        Self { offset, seats, index: None }
    }

    pub fn seats(&self) -> &[ExitState] {
        &self.seats
    }

    /// Call [`Self::reindex`] after changing when they are ready.
    pub fn seats_mut(&mut self) -> &mut [ExitState] {
        &mut self.seats
    }

    pub fn lead(&self) -> Option<&ExitState> {
        self.seats.first()
    }

    pub fn bucket_mut(&mut self, exit: ExitId) -> Option<&mut Bucket> {
        self.position(exit).map(|position| &mut self.seats[position].bucket)
    }

    pub fn position(&self, exit: ExitId) -> Option<usize> {
        match &self.index {
            Some(index) => index.position(exit, &self.seats),
            None => self.seats.iter().position(|seat| seat.exit() == exit),
        }
    }

    pub fn get(&self, exit: ExitId) -> Option<&ExitState> {
        self.seats.get(self.position(exit)?)
    }

    /// How many seats have an exit that is up.
    pub fn open(&self) -> usize {
        self.index.as_ref().map_or(self.seats.len(), |index| index.by_readiness.len())
    }

    /// The exit's position, after giving it a seat if it had none.
    pub fn seat(&mut self, exit: &PoolExit, pool: &Pool, terms: &EffectivePolicy) -> usize {
        if let Some(position) = self.position(exit.id) {
            return position;
        }
        let position = self.seats.len();
        if position == self.seats.capacity() {
            // Small lists grow in small steps. A large one moves for the last time: unused pages cost nothing, and
            // the copies that more steps would leave behind do.
            let more = if position < MANY_SEATS { position / 8 } else { pool.len().saturating_sub(position) };
            self.seats.reserve_exact(more.max(1));
        }
        let bucket = Bucket::new(exit.id);
        self.seats.push(ExitState {
            bucket,
            fingerprint: exit.fingerprint,
            quotas: None,
            in_flight: 0,
            key: terms.now,
        });
        match &mut self.index {
            Some(index) => {
                index.add(position, &self.seats);
                if pool.is_up(exit.id) {
                    index.by_readiness.insert((terms.now, position as u32));
                }
            }
            None => self.reindex(pool, terms),
        }
        position
    }

    pub fn make_lead(&mut self, position: usize, pool: &Pool, terms: &EffectivePolicy) {
        self.seats.swap(0, position);
        self.reindex(pool, terms);
    }

    pub fn offset(&self) -> u32 {
        self.offset
    }

    /// Empties it. Call [`Self::replace_seats`] next.
    pub fn take_seats(&mut self) -> Vec<ExitState> {
        self.index = None;
        std::mem::take(&mut self.seats)
    }

    pub fn replace_seats(&mut self, seats: Vec<ExitState>, pool: &Pool, terms: &EffectivePolicy) {
        self.seats = seats;
        self.reindex(pool, terms);
    }

    /// The seat that comes free first, of those whose exit is up.
    pub fn soonest(&self, pool: &Pool) -> Option<&ExitState> {
        let is_up = |seat: &&ExitState| pool.is_up(seat.exit());
        match &self.index {
            Some(index) => index.by_readiness.iter().map(|&(_, position)| &self.seats[position as usize]).find(is_up),
            None => self.seats.iter().find(is_up),
        }
    }

    /// The next exit that is up and has no seat.
    pub fn newcomer<'p>(&self, pool: &'p Pool) -> Option<&'p PoolExit> {
        let examined = self.index.as_ref().map_or(0, |index| index.examined);
        (examined..pool.len()).find_map(|turn| self.unseated(turn, pool))
    }

    /// Brings the index up to date, so that [`Self::soonest`] and [`Self::newcomer`] are right and quick.
    pub fn tidy(&mut self, request: &Want, pool: &Pool, terms: &EffectivePolicy) {
        let Some(mut index) = self.index.take() else { return };
        if index.revision != pool.revision() {
            self.sort(&mut index, pool, terms);
        }
        while let Some(&(key, position)) = index.by_readiness.first()
            && let seat = &mut self.seats[position as usize]
            && let ready_at = seat.ready_at(request, terms)
            && ready_at > key.max(terms.now)
        {
            index.by_readiness.pop_first();
            index.by_readiness.insert((ready_at, position));
            seat.key = ready_at;
        }
        let is_new = |turn| {
            pool.up_at(self.place(turn, pool)).is_some_and(|exit| index.position(exit.id, &self.seats).is_none())
        };
        index.examined = (index.examined..pool.len()).find(|&turn| is_new(turn)).unwrap_or(pool.len());
        self.index = Some(index);
    }

    /// Moves a seat to its place after a request or an answer. Of those that are ready, the least recently used is first.
    pub fn requeue(&mut self, position: usize, request: &Want, terms: &EffectivePolicy) {
        let (Some(index), Some(seat)) = (&mut self.index, self.seats.get_mut(position)) else { return };
        let key = seat.ready_at(request, terms).max(terms.now);
        if key != seat.key && index.by_readiness.remove(&(seat.key, position as u32)) {
            index.by_readiness.insert((key, position as u32));
            seat.key = key;
        }
    }

    pub fn reindex(&mut self, pool: &Pool, terms: &EffectivePolicy) {
        self.index = (self.seats.len() > 1).then(|| {
            let mut index = Box::<Index>::default();
            (0..self.seats.len()).for_each(|position| index.add(position, &self.seats));
            self.sort(&mut index, pool, terms);
            index
        });
    }

    fn sort(&mut self, index: &mut Index, pool: &Pool, terms: &EffectivePolicy) {
        (index.revision, index.examined) = (pool.revision(), 0);
        let up = self.seats.iter_mut().zip(0..).filter(|(seat, _)| pool.is_up(seat.exit()));
        let keyed = up.map(|(seat, position)| {
            seat.key = seat.ready_at(&Want::default(), terms);
            (seat.key, position)
        });
        index.by_readiness = keyed.collect();
    }

    fn unseated<'p>(&self, turn: usize, pool: &'p Pool) -> Option<&'p PoolExit> {
        pool.up_at(self.place(turn, pool)).filter(|exit| self.position(exit.id).is_none())
    }

    /// A small pool is used in the order written. A large one is taken in strides, since neighbours in a list tend to
    /// share a subnet, and so a fate.
    fn place(&self, turn: usize, pool: &Pool) -> usize {
        if pool.len() <= SMALL_POOL { turn } else { self.offset as usize % pool.len() + turn * pool.stride() }
    }
}

impl Index {
    fn position(&self, exit: ExitId, seats: &[ExitState]) -> Option<usize> {
        let found = self.positions.find(hash(exit), |&position| seats[position as usize].exit() == exit);
        found.map(|&position| position as usize)
    }

    fn add(&mut self, position: usize, seats: &[ExitState]) {
        let hash_at = |&position: &u32| hash(seats[position as usize].exit());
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

    pub fn keep_commitments_of(&mut self, other: &Self, inherit: Inherit, terms: &EffectivePolicy) {
        self.bucket.keep_commitments_of(&other.bucket, inherit, terms);
        if let Some(theirs) = &other.quotas {
            self.quotas.get_or_insert_default().keep_spent_of(theirs, terms.now);
        }
    }

    pub fn exit(&self) -> ExitId {
        self.bucket.exit().unwrap_or_default()
    }

    pub fn check(&self, request: &Want, terms: &EffectivePolicy) -> Result<(), Blocked> {
        let quota = self.quotas.as_ref().map_or(Ok(()), |quotas| quotas.check(request, terms));
        Blocked::longer(self.bucket.check(terms), quota)?;
        if self.is_full(terms) { Err(Blocked::pending(Cause::Concurrency)) } else { Ok(()) }
    }

    pub fn is_full(&self, terms: &EffectivePolicy) -> bool {
        self.in_flight >= self.bucket.concurrency(terms)
    }

    fn ready_at(&self, request: &Want, terms: &EffectivePolicy) -> Moment {
        if self.is_full(terms) {
            return Moment::NEVER;
        }
        let quota = self.quotas.as_ref().and_then(|quotas| quotas.check(request, terms).err()?.alarm);
        self.bucket.ready_at(terms).max(quota.unwrap_or_default())
    }
}

const SMALL_POOL: usize = 16;
const MANY_SEATS: usize = 512;
