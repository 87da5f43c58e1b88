//! An origin's controller, and the requests that wait for it.

use std::collections::BTreeMap;
use std::time::Duration;

use pace::{Moment, Place, ProbeRefused, Queue, Rate, RequestInfo, Rules};

use crate::effect::{Context, Effect, InstanceId};
use crate::order::Order;
use crate::state::State;

pub(crate) struct Gate<W> {
    pub state: State,
    /// The rules in force. In a fleet the policy is the strictest of the instances'.
    pub rules: Rules,
    /// Empty unless this instance decides who leaves.
    pub queue: Queue<Claimant>,
    /// This instance's own waiting requests, in order of arrival. They keep that order through a change of role.
    waiters: BTreeMap<WaiterId, Waiter<W>>,
    last_waiter: u64,
    robots: RobotsLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(u64);

pub(crate) struct Waiter<W> {
    pub request: RequestInfo,
    pub handle: W,
    pub position: Position,
}

/// Where a request waits.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    /// It is not yet known who leads.
    Nowhere,
    Queued(Place),
    /// In a leader's queue, under this number.
    Asked(u64),
}

/// Whose turn a place in the queue is.
pub(crate) enum Claimant {
    Local(WaiterId),
    Follower(InstanceId, u64),
}

/// The strictest limit that robots.txt has given any client lately.
#[derive(Default)]
struct RobotsLimit {
    rate: Option<Rate>,
    /// When to take a laxer one.
    lapses_at: Moment,
}

impl<W> Gate<W> {
    pub fn new(state: State, rules: Rules) -> Self {
        let (queue, waiters, robots) = Default::default();
        Self { state, rules, queue, waiters, last_waiter: 0, robots }
    }

    pub fn add_waiter(&mut self, request: RequestInfo, handle: W) -> WaiterId {
        self.last_waiter += 1;
        let id = WaiterId(self.last_waiter);
        self.waiters.insert(id, Waiter { request, handle, position: Position::Nowhere });
        id
    }

    /// Also takes it out of the queue.
    pub fn remove_waiter(&mut self, id: WaiterId) -> Option<Waiter<W>> {
        let waiter = self.waiters.remove(&id)?;
        if let Position::Queued(place) = waiter.position {
            self.queue.remove(place);
        }
        if self.waiters.is_empty() {
            // An emptied map keeps its root node, which is large for each of many idle origins.
            self.waiters = BTreeMap::new();
        }
        Some(waiter)
    }

    pub fn waiter_mut(&mut self, id: WaiterId) -> Option<&mut Waiter<W>> {
        self.waiters.get_mut(&id)
    }

    pub fn waiter_ids(&self) -> Vec<WaiterId> {
        self.waiters.keys().copied().collect()
    }

    pub fn waiting_here(&self) -> usize {
        self.waiters.len()
    }

    pub fn enqueue(&mut self, id: WaiterId) {
        if let Some(waiter) = self.waiters.get_mut(&id) {
            waiter.position = Position::Queued(self.queue.push(waiter.request, Claimant::Local(id)));
        }
    }

    /// Empties the queue. This instance's own requests go on waiting.
    pub fn clear_positions(&mut self) {
        self.queue.clear();
        for waiter in self.waiters.values_mut() {
            waiter.position = Position::Nowhere;
        }
    }

    pub fn apply(&mut self, order: &Order, cx: &mut Context<W>) -> Result<(), ProbeRefused> {
        if let Order::Forget { .. } = order {
            cx.effects.push(Effect::Forgotten);
        }
        order.apply(&mut self.state.pacing, cx.now, &self.rules)
    }

    pub fn set_rules(&mut self, rules: Rules, now: Moment) {
        self.rules = rules;
        self.state.pacing.reconfigure(now, &self.rules);
    }

    pub fn robots_limit(&self) -> Option<Rate> {
        self.robots.rate
    }

    pub fn limit_by_robots(&mut self, limit: Option<Rate>, now: Moment) {
        let is_as_strict = self.robots.rate.is_none_or(|current| limit.is_some_and(|limit| limit <= current));
        if is_as_strict || now >= self.robots.lapses_at {
            self.state.pacing.set_robots_limit(now, &self.rules, limit);
            self.robots = RobotsLimit { rate: limit, lapses_at: now + ROBOTS_LIMIT_LASTS };
        }
    }

    /// Lets the next limit from robots.txt replace the current one, even if it is laxer.
    pub fn expire_robots_limit(&mut self) {
        self.robots.lapses_at = Moment::EPOCH;
    }
}

/// Long enough that two scrapers with different limits in one robots.txt both get the stricter.
const ROBOTS_LIMIT_LASTS: Duration = Duration::from_secs(600);
