//! Instances, Redis and a site, and the faults that can befall them.

use std::sync::Arc;
use std::time::Duration;

use curtsy_fleet::InstanceId;
use pace::{ExitId, ExitPool, Fingerprint, Moment, Policy, PoolMember, Rate, RateMode, Rules};

use crate::instance::Instance;
use crate::network::{Command, Incoming};
use crate::redis::{Redis, Reply};
use crate::site::Site;

/// The fleet's fixed rate, a second.
pub const RATE: usize = 10;

pub struct World {
    /// Since the simulation began.
    pub now: Duration,
    pub machines: Vec<Machine>,
    pub site: Site,
    redis: Redis,
    redis_down_until: Duration,
    last_id: InstanceId,
    random: fastrand::Rng,
}

pub struct Machine {
    pub instance: Instance,
    /// To Redis, one way.
    pub delay: Duration,
    pub frozen_until: Duration,
    /// No packet passes until then, and neither side is told.
    pub partitioned_until: Duration,
    /// A crashed process starts again then, with an empty state folder.
    pub down_until: Duration,
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    /// The first instance leads, and all have shared for a while.
    pub fn start(instances: usize, seed: u64) -> Self {
        let (now, machines, site, redis, redis_down_until, last_id) = Default::default();
        let mut world =
            Self { now, machines, site, redis, redis_down_until, last_id, random: fastrand::Rng::with_seed(seed) };
        for position in 0..instances {
            let instance = world.new_instance(position, world.now);
            let (frozen_until, partitioned_until, down_until) = Default::default();
            world.machines.push(Machine { instance, delay: millis(1), frozen_until, partitioned_until, down_until });
            let head_start = millis(world.random.u64(50..500));
            world.run_for(head_start);
        }
        world.run_for(millis(2000));
        world
    }

    pub fn instance(&mut self, position: usize) -> &mut Instance {
        &mut self.machines[position].instance
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.step();
        }
    }

    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let deadline = self.now + millis(20_000);
        while !is_done(self) {
            assert!(self.now < deadline, "the fleet is stuck");
            self.step();
        }
    }

    pub fn freeze(&mut self, position: usize, span: Duration) {
        self.machines[position].frozen_until = self.now + span;
    }

    pub fn partition(&mut self, position: usize, span: Duration) {
        self.machines[position].partitioned_until = self.now + span;
    }

    /// Loses all that is on the way.
    pub fn reset_connection(&mut self, position: usize) {
        let instance = self.instance(position);
        instance.is_cut_off = true;
        if let Some(connection) = &mut instance.connection {
            connection.is_reset = true;
            while connection.to_instance.pop(Duration::MAX).is_some() {}
        }
    }

    pub fn crash(&mut self, position: usize, down_for: Duration) {
        let starts_at = self.now + down_for;
        self.machines[position].instance = self.new_instance(position, starts_at);
        self.machines[position].down_until = starts_at;
        self.note_newcomers();
    }

    /// It comes back empty.
    pub fn restart_redis(&mut self, down_for: Duration) {
        (self.redis, self.redis_down_until) = (Redis::default(), self.now + down_for);
        for connection in self.machines.iter_mut().filter_map(|machine| machine.instance.connection.as_mut()) {
            connection.is_reset = true;
        }
        self.note_newcomers();
    }

    /// A process that has never seen Redis shares as soon as Redis is back, while those that return are still apart.
    fn note_newcomers(&mut self) {
        let has_newcomer = self.machines.iter().any(|machine| machine.down_until > self.now);
        if has_newcomer && self.now < self.redis_down_until {
            for machine in &mut self.machines {
                machine.instance.is_cut_off = true;
            }
        }
    }

    pub fn step(&mut self) {
        self.now += millis(2);
        let now = self.now;
        for position in 0..self.machines.len() {
            let machine = &mut self.machines[position];
            let is_reachable = now >= machine.partitioned_until;
            if now >= machine.frozen_until.max(machine.down_until) {
                let had_connection = machine.instance.connection.is_some();
                machine.instance.run(now, &mut self.site, is_reachable.then_some(machine.delay));
                if !had_connection && is_reachable && now >= self.redis_down_until {
                    self.last_id += 1;
                    machine.instance.connect(self.last_id);
                }
            }
            if is_reachable {
                self.serve(position);
            }
        }
    }

    /// Redis runs what has reached it from one instance.
    fn serve(&mut self, position: usize) {
        let now = self.now;
        while let Some(connection) = self.instance(position).connection.as_mut().filter(|open| !open.is_reset)
            && let Some(commands) = connection.to_redis.pop(now)
        {
            let caller = connection.id;
            let replies = commands.into_iter().map(|command| match command {
                Command::Step(step) => self.redis.run(caller, step, now),
                Command::Publish(to, text) => Reply::Done(self.deliver(to, || Incoming::Message(text.clone()))),
            });
            let mut replies = Vec::from_iter(replies);
            self.deliver(Some(caller), || Incoming::Replies(std::mem::take(&mut replies)));
        }
    }

    /// Returns whether Redis had a connection to write to.
    fn deliver(&mut self, to: Option<InstanceId>, mut incoming: impl FnMut() -> Incoming) -> bool {
        let mut was_heard = false;
        for machine in &mut self.machines {
            if let Some(connection) = &mut machine.instance.connection
                && !connection.is_reset
                && to.is_none_or(|id| id == connection.id)
            {
                connection.to_instance.push(self.now + machine.delay, incoming());
                was_heard = true;
            }
        }
        was_heard
    }

    fn new_instance(&mut self, position: usize, starts_at: Duration) -> Instance {
        let exit = PoolMember { id: ExitId(1), name: "direct".into(), fingerprint: Fingerprint::default() };
        let policy =
            Policy { rate: RateMode::Fixed(Rate::per_second(RATE as f64)), concurrency: 16, ..Policy::default() };
        let rules = Rules { policy: Arc::new(policy), pool: Arc::new(ExitPool::new(vec![exit])) };
        let clock_start = Moment::from_unix(Duration::from_secs(1_800_000_000 + self.random.u64(..7200)));
        Instance::new(position, clock_start, starts_at, rules)
    }
}
