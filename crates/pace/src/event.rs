//! What happens to an origin, for logs and its history.

use std::time::Duration;

use crate::{ExitId, Moment, Phase, Rate, Route, Signal, Trigger};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Moment,
    /// `None` if it concerns the whole origin.
    pub exit: Option<ExitId>,
    /// Set if it concerns only this route.
    pub route: Option<Route>,
    pub kind: EventKind,
    /// The origin's total rate afterwards.
    pub rate: Option<Rate>,
    /// The origin's total knee afterwards.
    pub knee: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    ProbeStarted {
        trigger: Trigger,
    },
    StageStarted {
        phase: Phase,
        rate: Rate,
    },
    KneeFound {
        knee: Rate,
        lower_bound: bool,
        rate: Rate,
    },
    NoKnee,
    /// Once for each refusal, and once for each run of lesser signs that adds up to one.
    Pushback {
        signal: Signal,
    },
    Cut {
        signal: Signal,
        from: Rate,
        to: Rate,
    },
    Held {
        span: Duration,
        asked: bool,
    },
    Recovered {
        rate: Rate,
    },
    OutageOver {
        lasted: Duration,
    },
    SlowAnyway {
        baseline: Duration,
    },
    ConcurrencyLowered {
        to: u32,
    },
    NoiseSuspected,
    /// What was taken for pushback has turned out not to depend on the rate.
    Retracted,
    UrlAlwaysRefused,
    QuotaSpent {
        resets_in: Duration,
    },
    PoolWidened {
        exits: u32,
    },
    LimitShared,
    LimitNotShared,
    RouteLimited {
        is_on_trial: bool,
    },
    RouteNotLimited,
    AssetsCounted,
    /// The exit has taken over the hold or the cut of one that led the same way under another name or password.
    CarriedOver,
    Paused,
    Resumed,
    Forgotten,
    Imported,
}

impl EventKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ProbeStarted { .. } => "probe-started",
            Self::StageStarted { .. } => "stage-started",
            Self::KneeFound { .. } => "knee-found",
            Self::NoKnee => "no-knee",
            Self::Pushback { .. } => "pushback",
            Self::Cut { .. } => "cut",
            Self::Held { .. } => "held",
            Self::Recovered { .. } => "recovered",
            Self::OutageOver { .. } => "outage-over",
            Self::SlowAnyway { .. } => "slow-anyway",
            Self::ConcurrencyLowered { .. } => "concurrency-lowered",
            Self::NoiseSuspected => "noise-suspected",
            Self::Retracted => "retracted",
            Self::UrlAlwaysRefused => "url-always-refused",
            Self::QuotaSpent { .. } => "quota-spent",
            Self::PoolWidened { .. } => "pool-widened",
            Self::LimitShared => "limit-shared",
            Self::LimitNotShared => "limit-not-shared",
            Self::RouteLimited { .. } => "route-limited",
            Self::RouteNotLimited => "route-not-limited",
            Self::AssetsCounted => "assets-counted",
            Self::CarriedOver => "carried-over",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
            Self::Forgotten => "forgotten",
            Self::Imported => "imported",
        }
    }

    /// False for routine steps, which belong in a debug log.
    pub fn is_notable(&self) -> bool {
        !matches!(self, Self::StageStarted { .. } | Self::ProbeStarted { trigger: Trigger::First })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_probe_starts_unannounced() {
        let is_notable = |trigger| EventKind::ProbeStarted { trigger }.is_notable();
        assert_eq!([Trigger::First, Trigger::Schedule, Trigger::Failures].map(is_notable), [false, true, true]);
    }
}
