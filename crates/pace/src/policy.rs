//! What the user chose for an origin, as far as pacing goes.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use schema::message;

use crate::Rate;
use crate::rate::lower;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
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

impl Policy {
    /// The more careful of the two in everything that sets a rate. Observing and the probe schedule stay as here.
    pub fn stricter(&self, other: &Self) -> Self {
        let (rate, cap) = match (self.rate, other.rate) {
            (RateMode::Unlimited, mode) | (mode, RateMode::Unlimited) => (mode, Rate::MAX),
            (RateMode::Fixed(a), RateMode::Fixed(b)) => (RateMode::Fixed(a.min(b)), Rate::MAX),
            (RateMode::Auto, RateMode::Fixed(cap)) | (RateMode::Fixed(cap), RateMode::Auto) => (RateMode::Auto, cap),
            (RateMode::Auto, RateMode::Auto) => (RateMode::Auto, Rate::MAX),
        };
        let scope = match (self.scope, other.scope) {
            (Scope::Origin, _) | (_, Scope::Origin) => Scope::Origin,
            (Scope::Auto, _) | (_, Scope::Auto) => Scope::Auto,
            (Scope::Exit, Scope::Exit) => Scope::Exit,
        };
        let sets_a_total = self.max_total_rate.is_some() || other.max_total_rate.is_some();
        let path_rate = |path| lower(self.path_rate(path), other.path_rate(path));
        Self {
            rate,
            start_rate: self.start_rate.min(other.start_rate),
            min_rate: self.min_rate.min(other.min_rate),
            max_rate: self.max_rate.min(other.max_rate).min(cap),
            max_total_rate: if sets_a_total { lower(self.total_rate(), other.total_rate()) } else { None },
            margin: self.margin.min(other.margin),
            window: self.window.max(other.window),
            burst: self.burst.min(other.burst),
            concurrency: self.concurrency.min(other.concurrency),
            scope,
            max_hold: self.max_hold.max(other.max_hold),
            path_rates: (0..self.path_rates.len().max(other.path_rates.len())).map(path_rate).collect(),
            ..self.clone()
        }
    }

    /// Whether it looks for knees and goes by them.
    pub fn measures(&self) -> bool {
        self.rate == RateMode::Auto && !self.observe
    }

    /// `max_total_rate`, or its default.
    pub fn total_rate(&self) -> Option<Rate> {
        self.max_total_rate.or(match self.rate {
            RateMode::Auto => Some(DEFAULT_TOTAL.max(self.max_rate)),
            RateMode::Fixed(rate) => Some(DEFAULT_TOTAL.max(rate)),
            RateMode::Unlimited => None,
        })
    }

    /// The most that one exit may try.
    pub(crate) fn max_exit_rate(&self) -> Rate {
        self.max_total_rate.map_or(self.max_rate, |total| total.min(self.max_rate))
    }

    pub(crate) fn path_rate(&self, path: usize) -> Option<Rate> {
        *self.path_rates.get(path)?
    }

    pub fn save(&self) -> message::Policy {
        let Self { margin, window, burst, concurrency, max_hold, observe, probe_every, .. } = *self;
        message::Policy {
            rate: match self.rate {
                RateMode::Auto => message::RateMode::Auto,
                RateMode::Fixed(rate) => message::RateMode::Fixed(rate.get()),
                RateMode::Unlimited => message::RateMode::Unlimited,
            },
            start_rate: self.start_rate.get(),
            min_rate: self.min_rate.get(),
            max_rate: self.max_rate.get(),
            max_total_rate: self.max_total_rate.map(Rate::get),
            scope: <&str>::from(self.scope).to_owned(),
            path_rates: self.path_rates.iter().map(|rate| rate.map(Rate::get)).collect(),
            margin,
            window,
            burst,
            concurrency,
            max_hold,
            observe,
            probe_every,
        }
    }

    pub fn restore(stored: &message::Policy) -> Self {
        let message::Policy { margin, window, burst, concurrency, max_hold, observe, probe_every, .. } = *stored;
        Self {
            rate: match stored.rate {
                message::RateMode::Auto => RateMode::Auto,
                message::RateMode::Fixed(rate) => RateMode::Fixed(rate.into()),
                message::RateMode::Unlimited => RateMode::Unlimited,
            },
            start_rate: stored.start_rate.into(),
            min_rate: stored.min_rate.into(),
            max_rate: stored.max_rate.into(),
            max_total_rate: stored.max_total_rate.map(Rate::from),
            scope: stored.scope.parse().unwrap_or(Scope::Auto),
            path_rates: stored.path_rates.iter().map(|rate| rate.map(Rate::from)).collect(),
            probe_hours: None,
            margin,
            window,
            burst,
            concurrency,
            max_hold,
            observe,
            probe_every,
        }
    }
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

const DEFAULT_TOTAL: Rate = Rate::per_second(100.0);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stricter_policy_is_the_same_from_either_side() {
        let [two, five, huge] = [2.0, 5.0, 900.0].map(Rate::per_second);
        let a = Policy {
            rate: RateMode::Fixed(two),
            scope: Scope::Exit,
            path_rates: vec![Some(five)],
            ..Policy::default()
        };
        let b =
            Policy { max_total_rate: Some(huge), margin: 0.5, path_rates: vec![None, Some(two)], ..Policy::default() };
        let path_rates = vec![Some(five), Some(two)];
        let both =
            Policy { max_rate: two, max_total_rate: Some(DEFAULT_TOTAL), margin: 0.5, path_rates, ..Policy::default() };
        assert_eq!([a.stricter(&b), b.stricter(&a)], [both.clone(), both]);
    }
}
