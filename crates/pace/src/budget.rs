//! How much may be spent in a calendar period, and how much has been.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use schema::records;

use crate::{ClockOffset, Moment};

/// The size of a budget, in requests or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Allowance {
    pub amount: u64,
    pub period: Period,
}

/// A calendar period in UTC. Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Period {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

/// What has been spent of an [`Allowance`]. A change of period does not refill it early.
///
/// It keeps how long ago the last spending was, and no date. Each method is told how the `wall` clock stands now, so a
/// wall clock that was once wrong leaves no trace, and a step of it can only move the end of the current period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spending {
    used: u64,
    last_spent: Moment,
    /// The longest period that `used` has counted in.
    period: Option<Period>,
}

impl Period {
    const SHORTEST_FIRST: [Self; 6] = [Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The end of the period that `moment` is in, by the `wall` clock's calendar.
    pub fn end(self, moment: Moment, wall: ClockOffset) -> Moment {
        let date = ClockOffset::NONE.moment(wall.time(moment));
        let next_multiple = |seconds: u64| Some((date.to_unix().as_secs() / seconds + 1) * seconds);
        let seconds = match self {
            Self::Minute => next_multiple(60),
            Self::Hour => next_multiple(3600),
            Self::Day => next_multiple(86_400),
            Self::Week => midnight(date, |day| day.nth_weekday(1, jiff::civil::Weekday::Monday)),
            Self::Month => midnight(date, |day| day.first_of_month().checked_add(1.month())),
            Self::Year => midnight(date, |day| day.first_of_year().checked_add(1.year())),
        };
        let end = seconds.map_or(Moment::NEVER, |seconds| Moment::from_unix(Duration::from_secs(seconds)));
        wall.moment(ClockOffset::NONE.time(end))
    }
}

impl Spending {
    pub fn used(self, now: Moment, wall: ClockOffset, period: Period) -> u64 {
        if now < self.renews_at(wall, period) { self.used } else { 0 }
    }

    pub fn spend(&mut self, now: Moment, wall: ClockOffset, period: Period, amount: u64) {
        self.used = self.used(now, wall, period).saturating_add(amount);
        self.period = if now < self.lapses_at(wall) { self.period.max(Some(period)) } else { Some(period) };
        self.last_spent = self.last_spent.max(now);
    }

    /// Takes back what was paid for and then not sent.
    pub fn refund(&mut self, amount: u64) {
        self.used = self.used.saturating_sub(amount);
    }

    /// Counts what `other` has spent too, if that has not lapsed.
    pub fn add(&mut self, other: Self, now: Moment, wall: ClockOffset) {
        if now >= other.lapses_at(wall) {
            return;
        }
        if now >= self.lapses_at(wall) {
            *self = Self::default();
        }
        self.used = self.used.saturating_add(other.used);
        self.last_spent = self.last_spent.max(other.last_spent);
        self.period = self.period.max(other.period);
    }

    /// When what was spent stops counting against a budget of this `period`.
    pub fn renews_at(self, wall: ClockOffset, period: Period) -> Moment {
        self.lapses_at(wall).max(period.end(self.last_spent, wall))
    }

    /// The end of the period that it was spent in.
    pub fn lapses_at(self, wall: ClockOffset) -> Moment {
        self.period.map_or(Moment::EPOCH, |period| period.end(self.last_spent, wall))
    }

    pub fn save(&self, clock: ClockOffset) -> records::Spending {
        let period = self.period.map(|period| period.name().to_owned());
        records::Spending { used: self.used, last_spent: clock.time(self.last_spent), period, until: None }
    }

    pub fn restore(stored: &records::Spending, clock: ClockOffset) -> Self {
        let period = match (&stored.period, stored.until) {
            (Some(name), _) => Some(name.parse().unwrap_or(Period::Year)),
            // Format 1 took its own clock for the calendar.
            (None, Some(until)) => {
                let [last_spent, until] = [stored.last_spent, until].map(|time| ClockOffset::NONE.moment(time));
                let reaches = |period: &Period| period.end(last_spent, ClockOffset::NONE) >= until;
                Period::SHORTEST_FIRST.into_iter().find(reaches).or(Some(Period::Year))
            }
            (None, None) => None,
        };
        Self { used: stored.used, last_spent: clock.moment(stored.last_spent), period }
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

    const WALL: ClockOffset = ClockOffset::NONE;

    /// The wall clock says `date` when ours says `now`.
    fn wall_says(date: &str, now: Moment) -> ClockOffset {
        ClockOffset::new(now, WALL.time(at(date)))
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
            assert_eq!(period.end(now, WALL), at(next), "{period:?}");
            assert!(period.end(at(next), WALL) > at(next), "{period:?} at its own start");
        }
    }

    #[test]
    fn spending_refills_when_the_period_ends() {
        let mut spending = Spending::default();
        spending.spend(at("2024-05-01T10:00:00Z"), WALL, Period::Day, 7);
        spending.spend(at("2024-05-01T11:00:00Z"), WALL, Period::Day, u64::MAX);
        assert_eq!(spending.used(at("2024-05-01T23:59:59Z"), WALL, Period::Day), u64::MAX);
        assert_eq!(spending.used(at("2024-05-02T00:00:00Z"), WALL, Period::Day), 0);
        spending.spend(at("2024-05-02T00:00:00Z"), WALL, Period::Day, 1);
        assert_eq!(spending.used(at("2024-05-02T09:00:00Z"), WALL, Period::Day), 1);
    }

    #[test]
    fn a_step_of_the_wall_clock_refills_nothing_and_the_period_ends_at_the_true_midnight() {
        let (spent_at, now) = (at("2200-01-01T05:00:00Z"), at("2200-01-01T06:00:00Z"));
        let mut spending = Spending::default();
        spending.spend(spent_at, WALL, Period::Day, 7);
        for date in ["2024-05-02T20:00:00Z", "2300-05-02T20:00:00Z"] {
            let wall = wall_says(date, now);
            assert_eq!(spending.used(now, wall, Period::Day), 7);
            assert_eq!(spending.renews_at(wall, Period::Day), now + Duration::from_secs(4 * 3600));
        }
    }

    #[test]
    fn a_changed_period_refills_nothing_early() {
        for (before, after) in [(Period::Month, Period::Hour), (Period::Hour, Period::Month)] {
            let mut spending = Spending::default();
            spending.spend(at("2024-05-02T10:00:00Z"), WALL, before, 7);
            spending.spend(at("2024-05-10T10:00:00Z"), WALL, after, 1);
            assert_eq!(spending.used(at("2024-05-20T10:00:00Z"), WALL, after), 8);
            assert_eq!(spending.used(at("2024-06-01T00:00:00Z"), WALL, after), 0);
        }
    }

    #[test]
    fn format_1_gives_the_period_by_its_end() {
        let [last_spent, until] = ["2024-05-02T10:00:00Z", "2024-06-01T00:00:00Z"].map(|date| WALL.time(at(date)));
        let stored = records::Spending { used: 7, last_spent, period: None, until: Some(until) };
        assert_eq!(Spending::restore(&stored, WALL).period, Some(Period::Month));
    }
}
