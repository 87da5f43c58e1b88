//! What a bucket remembers of pushback: how long to stay away, and what it all turned out to be.

use std::time::Duration;

use schema::working;

use crate::ClockOffset;
use crate::detect::RandomRefusalDetector;
use crate::detect::{Cycle, LongWindowDetector};
use crate::{Moment, Phase, Signal};

#[derive(Clone, Debug, Default)]
pub(crate) struct Recovery {
    /// Requests sent up to then belong to a wave that has been acted on.
    pub started_at: Moment,
    pub episode: Option<Episode>,
    /// Set while the site is thought to refuse at random.
    pub noise: Option<RandomRefusalDetector>,
    cycle: LongWindowDetector,
    /// Grows with each refusal that comes out of the blue at a rate thought safe.
    doubt: u8,
    /// For how long the site kept refusing last time.
    known_shut: Duration,
    /// The last cut while cruising.
    cut_at: Option<Moment>,
    /// The staircase has started over after an outage. A second one may be a ban.
    excused: bool,
}

/// The time from a refusal to the next clean answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Episode {
    /// Of the latest refusal.
    pub signal: Signal,
    pub since: Moment,
    last_refusal: Moment,
    /// The last hold that we chose ourselves.
    backoff: Duration,
    /// What it adds to the doubt if the next request passes.
    doubt: u8,
    began_cruising: bool,
}

/// What an incident looks like once it is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hindsight {
    Limit,
    Outage {
        lasted: Duration,
    },
    Chance,
    /// A limit that the staircase was too short to meet.
    LongWindow(Cycle),
}

impl Recovery {
    /// Opens an incident or prolongs the open one, and returns how long it has lasted.
    pub fn refused(&mut self, now: Moment, signal: Signal) -> Duration {
        let fresh =
            Episode { signal, since: now, last_refusal: now, backoff: Duration::ZERO, doubt: 0, began_cruising: false };
        let episode = self.episode.get_or_insert(fresh);
        (episode.signal, episode.last_refusal, self.started_at) = (signal, now, now);
        now.since(episode.since)
    }

    /// Notes how the incident began: in which phase, and whether with a `lone` plain refusal.
    pub fn weigh(&mut self, lone: bool, phase: Phase) {
        let weight = match phase {
            Phase::Cruise | Phase::Rest => DOUBT / 2,
            Phase::Confirm => DOUBT / 3,
            Phase::Climb | Phase::Creep => 0,
        };
        if let Some(episode) = &mut self.episode {
            episode.doubt = if lone { weight } else { 0 };
            episode.began_cruising = phase == Phase::Cruise;
        }
    }

    /// The next hold, when the site names no time.
    pub fn back_off(&mut self, shortest: Duration, window: Duration) -> Duration {
        let Some(Episode { backoff, .. }) = &mut self.episode else { return shortest };
        if !backoff.is_zero() {
            // A site that is still shut after the first hold counts over a window, and each early try is a refusal.
            let as_before = if self.known_shut > window { self.known_shut } else { Duration::ZERO };
            *backoff = backoff.saturating_mul(2).max(window / 4).max(as_before).min(window.saturating_mul(4));
        }
        *backoff = shortest.max(*backoff);
        *backoff
    }

    /// Ends the incident, since the site accepted a request after a hold that lasted until `opened`. Any closure over
    /// `long` is more than the limiter catching its breath.
    pub fn close(&mut self, opened: Moment, long: Duration, searching: bool) -> Option<Hindsight> {
        let episode = self.episode.take()?;
        self.known_shut = episode.last_refusal.since(episode.since);
        let (lasted, prolonged) = (opened.since(episode.since), !self.known_shut.is_zero());
        if !prolonged {
            self.doubt = self.doubt.saturating_add(episode.doubt);
        }
        let failing = episode.signal.suggests_outage();
        let turn = if lasted > long { self.cycle.open(opened, lasted, failing) } else { None };
        if let Some(turn) = turn.filter(|_| episode.began_cruising) {
            return Some(Hindsight::LongWindow(turn));
        }
        if failing && prolonged && lasted > long && !(searching && self.excused) {
            (self.cut_at, self.excused) = (None, searching);
            return Some(Hindsight::Outage { lasted });
        }
        Some(if self.doubt >= DOUBT && self.noise.is_none() { Hindsight::Chance } else { Hindsight::Limit })
    }

    /// Counts a clean answer, the last of `clean_run`.
    pub fn accepted(&mut self, clean_run: u32) {
        self.cycle.accept();
        if RandomRefusalDetector::is_disproved_by(clean_run) {
            self.expect_noise(false);
        }
    }

    /// Notes a cut, and returns whether it is the second in a short while.
    pub fn cut(&mut self, now: Moment, clean_before: u32, window: Duration) -> bool {
        let earlier = self.cut_at.replace(now);
        earlier.is_some_and(|at| now.since(at) <= window.saturating_mul(10) || clean_before < SOON_AFTER)
    }

    pub fn forget_cut(&mut self) {
        self.cut_at = None;
    }

    pub fn close_search(&mut self) {
        (self.cut_at, self.excused) = (None, false);
    }

    pub fn expect_noise(&mut self, expected: bool) {
        (self.noise, self.doubt) = (expected.then(RandomRefusalDetector::default), 0);
    }

    pub fn save(&self, clock: ClockOffset) -> working::Recovery {
        let episode = self.episode.map(|episode| working::Episode {
            signal: episode.signal.name().to_owned(),
            since: clock.time(episode.since),
            last_refusal: clock.time(episode.last_refusal),
            backoff: episode.backoff,
            doubt: (episode.doubt > 0).then_some(episode.doubt),
            began_cruising: episode.began_cruising,
        });
        working::Recovery {
            started_at: clock.time(self.started_at),
            episode,
            random_refusals: self.noise.map(|noise| noise.save(clock)),
            long_window: self.cycle.save(clock),
            doubt: self.doubt,
            known_shut: self.known_shut,
            cut_at: self.cut_at.map(|at| clock.time(at)),
            excused: self.excused,
        }
    }

    pub fn restore(stored: &working::Recovery, clock: ClockOffset) -> Self {
        let episode = stored.episode.as_ref().map(|episode| Episode {
            signal: Signal::from_name(&episode.signal),
            since: clock.moment(episode.since),
            last_refusal: clock.moment(episode.last_refusal),
            backoff: episode.backoff,
            doubt: episode.doubt.unwrap_or(0),
            began_cruising: episode.began_cruising,
        });
        Self {
            started_at: clock.moment(stored.started_at),
            episode,
            noise: stored.random_refusals.map(|noise| RandomRefusalDetector::restore(&noise, clock)),
            cycle: LongWindowDetector::restore(&stored.long_window, clock),
            doubt: stored.doubt,
            known_shut: stored.known_shut,
            cut_at: stored.cut_at.map(|at| clock.moment(at)),
            excused: stored.excused,
        }
    }
}

/// Two lone refusals at a safe rate, or three while confirming, where a real limit causes some too.
const DOUBT: u8 = 6;
/// At slow rates ten windows hold too few requests for a second refusal to show.
const SOON_AFTER: u32 = 1000;
