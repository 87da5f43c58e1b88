//! How a bucket comes by its knee: through a search, or from an import.

use super::Bucket;
use crate::answer::Answer;
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::knee::{Basis, Knee};
use crate::measurements::{NotTaken, is_later};
use crate::saturated_run::SaturatedRun;
use crate::search::{Progress, Restart, Staircase, Start};
use crate::tuning::TUNING;
use crate::{EventKind, Phase, Rate, StaircaseView, Trigger};

/// Why a search ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    /// It has run its course, and this is what it found.
    Finished(Option<Knee>),
    /// Early, with the best knee that its stages give.
    Stopped,
    /// Early and with nothing learned. The bucket goes no faster than the search did.
    Abandoned,
    /// Its stages no longer say anything about this bucket, so its rate does not bind either.
    Invalidated,
}

/// How pushback has left the origin that a bucket belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Calm,
    /// No rate may rise.
    Cut,
}

impl Bucket {
    /// Every search starts here. It replaces any that is under way.
    pub fn start_search(&mut self, start: Start, policy: &EffectivePolicy, journal: &mut Journal) {
        // To users, a search that a long window has given a better candidate is still the same probe.
        let is_same_probe = self.staircase.is_some() && matches!(start, Start::AfterLongWindow { .. });
        let staircase = Staircase::new(start, policy);
        if !is_same_probe {
            journal.record(policy.now, self.exit, EventKind::ProbeStarted { trigger: staircase.trigger() });
            self.undo_cuts();
        }
        self.staircase = Some(Box::new(staircase));
    }

    /// Takes the search away, for another exit's bucket to go on with. This one goes no faster than the search did.
    pub fn hand_over_search(&mut self, policy: &EffectivePolicy) -> Option<Box<Staircase>> {
        let rate = self.rate(policy)?;
        let staircase = self.staircase.take()?;
        self.cut_until_under(rate, policy);
        Some(staircase)
    }

    pub fn take_over_search(&mut self, mut staircase: Box<Staircase>, policy: &EffectivePolicy, journal: &mut Journal) {
        staircase.restart(Restart::OtherExit, policy);
        journal.record(
            policy.now,
            self.exit,
            EventKind::StageStarted { phase: staircase.phase(), rate: staircase.rate() },
        );
        self.staircase = Some(staircase);
    }

