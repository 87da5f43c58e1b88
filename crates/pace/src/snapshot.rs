//! An origin's state, as reports show it.

use std::time::Duration;

use crate::rate::lower;
use crate::{ExitId, Moment, Phase, Rate, Route, Signal, StaircaseView};

/// Enough for a gauge or a row in a list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// All exits in use together. `None` is unlimited.
    pub rate: Option<Rate>,
    pub knee: Option<Rate>,
    /// The longest hold.
    pub held_for: Duration,
    pub paused: bool,
    pub buckets: usize,
    /// Those with a rate of their own.
    pub routes: usize,
    /// The site counts all exits together.
    pub shared_limit: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub paused: bool,
    /// The site counts all exits together.
    pub shared_limit: bool,
    pub rate: Option<Rate>,
    pub buckets: Vec<BucketView>,
    pub limits: Vec<Limit>,
    /// The one under way, or else the last.
    pub staircase: Option<StaircaseView>,
    pub next_probe: Option<Moment>,
    /// The configured window, or what the site was seen to remember if that is longer.
    pub window: Duration,
    pub latency_baseline: Option<Duration>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BucketView {
    /// `None` is the row for all exits together.
    pub exit: Option<ExitId>,
    pub phase: Phase,
    pub rate: Option<Rate>,
    pub knee: Option<Rate>,
    pub lower_bound: bool,
    pub measured_at: Option<Moment>,
    pub held_for: Duration,
    pub set_by: SetBy,
    pub reason: Reason,
}

/// Why a bucket has the rate that it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Observing,
    HeldAsAsked,
    BackingOff(Signal),
    /// A limit on the whole origin is lower than the bucket's own rate.
    OuterLimit(LimitDetail),
    Searching(Phase),
    AtAnnouncedLimit,
    /// It has been cut.
    Recovering,
    Unlimited,
    FixedRate,
    /// There is no knee yet.
    StartRate,
    MaxRate,
    UnderLowerBound {
        margin: f64,
    },
    UnderKnee {
        margin: f64,
    },
    /// One bucket paces all exits.
    Shared,
}

/// Who would have to change something for the rate to rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetBy {
    Site,
    Configuration,
    Demand,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub source: Source,
    /// Per exit for the knee, the fixed rate and `max_rate`; otherwise for the whole origin.
    pub rate: Rate,
    pub binding: bool,
    pub detail: LimitDetail,
}

/// What lies behind a limit's rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitDetail {
    Knee {
        knee: Rate,
        lower_bound: bool,
        margin: f64,
    },
    FixedRate,
    MaxRate,
    MaxTotalRate,
    Robots,
    /// A quota whose count is not given, or is out of date.
    Quota {
        limit: u64,
        scope: QuotaScope,
    },
    CountedQuota {
        limit: u64,
        remaining: u64,
        resets_in: Duration,
        scope: QuotaScope,
    },
    Path,
    Route(RouteLimit),
}

/// A route that has been found to have a limit of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteLimit {
    pub route: Route,
    /// `None` while it is being measured.
    pub knee: Option<Rate>,
    pub held_for: Duration,
    /// How many in a row fell on it.
    pub refusals: u16,
    pub is_on_trial: bool,
    /// The origin's knee before the route was paced by itself, and after.
    pub gain: Option<(Rate, Rate)>,
}

/// Whose requests a quota counts. The default is everyone's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QuotaScope {
    pub route: Option<Route>,
    /// How many credentials draw on it.
    pub keys: usize,
    pub per_exit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Knee,
    FixedRate,
    MaxRate,
    MaxTotalRate,
    Robots,
    Quota,
    /// By its position in the policy.
    Path(usize),
    Route,
}

/// Something that a person looking at the rate should know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    NeverAnswered,
    UrlsAlwaysRefused {
        count: usize,
    },
    ConcurrencyLowered {
        to: u32,
    },
    RandomRefusals,
    /// An old knee, or one measured from another address.
    KneeIsAHint {
        knee: Rate,
    },
    Failing,
    PoolWidening {
        exits: usize,
    },
    AssetsQuick {
        rate: Rate,
    },
    AssetsCounted,
}

impl Snapshot {
    pub fn routes(&self) -> impl Iterator<Item = RouteLimit> {
        self.limits
            .iter()
            .filter_map(|limit| if let LimitDetail::Route(route) = limit.detail { Some(route) } else { None })
    }
}

impl BucketView {
    /// An exit's row, where one bucket measures and holds for all.
    pub(crate) fn under(self, shared: &Self) -> Self {
        let rate = lower(self.rate, shared.rate);
        let held_for = self.held_for.max(shared.held_for);
        let reason = Reason::Shared;
        if shared.knee.is_none() && self.knee.is_some() {
            return Self { rate, held_for, reason, ..self };
        }
        Self { exit: self.exit, rate, held_for, reason, ..*shared }
    }
}

impl Reason {
    /// Who sets the rate, as long as demand fills it.
    pub fn set_by(self) -> SetBy {
        use LimitDetail::{FixedRate, MaxRate, MaxTotalRate, Path};
        match self {
            Self::Observing | Self::Unlimited => SetBy::Demand,
            Self::FixedRate
            | Self::StartRate
            | Self::MaxRate
            | Self::UnderLowerBound { .. }
            | Self::OuterLimit(FixedRate | MaxRate | MaxTotalRate | Path) => SetBy::Configuration,
            Self::HeldAsAsked
            | Self::BackingOff(_)
            | Self::OuterLimit(_)
            | Self::Searching(_)
            | Self::AtAnnouncedLimit
            | Self::Recovering
            | Self::UnderKnee { .. }
            | Self::Shared => SetBy::Site,
        }
    }
}

impl SetBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Site => "site",
            Self::Configuration => "configuration",
            Self::Demand => "demand",
        }
    }
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Knee => "knee",
            Self::FixedRate => "fixed-rate",
            Self::MaxRate => "max-rate",
            Self::MaxTotalRate => "max-total-rate",
            Self::Robots => "robots",
            Self::Quota => "quota",
            Self::Path(_) => "path",
            Self::Route => "route",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{rate, secs};

    #[test]
    fn an_exit_under_a_shared_limit_shows_the_lower_rate_and_the_longer_hold() {
        let view = |exit, per_second, held_for| BucketView {
            exit,
            phase: Phase::Cruise,
            rate: Some(rate(per_second)),
            knee: None,
            lower_bound: false,
            measured_at: None,
            held_for: secs(held_for),
            set_by: SetBy::Site,
            reason: Reason::Shared,
        };
        let exit = Some(ExitId(1));
        assert_eq!(view(exit, 1.0, 2.0).under(&view(None, 5.0, 9.0)), view(exit, 1.0, 9.0));
    }
}
