//! An instance's part in pacing one site for a fleet, and how that changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use pace::{Moment, Origin, Policy, Ticket};
use store::InstanceId;
use tokio::sync::oneshot;

use super::lead::Lead;
use super::{Order, Site, State, Story};
use crate::fleet::{Copy, Errand, Fleet, Message, Standing};
use crate::services::Services;
use crate::setup::Rule;

/// What only a site in a fleet has.
pub struct Post {
    pub role: Role,
    /// As configured here. The rule in force may have another instance's stricter policy.
    pub own_rule: Arc<Rule>,
    pub policies_differ: bool,
    /// Given while there was no leader to tell.
    pub(super) undelivered: Vec<Order>,
    pub(super) last_ask: u64,
}

pub enum Role {
    /// Nothing may leave until it is known who leads.
    Unsettled {
        is_claiming: bool,
    },
    Leading(Lead),
    Following(Follow),
    /// Redis is away, and this instance runs its own copy at its share.
    Apart,
}

pub struct Follow {
    pub leader: InstanceId,
    pub asks: BTreeMap<u64, oneshot::Sender<Ticket>>,
    /// Waiting in the whole fleet, as last heard.
    pub queued: usize,
    /// Messages sent that the local copy already reflects.
    said: u64,
}

/// A role that goes unused for this long is given up, so that the lead moves to where the traffic is.
const IDLE_ROLE_LASTS: Duration = Duration::from_secs(60);
const MOST_UNDELIVERED: usize = 32;

impl Post {
    /// An origin that is only observed has nothing to share, and must never wait for Redis.
    pub fn new(services: &Services, rule: &Arc<Rule>) -> Option<Box<Self>> {
        services.fleet.as_ref().filter(|_| !rule.pace.policy.observe)?;
        let role = Role::Unsettled { is_claiming: false };
        Some(Box::new(Self {
            role,
            own_rule: rule.clone(),
            policies_differ: false,
            undelivered: Vec::new(),
            last_ask: 0,
        }))
    }

    pub(super) fn keep_for_leader(&mut self, order: Order) {
        if self.undelivered.len() == MOST_UNDELIVERED {
            self.undelivered.remove(0);
        }
        self.undelivered.push(order);
    }
}

impl Follow {
    pub fn say(&mut self, fleet: &Fleet, site: &Arc<str>, message: Message) {
        self.said += u64::from(message.changes_state());
        fleet.tell(self.leader, site, message);
    }
}

impl Site {
    /// Sees that the site has a role, or will have. If it has none yet, returns when to look again at the latest.
    pub(super) fn seek_role(self: &Arc<Self>, state: &mut State, now: Moment) -> Option<Moment> {
        let (fleet, post) = (self.services.fleet.as_ref()?, state.post.as_mut()?);
        let Role::Unsettled { is_claiming } = &mut post.role else { return None };
        match fleet.standing() {
            Standing::Shared => {
                if !std::mem::replace(is_claiming, true) {
                    fleet.send(Errand::Claim(self.clone()));
                }
                Some(Moment::NEVER)
            }
            Standing::Apart { from, .. } if now < from => Some(from),
            Standing::Apart { share, .. } => {
                post.role = Role::Apart;
                state.origin.set_share(now, &state.rule.pace, Some(share));
                None
            }
        }
    }

    /// Waits for a role. `true` if this instance decides when the site is probed.
    pub async fn has_the_say(self: &Arc<Self>) -> bool {
        loop {
            let changed = self.changed.notified();
            match self.step(|state, now| self.seek_role(state, now)) {
                None => return matches!(self.lock().role(), None | Some(Role::Leading(_))),
                Some(until) => drop(tokio::time::timeout(until.since(self.services.clock.now()), changed).await),
            }
        }
    }