    /// Every search ends here. Returns its record, or `None` if there was no search.
    pub fn end_search(
        &mut self,
        end: End,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<Box<StaircaseView>> {
        let rate_before = self.rate(policy);
        let mut staircase = self.staircase.take()?;
        let found = match end {
            End::Finished(found) => {
                self.conclude(found, policy, journal);
                found
            }
            End::Stopped => {
                let mut found = staircase.stop(policy.now);
                // A few short stages can live off a burst allowance, so they do not outbid a knee that was really met.
                if let (Some(new), Some(old)) = (found, self.knee())
                    && !staircase.is_textbook()
                    && !old.is_lower_bound()
                    && old.rate < new.rate
                {
                    found = Some(old);
                }
                self.conclude(found, policy, journal);
                found
            }
            End::Abandoned => {
                staircase.stop(policy.now);
                if let Some(rate) = rate_before {
                    self.cut_until_under(rate, policy);
                }
                None
            }
            End::Invalidated => None,
        };
        Some(Box::new(staircase.into_view(self.exit, found)))
    }

    /// Searches from the rate in force because the knee is in doubt, unless a search is under way or none may run.
    pub fn remeasure(&mut self, policy: &EffectivePolicy, journal: &mut Journal) {
        if policy.may_search()
            && self.staircase.is_none()
            && let Some(from) = self.rate(policy)
        {
            self.start_search(Start::Climb { trigger: Trigger::Failures, from }, policy, journal);
        }
    }

    /// A search that is closing in on a refused rate forgets it, and climbs on from where it is.
    pub fn climb_again(&mut self, policy: &EffectivePolicy, journal: &mut Journal) {
        let Some(staircase) = self.active_search(policy) else { return };
        if matches!(staircase.phase(), Phase::Confirm | Phase::Creep) {
            staircase.restart(Restart::From(staircase.rate()), policy);
            self.follow_search(Progress::NewStage, policy, journal);
        }
    }

    /// Takes up a search that ended at a cap, once that has not bound for a window.
    pub(super) fn search_if_uncapped(&mut self, answer: &Answer, policy: &EffectivePolicy, journal: &mut Journal) {
        let Some(knee) = self.knee().filter(|knee| knee.basis == Basis::Capped) else { return };
        let length = SaturatedRun::length(knee.rate, policy.configured.window, TUNING.stage_answers);
        let is_uncapped = self.recovery_mut().uncapped.advance(answer.unused_slots, length);
        if is_uncapped && policy.may_search() {
            self.recovery_mut().uncapped = SaturatedRun::default();
            self.start_search(Start::Climb { trigger: Trigger::First, from: knee.rate }, policy, journal);
        }
    }

    /// Returns the search's record if it is over.
    pub(super) fn follow_search(
        &mut self,
        progress: Progress,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<Box<StaircaseView>> {
        match progress {
            Progress::SameStage => None,
            Progress::NewStage => {
                let staircase = self.staircase()?;
                let event = EventKind::StageStarted { phase: staircase.phase(), rate: staircase.rate() };
                journal.record(policy.now, self.exit, event);
                None
            }
            Progress::Finished(found) => self.end_search(End::Finished(found), policy, journal),
        }
    }

    /// Cruises by the knee that a search has `found`.
    fn conclude(&mut self, found: Option<Knee>, policy: &EffectivePolicy, journal: &mut Journal) {
        if let Some(recovery) = &mut self.recovery {
            recovery.on_search_concluded();
        }
        let Some(mut knee) = found else {
            journal.record(policy.now, self.exit, EventKind::NoKnee);
            return;
        };
        // A search that was cut short below the known knee says nothing against it.
        let was_cut_short = knee.is_lower_bound() && knee.rate < policy.max_rate;
        if let Some(old) = self.knee()
            && was_cut_short
            && old.rate > knee.rate
        {
            knee = old;
        }
        self.set_knee(Some(knee));
        self.undo_cuts();
        let rate = self.ceiling(policy).unwrap_or(knee.rate);
        let event = EventKind::KneeFound { knee: knee.rate, lower_bound: knee.is_lower_bound(), rate };
        journal.record(policy.now, self.exit, event);
    }

    fn cut_until_under(&mut self, rate: Rate, policy: &EffectivePolicy) {
        let Some(ceiling) = self.ceiling(policy) else { return };
        let min_rate = policy.configured.min_rate;
        while self.aimd.rate(ceiling, min_rate) > rate.max(min_rate).times(TUNING.rate_tolerance) {
            self.aimd.cut(ceiling, min_rate);
        }
    }

    /// Whether pushback keeps it under the rate that its knee, or its start, would give it.
    pub fn is_slowed(&self) -> bool {
        self.is_cut()
            || self.staircase().is_some_and(|search| search.has_met_pushback() || search.trigger() == Trigger::Failures)
    }

    pub fn check_import(&self, knee: Knee, origin: Condition, policy: &EffectivePolicy) -> Result<(), NotTaken> {
        if self.knee().or(policy.pool_knee).is_some_and(|known| !is_later(knee.measured_at, known.measured_at)) {
            return Err(NotTaken::NotNewer);
        }
        if let Some(search) = self.staircase()
            && (search.trigger() == Trigger::Manual || self.is_slowed() && search.started_at() > knee.measured_at)
        {
            return Err(NotTaken::BeingMeasured);
        }
        if origin == Condition::Cut && policy.ceiling(Some(knee)) > self.ceiling(policy) {
            return Err(NotTaken::Cut);
        }
        Ok(())
    }

    /// The knee replaces any search. A cut stays, and a bucket that is on hold goes on at no more than its rate so far.
    pub fn import(&mut self, knee: Knee, policy: &EffectivePolicy, journal: &mut Journal) {
        let before = self.rate(policy);
        self.end_search(End::Invalidated, policy, journal);
        self.set_knee(Some(knee));
        if let Some(before) = before.filter(|_| self.hold.until() > policy.now) {
            self.slow_to(before, policy);
        }
    }

    pub fn max_in_flight(&self) -> Option<u16> {
        self.detectors.concurrency.limit().map(|limit| limit.try_into().unwrap_or(u16::MAX))
    }

    pub fn limit_in_flight(&mut self, limit: Option<u16>) {
        if let Some(limit) = limit {
            self.detectors.concurrency.limit_to(limit);
        }
    }
}
