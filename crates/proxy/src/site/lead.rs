//! Running a site's controller and queue for the whole fleet.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use pace::{EventKind, Moment, Origin, Place, Policy, Ticket, Want};
use store::InstanceId;

use super::gate::Claimant;
use super::role::Role;
use super::{Site, State};
use crate::fleet::{Copy, Errand, Message};

#[derive(Default)]
pub struct Lead {
    followers: HashMap<InstanceId, Follower>,
    /// Redis knew nothing of the site, so a follower may know more than the leader does.
    is_first: bool,
    /// Whether the courier has been told to publish, and if so whether at once.
    publishing: Option<bool>,
    /// How much of the story has been published.
    told: Option<u64>,
    has_news: bool,
}

struct Follower {
    policy: Policy,
    heard: u64,
    asks: HashMap<u64, Place>,
    loans: HashMap<u64, Ticket>,
}

pub struct Publication {
    pub copy: Arc<Copy>,
    /// Each with the count of its messages that the copy reflects.
    pub followers: Vec<(InstanceId, u64)>,
    /// Worth knowing also to instances that do not use the site now, in case they must go on without Redis.
    pub is_news: bool,
    pub keep_for: Duration,
}

const LONG_HOLD: Duration = Duration::from_secs(5);
const KEPT_IF_UNMEASURED: Duration = Duration::from_secs(86_400);
/// Beyond the time at which the knee is due to be measured again.
const KEPT_IF_MEASURED: Duration = Duration::from_secs(60 * 86_400);

impl Lead {
    pub fn new(is_first: bool) -> Self {
        Self { is_first, ..Self::default() }
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    /// Keeps a copy of the ticket, to release it by when the follower is done or gone.
    pub fn lend(&mut self, to: InstanceId, id: u64, ticket: Ticket) -> Message {
        if let Some(follower) = self.followers.get_mut(&to) {
            follower.asks.remove(&id);
            follower.loans.insert(id, ticket.clone());
        }
        Message::Grant { id, ticket }
    }

    pub fn note(&mut self, event: &EventKind) {
        self.has_news |= match *event {
            EventKind::Held { span, .. } | EventKind::QuotaSpent { resets_in: span } => span >= LONG_HOLD,
            EventKind::KneeFound { .. } | EventKind::Paused | EventKind::Resumed | EventKind::Forgotten => true,
            _ => false,
        };
    }
}

impl Site {
    /// Has the courier publish the site: at once if its story has grown, and otherwise with the next beat.
    pub(super) fn publish_soon(self: &Arc<Self>, state: &mut State) {
        let told = state.history.told;
        let Some((fleet, Role::Leading(lead))) = self.services.fleet.as_ref().zip(state.role_mut()) else { return };
        let at_once = lead.has_news || lead.has_followers() && lead.told != Some(told);
        if lead.publishing < Some(at_once) {
            lead.publishing = Some(at_once);
            fleet.send(Errand::Publish { site: self.clone(), at_once });
        }
    }

    pub fn publication(&self) -> Option<Publication> {
        self.lock().publication(self.services.clock.now())
    }

    pub(super) fn hear_follower(self: &Arc<Self>, state: &mut State, from: InstanceId, message: Message, now: Moment) {
        if let Message::Join { policy, known } = message {
            return self.welcome(state, from, *policy, *known, now);
        }
        let State { post, origin, queue, rule, .. } = state;
        let Some((fleet, Role::Leading(lead))) =
            self.services.fleet.as_ref().zip(post.as_mut().map(|post| &mut post.role))
        else {
            return;
        };
        let Some(follower) = lead.followers.get_mut(&from) else {
            if matches!(message, Message::Ask { .. }) {
                fleet.tell(from, &self.name, Message::NotMine);
            }
            return;
        };
        follower.heard += u64::from(message.changes_state());
        match message {
            Message::Ask { id, want, robots } => {
                follower.asks.insert(id, queue.push(within_our_exits(want, rule), Claimant::Follower(from, id)));
                robots.into_iter().for_each(|limit| state.limit_by_robots(Some(limit), now));
            }
            Message::Report { id, mut ticket, report } => {
                let loan = id.and_then(|id| follower.loans.get_mut(&id));
                origin.report(now, &rule.pace, loan.unwrap_or(&mut ticket), &report);
            }
            Message::Done { id } => {
                follower.asks.remove(&id).into_iter().for_each(|place| drop(queue.remove(place)));
                follower.loans.remove(&id).into_iter().for_each(|ticket| origin.release(now, &rule.pace, ticket));
            }
            Message::Order(order) => drop(self.carry_out(state, now, order)),
            Message::Leave => self.dismiss(state, from, now),
            _ => {}
        }
    }

