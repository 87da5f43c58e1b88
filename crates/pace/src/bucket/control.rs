//! What a bucket does about a diagnosis.

use std::time::Duration;

use super::{Bucket, End};
use crate::answer::Answer;
use crate::detect::FailureAccrual;
use crate::diagnosis::{Diagnosis, Load, diagnose};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::journal::Journal;
use crate::limit::{Aimd, HoldSource};
use crate::moment::scale;
use crate::recovery::{Closure, Onset, Recovery};
use crate::saturated_run::SaturatedRun;
use crate::search::{LimiterState, Refusal, Restart, Staircase, Start};
use crate::tuning::TUNING;
use crate::{EventKind, Moment, Outcome, RequestKind, Signal, StaircaseView, Trigger};

/// What the rest of the origin needs to know of an answer, beyond its events.
#[derive(Debug, Default)]
pub(crate) struct Reaction {
    pub setback: Option<Setback>,
    /// Set if the answer lifted a hold.
    pub closure: Option<Closure>,
    /// The record of a search that the answer ended.
    pub finished: Option<Box<StaircaseView>>,
}

/// The site pushed back at a rate that was thought safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    First,
    /// The second in a short while, which puts the knee in doubt.
    Repeated,
}

impl Bucket {
    pub fn on_answer(&mut self, answer: &Answer, policy: &EffectivePolicy, journal: &mut Journal) -> Reaction {
        // What the scraper reports was met at the rate in force, and not at that of a stage which never began.
        if answer.outcome == Outcome::Pushback(Signal::Feedback)
            && self.is_blind(policy)
            && let Some(staircase) = self.active_search(policy)
        {
            staircase.restart(Restart::From(policy.max_rate), policy);
        }
        if answer.kind != RequestKind::Robots {
            self.unread = answer.unread;
        }
        if answer.kind != RequestKind::Robots
            && answer.outcome != Outcome::Unknown
            && !answer.is_outside_pace()
            && let Some(staircase) = self.active_search(policy)
        {
            staircase.tally(answer);
        }
        if let Some(span) = answer.retracts {
            journal.record(policy.now, self.exit, EventKind::Retracted);
            self.retract(policy.now - span, policy, journal);
        }
        let (diagnosis, evidence) = diagnose(answer, &self.state(policy), policy);
        self.detectors = evidence.detectors;
        if let Some(detector) = evidence.random_refusals {
            self.recovery_mut().random_refusals = Some(detector);
        }
        let mut reaction = self.apply(diagnosis, answer, policy, journal);
        if self.staircase().is_some_and(Staircase::should_give_up) {
            reaction.finished = self.end_search(End::Stopped, policy, journal);
        }
        reaction
    }

