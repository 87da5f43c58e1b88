//! The life of a request: admit, depart, report, release.

use std::time::Duration;

use super::{Origin, forecast};
use crate::answer::Answer;
use crate::bucket::Bucket;
use crate::detect::Blame;
use crate::limit::{QuotaChange, Quotas};
use crate::scope::{Aftermath, Change, Context, LeadKnee};
use crate::ticket::RetryCost;
use crate::tuning::TUNING;
use crate::wait::{Blocked, Unblocked};
use crate::{
    Cause, Constraint, Departure, EventKind, ExitId, Moment, Outcome, Report, RequestInfo, RequestKind, Rules, Scope,
    Signal, Ticket, Wait,
};

impl Origin {
    /// Picks an exit and takes a slot, or says what to wait for.
    pub fn admit(&mut self, now: Moment, rules: &Rules, request: &RequestInfo) -> Result<Ticket, Wait> {
        self.try_admit(now, rules, request).map_err(|blocked| blocked.wait)
    }

    /// What [`Self::admit`] would make the request wait for.
    pub fn constraint(&self, now: Moment, rules: &Rules, request: &RequestInfo) -> Option<Constraint> {
        if self.paused {
            return Some(Blocked::pending(Cause::Paused).into());
        }
        let cx = Context { now, rules, limits: &self.limits };
        self.scopes.route(request, &self.scopes.exit_policy(&cx), &cx).err().map(Into::into)
    }

    /// Call just before the request is written, and again for as long as it says to wait.
    pub fn depart(&mut self, now: Moment, rules: &Rules, ticket: &mut Ticket) -> Departure {
        ticket.follow_rename(&rules.pool);
        let Some(position) = self.scopes.exits.table.position(ticket.exit) else { return Departure::Now };
        if self.paused {
            return Departure::Requeue;
        }
        if rules.policy.observe {
            return Departure::Now;
        }
        let cx = Context { now, rules, limits: &self.limits };
        let policy = self.scopes.exit_policy(&cx);
        if self.scopes.is_held(position, ticket, &policy) || self.limits.was_quota_refused_after(ticket.sent) {
            return Departure::Requeue;
        }
        let total_pace =
            if ticket.request.kind == RequestKind::Robots { None } else { self.scopes.total_pace(&policy, &cx) };
        let writable_at =
            self.scopes.writable_at(position, ticket, &policy, &cx).max(self.limits.writable_at(total_pace));
        if writable_at > now {
            return Departure::At(writable_at);
        }
        self.scopes.write(position, ticket, &policy, &cx);
        self.limits.write(now, total_pace);
        Departure::Now
    }

    /// Call at most once for a ticket, when its answer has been classified.
    pub fn report(&mut self, now: Moment, rules: &Rules, ticket: &mut Ticket, report: &Report) {
        ticket.follow_rename(&rules.pool);
        self.unblocked.add(ticket.exit);
        if rules.policy.observe {
            if let Outcome::Pushback(signal) = report.outcome {
                self.journal.record(now, Some(ticket.exit), EventKind::Pushback { signal });
            }
        } else if let Some(position) = self.scopes.exits.table.position(ticket.exit) {
            ticket.retry = self.learn(now, rules, position, ticket, report);
            self.scopes.stop_waiting_for(ticket, &Context { now, rules, limits: &self.limits });
        }
        self.scopes.fill_totals(&Context { now, rules, limits: &self.limits }, &mut self.journal);
    }

    /// Call when the body has ended or the attempt is dropped.
    pub fn release(&mut self, now: Moment, rules: &Rules, mut ticket: Ticket) {
        ticket.follow_rename(&rules.pool);
        self.scopes.release(&ticket, &Context { now, rules, limits: &self.limits });
        self.unblocked.add(ticket.exit);
    }

