//! An instance's role in pacing one origin, and how that changes.

use std::sync::Arc;

use pace::{ClockOffset, Moment, Policy, Rules};
use schema::message::{Join, LeaderState, Message};

use crate::effect::{Context, Effect, InstanceId, Mode, Urgency};
use crate::follower::Follower;
use crate::gate::{Gate, WaiterId};
use crate::leader::Leader;
use crate::order::Order;
use crate::pending::Pending;
use crate::state::State;
use crate::wire::Stored;

pub(crate) struct Member {
    pub role: Role,
    /// Counts roles, so that a ticket or an answer from an earlier one is recognised.
    pub term: u64,
    pub pending: Pending,
    /// As configured here.
    pub own_rules: Rules,
    pub policies_differ: bool,
    /// A role is to be sought although no request waits.
    pub wants_role: bool,
    /// A leader gives up its role with its next save, and seeks none for what is pending until that is answered.
    pub is_retiring: bool,
    /// The link's epoch when it was last looked at.
    epoch: Option<u64>,
    last_ask: u64,
}

pub(crate) enum Role {
    /// No request needs the origin, or Redis cannot be asked yet.
    Idle,
    /// Redis has been asked who leads.
    Claiming,
    Leading(Leader),
    Following(Follower),
    /// Running its own copy at its share.
    Apart,
}

impl Member {
    pub fn new(own_rules: Rules) -> Self {
        Self {
            role: Role::Idle,
            term: 1,
            pending: Pending::default(),
            own_rules,
            policies_differ: false,
            wants_role: false,
            is_retiring: false,
            epoch: None,
            last_ask: 0,
        }
    }

    /// Whether requests may leave now under the current role.
    pub fn may_send<W>(&self, cx: &Context<W>) -> bool {
        match (&self.role, cx.link.mode) {
            (Role::Leading(_) | Role::Following(_), Mode::Shared { fresh_until }) => cx.now < fresh_until,
            (Role::Apart, Mode::Apart { .. }) => true,
            _ => false,
        }
    }

    /// Drops a role that was taken under another link.
    pub fn follow_link<W>(&mut self, gate: &mut Gate<W>, cx: &mut Context<W>) {
        if self.epoch.replace(cx.link.epoch) == Some(cx.link.epoch) {
            return;
        }
        self.drop_role(gate, cx);
        // Redis may have come back empty, and an instance that never knew of these could lead next.
        let pacing = &gate.state.pacing;
        self.wants_role |= pacing.is_paused() || pacing.waits_until() > cx.now;
    }

    /// Takes or asks for a role if one is needed. Returns when to try again, if that depends on time.
    pub fn seek_role<W>(&mut self, gate: &mut Gate<W>, cx: &mut Context<W>) -> Option<Moment> {
        let is_needed = self.wants_role || gate.waiting_here() > 0 || !self.pending.is_empty() && !self.is_retiring;
        if !matches!(self.role, Role::Idle) || !is_needed {
            return None;
        }
        match cx.link.mode {
            Mode::Shared { .. } => {
                self.role = Role::Claiming;
                cx.effects.push(Effect::Claim { term: self.term });
            }
            Mode::Apart { from, .. } if cx.now < from => return Some(from),
            Mode::Apart { share, .. } => {
                gate.state.pacing.set_share(cx.now, &gate.rules, Some(share));
                self.take_role(Role::Apart, gate, cx);
            }
        }
        None
    }

    /// Takes the role that Redis gave: following `leader`, or else leading.
    pub fn on_claim<W>(
        &mut self,
        leader: Option<InstanceId>,
        stored: &Stored,
        gate: &mut Gate<W>,
        cx: &mut Context<W>,
    ) {
        let known = leader.map(|_| gate.state.encode(cx.now, &gate.rules));
        let was_stored = self.adopt_stored(stored, gate, cx);
        if let (Some(leader), Some(Ok(known))) = (leader, known) {
            let mut follower = Follower::new(leader);
            let join = Join {
                policy: self.own_rules.policy.save(),
                known: known.format1,
                document: Some(known.document),
                has_pending_pushback: self.pending.has_adverse_report(),
                term: Some(self.term),
            };
            // Only the last of these messages confirms anything, since the leader may save between two of them.
            let mut messages = vec![Message::Join(Box::new(join))];
            messages.extend(self.pending.orders().map(|order| Message::Order(order.to_message())));
            let last = messages.len() - 1;
            for (position, message) in messages.into_iter().enumerate() {
                let covered = if position == last { self.pending.last() } else { Default::default() };
                follower.send_change(message, covered, cx);
            }
            self.take_role(Role::Following(follower), gate, cx);
        } else if leader.is_none() {
            if was_stored {
                gate.state.pacing.restarted(cx.now, &gate.rules);
            }
            let mut leader = Leader::new(!was_stored);
            for order in self.pending.orders() {
                leader.after_order(order, gate, cx);
            }
            if !self.pending.is_empty() || self.wants_role {
                leader.request_publication(Urgency::AtOnce, cx);
            }
            self.take_role(Role::Leading(leader), gate, cx);
            self.enforce_strictest(gate, cx);
        }
    }