    /// Every reaction to an answer begins here.
    fn apply(
        &mut self,
        diagnosis: Diagnosis,
        answer: &Answer,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Reaction {
        let mut reaction = Reaction::default();
        let retry_after = answer.retry_after;
        match diagnosis {
            Diagnosis::Clean { closure, load } => {
                if let Some(closure) = closure {
                    self.reopen(closure, policy, journal);
                }
                self.obey(retry_after, policy, journal);
                reaction = Reaction { closure, ..self.follow_load(load, answer, policy, journal) };
            }
            Diagnosis::Inconclusive => {}
            Diagnosis::Unrelated(signal) => {
                if self.recovery_mut().is_stale(answer.sent) {
                    self.obey(retry_after, policy, journal);
                } else {
                    self.back_off(signal, retry_after, policy, journal);
                }
            }
            Diagnosis::Stale(signal) => {
                journal.record(policy.now, self.exit, EventKind::Pushback { signal });
                self.obey(retry_after, policy, journal);
            }
            Diagnosis::StillClosed(signal) | Diagnosis::Unpaced(signal) => {
                journal.record(policy.now, self.exit, EventKind::Pushback { signal });
                self.back_off(signal, retry_after, policy, journal);
            }
            Diagnosis::Relapse(signal) => {
                journal.record(policy.now, self.exit, EventKind::Pushback { signal });
                self.recovery_mut().resume_episode();
                self.back_off(signal, retry_after, policy, journal);
            }
            Diagnosis::Slow(latency) => {
                self.begin_episode(Signal::Latency, Onset::default(), policy, journal);
                reaction = self.slow_down(Signal::Latency, answer, policy, journal);
                self.pause_for_latency(latency, retry_after, policy, journal);
            }
            Diagnosis::StillSlow(latency) => {
                journal.record(policy.now, self.exit, EventKind::Pushback { signal: Signal::Latency });
                self.prolong_episode(Signal::Latency, policy);
                self.pause_for_latency(latency, retry_after, policy, journal);
            }
            Diagnosis::NeverAnswered(signal) => {
                journal.record(policy.now, self.exit, EventKind::Pushback { signal });
                self.back_off(signal, retry_after, policy, journal);
                reaction.setback = Some(Setback::First);
            }
            Diagnosis::Random(signal) => {
                journal.record(policy.now, self.exit, EventKind::Pushback { signal });
                self.recovery_mut().started_at = policy.now;
                self.detectors.clean_run = 0;
                match retry_after {
                    Some(span) => self.hold_for(span, HoldSource::RetryAfter, policy, journal),
                    None => self.hold_for(TUNING.min_hold, HoldSource::Backoff, policy, journal),
                }
            }
            Diagnosis::RateLimited(signal, onset) => {
                self.begin_episode(signal, onset, policy, journal);
                reaction = self.slow_down(signal, answer, policy, journal);
                self.hold_after_first_refusal(retry_after, policy, journal);
            }
            Diagnosis::ConcurrencyLimited(signal, onset) => {
                self.begin_episode(signal, onset, policy, journal);
                journal.record(policy.now, self.exit, EventKind::ConcurrencyLowered { to: self.concurrency(policy) });
                self.undo_slow_down(policy);
                self.remeasure(policy, journal);
                self.hold_after_first_refusal(retry_after, policy, journal);
            }
        }
        reaction
    }

    /// Call when a request ends while the concurrency is used up. The slots that passed meanwhile were not for want of
    /// demand.
    pub fn on_concurrency_freed(&mut self, policy: &EffectivePolicy) {
        if let Some(pace) = self.pace(policy) {
            let lost = self.pacer.forfeit(policy.now, pace, self.hold.open_since());
            self.on_cap_met(lost, policy);
        }
    }

    /// Lifts the hold, ends its episode, and acts on what that turned out to be.
    fn reopen(&mut self, closure: Closure, policy: &EffectivePolicy, journal: &mut Journal) {
        let reopening = self.state(policy).reopening(policy);
        self.hold.lift(policy.now);
        journal.dirty = true;
        if let Some(recovery) = &mut self.recovery {
            recovery.end_episode(reopening, closure);
        }
        match closure {
            Closure::Ordinary => {}
            Closure::Outage { lasted } => {
                journal.record(policy.now, self.exit, EventKind::OutageOver { lasted });
                if let Some(staircase) = self.active_search(policy) {
                    staircase.restart(Restart::FalseAlarm(LimiterState::Rested), policy);
                }
            }
            Closure::Random => {
                self.expect_random_refusals();
                journal.record(policy.now, self.exit, EventKind::NoiseSuspected);
                match self.active_search(policy) {
                    Some(staircase) => staircase.restart(Restart::FalseAlarm(LimiterState::Drained), policy),
                    None => self.remeasure(policy, journal),
                }
            }
            Closure::LongWindow(cycle) => {
                // A search that the same closures set off would climb into the window again.
                let may_start = self.staircase().is_none_or(|staircase| staircase.trigger() == Trigger::Failures);
                if may_start && let Some(refused) = policy.ceiling(self.knee()) {
                    self.start_search(Start::AfterLongWindow { cycle, refused }, policy, journal);
                }
            }
        }
    }

    fn follow_load(
        &mut self,
        load: Load,
        answer: &Answer,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Reaction {
        if !matches!(load, Load::Uncounted | Load::Cached)
            && let Some(recovery) = &mut self.recovery
        {
            recovery.on_clean(self.detectors.clean_run);
        }
        let mut reaction = Reaction::default();
        match load {
            Load::Uncounted => {}
            Load::Cached => self.on_cache_hit(answer, policy),
            Load::Stale | Load::Normal => {
                if let Some(staircase) = self.active_search(policy) {
                    let progress = staircase.on_clean(answer, policy);
                    reaction.finished = self.follow_search(progress, policy, journal);
                } else if load == Load::Normal && self.aimd.is_cut() {
                    self.increase(answer, policy, journal);
                } else if load == Load::Normal {
                    self.search_if_uncapped(answer, policy, journal);
                }
            }
            Load::SlowAnyway(latency) => {
                journal.record(policy.now, self.exit, EventKind::SlowAnyway { baseline: latency });
                self.detectors.latency.tolerate(latency);
                let rests_on_latency = self.staircase.is_some() || self.state(policy).has_untested_latency_knee();
                match self.recovery_mut().slow_since.take() {
                    Some(since) if rests_on_latency => self.retract(since, policy, journal),
                    _ => self.undo_slow_down(policy),
                }
            }
        }
        reaction
    }

    /// A measured rate is that of the requests which the site counts, so a cache hit gives its slot back.
    fn on_cache_hit(&mut self, answer: &Answer, policy: &EffectivePolicy) {
        if policy.regime == Regime::Measured
            && policy.sees_all_traffic()
            && let Some(pace) = self.pace(policy)
            && !self.staircase().is_some_and(Staircase::is_textbook)
        {
            let lost = self.pacer.refund(policy.now, pace);
            if !lost.is_zero() {
                self.on_cap_met(lost, policy);
            }
        }
        if let Some(staircase) = self.active_search(policy) {
            staircase.on_cache_hit(answer);
        }
    }

    /// Something other than demand has kept `lost` of the slots from requests that the site counts.
    fn on_cap_met(&mut self, lost: Duration, policy: &EffectivePolicy) {
        if let Some(staircase) = self.active_search(policy) {
            staircase.on_slots_lost(lost);
        }
        if let Some(recovery) = &mut self.recovery {
            recovery.uncapped = SaturatedRun::default();
        }
    }

    fn increase(&mut self, answer: &Answer, policy: &EffectivePolicy, journal: &mut Journal) {
        let Some(sent_at_rate) = answer.rate else { return };
        let has_recovered = self.aimd.grow(sent_at_rate, policy.memory(self.knee()), answer.unused_slots);
        if has_recovered {
            let rate = self.rate(policy).unwrap_or(sent_at_rate);
            journal.record(policy.now, self.exit, EventKind::Recovered { rate });
        }
    }

    /// Fails the search's stage, or cuts the cruising rate.
    fn slow_down(
        &mut self,
        signal: Signal,
        answer: &Answer,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Reaction {
        let now = policy.now;
        let clean_run = std::mem::take(&mut self.detectors.clean_run);
        self.detectors.failures = FailureAccrual::default();
        self.recovery_mut().started_at = now;
        let mut reaction = Reaction::default();
        let (Some(from), Some(ceiling)) = (self.rate(policy), self.ceiling(policy)) else { return reaction };
        if let Some(staircase) = self.active_search(policy) {
            let opens_at = answer.retry_after.map(|span| now + span);
            let refusal = Refusal { sent: answer.sent, rate: answer.rate.unwrap_or(from), opens_at };
            let progress = staircase.on_refusal(refusal, signal, policy);
            reaction.finished = self.follow_search(progress, policy, journal);
        } else {
            self.aimd.cut(ceiling, policy.configured.min_rate);
            let memory = policy.memory(self.knee());
            let is_repeated = self.recovery_mut().on_cut(now, clean_run, memory);
            reaction.setback = Some(if is_repeated { Setback::Repeated } else { Setback::First });
        }
        if let Some(to) = self.rate(policy)
            && to < from
        {
            journal.record(now, self.exit, EventKind::Cut { signal, from, to });
        }
        reaction
    }

    /// For when the cause of the last slowing down turns out not to be the rate.
    fn undo_slow_down(&mut self, policy: &EffectivePolicy) {
        self.recovery_mut().on_cut_undone();
        match self.active_search(policy) {
            Some(staircase) => staircase.restart(Restart::FalseAlarm(LimiterState::Rested), policy),
            None => self.aimd.undo_cut(),
        }
    }

    /// Takes back the cuts, the failed stages and the knee that pushback has led to from `since` on. A hold stays.
    pub fn retract(&mut self, since: Moment, policy: &EffectivePolicy, journal: &mut Journal) {
        self.undo_cuts();
        self.recovery_mut().on_retracted();
        self.knee.take_if(|knee| knee.measured_at >= since && !knee.is_lower_bound());
        let was_set_off = |search: &Staircase| search.trigger() == Trigger::Failures && search.started_at() >= since;
        if self.staircase().is_some_and(was_set_off) && self.knee().or(policy.pool_knee).is_some() {
            self.end_search(End::Invalidated, policy, journal);
        } else if let Some(staircase) = self.active_search(policy) {
            staircase.restart(Restart::FalseAlarm(LimiterState::Rested), policy);
            // Several false refusals have halved the stage several times.
            let start_rate =
                policy.ceiling(None).unwrap_or(policy.configured.start_rate).min(policy.configured.start_rate);
            if staircase.rate() < start_rate && staircase.trigger() == Trigger::First && staircase.started_at() <= since
            {
                staircase.restart(Restart::From(start_rate), policy);
            }
        }
    }

    pub fn undo_cuts(&mut self) {
        self.aimd = Aimd::default();
    }

    pub(super) fn recovery_mut(&mut self) -> &mut Recovery {
        self.recovery.get_or_insert_default()
    }

    /// Opens or prolongs an episode and holds, without any conclusion about the rate.
    pub fn back_off(
        &mut self,
        signal: Signal,
        retry_after: Option<Duration>,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        self.prolong_episode(signal, policy);
        self.hold_in_episode(retry_after, policy, journal);
    }

    /// Holds for as long as the site asked, if it did.
    pub fn obey(&mut self, retry_after: Option<Duration>, policy: &EffectivePolicy, journal: &mut Journal) {
        if let Some(span) = retry_after {
            self.hold_for(span, HoldSource::RetryAfter, policy, journal);
        }
    }

    fn begin_episode(&mut self, signal: Signal, onset: Onset, policy: &EffectivePolicy, journal: &mut Journal) {
        journal.record(policy.now, self.exit, EventKind::Pushback { signal });
        let recovery = self.recovery_mut();
        recovery.on_refusal(policy.now, signal);
        recovery.set_onset(onset);
    }

    fn prolong_episode(&mut self, signal: Signal, policy: &EffectivePolicy) {
        let closed_for = self.recovery_mut().on_refusal(policy.now, signal);
        if let Some(staircase) = self.active_search(policy) {
            staircase.on_closed_for(closed_for, policy);
        }
    }

    fn hold_after_first_refusal(
        &mut self,
        retry_after: Option<Duration>,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        if let Some(span) = retry_after
            && span > TUNING.rounded_retry_after
            && let Some(staircase) = self.active_search(policy)
        {
            staircase.on_closed_for(span, policy);
        }
        self.hold_in_episode(retry_after, policy, journal);
    }

    fn hold_in_episode(&mut self, retry_after: Option<Duration>, policy: &EffectivePolicy, journal: &mut Journal) {
        if let Some(span) = retry_after {
            self.hold_for(span, HoldSource::RetryAfter, policy, journal);
        } else {
            let shortest = self.state(policy).shortest_hold();
            let memory = policy.memory(self.knee());
            let span = self.recovery_mut().next_backoff(shortest, memory);
            self.hold_for(span, HoldSource::Backoff, policy, journal);
        }
    }

    /// Backs off from at least the time that a queue of `latency` takes to drain, up to the end of the longest pause.
    fn pause_for_latency(
        &mut self,
        latency: Duration,
        retry_after: Option<Duration>,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        let shortest = self.state(policy).shortest_hold().max(latency);
        let recovery = self.recovery_mut();
        let since = recovery.episode.map_or(policy.now, |episode| episode.since);
        let left = (since + policy.longest_pause_for_latency()).since(policy.now);
        let span = recovery.next_backoff(shortest, policy.configured.window).min(left.max(TUNING.min_hold));
        self.hold_for(span, HoldSource::Backoff, policy, journal);
        self.obey(retry_after, policy, journal);
    }

    /// Holds for a little over `span`, up to `max_hold`.
    fn hold_for(&mut self, span: Duration, source: HoldSource, policy: &EffectivePolicy, journal: &mut Journal) {
        // Each refusal of a wave asks for much the same hold. Only the first is worth an event.
        let is_mostly_held_already = self.hold.until() > policy.now + span / 2;
        let jitter = scale(span, TUNING.hold_jitter * journal.rng.fraction());
        let span = span.saturating_add(jitter).min(policy.configured.max_hold);
        journal.dirty |= self.hold.extend(policy.now, span, source);
        if !is_mostly_held_already {
            journal.record(policy.now, self.exit, EventKind::Held { span, asked: source == HoldSource::RetryAfter });
        }
    }
}