    fn welcome(&self, state: &mut State, from: InstanceId, policy: Policy, mut known: Origin, now: Moment) {
        self.dismiss(state, from, now);
        let Some(Role::Leading(lead)) = state.role_mut() else { return };
        lead.followers.insert(from, Follower { policy, heard: 1, asks: HashMap::default(), loans: HashMap::default() });
        lead.told = None;
        let is_first = lead.is_first;
        self.enforce_strictest(state, now);
        let rules = &state.rule.pace;
        known.reconfigure(now, rules);
        let (ours, theirs) = (state.origin.summary(now, rules), known.summary(now, rules));
        if is_first && ours.knee.is_none() && theirs.knee.is_some() {
            std::mem::swap(&mut state.origin, &mut known);
        }
        if is_first && (ours.paused || theirs.paused) {
            state.origin.pause(now);
        }
        state.origin.keep_holds_of(now, rules, &known);
    }

    /// Takes back all that a follower has asked for or borrowed.
    pub(super) fn dismiss(&self, state: &mut State, instance: InstanceId, now: Moment) {
        let Some(Role::Leading(lead)) = state.role_mut() else { return };
        if let Some(follower) = lead.followers.remove(&instance) {
            follower.take_back(state, now);
            self.enforce_strictest(state, now);
        }
    }

    pub(super) fn dismiss_all(&self, state: &mut State, lead: Lead, now: Moment) {
        for (instance, follower) in lead.followers {
            follower.take_back(state, now);
            if let Some(fleet) = self.services.fleet.as_ref().filter(|fleet| fleet.is_shared()) {
                fleet.tell(instance, &self.name, Message::NotMine);
            }
        }
    }

    pub(super) fn enforce_strictest(&self, state: &mut State, now: Moment) {
        let Some((post, Role::Leading(lead))) = state.post.as_ref().zip(state.role()) else { return };
        let own = Policy { probe_hours: None, ..Policy::clone(&post.own_rule.pace.policy) };
        let theirs = || lead.followers.values().map(|follower| &follower.policy);
        let differ = theirs().any(|policy| *policy != own);
        self.enforce(state, &theirs().fold(own, |strictest, policy| strictest.stricter(policy)), differ, now);
    }
}

impl Follower {
    fn take_back(self, state: &mut State, now: Moment) {
        self.asks.into_values().for_each(|place| drop(state.queue.remove(place)));
        self.loans.into_values().for_each(|ticket| state.origin.release(now, &state.rule.pace, ticket));
    }
}

impl State {
    /// `None` unless this instance leads.
    pub(super) fn publication(&mut self, now: Moment) -> Option<Publication> {
        let post = self.post.as_mut()?;
        let Role::Leading(lead) = &mut post.role else { return None };
        let (history, policy) = (&self.history, &self.rule.pace.policy);
        let (is_news, summary) = (std::mem::take(&mut lead.has_news), self.origin.summary(now, &self.rule.pace));
        lead.publishing = None;
        let has_grown = lead.told.replace(history.told) != Some(history.told);
        let copy = Copy {
            origin: self.origin.clone(),
            story: (has_grown || is_news).then(|| history.story()),
            policy: Policy::clone(policy),
            policies_differ: post.policies_differ,
            queued: self.queue.len(),
        };
        let is_lasting = summary.knee.is_some() || summary.paused;
        let keep_for =
            if is_lasting { KEPT_IF_MEASURED.saturating_add(policy.probe_every) } else { KEPT_IF_UNMEASURED };
        Some(Publication {
            copy: Arc::new(copy),
            followers: lead.followers.iter().map(|(instance, follower)| (*instance, follower.heard)).collect(),
            is_news,
            keep_for: keep_for.saturating_add(summary.held_for),
        })
    }
}

/// A follower may name an exit that the leader lacks or finds down. It then shares an allowance that the leader has.
fn within_our_exits(want: Want, rule: &crate::setup::Rule) -> Want {
    let (pool, members) = (&rule.exits.pool, &rule.exits.members);
    let stand_in = |id: pace::ExitId| {
        let (before, from) = members.split_at((id.0 as usize).checked_rem(members.len())?);
        from.iter().chain(before).map(|exit| exit.id).find(|&id| pool.is_up(id))
    };
    Want { exit: want.exit.map(|id| if pool.is_up(id) { id } else { stand_in(id).unwrap_or(id) }), ..want }
}
