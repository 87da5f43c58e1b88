//! An origin's measurements to and from an export.
//!
//! An import ends no hold, pause or cut, and replaces only what is older. Making it twice changes nothing more.

use super::Origin;
use crate::bucket::{Bucket, Condition};
use crate::knee::Knee;
use crate::measurements::{ExitKnee, Imported, Measurements, NotTaken, Uptake, is_postdated};
use crate::scope::Context;
use crate::{EventKind, Moment, Rules};

impl Origin {
    pub fn export(&self, now: Moment, rules: &Rules) -> Measurements {
        self.scopes.export(&Context { now, rules, limits: &self.limits })
    }

    pub fn import(&mut self, now: Moment, rules: &Rules, offered: &Measurements) -> Imported {
        let condition = self.scopes.condition();
        let knees = self.import_knees(now, rules, &offered.knees, condition);
        let (cx, mut routes) = (Context { now, rules, limits: &self.limits }, Vec::new());
        for route in &offered.routes {
            routes.push(self.scopes.import_route(route, condition, &cx, &mut self.journal).into());
        }
        let policy = self.scopes.exit_policy(&cx);
        let assets = offered
            .assets_counted_until
            .map(|until| self.scopes.assets.get_or_insert_default().import(until, &policy).into());
        let imported = Imported { knees, routes, assets };
        if imported.changes_anything() {
            self.journal.record(now, None, EventKind::Imported);
            self.reconfigure(now, rules);
        }
        imported
    }

    /// Whether pushback keeps any of its rates down.
    pub fn is_cut(&self) -> bool {
        self.scopes.condition() == Condition::Cut
    }

    /// When its newest knee was measured.
    pub fn measured_at(&self) -> Option<Moment> {
        self.scopes.buckets().filter_map(Bucket::knee).map(|knee| knee.measured_at).max()
    }

    fn import_knees(&mut self, now: Moment, rules: &Rules, offers: &[ExitKnee], condition: Condition) -> Vec<Uptake> {
        let mut uptakes = vec![Uptake::Skipped(NotTaken::NotMeasured); offers.len()];
        if !rules.policy.measures() {
            return uptakes;
        }
        let (cx, before) = (Context { now, rules, limits: &self.limits }, self.leading_knee());
        // An exit's own knee goes first, since it may be older than its pool's and still be the one in force.
        let mut in_order: Vec<_> = offers.iter().zip(&mut uptakes).collect();
        in_order.sort_by_key(|(offer, _)| offer.scope);
        for (offer, uptake) in in_order {
            *uptake = match offer.exit.and_then(|exit| rules.pool.get(exit)) {
                None => Uptake::Hint(NotTaken::UnknownExit),
                Some(_) if is_postdated(offer.knee.measured_at, now) => Uptake::Hint(NotTaken::Postdated),
                Some(_) if offer.knee.has_expired(now, &rules.policy) => Uptake::Hint(NotTaken::Expired),
                Some(exit) => self.scopes.import_knee((exit, offer), condition, &cx, &mut self.journal).into(),
            };
        }
        if uptakes.contains(&Uptake::Taken) {
            self.scopes.lead_with_lowest_knee(&cx, &mut self.journal);
        }
        if let Some(knee) = self.leading_knee().filter(|&knee| Some(knee) != before) {
            self.prober.on_knee_imported(knee.measured_at);
        }
        self.keep_lowest_hint(offers, &mut uptakes, condition);
        uptakes
    }

    /// A hint is of use only before the first search. Those that are not kept become skipped.
    fn keep_lowest_hint(&mut self, offers: &[ExitKnee], uptakes: &mut [Uptake], condition: Condition) {
        let is_searching = self.scopes.probed_bucket().is_some_and(|bucket| bucket.staircase().is_some());
        let is_wanted = self.leading_knee().is_none() && !is_searching && condition == Condition::Calm;
        let mut by_rate: Vec<_> = offers.iter().map(|offer| offer.knee.rate).zip(uptakes).collect();
        by_rate.sort_by(|(a, _), (b, _)| a.get().total_cmp(&b.get()));
        for (rate, uptake) in by_rate {
            let Uptake::Hint(reason) = *uptake else { continue };
            if is_wanted && self.prober.hint().is_none_or(|known| rate < known) {
                self.prober.keep_as_hint(rate);
            } else {
                *uptake = Uptake::Skipped(reason);
            }
        }
    }

    /// The knee by which the origin's probes are scheduled.
    fn leading_knee(&self) -> Option<Knee> {
        match self.scopes.shared_limit() {
            Some(shared) => shared.knee(),
            None => self.scopes.exits.pool_knee().or(self.scopes.exits.lead_knee()),
        }
    }
}

#[cfg(test)]
mod tests;
