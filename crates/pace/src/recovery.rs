//! What a bucket remembers of pushback: which requests it has reacted to, and how long to stay away.

use std::time::Duration;

use schema::working;

use crate::detect::{Cycle, LongWindowDetector, RandomRefusalDetector};
use crate::saturated_run::SaturatedRun;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Signal};

/// Made at a bucket's first pushback.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recovery {
    /// When the bucket last reacted to a refusal. Requests sent up to then could not heed that, and are *stale*.
    pub started_at: Moment,
    pub episode: Option<Episode>,
    /// Set while the site is thought to refuse at random.
    pub random_refusals: Option<RandomRefusalDetector>,
    /// When slow answers first led to a cut, unless a refusal or a long clean run has come since.
    pub slow_since: Option<Moment>,
    /// Clean answers at the full rate of a capped knee, since the cap last bound.
    pub uncapped: SaturatedRun,
    /// The episode before, which a relapse resumes.
    ended: Option<Episode>,
    long_window: LongWindowDetector,
    /// Grows with each isolated refusal at a rate thought safe, and falls with each that looks like a limit.
    random_score: u8,
    /// For how long the site kept refusing in the last episode.
    last_closure: Duration,
    /// The last cut while cruising.
    cut_at: Option<Moment>,
    /// The search under way has restarted after an outage. A second one may be a ban, and counts as a limit.
    search_had_outage: bool,
}

/// A congestion episode: the time from a refusal to the next accepted request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Episode {
    /// Of the latest refusal.
    pub signal: Signal,
    pub since: Moment,
    last_refusal: Moment,
    /// The last hold that we chose ourselves.
    backoff: Duration,
    onset: Onset,
}

/// How an episode began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Onset {
    pub randomness: Randomness,
    pub while_cruising: bool,
}

/// What an episode's first refusal says about whether the site refuses at random.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Randomness {
    /// Nothing: it was no plain refusal, or came at a rate that was expected to fail.
    #[default]
    Unknown,
    Unlikely,
    /// With what it adds to the score, if no second refusal follows.
    Likely(u8),
}

/// What an episode turns out to have been, once the site has reopened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Closure {
    /// A limit, or nothing that calls for more than the cut already made.
    Ordinary,
    Outage {
        lasted: Duration,
    },
    /// The latest of several isolated refusals that the rate does not explain.
    Random,
    /// A limit that the search was too short to meet.
    LongWindow(Cycle),
}

/// The end of the hold after which a request was accepted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reopening {
    pub at: Moment,
    /// An episode longer than this is more than an ordinary limiter needs to recover.
    pub long_after: Duration,
    pub during_search: bool,
}

impl Recovery {
    pub fn is_stale(&self, sent: Moment) -> bool {
        sent <= self.started_at
    }

    /// Opens an episode or prolongs the open one, and returns how long it has lasted.
    pub fn on_refusal(&mut self, now: Moment, signal: Signal) -> Duration {
        let fresh = Episode { signal, since: now, last_refusal: now, backoff: Duration::ZERO, onset: Onset::default() };
        let episode = self.episode.get_or_insert(fresh);
        episode.signal = signal;
        episode.last_refusal = now;
        self.started_at = now;
        self.slow_since = if signal == Signal::Latency { self.slow_since.or(Some(now)) } else { None };
        now.since(episode.since)
    }

    /// Whether the last episode began so lately that the limiter may not have recovered from it.
    pub fn may_relapse(&self, now: Moment, window: Duration) -> bool {
        self.ended.is_some_and(|episode| now.since(episode.since) < window / TUNING.relapse_divisor)
    }

    pub fn resume_episode(&mut self) {
        self.episode = self.ended.take();
    }

    pub fn set_onset(&mut self, onset: Onset) {
        if let Some(episode) = &mut self.episode {
            episode.onset = onset;
        }
    }

    /// The episode's next hold, when the site names no time.
    pub fn next_backoff(&mut self, shortest: Duration, memory: Duration) -> Duration {
        let Some(episode) = &mut self.episode else { return shortest };
        let mut backoff = episode.backoff;
        if !backoff.is_zero() {
            backoff = backoff.saturating_mul(TUNING.backoff_factor).max(memory / TUNING.min_backoff_divisor);
            if self.last_closure > memory / TUNING.known_closure_divisor {
                backoff = backoff.max(self.last_closure);
            }
            backoff = backoff.min(memory.saturating_mul(TUNING.max_backoff_windows));
        }
        episode.backoff = backoff.max(shortest);
        episode.backoff
    }

