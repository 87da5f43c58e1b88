//! The record of a staircase: a row for each rate that it tried.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ExitId, Moment, Outcome, Rate, Report, Signal};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StaircaseView {
    /// `None` if it measured all exits together.
    pub exit: Option<ExitId>,
    pub trigger: Trigger,
    pub started_at: Moment,
    pub running: bool,
    pub knee: Option<Rate>,
    pub lower_bound: bool,
    /// The latest stages, the one under way included.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub phase: Phase,
    pub rate: Rate,
    pub requests: u32,
    pub statuses: Vec<(u16, u32)>,
    pub p50: Option<Duration>,
    pub p95: Option<Duration>,
    pub median_bytes: Option<u64>,
    pub soft_blocks: u32,
    /// `None` while it is under way.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Climb,
    Rest,
    Confirm,
    Creep,
    Cruise,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Ok,
    Fail,
    Skipped,
}

/// Why a staircase started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    First,
    Schedule,
    Failures,
    Manual,
}

/// The answers of the stage under way. No decision rests on it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    requests: u32,
    soft_blocks: u32,
    statuses: Vec<(u16, u32)>,
    /// Microseconds and bytes of evenly spread answers; 0 where unknown.
    #[serde(skip)]
    samples: Vec<(u32, u32)>,
    /// The samples have been thinned by half this many times.
    #[serde(skip)]
    thinned: u8,
}

impl Tally {
    pub fn add(&mut self, report: &Report) {
        self.requests = self.requests.saturating_add(1);
        self.soft_blocks =
            self.soft_blocks.saturating_add((report.outcome == Outcome::Pushback(Signal::BlockPage)).into());
        if let Some(status) = report.status {
            match self.statuses.binary_search_by_key(&status, |&(status, _)| status) {
                Ok(found) => self.statuses[found].1 = self.statuses[found].1.saturating_add(1),
                Err(place) if self.statuses.len() < MOST_STATUSES => self.statuses.insert(place, (status, 1)),
                Err(_) => {}
            }
        }
        if self.requests.trailing_zeros() >= self.thinned.into() {
            let micros = report.latency.map_or(0, |latency| latency.as_micros().clamp(1, u32::MAX.into()) as u32);
            self.samples.push((micros, report.body_bytes.map_or(0, |bytes| bytes.min(u32::MAX.into()) as u32)));
        }
        if self.samples.len() == MOST_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.thinned += 1;
        }
    }

    pub fn requests(&self) -> u32 {
        self.requests
    }

    pub fn to_stage(&self, phase: Phase, rate: Rate, verdict: Option<Verdict>) -> Stage {
        let latency = |percent| percentile(self.samples.iter().map(|s| s.0), percent).map(Duration::from_micros);
        Stage {
            phase,
            rate,
            requests: self.requests,
            statuses: self.statuses.clone(),
            p50: latency(50),
            p95: latency(95),
            median_bytes: percentile(self.samples.iter().map(|s| s.1), 50),
            soft_blocks: self.soft_blocks,
            verdict,
        }
    }
}

fn percentile(values: impl Iterator<Item = u32>, percent: usize) -> Option<u64> {
    let mut known: Vec<u32> = values.filter(|&value| value > 0).collect();
    known.sort_unstable();
    known.get((known.len() * percent).div_ceil(100).checked_sub(1)?).map(|&value| value.into())
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Climb => "climb",
            Self::Rest => "rest",
            Self::Confirm => "confirm",
            Self::Creep => "creep",
            Self::Cruise => "cruise",
        }
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Fail => "fail",
            Self::Skipped => "skipped",
        }
    }
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Schedule => "schedule",
            Self::Failures => "failures",
            Self::Manual => "manual",
        }
    }
}

const MOST_STATUSES: usize = 16;
/// Exact for a textbook stage of 40, and small enough to keep for every origin.
const MOST_SAMPLES: usize = 64;
