//! One process: scrapers that always have a request ready, and the part of the proxy that carries effects to Redis.

use std::collections::VecDeque;
use std::time::Duration;

use curtsy_fleet::{
    Admission, Change, Context, Effect, InstanceId, Membership, Mode, Order, Replica, SaveReceipt, Sequence, Urgency,
    wire,
};
use pace::{Departure, Moment, Origin, Outcome, Report, RequestInfo, Rules, Summary};
use schema::format1::Story;
use schema::message::{Envelope, Message};

use crate::network::{Command, Connection, Incoming};
use crate::redis::{Reply, Step};
use crate::site::{Arrival, Site};

pub struct Instance {
    position: usize,
    /// What its clock showed when the simulation began.
    clock_start: Moment,
    pub now: Moment,
    pub membership: Membership,
    pub replica: Replica<()>,
    alarm: Option<Moment>,
    pub scrapers: usize,
    admitted: Vec<Admission>,
    in_flight: VecDeque<(Moment, Admission, Report)>,
    /// Retries that the budget has allowed.
    pub retries: usize,
    /// Each Retry-After that it got: when it ends, and what must be confirmed for Redis to have it.
    pub holds: Vec<(Duration, Sequence)>,
    pub is_cut_off: bool,
    pub connection: Option<Connection>,
    batch: Batch,
    /// For each round trip under way, what to do with its replies.
    on_replies: VecDeque<Vec<OnReply>>,
}

#[derive(Default)]
struct Batch {
    steps: Vec<(Step, OnReply)>,
    messages: Vec<(Option<InstanceId>, Message)>,
    publication: Option<Urgency>,
}

enum OnReply {
    Nothing,
    Beat(Moment),
    Claim(u64),
    Save(SaveReceipt),
    CheckHeard(InstanceId),
}

impl Instance {
    pub fn new(position: usize, clock_start: Moment, elapsed: Duration, rules: Rules) -> Self {
        let now = clock_start + elapsed;
        Self {
            position,
            clock_start,
            now,
            membership: Membership::new(now),
            replica: Replica::new(Origin::new(now, &rules, position as u64), rules, true),
            alarm: None,
            scrapers: 4,
            admitted: Vec::new(),
            in_flight: VecDeque::new(),
            retries: 0,
            holds: Vec::new(),
            is_cut_off: true,
            connection: None,
            batch: Batch::default(),
            on_replies: VecDeque::new(),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.membership.link().mode, Mode::Shared { .. })
    }

    pub fn summary(&self) -> Summary {
        self.replica.pacing().summary(self.now, self.replica.rules())
    }

    /// Returns what must be confirmed for Redis to have the order.
    pub fn order(&mut self, order: &Order) -> Sequence {
        self.update(|replica, cx| replica.order(order, cx)).unwrap();
        self.replica.last_pending()
    }

    pub fn connect(&mut self, id: InstanceId) {
        (self.connection, self.batch, self.on_replies) = (Some(Connection::new(id)), Batch::default(), VecDeque::new());
        self.membership.on_connected(id, self.now);
    }

    /// `delay` is `None` during a partition. Requests go first, so that a process that wakes has read nothing yet.
    pub fn run(&mut self, elapsed: Duration, site: &mut Site, delay: Option<Duration>) {
        self.now = self.clock_start + elapsed;
        self.run_requests(site);
        let beat = self.membership.tick(self.now);
        self.apply_changes();
        let can_read = delay.is_some();
        self.is_cut_off |= !can_read;
        if can_read && !self.read(elapsed) || self.membership.is_connection_dead(self.now) {
            self.connection = None;
            self.membership.on_disconnected(self.now);
            return self.apply_changes();
        }
        self.write(beat, elapsed + delay.unwrap_or_default());
    }

    pub fn update<T>(&mut self, change: impl FnOnce(&mut Replica<()>, &mut Context<()>) -> T) -> T {
        let mut cx = Context::new(self.now, self.membership.link());
        let result;
        (result, self.alarm) = self.replica.update(&mut cx, change);
        for effect in cx.effects {
            match effect {
                Effect::Admit((), admission) => self.admitted.push(admission),
                Effect::Send(to, message) => self.batch.messages.push((to, message)),
                Effect::Claim { term } => self.batch.steps.push((Step::Claim, OnReply::Claim(term))),
                Effect::Resign => self.batch.steps.push((Step::Resign, OnReply::Nothing)),
                Effect::Publish(urgency) => self.batch.publication = self.batch.publication.max(Some(urgency)),
                Effect::Unreadable => panic!("an instance could not read what another wrote"),
                _ => {}
            }
        }
        result
    }

