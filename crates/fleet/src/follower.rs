//! Asking a leader for turns, and telling it what came of them.

use std::collections::{BTreeMap, VecDeque};

use pace::{ClockOffset, Outcome, Rate, Report, Ticket};
use schema::message::{self, Message};

use crate::effect::{Admission, Context, Effect, InstanceId};
use crate::gate::{Gate, Position, WaiterId};
use crate::pending::Sequence;

pub(crate) struct Follower {
    pub leader: InstanceId,
    /// Requests that wait in the whole fleet, as last heard.
    pub queued: usize,
    /// Whether `concurrency` is used up, as last heard.
    pub is_full: bool,
    /// The leader sends documents, so it also knows [`Message::Retry`].
    pub leader_reads_documents: bool,
    asks: BTreeMap<u64, WaiterId>,
    /// How many messages have been sent that the local copy already reflects.
    changes_sent: u64,
    /// For each of those that the leader has not confirmed: its count, and what was pending when it was sent.
    unconfirmed: VecDeque<(u64, Sequence)>,
}

impl Follower {
    pub fn new(leader: InstanceId) -> Self {
        let (asks, unconfirmed) = Default::default();
        Self { leader, queued: 0, is_full: false, leader_reads_documents: false, asks, changes_sent: 0, unconfirmed }
    }

    /// `id` must not have been used with any leader, so that a late grant is not taken for this one.
    pub fn ask<W>(&mut self, id: u64, waiter: WaiterId, gate: &mut Gate<W>, cx: &mut Context<W>) {
        let robots = gate.robots_limit().map(Rate::get);
        if let Some(entry) = gate.waiter_mut(waiter) {
            entry.position = Position::Asked(id);
            self.asks.insert(id, waiter);
            cx.send(self.leader, Message::Ask { id, request: entry.request.save(), robots });
        }
    }

    /// Withdraws a request, or returns its ticket.
    pub fn finish<W>(&mut self, id: u64, cx: &mut Context<W>) {
        self.asks.remove(&id);
        cx.send(self.leader, Message::Done { id });
    }

    pub fn on_grant<W>(
        &mut self,
        (id, mut ticket): (u64, message::Ticket),
        (term, clock): (u64, ClockOffset),
        gate: &mut Gate<W>,
        cx: &mut Context<W>,
    ) {
        let Some(waiter) = self.asks.remove(&id).and_then(|waiter| gate.remove_waiter(waiter)) else { return };
        // A leader that lacks the exit that was asked for lends a turn of another.
        if let Some(exit) = waiter.request.exit.filter(|exit| exit.0 != ticket.exit) {
            ticket.exit = exit.0;
            ticket.fingerprint = None;
        }
        let admission = Admission { ticket: Ticket::restore(&ticket, clock), term, loan: Some(id) };
        cx.effects.push(Effect::Admit(waiter.handle, admission));
    }

    /// Sends a message that the leader counts. It carries all that is pending up to `pending`.
    pub fn send_change<W>(&mut self, message: Message, pending: Sequence, cx: &mut Context<W>) {
        self.changes_sent += 1;
        self.unconfirmed.push_back((self.changes_sent, pending));
        cx.send(self.leader, message);
    }

    /// The leader has saved the first `heard` changes. Returns what that confirms.
    pub fn confirm(&mut self, heard: u64) -> Sequence {
        let mut confirmed = Sequence::default();
        while let Some((_, pending)) = self.unconfirmed.pop_front_if(|(count, _)| *count <= heard) {
            confirmed = pending;
        }
        confirmed
    }

    pub fn is_up_to_date(&self) -> bool {
        self.unconfirmed.is_empty()
    }
}

/// Whether a report may lead to a hold or a cut. Every release must agree on this, since both sides count such reports.
pub(crate) fn is_adverse(report: &Report) -> bool {
    !matches!(report.outcome, Outcome::Clean | Outcome::Doubtful | Outcome::Unknown) || report.retry_after.is_some()
}
