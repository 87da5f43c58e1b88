//! An origin's state, as reports show it.

use std::fmt;
use std::time::Duration;

use crate::{ExitId, Moment, Phase, Rate, StaircaseView};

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
    pub reason: String,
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
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Knee,
    FixedRate,
    MaxRate,
    MaxTotalRate,
    Robots,
    Quota,
    /// By its position in the policy.
    Path(usize),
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
    Failing {
        since: Moment,
    },
    PoolWidening {
        exits: usize,
    },
}

impl BucketView {
    /// An exit's row, where one bucket measures and holds for all.
    pub(crate) fn under(self, shared: &Self) -> Self {
        let rate = self.rate.zip(shared.rate).map(|(own, all)| own.min(all));
        let (held_for, reason) = (self.held_for.max(shared.held_for), "paced together with the other exits".into());
        if shared.knee.is_none() && self.knee.is_some() {
            return Self { rate, held_for, reason, ..self };
        }
        Self { exit: self.exit, rate, held_for, reason, ..*shared }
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
        }
    }

    pub fn set_by(self) -> SetBy {
        match self {
            Self::Knee | Self::Robots | Self::Quota => SetBy::Site,
            Self::FixedRate | Self::MaxRate | Self::MaxTotalRate | Self::Path(_) => SetBy::Configuration,
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NeverAnswered => f.write_str(
                "The site has refused every request so far, so the rate is not the cause. \
                 If it answers without curtsy, it may dislike the TLS handshake: try intercept = false.",
            ),
            Self::UrlsAlwaysRefused { count: 1 } => {
                f.write_str("One URL is always refused while others pass. It does not lower the rate.")
            }
            Self::UrlsAlwaysRefused { count } => {
                write!(f, "{count} URLs are always refused while others pass. They do not lower the rate.")
            }
            Self::ConcurrencyLowered { to } => {
                write!(f, "The site refuses requests only when they overlap, so at most {to} are sent at a time.")
            }
            Self::RandomRefusals => f.write_str(
                "The site refuses a few requests at any rate. A lone refusal holds briefly and does not cut.",
            ),
            Self::KneeIsAHint { knee } => {
                write!(f, "An earlier knee of {knee} is too old, or from another address. It is being measured again.")
            }
            Self::Failing { .. } => {
                f.write_str("The site is failing. If that lasts, it counts as an outage and leaves the knee as it was.")
            }
            Self::PoolWidening { exits } => {
                write!(f, "Up to {exits} exits are in use. Their number doubles while they stay busy and are accepted.")
            }
        }
    }
}
