//! The requests that wait for one origin.

use std::collections::{BTreeMap, BTreeSet};

use crate::origin::forecast;
use crate::wait::{Blocked, Obstacle, Unblocked};
use crate::{Moment, Origin, RequestInfo, RequestKind, Rules, Ticket, Wait};

/// First in, first out, with retries ahead and our own probes behind. A waiter that an obstacle of its own blocks
/// moves to that obstacle's queue and lets the others pass. Only the head of such a queue is ever looked at again.
#[derive(Debug)]
pub struct Queue<W> {
    /// Most origins have nobody waiting.
    lines: Option<Box<Lines<W>>>,
    arrivals: u64,
}

/// A waiter's place in its queue. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u64);

#[derive(Debug)]
struct Lines<W> {
    waiters: BTreeMap<Place, Waiter<W>>,
    /// Those to try next: all that no obstacle blocks, and the head of each blocked queue whose obstacle may be gone.
    ready: BTreeSet<Place>,
    blocked: BTreeMap<Obstacle, BlockedQueue>,
    alarms: BTreeSet<(Moment, Obstacle)>,
    pool_revision: u32,
}

#[derive(Debug)]
struct Waiter<W> {
    request: RequestInfo,
    payload: W,
    blocked_by: Option<Obstacle>,
}

/// Those who wait for one obstacle.
#[derive(Debug, Default)]
struct BlockedQueue {
    places: BTreeSet<Place>,
    alarm: Option<Moment>,
}

impl<W> Queue<W> {
    pub fn push(&mut self, request: RequestInfo, payload: W) -> Place {
        self.arrivals += 1;
        let place = Place::new(request.kind, self.arrivals);
        let lines = self.lines.get_or_insert_with(|| {
            Box::new(Lines {
                waiters: BTreeMap::new(),
                ready: BTreeSet::new(),
                blocked: BTreeMap::new(),
                alarms: BTreeSet::new(),
                pool_revision: 0,
            })
        });
        lines.waiters.insert(place, Waiter { request, payload, blocked_by: None });
        lines.ready.insert(place);
        place
    }

    pub fn remove(&mut self, place: Place) -> Option<W> {
        let payload = self.lines.as_mut()?.take(place);
        self.lines.take_if(|lines| lines.waiters.is_empty());
        payload
    }

    pub fn len(&self) -> usize {
        self.lines.as_ref().map_or(0, |lines| lines.waiters.len())
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_none()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = W> + use<W> {
        self.lines.take().into_iter().flat_map(|lines| lines.waiters.into_values()).map(|waiter| waiter.payload)
    }

    /// Admits everyone who may leave now, and returns when to call again. Call it also after anything that changes the
    /// queue, the origin or its rules.
    pub fn admit_ready(
        &mut self,
        now: Moment,
        origin: &mut Origin,
        rules: &Rules,
        mut leave: impl FnMut(W, Ticket),
    ) -> Option<Moment> {
        let unblocked = origin.take_unblocked();
        let lines = self.lines.as_mut()?;
        let revision = rules.pool.revision();
        let pool_changed = revision != lines.pool_revision;
        lines.pool_revision = revision;
        lines.wake(now, if pool_changed { Unblocked::All } else { unblocked });
        let mut alarm = None;
        while let Some(&place) = lines.ready.first()
            && let Some(waiter) = lines.waiters.get(&place)
        {
            match origin.try_admit(now, rules, &waiter.request) {
                Ok(ticket) => {
                    if let Some(payload) = lines.take(place) {
                        leave(payload, ticket);
                    }
                }
                Err(Blocked { obstacle: Some(obstacle), alarm, .. }) => lines.block(place, obstacle, alarm),
                Err(blocked) => {
                    alarm = blocked.alarm;
                    break;
                }
            }
        }
        let alarm = alarm.into_iter().chain(lines.alarms.first().map(|&(moment, _)| moment)).min();
        self.lines.take_if(|lines| lines.waiters.is_empty());
        alarm
    }

    /// The soonest that a newcomer could leave, counting those ahead of it, and the main reason for the wait.
    pub fn forecast(&self, now: Moment, origin: &Origin, rules: &Rules, request: &RequestInfo) -> Wait {
        let last = Place::new(request.kind, self.arrivals + 1);
        let ahead = |obstacle: Option<Obstacle>| {
            let Some(lines) = &self.lines else { return 0 };
            let places = match obstacle {
                Some(obstacle) => lines.blocked.get(&obstacle).map(|queue| &queue.places),
                None => Some(&lines.ready),
            };
            // Counts from the nearer end: few waiters come after a first attempt, and few before a retry.
            places.map_or(0, |places| match request.kind {
                RequestKind::First | RequestKind::HealthCheck | RequestKind::Probe => {
                    places.len() - places.range(last..).count()
                }
                RequestKind::Retry | RequestKind::Control | RequestKind::Robots => places.range(..last).count(),
            })
        };
        forecast(origin, now, rules, request, ahead)
    }
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { lines: None, arrivals: 0 }
    }
}

