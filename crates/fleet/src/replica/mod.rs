//! One origin on one instance: the only way in to its controller and its queue.

mod peers;

use std::time::Duration;

use pace::{
    ClockOffset, Departure, EventKind, Inherit, Moment, Origin, ProbeRefused, Rate, Report, RequestInfo, Rules, Wait,
};
use schema::Document;
use schema::message::Message;

use crate::effect::{Admission, Context, Effect, Urgency};
use crate::follower::is_adverse;
use crate::gate::{Claimant, Gate, Position, WaiterId};
use crate::member::{Member, Role};
use crate::order::Order;
use crate::pending::Sequence;
use crate::state::State;

/// Every change is made inside [`Self::update`].
pub struct Replica<W> {
    gate: Gate<W>,
    /// `None` outside a fleet, and for an origin that is only observed: that must never wait for Redis.
    member: Option<Box<Member>>,
    is_in_fleet: bool,
}

/// Reading, saving and restoring.
impl<W> Replica<W> {
    pub fn new(pacing: Origin, rules: Rules, is_in_fleet: bool) -> Self {
        let member = (is_in_fleet && !rules.policy.observe).then(|| Box::new(Member::new(rules.clone())));
        Self { gate: Gate::new(State { pacing, pause_serial: Some(0) }, rules), member, is_in_fleet }
    }

    pub fn restore(document: &Document, clock: ClockOffset, now: Moment, rules: Rules, is_in_fleet: bool) -> Self {
        let mut pacing = Origin::restore(&document.pacing, now, &rules, clock);
        pacing.restarted(now, &rules);
        let is_held = pacing.waits_until() > now;
        let mut replica = Self::new(pacing, rules, is_in_fleet);
        replica.gate.state.pause_serial = Some(document.pause_serial);
        if let Some(member) = &mut replica.member {
            if document.pause_is_pending {
                member.pending.add_order(&Order::Pause);
            }
            // The process may have ended before Redis heard of the refusal.
            if is_held {
                member.pending.add_adverse_report();
            }
        }
        replica
    }

    /// The caller fills in the rest of the document.
    pub fn save(&self, now: Moment, clock: ClockOffset) -> Document {
        let mut orders = self.member.iter().flat_map(|member| member.pending.orders());
        Document {
            pacing: self.pacing().save(now, self.rules(), clock),
            pause_serial: self.gate.state.pause_serial.unwrap_or(0),
            pause_is_pending: orders.any(|order| *order == Order::Pause),
            ..Document::default()
        }
    }

    /// True once after anything worth saving has changed.
    pub fn take_dirty(&mut self) -> bool {
        self.gate.state.pacing.take_dirty()
    }

    pub fn pacing(&self) -> &Origin {
        &self.gate.state.pacing
    }

    /// The rules in force. In a fleet the policy is the strictest of the instances'.
    pub fn rules(&self) -> &Rules {
        &self.gate.rules
    }

    /// The soonest that a new request could leave, counting those that wait here.
    pub fn forecast(&self, now: Moment, request: &RequestInfo) -> Wait {
        self.gate.queue.forecast(now, self.pacing(), self.rules(), request)
    }

    /// What the request would wait for if it were first in line.
    pub fn constraint(&self, now: Moment, request: &RequestInfo) -> Option<pace::Constraint> {
        let own = self.pacing().constraint(now, self.rules(), request);
        let is_full = matches!(self.role(), Some(Role::Following(follower)) if follower.is_full);
        if is_full && own.is_none_or(|own| own.wait.cause == pace::Cause::Pace) {
            return Some(pace::Constraint {
                wait: Wait { until: None, cause: pace::Cause::Concurrency },
                source: None,
            });
        }
        own
    }

    pub fn waiting_here(&self) -> usize {
        self.gate.waiting_here()
    }

    /// Requests in this instance's queue, which for a leader has the followers' too.
    pub fn queued(&self) -> usize {
        self.gate.queue.len()
    }

