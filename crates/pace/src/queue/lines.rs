//! The waiters of one queue, sorted by what blocks them. Only the first of a blocked line is ever looked at again.

use std::collections::{BTreeMap, BTreeSet};

use super::line::{Claim, Line, Place};
use crate::wait::{Obstacle, Unblocked};
use crate::{Moment, RequestInfo};

#[derive(Debug)]
pub(super) struct Lines<W> {
    waiters: BTreeMap<Place, Waiter<W>>,
    /// Those to try next: all that are in no blocked line, and the first of each such line whose obstacle may be gone.
    ready: Line,
    blocked: BTreeMap<LineId, BlockedLine>,
    alarms: BTreeSet<(Moment, LineId)>,
    pub pool_revision: u32,
    /// Assets may have a pace of their own, so what blocks all pages does not stop the search for one that can leave.
    pub has_assets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LineId {
    /// `None` for what blocks all pages, or all assets.
    pub obstacle: Option<Obstacle>,
    pub is_asset: bool,
}

#[derive(Debug)]
struct Waiter<W> {
    request: RequestInfo,
    payload: W,
    blocked_in: Option<LineId>,
}

#[derive(Debug, Default)]
struct BlockedLine {
    line: Line,
    alarm: Option<Moment>,
}

impl<W> Lines<W> {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn push(&mut self, place: Place, request: RequestInfo, payload: W) {
        self.has_assets |= request.is_asset;
        self.ready.insert(place, Claim { client: request.client, since: place.arrival() });
        self.waiters.insert(place, Waiter { request, payload, blocked_in: None });
    }

    /// The waiter to try next.
    pub fn next(&self) -> Option<(Place, &RequestInfo)> {
        let (place, _) = self.ready.first()?;
        Some((place, &self.waiters.get(&place)?.request))
    }

    pub fn next_alarm(&self) -> Option<Moment> {
        self.alarms.first().map(|&(moment, _)| moment)
    }

    /// `served_at` is set if it has had its turn.
    pub fn take(&mut self, place: Place, served_at: Option<u64>) -> Option<(RequestInfo, W)> {
        let Waiter { request, payload, blocked_in } = self.waiters.remove(&place)?;
        let was_ready = self.ready.remove(place, request.client, served_at);
        if let Some(id) = blocked_in {
            self.leave(id, place, request.client, served_at);
            // The obstacle may be gone for the next as well.
            if was_ready {
                self.wake_first(id);
            }
        }
        Some((request, payload))
    }

    /// Moves the waiter that [`Self::next`] gave to a blocked line.
    pub fn block_next(&mut self, id: LineId, alarm: Option<Moment>) {
        let Some((place, claim)) = self.ready.first() else { return };
        self.ready.remove(place, claim.client, None);
        let before = self.waiters.get_mut(&place).and_then(|waiter| waiter.blocked_in.replace(id));
        if let Some(before) = before.filter(|&before| before != id) {
            self.leave(before, place, claim.client, None);
            self.wake_first(before);
        }
        self.blocked.entry(id).or_default().line.insert(place, claim);
        self.set_alarm(id, alarm);
    }

    pub fn wake(&mut self, now: Moment, unblocked: Unblocked) {
        while let Some(&(moment, id)) = self.alarms.first()
            && moment <= now
        {
            self.set_alarm(id, None);
            self.wake_first(id);
        }
        let pages = |obstacle| LineId { obstacle, is_asset: false };
        let of = |obstacle| self.blocked.range(pages(obstacle)..=LineId { obstacle, is_asset: true });
        let mut wake = |(_, blocked): (&LineId, &BlockedLine)| {
            if let Some((place, claim)) = blocked.line.first() {
                self.ready.insert(place, claim);
            }
        };
        match unblocked {
            Unblocked::Nothing => of(None).for_each(wake),
            Unblocked::All => self.blocked.iter().for_each(wake),
            Unblocked::Exit(exit) => {
                of(None).chain(of(Some(Obstacle::Exit(exit)))).for_each(&mut wake);
                self.blocked.range(pages(Some(Obstacle::FreeExits))..).for_each(wake);
            }
        }
    }

    /// How many would leave before a newcomer at `place`, of those who wait for this obstacle or for none.
    pub fn ahead_of(&self, place: Place, request: &RequestInfo, obstacle: Option<Obstacle>) -> usize {
        let blocked = self.blocked.get(&LineId { obstacle, is_asset: request.is_asset }).map(|blocked| &blocked.line);
        let line = if obstacle.is_none() { blocked.or(Some(&self.ready)) } else { blocked };
        line.map_or(0, |line| line.ahead_of(place, request.client))
    }

    fn leave(&mut self, id: LineId, place: Place, client: u32, served_at: Option<u64>) {
        let Some(blocked) = self.blocked.get_mut(&id) else { return };
        blocked.line.remove(place, client, served_at);
        if blocked.line.is_empty() {
            self.set_alarm(id, None);
            self.blocked.remove(&id);
        }
    }

    fn wake_first(&mut self, id: LineId) {
        if let Some((place, claim)) = self.blocked.get(&id).and_then(|blocked| blocked.line.first()) {
            self.ready.insert(place, claim);
        }
    }

    fn set_alarm(&mut self, id: LineId, alarm: Option<Moment>) {
        let Some(blocked) = self.blocked.get_mut(&id) else { return };
        if let Some(old) = std::mem::replace(&mut blocked.alarm, alarm) {
            self.alarms.remove(&(old, id));
        }
        if let Some(moment) = alarm {
            self.alarms.insert((moment, id));
        }
    }
}

impl<W> Default for Lines<W> {
    fn default() -> Self {
        let (waiters, ready, blocked, alarms) = Default::default();
        Self { waiters, ready, blocked, alarms, pool_revision: 0, has_assets: false }
    }
}