impl Place {
    fn new(kind: RequestKind, arrival: u64) -> Self {
        let rank: u64 = match kind {
            RequestKind::Retry | RequestKind::Control | RequestKind::Robots => 0,
            RequestKind::First | RequestKind::HealthCheck => 1,
            RequestKind::Probe => 2,
        };
        Self(rank << 62 | arrival)
    }
}

impl<W> Lines<W> {
    fn take(&mut self, place: Place) -> Option<W> {
        let waiter = self.waiters.remove(&place)?;
        let was_ready = self.ready.remove(&place);
        if let Some(obstacle) = waiter.blocked_by {
            self.leave_blocked_queue(place, obstacle);
            // The obstacle may be gone for the next as well.
            if was_ready {
                self.wake_head(obstacle);
            }
        }
        Some(waiter.payload)
    }

    fn block(&mut self, place: Place, obstacle: Obstacle, alarm: Option<Moment>) {
        self.ready.remove(&place);
        let before = self.waiters.get_mut(&place).and_then(|waiter| waiter.blocked_by.replace(obstacle));
        if let Some(before) = before
            && before != obstacle
        {
            self.leave_blocked_queue(place, before);
            self.wake_head(before);
        }
        self.blocked.entry(obstacle).or_default().places.insert(place);
        self.set_alarm(obstacle, alarm);
    }

    fn leave_blocked_queue(&mut self, place: Place, obstacle: Obstacle) {
        let Some(queue) = self.blocked.get_mut(&obstacle) else { return };
        queue.places.remove(&place);
        if queue.places.is_empty() {
            self.set_alarm(obstacle, None);
            self.blocked.remove(&obstacle);
        }
    }

    fn wake_head(&mut self, obstacle: Obstacle) {
        if let Some(queue) = self.blocked.get(&obstacle) {
            self.ready.extend(queue.places.first());
        }
    }

    fn set_alarm(&mut self, obstacle: Obstacle, alarm: Option<Moment>) {
        let Some(queue) = self.blocked.get_mut(&obstacle) else { return };
        if let Some(old) = std::mem::replace(&mut queue.alarm, alarm) {
            self.alarms.remove(&(old, obstacle));
        }
        if let Some(moment) = alarm {
            self.alarms.insert((moment, obstacle));
        }
    }

    fn wake(&mut self, now: Moment, unblocked: Unblocked) {
        let head = |queue: &BlockedQueue| queue.places.first().copied();
        while let Some(&(moment, obstacle)) = self.alarms.first()
            && moment <= now
        {
            self.set_alarm(obstacle, None);
            self.wake_head(obstacle);
        }
        match unblocked {
            Unblocked::Nothing => {}
            Unblocked::All => self.ready.extend(self.blocked.values().filter_map(head)),
            Unblocked::Exit(exit) => {
                let own = self.blocked.get(&Obstacle::Exit(exit));
                let shared = self.blocked.range(Obstacle::FreeExits..).map(|(_, queue)| queue);
                self.ready.extend(own.into_iter().chain(shared).filter_map(head));
            }
        }
    }
}
#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;
    use crate::fixtures::{at, rate, rules};

    #[test]
    fn waiters_behind_an_obstacle_let_others_pass_and_keep_their_own_order() {
        let policy =
            Policy { rate: crate::RateMode::Unlimited, path_rates: vec![Some(rate(1.0))], ..Policy::default() };
        let rules = rules(policy, 1);
        let mut origin = Origin::new(at(0.0), &rules, 0);
        let mut queue = Queue::default();
        let places = [('a', Some(0)), ('b', Some(0)), ('c', Some(0)), ('d', Some(0)), ('x', None)]
            .map(|(name, path)| queue.push(RequestInfo { path, ..RequestInfo::default() }, name));
        let mut order = String::new();
        let mut alarm = queue.admit_ready(at(0.0), &mut origin, &rules, |name, _| order.push(name));
        assert_eq!(queue.remove(places[1]), Some('b'));
        while let Some(now) = alarm {
            alarm = queue.admit_ready(now, &mut origin, &rules, |name, _| order.push(name));
        }
        assert_eq!((order.as_str(), queue.is_empty()), ("axcd", true));
    }
}
