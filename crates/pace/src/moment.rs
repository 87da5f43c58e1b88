//! A point in time.

use std::cell::Cell;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

/// Nanoseconds since the Unix epoch, on a clock that never steps back. All arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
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

    /// Moves every moment that `read` deserialises from another clock onto ours, where their `from` was our `to`.
    /// [`Self::EPOCH`] and [`Self::NEVER`] mean the same on any clock, and stay.
    pub fn read_shifted<T>(from: Self, to: Self, read: impl FnOnce() -> T) -> T {
        struct Restore((Moment, Moment));
        impl Drop for Restore {
            fn drop(&mut self) {
                SHIFT.set(self.0);
            }
        }
        let _restore = Restore(SHIFT.replace((from, to)));
        read()
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (read, (from, to)) = (Self(u64::deserialize(deserializer)?), SHIFT.get());
        Ok(if read == Self::EPOCH || read == Self::NEVER { read } else { read + to.since(from) - from.since(to) })
    }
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

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

thread_local! {
    static SHIFT: Cell<(Moment, Moment)> = const { Cell::new((Moment::EPOCH, Moment::EPOCH)) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shift_moves_real_moments_and_only_while_reading() {
        let read = || serde_json::from_str::<[Moment; 3]>(&format!("[0, 500, {}]", u64::MAX)).unwrap();
        assert_eq!(Moment::read_shifted(Moment(100), Moment(130), read), [Moment::EPOCH, Moment(530), Moment::NEVER]);
        assert_eq!(Moment::read_shifted(Moment(130), Moment(100), read)[1], Moment(470));
        assert_eq!(read()[1], Moment(500));
    }
}