    /// Takes the role that Redis gave: following `leader`, or else leading.
    pub fn settle(
        self: &Arc<Self>,
        leader: Option<InstanceId>,
        was_mine: bool,
        stored: Option<(Origin, Option<Story>)>,
    ) {
        self.step(|state, now| {
            let Some(fleet) =
                self.services.fleet.as_ref().filter(|_| matches!(state.role(), Some(Role::Unsettled { .. })))
            else {
                return;
            };
            let (mut known, is_first) = (Box::new(state.origin.clone()), stored.is_none() && !was_mine);
            if let Some((origin, story)) = stored {
                state.adopt(origin, story, now);
                state.origin.restarted(now, &state.rule.pace);
                state.origin.keep_holds_of(now, &state.rule.pace, &known);
            }
            let Some(post) = &mut state.post else { return };
            let orders = std::mem::take(&mut post.undelivered);
            post.role = leader.map_or_else(
                || Role::Leading(Lead::new(is_first)),
                |leader| {
                    let mut follow = Follow { leader, asks: BTreeMap::new(), queued: 0, said: 0 };
                    known.take_events();
                    let policy = Box::new(Policy::clone(&post.own_rule.pace.policy));
                    follow.say(fleet, &self.name, Message::Join { policy, known });
                    Role::Following(follow)
                },
            );
            if leader.is_none() {
                self.enforce_strictest(state, now);
            }
            orders.into_iter().for_each(|order| drop(self.carry_out(state, now, order)));
            self.role_changed(state);
        });
    }

    /// Gives up the site's role. Whoever waits starts over, and the first of them seeks a new one.
    pub fn unsettle(self: &Arc<Self>) {
        self.step(|state, now| self.give_up_role(state, now));
    }

    pub(super) fn give_up_role(&self, state: &mut State, now: Moment) {
        let Some(fleet) = &self.services.fleet else { return };
        if let Some(publication) = state.publication(now).filter(|_| fleet.is_shared()) {
            fleet.send(publication.last_save(&self.name, now));
        }
        let Some(post) = &mut state.post else { return };
        match std::mem::replace(&mut post.role, Role::Unsettled { is_claiming: false }) {
            Role::Leading(lead) => self.dismiss_all(state, lead, now),
            Role::Following(follow) if fleet.is_shared() => fleet.tell(follow.leader, &self.name, Message::Leave),
            Role::Apart => state.origin.set_share(now, &state.rule.pace, None),
            Role::Following(_) | Role::Unsettled { .. } => {}
        }
        state.queue.drain().for_each(drop);
        self.role_changed(state);
    }

    pub fn give_up_idle_role(self: &Arc<Self>, now: Moment) {
        let is_idle = |state: &State| {
            let is_unused =
                state.waiting_here() == 0 && now.since(state.last_used) > IDLE_ROLE_LASTS && state.prober.is_none();
            match state.role() {
                Some(Role::Leading(lead)) => is_unused && !lead.has_followers(),
                Some(Role::Following(_) | Role::Apart) => is_unused,
                Some(Role::Unsettled { .. }) | None => false,
            }
        };
        if is_idle(&self.lock()) {
            self.unsettle();
        }
    }

    pub fn part_with(self: &Arc<Self>, gone: &HashSet<InstanceId>) {
        let concerns = |state: &State| match state.role() {
            Some(Role::Following(follow)) => gone.contains(&follow.leader),
            Some(Role::Leading(lead)) => lead.has_followers(),
            _ => false,
        };
        if concerns(&self.lock()) {
            self.step(|state, now| match state.role() {
                Some(Role::Leading(_)) => gone.iter().for_each(|&instance| self.dismiss(state, instance, now)),
                _ => self.give_up_role(state, now),
            });
        }
    }

