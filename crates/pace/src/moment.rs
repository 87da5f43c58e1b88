//! A point in time.

use std::ops::{Add, Sub};
use std::time::Duration;

use schema::Time;

/// Nanoseconds since the Unix epoch, on a clock that never steps back. All arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    pub const EPOCH: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn from_unix(since_epoch: Duration) -> Self {
        Self::EPOCH + since_epoch
    }

    pub fn to_unix(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// How another clock stands to ours: a peer's, the state folder's, or the wall clock.
///
/// [`Moment::EPOCH`] and [`Moment::NEVER`] mean the same on every clock, and are not moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockOffset {
    /// One instant, as each of the two clocks reads it.
    ours: Moment,
    theirs: Moment,
}

impl ClockOffset {
    pub const NONE: Self = Self { ours: Moment::EPOCH, theirs: Moment::EPOCH };

    /// The other clock read `theirs` when ours read `ours`.
    pub fn new(ours: Moment, theirs: Time) -> Self {
        Self { ours, theirs: Moment(theirs.0) }
    }

    /// From the other clock to ours.
    pub fn moment(self, time: Time) -> Moment {
        translate(Moment(time.0), self.theirs, self.ours)
    }

    /// From our clock to the other.
    pub fn time(self, moment: Moment) -> Time {
        Time(translate(moment, self.ours, self.theirs).0)
    }
}

fn translate(moment: Moment, from: Moment, to: Moment) -> Moment {
    if moment == Moment::EPOCH || moment == Moment::NEVER { moment } else { moment + to.since(from) - from.since(to) }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}

/// [`Duration::mul_f64`], saturating where that would panic.
pub(crate) fn scale(span: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64((span.as_secs_f64() * factor).max(0.0)).unwrap_or(Duration::MAX)
}

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_moves_real_moments_both_ways_and_leaves_the_two_ends() {
        let behind = ClockOffset::new(Moment(130), Time(100));
        assert_eq!([0, 500, u64::MAX].map(|time| behind.moment(Time(time))), [0, 530, u64::MAX].map(Moment));
        assert_eq!([0, 500, u64::MAX].map(|moment| behind.time(Moment(moment))), [0, 470, u64::MAX].map(Time));
    }
}
