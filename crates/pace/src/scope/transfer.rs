//! The scopes' knees to and from an export.

use schema::export;

use super::{Context, Scopes, Sharing, has_routes};
use crate::bucket::{Bucket, Condition};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::journal::Journal;
use crate::measurements::{ExitKnee, Measurements, NotTaken, RouteKnee, is_postdated};
use crate::{PoolMember, Scope};

pub(crate) fn export(scopes: &Scopes, cx: &Context) -> Measurements {
    Measurements {
        knees: export_knees(scopes, cx),
        routes: scopes.routes.as_ref().map(|routes| routes.export()).unwrap_or_default(),
        assets_counted_until: scopes.assets.as_ref().and_then(|assets| assets.export(cx.now)),
    }
}

pub(crate) fn condition(scopes: &Scopes) -> Condition {
    let on_routes = scopes.routes.iter().flat_map(|routes| routes.buckets());
    if scopes.buckets().chain(on_routes).any(Bucket::is_slowed) { Condition::Cut } else { Condition::Calm }
}

/// `exit` is the one that the knee names.
pub(crate) fn import_knee(
    scopes: &mut Scopes,
    (exit, offer): (&PoolMember, &ExitKnee),
    origin: Condition,
    cx: &Context,
    journal: &mut Journal,
) -> Result<(), NotTaken> {
    let is_pool = cx.rules.pool.len() > 1;
    match offer.scope {
        export::Scope::AllExits if is_pool => import_shared_knee(scopes, offer, origin, cx, journal),
        // What one exit was allowed is safe for all of them together.
        _ if scopes.shared_limit().is_some_and(|shared| shared.knee().is_none()) => {
            import_shared_knee(scopes, offer, origin, cx, journal)
        }
        _ if scopes.shared_limit().is_some() => Err(NotTaken::SharedHere),
        export::Scope::EachExit if is_pool => import_pool_knee(scopes, (exit, offer), origin, cx, journal),
        _ => import_exit_knee(scopes, (exit, offer), origin, cx, journal),
    }
}

/// A pool without a knee goes by the lowest that one of its exits has, as it would by its lead's.
pub(crate) fn lead_with_lowest_knee(scopes: &mut Scopes, cx: &Context, journal: &mut Journal) {
    if cx.rules.pool.len() <= 1 || scopes.exits.pool_knee().is_some() || scopes.shared_limit().is_some() {
        return;
    }
    let knees = scopes.exits.buckets().filter_map(|bucket| bucket.exit().zip(bucket.knee()));
    let Some((exit, knee)) = knees.min_by(|(_, a), (_, b)| a.rate.get().total_cmp(&b.rate.get())) else { return };
    let offer = ExitKnee { exit: Some(exit), scope: export::Scope::EachExit, knee, max_in_flight: None };
    if let Some(exit) = cx.rules.pool.get(exit) {
        // If the pool may not take it, the exit keeps it for itself.
        let _ = import_pool_knee(scopes, (exit, &offer), condition(scopes), cx, journal);
    }
}

pub(crate) fn import_route(
    scopes: &mut Scopes,
    offer: &RouteKnee,
    origin: Condition,
    cx: &Context,
    journal: &mut Journal,
) -> Result<(), NotTaken> {
    if !has_routes(cx.rules) {
        return Err(if cx.rules.policy.measures() { NotTaken::SeveralExits } else { NotTaken::NotMeasured });
    }
    if is_postdated(offer.knee.measured_at, cx.now) {
        return Err(NotTaken::Postdated);
    }
    let policy = scopes.exit_policy(cx);
    scopes.routes.get_or_insert_default().import(offer, origin, &policy, journal)
}

