//! When a stored origin means nothing any more. docs/state.md has the rule.

use std::time::Duration;

use pace::{ClockOffset, Moment, Rules};
use schema::Pacing;

/// Whether an origin that was last saved `age` ago can be deleted. The caller has seen to a minimum age.
///
/// Knees go by that age and not by their dates, which a wrong clock can make look old.
pub fn has_expired(stored: &Pacing, age: Duration, now: Moment, rules: &Rules, clock: ClockOffset) -> bool {
    if has_knee(stored) && age < rules.policy.probe_every.saturating_mul(KNEE_KEPT_FOR_PROBES) {
        return false;
    }
    let origin = pace::Origin::restore(stored, now, rules, clock);
    !origin.is_paused() && origin.waits_until() <= now && origin.evictable(now, rules)
}

/// The knees of routes, of exits that are not listed now, and those that are only hints count too.
fn has_knee(stored: &Pacing) -> bool {
    let Some(learned) = &stored.learned else { return false };
    let own = learned.exits.iter().map(|(_, bucket)| bucket);
    let shared = learned.shared.iter().map(|shared| &shared.bucket);
    let mut buckets = own.chain(shared).chain(learned.routes.iter().map(|route| &route.bucket));
    learned.pool_knee.is_some() || learned.hint.is_some() || buckets.any(|bucket| bucket.knee.is_some())
}

/// In units of `probe.every`. A knee is valid for 1.5 of them, and then a hint for where to begin the next search.
const KNEE_KEPT_FOR_PROBES: u32 = 3;