    fn run_requests(&mut self, site: &mut Site) {
        let (now, elapsed) = (self.now, self.now.since(self.clock_start));
        while let Some((_, mut admission, report)) = self.in_flight.pop_front_if(|(due, ..)| *due <= now) {
            self.update(|replica, cx| replica.report(&mut admission, &report, cx));
            self.holds.extend(report.retry_after.map(|span| (elapsed + span, self.replica.last_pending())));
            if let Outcome::Failure(_) = report.outcome {
                self.retries += usize::from(self.update(|replica, cx| replica.claim_retry(&admission, cx)).is_some());
            }
            self.update(|replica, cx| replica.release(admission, cx));
        }
        while self.replica.waiting_here() + self.admitted.len() + self.in_flight.len() < self.scrapers {
            self.update(|replica, cx| replica.enqueue(RequestInfo::default(), (), cx));
        }
        if self.alarm.is_some_and(|alarm| alarm <= now) {
            self.update(|_, _| ());
        }
        for mut admission in std::mem::take(&mut self.admitted) {
            match self.update(|replica, cx| replica.depart(&mut admission, cx)) {
                Departure::Now => {
                    let (is_apart, is_cut_off) = (!self.is_shared(), self.is_cut_off);
                    let report = site.answer(Arrival { at: elapsed, instance: self.position, is_apart, is_cut_off });
                    self.in_flight.push_back((now + Site::LATENCY, admission, report));
                }
                Departure::At(_) => self.admitted.push(admission),
                Departure::Requeue => self.update(|replica, cx| replica.release(admission, cx)),
            }
        }
    }

    /// Returns false if the connection has ended.
    fn read(&mut self, elapsed: Duration) -> bool {
        while let Some(connection) = &mut self.connection {
            let me = connection.id;
            match connection.to_instance.pop(elapsed) {
                None => return !connection.is_reset,
                Some(Incoming::Message(text)) => {
                    let wire::Delivery { from, clock, envelopes } = wire::read(&text, self.now).unwrap();
                    for Envelope { message, .. } in envelopes.into_iter().flatten().filter(|_| from != me) {
                        self.update(|replica, cx| replica.on_message(from, message, clock, cx));
                    }
                }
                Some(Incoming::Replies(replies)) => {
                    for (on_reply, reply) in self.on_replies.pop_front().unwrap().into_iter().zip(replies) {
                        if let Reply::Forgotten = reply {
                            return false;
                        }
                        self.handle_reply(me, on_reply, reply);
                    }
                    self.apply_changes();
                }
            }
        }
        true
    }

    fn handle_reply(&mut self, me: InstanceId, on_reply: OnReply, reply: Reply) {
        match (on_reply, reply) {
            (OnReply::Beat(sent), Reply::Alive(reply)) => self.membership.on_beat_reply(sent, reply, self.now),
            (OnReply::Claim(term), Reply::Leader(leader, stored)) => {
                self.update(|replica, cx| replica.on_claim(term, (leader != me).then_some(leader), &stored, cx));
            }
            (OnReply::Save(receipt), Reply::Done(was_accepted)) => {
                self.update(|replica, cx| replica.on_saved(&receipt, was_accepted, cx));
            }
            (OnReply::CheckHeard(instance), Reply::Done(false)) => {
                self.batch.steps.push((Step::Expel(instance), OnReply::Nothing));
                self.update(|replica, cx| replica.on_gone(instance, cx));
            }
            _ => {}
        }
    }

    /// One batch is under way at a time. A beat never waits for it.
    fn write(&mut self, beat: Option<curtsy_fleet::Beat>, arrives_at: Duration) {
        let Some(me) = self.connection.as_ref().map(|connection| connection.id) else { return };
        let mut commands = Vec::new();
        if let Some(beat) = beat {
            commands.push((Command::Step(Step::Beat(beat)), OnReply::Beat(self.now)));
            self.batch.publication = self.batch.publication.map(|_| Urgency::AtOnce);
        }
        if self.on_replies.iter().flatten().all(|on_reply| matches!(on_reply, OnReply::Beat(_))) {
            if self.batch.publication.take_if(|urgency| *urgency == Urgency::AtOnce).is_some()
                && let Some(publication) = self.update(|replica, cx| replica.publication(me, Story::default, cx))
            {
                self.batch.steps.push((Step::Save(publication.stored), OnReply::Save(publication.receipt)));
                self.batch.messages.extend(publication.messages);
            }
            commands.extend(self.batch.steps.drain(..).map(|(step, on_reply)| (Command::Step(step), on_reply)));
            for (to, message) in self.batch.messages.drain(..) {
                let text = wire::write(me, self.now, [Envelope { origin: "site".into(), message }]);
                commands.push((Command::Publish(to, text), to.map_or(OnReply::Nothing, OnReply::CheckHeard)));
            }
        }
        if let Some(connection) = self.connection.as_mut().filter(|_| !commands.is_empty()) {
            let (commands, on_replies) = commands.into_iter().unzip();
            connection.to_redis.push(arrives_at, commands);
            self.on_replies.push_back(on_replies);
        }
    }

    fn apply_changes(&mut self) {
        for change in self.membership.take_changes() {
            match change {
                Change::Link => {
                    self.is_cut_off &= !self.is_shared();
                    self.update(|_, _| ());
                }
                Change::Gone(instance) => self.update(|replica, cx| replica.on_gone(instance, cx)),
            }
        }
    }
}