fn export_knees(scopes: &Scopes, cx: &Context) -> Vec<ExitKnee> {
    let lead = scopes.exits.table.lead().map(|lead| &lead.bucket);
    let lead_exit = lead.and_then(Bucket::exit).or(cx.rules.pool.first().map(|exit| exit.id));
    if let Some(shared) = scopes.shared_limit()
        && let Some(knee) = shared.knee()
    {
        let max_in_flight = shared.max_in_flight();
        return vec![ExitKnee { exit: lead_exit, scope: export::Scope::AllExits, knee, max_in_flight }];
    }
    let mut knees = Vec::new();
    if let Some(knee) = scopes.exits.pool_knee() {
        let max_in_flight = lead.and_then(Bucket::max_in_flight);
        knees.push(ExitKnee { exit: lead_exit, scope: export::Scope::EachExit, knee, max_in_flight });
    }
    for bucket in scopes.exits.buckets() {
        if let Some(knee) = bucket.knee().filter(|&knee| Some(knee) != scopes.exits.pool_knee()) {
            let max_in_flight = bucket.max_in_flight();
            knees.push(ExitKnee { exit: bucket.exit(), scope: export::Scope::Exit, knee, max_in_flight });
        }
    }
    knees
}

fn import_exit_knee(
    scopes: &mut Scopes,
    (exit, offer): (&PoolMember, &ExitKnee),
    origin: Condition,
    cx: &Context,
    journal: &mut Journal,
) -> Result<(), NotTaken> {
    let (policy, unused) = (measured(scopes.exit_policy(cx)), Bucket::new(exit.id));
    let bucket = scopes.exits.table.get(exit.id).map_or(&unused, |state| &state.bucket);
    bucket.check_import(offer.knee, origin, &policy)?;
    let position = scopes.exits.table.position_or_add(exit, &cx.rules.pool, &policy);
    let bucket = &mut scopes.exits.table.states_mut()[position].bucket;
    bucket.import(offer.knee, &policy, journal);
    bucket.limit_in_flight(offer.max_in_flight);
    Ok(())
}

fn import_pool_knee(
    scopes: &mut Scopes,
    (exit, offer): (&PoolMember, &ExitKnee),
    origin: Condition,
    cx: &Context,
    journal: &mut Journal,
) -> Result<(), NotTaken> {
    let (pool, policy) = (&cx.rules.pool, measured(scopes.exit_policy(cx)));
    let goes_by_pool = |bucket: &Bucket| bucket.knee().is_none() || bucket.knee() == policy.pool_knee;
    // The new bucket stands for the exits that have not been used.
    for bucket in scopes.exits.buckets().filter(|bucket| goes_by_pool(bucket)).chain([&Bucket::new(exit.id)]) {
        bucket.check_import(offer.knee, origin, &policy)?;
    }
    let position = scopes.exits.table.position_or_add(exit, pool, &policy);
    scopes.exits.table.make_lead(position, pool, &policy);
    for (position, state) in scopes.exits.table.states_mut().iter_mut().enumerate() {
        if goes_by_pool(&state.bucket) {
            state.bucket.import(offer.knee, &policy, journal);
            state.bucket.limit_in_flight(offer.max_in_flight);
            state.bucket.set_knee((position == 0).then_some(offer.knee));
        }
    }
    scopes.exits.set_pool_knee(offer.knee, None, pool, &policy);
    Ok(())
}

fn import_shared_knee(
    scopes: &mut Scopes,
    offer: &ExitKnee,
    origin: Condition,
    cx: &Context,
    journal: &mut Journal,
) -> Result<(), NotTaken> {
    if cx.rules.policy.scope == Scope::Exit {
        return Err(NotTaken::NotSharedHere);
    }
    if let Some(shared) = scopes.shared_limit() {
        shared.check_import(offer.knee, origin, &scopes.shared_policy(cx))?;
    } else {
        // Sharing takes back the exits' own cuts.
        if origin == Condition::Cut {
            return Err(NotTaken::Cut);
        }
        let policy = scopes.exit_policy(cx);
        for bucket in scopes.exits.buckets() {
            bucket.check_import(offer.knee, origin, &policy)?;
        }
        scopes.start_sharing(Sharing::Found, cx, journal);
    }
    if let Some((bucket, policy)) = scopes.shared_with_policy(cx) {
        bucket.import(offer.knee, &policy, journal);
        bucket.limit_in_flight(offer.max_in_flight);
    }
    Ok(())
}

/// A knee ends the wait at an announced limit, so it is judged by the rate that it would give.
fn measured(policy: EffectivePolicy) -> EffectivePolicy {
    EffectivePolicy { regime: Regime::Measured, ..policy }
}
