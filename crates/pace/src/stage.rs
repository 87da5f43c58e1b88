//! The record of a staircase: a row for each rate that it tried.

use std::time::Duration;

use schema::history;

use crate::{ClockOffset, ExitId, Moment, Rate, Signal};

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
    /// `None` once it has ended.
    pub remaining: Option<Remaining>,
}

/// What a staircase still takes if the site keeps refusing the last rate that it refused, and no lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Remaining {
    pub requests: u32,
    /// Without holds.
    pub time: Duration,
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
    pub verdict: Option<StageResult>,
    pub failed_by: Option<Signal>,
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
pub enum StageResult {
    Ok,
    Fail,
    Skipped,
}

/// Why a staircase started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Trigger {
    First,
    Schedule,
    Failures,
    Manual,
}

impl Phase {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl StageResult {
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
            failed_by: self.failed_by.map(|signal| signal.name().to_owned()),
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
            verdict: stored.verdict.as_ref().map(|verdict| verdict.parse().unwrap_or(StageResult::Skipped)),
            failed_by: stored.failed_by.as_ref().and_then(|signal| signal.parse().ok()),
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
            remaining: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stage_is_restored_unless_its_phase_is_unknown() {
        let stage = Stage {
            phase: Phase::Creep,
            rate: Rate::per_second(2.0),
            requests: 21,
            statuses: vec![(200, 20), (429, 1)],
            p50: Some(Duration::from_millis(80)),
            p95: None,
            median_bytes: Some(900),
            soft_blocks: 0,
            verdict: Some(StageResult::Fail),
            failed_by: Some(Signal::Latency),
        };
        assert_eq!(Stage::restore(&history::Stage { phase: "not-invented-yet".into(), ..stage.save() }), None);
        assert_eq!(Stage::restore(&stage.save()), Some(stage));
    }
}