    /// The earliest that a retry could leave on the same exit, or `None` if there should be none. It spends from the
    /// retry budget, so call it once.
    pub fn claim_retry(&mut self, now: Moment, rules: &Rules, ticket: &Ticket) -> Option<Moment> {
        let not_before = match ticket.retry {
            RetryCost::Pointless => return None,
            RetryCost::Charged { .. } if !self.retry_budget.has_credit() => return None,
            RetryCost::Charged { not_before } => {
                self.retry_budget.charge();
                not_before
            }
            RetryCost::AfterHold => now,
        };
        let retry = RequestInfo { exit: Some(ticket.exit), kind: RequestKind::Retry, ..ticket.request };
        Some(forecast(self, now, rules, &retry, |_| 0).until.unwrap_or(now).max(not_before).max(now))
    }

    /// Spends one retry that a copy of this origin has granted.
    pub fn charge_retry(&mut self) {
        self.retry_budget.charge();
    }

    /// The scraper saw a block that we could not. Without an `exit` it counts for all of them.
    pub fn feedback(&mut self, now: Moment, rules: &Rules, exit: Option<ExitId>, retry_after: Option<Duration>) {
        let cx = Context { now, rules, limits: &self.limits };
        let Some(position) = self.scopes.prepare_feedback(exit, &cx, &mut self.journal) else { return };
        if rules.policy.observe {
            let exit = self.scopes.exits.table.states()[position].exit();
            self.journal.record(now, Some(exit), EventKind::Pushback { signal: Signal::Feedback });
        } else {
            let aftermath =
                self.scopes.on_answer(position, &Answer::from_scraper(now, retry_after), &cx, &mut self.journal);
            self.deal_with(aftermath, now, rules);
        }
        self.refresh(now, rules);
    }

    pub(crate) fn try_admit(&mut self, now: Moment, rules: &Rules, request: &RequestInfo) -> Result<Ticket, Blocked> {
        if self.paused {
            return Err(Blocked::pending(Cause::Paused));
        }
        self.prepare_for(now, rules, request);
        let cx = Context { now, rules, limits: &self.limits };
        let policy = self.scopes.exit_policy(&cx);
        self.scopes.exits.table.update_index(request, &rules.pool, &policy);
        let exit = match self.scopes.route(request, &policy, &cx) {
            Ok(exit) => rules.pool.get(exit).ok_or(Blocked::pending(Cause::NoExit))?,
            Err(blocked) => {
                if blocked.wait.cause == Cause::Pace {
                    self.scopes.exits.on_wait_for_pace();
                }
                return Err(blocked);
            }
        };
        let position = self.scopes.exits.table.position_or_add(exit, &rules.pool, &policy);
        let mut ticket = self.scopes.take(position, request, &policy, &cx);
        if rules.policy.observe {
            return Ok(ticket);
        }
        let total_pace = self.scopes.total_pace(&policy, &cx);
        self.limits.take(&mut ticket, total_pace, &policy);
        if let Some(quotas) = self.limits.quotas_mut()
            && request.kind != RequestKind::Robots
            && (rules.policy.scope != Scope::Exit || self.scopes.exits.table.states()[position].quotas.is_none())
        {
            quotas.charge(&mut ticket, &policy);
        }
        if request.kind == RequestKind::First {
            self.retry_budget.on_first_attempt();
        }
        self.journal.dirty |= ticket.starts_long_interval;
        Ok(ticket)
    }

    /// Puts a refusal down to the narrowest thing that explains it: a spent quota, its URL, or else a bucket's rate.
    /// Returns what that means for a retry.
    fn learn(&mut self, now: Moment, rules: &Rules, position: usize, ticket: &Ticket, report: &Report) -> RetryCost {
        self.refusals.note_outcome(&ticket.request, report.outcome, || self.scopes.buckets().any(Bucket::has_answered));

        let spent_until = self.update_quotas(now, rules, position, ticket, report);
        if let (Outcome::Pushback(signal), Some(reset)) = (report.outcome, spent_until)
            && reset >= now + TUNING.quota_min_wait
        {
            self.limits.on_quota_refusal(now);
            let owner = (rules.policy.scope == Scope::Exit).then_some(ticket.exit);
            self.journal.record(now, Some(ticket.exit), EventKind::Pushback { signal });
            self.journal.record(now, owner, EventKind::QuotaSpent { resets_in: reset.since(now) });
            return RetryCost::AfterHold;
        }

        // A route's bucket keeps its refusals from the rest already.
        let blame =
            if ticket.route.is_some() { Blame::Rate } else { self.refusals.blame(&ticket.request, report.outcome) };
        if let (Outcome::Pushback(signal), Blame::NewUrl | Blame::KnownUrl) = (report.outcome, blame) {
            self.journal.record(now, Some(ticket.exit), EventKind::Pushback { signal });
            if blame == Blame::NewUrl {
                self.journal.record(now, None, EventKind::UrlAlwaysRefused);
            }
            let cx = Context { now, rules, limits: &self.limits };
            self.scopes.obey(position, report.retry_after, &cx, &mut self.journal);
            return RetryCost::Pointless;
        }

        let (cx, answer) = (Context { now, rules, limits: &self.limits }, Answer::new(ticket, report));
        let aftermath = self.scopes.on_routed_answer(position, ticket, &answer, &cx, &mut self.journal);
        self.deal_with(aftermath, now, rules);
        match (report.outcome, report.retry_after) {
            (Outcome::Pushback(_), _) => RetryCost::AfterHold,
            (_, Some(span)) => RetryCost::Charged { not_before: now + span.min(rules.policy.max_hold) },
            (_, None) => RetryCost::Charged { not_before: now },
        }
    }

