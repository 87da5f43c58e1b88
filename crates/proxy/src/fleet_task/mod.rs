//! The task that owns the connection to Redis. It carries the `fleet` crate's inputs and effects, and decides nothing.

mod batch;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use configuration::FleetSettings;
use fleet::{Beat, BeatReply, Change, Effect, InstanceId, Membership, Mode, wire};
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesOrdered, StreamExt};
use pace::Moment;
use schema::message::{Envelope, Message};
use store::{Inbox, Redis, RedisError, Replies, Step, StepReply, Timing};
use tokio::sync::mpsc;

use batch::{Batch, OnReply};

use crate::base::hash;
use crate::budget::Ledger;
use crate::fleet_link::{Command, FleetLink, stored_texts};
use crate::origin::OriginTable;
use crate::services::Services;
use crate::setup::Setup;

pub struct FleetTask {
    pub settings: FleetSettings,
    pub membership: Membership,
    pub link: Arc<FleetLink>,
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub setup: Arc<ArcSwap<Setup>>,
    pub origins: Arc<OriginTable>,
    pub ledger: Arc<Ledger>,
    pub services: Arc<Services>,
    /// Why the log last said that this instance is apart. Empty while it shares.
    pub last_complaint: String,
}

/// One connection to Redis.
struct Session {
    redis: Redis,
    inbox: Inbox,
    batch: Batch,
    round_trips: FuturesOrdered<BoxFuture<'static, Result<Replies, RedisError>>>,
    /// For each of those, what to do with its replies.
    on_replies: VecDeque<Vec<OnReply>>,
    roster_version: String,
}

impl FleetTask {
    pub async fn run(mut self) {
        loop {
            let Err(error) = self.attend().await;
            self.membership.on_disconnected(self.now());
            if self.services.shutdown.is_cancelled() {
                return self.link.update(&self.membership);
            }
            self.complain(&error.to_string());
            self.apply_changes();
            // Whoever still waits for a reply learns that there will be none.
            let discard = async { while self.commands.recv().await.is_some() {} };
            let _ = tokio::time::timeout(RECONNECT_EVERY, discard).await;
        }
    }

    async fn attend(&mut self) -> Result<Infallible, RedisError> {
        let mut session = self.connect().await?;
        self.membership.on_connected(session.redis.id, self.now());
        loop {
            let (message, replies) = self.wait(&mut session).await;
            let beat = self.membership.tick(self.now());
            self.apply_changes();
            // Messages first: a reply to a beat says that everything before it has been heard.
            let mut message = message.or_else(|| session.inbox.next_now());
            while let Some(text) = message {
                self.deliver(&mut session, &text?).await;
                message = session.inbox.next_now();
            }
            if let Some(replies) = replies {
                self.handle_replies(&mut session, replies?)?;
                self.apply_changes();
            }
            if self.membership.is_connection_dead(self.now()) {
                return Err(RedisError::Slow);
            }
            self.send(&mut session, beat);
        }
    }

    async fn connect(&self) -> Result<Session, RedisError> {
        let FleetSettings { redis: address, prefix } = &self.settings;
        let mut tls = None;
        if address.uses_tls() {
            let trust = &self.setup.load_full().network.trust;
            trust.load().await?;
            tls = Some(trust.client(true).map_err(std::io::Error::other)?);
        }
        let timing = Timing { lapse: Membership::LAPSE, quiet: Membership::QUIET };
        let (redis, inbox) = Redis::connect(address, prefix, tls, hash::random(), timing).await?;
        let (round_trips, on_replies, roster_version) = Default::default();
        Ok(Session { batch: Batch::new(redis.id), redis, inbox, round_trips, on_replies, roster_version })
    }