    pub fn drop_role<W>(&mut self, gate: &mut Gate<W>, cx: &mut Context<W>) {
        self.is_retiring = false;
        match std::mem::replace(&mut self.role, Role::Idle) {
            Role::Idle => return,
            Role::Claiming => {}
            Role::Leading(leader) => leader.dismiss_all(gate, cx),
            Role::Following(follower) => cx.send(follower.leader, Message::Leave),
            Role::Apart => gate.state.pacing.set_share(cx.now, &gate.rules, None),
        }
        self.term += 1;
        gate.clear_positions();
        cx.effects.push(Effect::Progress);
    }

    /// Puts a waiting request where the current role has it wait.
    pub fn place<W>(&mut self, waiter: WaiterId, gate: &mut Gate<W>, cx: &mut Context<W>) {
        match &mut self.role {
            Role::Idle | Role::Claiming => {}
            Role::Leading(_) | Role::Apart => gate.enqueue(waiter),
            Role::Following(follower) => {
                self.last_ask += 1;
                follower.ask(self.last_ask, waiter, gate, cx);
            }
        }
    }

    pub fn receive<W>(
        &mut self,
        (from, message): (InstanceId, Message),
        clock: ClockOffset,
        gate: &mut Gate<W>,
        cx: &mut Context<W>,
    ) {
        match (&mut self.role, message) {
            (Role::Leading(leader), Message::Join(join)) => {
                leader.add_follower(from, &join, gate, cx);
                leader.merge_joined(&join, clock, gate, cx);
                self.enforce_strictest(gate, cx);
            }
            (Role::Leading(_), Message::Leave) => self.on_gone(from, gate, cx),
            (Role::Leading(leader), message) => leader.receive((from, message), clock, gate, cx),
            (Role::Following(follower), Message::Grant { id, ticket }) if follower.leader == from => {
                follower.on_grant((id, ticket), (self.term, clock), gate, cx);
            }
            (Role::Following(follower), Message::State { heard, term, copy })
                if follower.leader == from && term.is_none_or(|term| term == self.term) =>
            {
                (follower.queued, follower.is_full) = (copy.queued, copy.is_full);
                follower.leader_reads_documents = copy.document.is_some();
                if self.pending.confirm(follower.confirm(heard)) {
                    cx.effects.push(Effect::Progress);
                }
                self.enforce(&Policy::restore(&copy.policy), copy.policies_differ, gate, cx);
                self.adopt_copy(*copy, clock, gate, cx);
            }
            (Role::Following(follower), Message::NotMine) if follower.leader == from => self.drop_role(gate, cx),
            (Role::Idle | Role::Claiming, Message::State { copy, .. } | Message::News(copy)) => {
                self.adopt_copy(*copy, clock, gate, cx);
            }
            // The copy is running, so it stays, and only takes on the others' commitments.
            (Role::Apart, Message::State { copy, .. } | Message::News(copy)) => {
                if let Some(theirs) = decode(&copy, clock, gate, cx) {
                    gate.state.merge(&theirs, pace::Inherit::Waits, cx.now, &gate.rules);
                    self.repeat_orders(gate, cx);
                }
            }
            (_, Message::Order(order @ schema::message::Order::Forget { .. }))
                if !self.pending.has_adverse_report() =>
            {
                let _ = gate.apply(&Order::from_message(order, clock), cx);
            }
            // The claim may yet make this instance the leader, so it must not resign.
            (Role::Claiming, Message::Join(_) | Message::Ask { .. }) => cx.send(from, Message::NotMine),
            (_, message) => disown(from, &message, &mut cx.effects),
        }
    }

