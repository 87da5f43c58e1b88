//! A line in which clients take turns (round robin), each with its requests in order of arrival.

use std::collections::{BTreeMap, BTreeSet};

use crate::RequestKind;

/// A waiter's place in its queue. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    rank: Rank,
    /// When it was first asked for, by the queue's count.
    arrival: u64,
    serial: u64,
}

/// A lower rank goes first, whoever's turn it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rank {
    Retry,
    First,
    Probe,
}

/// A client's claim to its next turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub client: u32,
    /// Since when it has waited for one, by the queue's count.
    pub since: u64,
}

#[derive(Debug, Default)]
pub(super) struct Line {
    clients: BTreeMap<u32, Backlog>,
    /// Each client, by the rank of its first request and by `since`.
    turns: BTreeSet<(Rank, u64, u32)>,
}

#[derive(Debug)]
struct Backlog {
    since: u64,
    places: BTreeSet<Place>,
}

impl Place {
    pub(super) fn new(kind: RequestKind, arrival: u64, serial: u64) -> Self {
        let rank = match kind {
            RequestKind::Retry | RequestKind::Control | RequestKind::Robots => Rank::Retry,
            RequestKind::First | RequestKind::HealthCheck => Rank::First,
            RequestKind::Probe => Rank::Probe,
        };
        Self { rank, arrival, serial }
    }

    pub(super) fn arrival(self) -> u64 {
        self.arrival
    }
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub fn first(&self) -> Option<(Place, Claim)> {
        let &(_, since, client) = self.turns.first()?;
        Some((*self.clients.get(&client)?.places.first()?, Claim { client, since }))
    }

    /// A client that is in line already keeps the claim that it has.
    pub fn insert(&mut self, place: Place, claim: Claim) {
        self.clients.entry(claim.client).or_insert(Backlog { since: claim.since, places: BTreeSet::new() });
        self.change(claim.client, |backlog| backlog.places.insert(place));
    }

    /// Returns whether it was there. If the request has had its turn, `served_at` sends its client to the back.
    pub fn remove(&mut self, place: Place, client: u32, served_at: Option<u64>) -> bool {
        self.change(client, |backlog| {
            backlog.since = served_at.unwrap_or(backlog.since);
            backlog.places.remove(&place)
        })
    }

    /// How many requests at least would leave before a client's new one at `place`.
    pub fn ahead_of(&self, place: Place, client: u32) -> usize {
        let own = self.clients.get(&client).map_or(0, |backlog| backlog.ahead_of(place));
        let others = self.clients.iter().filter(|&(&other, _)| other != client).take(MAX_COUNTED_CLIENTS);
        let counted: usize = others.map(|(_, backlog)| backlog.ahead_of(place).min(own + 1)).sum();
        // Each further client has one turn or more, unless a retry goes before them all.
        let further =
            if place.rank == Rank::Retry { 0 } else { self.clients.len().saturating_sub(MAX_COUNTED_CLIENTS + 1) };
        own + counted + further
    }

    /// Keeps `turns` in step with a change to one client's backlog.
    fn change(&mut self, client: u32, change: impl FnOnce(&mut Backlog) -> bool) -> bool {
        let Some(backlog) = self.clients.get_mut(&client) else { return false };
        let turn = |backlog: &Backlog| Some((backlog.places.first()?.rank, backlog.since, client));
        let before = turn(backlog);
        let result = change(backlog);
        let after = turn(backlog);
        if let Some(before) = before {
            self.turns.remove(&before);
        }
        match after {
            Some(after) => _ = self.turns.insert(after),
            None => _ = self.clients.remove(&client),
        }
        result
    }
}

impl Backlog {
    /// Counts from the nearer end: few waiters come after a first attempt, and few before a retry.
    fn ahead_of(&self, place: Place) -> usize {
        match place.rank {
            Rank::Retry => self.places.range(..place).count(),
            Rank::First | Rank::Probe => self.places.len() - self.places.range(place..).count(),
        }
    }
}

/// Bounds the cost of a forecast where a scraper changes its User-Agent with every request.
const MAX_COUNTED_CLIENTS: usize = 32;
