//! Reads a record, and says which promises were broken.
//!
//! No allowance here is a fixed time, which a busy machine would overrun. They are counted in heartbeats, which slow
//! down when curtsy or the soak itself does.

mod exits;
mod holds;
mod repeats;
mod replies;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use super::HEADER_TIMEOUT;
use super::record::{Fault, Record, Visit};

pub struct Finding {
    pub promise: &'static str,
    /// How far the promise was put to the test.
    pub evidence: String,
    pub violations: Vec<String>,
}

struct Case<'a> {
    record: &'a Record,
    /// By the number of the call.
    visits_of: Vec<Vec<&'a Visit>>,
    /// Silences of curtsy so long that one of its timeouts may have run out with nobody at fault.
    freezes: Vec<Range<Duration>>,
}

/// After so many, curtsy has read what was written to it, and what it had written has arrived.
const BEATS_TO_NOTICE: usize = 6;

pub fn judge(record: &Record) -> Vec<Finding> {
    let case = Case::new(record);
    vec![
        holds::judge(&case),
        repeats::judge(&case),
        replies::judge_truth(&case),
        replies::judge_answers(&case),
        exits::judge(&case),
    ]
}

impl<'a> Case<'a> {
    fn new(record: &'a Record) -> Self {
        let mut visits_of = vec![Vec::new(); record.calls.len()];
        for visit in &record.visits {
            visits_of.get_mut(visit.call).into_iter().for_each(|visits| visits.push(visit));
        }
        let gaps = record.heartbeats.windows(2).map(|pair| pair[0]..pair[1]);
        Self { record, visits_of, freezes: gaps.filter(|gap| gap.end - gap.start > HEADER_TIMEOUT / 4).collect() }
    }

    fn beats_after(&self, moment: Duration, count: usize) -> Duration {
        let beats = &self.record.heartbeats;
        beats.get(beats.partition_point(|beat| *beat <= moment) + count - 1).copied().unwrap_or(Duration::MAX)
    }

    fn noticed(&self, moment: Duration) -> Duration {
        self.beats_after(moment, BEATS_TO_NOTICE)
    }

    fn happened(&self, fault: Fault, span: &Range<Duration>) -> bool {
        self.record.faults.iter().any(|(each, during)| *each == fault && overlap(during, span))
    }

    /// Whether something other than the site may have kept a reply from curtsy.
    fn was_cut_off(&self, exit: IpAddr, span: &Range<Duration>) -> bool {
        self.happened(Fault::ExitDeath(exit), span) || self.froze(span)
    }

    fn froze(&self, span: &Range<Duration>) -> bool {
        self.freezes.iter().any(|freeze| overlap(freeze, span))
    }

    fn tell(&self, call: usize) -> String {
        format!("request {call}: {:?}, seen by the site as {:?}", self.record.calls.get(call), self.visits_of.get(call))
    }
}

impl Finding {
    /// A promise that was never put to the test is not shown to be kept.
    pub fn new(promise: &'static str, tested: usize, evidence: String, mut violations: Vec<String>) -> Self {
        if tested == 0 {
            violations.push("the soak never put this to the test".to_owned());
        }
        Self { promise, evidence, violations }
    }
}

fn overlap(one: &Range<Duration>, other: &Range<Duration>) -> bool {
    one.start <= other.end && other.start <= one.end
}