    pub fn receive(self: &Arc<Self>, from: InstanceId, message: Message) {
        let Some(fleet) = &self.services.fleet else { return };
        self.step(|state, now| match (state.role_mut(), message) {
            (Some(Role::Leading(_)), message) => self.hear_follower(state, from, message, now),
            (Some(Role::Following(follow)), Message::Grant { id, ticket }) if follow.leader == from => {
                follow
                    .asks
                    .remove(&id)
                    .into_iter()
                    .zip([ticket])
                    .for_each(|(waiter, ticket)| drop(waiter.send(ticket)));
            }
            (Some(Role::Following(follow)), Message::State { heard, copy }) if follow.leader == from => {
                follow.queued = copy.queued;
                if heard >= follow.said {
                    self.mirror(state, &copy, now);
                }
            }
            (Some(Role::Following(follow)), Message::NotMine) if follow.leader == from => self.give_up_role(state, now),
            (Some(Role::Unsettled { .. }), Message::News(copy)) => {
                state.adopt(copy.origin.clone(), copy.story.clone(), now);
                self.save();
            }
            // The claim may yet make this instance the leader, so it must not resign.
            (Some(Role::Unsettled { is_claiming: true }), Message::Join { .. } | Message::Ask { .. }) => {
                fleet.tell(from, &self.name, Message::NotMine);
            }
            (_, message) => fleet.disown(from, &self.name, &message),
        });
    }

    /// Shows what the fleet has stored, on an instance that has no part in the site.
    pub fn catch_up(&self, origin: Origin, story: Option<Story>) {
        let (mut state, now) = (self.lock(), self.services.clock.now());
        if !state.has_role() {
            let known = state.origin.clone();
            state.adopt(origin, story, now);
            let State { origin, rule, .. } = &mut *state;
            origin.keep_holds_of(now, &rule.pace, &known);
        }
    }

    fn mirror(self: &Arc<Self>, state: &mut State, copy: &Copy, now: Moment) {
        self.enforce(state, &copy.policy, copy.policies_differ, now);
        let told = state.history.told;
        state.adopt(copy.origin.clone(), copy.story.clone(), now);
        if state.history.told != told {
            state.history.since(told).for_each(|entry| self.tell(state, entry));
            self.changed.notify_waiters();
            self.save();
        }
    }

    /// Puts a policy in force in place of this instance's own.
    pub(super) fn enforce(&self, state: &mut State, policy: &Policy, policies_differ: bool, now: Moment) {
        let Some(post) = &mut state.post else { return };
        if policies_differ && !post.policies_differ {
            let text = "The fleet's instances have different policies for this origin; the stricter one applies.";
            self.services.journal.warn(Some(&self.name), None, text.to_owned());
        }
        post.policies_differ = policies_differ;
        let strictest = post.own_rule.pace.policy.stricter(policy);
        if strictest != *state.rule.pace.policy {
            state.rule = Arc::new(post.own_rule.paced_by(strictest));
            state.origin.reconfigure(now, &state.rule.pace);
        }
    }

    fn role_changed(&self, state: &State) {
        self.changed.notify_waiters();
        state.prober.iter().for_each(|prober| prober.notify_one());
    }
}

impl State {
    /// `None` outside a fleet.
    pub fn role(&self) -> Option<&Role> {
        self.post.as_ref().map(|post| &post.role)
    }

    pub(super) fn role_mut(&mut self) -> Option<&mut Role> {
        self.post.as_mut().map(|post| &mut post.role)
    }

    pub fn has_role(&self) -> bool {
        !matches!(self.role(), Some(Role::Unsettled { .. }))
    }

    /// Whether `origin` only reflects what a leader elsewhere decides.
    pub(super) fn is_a_copy(&self) -> bool {
        matches!(self.role(), Some(Role::Following(_) | Role::Unsettled { .. }))
    }

    /// Requests that wait for the site, in the whole fleet.
    pub fn waiting(&self) -> usize {
        if let Some(Role::Following(follow)) = self.role() {
            follow.queued.max(follow.asks.len())
        } else {
            self.queue.len()
        }
    }

    pub(super) fn waiting_here(&self) -> usize {
        if let Some(Role::Following(follow)) = self.role() { follow.asks.len() } else { self.queue.len() }
    }

    pub(super) fn adopt(&mut self, origin: Origin, story: Option<Story>, now: Moment) {
        self.origin = origin;
        self.origin.reconfigure(now, &self.rule.pace);
        story.into_iter().for_each(|story| self.history.take_story(story));
    }
}
