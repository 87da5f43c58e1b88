//! How an origin takes in the measurements of an export.
//!
//! An import ends no hold, pause or cut, and replaces only what is older. Making it twice changes nothing more.

use super::Origin;
use crate::bucket::Condition;
use crate::knee::Knee;
use crate::measurements::{ExitKnee, Imported, Measurements, NotTaken, Uptake, is_postdated};
use crate::scope::{Context, transfer};
use crate::{EventKind, Moment, Rules};

pub(super) fn import(origin: &mut Origin, now: Moment, rules: &Rules, offered: &Measurements) -> Imported {
    let condition = transfer::condition(&origin.scopes);
    let knees = import_knees(origin, now, rules, &offered.knees, condition);
    let (cx, mut routes) = (Context { now, rules, limits: &origin.limits }, Vec::new());
    for route in &offered.routes {
        routes.push(transfer::import_route(&mut origin.scopes, route, condition, &cx, &mut origin.journal).into());
    }
    let policy = origin.scopes.exit_policy(&cx);
    let assets = offered
        .assets_counted_until
        .map(|until| origin.scopes.assets.get_or_insert_default().import(until, &policy).into());
    let imported = Imported { knees, routes, assets };
    if imported.changes_anything() {
        origin.journal.record(now, None, EventKind::Imported);
        origin.reconfigure(now, rules);
    }
    imported
}

fn import_knees(
    origin: &mut Origin,
    now: Moment,
    rules: &Rules,
    offers: &[ExitKnee],
    condition: Condition,
) -> Vec<Uptake> {
    let mut uptakes = vec![Uptake::Skipped(NotTaken::NotMeasured); offers.len()];
    if !rules.policy.measures() {
        return uptakes;
    }
    let (cx, before) = (Context { now, rules, limits: &origin.limits }, leading_knee(origin));
    // An exit's own knee goes first, since it may be older than its pool's and still be the one in force.
    let mut in_order: Vec<_> = offers.iter().zip(&mut uptakes).collect();
    in_order.sort_by_key(|(offer, _)| offer.scope);
    for (offer, uptake) in in_order {
        *uptake = match offer.exit.and_then(|exit| rules.pool.get(exit)) {
            None => Uptake::Hint(NotTaken::UnknownExit),
            Some(_) if is_postdated(offer.knee.measured_at, now) => Uptake::Hint(NotTaken::Postdated),
            Some(_) if offer.knee.has_expired(now, &rules.policy) => Uptake::Hint(NotTaken::Expired),
            Some(exit) => {
                transfer::import_knee(&mut origin.scopes, (exit, offer), condition, &cx, &mut origin.journal).into()
            }
        };
    }
    if uptakes.contains(&Uptake::Taken) {
        transfer::lead_with_lowest_knee(&mut origin.scopes, &cx, &mut origin.journal);
    }
    if let Some(knee) = leading_knee(origin).filter(|&knee| Some(knee) != before) {
        origin.prober.on_knee_imported(knee.measured_at);
    }
    keep_lowest_hint(origin, offers, &mut uptakes, condition);
    uptakes
}

/// A hint is of use only before the first search. Those that are not kept become skipped.
fn keep_lowest_hint(origin: &mut Origin, offers: &[ExitKnee], uptakes: &mut [Uptake], condition: Condition) {
    let is_searching = origin.scopes.probed_bucket().is_some_and(|bucket| bucket.staircase().is_some());
    let is_wanted = leading_knee(origin).is_none() && !is_searching && condition == Condition::Calm;
    let mut by_rate: Vec<_> = offers.iter().map(|offer| offer.knee.rate).zip(uptakes).collect();
    by_rate.sort_by(|(a, _), (b, _)| a.get().total_cmp(&b.get()));
    for (rate, uptake) in by_rate {
        let Uptake::Hint(reason) = *uptake else { continue };
        if is_wanted && origin.prober.hint().is_none_or(|known| rate < known) {
            origin.prober.keep_as_hint(rate);
        } else {
            *uptake = Uptake::Skipped(reason);
        }
    }
}

/// The knee by which the origin's probes are scheduled.
fn leading_knee(origin: &Origin) -> Option<Knee> {
    match origin.scopes.shared_limit() {
        Some(shared) => shared.knee(),
        None => origin.scopes.exits.pool_knee().or(origin.scopes.exits.lead_knee()),
    }
}

#[cfg(test)]
mod tests;