    /// Requests that wait in the whole fleet.
    pub fn waiting(&self) -> usize {
        let known = match self.role() {
            Some(Role::Following(follower)) => follower.queued,
            _ => self.gate.queue.len(),
        };
        known.max(self.waiting_here())
    }

    pub fn policies_differ(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.policies_differ)
    }

    /// False while it is not known who leads.
    pub fn has_role(&self) -> bool {
        !matches!(self.role(), Some(Role::Idle | Role::Claiming))
    }

    /// Whether this instance decides when the origin is probed.
    pub fn is_in_charge(&self) -> bool {
        matches!(self.role(), None | Some(Role::Leading(_)))
    }

    /// Whether the fleet depends on this replica's staying in memory.
    pub fn is_needed(&self) -> bool {
        self.member.as_ref().is_some_and(|member| !matches!(member.role, Role::Idle) || !member.pending.is_empty())
    }

    /// All that has become pending so far, for [`Self::is_confirmed`].
    pub fn last_pending(&self) -> Sequence {
        self.member.as_ref().map(|member| member.pending.last()).unwrap_or_default()
    }

    pub fn is_confirmed(&self, sequence: Sequence) -> bool {
        self.member.as_ref().is_none_or(|member| member.pending.is_confirmed(sequence))
    }

    fn role(&self) -> Option<&Role> {
        self.member.as_ref().map(|member| &member.role)
    }

    fn term(&self) -> u64 {
        self.member.as_ref().map_or(0, |member| member.term)
    }
}

/// Requests, orders and reloads.
impl<W> Replica<W> {
    /// Makes a change and does all that follows from it. Also returns when to call again, if any request waits.
    pub fn update<T>(
        &mut self,
        cx: &mut Context<W>,
        change: impl FnOnce(&mut Self, &mut Context<W>) -> T,
    ) -> (T, Option<Moment>) {
        if let Some(member) = &mut self.member {
            member.follow_link(&mut self.gate, cx);
        }
        let result = change(self, cx);
        let alarm = self.admit_waiters(cx);
        self.emit_events(cx);
        (result, alarm)
    }

    /// Admits a request that has nothing to wait for.
    pub fn try_admit(&mut self, request: &RequestInfo, cx: &mut Context<W>) -> Option<Admission> {
        if !self.gate.queue.is_empty() || !self.decides(cx) {
            return None;
        }
        let ticket = self.gate.state.pacing.admit(cx.now, &self.gate.rules, request).ok()?;
        self.note_activity(ticket.starts_long_interval(), cx);
        Some(Admission { ticket, term: self.term(), loan: None })
    }

    /// `handle` comes back in an [`Effect::Admit`].
    pub fn enqueue(&mut self, request: RequestInfo, handle: W, cx: &mut Context<W>) -> WaiterId {
        let id = self.gate.add_waiter(request, handle);
        match &mut self.member {
            Some(member) => member.place(id, &mut self.gate, cx),
            None => self.gate.enqueue(id),
        }
        id
    }

    pub fn cancel(&mut self, id: WaiterId, cx: &mut Context<W>) {
        let position = self.gate.remove_waiter(id).map(|waiter| waiter.position);
        if let (Some(Position::Asked(id)), Some(Role::Following(follower))) = (position, self.role_mut()) {
            follower.finish(id, cx);
        }
    }

    /// Drops the handles of all of this instance's waiting requests.
    pub fn cancel_all(&mut self, cx: &mut Context<W>) {
        for id in self.gate.waiter_ids() {
            self.cancel(id, cx);
        }
    }

    /// Call just before the request is written, and again for as long as it says to wait.
    pub fn depart(&mut self, admission: &mut Admission, cx: &mut Context<W>) -> Departure {
        if let Some(member) = &self.member {
            if admission.term != member.term {
                return Departure::Requeue;
            }
            if !member.may_send(cx) {
                return Departure::At(cx.now + WHILE_STALE);
            }
        }
        self.gate.state.pacing.depart(cx.now, &self.gate.rules, &mut admission.ticket)
    }

