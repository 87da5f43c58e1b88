//! What happened lately, kept for `explain` and the status page.

use std::collections::VecDeque;
use std::sync::Arc;

use pace::{Event, EventKind, Moment, Rate, Signal};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub events: VecDeque<Entry>,
    /// How many events there have ever been.
    pub told: u64,
    pub sightings: Vec<Sighting>,
    pub last_block_page: Option<Box<BlockPage>>,
    /// Traffic went through a tunnel, where no status can be seen.
    pub unseen: bool,
    pub has_answered: bool,
    /// Refusals of intercepted connections before any good answer.
    pub refused_from_the_start: u8,
}

/// The part of a history that a fleet shares.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Story {
    events: VecDeque<Entry>,
    told: u64,
}

/// An event in words, so that stored history does not depend on how the core describes events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Moment,
    pub exit: Option<Arc<str>>,
    pub kind: Box<str>,
    pub text: String,
    pub notable: bool,
    pub signal: Option<Signal>,
    pub rate: Option<Rate>,
    pub knee: Option<Rate>,
}

/// How often one signal was seen, and what it last looked like.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub signal: Signal,
    pub count: u64,
    pub last_at: Moment,
    pub evidence: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockPage {
    pub at: Moment,
    /// Without the query.
    pub path: String,
    pub evidence: Option<String>,
    pub excerpt: Option<String>,
}

const MOST_EVENTS: usize = 64;

impl History {
    /// When it is full, routine events in its older half go before notable ones.
    pub fn add(&mut self, entry: Entry) {
        if let Some(signal @ (Signal::Latency | Signal::Feedback)) = entry.signal {
            self.sight(signal, entry.at, Some(entry.text.clone()));
        }
        if self.events.len() >= MOST_EVENTS {
            let routine = self.events.iter().take(MOST_EVENTS / 2).position(|entry| !entry.notable);
            self.events.remove(routine.unwrap_or(0));
        }
        // Most origins of a broad crawl never have a second event.
        self.events.reserve_exact(1);
        self.events.push_back(entry);
        self.told = self.told.wrapping_add(1);
    }

    pub fn story(&self) -> Story {
        Story { events: self.events.clone(), told: self.told }
    }

    pub fn take_story(&mut self, story: Story) {
        (self.events, self.told) = (story.events, story.told);
    }

    /// The events that came after `told` of them had.
    pub fn since(&self, told: u64) -> impl Iterator<Item = &Entry> {
        let new = usize::try_from(self.told.saturating_sub(told)).unwrap_or(usize::MAX);
        self.events.iter().skip(self.events.len().saturating_sub(new))
    }

    pub fn sight(&mut self, signal: Signal, at: Moment, evidence: Option<String>) {
        let earlier = self.sightings.iter().position(|seen| seen.signal == signal).map(|at| self.sightings.remove(at));
        let count = earlier.map_or(0, |seen| seen.count).saturating_add(1);
        self.sightings.insert(0, Sighting { signal, count, last_at: at, evidence });
    }

    pub fn has_seen(&self, signal: Signal) -> bool {
        self.sightings.iter().any(|seen| seen.signal == signal)
    }

    pub fn last_at(&self) -> Option<Moment> {
        self.events.back().map(|entry| entry.at)
    }
}

impl Entry {
    pub fn new(event: &Event, exit: Option<Arc<str>>) -> Self {
        Self {
            at: event.at,
            exit,
            kind: event.kind.name().into(),
            text: event.kind.to_string(),
            notable: event.kind.is_notable(),
            signal: if let EventKind::Pushback { signal, .. } = event.kind { Some(signal) } else { None },
            rate: event.rate,
            knee: event.knee,
        }
    }
}
