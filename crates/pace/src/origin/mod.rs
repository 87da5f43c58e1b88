//! All pacing state of one origin. This file steers it, and `request` has the life of a request.

mod forecast;
mod request;
mod stored;
mod transfer;
mod view;

use std::num::NonZeroU32;

use crate::bucket::{Bucket, Condition, End, Forget, Inherit};
use crate::exits::{ExitTable, Exits};
use crate::journal::Journal;
use crate::limit::{OriginLimits, RetryBudget};
use crate::measurements::{Imported, Measurements};
use crate::probe::{self, Prober};
use crate::refusal_history::RefusalHistory;
use crate::rng::Rng;
use crate::scope::{self, Context, Scopes};
use crate::wait::Unblocked;
use crate::{
    Event, EventKind, ExitId, Moment, Plan, ProbeRefused, Rate, RequestInfo, Rules, Snapshot, StaircaseView, Summary,
};

pub(crate) use forecast::forecast;

/// It holds neither its rules nor its waiters, and can be saved and restored at any point.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    scopes: Scopes,
    limits: OriginLimits,
    prober: Prober,
    refusals: RefusalHistory,
    retry_budget: RetryBudget,
    paused: bool,
    journal: Journal,
    /// For the queue.
    unblocked: Unblocked,
}

impl Origin {
    pub fn new(now: Moment, rules: &Rules, seed: u64) -> Self {
        let mut rng = Rng(seed);
        let table = ExitTable::new((rng.fraction() * f64::from(u32::MAX)) as u32, Vec::new());
        let mut origin = Self { scopes: Scopes::new(Exits::new(table)), journal: Journal::new(rng), ..Self::default() };
        origin.reconfigure(now, rules);
        origin
    }

    /// Call after the rules change. Knees, cuts and holds stay.
    pub fn reconfigure(&mut self, now: Moment, rules: &Rules) {
        let cx = Context { now, rules, limits: &self.limits };
        let change = self.scopes.on_rules_changed(&cx, &mut self.journal);
        self.prober.on_rules_changed(change, &self.scopes, &cx);
        self.refresh(now, rules);
    }

    /// Call on a restored origin whose last owner is gone, along with the requests that it had in flight.
    pub fn restarted(&mut self, now: Moment, rules: &Rules) {
        self.scopes.on_restart();
        if let Some(quotas) = self.limits.quotas_mut() {
            quotas.assume_unsaved_spending();
        }
        self.reconfigure(now, rules);
        let cx = Context { now, rules, limits: &self.limits };
        self.prober.expire_knee(&mut self.scopes, &cx, &mut self.journal);
        self.refresh(now, rules);
    }

    /// A ceiling for all exits together, from robots.txt.
    pub fn set_robots_limit(&mut self, now: Moment, rules: &Rules, limit: Option<Rate>) {
        if limit != self.limits.robots() {
            self.limits.set_robots(limit);
            self.journal.dirty = true;
            self.refresh(now, rules);
        }
    }

    /// With `Some(n)`, every request costs `n` slots of each pace and quota, so that `n` copies together keep to the
    /// rates known now. Cuts and holds work as usual, and nothing rises or is measured. It is not stored.
    pub fn set_share(&mut self, now: Moment, rules: &Rules, copies: Option<NonZeroU32>) {
        if copies == self.scopes.copies() {
            return;
        }
        // The copies were made with the same seed, but they do not get here in the same nanosecond.
        self.journal.rng = Rng(self.journal.rng.0 ^ now.to_unix().as_nanos() as u64);
        let phase = self.journal.rng.fraction();
        let cx = Context { now, rules, limits: &self.limits };
        self.scopes.set_copies(copies, phase, &cx);
        let policy = self.scopes.exit_policy(&cx);
        let total_pace = self.scopes.total_pace(&policy, &cx);
        self.limits.stagger(phase, total_pace, &policy);
        self.refresh(now, rules);
    }