    /// Takes in the quotas that an answer announces. Returns their reset if it says that nothing remains.
    fn update_quotas(
        &mut self,
        now: Moment,
        rules: &Rules,
        position: usize,
        ticket: &Ticket,
        report: &Report,
    ) -> Option<Moment> {
        if ticket.request.kind == RequestKind::Robots {
            return None;
        }
        // An answer without any is still news to quotas that are known: its route may have none.
        let shows_quota = !report.quotas.is_empty();
        let is_configured_per_exit = rules.policy.scope == Scope::Exit;
        let mut change = QuotaChange { is_per_exit: is_configured_per_exit, ..QuotaChange::default() };
        if !is_configured_per_exit && (shows_quota || self.limits.quotas().is_some()) {
            let in_flight = self.scopes.in_flight().saturating_sub(1);
            change = self.limits.quotas_or_new().update(now, ticket, report, in_flight, &rules.policy);
            self.journal.dirty |= change.worth_saving;
        }
        if let Some((exit, held)) = change.handover.take()
            && let Some(state) = self.scopes.exits.table.get_mut(exit)
        {
            match &mut state.quotas {
                Some(quotas) => quotas.keep_spent_of(&held, now),
                None => state.quotas = Some(Box::new(held)),
            }
        }

        let state = &mut self.scopes.exits.table.states_mut()[position];
        if shows_quota && change.is_per_exit && state.quotas.is_none() {
            state.quotas = Some(Box::new(if is_configured_per_exit { Quotas::default() } else { Quotas::partial() }));
        }
        let Some(quotas) = &mut state.quotas else { return change.spent_until };
        if shows_quota && !change.is_per_exit {
            quotas.release_route(&ticket.request);
            return change.spent_until;
        }
        let own = quotas.update(now, ticket, report, state.in_flight.saturating_sub(1), &rules.policy);
        self.journal.dirty |= own.worth_saving;
        own.spent_until
    }

    fn deal_with(&mut self, aftermath: Aftermath, now: Moment, rules: &Rules) {
        if let Some(record) = aftermath.finished {
            self.on_search_ended(now, rules, record);
        }
        if let Some(record) = aftermath.route_record {
            self.on_route_probe_ended(now, rules, record);
        }
        match aftermath.change {
            None => {}
            Some(Change::PoolWidened) => self.unblocked = Unblocked::All,
            Some(Change::SharingStarted | Change::RoutesChanged) => self.refresh(now, rules),
            Some(Change::InterruptionOver) => self.stop_sharing(now, rules),
            Some(Change::SharingRefuted) => {
                self.journal.record(now, None, EventKind::LimitNotShared);
                self.stop_sharing(now, rules);
            }
        }
    }

    fn stop_sharing(&mut self, now: Moment, rules: &Rules) {
        let lead_knee = self.scopes.stop_sharing(&Context { now, rules, limits: &self.limits }, &mut self.journal);
        if lead_knee == LeadKnee::InDoubt {
            self.prober.make_due();
        }
        self.refresh(now, rules);
    }
}
