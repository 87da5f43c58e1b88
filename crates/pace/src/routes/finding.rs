//! When a route gets a bucket of its own, and when it loses it.

use super::scope::{Progress, RouteScope, Trial};
use super::watch::Watch;
use super::{MAX_ROUTES, Routes, is_subject};
use crate::answer::Answer;
use crate::bucket::{Bucket, End};
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::knee::Knee;
use crate::search::{Staircase, Start};
use crate::tuning::TUNING;
use crate::{EventKind, Moment, Outcome, RequestKind, Route, StaircaseView, Ticket, Trigger};

#[derive(Debug, Default)]
pub(crate) struct Heard {
    /// The origin's bucket is not to hear the answer.
    pub is_routes_own: bool,
    /// Set if it has ended a probe that someone asked for.
    pub probe_record: Option<Box<StaircaseView>>,
}

impl Routes {
    /// Gives an answer to its route's bucket, if it has one.
    pub fn on_answer(
        &mut self,
        ticket: &Ticket,
        answer: &Answer,
        origin: &mut Bucket,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Heard {
        let mut heard = Heard::default();
        let Some((slot, scope)) = ticket.route.zip(self.scope_mut(&ticket.request, policy)) else { return heard };
        if matches!(answer.outcome, Outcome::Clean | Outcome::Doubtful | Outcome::Pushback(_)) {
            heard.probe_record = scope.on_answer(answer, slot, &policy.for_route(), journal);
        }
        heard.is_routes_own = matches!(answer.outcome, Outcome::Pushback(_));
        if !heard.is_routes_own {
            return heard;
        }
        if let Some(trial) = scope.trial {
            origin.obey(answer.retry_after, policy, journal);
            // Once the others have been refused as well, it says nothing for the route.
            if !origin.staircase().is_some_and(Staircase::has_failed_a_stage) && answer.kind == RequestKind::First {
                scope.evidence.add(trial.share);
            }
        }
        heard
    }

    /// Weighs an answer that the origin's bucket has heard. Returns whether a route has come or gone.
    pub fn after_answer(
        &mut self,
        ticket: &Ticket,
        answer: &Answer,
        has_search_ended: bool,
        origin: &mut Bucket,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> bool {
        if ticket.route.is_none() && !ticket.is_quick {
            // A probe's URL was chosen to stand for the whole origin.
            let is_own = is_subject(&ticket.request, policy) && answer.kind != RequestKind::Probe;
            let route = if is_own { ticket.request.template } else { Route::default() };
            self.watch.on_answer(route, answer, policy);
        }
        if has_search_ended {
            // The prober has yet to take in its record, so what follows waits for the next answer.
            self.watch.on_search_ended();
            return false;
        }
        if !policy.may_search() || self.probed().is_some() {
            return false;
        }
        if self.watch.has_suspect_receded() {
            origin.climb_again(policy, journal);
        }
        self.end_trial(origin, policy, journal)
            || self.drop_unlimited(journal, policy.now)
            || self.narrow_on_proof(answer, origin, policy, journal)
            || self.begin_trial(origin, policy, journal)
    }

    /// The refusals have fallen on one route far more often than its share explains.
    fn narrow_on_proof(
        &mut self,
        answer: &Answer,
        origin: &mut Bucket,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> bool {
        if !matches!(answer.outcome, Outcome::Pushback(_)) || self.scopes.len() >= MAX_ROUTES {
            return false;
        }
        let Some(refused_at) = answer.rate else { return false };
        let Some(suspect) = self.watch.suspect.take_if(|suspect| suspect.evidence.is_proof()) else { return false };
        let mut scope = RouteScope::new(&suspect, origin);
        scope.bucket.hold_mut().outlast(origin.hold(), policy.now);
        scope.search_from(refused_at.times(f64::from(suspect.share()) * TUNING.restart_share), policy, journal);
        journal.record_about(policy.now, scope.route, EventKind::RouteLimited { is_on_trial: false });
        origin.retract(suspect.since, policy, journal);
        self.watch = Watch::default();
        self.scopes.push(scope);
        true
    }

    /// The origin's knee rests on one route's refusals, and much of the traffic goes elsewhere.
    fn begin_trial(&mut self, origin: &mut Bucket, policy: &EffectivePolicy, journal: &mut Journal) -> bool {
        let (Some(suspect), Some(share_at_knee)) = (&self.watch.suspect, self.watch.share_at_knee) else {
            return false;
        };
        let Some(knee) = origin.knee().filter(|knee| !knee.is_lower_bound()) else { return false };
        let share = suspect.share();
        let has_room = self.scopes.len() < MAX_ROUTES && knee.rate.times(TUNING.distinct_knee_ratio) <= policy.max_rate;
        let is_calm = origin.staircase().is_none() && origin.hold().ready_at() <= policy.now;
        if Some(share) > self.watch.trial_share()
            || !has_room
            || !is_calm
            || self.scopes.iter().any(|scope| scope.trial.is_some())
        {
            return false;
        }
        let mut scope = RouteScope::new(suspect, origin);
        scope.trial = Some(Trial { since: policy.now, knee, share, answers: 0 });
        let own = knee.rate.times(share_at_knee.into());
        scope.bucket.set_knee(Some(Knee {
            rate: own,
            allowance: (knee.allowance as f32 * share_at_knee) as u32,
            ..knee
        }));
        journal.record_about(policy.now, scope.route, EventKind::RouteLimited { is_on_trial: true });
        if share_at_knee < TUNING.route_exact_share {
            scope.search_from(own.times(policy.configured.margin), policy, journal);
        }
        origin.start_search(Start::Climb { trigger: Trigger::Failures, from: knee.rate }, policy, journal);
        self.scopes.push(scope);
        true
    }

    fn end_trial(&mut self, origin: &mut Bucket, policy: &EffectivePolicy, journal: &mut Journal) -> bool {
        let on_trial = self.scopes.iter_mut().enumerate().find_map(|(at, scope)| Some((at, scope.trial?, scope)));
        let Some((position, trial, scope)) = on_trial else { return false };
        scope.trial = Some(Trial { answers: trial.answers.saturating_add(1), ..trial });
        let is_measuring = origin.staircase().is_some();
        let gain = origin.knee().filter(|_| !is_measuring).map(|knee| (trial.knee.rate, knee.rate));
        let has_gained = gain.is_some_and(|(before, after)| after >= before.times(TUNING.distinct_knee_ratio));
        let progress = if is_measuring { trial.progress(origin, policy) } else { Progress::Ended };
        let is_proved = match progress {
            Progress::Running => scope.evidence.is_proof(),
            Progress::Stalled => scope.evidence.chance <= TUNING.route_likely_chance,
            Progress::Outran => true,
            Progress::Ended => has_gained,
        };
        if is_proved {
            scope.trial = None;
            scope.gain = gain;
            journal.record_about(policy.now, scope.route, EventKind::RouteLimited { is_on_trial: false });
            self.watch.suspect.take_if(|suspect| suspect.route() == scope.route);
            return true;
        }
        if progress == Progress::Running {
            return false;
        }
        let scope = self.scopes.remove(position);
        origin.end_search(End::Invalidated, policy, journal);
        if origin.knee().is_none_or(|knee| knee.rate > trial.knee.rate) {
            origin.set_knee(Some(trial.knee));
        }
        origin.hold_mut().outlast(scope.bucket.hold(), policy.now);
        self.watch.tried_at_share = Some(trial.share);
        journal.record_about(policy.now, scope.route, EventKind::RouteNotLimited);
        true
    }

    /// A route whose own search has met no limit needs no bucket.
    fn drop_unlimited(&mut self, journal: &mut Journal, now: Moment) -> bool {
        let is_unlimited = |scope: &RouteScope| scope.trial.is_none() && !scope.bucket.has_met_pushback();
        let Some(position) =
            self.scopes.iter().position(|scope| is_unlimited(scope) && scope.bucket.hold().until() <= now)
        else {
            return false;
        };
        journal.record_about(now, self.scopes.remove(position).route, EventKind::RouteNotLimited);
        true
    }
}
