//! The requests that wait for one origin.

use std::collections::{BTreeMap, BTreeSet};

use crate::wait::{Blocked, Obstacle, Unblocked};
use crate::{Kind, Moment, Origin, Rules, Ticket, Wait, Want};

/// First in, first out, with retries ahead and our own probes behind. A waiter that something of its own holds up
/// steps into a siding and lets the others pass; only the head of a siding is ever looked at again.
#[derive(Debug)]
pub struct Queue<W> {
    /// Most origins have nobody waiting.
    waiting: Option<Box<Waiting<W>>>,
    arrivals: u64,
}

/// A waiter's place in its queue. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u64);

#[derive(Debug)]
struct Waiting<W> {
    waiters: BTreeMap<Place, Waiter<W>>,
    /// Those to try next: all that are in no siding, and the head of each siding that may have cleared.
    line: BTreeSet<Place>,
    blocked: BTreeMap<Obstacle, BlockedQueue>,
    alarms: BTreeSet<(Moment, Obstacle)>,
    pool_revision: u32,
}

#[derive(Debug)]
struct Waiter<W> {
    request: Want,
    payload: W,
    queue: Option<Obstacle>,
}

#[derive(Debug, Default)]
struct BlockedQueue {
    places: BTreeSet<Place>,
    alarm: Option<Moment>,
}

impl<W> Queue<W> {
    pub fn push(&mut self, request: Want, payload: W) -> Place {
        self.arrivals += 1;
        let place = Place::new(request.kind, self.arrivals);
        let waiting = self.waiting.get_or_insert_with(|| {
            let (waiters, line, blocked, alarms) = Default::default();
            Box::new(Waiting { waiters, line, blocked, alarms, pool_revision: 0 })
        });
        waiting.waiters.insert(place, Waiter { request, payload, queue: None });
        waiting.line.insert(place);
        place
    }

    pub fn remove(&mut self, place: Place) -> Option<W> {
        let payload = self.waiting.as_mut()?.take(place);
        self.waiting.take_if(|waiting| waiting.waiters.is_empty());
        payload
    }

    pub fn len(&self) -> usize {
        self.waiting.as_ref().map_or(0, |waiting| waiting.waiters.len())
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_none()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = W> + use<W> {
        self.waiting.take().into_iter().flat_map(|waiting| waiting.waiters.into_values()).map(|waiter| waiter.payload)
    }

    /// Admits everyone who may leave now, and returns when to call again. Call it also after anything that changes the
    /// queue, the origin or its rules.
    pub fn release(
        &mut self,
        now: Moment,
        origin: &mut Origin,
        rules: &Rules,
        mut leave: impl FnMut(W, Ticket),
    ) -> Option<Moment> {
        let unblocked = origin.take_unblocked();
        let waiting = self.waiting.as_mut()?;
        let pool_changed =
            std::mem::replace(&mut waiting.pool_revision, rules.pool.revision()) != waiting.pool_revision;
        waiting.wake(now, if pool_changed { Unblocked::All } else { unblocked });
        let mut alarm = None;
        while let Some(&place) = waiting.line.first()
            && let Some(waiter) = waiting.waiters.get(&place)
        {
            match origin.try_admit(now, rules, &waiter.request) {
                Ok(ticket) => {
                    waiting.take(place).into_iter().zip([ticket]).for_each(|(payload, ticket)| leave(payload, ticket))
                }
                Err(Blocked { obstacle: Some(obstacle), alarm, .. }) => waiting.block(place, obstacle, alarm),
                Err(stop) => {
                    alarm = stop.alarm;
                    break;
                }
            }
        }
        let alarm = alarm.into_iter().chain(waiting.alarms.first().map(|&(moment, _)| moment)).min();
        self.waiting.take_if(|waiting| waiting.waiters.is_empty());
        alarm
    }

    /// The soonest that a newcomer could leave, counting those ahead of it, and the main reason for the wait.
    pub fn forecast(&self, now: Moment, origin: &Origin, rules: &Rules, request: &Want) -> Wait {
        let last = Place::new(request.kind, self.arrivals + 1);
        let ahead = |obstacle: Option<Obstacle>| {
            let Some(waiting) = &self.waiting else { return 0 };
            let places = match obstacle {
                Some(obstacle) => waiting.blocked.get(&obstacle).map(|queue| &queue.places),
                None => Some(&waiting.line),
            };
            // Few come after a client's first attempt, and few before anything else.
            places.map_or(0, |places| match request.kind {
                Kind::First | Kind::Probe => places.len() - places.range(last..).count(),
                Kind::Retry | Kind::Robots => places.range(..last).count(),
            })
        };
        origin.forecast(now, rules, request, ahead)
    }
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { waiting: None, arrivals: 0 }
    }
}

impl Place {
    fn new(kind: Kind, arrival: u64) -> Self {
        let rank: u64 = match kind {
            Kind::Retry | Kind::Robots => 0,
            Kind::First => 1,
            Kind::Probe => 2,
        };
        Self(rank << 62 | arrival)
    }
}

impl<W> Waiting<W> {
    fn take(&mut self, place: Place) -> Option<W> {
        let waiter = self.waiters.remove(&place)?;
        let was_awake = self.line.remove(&place);
        if let Some(obstacle) = waiter.queue {
            self.leave_blocked_queue(place, obstacle, was_awake);
        }
        Some(waiter.payload)
    }

    fn block(&mut self, place: Place, obstacle: Obstacle, alarm: Option<Moment>) {
        self.line.remove(&place);
        let before = self.waiters.get_mut(&place).and_then(|waiter| waiter.queue.replace(obstacle));
        if let Some(before) = before.filter(|&before| before != obstacle) {
            self.leave_blocked_queue(place, before, true);
        }
        self.blocked.entry(obstacle).or_default().places.insert(place);
        self.set_alarm(obstacle, alarm);
    }

    /// If the one who leaves `was_awake`, the obstacle may be gone for the next as well.
    fn leave_blocked_queue(&mut self, place: Place, obstacle: Obstacle, was_awake: bool) {
        let Some(queue) = self.blocked.get_mut(&obstacle) else { return };
        queue.places.remove(&place);
        if queue.places.is_empty() {
            self.set_alarm(obstacle, None);
            self.blocked.remove(&obstacle);
        } else if was_awake {
            self.line.extend(queue.places.first());
        }
    }

    fn set_alarm(&mut self, obstacle: Obstacle, alarm: Option<Moment>) {
        let Some(queue) = self.blocked.get_mut(&obstacle) else { return };
        if let Some(old) = std::mem::replace(&mut queue.alarm, alarm) {
            self.alarms.remove(&(old, obstacle));
        }
        self.alarms.extend(alarm.map(|moment| (moment, obstacle)));
    }

    fn wake(&mut self, now: Moment, unblocked: Unblocked) {
        let head = |queue: &BlockedQueue| queue.places.first().copied();
        while let Some(&(_, obstacle)) = self.alarms.first().filter(|&&(moment, _)| moment <= now) {
            self.set_alarm(obstacle, None);
            self.line.extend(self.blocked.get(&obstacle).and_then(head));
        }
        match unblocked {
            Unblocked::Nothing => {}
            Unblocked::All => self.line.extend(self.blocked.values().filter_map(head)),
            Unblocked::Exit(exit) => {
                let own = self.blocked.get(&Obstacle::Exit(exit));
                let shared = self.blocked.range(Obstacle::FreeExits..).map(|(_, queue)| queue);
                self.line.extend(own.into_iter().chain(shared).filter_map(head));
            }
        }
    }
}