    /// Returns whether the origin took it as pushback, which for a 403 depends on what came before.
    pub fn report(&mut self, admission: &mut Admission, report: &Report, cx: &mut Context<W>) -> bool {
        if let Some(member) = &mut self.member {
            if is_adverse(report) {
                member.pending.add_adverse_report();
            }
            if let Role::Following(follower) = &mut member.role {
                let id = admission.loan.filter(|_| admission.term == member.term);
                let ticket = admission.ticket.save(ClockOffset::NONE);
                let message = Message::Report { id, ticket, report: Box::new(report.save()) };
                if is_adverse(report) {
                    follower.send_change(message, member.pending.last(), cx);
                } else {
                    cx.send(follower.leader, message);
                }
                // The copy takes only what could stop traffic, in case the leader never hears it.
                if !is_adverse(report) && !report.asks_to_wait() {
                    return false;
                }
            }
        }
        self.gate.state.pacing.report(cx.now, &self.gate.rules, &mut admission.ticket, report);
        self.note_activity(false, cx);
        self.emit_events(cx)
    }

    /// When a retry could leave, or `None` if the origin can afford none. It spends from the retry budget.
    pub fn claim_retry(&mut self, admission: &Admission, cx: &mut Context<W>) -> Option<Moment> {
        let at = self.gate.state.pacing.claim_retry(cx.now, &self.gate.rules, &admission.ticket)?;
        if let Some(Role::Following(follower)) = self.role()
            && follower.leader_reads_documents
            && admission.ticket.retry_is_charged()
        {
            cx.send(follower.leader, Message::Retry);
        }
        Some(at)
    }

    pub fn release(&mut self, admission: Admission, cx: &mut Context<W>) {
        let is_current = admission.term == self.term();
        match (admission.loan, self.role_mut()) {
            (None, _) => self.gate.state.pacing.release(cx.now, &self.gate.rules, admission.ticket),
            (Some(id), Some(Role::Following(follower))) if is_current => follower.finish(id, cx),
            // That leader has taken its loans back, or is gone.
            (Some(_), _) => {}
        }
    }

    /// Carries an order out here at once, and in the fleet as soon as there is a leader to tell.
    pub fn order(&mut self, order: &Order, cx: &mut Context<W>) -> Result<(), ProbeRefused> {
        self.gate.apply(order, cx)?;
        let Some(member) = &mut self.member else { return Ok(()) };
        member.pending.add_order(order);
        match &mut member.role {
            Role::Leading(leader) => leader.after_order(order, &mut self.gate, cx),
            Role::Following(follower) => {
                follower.send_change(Message::Order(order.to_message()), member.pending.last(), cx);
            }
            Role::Idle | Role::Claiming | Role::Apart => {}
        }
        Ok(())
    }

    /// Starts the first probe, or one that is due, without waiting for a request.
    pub fn start_due_probe(&mut self, cx: &mut Context<W>) {
        self.gate.state.pacing.tick(cx.now, &self.gate.rules);
    }

    pub fn limit_by_robots(&mut self, limit: Option<Rate>, cx: &mut Context<W>) {
        self.gate.limit_by_robots(limit, cx.now);
    }

    /// Takes over the holds and cuts of a name that the same site went by. `donor` must be under [`Self::rules`].
    pub fn inherit(&mut self, donor: &Origin, cx: &mut Context<W>) {
        self.gate.state.pacing.keep_commitments_of(cx.now, &self.gate.rules, donor, Inherit::WaitsAndCuts);
        let Some(member) = &mut self.member else { return };
        member.pending.add_adverse_report();
        match &mut member.role {
            Role::Leading(leader) => leader.request_publication(Urgency::AtOnce, cx),
            // A copy's state reaches the leader only in a Join.
            Role::Following(_) => member.drop_role(&mut self.gate, cx),
            Role::Idle | Role::Claiming | Role::Apart => {}
        }
    }

