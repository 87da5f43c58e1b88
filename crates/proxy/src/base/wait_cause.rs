//! What a client's request waits for. One name serves the reports and the metric label.

use std::ops::{Add, Sub};
use std::time::Duration;

use strum::{EnumCount, VariantArray};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, EnumCount, VariantArray, strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum WaitCause {
    #[default]
    Pace,
    Concurrency,
    Quota,
    Hold,
    Paused,
    Budget,
    Exit,
    /// The site is down, or cannot be reached.
    Outage,
    Robots,
    /// The delay that the site asked of one request.
    Retry,
    /// The test of a doubtful reply.
    Experiment,
    /// The state folder, or Redis.
    Storage,
}

/// An amount for each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ByCause<T>([T; WaitCause::COUNT]);

pub type WaitTimes = ByCause<Duration>;

impl WaitCause {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl<T: Copy + Default + PartialEq> ByCause<T> {
    pub fn of(&mut self, cause: WaitCause) -> &mut T {
        &mut self.0[cause as usize]
    }

    /// Without the causes that have none.
    pub fn entries(self) -> impl Iterator<Item = (WaitCause, T)> {
        WaitCause::VARIANTS.iter().copied().zip(self.0).filter(|(_, amount)| *amount != T::default())
    }
}

impl<T: Copy + Add<Output = T>> Add for ByCause<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|n| self.0[n] + other.0[n]))
    }
}

impl Sub for WaitTimes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|n| self.0[n].saturating_sub(other.0[n])))
    }
}
