//! All exits as one, for a site that counts them together.

use super::admit::total_limit;
use super::{Origin, lower};
use crate::answer::Answer;
use crate::bucket::{Bucket, End, Setback};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::knee::Basis;
use crate::pool_state::FEW;
use crate::recovery::Closure;
use crate::search::Start;
use crate::{EventKind, Moment, Outcome, Rate, RateMode, Report, Rules, Scope, Trigger};

/// One bucket that measures and holds for all exits. Their own only space their requests.
#[derive(Clone, Debug)]
pub(super) struct Shared {
    pub bucket: Bucket,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Why {
    Configured,
    /// By refusals, and the site has not answered since. It may yet turn out to be down.
    Suspected,
    Found,
    /// Only a hold, until the site answers again.
    Interrupted,
}

impl Origin {
    pub(super) fn shared(&self) -> Option<&Bucket> {
        self.shared.as_ref().map(|shared| &shared.bucket)
    }

    /// The bucket for all exits, unless it only sees them through an interruption.
    pub(super) fn shared_limit(&self) -> Option<&Bucket> {
        self.shared.as_ref().filter(|shared| shared.why != Why::Interrupted).map(|shared| &shared.bucket)
    }

    pub(super) fn shared_terms<'r>(&self, now: Moment, rules: &'r Rules) -> EffectivePolicy<'r> {
        let each = self.terms(now, rules);
        let all = each.ceiling(None).map(|rate| rate.times(rules.pool.len() as f64));
        let top = lower(all, total_limit(rules)).unwrap_or(Rate::MAX);
        let regime = match rules.policy.rate {
            _ if self.shared_limit().is_none() => Regime::HoldOnly,
            RateMode::Fixed(_) => Regime::Fixed(top),
            RateMode::Auto => Regime::Measured,
            RateMode::Unlimited => Regime::Unlimited,
        };
        EffectivePolicy { regime, max_rate: top, pool_knee: None, ..each }
    }

    pub(super) fn follow_scope(&mut self, now: Moment, rules: &Rules) {
        match (rules.policy.scope, self.shared.as_mut().map(|shared| &mut shared.why)) {
            _ if rules.pool.len() <= 1 => self.unshare(now, rules),
            (Scope::Origin, None | Some(Why::Interrupted)) => self.share(now, rules, Why::Configured),
            (Scope::Origin, Some(why)) => *why = Why::Configured,
            (Scope::Auto, Some(Why::Suspected | Why::Found)) | (_, Some(Why::Interrupted)) => {}
            _ => self.unshare(now, rules),
        }
    }

    pub(super) fn teach_shared(&mut self, now: Moment, rules: &Rules, answer: &Answer) {
        let terms = self.shared_terms(now, rules);
        let Some(Shared { bucket, why }) = self.shared.as_deref_mut() else { return };
        let lesson = bucket.on_answer(answer, &terms, &mut self.journal);
        if lesson.setback == Some(Setback::Repeated) {
            bucket.remeasure(&terms, &mut self.journal);
        }
        let met_no_limit = lesson.finished.is_some() && bucket.knee().is_some_and(|knee| knee.basis == Basis::MaxRate);
        let refuted = *why == Why::Suspected && matches!(lesson.closure, Some(Closure::Outage { .. }))
            || *why == Why::Found && met_no_limit;
        let over = refuted || *why == Why::Interrupted && lesson.closure.is_some();
        if *why == Why::Suspected && lesson.closure.is_some() {
            *why = Why::Found;
        }
        if let Some(view) = lesson.finished {
            self.conclude(now, rules, view);
        }
        if refuted {
            self.journal.record(now, None, EventKind::LimitNotShared);
        }
        if over {
            self.unshare(now, rules);
            self.refresh(now, rules);
        }
    }

    /// Makes the exits one, and holds them all for the answer that led to it.
    pub(super) fn share_after(&mut self, now: Moment, rules: &Rules, why: Why, report: &Report) {
        let (Outcome::Pushback(signal) | Outcome::Failure(signal) | Outcome::Denial(signal)) = report.outcome else {
            // Slow answers, which call for no hold.
            return self.share(now, rules, Why::Found);
        };
        self.share(now, rules, why);
        let terms = self.shared_terms(now, rules);
        if let Some(shared) = &mut self.shared {
            shared.bucket.back_off(signal, report.retry_after, &terms, &mut self.journal);
        }
    }

    pub(super) fn share(&mut self, now: Moment, rules: &Rules, why: Why) {
        let total = self.summary(now, rules).rate;
        let mut bucket = Bucket::shared_by(self.exits.seats().iter().map(|seat| &seat.bucket));
        self.shared().into_iter().for_each(|earlier| bucket.hold_mut().outlast(earlier.hold()));
        let terms = self.terms(now, rules);
        for seat in self.exits.seats_mut() {
            seat.bucket.defer_to_shared_bucket();
            if why != Why::Interrupted {
                seat.bucket.end_search(End::Invalidated, &terms, &mut self.journal);
                seat.bucket.undo_cuts();
            }
        }
        self.spread.iter_mut().for_each(|spread| spread.trial = None);
        if matches!(why, Why::Suspected | Why::Found) {
            self.journal.record(now, None, EventKind::LimitShared);
        }
        // If a few exits already meet the limit, it is the one that the lead met alone.
        let measured = why == Why::Configured || self.exits.open() <= FEW;
        if measured && why != Why::Interrupted {
            bucket.set_knee(self.pool_knee().or_else(|| self.exits.lead()?.bucket.knee()));
        }
        self.shared = Some(Box::new(Shared { bucket, why }));
        let terms = self.shared_terms(now, rules);
        if let (Some(shared), Some(total), Regime::Measured, false) = (&mut self.shared, total, terms.regime, measured)
        {
            let staircase = Start::Climb { trigger: Trigger::Failures, from: total.times(0.25) };
            shared.bucket.start_search(staircase, &terms, &mut self.journal);
        }
        self.refresh(now, rules);
    }

    /// Lets each exit go by its own bucket again, once any hold on all of them is over.
    pub(super) fn unshare(&mut self, now: Moment, rules: &Rules) {
        let Some(shared) = self.shared.take() else { return };
        let terms = self.terms(now, rules);
        if let Some(only) = rules.pool.first().filter(|_| rules.pool.len() == 1) {
            let position = self.exits.seat(only, &rules.pool, &terms);
            let bucket = &mut self.exits.seats_mut()[position].bucket;
            bucket.hold_mut().outlast(shared.bucket.hold());
            bucket.set_knee(shared.bucket.knee().or(bucket.knee()));
        } else if shared.bucket.hold().until() > now {
            self.hold_all_like(now, rules, &shared.bucket);
        }
        if let Some(spread) = &mut self.spread {
            spread.suspicion = Default::default();
            spread.ramp.restart(now);
        }
        // The refusals that seemed shared were chance, and so the lead's knee may be too.
        if let Some(lead) = self.exits.seats_mut().first_mut().filter(|_| shared.bucket.expects_random_refusals()) {
            lead.bucket.expect_random_refusals();
            self.schedule = self.schedule.overdue();
        }
    }

    /// Gives all exits the hold of `other`, unless theirs is longer.
    pub(super) fn hold_all_like(&mut self, now: Moment, rules: &Rules, other: &Bucket) {
        if self.shared.is_none() {
            self.share(now, rules, Why::Interrupted);
        }
        self.shared.iter_mut().for_each(|shared| shared.bucket.hold_mut().outlast(other.hold()));
    }
}
