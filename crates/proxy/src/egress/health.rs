//! Whether an exit works, and when to try it again.

use std::time::Duration;

use pace::Moment;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub disabled: bool,
    pub last_error: Option<String>,
    failures: u32,
    retry_at: Moment,
    /// The sites that it would not reach since it last reached one.
    unreached: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Up,
    /// Its last attempt failed.
    Down,
    Disabled,
    BudgetSpent,
}

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Fewer than this could be dead sites, of which a broad crawl meets many.
const SITES_THAT_PROVE_A_FAULT: usize = 10;

impl Health {
    pub fn disabled(disabled: bool) -> Self {
        Self { disabled, ..Self::default() }
    }

    /// Returns for how long the exit is out of use. Attempts that fail together count as one failure.
    pub fn failed(&mut self, now: Moment, error: &str) -> Option<Duration> {
        if now < self.retry_at {
            return None;
        }
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures)).min(MAX_BACKOFF);
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + backoff;
        self.last_error = Some(error.to_owned());
        Some(backoff)
    }

    /// Notes a site that the exit answered for but did not reach. `true` once the exit is the likelier cause.
    pub fn did_not_reach(&mut self, site: u64) -> bool {
        if self.unreached.len() < SITES_THAT_PROVE_A_FAULT && !self.unreached.contains(&site) {
            self.unreached.push(site);
        }
        self.unreached.len() >= SITES_THAT_PROVE_A_FAULT
    }

    /// `true` if the exit had been down.
    pub fn worked(&mut self) -> bool {
        std::mem::replace(self, Self::disabled(self.disabled)).failures > 0
    }

    pub fn unusable_until(&self, now: Moment) -> Option<Moment> {
        if self.disabled { Some(Moment::NEVER) } else { (now < self.retry_at).then_some(self.retry_at) }
    }

    pub fn condition(&self) -> Condition {
        match self {
            Self { disabled: true, .. } => Condition::Disabled,
            Self { failures: 1.., .. } => Condition::Down,
            _ => Condition::Up,
        }
    }
}

impl Condition {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_a_cap_and_one_success_clears_it() {
        let (mut health, mut now) = (Health::default(), Moment::EPOCH);
        let mut backoffs = Vec::new();
        for _ in 0..40 {
            let backoff = health.failed(now, "refused").unwrap();
            assert_eq!(health.failed(now, "refused"), None, "one wave is one failure");
            now = now + backoff;
            assert_eq!((health.unusable_until(now), health.condition()), (None, Condition::Down));
            backoffs.push(backoff.as_secs());
        }
        assert_eq!((&backoffs[..4], backoffs[39]), (&[1, 2, 4, 8][..], 60));
        assert!(health.worked());
        assert_eq!(health, Health::default());
    }

    #[test]
    fn one_dead_site_never_counts_against_the_exit() {
        let mut health = Health::default();
        assert!((0..100).all(|_| !health.did_not_reach(7)));
        assert!((0..10).any(|site| health.did_not_reach(site)));
    }
}