    /// Sends no sooner than `other` would. Both must be under the same `rules`. A pause is left to the caller.
    pub fn keep_commitments_of(&mut self, now: Moment, rules: &Rules, other: &Self, inherit: Inherit) {
        let cx = Context { now, rules, limits: &self.limits };
        self.scopes.keep_commitments_of(&other.scopes, inherit, &cx, &mut self.journal);
        self.limits.keep_commitments_of(&other.limits, now);
        self.journal.dirty = true;
        self.reconfigure(now, rules);
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn pause(&mut self, now: Moment) {
        if !self.paused {
            self.paused = true;
            self.journal.record(now, None, EventKind::Paused);
        }
    }

    pub fn resume(&mut self, now: Moment) {
        if self.paused {
            self.paused = false;
            self.journal.record(now, None, EventKind::Resumed);
            self.unblocked = Unblocked::All;
        }
    }

    /// Drops what was learned. A pause stays.
    pub fn forget(&mut self, now: Moment, rules: &Rules, what: Forget) {
        self.scopes.forget(what, &Context { now, rules, limits: &self.limits }, &mut self.journal);
        if what == Forget::LearnedAndHolds {
            self.limits.forget_quotas();
        } else if let Some(quotas) = self.limits.quotas_mut() {
            quotas.forget_scopes(now);
        }
        self.prober = Prober::default();
        self.refusals = RefusalHistory::default();
        self.retry_budget = RetryBudget::default();
        self.journal.record(now, None, EventKind::Forgotten);
        self.reconfigure(now, rules);
    }

    pub fn start_probe(&mut self, now: Moment, rules: &Rules, plan: Plan) -> Result<(), ProbeRefused> {
        if self.paused {
            return Err(ProbeRefused::Paused);
        }
        let cx = Context { now, rules, limits: &self.limits };
        probe::start_requested(&plan, &mut self.scopes, &cx, &mut self.journal)?;
        self.refresh(now, rules);
        Ok(())
    }

    /// Ends the probe with the stages done. If nothing pushed back, its knee is a lower bound.
    pub fn stop_probe(&mut self, now: Moment, rules: &Rules) {
        let cx = Context { now, rules, limits: &self.limits };
        if let Some(record) = probe::end_route_probe(End::Stopped, &mut self.scopes, &cx, &mut self.journal) {
            self.on_route_probe_ended(now, rules, record);
        } else if let Some(record) = probe::end_probe(End::Stopped, &mut self.scopes, &cx, &mut self.journal) {
            self.on_search_ended(now, rules, record);
        }
    }

    /// Ends the probe and concludes nothing: any earlier knee stays, and the rate does not rise.
    pub fn abandon_probe(&mut self, now: Moment, rules: &Rules) {
        let cx = Context { now, rules, limits: &self.limits };
        if let Some(record) = probe::end_route_probe(End::Abandoned, &mut self.scopes, &cx, &mut self.journal) {
            self.on_route_probe_ended(now, rules, record);
        } else if let Some(record) = probe::end_probe(End::Abandoned, &mut self.scopes, &cx, &mut self.journal) {
            self.prober.on_probe_abandoned(record, &mut self.scopes, &cx, &mut self.journal);
            self.refresh(now, rules);
        }
    }

    /// Starts the first probe, or one that is due, without waiting for a request.
    pub fn tick(&mut self, now: Moment, rules: &Rules) {
        if !self.paused && self.prober.is_on_time(now, &rules.policy) {
            self.prepare_for(now, rules, &RequestInfo::default());
        }
    }

    /// Whether a probe is under way and can use requests.
    pub fn probing(&self) -> bool {
        self.scopes.is_probing(&self.limits) || self.scopes.probed_route().is_some()
    }

    /// When the knee is next measured. `None` while that is under way, and before the first time.
    pub fn next_probe(&self, rules: &Rules) -> Option<Moment> {
        self.prober.next_probe(&self.scopes, &rules.policy)
    }

    pub fn summary(&self, now: Moment, rules: &Rules) -> Summary {
        view::summary(self, &Context { now, rules, limits: &self.limits })
    }

    pub fn snapshot(&self, now: Moment, rules: &Rules) -> Snapshot {
        view::snapshot(self, &Context { now, rules, limits: &self.limits })
    }

    pub fn export(&self, now: Moment, rules: &Rules) -> Measurements {
        scope::transfer::export(&self.scopes, &Context { now, rules, limits: &self.limits })
    }

    pub fn import(&mut self, now: Moment, rules: &Rules, offered: &Measurements) -> Imported {
        transfer::import(self, now, rules, offered)
    }

    /// Whether pushback keeps any of its rates down.
    pub fn is_cut(&self) -> bool {
        scope::transfer::condition(&self.scopes) == Condition::Cut
    }

    /// When its newest knee was measured.
    pub fn measured_at(&self) -> Option<Moment> {
        self.scopes.buckets().filter_map(Bucket::knee).map(|knee| knee.measured_at).max()
    }

    /// When the last hold ends, or the last spent quota resets.
    pub fn waits_until(&self) -> Moment {
        let on_routes = self.scopes.routes.iter().flat_map(|routes| routes.buckets());
        let holds = self.scopes.buckets().chain(on_routes).map(|bucket| bucket.hold().until());
        let exit_quotas = self.scopes.exits.table.states().iter().filter_map(|state| state.quotas.as_deref());
        let resets = exit_quotas.chain(self.limits.quotas()).filter_map(|quotas| quotas.spent_until());
        holds.chain(resets).max().unwrap_or_default()
    }

    /// The total rate without the exits that do not count, such as one that has failed and is about to be tried again.
    pub fn rate_through(&self, now: Moment, rules: &Rules, counts: impl Fn(ExitId) -> bool) -> Option<Rate> {
        crate::scope::rate_through(&self.scopes, &Context { now, rules, limits: &self.limits }, counts)
    }

    /// Whether the site is down through this exit, or for `None` through every exit.
    pub fn is_down(&self, exit: Option<ExitId>) -> bool {
        let mut own = self.scopes.exits.buckets().filter(|bucket| exit.is_none() || bucket.exit() == exit).peekable();
        self.scopes.shared_bucket().is_some_and(Bucket::is_down) || own.peek().is_some() && own.all(Bucket::is_down)
    }

    /// Whether pushback has lowered the rate of any of its buckets.
    pub fn has_met_pushback(&self) -> bool {
        self.scopes.buckets().any(Bucket::has_met_pushback)
    }

    /// Whether dropping it, after saving it if it was ever dirty, can speed nothing up.
    pub fn evictable(&self, now: Moment, rules: &Rules) -> bool {
        let cx = Context { now, rules, limits: &self.limits };
        let policy = self.scopes.exit_policy(&cx);
        self.scopes.is_rested(&cx) && self.limits.is_rested(self.scopes.total_pace(&policy, &cx), &policy)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.journal.take_events()
    }

    /// True once after anything worth saving has changed.
    pub fn take_dirty(&mut self) -> bool {
        std::mem::take(&mut self.journal.dirty)
    }

    pub(crate) fn take_unblocked(&mut self) -> Unblocked {
        std::mem::replace(&mut self.unblocked, Unblocked::Nothing)
    }

    /// Starts the ramp and a probe, if `request` finds either due.
    fn prepare_for(&mut self, now: Moment, rules: &Rules, request: &RequestInfo) {
        let cx = Context { now, rules, limits: &self.limits };
        if rules.pool.len() > 1 && self.scopes.exits.ramp_width().is_none() {
            self.scopes.exits.start_ramp_if_needed(request, &self.scopes.exit_policy(&cx));
        }
        if request.is_asset && rules.policy.measures() {
            self.scopes.assets.get_or_insert_default();
        }
        let has_started = self.prober.start_if_due(request, &mut self.scopes, &cx, &mut self.journal);
        if has_started {
            self.refresh(now, rules);
        }
    }

    fn on_search_ended(&mut self, now: Moment, rules: &Rules, record: Box<StaircaseView>) {
        let cx = Context { now, rules, limits: &self.limits };
        self.prober.on_search_ended(record, &mut self.scopes, &cx, &mut self.journal);
        self.refresh(now, rules);
    }

    fn on_route_probe_ended(&mut self, now: Moment, rules: &Rules, record: Box<StaircaseView>) {
        self.prober.keep_record(record);
        self.refresh(now, rules);
    }

    /// Call after a change that concerns more than one bucket.
    fn refresh(&mut self, now: Moment, rules: &Rules) {
        self.scopes.refresh(&Context { now, rules, limits: &self.limits }, &mut self.journal);
        self.prober.refresh(&rules.policy);
        self.unblocked = Unblocked::All;
    }
}

#[cfg(test)]
mod tests;
