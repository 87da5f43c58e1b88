//! The policy as it applies to one bucket at one moment.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::knee::Knee;
use crate::tuning::TUNING;
use crate::{Moment, Policy, Rate};

/// All that a bucket is told about the rest of its origin. It is worked out afresh for each call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EffectivePolicy<'a> {
    pub now: Moment,
    pub configured: &'a Policy,
    pub regime: Regime,
    /// The highest rate that a search may try, or a knee may lead to.
    pub max_rate: Rate,
    /// The lead exit's knee, for a bucket that has none of its own.
    pub pool_knee: Option<Knee>,
    /// A limit that the site announced. It is never probed past.
    pub announced: Option<Rate>,
    /// The lead exit has found that the site refuses at random.
    pub expects_random_refusals: bool,
    /// Set while this is one of several copies of the origin, which divide each rate between them.
    pub copies: Option<NonZeroU32>,
}

/// Where a bucket's ceiling comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Regime {
    /// From a knee, which the bucket may search for.
    Measured,
    /// From the configuration.
    Fixed(Rate),
    /// There is none, by the configuration.
    Unlimited,
    /// An exit whose requests the shared bucket measures. It only keeps them under `max_rate`.
    UnderSharedLimit,
    /// The lead's search has stopped at a limit that the site announced, and every exit may use that rate.
    Announced(Rate),
    /// The shared bucket while it only holds all exits through an interruption.
    HoldOnly,
}

impl EffectivePolicy<'_> {
    /// The rate that cruising returns to after a cut, given a bucket's own knee. `None` is unlimited.
    pub fn ceiling(&self, own_knee: Option<Knee>) -> Option<Rate> {
        match self.regime {
            Regime::Measured => {
                let rate = match own_knee.or(self.pool_knee) {
                    Some(knee) => knee.rate.times(knee.margin(self.configured.margin)).max(self.configured.min_rate),
                    None => self.configured.start_rate,
                };
                Some(rate.min(self.max_rate))
            }
            Regime::Fixed(rate) | Regime::Announced(rate) => Some(rate),
            Regime::UnderSharedLimit => Some(self.max_rate),
            Regime::Unlimited | Regime::HoldOnly => None,
        }
    }

    /// The same for the bucket of one of the origin's routes.
    pub fn for_route(&self) -> Self {
        Self { regime: Regime::Measured, pool_knee: None, announced: None, ..*self }
    }

    /// How many slots a request takes: one for each copy of the origin.
    pub fn slots_per_request(&self) -> u32 {
        self.copies.map_or(1, NonZeroU32::get)
    }

    /// Nothing can be measured on a part of the origin's traffic.
    pub fn sees_all_traffic(&self) -> bool {
        self.copies.is_none()
    }

    pub fn may_search(&self) -> bool {
        self.regime == Regime::Measured && self.sees_all_traffic()
    }

    /// For how long to stay away from a site that answers slowly, before taking that for its nature.
    pub fn longest_pause_for_latency(&self) -> Duration {
        let window = self.configured.window;
        if self.regime == Regime::Measured { window } else { window / TUNING.latency_pause_divisor }
    }

    /// The configured window, or what the site is known to remember if that is longer.
    pub fn memory(&self, own_knee: Option<Knee>) -> Duration {
        match own_knee.or(self.pool_knee) {
            Some(knee) => knee.memory().max(self.configured.window),
            None => self.configured.window,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, policy_at, rate, secs};
    use crate::knee::Basis;

    fn knee(per_second: f64) -> Option<Knee> {
        Some(Knee { rate: rate(per_second), basis: Basis::Pushback, measured_at: at(0.0), allowance: 1000 })
    }

    #[test]
    fn the_ceiling_is_the_margin_of_the_own_knee_or_else_of_the_pools() {
        let alone = policy_at(0.0);
        let in_pool = EffectivePolicy { pool_knee: knee(10.0), ..alone };
        assert_eq!(alone.ceiling(None), Some(alone.configured.start_rate));
        assert_eq!(in_pool.ceiling(None), Some(rate(6.0)));
        assert_eq!(in_pool.ceiling(knee(5.0)), Some(rate(3.0)));
        assert_eq!(in_pool.ceiling(knee(1e5)), Some(alone.max_rate));
    }

    #[test]
    fn only_a_measured_bucket_goes_by_its_knee() {
        let ceiling = |regime| EffectivePolicy { regime, ..policy_at(0.0) }.ceiling(knee(5.0));
        assert_eq!(ceiling(Regime::Announced(rate(7.0))), Some(rate(7.0)));
        assert_eq!(ceiling(Regime::UnderSharedLimit), Some(rate(1000.0)));
        assert_eq!(ceiling(Regime::HoldOnly), None);
    }

    #[test]
    fn a_large_allowance_lengthens_the_memory() {
        assert_eq!(policy_at(0.0).memory(knee(100.0)), secs(60.0));
        assert_eq!(policy_at(0.0).memory(knee(2.0)), secs(500.0));
    }
}
