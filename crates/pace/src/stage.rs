//! The record of a staircase: a row for each rate that it tried.

use std::time::Duration;

use schema::{history, working};

use crate::ClockOffset;
use crate::{ExitId, Moment, Outcome, Rate, Report, Signal};

#[derive(Clone, Debug, PartialEq)]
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

#[derive(Clone, Debug, PartialEq)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    Climb,
    Rest,
    Confirm,
    Creep,
    Cruise,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Ok,
    Fail,
    Skipped,
}

/// Why a staircase started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Trigger {
    First,
    Schedule,
    Failures,
    Manual,
}

/// The answers of the stage under way. No decision rests on it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    requests: u32,
    soft_blocks: u32,
    statuses: Vec<(u16, u32)>,
    /// Microseconds and bytes of evenly spread answers; 0 where unknown.
    samples: Vec<(u32, u32)>,
    /// The samples have been thinned by half this many times.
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
                Err(place) if self.statuses.len() < MAX_STATUSES => self.statuses.insert(place, (status, 1)),
                Err(_) => {}
            }
        }
        if self.requests.trailing_zeros() >= self.thinned.into() {
            let micros = report.latency.map_or(0, |latency| latency.as_micros().clamp(1, u32::MAX.into()) as u32);
            self.samples.push((micros, report.body_bytes.map_or(0, |bytes| bytes.min(u32::MAX.into()) as u32)));
        }
        if self.samples.len() == MAX_SAMPLES {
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

    pub fn save(&self) -> working::Tally {
        working::Tally { requests: self.requests, soft_blocks: self.soft_blocks, statuses: self.statuses.clone() }
    }

    pub fn restore(stored: &working::Tally) -> Self {
        Self {
            requests: stored.requests,
            soft_blocks: stored.soft_blocks,
            statuses: stored.statuses.clone(),
            ..Self::default()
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
        self.into()
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Trigger {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Stage {
    pub(crate) fn save(&self) -> history::Stage {
        history::Stage {
            phase: self.phase.name().to_owned(),
            rate: self.rate.get(),
            requests: self.requests,
            statuses: self.statuses.clone(),
            p50: self.p50,
            p95: self.p95,
            median_bytes: self.median_bytes,
            soft_blocks: self.soft_blocks,
            verdict: self.verdict.map(|verdict| verdict.name().to_owned()),
        }
    }

    /// `None` if its phase is unknown to this release.
    pub(crate) fn restore(stored: &history::Stage) -> Option<Self> {
        Some(Self {
            phase: stored.phase.parse().ok()?,
            rate: stored.rate.into(),
            requests: stored.requests,
            statuses: stored.statuses.clone(),
            p50: stored.p50,
            p95: stored.p95,
            median_bytes: stored.median_bytes,
            soft_blocks: stored.soft_blocks,
            verdict: stored.verdict.as_ref().map(|verdict| verdict.parse().unwrap_or(Verdict::Skipped)),
        })
    }
}

impl StaircaseView {
    pub(crate) fn save(&self, clock: ClockOffset) -> history::Staircase {
        history::Staircase {
            exit: self.exit.map(|exit| exit.0),
            trigger: self.trigger.name().to_owned(),
            started_at: clock.time(self.started_at),
            running: self.running,
            knee: self.knee.map(Rate::get),
            lower_bound: self.lower_bound,
            stages: self.stages.iter().map(Stage::save).collect(),
        }
    }

    /// `None` if its trigger is unknown to this release.
    pub(crate) fn restore(stored: &history::Staircase, clock: ClockOffset) -> Option<Self> {
        Some(Self {
            exit: stored.exit.map(ExitId),
            trigger: stored.trigger.parse().ok()?,
            started_at: clock.moment(stored.started_at),
            running: stored.running,
            knee: stored.knee.map(Rate::from),
            lower_bound: stored.lower_bound,
            stages: stored.stages.iter().filter_map(Stage::restore).collect(),
        })
    }
}

const MAX_STATUSES: usize = 16;
/// Exact for a textbook stage of 40, and small enough to keep for every origin.
const MAX_SAMPLES: usize = 64;