    /// Waits until there is something to do. Returns the message or the replies that came, if any.
    async fn wait(&mut self, session: &mut Session) -> (Option<store::Delivery>, Option<Result<Replies, RedisError>>) {
        let mut wake_at = self.membership.next_tick();
        if let Some(due) = session.batch.due.filter(|_| !session.has_batch_under_way()) {
            wake_at = wake_at.min(due);
        }
        let clock = self.services.clock;
        let is_due = wake_at <= clock.now();
        tokio::select! {
            biased;
            Some(replies) = session.round_trips.next() => return (None, Some(replies)),
            message = session.inbox.next() => return (Some(message), None),
            Some(command) = self.commands.recv() => session.batch.add(command, clock.now()),
            // A timer would round up to the next millisecond.
            () = std::future::ready(()), if is_due => {}
            () = clock.sleep_until(wake_at) => {}
        }
        (None, None)
    }

    /// One batch is under way at a time, so that the next grows meanwhile. A beat never waits for it.
    fn send(&mut self, session: &mut Session, beat: Option<Beat>) {
        let (now, mut steps) = (self.now(), Vec::new());
        if let Some(Beat { is_joining, replaces, is_slow }) = beat {
            let roster_version = session.roster_version.clone();
            steps.push((
                Step::Beat { joining: is_joining, replaces, is_slow, roster_version },
                OnReply::Beat { sent: now },
            ));
            session.batch.on_beat(now);
            if is_slow {
                self.complain(&RedisError::Slow.to_string());
            } else if self.link.is_shared() {
                self.ledger.share_last_bytes();
            }
        }
        self.take_commands(session);
        if session.batch.due.is_some_and(|due| due <= self.now()) && !session.has_batch_under_way() {
            session.batch.add_publications(&self.origins);
            self.take_commands(session);
            steps.append(&mut session.batch.take(self.now()));
        }
        if !steps.is_empty() {
            let (steps, on_replies) = steps.into_iter().unzip();
            session.round_trips.push_back(Box::pin(session.redis.run(steps)));
            session.on_replies.push_back(on_replies);
        }
    }

    fn take_commands(&mut self, session: &mut Session) {
        let now = self.now();
        for command in std::iter::from_fn(|| self.commands.try_recv().ok()).take(MAX_COMMANDS_AT_ONCE) {
            session.batch.add(command, now);
        }
    }

    fn handle_replies(&mut self, session: &mut Session, replies: Replies) -> Result<(), RedisError> {
        self.link.round_trips.fetch_add(1, Relaxed);
        if replies.replaced_keys {
            self.services.notices.hint_unreadable_fleet_data();
        }
        for (on_reply, reply) in session.on_replies.pop_front().unwrap_or_default().into_iter().zip(replies.each) {
            match (on_reply, reply) {
                (_, StepReply::Forgotten) => return Err(RedisError::Forgotten),
                (OnReply::Beat { sent }, StepReply::Alive { quiet_for, slow_for, roster_version, members }) => {
                    session.roster_version = roster_version;
                    self.membership.on_beat_reply(sent, BeatReply { quiet_for, slow_for, members }, self.now());
                    if !slow_for.is_zero() && self.last_complaint.is_empty() {
                        self.complain("another instance gets its answers too late");
                    }
                }
                (OnReply::Claim { origin, term }, StepReply::Leader { leader, stored }) => {
                    let leader = (leader != session.redis.id).then_some(leader);
                    if let Some(origin) = self.origins.resident(&origin) {
                        origin.fleet_input(|replica, cx| replica.on_claim(term, leader, &stored_texts(stored), cx));
                    }
                }
                (OnReply::Save(origin, receipt), StepReply::Done(was_accepted)) => {
                    origin.fleet_input(|replica, cx| replica.on_saved(&receipt, was_accepted, cx));
                }
                (OnReply::CheckHeard(instance), StepReply::Done(false)) => {
                    session.batch.add(Command::Step(Step::Expel(instance), None), self.now());
                    self.announce_gone(instance);
                }
                (OnReply::Forward(sender), reply) => drop(sender.send(reply)),
                _ => {}
            }
        }
        Ok(())
    }

