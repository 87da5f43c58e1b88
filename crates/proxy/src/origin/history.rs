//! What happened lately, kept for `explain` and the status page.

use std::collections::VecDeque;
use std::sync::Arc;

use pace::{ClockOffset, Event, EventKind, Moment, Rate, Signal, Summary};
use schema::format1::Story;
use schema::history as stored;

#[derive(Clone, Debug, Default)]
pub struct History {
    pub events: VecDeque<Entry>,
    /// How many events there have ever been.
    pub event_count: u64,
    /// The latest first.
    pub sightings: Vec<Sighting>,
    pub last_block_page: Option<Box<BlockPage>>,
    /// Traffic went through a tunnel, where no status can be seen.
    pub unseen: bool,
    pub has_answered: bool,
    /// Refusals of intercepted connections before any good answer.
    pub refused_from_the_start: u8,
    /// Why the site seems to need `intercept = false`, in words.
    pub obstacle: Option<Box<str>>,
    /// How many attempts have failed since the last reply of any kind, and what the last one's client was told.
    pub failures: Option<Box<(u32, String)>>,
}

/// What keeps a site from answering over curtsy's own TLS connection.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    ClientCertificate,
    Handshake,
    Refusals,
}

/// An event in words, so that stored history does not depend on how the core describes events.
#[derive(Clone, Debug)]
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
#[derive(Clone, Debug)]
pub struct Sighting {
    pub signal: Signal,
    pub count: u64,
    pub last_at: Moment,
    pub evidence: Option<String>,
}

#[derive(Clone, Debug)]
pub struct BlockPage {
    pub at: Moment,
    /// Without the query.
    pub path: String,
    pub evidence: Option<String>,
    pub excerpt: Option<String>,
}

impl History {
    /// When it is full, routine events in its older half go before notable ones.
    pub fn add(&mut self, entry: Entry) {
        // The other signals are sighted in a reply.
        if let Some(signal @ (Signal::Latency | Signal::Feedback)) = entry.signal {
            self.add_sighting(signal, entry.at, Some(entry.text.clone()));
        }
        if self.events.len() >= MAX_EVENTS {
            let routine = self.events.iter().take(MAX_EVENTS / 2).position(|entry| !entry.notable);
            self.events.remove(routine.unwrap_or(0));
        }
        // Most origins of a broad crawl never have a second event.
        self.events.reserve_exact(1);
        self.events.push_back(entry);
        self.event_count = self.event_count.wrapping_add(1);
    }

    pub fn add_sighting(&mut self, signal: Signal, at: Moment, evidence: Option<String>) {
        let earlier = match self.sightings.iter().position(|seen| seen.signal == signal) {
            Some(position) => self.sightings.remove(position).count,
            None => 0,
        };
        self.sightings.insert(0, Sighting { signal, count: earlier.saturating_add(1), last_at: at, evidence });
    }

    /// The count goes on, so that a fleet can tell which events are new.
    pub fn clear(&mut self) {
        *self = Self { event_count: self.event_count, ..Self::default() };
    }

    pub fn has_seen(&self, signal: Signal) -> bool {
        self.sightings.iter().any(|seen| seen.signal == signal)
    }

    pub fn add_failure(&mut self, sentence: String) {
        let failures = self.failures.get_or_insert_default();
        **failures = (failures.0.saturating_add(1), sentence);
    }

    /// Why the site cannot be reached, unless the failures are too few to tell from chance.
    pub fn lasting_failure(&self) -> Option<&str> {
        let (count, sentence) = self.failures.as_deref()?;
        (*count >= FAILURES_THAT_LAST || !self.has_answered).then_some(sentence)
    }

    pub fn last_at(&self) -> Option<Moment> {
        self.events.back().map(|entry| entry.at)
    }

    /// The events that came after `count` of them had.
    pub fn events_after(&self, count: u64) -> impl Iterator<Item = &Entry> {
        let new = usize::try_from(self.event_count.saturating_sub(count)).unwrap_or(usize::MAX);
        self.events.iter().skip(self.events.len().saturating_sub(new))
    }

    /// The part that a fleet shares, on our own clock.
    pub fn story(&self) -> Story {
        let events = self.events.iter().map(|entry| entry.save(ClockOffset::NONE)).collect();
        Story { events, event_count: self.event_count }
    }

    pub fn take_story(&mut self, story: Story, clock: ClockOffset) {
        self.events = story.events.into_iter().map(|event| Entry::restore(event, clock)).collect();
        self.event_count = story.event_count;
    }

