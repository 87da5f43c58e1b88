//! The task that owns the connection to Redis: it beats, carries errands, delivers letters and reconnects.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashSet;
use store::{Answer, Inbox, InstanceId, Redis, RedisError, Step};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::batch::{Batch, Then};
use super::{Errand, Fleet, Letter, Message, Standing, message};
use crate::hash;
use crate::journal::Hint;
use crate::proxy::Proxy;

struct Courier<'a> {
    proxy: &'a Arc<Proxy>,
    fleet: &'a Fleet,
    outbox: mpsc::UnboundedReceiver<Errand>,
    /// The id of the last connection that joined the fleet.
    previous: Option<InstanceId>,
    /// The most members seen lately. Instances that lost Redis a moment before us still count.
    most_members: Option<(NonZeroU32, Instant)>,
}

/// One connection's time in the fleet.
struct Session {
    redis: Redis,
    batch: Batch,
    next_beat: Instant,
    give_up_at: Instant,
    roster_version: String,
    members: HashSet<InstanceId>,
    /// When to start sharing, if that is still to come.
    share_from: Option<Instant>,
}

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// A second less than the others take to call this instance dead, so that an origin never has two leaders.
const GIVE_UP_AFTER: Duration = Duration::from_millis(1500);
/// Others notice a break at most one beat later.
const OTHERS_NOTICE_WITHIN: Duration = Duration::from_millis(600);
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
const MEMBERS_REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MOST_ERRANDS_AT_ONCE: usize = 2000;

impl Proxy {
    pub(crate) async fn keep_with_fleet(self: Arc<Self>) {
        let Some((fleet, outbox)) =
            self.services.fleet.as_ref().and_then(|fleet| Some((fleet, fleet.outbox.lock().take()?)))
        else {
            return;
        };
        Courier { proxy: &self, fleet, outbox, previous: None, most_members: None }.run().await;
    }

    /// So that the others need not wait for this instance to be taken for dead.
    pub(crate) async fn leave_fleet(&self) {
        let Some(fleet) = self.services.fleet.as_ref().filter(|fleet| fleet.is_shared()) else { return };
        let (done, is_done) = tokio::sync::oneshot::channel();
        fleet.send(Errand::Leave(done));
        let _ = tokio::time::timeout(GIVE_UP_AFTER, is_done).await;
    }
}

