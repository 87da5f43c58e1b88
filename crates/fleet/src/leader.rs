//! Running an origin's controller and queue for the whole fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use pace::{ClockOffset, EventKind, ExitId, Inherit, Moment, Place, Policy, Rate, Report, RequestInfo, Ticket};
use schema::format1::Story;
use schema::message::{Join, LeaderState, Message};

use crate::effect::{Context, Effect, InstanceId, Urgency};
use crate::follower::is_adverse;
use crate::gate::{Claimant, Gate};
use crate::order::Order;
use crate::pending::Sequence;
use crate::state::{Encoded, State};
use crate::wire::{self, Stored};

#[derive(Default)]
pub(crate) struct Leader {
    followers: BTreeMap<InstanceId, Peer>,
    /// Redis had nothing on the origin and it has not been forgotten since, so a follower may know more than the leader.
    began_empty: bool,
    /// The publication that has been asked for and not yet made.
    requested: Option<Urgency>,
    story_is_published: bool,
    /// Something has happened that instances which do not use the origin now should know, in case they lose Redis.
    has_news: bool,
}

/// What a leader knows of one follower.
struct Peer {
    policy: Policy,
    term: Option<u64>,
    reads_documents: bool,
    /// How many of its changes have been applied, and how many of those are known to be in Redis.
    heard: u64,
    saved: u64,
    /// Somebody may be waiting for this many to be confirmed.
    awaited: u64,
    asks: BTreeMap<u64, Place>,
    loans: BTreeMap<u64, Ticket>,
}

/// A leader's state, to be saved in Redis and then sent to the others.
pub struct Publication {
    /// An empty `story` leaves the stored one as it is.
    pub stored: Stored,
    pub keep_for: Duration,
    pub messages: Vec<(Option<InstanceId>, Message)>,
    /// For `Replica::on_saved`.
    pub receipt: SaveReceipt,
}

/// What a save covers.
#[derive(Debug, Default)]
pub struct SaveReceipt {
    pub(crate) term: u64,
    pub(crate) pending: Sequence,
    /// Each follower, the term of its Join, and how many of its changes had been applied.
    heard: Vec<(InstanceId, Option<u64>, u64)>,
}

impl Leader {
    pub fn new(began_empty: bool) -> Self {
        Self { began_empty, ..Self::default() }
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.followers.values().map(|peer| &peer.policy)
    }

    pub fn add_follower<W>(&mut self, id: InstanceId, join: &Join, gate: &mut Gate<W>, cx: &mut Context<W>) {
        self.remove_follower(id, gate, cx.now);
        let peer = Peer {
            policy: Policy::restore(&join.policy),
            term: join.term,
            reads_documents: join.document.is_some(),
            heard: 1,
            saved: 0,
            awaited: 1,
            asks: BTreeMap::new(),
            loans: BTreeMap::new(),
        };
        self.followers.insert(id, peer);
        self.story_is_published = false;
        self.request_publication(Urgency::AtOnce, cx);
    }

    /// Takes in what a new follower knew, so that no hold is lost.
    pub fn merge_joined<W>(&mut self, join: &Join, clock: ClockOffset, gate: &mut Gate<W>, cx: &mut Context<W>) {
        let (now, rules, ours) = (cx.now, &gate.rules, &mut gate.state);
        let document = join.document.as_ref().map(|json| json.get());
        let Some(mut theirs) = State::decode(document, Some(join.known.get()), clock, now, rules) else {
            return cx.effects.push(Effect::Unreadable);
        };
        if self.began_empty {
            // Neither has been counted, if the pause is from a state folder or from an older release.
            if theirs.pacing.is_paused() && theirs.pause_serial.max(ours.pause_serial) <= Some(0) {
                ours.pacing.pause(now);
            }
            let has_knee = |state: &State| state.pacing.summary(now, rules).knee.is_some();
            if has_knee(&theirs) && !has_knee(ours) {
                std::mem::swap(&mut ours.pacing, &mut theirs.pacing);
                ours.pacing.restarted(now, rules);
                // Only the measurement changes sides. The merge decides about the pause.
                let (was_paused, is_paused) = (theirs.pacing.is_paused(), ours.pacing.is_paused());
                ours.set_paused(was_paused, now);
                theirs.set_paused(is_paused, now);
            }
        }
        let inherit = if join.has_pending_pushback { Inherit::WaitsAndCuts } else { Inherit::Waits };
        ours.merge(&theirs, inherit, now, rules);
    }

