//! Which bucket hears an answer, and when the exits come to share one or stop sharing it.

use std::time::Duration;

use super::totals::total_rate;
use super::{Context, Scopes, Shared, Sharing, has_routes};
use crate::answer::Answer;
use crate::bucket::{Bucket, End, Setback};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::exits::PoolFinding;
use crate::journal::Journal;
use crate::knee::Basis;
use crate::recovery::Closure;
use crate::routes::{Heard, Routes};
use crate::search::Start;
use crate::tuning::TUNING;
use crate::{EventKind, ExitId, Outcome, Scope, StaircaseView, Ticket, Trigger};

/// What an answer leaves for the origin to do, in this order.
#[derive(Debug, Default)]
pub(crate) struct Aftermath {
    /// The record of a search that has ended.
    pub finished: Option<Box<StaircaseView>>,
    /// The same for a route that someone has asked to probe.
    pub route_record: Option<Box<StaircaseView>>,
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    PoolWidened,
    RoutesChanged,
    SharingStarted,
    /// The site is answering again. Call [`Scopes::stop_sharing`].
    InterruptionOver,
    /// The limit is not shared after all. Call [`Scopes::stop_sharing`].
    SharingRefuted,
}

/// Whether the lead's knee can be relied on when the exits go by it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeadKnee {
    Stands,
    InDoubt,
}

impl Scopes {
    /// Gives the answer to a `ticket` to its route's bucket, to its exit's, or to both.
    pub fn on_routed_answer(
        &mut self,
        position: usize,
        ticket: &Ticket,
        answer: &Answer,
        cx: &Context,
        journal: &mut Journal,
    ) -> Aftermath {
        if has_routes(cx.rules) && matches!(answer.outcome, Outcome::Pushback(_)) {
            self.routes.get_or_insert_default();
        }
        let mut heard = Heard::default();
        if let Some((routes, bucket, policy)) = self.routes_with_bucket(position, cx) {
            heard = routes.on_answer(ticket, answer, bucket, &policy, journal);
        }
        let mut aftermath = match (heard.is_routes_own, ticket.request.is_asset) {
            (true, _) => Aftermath::default(),
            (false, true) => self.on_asset_answer(position, ticket, answer, cx, journal),
            (false, false) => self.on_answer(position, answer, cx, journal),
        };
        if let Some((routes, bucket, policy)) = self.routes_with_bucket(position, cx)
            && routes.after_answer(ticket, answer, aftermath.finished.is_some(), bucket, &policy, journal)
        {
            aftermath.change = aftermath.change.or(Some(Change::RoutesChanged));
        }
        Aftermath { route_record: heard.probe_record, ..aftermath }
    }

    /// Gives an answer that came through the exit at `position` to the bucket that it concerns.
    pub fn on_answer(&mut self, position: usize, answer: &Answer, cx: &Context, journal: &mut Journal) -> Aftermath {
        if self.shared.is_some() {
            return self.on_shared_answer(answer, cx, journal);
        }
        let policy = self.exit_policy(cx);
        let state = &mut self.exits.table.states_mut()[position];
        let exit = state.exit();
        let knee_before = state.bucket.knee();
        let reaction = state.bucket.on_answer(answer, &policy, journal);
        // The other exits go by this knee, so it is taken back for them too.
        if knee_before.is_some() && knee_before == policy.pool_knee && state.bucket.knee().is_none() {
            self.exits.drop_knees();
            self.refresh(cx, journal);
        }
        if reaction.finished.is_some() || answer.is_outside_pace() {
            return Aftermath { finished: reaction.finished, ..Aftermath::default() };
        }
        let finding = match reaction.setback {
            Some(setback) => self.exits.on_setback(exit, setback, &policy, journal),
            None => self.exits.on_answer(exit, answer, &cx.rules.pool, &policy, journal),
        };
        Aftermath { change: finding.map(|finding| self.act_on(finding, answer, cx, journal)), ..Aftermath::default() }
    }

    /// Obeys a Retry-After that came with a refusal which says nothing about the rate.
    pub fn obey(&mut self, position: usize, retry_after: Option<Duration>, cx: &Context, journal: &mut Journal) {
        if let Some((bucket, policy)) = self.shared_with_policy(cx) {
            return bucket.obey(retry_after, &policy, journal);
        }
        let policy = self.exit_policy(cx);
        self.exits.table.states_mut()[position].bucket.obey(retry_after, &policy, journal);
    }

