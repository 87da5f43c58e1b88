//! What is known of a site's limits, in the form in which it passes from one curtsy to another.

use std::time::Duration;

use jiff::Timestamp;
use schema::{Time, export};

use crate::knee::{Basis, Knee};
use crate::{ClockOffset, ExitId, Moment, Rate, Route};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurements {
    pub(crate) knees: Vec<ExitKnee>,
    pub(crate) routes: Vec<RouteKnee>,
    pub(crate) assets_counted_until: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ExitKnee {
    /// `None` if no exit here has its name.
    pub exit: Option<ExitId>,
    pub scope: export::Scope,
    pub knee: Knee,
    pub max_in_flight: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RouteKnee {
    pub route: Route,
    pub knee: Knee,
    pub refusals: u16,
}

/// What has become of each of the measurements, in their order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Imported {
    pub knees: Vec<Uptake>,
    pub routes: Vec<Uptake>,
    pub assets: Option<Uptake>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uptake {
    Taken,
    /// It only says where the first search starts.
    Hint(NotTaken),
    Skipped(NotTaken),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotTaken {
    #[error("what is known here is as new, or newer")]
    NotNewer,
    #[error("a measurement is under way here")]
    BeingMeasured,
    #[error("pushback has slowed the origin here, and this could speed it up")]
    Cut,
    #[error("no exit of this origin has that name here")]
    UnknownExit,
    #[error("it is too old to rely on")]
    Expired,
    #[error("it is dated in the future, so one of the two clocks is wrong")]
    Postdated,
    #[error("the origin has no measured rate of its own here")]
    NotMeasured,
    #[error("the exits share one limit here, which has its own knee")]
    SharedHere,
    #[error("scope = \"exit\" is set here")]
    NotSharedHere,
    #[error("an origin with several exits has no routes")]
    SeveralExits,
    #[error("this kind of reply has been judged here")]
    JudgedHere,
    #[error("no host, group or server can have that name here")]
    UnknownOrigin,
    #[error("the host is paced as part of a group here")]
    InGroupHere,
    #[error("its hosts take turns on a server here already")]
    OnServerHere,
    #[error("the settings here pace its hosts by themselves")]
    HostsApartHere,
    #[error("there is no room for more of them")]
    NoRoom,
}

impl Measurements {
    /// Times are written on the other clock of `clock`. A knee whose exit has no name is left out.
    pub fn save(&self, clock: ClockOffset, name_of: impl Fn(Option<ExitId>) -> Option<String>) -> export::Origin {
        let knee = |&ExitKnee { exit, scope, knee, max_in_flight }: &ExitKnee| {
            let basis = match knee.basis {
                Basis::Pushback => export::Basis::Pushback,
                Basis::MaxRate => export::Basis::MaxRate,
                Basis::Capped => export::Basis::Capped,
                Basis::Stopped => export::Basis::Stopped,
            };
            let (rate, measured_at, allowance) = (knee.rate.get(), date(knee.measured_at, clock), knee.allowance);
            Some(export::Knee { exit: name_of(exit)?, scope, rate, basis, measured_at, allowance, max_in_flight })
        };
        let route = |&RouteKnee { route, knee, refusals }: &RouteKnee| export::Route {
            route: route.to_string(),
            rate: knee.rate.get(),
            measured_at: date(knee.measured_at, clock),
            allowance: knee.allowance,
            refusals,
        };
        export::Origin {
            knees: self.knees.iter().filter_map(knee).collect(),
            routes: self.routes.iter().map(route).collect(),
            assets_counted_until: self.assets_counted_until.map(|until| date(until, clock)),
            ..export::Origin::default()
        }
    }

    /// Times are read on the other clock of `clock`. The error names the value that is wrong.
    pub fn restore(
        stored: &export::Origin,
        clock: ClockOffset,
        exit_named: impl Fn(&str) -> Option<ExitId>,
    ) -> Result<Self, String> {
        let mut measurements = Self::default();
        for stored in &stored.knees {
            let basis = match stored.basis {
                export::Basis::Pushback => Basis::Pushback,
                export::Basis::MaxRate => Basis::MaxRate,
                export::Basis::Capped => Basis::Capped,
                export::Basis::Stopped => Basis::Stopped,
            };
            let export::Knee { scope, max_in_flight, allowance, .. } = *stored;
            if max_in_flight == Some(0) {
                return Err("max_in_flight must be at least 1".to_owned());
            }
            let measured_at = moment(stored.measured_at, clock);
            let knee = Knee { rate: checked_rate(stored.rate)?, basis, measured_at, allowance };
            measurements.knees.push(ExitKnee { exit: exit_named(&stored.exit), scope, knee, max_in_flight });
        }
        for stored in &stored.routes {
            let (rate, measured_at) = (checked_rate(stored.rate)?, moment(stored.measured_at, clock));
            let knee = Knee { rate, basis: Basis::Pushback, measured_at, allowance: stored.allowance };
            measurements.routes.push(RouteKnee { route: parse_route(&stored.route)?, knee, refusals: stored.refusals });
        }
        measurements.assets_counted_until = stored.assets_counted_until.map(|until| moment(until, clock));
        Ok(measurements)
    }
}

impl Imported {
    pub fn changes_anything(&self) -> bool {
        self.knees.iter().chain(&self.routes).chain(&self.assets).any(|uptake| !matches!(uptake, Uptake::Skipped(_)))
    }
}

impl From<Result<(), NotTaken>> for Uptake {
    fn from(result: Result<(), NotTaken>) -> Self {
        result.map_or_else(Self::Skipped, |()| Self::Taken)
    }
}

/// To the nearest millisecond, on the other clock of `clock`.
pub fn date(moment: Moment, clock: ClockOffset) -> Timestamp {
    let millis = clock.time(moment).0.saturating_add(500_000) / 1_000_000;
    Timestamp::from_millisecond(millis as i64).unwrap_or(Timestamp::MAX)
}

pub fn moment(date: Timestamp, clock: ClockOffset) -> Moment {
    clock.moment(Time(date.as_nanosecond().clamp(0, u64::MAX.into()) as u64))
}

/// A date moves a little each time that it passes between clocks.
pub(crate) fn is_later(imported: Moment, known: Moment) -> bool {
    imported > known + DATE_TOLERANCE
}

/// Such a date would outrank every real measurement, and never expire.
pub(crate) fn is_postdated(imported: Moment, now: Moment) -> bool {
    imported > now + MAX_CLOCK_SKEW
}

pub(crate) fn checked_rate(per_second: f64) -> Result<Rate, String> {
    if !(Rate::MIN.get()..=Rate::MAX.get()).contains(&per_second) {
        return Err(format!("the rate {per_second} is not between one a year and a million a second"));
    }
    Ok(Rate::from(per_second))
}

fn parse_route(text: &str) -> Result<Route, String> {
    let (method, template) = text.split_once(' ').unwrap_or_default();
    let route = Route::of(method == "POST", template).without_trailing_ids();
    if route.to_string() != text {
        return Err(format!("{text:?} is not a route such as \"GET /search/*\""));
    }
    Ok(route)
}

const DATE_TOLERANCE: Duration = Duration::from_millis(500);
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);