    /// Takes back all that it has asked for or borrowed. Returns whether it was a follower.
    pub fn remove_follower<W>(&mut self, id: InstanceId, gate: &mut Gate<W>, now: Moment) -> bool {
        let Some(peer) = self.followers.remove(&id) else { return false };
        for place in peer.asks.into_values() {
            gate.queue.remove(place);
        }
        for ticket in peer.loans.into_values() {
            gate.state.pacing.release(now, &gate.rules, ticket);
        }
        true
    }

    pub fn dismiss_all<W>(mut self, gate: &mut Gate<W>, cx: &mut Context<W>) {
        for id in Vec::from_iter(self.followers.keys().copied()) {
            self.remove_follower(id, gate, cx.now);
            cx.send(id, Message::NotMine);
        }
    }

    /// Handles a follower's traffic and orders.
    pub fn receive<W>(
        &mut self,
        (from, message): (InstanceId, Message),
        clock: ClockOffset,
        gate: &mut Gate<W>,
        cx: &mut Context<W>,
    ) {
        let Some(peer) = self.followers.get_mut(&from) else {
            if let Message::Ask { .. } = message {
                cx.send(from, Message::NotMine);
            }
            return;
        };
        match message {
            Message::Ask { id, request, robots } => {
                let mut request = RequestInfo::restore(&request);
                request.exit = request.exit.map(|exit| usable_exit(exit, gate));
                peer.asks.insert(id, gate.queue.push(request, Claimant::Follower(from, id)));
                if let Some(limit) = robots {
                    gate.limit_by_robots(Some(Rate::from(limit)), cx.now);
                }
            }
            Message::Report { id, ticket, report } => {
                let (report, mut their_ticket) = (Report::restore(&report), Ticket::restore(&ticket, clock));
                peer.heard += u64::from(is_adverse(&report));
                let loan = id.and_then(|id| peer.loans.get_mut(&id));
                gate.state.pacing.report(cx.now, &gate.rules, loan.unwrap_or(&mut their_ticket), &report);
            }
            Message::Retry => gate.state.pacing.charge_retry(),
            Message::Done { id } => {
                if let Some(place) = peer.asks.remove(&id) {
                    gate.queue.remove(place);
                }
                if let Some(ticket) = peer.loans.remove(&id) {
                    gate.state.pacing.release(cx.now, &gate.rules, ticket);
                }
            }
            Message::Order(order) => {
                peer.heard += 1;
                peer.awaited = peer.heard;
                let order = Order::from_message(order, clock);
                if gate.apply(&order, cx).is_ok() {
                    self.after_order(&order, gate, cx);
                }
            }
            _ => {}
        }
    }

    /// Keeps a copy of the ticket, to release it by when the follower is done or gone.
    pub fn lend<W>(&mut self, to: InstanceId, id: u64, ticket: Ticket, cx: &mut Context<W>) {
        cx.send(to, Message::Grant { id, ticket: ticket.save(ClockOffset::NONE) });
        if let Some(peer) = self.followers.get_mut(&to) {
            peer.asks.remove(&id);
            peer.loans.insert(id, ticket);
        }
    }

    pub fn after_order<W>(&mut self, order: &Order, gate: &mut Gate<W>, cx: &mut Context<W>) {
        match order {
            Order::Pause | Order::Resume => {
                gate.state.pause_serial = Some(gate.state.pause_serial.unwrap_or(0).saturating_add(1));
            }
            Order::Forget { also_holds } => {
                self.began_empty = false;
                // A merge keeps the holds in the others' copies, so they must end those themselves.
                if *also_holds {
                    cx.effects.push(Effect::Send(None, Message::Order(order.to_message())));
                }
            }
            _ => {}
        }
        self.request_publication(Urgency::AtOnce, cx);
    }

    pub fn after_event<W>(&mut self, event: &EventKind, cx: &mut Context<W>) {
        self.story_is_published = false;
        self.has_news |= match *event {
            EventKind::Held { span, .. } | EventKind::QuotaSpent { resets_in: span } => span >= LONG_HOLD,
            EventKind::KneeFound { .. } | EventKind::Imported => true,
            EventKind::Paused | EventKind::Resumed | EventKind::Forgotten => true,
            _ => false,
        };
        let restricts = matches!(event, EventKind::Held { .. } | EventKind::Cut { .. } | EventKind::QuotaSpent { .. });
        if restricts || self.has_news || self.has_followers() {
            self.request_publication(Urgency::AtOnce, cx);
        }
    }