    /// Moves to the rules of a reload.
    pub fn set_rules(&mut self, rules: Rules, cx: &mut Context<W>) {
        self.gate.expire_robots_limit();
        self.gate.set_rules(rules.clone(), cx.now);
        let takes_part = self.is_in_fleet && !rules.policy.observe;
        match &mut self.member {
            Some(member) if takes_part => {
                let must_tell = member.own_rules.policy != rules.policy || member.policies_differ;
                member.own_rules = rules;
                match member.role {
                    // A policy reaches the leader only in a Join.
                    Role::Following(_) if must_tell => member.drop_role(&mut self.gate, cx),
                    _ => member.enforce_strictest(&mut self.gate, cx),
                }
            }
            Some(member) => {
                member.drop_role(&mut self.gate, cx);
                self.member = None;
                for id in self.gate.waiter_ids() {
                    self.gate.enqueue(id);
                }
            }
            None if takes_part => {
                self.gate.clear_positions();
                self.member = Some(Box::new(Member::new(rules)));
            }
            None => {}
        }
    }

    fn role_mut(&mut self) -> Option<&mut Role> {
        self.member.as_mut().map(|member| &mut member.role)
    }

    /// Whether this instance's own controller may let a request go now.
    fn decides(&self, cx: &Context<W>) -> bool {
        self.member.as_ref().is_none_or(|member| member.may_send(cx) && !matches!(member.role, Role::Following(_)))
    }

    /// Keeps Redis's copy of a leader's last slots up to date.
    fn note_activity(&mut self, is_urgent: bool, cx: &mut Context<W>) {
        if let Some(Role::Leading(leader)) = self.role_mut() {
            leader.request_publication(if is_urgent { Urgency::AtOnce } else { Urgency::WithNextBeat }, cx);
        }
    }

    fn admit_waiters(&mut self, cx: &mut Context<W>) -> Option<Moment> {
        if let Some(member) = &mut self.member
            && let Some(again) = member.seek_role(&mut self.gate, cx)
        {
            return Some(again);
        }
        if self.gate.queue.is_empty() {
            return None;
        }
        if !self.decides(cx) {
            return Some(cx.now + WHILE_STALE);
        }
        let (gate, mut admitted) = (&mut self.gate, Vec::new());
        let admit = |claimant, ticket| admitted.push((claimant, ticket));
        let alarm = gate.queue.admit_ready(cx.now, &mut gate.state.pacing, &gate.rules, admit);
        for (claimant, ticket) in admitted {
            self.note_activity(ticket.starts_long_interval(), cx);
            match (claimant, self.role_mut()) {
                (Claimant::Follower(to, id), Some(Role::Leading(leader))) => leader.lend(to, id, ticket, cx),
                (Claimant::Follower(..), _) => {}
                (Claimant::Local(id), _) => {
                    let admission = Admission { ticket, term: self.term(), loan: None };
                    cx.effects
                        .extend(self.gate.remove_waiter(id).map(|waiter| Effect::Admit(waiter.handle, admission)));
                }
            }
        }
        alarm
    }

    /// Returns whether one of the events was pushback.
    fn emit_events(&mut self, cx: &mut Context<W>) -> bool {
        let mut was_pushback = false;
        for event in self.gate.state.pacing.take_events() {
            was_pushback |= matches!(event.kind, EventKind::Pushback { .. });
            match self.role_mut() {
                Some(Role::Idle | Role::Claiming | Role::Following(_)) => continue,
                Some(Role::Leading(leader)) => leader.after_event(&event.kind, cx),
                Some(Role::Apart) | None => {}
            }
            cx.effects.push(Effect::Event(event));
        }
        was_pushback
    }
}

/// How often requests look whether a stale link is fresh again.
const WHILE_STALE: Duration = Duration::from_millis(20);