    /// Gets ready for a block that the scraper saw, and returns the position of the exit to report it on. If it names
    /// no known exit, all exits are held together.
    pub fn prepare_feedback(&mut self, exit: Option<ExitId>, cx: &Context, journal: &mut Journal) -> Option<usize> {
        let pool = &cx.rules.pool;
        let named = exit.and_then(|exit| pool.get(exit));
        let exit = named.or_else(|| pool.get(self.exits.table.lead()?.exit())).or_else(|| pool.first())?;
        let position = self.exits.table.position_or_add(exit, pool, &self.exit_policy(cx));
        if named.is_none() && pool.len() > 1 && self.shared.is_none() && !cx.rules.policy.observe {
            self.start_sharing(Sharing::Interrupted, cx, journal);
        }
        Some(position)
    }

    /// Lets each exit go by its own bucket again, once any hold on all of them is over.
    pub fn stop_sharing(&mut self, cx: &Context, journal: &mut Journal) -> LeadKnee {
        let Some(shared) = self.shared.take() else { return LeadKnee::Stands };
        let pool = &cx.rules.pool;
        if pool.len() == 1
            && let Some(only) = pool.first()
        {
            let position = self.exits.table.position_or_add(only, pool, &self.exit_policy(cx));
            let bucket = &mut self.exits.table.states_mut()[position].bucket;
            bucket.hold_mut().outlast(shared.bucket.hold(), cx.now);
            bucket.set_knee(shared.bucket.knee().or(bucket.knee()));
        } else if shared.bucket.hold().until() > cx.now {
            self.hold_all_like(&shared.bucket, cx, journal);
        }
        self.exits.on_sharing_ended(cx.now);
        // The refusals that seemed shared were random, and so the lead's knee may rest on random ones too.
        if shared.bucket.expects_random_refusals()
            && let Some(lead) = self.exits.table.states_mut().first_mut()
        {
            lead.bucket.expect_random_refusals();
            return LeadKnee::InDoubt;
        }
        LeadKnee::Stands
    }

    pub(super) fn start_sharing(&mut self, reason: Sharing, cx: &Context, journal: &mut Journal) {
        let total_before = total_rate(self, cx);
        let mut bucket = Bucket::shared_by(self.exits.buckets());
        if let Some(earlier) = self.shared_bucket() {
            bucket.hold_mut().outlast(earlier.hold(), cx.now);
        }
        let policy = self.exit_policy(cx);
        for state in self.exits.table.states_mut() {
            state.bucket.defer_to_shared_bucket();
            // Under a shared limit, each exit's own refusals were about their total.
            if reason != Sharing::Interrupted {
                state.bucket.end_search(End::Invalidated, &policy, journal);
                state.bucket.undo_cuts();
            }
        }
        self.exits.on_sharing_started();
        if matches!(reason, Sharing::Suspected | Sharing::Found) {
            journal.record(cx.now, None, EventKind::LimitShared);
        }
        // If a few exits already meet the limit, it is the one that the lead met alone.
        let has_lead_met_it = reason == Sharing::Configured || self.exits.table.in_use() <= TUNING.few_exits;
        if has_lead_met_it && reason != Sharing::Interrupted {
            bucket.set_knee(self.exits.pool_knee().or_else(|| self.exits.lead_knee()));
        }
        self.shared = Some(Box::new(Shared { bucket, reason }));
        if !has_lead_met_it
            && let Some(total) = total_before
            && let Some((bucket, policy)) = self.shared_with_policy(cx)
            && policy.regime == Regime::Measured
        {
            let start = Start::Climb { trigger: Trigger::Failures, from: total.times(TUNING.shared_start_share) };
            bucket.start_search(start, &policy, journal);
        }
        self.refresh(cx, journal);
    }

    pub(super) fn follow_configured_scope(&mut self, cx: &Context, journal: &mut Journal) -> LeadKnee {
        if cx.rules.pool.len() <= 1 {
            return self.stop_sharing(cx, journal);
        }
        match (cx.rules.policy.scope, self.shared.as_mut().map(|shared| &mut shared.reason)) {
            (Scope::Origin, None | Some(Sharing::Interrupted)) => self.start_sharing(Sharing::Configured, cx, journal),
            (Scope::Origin, Some(reason)) => *reason = Sharing::Configured,
            (Scope::Auto, Some(Sharing::Suspected | Sharing::Found)) | (_, Some(Sharing::Interrupted)) => {}
            _ => return self.stop_sharing(cx, journal),
        }
        LeadKnee::Stands
    }