    /// What the open episode was, if it ends with this `reopening`.
    pub fn explain(&self, reopening: Reopening) -> Closure {
        let Some(episode) = self.episode else { return Closure::Ordinary };
        let lasted = reopening.at.since(episode.since);
        if lasted > reopening.long_after {
            let looks_like_outage = episode.signal.suggests_outage();
            if episode.onset.while_cruising
                && (!looks_like_outage || self.long_window.repeats_its_allowance())
                && let Some(cycle) = self.long_window.cycle(reopening.at, lasted)
            {
                return Closure::LongWindow(cycle);
            }
            let may_be_a_ban = reopening.during_search && self.search_had_outage;
            if looks_like_outage && episode.was_refused_again() && !may_be_a_ban {
                return Closure::Outage { lasted };
            }
        }
        if self.random_refusals.is_none() && self.random_score_after(episode) >= TUNING.random_score_threshold {
            return Closure::Random;
        }
        Closure::Ordinary
    }

    pub fn end_episode(&mut self, reopening: Reopening, closure: Closure) {
        let Some(episode) = self.episode.take() else { return };
        self.ended = Some(episode);
        self.last_closure = episode.last_refusal.since(episode.since);
        self.random_score = self.random_score_after(episode);
        if reopening.at.since(episode.since) > reopening.long_after {
            self.long_window.on_long_closure_ended(reopening.at);
        }
        if let Closure::Outage { .. } = closure {
            self.cut_at = None;
            self.search_had_outage = reopening.during_search;
        }
    }

    /// Counts a clean answer, the last of `clean_run`.
    pub fn on_clean(&mut self, clean_run: u32) {
        self.long_window.on_clean();
        if clean_run > TUNING.repeat_cut_answers {
            self.slow_since = None;
        }
        if clean_run > TUNING.random_max_gap {
            self.random_refusals = None;
            self.random_score = 0;
        }
    }

    /// Notes a cut that came after `clean_run` answers, and returns whether it is the second in a short while.
    pub fn on_cut(&mut self, now: Moment, clean_run: u32, memory: Duration) -> bool {
        let Some(earlier) = self.cut_at.replace(now) else { return false };
        now.since(earlier) <= memory.saturating_mul(TUNING.repeat_cut_memories) || clean_run < TUNING.repeat_cut_answers
    }

    pub fn on_cut_undone(&mut self) {
        self.cut_at = None;
    }

    /// The refusals have another cause, so they were not random either.
    pub fn on_retracted(&mut self) {
        self.on_cut_undone();
        self.set_onset(Onset::default());
        self.random_score = 0;
    }

    pub fn on_search_concluded(&mut self) {
        self.cut_at = None;
        self.search_had_outage = false;
    }

    pub fn expect_random_refusals(&mut self) {
        self.random_refusals = Some(RandomRefusalDetector::default());
        self.random_score = 0;
    }

    pub fn save(&self, clock: ClockOffset) -> working::Recovery {
        let episode = self.episode.map(|episode| working::Episode {
            signal: episode.signal.name().to_owned(),
            since: clock.time(episode.since),
            last_refusal: clock.time(episode.last_refusal),
            backoff: episode.backoff,
            doubt: match episode.onset.randomness {
                Randomness::Unknown => None,
                Randomness::Unlikely => Some(0),
                Randomness::Likely(score) => Some(score),
            },
            began_cruising: episode.onset.while_cruising,
        });
        working::Recovery {
            started_at: clock.time(self.started_at),
            episode,
            random_refusals: self.random_refusals.map(|detector| detector.save(clock)),
            long_window: self.long_window.save(clock),
            doubt: self.random_score,
            known_shut: self.last_closure,
            cut_at: self.cut_at.map(|at| clock.time(at)),
            excused: self.search_had_outage,
            slow_since: self.slow_since.map(|at| clock.time(at)),
        }
    }

    pub fn restore(stored: &working::Recovery, clock: ClockOffset) -> Self {
        let episode = stored.episode.as_ref().map(|episode| Episode {
            signal: Signal::from_name(&episode.signal),
            since: clock.moment(episode.since),
            last_refusal: clock.moment(episode.last_refusal),
            backoff: episode.backoff,
            onset: Onset {
                randomness: match episode.doubt {
                    None => Randomness::Unknown,
                    Some(0) => Randomness::Unlikely,
                    Some(score) => Randomness::Likely(score),
                },
                while_cruising: episode.began_cruising,
            },
        });
        Self {
            started_at: clock.moment(stored.started_at),
            episode,
            random_refusals: stored.random_refusals.map(|stored| RandomRefusalDetector::restore(&stored, clock)),
            long_window: LongWindowDetector::restore(&stored.long_window, clock),
            random_score: stored.doubt,
            last_closure: stored.known_shut,
            cut_at: stored.cut_at.map(|at| clock.moment(at)),
            search_had_outage: stored.excused,
            slow_since: stored.slow_since.map(|at| clock.moment(at)),
            ..Self::default()
        }
    }

