//! The requests that wait for one origin.

mod line;
mod lines;

use std::collections::BTreeMap;

use crate::origin::forecast;
use crate::wait::{Blocked, Unblocked};
use crate::{Moment, Origin, RequestInfo, RequestKind, Rules, Ticket, Wait};
use lines::{LineId, Lines};

pub use line::Place;

/// Clients take turns, each with its requests in order of arrival. Retries go ahead and our own probes behind. A waiter
/// that an obstacle of its own blocks moves to that obstacle's line and lets the others pass.
#[derive(Debug)]
pub struct Queue<W> {
    /// Most origins have nobody waiting.
    lines: Option<Box<Lines<W>>>,
    /// Counts arrivals and turns.
    count: u64,
    vacated: Option<Box<Vacated>>,
}

/// When the requests that were given up had arrived, by URL.
#[derive(Debug, Default)]
struct Vacated(BTreeMap<u64, u64>);

impl<W> Queue<W> {
    pub fn push(&mut self, request: RequestInfo, payload: W) -> Place {
        self.count += 1;
        let kept = self.vacated.as_mut().filter(|_| keeps_place(&request)).and_then(|left| left.0.remove(&request.url));
        self.vacated.take_if(|vacated| vacated.0.is_empty());
        let place = Place::new(request.kind, kept.unwrap_or(self.count), self.count);
        self.lines.get_or_insert_default().push(place, request, payload);
        place
    }

    /// For a request that is given up. A client with a total deadline asks for it again, and then has this place back.
    pub fn remove(&mut self, place: Place) -> Option<W> {
        let (request, payload) = self.lines.as_mut()?.take(place, None)?;
        self.lines.take_if(|lines| lines.len() == 0);
        if keeps_place(&request) {
            let Vacated(arrivals) = &mut **self.vacated.get_or_insert_default();
            if arrivals.len() >= MAX_VACATED {
                // The keys are hashes, so this drops one at random.
                arrivals.pop_first();
            }
            arrivals.insert(request.url, place.arrival());
        }
        Some(payload)
    }

    pub fn len(&self) -> usize {
        self.lines.as_ref().map_or(0, |lines| lines.len())
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_none()
    }

    pub fn clear(&mut self) {
        self.lines = None;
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
        let pool_changed = std::mem::replace(&mut lines.pool_revision, revision) != revision;
        lines.wake(now, if pool_changed { Unblocked::All } else { unblocked });
        let mut alarm = None;
        while let Some((place, request)) = lines.next() {
            let is_asset = request.is_asset;
            match origin.try_admit(now, rules, request) {
                Ok(ticket) => {
                    self.count += 1;
                    if let Some((_, payload)) = lines.take(place, Some(self.count)) {
                        leave(payload, ticket);
                    }
                }
                Err(blocked @ Blocked { obstacle: None, .. }) if !lines.has_assets => {
                    alarm = blocked.alarm;
                    break;
                }
                Err(Blocked { obstacle, alarm, .. }) => lines.block_next(LineId { obstacle, is_asset }, alarm),
            }
        }
        let alarm = alarm.into_iter().chain(lines.next_alarm()).min();
        self.lines.take_if(|lines| lines.len() == 0);
        alarm
    }

    /// The soonest that a newcomer could leave, counting those ahead of it, and the main reason for the wait.
    pub fn forecast(&self, now: Moment, origin: &Origin, rules: &Rules, request: &RequestInfo) -> Wait {
        let kept = self.vacated.as_ref().filter(|_| keeps_place(request)).and_then(|left| left.0.get(&request.url));
        let place = Place::new(request.kind, kept.copied().unwrap_or(self.count + 1), self.count + 1);
        let ahead = |obstacle| self.lines.as_ref().map_or(0, |lines| lines.ahead_of(place, request, obstacle));
        forecast(origin, now, rules, request, ahead)
    }
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { lines: None, count: 0, vacated: None }
    }
}

/// A tunnel has no URL.
fn keeps_place(request: &RequestInfo) -> bool {
    request.kind == RequestKind::First && request.url != 0
}

const MAX_VACATED: usize = 4096;

#[cfg(test)]
mod tests;