impl Courier<'_> {
    async fn run(&mut self) {
        let (services, address) = (&self.proxy.services, &self.fleet.settings.redis);
        let mut last_complaint = String::new();
        loop {
            let Err(error) = self.attend().await;
            if services.is_stopping() {
                self.go_apart();
                return;
            }
            if self.fleet.is_shared() || self.previous.is_none() && last_complaint.is_empty() {
                self.go_apart();
                last_complaint.clear();
            }
            let complaint = error.to_string();
            if complaint != last_complaint {
                let share = self.fleet.instances.load(Relaxed);
                let text =
                    format!("Redis at {address} is away ({complaint}); keeping to 1/{share} of the last known rates");
                services.journal.warn(None, None, text);
                last_complaint = complaint;
            }
            // Whoever still waits for an answer learns that there will be none.
            let discard = async { while self.outbox.recv().await.is_some() {} };
            let _ = tokio::time::timeout(RECONNECT_EVERY, discard).await;
        }
    }

    async fn attend(&mut self) -> Result<std::convert::Infallible, RedisError> {
        let settings = &self.fleet.settings;
        let tls = settings.redis.uses_tls().then(|| self.proxy.setup.load().trust.client(true));
        let tls = tls.transpose().map_err(std::io::Error::other)?;
        let (redis, mut inbox) = Redis::connect(&settings.redis, &settings.prefix, tls, hash::random()).await?;
        let now = Instant::now();
        let mut session = Session {
            redis,
            batch: Batch::default(),
            next_beat: now,
            give_up_at: now + GIVE_UP_AFTER,
            roster_version: String::new(),
            members: HashSet::default(),
            share_from: None,
        };
        loop {
            self.gather(&mut session, &mut inbox).await?;
            let now = Instant::now();
            if session.share_from.take_if(|from| *from <= now).is_some() {
                self.start_sharing(&session);
            }
            if session.next_beat <= now {
                let (joining, roster_version) = (session.members.is_empty(), session.roster_version.clone());
                session.batch.add_beat(Step::Beat { joining, replaces: self.previous, roster_version });
                session.next_beat = now + BEAT_EVERY;
                self.proxy.share_last_bytes();
            }
            if session.batch.due.is_some_and(|due| due <= now) {
                self.make_round_trip(&mut session).await?;
            }
        }
    }

    /// Waits until there is something to do, and takes in all that has come meanwhile.
    async fn gather(&mut self, session: &mut Session, inbox: &mut Inbox) -> Result<(), RedisError> {
        let wake = [session.batch.due, session.share_from].into_iter().flatten().fold(session.next_beat, Instant::min);
        let mut delivery = tokio::select! {
            biased;
            delivery = inbox.next() => Some(delivery),
            Some(errand) = self.outbox.recv() => {
                session.batch.add(errand, session.redis.id);
                None
            }
            () = sleep_until(wake), if wake > Instant::now() => None,
            () = std::future::ready(()), if wake <= Instant::now() => None,
        };
        for _ in 0..MOST_ERRANDS_AT_ONCE {
            let Some(text) = delivery.take().or_else(|| inbox.next_now()) else { break };
            self.deliver(session.redis.id, &text?).await;
        }
        std::iter::from_fn(|| self.outbox.try_recv().ok())
            .take(MOST_ERRANDS_AT_ONCE)
            .for_each(|errand| session.batch.add(errand, session.redis.id));
        Ok(())
    }

    async fn make_round_trip(&mut self, session: &mut Session) -> Result<(), RedisError> {
        let (me, sent) = (session.redis.id, Instant::now());
        let (steps, thens) = session.batch.take(me, self.proxy.services.clock.now());
        if steps.is_empty() {
            return Ok(());
        }
        // After a pause of this process, Redis may answer well, but the others have long since moved on.
        let run = (sent < session.give_up_at).then(|| timeout_at(session.give_up_at, session.redis.run(&steps)));
        let answers = run.ok_or(RedisError::Slow)?.await.map_err(|_| RedisError::Slow)??;
        self.fleet.round_trips.fetch_add(1, Relaxed);
        if session.redis.take_replaced() > 0 {
            self.proxy.complain_of_unreadable_data();
        }
        for (then, answer) in thens.into_iter().zip(answers) {
            match (then, answer) {
                (_, Answer::Forgotten) => return Err(RedisError::Forgotten),
                (Then::Beat, Answer::Alive { quiet_for, roster_version, members }) => {
                    if session.members.is_empty() {
                        (self.previous, session.share_from) = (Some(me), Some(Instant::now() + quiet_for));
                    }
                    (session.give_up_at, session.roster_version) = (sent + GIVE_UP_AFTER, roster_version);
                    self.count_members(session, members);
                }
                (Then::Settle(site), Answer::Leader { leader, was_mine, stored }) => {
                    let stored = stored.filter(|_| !was_mine).and_then(|stored| self.proxy.read_stored(&stored));
                    site.settle((leader != me).then_some(leader), was_mine, stored);
                }
                (Then::CheckLead(site), Answer::Done(false)) => site.unsettle(),
                (Then::CheckHeard(instance), Answer::Done(false)) => {
                    session.batch.add(Errand::Step(Step::Expel(instance), None), me);
                    self.part_with(&HashSet::from_iter([instance]));
                }
                (Then::Reply(reply), answer) => drop(reply.send(answer)),
                _ => {}
            }
        }
        Ok(())
    }

    async fn deliver(&self, me: InstanceId, text: &[u8]) {
        let now = self.proxy.services.clock.now();
        let Some((from, letters)) = str::from_utf8(text).ok().and_then(|text| message::read::<Letter>(text, now))
        else {
            return self.proxy.complain_of_unreadable_data();
        };
        for letter in letters.into_iter().filter(|_| from != me) {
            let Some(Letter { site: name, message }) = letter else {
                self.proxy.complain_of_unreadable_data();
                continue;
            };
            let site = match (self.proxy.sites.resident(&name), &message) {
                (None, Message::News(_)) => self.proxy.site_named_by_fleet(&name).await,
                (site, _) => site,
            };
            match site {
                Some(site) => site.receive(from, message),
                None => self.fleet.disown(from, &name, &message),
            }
        }
    }

    fn count_members(&mut self, session: &mut Session, members: Option<Vec<InstanceId>>) {
        if let Some(members) = members {
            let before = std::mem::replace(&mut session.members, HashSet::from_iter(members));
            self.part_with(&(&before - &session.members));
        }
        let count = NonZeroU32::new(session.members.len() as u32).unwrap_or(NonZeroU32::MIN);
        let now = Instant::now();
        if self.fleet.is_shared() || self.most_members.is_none() {
            self.fleet.instances.store(count.get(), Relaxed);
            if self.most_members.is_none_or(|(most, seen)| count >= most || now > seen + MEMBERS_REMEMBERED_FOR) {
                self.most_members = Some((count, now));
            }
        }
    }

    fn part_with(&self, gone: &HashSet<InstanceId>) {
        if !gone.is_empty() {
            self.proxy.sites.all().iter().for_each(|site| site.part_with(gone));
        }
    }

    fn start_sharing(&mut self, session: &Session) {
        self.most_members.iter_mut().for_each(|(_, seen)| *seen = Instant::now());
        self.fleet.instances.store(session.members.len() as u32, Relaxed);
        self.fleet.stand(Standing::Shared);
        self.proxy.sites.all().iter().for_each(|site| site.unsettle());
        let text = format!(
            "sharing rates through Redis at {}; instances: {}",
            self.fleet.settings.redis,
            session.members.len()
        );
        self.proxy.services.journal.tell(None, None, text);
    }

    fn go_apart(&self) {
        let share = self.most_members.map_or(super::ASSUMED_INSTANCES, |(most, _)| most);
        self.fleet.instances.store(share.get(), Relaxed);
        self.fleet.stand(Standing::Apart { share, from: self.proxy.services.clock.now() + OTHERS_NOTICE_WITHIN });
        self.proxy.sites.all().iter().for_each(|site| site.unsettle());
    }
}

impl Fleet {
    /// Answers a message that is meant for the leader of a site which this instance does not lead.
    pub fn disown(&self, from: InstanceId, site: &Arc<str>, message: &Message) {
        if matches!(message, Message::Join { .. } | Message::Ask { .. }) {
            self.send(Errand::Step(Step::Resign { origin: site.clone() }, None));
            self.tell(from, site, Message::NotMine);
        }
    }
}

impl Proxy {
    pub(super) fn complain_of_unreadable_data(&self) {
        self.services.journal.hint(Hint::UnreadableFleetData, None, || {
            "Some of the fleet's data in Redis cannot be read, and is ignored. Does something else write under `fleet.prefix`?".into()
        });
    }
}
