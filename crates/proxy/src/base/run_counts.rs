//! What the requests of a `curtsy run` got and cost, at one origin or at all.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use http::StatusCode;
use pace::RequestKind;
use serde::{Deserialize, Serialize};

use super::outcome::RequestOutcome;
use super::wait_cause::WaitTimes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunCounts {
    /// The program's own.
    pub requests: u64,
    /// As the program got them.
    pub statuses: BTreeMap<String, u64>,
    pub outcomes: BTreeMap<String, u64>,
    /// Requests that went into a tunnel, where no status can be seen.
    pub tunnelled: u64,
    /// Replies whose body was broken off, by either side.
    pub incomplete: u64,
    /// The site's, those that a retry hid from the program included.
    pub refusals: u64,
    pub added: AddedRequests,
    /// Of the program's requests and the added ones, as an origin's budget counts them.
    pub bytes: u64,
    pub wasted_bytes: u64,
    /// `None` if no exit with a price was used.
    pub cost: Option<f64>,
    /// Seconds by cause, summed over the requests.
    pub waited: BTreeMap<String, f64>,
}

/// What curtsy sent besides the program's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddedRequests {
    pub retries: u64,
    pub robots: u64,
    pub controls: u64,
    pub probes: u64,
}

impl RunCounts {
    /// Answers with a status of 2xx or 304.
    pub fn pages(&self) -> u64 {
        let pages = self.statuses.iter().filter(|(status, _)| status.starts_with('2') || *status == "304");
        pages.map(|(_, count)| count).sum()
    }

    /// Requests that the program hung up on.
    pub fn abandoned(&self) -> u64 {
        self.outcomes.get(RequestOutcome::Abandoned.name()).copied().unwrap_or(0)
    }

    /// Requests that curtsy answered itself, because they could not be sent in time.
    pub fn turned_away(&self) -> u64 {
        use RequestOutcome::{BudgetExhausted, Paused, QueueFull, WaitExceeded};
        let outcomes = [WaitExceeded, QueueFull, BudgetExhausted, Paused];
        outcomes.iter().filter_map(|outcome| self.outcomes.get(outcome.name())).sum()
    }

    pub(crate) fn count_request(&mut self, outcome: RequestOutcome, status: Option<StatusCode>) {
        self.requests += 1;
        add_to(&mut self.outcomes, outcome.name(), 1);
        match status {
            Some(status) => add_to(&mut self.statuses, status.as_str(), 1),
            None if outcome == RequestOutcome::Ok => self.tunnelled += 1,
            None => {}
        }
    }

    pub(crate) fn count_added(&mut self, kind: RequestKind) {
        match kind {
            RequestKind::First | RequestKind::Retry => self.added.retries += 1,
            RequestKind::Robots => self.added.robots += 1,
            RequestKind::Control | RequestKind::HealthCheck => self.added.controls += 1,
            RequestKind::Probe => self.added.probes += 1,
        }
    }

    pub(crate) fn count_wait(&mut self, times: WaitTimes) {
        for (cause, time) in times.entries() {
            add_to(&mut self.waited, cause.name(), time.as_secs_f64());
        }
    }

    pub(crate) fn count_bytes(&mut self, bytes: u64, cost: Option<f64>) {
        self.bytes += bytes;
        if let Some(cost) = cost {
            *self.cost.get_or_insert(0.0) += cost;
        }
    }
}

impl AddAssign<&Self> for RunCounts {
    fn add_assign(&mut self, other: &Self) {
        self.requests += other.requests;
        add_all(&mut self.statuses, &other.statuses);
        add_all(&mut self.outcomes, &other.outcomes);
        self.tunnelled += other.tunnelled;
        self.incomplete += other.incomplete;
        self.refusals += other.refusals;
        self.added.retries += other.added.retries;
        self.added.robots += other.added.robots;
        self.added.controls += other.added.controls;
        self.added.probes += other.added.probes;
        self.count_bytes(other.bytes, other.cost);
        self.wasted_bytes += other.wasted_bytes;
        add_all(&mut self.waited, &other.waited);
    }
}

/// Allocates only for a new key.
fn add_to<T: AddAssign>(sums: &mut BTreeMap<String, T>, key: &str, amount: T) {
    match sums.get_mut(key) {
        Some(sum) => *sum += amount,
        None => drop(sums.insert(key.to_owned(), amount)),
    }
}

fn add_all<T: AddAssign + Copy>(sums: &mut BTreeMap<String, T>, amounts: &BTreeMap<String, T>) {
    for (key, amount) in amounts {
        add_to(sums, key, *amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_found_the_queue_full_was_turned_away() {
        let mut counts = RunCounts::default();
        counts.count_request(RequestOutcome::Ok, Some(StatusCode::OK));
        counts.count_request(RequestOutcome::QueueFull, Some(StatusCode::TOO_MANY_REQUESTS));
        assert_eq!((counts.requests, counts.turned_away()), (2, 1));
    }
}
