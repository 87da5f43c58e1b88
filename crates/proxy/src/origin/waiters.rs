//! The clients' requests that wait for one origin, in its queue or anywhere else, and for how long each cause has held.

use std::collections::BTreeMap;
use std::time::Duration;

use pace::{Moment, RequestInfo};

use crate::base::wait_cause::{ByCause, WaitCause, WaitTimes};

#[derive(Default)]
pub struct Waiters {
    requests: BTreeMap<WaiterId, RequestInfo>,
    counts: ByCause<usize>,
    arrivals: u64,
    /// What the last look found, and since when every look has found that.
    cause: Option<WaitCause>,
    since: Moment,
    /// What the largest group said that it waits for, when a request last came.
    largest: Option<WaitCause>,
    /// For how long each cause had held by `since`.
    times: WaitTimes,
    /// The one that the log has been told of.
    stoppage: Option<Stoppage>,
}

/// What a request says that it waits for, and its place among those that say the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId {
    pub awaits: WaitCause,
    arrival: u64,
}

/// Requests that say the same. The one that has waited longest stands for them all.
pub struct Group<'a> {
    pub awaits: WaitCause,
    pub oldest: &'a RequestInfo,
    pub count: usize,
}

/// A cause other than the pace that has lasted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stoppage {
    pub cause: WaitCause,
    pub since: Moment,
    pub last_seen: Moment,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Began(Stoppage),
    Ended(Stoppage),
}

impl Waiters {
    pub fn add(&mut self, awaits: WaitCause, request: RequestInfo) -> WaiterId {
        self.arrivals += 1;
        *self.counts.of(awaits) += 1;
        let id = WaiterId { awaits, arrival: self.arrivals };
        self.requests.insert(id, request);
        id
    }

    pub fn remove(&mut self, id: WaiterId) {
        if self.requests.remove(&id).is_some() {
            *self.counts.of(id.awaits) -= 1;
        }
    }

    pub fn count(&self) -> usize {
        self.requests.len()
    }

    /// Whether another group has become the largest since the last call, so that the cause may have changed.
    pub fn take_shift(&mut self) -> bool {
        let largest = self.groups().max_by_key(|group| group.count).map(|group| group.awaits);
        std::mem::replace(&mut self.largest, largest) != largest
    }

    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.counts.entries().filter_map(|(awaits, count)| {
            let (_, oldest) = self.requests.range(WaiterId { awaits, arrival: 0 }..).next()?;
            Some(Group { awaits, oldest, count })
        })
    }

    /// For how long each cause has held in all. Two readings give a request's share.
    pub fn times(&self, now: Moment) -> WaitTimes {
        let mut times = self.times;
        *times.of(self.cause.unwrap_or_default()) += now.since(self.since);
        times
    }

    pub fn has_stoppage(&self) -> bool {
        self.stoppage.is_some()
    }

    pub fn note_cause(&mut self, cause: Option<WaitCause>, now: Moment) {
        if cause != self.cause {
            (self.times, self.cause, self.since) = (self.times(now), cause, now);
        }
    }

    /// What the log should be told, given the cause that was noted last.
    pub fn take_change(&mut self, now: Moment) -> Option<Change> {
        if let Some(stoppage) = &mut self.stoppage {
            if self.cause == Some(stoppage.cause) {
                stoppage.last_seen = now;
            }
            let has_ended = now.since(stoppage.last_seen) >= patience(stoppage.cause);
            return self.stoppage.take_if(|_| has_ended).map(Change::Ended);
        }
        let cause = self.cause.filter(|&cause| self.count() > 0 && now.since(self.since) >= patience(cause))?;
        Some(Change::Began(*self.stoppage.insert(Stoppage { cause, since: self.since, last_seen: now })))
    }
}

/// For how long a cause must hold, or be gone, before that is news. Those that come and go in a healthy crawl get long.
fn patience(cause: WaitCause) -> Duration {
    match cause {
        WaitCause::Pace => Duration::MAX,
        WaitCause::Paused | WaitCause::Budget | WaitCause::Exit => Duration::from_secs(1),
        WaitCause::Outage | WaitCause::Storage => Duration::from_secs(5),
        _ => Duration::from_secs(15),
    }
}

#[cfg(test)]
mod tests {
    use WaitCause::{Budget, Concurrency, Hold, Pace, Robots};

    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::EPOCH + Duration::from_secs(seconds)
    }

    /// The seconds at which the log is told something, with one request waiting and a look each second.
    fn told(cause_at: impl Fn(u64) -> WaitCause) -> Vec<(u64, Change)> {
        let mut waiters = Waiters::default();
        waiters.add(Pace, RequestInfo::default());
        let look = |second| {
            waiters.note_cause(Some(cause_at(second)), at(second));
            Some((second, waiters.take_change(at(second))?))
        };
        (0..300).filter_map(look).collect()
    }

    #[test]
    fn a_stoppage_is_told_once_when_it_begins_and_once_when_it_ends() {
        let stoppage = |last_seen| Stoppage { cause: Budget, since: at(10), last_seen: at(last_seen) };
        let changes = told(|second| if (10..200).contains(&second) { Budget } else { Pace });
        assert_eq!(changes, [(11, Change::Began(stoppage(11))), (200, Change::Ended(stoppage(199)))]);
    }

    #[test]
    fn a_cause_that_comes_and_goes_does_not_flood_the_log() {
        assert_eq!(told(|second| if second % 10 == 0 { Pace } else { Concurrency }), []);
        assert_eq!(told(|second| if second % 30 == 29 { Pace } else { Concurrency }).len(), 1);
    }

    #[test]
    fn a_wait_is_divided_among_the_causes_that_held_during_it() {
        let mut waiters = Waiters::default();
        waiters.note_cause(Some(Pace), at(100));
        let before = waiters.times(at(103));
        waiters.note_cause(Some(Hold), at(105));
        let shares = Vec::from_iter((waiters.times(at(165)) - before).entries());
        assert_eq!(shares, [(Pace, Duration::from_secs(2)), (Hold, Duration::from_secs(60))]);
    }

    #[test]
    fn the_oldest_of_each_group_stands_for_it() {
        let mut waiters = Waiters::default();
        let ids = [(Robots, 1), (Pace, 2), (Pace, 3), (Robots, 4), (Pace, 5)]
            .map(|(awaits, url)| waiters.add(awaits, RequestInfo { url, ..RequestInfo::default() }));
        waiters.remove(ids[1]);
        let groups = Vec::from_iter(waiters.groups().map(|group| (group.awaits, group.oldest.url, group.count)));
        assert_eq!(groups, [(Pace, 3, 2), (Robots, 1, 2)]);
    }
}
