//! Watches a kind that counts as a refusal for signs that it is not one.

use pace::{Moment, Rate};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acquittal {
    /// The URLs that last got it, the latest last.
    urls: Vec<RefusedUrl>,
    /// The latest sightings that came between good replies.
    lone: Option<LoneSightings>,
    /// The first sighting that has not gone into those yet, and the other replies since.
    spell: Option<(Moment, u64)>,
}

/// Why a kind is no refusal after all, and since when it was wrongly taken for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    /// One URL keeps getting it while others are served.
    SameUrl { since: Moment },
    /// It keeps coming, however far the rate is cut.
    AnyRate { since: Moment },
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct RefusedUrl {
    url: u64,
    since: Moment,
    times: u8,
    /// The origin's good replies up to its last time.
    good_replies: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct LoneSightings {
    since: Moment,
    count: u8,
    /// The highest rate of replies between two of them.
    fastest: Rate,
}

impl Acquittal {
    pub fn since(conviction: Moment) -> Self {
        Self { spell: Some((conviction, 0)), ..Self::default() }
    }

    /// Counts a sighting for a client's `url`.
    pub fn by_url(&mut self, url: u64, good_replies: u64, now: Moment) -> Option<Ground> {
        let before = match self.urls.iter().position(|refused| refused.url == url) {
            Some(at) => self.urls.remove(at),
            None => RefusedUrl { url, since: now, times: 0, good_replies },
        };
        let times = before.times.saturating_add(1);
        if times >= SAME_URL_TIMES && before.good_replies < good_replies {
            return Some(Ground::SameUrl { since: before.since });
        }
        self.urls.drain(..self.urls.len().saturating_sub(MAX_URLS - 1));
        self.urls.push(RefusedUrl { times, good_replies, ..before });
        None
    }

    pub fn on_good_reply(&mut self, url: u64) {
        self.urls.retain(|refused| refused.url != url);
    }

    /// Counts a sighting that came `gap` replies after the last.
    pub fn by_rate(&mut self, gap: u64, is_proved: bool, now: Moment) -> Option<Ground> {
        let (since, replies) = *self.spell.get_or_insert((now, 0));
        if gap > MAX_LONE_GAP {
            self.spell = Some((now, 0));
            self.lone = None;
            return None;
        }
        // The time between two sightings alone is mostly the hold after the first.
        if replies + gap < SPELL_REPLIES || now == since {
            self.spell = Some((since, replies + gap));
            return None;
        }
        self.spell = Some((now, 0));
        let rate = Rate::of((replies + gap) as f64, now.since(since));
        let lone = self.lone.get_or_insert(LoneSightings { since, count: 0, fastest: rate });
        lone.count = lone.count.saturating_add(1);
        lone.fastest = lone.fastest.max(rate);
        let is_chance = lone.count >= SPELLS + u8::from(is_proved) && rate.times(RATE_FALL) <= lone.fastest;
        is_chance.then_some(Ground::AnyRate { since: lone.since })
    }
}

/// With the default two retries, the reply reaches the client on the last.
const SAME_URL_TIMES: u8 = 3;
const MAX_URLS: usize = 8;

/// The fewest replies over which a rate is taken.
const SPELL_REPLIES: u64 = 6;
/// A limiter that is barely exceeded refuses after long gaps.
const MAX_LONE_GAP: u64 = 100;
/// A refusal that a control has proved takes one more.
const SPELLS: u8 = 2;
/// A search meets a real limit between good replies too, but only at rates within a factor of two.
const RATE_FALL: f64 = 3.0;
