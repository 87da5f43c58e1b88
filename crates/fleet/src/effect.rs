//! What a replica is told with each input, and what it asks for in return.

use std::num::NonZeroU32;

use pace::{ClockOffset, Event, Moment, Ticket};
use schema::format1::Story;
use schema::message::Message;

/// Names one connection to Redis. An instance that reconnects has a new one.
pub type InstanceId = u64;

/// `W` is the caller's handle on a waiting request.
pub struct Context<W> {
    pub now: Moment,
    pub link: Link,
    pub effects: Vec<Effect<W>>,
}

/// An instance's standing in the fleet, from its `Membership`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Link {
    pub mode: Mode,
    /// Changes whenever all roles are void.
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Past `fresh_until` the instance may have missed a hold or lost a lead, and sends nothing.
    Shared { fresh_until: Moment },
    /// One of `share` instances that each run their own copy. Until `from`, a leader may still use the whole rate.
    Apart { share: NonZeroU32, from: Moment },
}

pub enum Effect<W> {
    /// A waiting request may go.
    Admit(W, Admission),
    /// Something happened to the origin here. Events on a follower's copy are left out, since the leader tells them.
    Event(Event),
    /// The leader's history, on the leader's clock.
    Story(Story, ClockOffset),
    /// What was learned has been dropped, so the caller should drop what it has learned too.
    Forgotten,
    /// The instances' policies for the origin have begun to differ.
    PoliciesDiffer,
    /// A message or a document could not be read.
    Unreadable,
    /// The role has changed, or something pending has been confirmed.
    Progress,
    /// To one instance, or to all.
    Send(Option<InstanceId>, Message),
    /// Ask Redis who leads, and call `Replica::on_claim` with this `term` and the answer.
    Claim { term: u64 },
    /// Tell Redis that this instance does not lead.
    Resign,
    /// Call `Replica::publication`.
    Publish(Urgency),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    WithNextBeat,
    AtOnce,
}

/// The right to send one attempt. It must be given back with `Replica::release`.
#[derive(Debug)]
pub struct Admission {
    pub ticket: Ticket,
    /// The role under which it was given.
    pub(crate) term: u64,
    /// Set if a leader elsewhere lent the ticket.
    pub(crate) loan: Option<u64>,
}

impl<W> Context<W> {
    pub fn new(now: Moment, link: Link) -> Self {
        Self { now, link, effects: Vec::new() }
    }

    pub(crate) fn send(&mut self, to: InstanceId, message: Message) {
        self.effects.push(Effect::Send(Some(to), message));
    }
}

impl Admission {
    pub fn is_lent(&self) -> bool {
        self.loan.is_some()
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self::Shared { fresh_until: Moment::NEVER }
    }
}