    async fn deliver(&self, session: &mut Session, text: &[u8]) {
        let Some(delivery) = str::from_utf8(text).ok().and_then(|text| wire::read(text, self.now())) else {
            return self.services.notices.hint_unreadable_fleet_data();
        };
        if delivery.from == session.redis.id {
            return;
        }
        for envelope in delivery.envelopes {
            let Some(Envelope { origin: name, message }) = envelope else {
                self.services.notices.hint_unreadable_fleet_data();
                continue;
            };
            let mut origin = self.origins.resident(&name);
            if origin.is_none()
                && let Message::News(_) | Message::Order(_) = message
                && let Some(rule) = self.setup.load_full().rule_named(&name)
            {
                origin = self.origins.get(&name, rule).await.ok();
            }
            match origin {
                Some(origin) => {
                    origin.fleet_input(|replica, cx| replica.on_message(delivery.from, message, delivery.clock, cx))
                }
                None => self.disown(name.into(), delivery.from, &message),
            }
        }
    }

    fn disown(&self, origin: Arc<str>, from: InstanceId, message: &Message) {
        let mut effects = Vec::<Effect<()>>::new();
        fleet::disown(from, message, &mut effects);
        for effect in effects {
            if let Some(command) = Command::of_effect(&origin, effect) {
                self.link.send(command);
            }
        }
    }

    fn apply_changes(&mut self) {
        self.link.update(&self.membership);
        for change in self.membership.take_changes() {
            match change {
                Change::Gone(instance) => self.announce_gone(instance),
                Change::Link => {
                    if let Mode::Shared { .. } = self.membership.link().mode {
                        let (address, instances) = (&self.settings.redis, self.membership.instances());
                        let text = format!("sharing rates through Redis at {address}; instances: {instances}");
                        self.services.notices.tell(None, None, text);
                        self.last_complaint.clear();
                    }
                    for origin in self.origins.all() {
                        origin.fleet_input(|_, _| ());
                    }
                }
            }
        }
    }

    fn announce_gone(&self, instance: InstanceId) {
        for origin in self.origins.all() {
            origin.fleet_input(|replica, cx| replica.on_gone(instance, cx));
        }
    }

    /// Logs why this instance is apart, once for each reason.
    fn complain(&mut self, complaint: &str) {
        if complaint != self.last_complaint {
            let (address, share) = (&self.settings.redis, self.membership.instances());
            let text =
                format!("Redis at {address} is away ({complaint}); keeping to 1/{share} of the last known rates");
            self.services.notices.warn(None, None, text);
            self.last_complaint = complaint.to_owned();
        }
    }

    fn now(&self) -> Moment {
        self.services.clock.now()
    }
}

impl Session {
    fn has_batch_under_way(&self) -> bool {
        self.on_replies.iter().flatten().any(|on_reply| !matches!(on_reply, OnReply::Beat { .. }))
    }
}

/// Hands every origin over, and leaves the roster, so that the others need not wait for this instance to lapse.
pub async fn leave(link: &FleetLink, origins: &OriginTable) {
    if !link.is_shared() {
        return;
    }
    let hand_over = async {
        let origins = origins.all();
        for origin in &origins {
            origin.until(|view| view.replica.is_confirmed(view.replica.last_pending())).await;
            origin.fleet_input(|replica, cx| replica.retire(cx));
        }
        for origin in &origins {
            origin.until(|view| !view.replica.is_needed()).await;
        }
    };
    let _ = tokio::time::timeout(LEAVE_WITHIN, hand_over).await;
    let (done, is_done) = tokio::sync::oneshot::channel();
    link.send(Command::Leave(done));
    let _ = tokio::time::timeout(LEAVE_WITHIN, is_done).await;
}

const RECONNECT_EVERY: Duration = Duration::from_millis(250);
const LEAVE_WITHIN: Duration = Duration::from_millis(1500);
const MAX_COMMANDS_AT_ONCE: usize = 2000;
