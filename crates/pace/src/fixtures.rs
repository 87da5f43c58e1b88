//! Values that the unit tests share.

use std::sync::LazyLock;
use std::time::Duration;

use crate::effective_policy::{EffectivePolicy, Regime};
use crate::{Moment, Policy, Rate};

/// `seconds` after the start of a test.
pub fn at(seconds: f64) -> Moment {
    Moment::from_unix(Duration::from_secs(1_700_000_000)) + secs(seconds)
}

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn rate(per_second: f64) -> Rate {
    Rate::per_second(per_second)
}

/// The default policy for a single exit, `seconds` after the start, with room to climb to 1,000/s.
pub fn policy_at(seconds: f64) -> EffectivePolicy<'static> {
    static DEFAULT: LazyLock<Policy> = LazyLock::new(Policy::default);
    EffectivePolicy {
        now: at(seconds),
        configured: &DEFAULT,
        regime: Regime::Measured,
        max_rate: rate(1000.0),
        pool_knee: None,
        announced: None,
        expects_random_refusals: false,
        copies: None,
    }
}

#[track_caller]
pub fn assert_near(actual: Rate, per_second: f64) {
    assert!((actual.get() / per_second - 1.0).abs() < 0.02, "{actual:?} is not within 2% of {per_second}");
}