    pub fn save(&self, clock: ClockOffset) -> stored::History {
        let sighting = |seen: &Sighting| stored::Sighting {
            signal: seen.signal.name().to_owned(),
            count: seen.count,
            last_at: clock.time(seen.last_at),
            evidence: seen.evidence.clone(),
        };
        let page = |BlockPage { at, path, evidence, excerpt }| stored::BlockPage {
            at: clock.time(at),
            path,
            evidence,
            excerpt,
        };
        stored::History {
            events: self.events.iter().map(|entry| entry.save(clock)).collect(),
            event_count: self.event_count,
            sightings: self.sightings.iter().map(sighting).collect(),
            last_block_page: self.last_block_page.as_deref().cloned().map(page),
            unseen: self.unseen,
            has_answered: self.has_answered,
            refused_from_the_start: self.refused_from_the_start,
            obstacle: self.obstacle.as_deref().map(Into::into),
        }
    }

    /// Sightings of a signal that this release does not know are left out.
    pub fn restore(history: stored::History, clock: ClockOffset) -> Self {
        let sighting = |stored::Sighting { signal, count, last_at, evidence }| {
            Some(Sighting { signal: signal.parse().ok()?, count, last_at: clock.moment(last_at), evidence })
        };
        let page = |stored::BlockPage { at, path, evidence, excerpt }| BlockPage {
            at: clock.moment(at),
            path,
            evidence,
            excerpt,
        };
        Self {
            events: history.events.into_iter().map(|event| Entry::restore(event, clock)).collect(),
            event_count: history.event_count,
            sightings: history.sightings.into_iter().filter_map(sighting).collect(),
            last_block_page: history.last_block_page.map(page).map(Box::new),
            unseen: history.unseen,
            has_answered: history.has_answered,
            refused_from_the_start: history.refused_from_the_start,
            obstacle: history.obstacle.map(Into::into),
            failures: None,
        }
    }
}

impl Obstacle {
    pub fn advice(self) -> &'static str {
        match self {
            Self::ClientCertificate => {
                "The site wants a client certificate, which only the scraper can show: set `intercept = false` for it."
            }
            Self::Handshake => {
                "The site and curtsy cannot agree on a TLS handshake. If it answers without curtsy, set \
                 `intercept = false` for it."
            }
            Self::Refusals => {
                "The site has refused every intercepted connection. If it answers without curtsy, it may dislike our \
                 TLS handshake: set `intercept = false` for it."
            }
        }
    }
}

impl Entry {
    pub fn of_event(event: &Event, exit: Option<Arc<str>>) -> Self {
        Self {
            at: event.at,
            exit,
            kind: event.kind.name().into(),
            text: wording::routed_event(event),
            notable: event.kind.is_notable(),
            signal: if let EventKind::Pushback { signal } = event.kind { Some(signal) } else { None },
            rate: event.rate,
            knee: event.knee,
        }
    }

    pub fn carried_over(at: Moment, text: String, after: &Summary) -> Self {
        Self::new(at, EventKind::CarriedOver.name(), text, after)
    }

    /// For what happens to an origin outside its controller.
    pub fn new(at: Moment, kind: &str, text: String, after: &Summary) -> Self {
        Self {
            at,
            exit: None,
            kind: kind.into(),
            text,
            notable: true,
            signal: None,
            rate: after.rate,
            knee: after.knee,
        }
    }

    fn save(&self, clock: ClockOffset) -> stored::Event {
        stored::Event {
            at: clock.time(self.at),
            exit: self.exit.as_deref().map(str::to_owned),
            kind: self.kind.to_string(),
            text: self.text.clone(),
            notable: self.notable,
            signal: self.signal.map(|signal| signal.name().to_owned()),
            rate: self.rate.map(Rate::get),
            knee: self.knee.map(Rate::get),
        }
    }

    fn restore(event: stored::Event, clock: ClockOffset) -> Self {
        Self {
            at: clock.moment(event.at),
            exit: event.exit.map(Into::into),
            kind: event.kind.into(),
            text: event.text,
            notable: event.notable,
            signal: event.signal.and_then(|name| name.parse().ok()),
            rate: event.rate.map(Rate::from),
            knee: event.knee.map(Rate::from),
        }
    }
}

const MAX_EVENTS: usize = 64;
const FAILURES_THAT_LAST: u32 = 3;