    pub fn request_publication<W>(&mut self, urgency: Urgency, cx: &mut Context<W>) {
        if self.requested < Some(urgency) {
            self.requested = Some(urgency);
            cx.effects.push(Effect::Publish(urgency));
        }
    }

    /// The caller completes the receipt.
    pub fn publication<W>(
        &mut self,
        (me, now): (InstanceId, Moment),
        gate: &Gate<W>,
        policies_differ: bool,
        story: impl FnOnce() -> Story,
    ) -> Option<Publication> {
        self.requested = None;
        let has_news = std::mem::take(&mut self.has_news);
        let story = (has_news || !self.story_is_published).then(story);
        self.story_is_published = true;
        let Encoded { format1, document } = gate.state.encode(now, &gate.rules).ok()?;
        let constraint = gate.state.pacing.constraint(now, &gate.rules, &RequestInfo::default());
        let is_full = constraint.is_some_and(|constraint| constraint.wait.cause == pace::Cause::Concurrency);
        let copy = |as_format1: bool, as_document: bool| {
            Box::new(LeaderState {
                origin: as_format1.then(|| format1.clone()),
                document: as_document.then(|| document.clone()),
                story: story.clone(),
                policy: gate.rules.policy.save(),
                policies_differ,
                queued: gate.queue.len(),
                is_full,
            })
        };
        let (mut messages, mut receipt) = (Vec::new(), SaveReceipt::default());
        for (&id, peer) in &self.followers {
            // An older release keeps nothing pending, and ignores a copy until it is told that all was heard.
            let heard = if peer.reads_documents { peer.saved } else { peer.heard };
            let copy = copy(!peer.reads_documents, peer.reads_documents);
            messages.push((Some(id), Message::State { heard, term: peer.term, copy }));
            receipt.heard.push((id, peer.term, peer.heard));
        }
        if has_news {
            messages.push((None, Message::News(copy(true, true))));
        }
        let stored = Stored {
            state: wire::write(me, now, [&format1]),
            document: wire::write(me, now, [&document]),
            story: story.map(|story| wire::write(me, now, [story])).unwrap_or_default(),
            age: Duration::ZERO,
        };
        Some(Publication { stored, keep_for: keep_for(gate, now), messages, receipt })
    }

    /// Redis has accepted a save, so the followers can be told that their changes are safe.
    pub fn on_saved<W>(&mut self, receipt: &SaveReceipt, cx: &mut Context<W>) {
        let mut urgency = None;
        for &(id, term, heard) in &receipt.heard {
            let Some(peer) = self.followers.get_mut(&id) else { continue };
            if peer.term == term && peer.saved < heard {
                let is_awaited = peer.saved < peer.awaited;
                urgency = urgency.max(Some(if is_awaited { Urgency::AtOnce } else { Urgency::WithNextBeat }));
                peer.saved = heard;
            }
        }
        if let Some(urgency) = urgency {
            self.request_publication(urgency, cx);
        }
    }
}

/// A follower may name an exit that the leader lacks or finds down. It then shares an allowance that the leader has.
fn usable_exit<W>(wanted: ExitId, gate: &Gate<W>) -> ExitId {
    let pool = &gate.rules.pool;
    if pool.is_usable(wanted) { wanted } else { pool.any_up_from(wanted.0 as usize).unwrap_or(wanted) }
}

fn keep_for<W>(gate: &Gate<W>, now: Moment) -> Duration {
    let summary = gate.state.pacing.summary(now, &gate.rules);
    let lasts = if summary.knee.is_some() || summary.paused {
        // A knee is valid for half as long again as `probe.every`.
        let every = gate.rules.policy.probe_every;
        KEPT_IF_MEASURED.max(every / 2).saturating_add(every)
    } else {
        KEPT_IF_UNMEASURED
    };
    lasts.saturating_add(gate.state.pacing.waits_until().since(now))
}

const LONG_HOLD: Duration = Duration::from_secs(5);
const KEPT_IF_UNMEASURED: Duration = Duration::from_secs(86_400);
/// Beyond the time at which the knee is due to be measured again.
const KEPT_IF_MEASURED: Duration = Duration::from_secs(60 * 86_400);
