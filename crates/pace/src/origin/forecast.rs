//! How long a request will have to wait at least.

use std::time::Duration;

use super::Origin;
use crate::effective_policy::EffectivePolicy;
use crate::rate::lower;
use crate::scope::Context;
use crate::wait::Obstacle;
use crate::{Cause, Moment, Rate, RateMode, RequestInfo, Rules, Wait};

/// `ahead` tells how many requests come before this one at an obstacle, or for `None` in the main line.
pub(crate) fn forecast(
    origin: &Origin,
    now: Moment,
    rules: &Rules,
    request: &RequestInfo,
    ahead: impl Fn(Option<Obstacle>) -> usize,
) -> Wait {
    let alone = match origin.constraint(now, rules, request) {
        Some(constraint) => constraint.wait,
        None => Wait { until: Some(now), cause: Cause::Pace },
    };
    if matches!(alone.cause, Cause::Paused | Cause::NoExit) || rules.policy.observe {
        return alone;
    }
    let policy = origin.scopes.exit_policy(&Context { now, rules, limits: &origin.limits });
    let queued = time_for_those_ahead(origin, request, &policy, rules, ahead);
    if queued.is_zero() {
        return alone;
    }
    // Those ahead may leave while this one waits for something of its own, unless that blocks them too.
    let is_on_route = origin.scopes.routes.as_ref().is_some_and(|routes| routes.bucket_for(request, &policy).is_some());
    let blocks_all = alone.cause != Cause::Quota
        && request.path.is_none()
        && !is_on_route
        && (request.exit.is_none() || rules.pool.len() == 1);
    let start = alone.until.unwrap_or(now);
    let until = if blocks_all { start + queued } else { start.max(now + queued) };
    Wait { until: Some(until), cause: if queued > start.since(now) { Cause::Pace } else { alone.cause } }
}

fn time_for_those_ahead(
    origin: &Origin,
    request: &RequestInfo,
    policy: &EffectivePolicy,
    rules: &Rules,
    ahead: impl Fn(Option<Obstacle>) -> usize,
) -> Duration {
    let time_for = |count: usize, rate: Option<Rate>| {
        let beyond_burst =
            u32::try_from(count).unwrap_or(u32::MAX).saturating_sub(rules.policy.burst.saturating_sub(1));
        rate.map_or(Duration::ZERO, |rate| rate.interval().saturating_mul(beyond_burst))
    };
    let is_quick = origin.scopes.is_quick(request, policy);
    let each = if is_quick { Some(policy.max_rate) } else { fastest_exit_rate(origin, policy, rules) };
    let sum = each.map(|each| each.times(rules.pool.len() as f64));
    let total = lower(lower(sum, rules.total_limit()), origin.limits.robots());
    let mut longest = match request.exit {
        Some(exit) => time_for(ahead(None), total).max(time_for(ahead(Some(Obstacle::Exit(exit))), each)),
        None => time_for(ahead(None) + ahead(Some(Obstacle::FreeExits)), total),
    };
    if let Some(path) = request.path {
        longest = longest.max(time_for(ahead(Some(Obstacle::Path(path))), rules.policy.path_rate(path)));
    }
    if let Some((bucket, obstacle)) =
        origin.scopes.routes.as_ref().and_then(|routes| routes.bucket_for(request, policy))
        && bucket.staircase().is_none()
    {
        longest = longest.max(time_for(ahead(Some(obstacle)), bucket.ceiling(&policy.for_route())));
    }
    longest
}

/// The most that one exit can come to without a new measurement. `None` is unlimited.
fn fastest_exit_rate(origin: &Origin, policy: &EffectivePolicy, rules: &Rules) -> Option<Rate> {
    match rules.policy.rate {
        RateMode::Unlimited => None,
        RateMode::Fixed(rate) => Some(rate),
        RateMode::Auto => match origin.scopes.exits.buckets().next() {
            Some(only) if rules.pool.len() == 1 && only.staircase().is_none() && only.knee().is_some() => {
                only.ceiling(policy)
            }
            _ => Some(policy.max_rate),
        },
    }
}
