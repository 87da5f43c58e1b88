//! How much may be spent in a calendar period, and how much has been.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use crate::Moment;

/// The size of a budget, in requests or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Allowance {
    pub amount: u64,
    pub period: Period,
}

/// A calendar period in UTC. Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Period {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

/// What has been spent of an [`Allowance`]. Neither a clock that steps back nor a change of period refills it early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    used: u64,
    last_spent: Moment,
    /// The end of the period that was in force at `last_spent`.
    until: Moment,
}

impl Allowance {
    /// The start of the next period.
    pub fn renews_at(self, now: Moment) -> Moment {
        let next_multiple = |seconds: u64| Some((now.to_unix().as_secs() / seconds + 1) * seconds);
        let seconds = match self.period {
            Period::Minute => next_multiple(60),
            Period::Hour => next_multiple(3600),
            Period::Day => next_multiple(86_400),
            Period::Week => midnight(now, |day| day.nth_weekday(1, jiff::civil::Weekday::Monday)),
            Period::Month => midnight(now, |day| day.first_of_month().checked_add(1.month())),
            Period::Year => midnight(now, |day| day.first_of_year().checked_add(1.year())),
        };
        seconds.map_or(Moment::NEVER, |seconds| Moment::from_unix(Duration::from_secs(seconds)))
    }
}

impl Period {
    pub fn name(self) -> &'static str {
        match self {
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }
}

impl Spending {
    pub fn used(self, now: Moment, allowance: Allowance) -> u64 {
        if now < self.until || now < self.renews_at(allowance) { self.used } else { 0 }
    }

    pub fn left(self, now: Moment, allowance: Allowance) -> u64 {
        allowance.amount.saturating_sub(self.used(now, allowance))
    }

    pub fn spend(&mut self, now: Moment, allowance: Allowance, amount: u64) {
        self.used = self.used(now, allowance).saturating_add(amount);
        self.last_spent = self.last_spent.max(now);
        if now >= self.until {
            self.until = allowance.renews_at(self.last_spent);
        }
    }

    /// When what was spent stops counting. Later than [`Allowance::renews_at`] after a step of the clock or a change
    /// of period.
    pub fn renews_at(self, allowance: Allowance) -> Moment {
        self.until.max(allowance.renews_at(self.last_spent))
    }
}

/// Unix seconds at the start of the day that `pick` derives from today.
fn midnight(now: Moment, pick: impl FnOnce(Date) -> Result<Date, jiff::Error>) -> Option<u64> {
    let today = Offset::UTC.to_datetime(Timestamp::from_second(now.to_unix().as_secs().try_into().ok()?).ok()?).date();
    let start = Offset::UTC.to_timestamp(pick(today).ok()?.to_datetime(Time::midnight())).ok()?;
    start.as_second().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Moment {
        Moment::from_unix(Duration::from_secs(text.parse::<Timestamp>().unwrap().as_second() as u64))
    }

    fn ten_a(period: Period) -> Allowance {
        Allowance { amount: 10, period }
    }

    #[test]
    fn periods_follow_the_calendar() {
        let now = at("2024-02-28T23:10:05Z");
        for (period, next) in [
            (Period::Minute, "2024-02-28T23:11:00Z"),
            (Period::Hour, "2024-02-29T00:00:00Z"),
            (Period::Day, "2024-02-29T00:00:00Z"),
            (Period::Week, "2024-03-04T00:00:00Z"),
            (Period::Month, "2024-03-01T00:00:00Z"),
            (Period::Year, "2025-01-01T00:00:00Z"),
        ] {
            assert_eq!(ten_a(period).renews_at(now), at(next), "{period:?}");
            assert!(ten_a(period).renews_at(at(next)) > at(next), "{period:?} at its own start");
        }
    }

    #[test]
    fn spending_refills_when_the_period_ends() {
        let (day, mut spending) = (ten_a(Period::Day), Spending::default());
        spending.spend(at("2024-05-01T10:00:00Z"), day, 7);
        spending.spend(at("2024-05-01T11:00:00Z"), day, u64::MAX);
        assert_eq!(spending.left(at("2024-05-01T23:59:59Z"), day), 0);
        assert_eq!(spending.left(at("2024-05-02T00:00:00Z"), day), 10);
        spending.spend(at("2024-05-02T00:00:00Z"), day, 1);
        assert_eq!(spending.used(at("2024-05-02T09:00:00Z"), day), 1);
    }

    #[test]
    fn a_clock_that_steps_back_refills_nothing() {
        let (day, mut spending) = (ten_a(Period::Day), Spending::default());
        spending.spend(at("2024-05-02T10:00:00Z"), day, 7);
        spending.spend(at("2024-05-01T10:00:00Z"), day, 1);
        assert_eq!(spending.left(at("2024-05-02T11:00:00Z"), day), 2);
    }

    #[test]
    fn a_changed_period_refills_nothing_early() {
        for (before, after) in [(Period::Month, Period::Hour), (Period::Hour, Period::Month)] {
            let mut spending = Spending::default();
            spending.spend(at("2024-05-02T10:00:00Z"), ten_a(before), 7);
            assert_eq!(spending.left(at("2024-05-20T10:00:00Z"), ten_a(after)), 3);
            assert_eq!(spending.left(at("2024-06-01T00:00:00Z"), ten_a(after)), 10);
        }
    }
}