    /// Gives all exits the hold of `other`, unless theirs is longer.
    pub(super) fn hold_all_like(&mut self, other: &Bucket, cx: &Context, journal: &mut Journal) {
        if self.shared.is_none() {
            self.start_sharing(Sharing::Interrupted, cx, journal);
        }
        if let Some(shared) = &mut self.shared {
            shared.bucket.hold_mut().outlast(other.hold(), cx.now);
        }
    }

    pub(super) fn shared_with_policy<'r>(
        &mut self,
        cx: &Context<'r, '_>,
    ) -> Option<(&mut Bucket, EffectivePolicy<'r>)> {
        self.shared.as_ref()?;
        let policy = self.shared_policy(cx);
        Some((&mut self.shared.as_mut()?.bucket, policy))
    }

    fn routes_with_bucket<'r>(
        &mut self,
        position: usize,
        cx: &Context<'r, '_>,
    ) -> Option<(&mut Routes, &mut Bucket, EffectivePolicy<'r>)> {
        self.routes.as_ref()?;
        let policy = self.exit_policy(cx);
        Some((self.routes.as_mut()?, &mut self.exits.table.states_mut()[position].bucket, policy))
    }

    fn on_asset_answer(
        &mut self,
        position: usize,
        ticket: &Ticket,
        answer: &Answer,
        cx: &Context,
        journal: &mut Journal,
    ) -> Aftermath {
        let hold =
            |scopes: &Self| *scopes.shared_bucket().unwrap_or(&scopes.exits.table.states()[position].bucket).hold();
        let (before, mut answer) = (hold(self), *answer);
        if ticket.is_quick {
            answer.outcome = self.assets.get_or_insert_default().weigh(&answer);
        }
        let aftermath = self.on_answer(position, &answer, cx, journal);
        let (after, policy) = (hold(self), self.exit_policy(cx));
        let is_refused = match answer.outcome {
            Outcome::Pushback(_) => true,
            Outcome::Failure(_) | Outcome::Denial(_) => after.until() > before.until(),
            _ => false,
        };
        if is_refused && let Some(assets) = &mut self.assets {
            assets.on_refusal(&ticket.request, &policy, journal);
            if ticket.is_quick && assets.was_open_after(&before) && assets.are_quick(&policy) {
                assets.on_closure(ticket.request.url, after.until().since(cx.now), &policy, journal);
            }
        }
        aftermath
    }

    fn on_shared_answer(&mut self, answer: &Answer, cx: &Context, journal: &mut Journal) -> Aftermath {
        let policy = self.shared_policy(cx);
        let Some(Shared { bucket, reason }) = self.shared.as_deref_mut() else { return Aftermath::default() };
        let reaction = bucket.on_answer(answer, &policy, journal);
        if reaction.setback == Some(Setback::Repeated) {
            bucket.remeasure(&policy, journal);
        }
        let met_no_limit =
            reaction.finished.is_some() && bucket.knee().is_some_and(|knee| knee.basis == Basis::MaxRate);
        let change = match (*reason, reaction.closure) {
            (Sharing::Interrupted, Some(_)) => Some(Change::InterruptionOver),
            (Sharing::Suspected, Some(Closure::Outage { .. })) => Some(Change::SharingRefuted),
            (Sharing::Suspected, Some(_)) => {
                *reason = Sharing::Found;
                None
            }
            (Sharing::Found, _) if met_no_limit => Some(Change::SharingRefuted),
            _ => None,
        };
        Aftermath { finished: reaction.finished, route_record: None, change }
    }

    /// Where the `answer` behind a finding was a refusal or a failure, all exits are held for it.
    fn act_on(&mut self, finding: PoolFinding, answer: &Answer, cx: &Context, journal: &mut Journal) -> Change {
        let signal = match answer.outcome {
            Outcome::Pushback(signal) | Outcome::Failure(signal) | Outcome::Denial(signal) => Some(signal),
            _ => None,
        };
        let reason = match finding {
            PoolFinding::Widened => return Change::PoolWidened,
            PoolFinding::Outage => Sharing::Interrupted,
            PoolFinding::PushbackOnMany if signal.is_some() => Sharing::Suspected,
            // Slow answers show that the site is up.
            PoolFinding::PushbackOnMany | PoolFinding::CleanOnlyAlone => Sharing::Found,
        };
        self.start_sharing(reason, cx, journal);
        if let Some(signal) = signal
            && let Some((bucket, policy)) = self.shared_with_policy(cx)
        {
            bucket.back_off(signal, answer.retry_after, &policy, journal);
        }
        Change::SharingStarted
    }
}
