//! What the user chose for an origin, as far as pacing goes.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::TimeZone;

use crate::Rate;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub rate: RateMode,
    pub start_rate: Rate,
    pub min_rate: Rate,
    /// Per exit, under [`RateMode::Auto`].
    pub max_rate: Rate,
    /// All exits together. `None` is 100/s, or one exit's rate if that is higher.
    pub max_total_rate: Option<Rate>,
    pub margin: f64,
    /// The longest span over which the site is assumed to count.
    pub window: Duration,
    pub burst: u32,
    /// Requests in flight per bucket.
    pub concurrency: u32,
    pub scope: Scope,
    pub max_hold: Duration,
    /// Learn and report, but never delay or probe.
    pub observe: bool,
    pub probe_every: Duration,
    pub probe_hours: Option<Hours>,
    /// A further limit for each of the origin's path rules, by position; `None` where a rule sets no rate.
    pub path_rates: Vec<Option<Rate>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RateMode {
    /// Find the knee and run at `margin` of it.
    Auto,
    /// A ceiling per exit, with AIMD under it and no probes.
    Fixed(Rate),
    /// No pace at all. Holds still apply.
    Unlimited,
}

/// What the site counts requests by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Auto,
    Exit,
    Origin,
}

/// The time of day in which a scheduled probe may start. It may span midnight.
#[derive(Clone, Debug, PartialEq)]
pub struct Hours {
    pub from: Time,
    pub to: Time,
    pub zone: TimeZone,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            rate: RateMode::Auto,
            start_rate: Rate::per_second(1.0),
            min_rate: Rate::per_second(1.0 / 600.0),
            max_rate: Rate::per_second(10.0),
            max_total_rate: None,
            margin: 0.6,
            window: Duration::from_secs(60),
            burst: 1,
            concurrency: 8,
            scope: Scope::Auto,
            max_hold: Duration::from_secs(24 * 3600),
            observe: false,
            probe_every: Duration::from_secs(30 * 24 * 3600),
            probe_hours: None,
            path_rates: Vec::new(),
        }
    }
}