    /// An instance has left the fleet, or has left the origin.
    pub fn on_gone<W>(&mut self, instance: InstanceId, gate: &mut Gate<W>, cx: &mut Context<W>) {
        match &mut self.role {
            Role::Leading(leader) => {
                let was_follower = leader.remove_follower(instance, gate, cx.now);
                if was_follower {
                    self.enforce_strictest(gate, cx);
                }
            }
            Role::Following(follower) if follower.leader == instance => self.drop_role(gate, cx),
            _ => {}
        }
    }

    /// Returns whether Redis had a state that could be read.
    pub fn adopt_stored<W>(&mut self, stored: &Stored, gate: &mut Gate<W>, cx: &mut Context<W>) -> bool {
        if stored.state.is_empty() {
            return false;
        }
        let decoded = stored.items(cx.now).and_then(|items| {
            let state = State::decode(items.document, Some(items.format1), items.clock, cx.now, &gate.rules)?;
            Some((state, items))
        });
        let Some((state, items)) = decoded else {
            cx.effects.push(Effect::Unreadable);
            return false;
        };
        self.adopt(state, gate, cx);
        cx.effects.extend(items.story.map(|story| Effect::Story(story, items.clock)));
        true
    }

    fn adopt_copy<W>(&mut self, copy: LeaderState, clock: ClockOffset, gate: &mut Gate<W>, cx: &mut Context<W>) {
        if let Some(state) = decode(&copy, clock, gate, cx) {
            self.adopt(state, gate, cx);
            cx.effects.extend(copy.story.map(|story| Effect::Story(story, clock)));
        }
    }

    /// Replaces the local copy with a leader's state, and keeps all that the leader may not know.
    fn adopt<W>(&mut self, mut leaders: State, gate: &mut Gate<W>, cx: &mut Context<W>) {
        let is_all_known = matches!(&self.role, Role::Following(follower) if follower.is_up_to_date());
        if is_all_known {
            leaders.pause_serial = leaders.pause_serial.or(gate.state.pause_serial);
        } else {
            leaders.merge(&gate.state, self.pending.inherit(), cx.now, &gate.rules);
        }
        gate.state = leaders;
        self.repeat_orders(gate, cx);
    }

    fn repeat_orders<W>(&self, gate: &mut Gate<W>, cx: &Context<W>) {
        for order in self.pending.orders() {
            let _ = order.apply(&mut gate.state.pacing, cx.now, &gate.rules);
        }
    }

    fn take_role<W>(&mut self, role: Role, gate: &mut Gate<W>, cx: &mut Context<W>) {
        self.role = role;
        self.wants_role = false;
        self.is_retiring = false;
        for waiter in gate.waiter_ids() {
            self.place(waiter, gate, cx);
        }
        cx.effects.push(Effect::Progress);
    }

    pub fn enforce_strictest<W>(&mut self, gate: &mut Gate<W>, cx: &mut Context<W>) {
        let Role::Leading(leader) = &self.role else { return };
        // The hours are each instance's own, and do not travel.
        let own = Policy { probe_hours: None, ..Policy::clone(&self.own_rules.policy) };
        let differ = leader.policies().any(|policy| *policy != own);
        let strictest = leader.policies().fold(own, |strictest, policy| strictest.stricter(policy));
        self.enforce(&strictest, differ, gate, cx);
    }

    /// Puts the stricter of the fleet's policy and this instance's own in force.
    fn enforce<W>(&mut self, fleets: &Policy, policies_differ: bool, gate: &mut Gate<W>, cx: &mut Context<W>) {
        if policies_differ && !self.policies_differ {
            cx.effects.push(Effect::PoliciesDiffer);
        }
        self.policies_differ = policies_differ;
        let strictest = self.own_rules.policy.stricter(fleets);
        if strictest != *gate.rules.policy {
            gate.set_rules(Rules { policy: Arc::new(strictest), pool: self.own_rules.pool.clone() }, cx.now);
        }
    }
}

/// Answers a message that is meant for the leader of an origin which this instance does not lead.
pub fn disown<W>(from: InstanceId, message: &Message, effects: &mut Vec<Effect<W>>) {
    if matches!(message, Message::Join(_) | Message::Ask { .. }) {
        effects.extend([Effect::Resign, Effect::Send(Some(from), Message::NotMine)]);
    }
}

fn decode<W>(copy: &LeaderState, clock: ClockOffset, gate: &Gate<W>, cx: &mut Context<W>) -> Option<State> {
    let [document, format1] = [&copy.document, &copy.origin].map(|json| json.as_ref().map(|json| json.get()));
    let state = State::decode(document, format1, clock, cx.now, &gate.rules);
    if state.is_none() {
        cx.effects.push(Effect::Unreadable);
    }
    state
}
