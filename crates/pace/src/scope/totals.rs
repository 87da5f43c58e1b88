//! The rate and the knee of all exits together.

use super::{Context, Scopes};
use crate::bucket::Bucket;
use crate::exits::ExitState;
use crate::rate::lower;
use crate::{ExitId, Rate};

/// `None` is unlimited.
pub(crate) fn total_rate(scopes: &Scopes, cx: &Context) -> Option<Rate> {
    rate_through(scopes, cx, |_| true)
}

/// The same, of those exits in use that `counts`.
pub(crate) fn rate_through(scopes: &Scopes, cx: &Context, counts: impl Fn(ExitId) -> bool) -> Option<Rate> {
    if cx.rules.policy.observe {
        return None;
    }
    let policy = scopes.exit_policy(cx);
    let rate_of = |state: &ExitState| {
        lower(state.bucket.rate(&policy), state.quotas.as_ref().and_then(|quotas| quotas.binding_rate(cx.now)))
    };
    let counted = working_exits(scopes, cx).filter(|state| counts(state.exit()));
    let exits = counted.filter_map(rate_of).reduce(sum).or(policy.ceiling(None));
    let shared = scopes.shared_bucket().and_then(|bucket| bucket.rate(&scopes.shared_policy(cx)));
    let quota = cx.limits.quotas().and_then(|quotas| quotas.binding_rate(cx.now));
    let ramp = scopes.ramp_rate(&policy, cx.rules);
    [exits, shared, quota, ramp, cx.limits.robots(), cx.rules.total_limit()].into_iter().flatten().reduce(Rate::min)
}

/// Whether the site counts a quota for each exit, and each one's holds its requests back.
pub(crate) fn exit_quotas_bind(scopes: &Scopes, cx: &Context) -> bool {
    let binds = |state: &ExitState| state.quotas.as_ref().is_some_and(|quotas| quotas.binding_rate(cx.now).is_some());
    working_exits(scopes, cx).next().is_some() && working_exits(scopes, cx).all(binds)
}

pub(crate) fn total_knee(scopes: &Scopes, cx: &Context) -> Option<Rate> {
    if let Some(shared) = scopes.shared_limit() {
        return shared.knee().map(|knee| knee.rate);
    }
    let knees = working_exits(scopes, cx).filter_map(|state| state.bucket.knee().or(scopes.exits.pool_knee()));
    knees.map(|knee| knee.rate).reduce(sum)
}

/// The exits' buckets, without those that have left the pool or went down before they were ever answered.
pub(crate) fn reported_buckets<'s>(scopes: &'s Scopes, cx: &Context) -> impl Iterator<Item = &'s Bucket> {
    let pool = &cx.rules.pool;
    let states = scopes.exits.table.states();
    let is_only_one = pool.len() == 1 && states.len() == 1;
    let is_reported = move |state: &&ExitState| {
        let is_down_but_known = state.bucket.has_answered() && pool.get(state.exit()).is_some();
        is_only_one || pool.is_up(state.exit()) || is_down_but_known || state.bucket.hold().until() > cx.now
    };
    states.iter().filter(is_reported).map(|state| &state.bucket)
}

fn working_exits<'s>(scopes: &'s Scopes, cx: &Context) -> impl Iterator<Item = &'s ExitState> {
    scopes.exits.table.states().iter().filter(|state| cx.rules.pool.is_up(state.exit()))
}

fn sum(a: Rate, b: Rate) -> Rate {
    Rate::per_second(a.get() + b.get())
}
