//! Values that the unit tests share.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::answer::Answer;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::knee::{Basis, Knee};
use crate::{
    ExitId, ExitPool, Fingerprint, Moment, Outcome, Policy, PoolMember, Rate, Report, RequestInfo, Rules, Signal,
    Ticket,
};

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

/// Exit `n` has the id `n`, and is on account `n + 1`.
pub fn rules(policy: Policy, exits: u64) -> Rules {
    let exit = |n| PoolMember {
        id: ExitId(n),
        name: "exit".into(),
        fingerprint: Fingerprint { account: n as u32 + 1, login: 0 },
    };
    Rules { policy: Arc::new(policy), pool: Arc::new(ExitPool::new((0..exits).map(exit).collect())) }
}

/// A knee that was met at the start.
pub fn knee(per_second: f64) -> Knee {
    Knee { rate: rate(per_second), basis: Basis::Pushback, measured_at: at(0.0), allowance: 0 }
}

/// A clean answer to a request sent `seconds` after the start.
pub fn clean_at(seconds: f64) -> Answer {
    Answer::new(&Ticket::new(at(seconds), ExitId(0), RequestInfo::default()), &Report::default())
}

/// The same for a bare 429.
pub fn refused_at(seconds: f64) -> Answer {
    Answer { outcome: Outcome::Pushback(Signal::TooManyRequests), ..clean_at(seconds) }
}

#[track_caller]
pub fn assert_near(actual: Rate, per_second: f64) {
    assert!((actual.get() / per_second - 1.0).abs() < 0.02, "{actual:?} is not within 2% of {per_second}");
}