    fn random_score_after(&self, episode: Episode) -> u8 {
        match episode.onset.randomness {
            Randomness::Unknown => self.random_score,
            Randomness::Likely(score) if !episode.was_refused_again() => self.random_score.saturating_add(score),
            Randomness::Likely(_) | Randomness::Unlikely => self.random_score / TUNING.random_score_divisor,
        }
    }
}

impl Episode {
    pub fn was_refused_again(&self) -> bool {
        self.last_refusal > self.since
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, secs};

    fn reopen(recovery: &mut Recovery, seconds: f64) -> Closure {
        let reopening = Reopening { at: at(seconds), long_after: secs(60.0), during_search: true };
        let closure = recovery.explain(reopening);
        recovery.end_episode(reopening, closure);
        closure
    }

    fn closed_for_ten_minutes(recovery: &mut Recovery, from: f64, signal: Signal) -> Closure {
        recovery.on_refusal(at(from), signal);
        recovery.on_refusal(at(from + 200.0), signal);
        reopen(recovery, from + 600.0)
    }

    fn backoffs<const N: usize>(recovery: &mut Recovery) -> [u64; N] {
        recovery.on_refusal(at(1000.0), Signal::TooManyRequests);
        [(); N].map(|()| recovery.next_backoff(secs(1.0), secs(60.0)).as_secs())
    }

    #[test]
    fn backoff_jumps_to_a_quarter_of_the_window_and_doubles_up_to_four() {
        assert_eq!(backoffs(&mut Recovery::default()), [1, 15, 30, 60, 120, 240, 240]);
    }

    #[test]
    fn backoff_jumps_to_the_last_closure_if_that_was_long() {
        let mut recovery = Recovery::default();
        closed_for_ten_minutes(&mut recovery, 0.0, Signal::TooManyRequests);
        assert_eq!(backoffs(&mut recovery), [1, 200, 240]);
    }

    #[test]
    fn long_failures_are_an_outage_once_per_search() {
        let mut recovery = Recovery::default();
        let outage = Closure::Outage { lasted: secs(600.0) };
        assert_eq!(closed_for_ten_minutes(&mut recovery, 0.0, Signal::TooManyRequests), Closure::Ordinary);
        assert_eq!(closed_for_ten_minutes(&mut recovery, 1000.0, Signal::Timeout), outage);
        assert_eq!(closed_for_ten_minutes(&mut recovery, 2000.0, Signal::Timeout), Closure::Ordinary);
        recovery.on_search_concluded();
        assert_eq!(closed_for_ten_minutes(&mut recovery, 3000.0, Signal::Timeout), outage);
    }

    #[test]
    fn two_isolated_refusals_are_random_unless_a_real_one_comes_between() {
        let last_closure = |onsets: &[Randomness]| {
            let mut recovery = Recovery::default();
            let mut closure = Closure::Ordinary;
            for (&randomness, second) in onsets.iter().zip((0..).step_by(100)) {
                recovery.on_refusal(at(second.into()), Signal::TooManyRequests);
                recovery.set_onset(Onset { randomness, while_cruising: true });
                closure = reopen(&mut recovery, f64::from(second) + 1.0);
            }
            closure
        };
        let isolated = Randomness::Likely(TUNING.random_score_safe);
        assert_eq!(last_closure(&[isolated]), Closure::Ordinary);
        assert_eq!(last_closure(&[isolated, Randomness::Unknown, isolated]), Closure::Random);
        assert_eq!(last_closure(&[isolated, Randomness::Unlikely, isolated]), Closure::Ordinary);
    }

    #[test]
    fn a_cut_repeats_the_last_if_it_is_close_in_time_or_in_answers() {
        let repeats = |(seconds, answers)| {
            let mut recovery = Recovery::default();
            assert!(!recovery.on_cut(at(0.0), 0, secs(60.0)));
            recovery.on_cut(at(seconds), answers, secs(60.0))
        };
        assert_eq!([(600.0, 5000), (9000.0, 999), (601.0, 1000)].map(repeats), [true, true, false]);
    }
}
