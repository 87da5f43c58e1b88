//! Which buckets a request waits for, and which one hears its answer.
//!
//! A *scope* is a set of requests that the site counts together, and has a bucket. Each exit is a scope. All exits
//! together are one too, while there is evidence for that, and so is a route. A request waits for every scope that it is in (`admission`),
//! and its answer goes to the scope that the limit is thought to belong to (`answers`).

mod admission;
mod answers;
mod stored;
mod totals;
pub(crate) mod transfer;

use std::num::NonZeroU32;

use crate::assets::Assets;
use crate::bucket::{Bucket, End, Forget, Inherit};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::exits::{ExitState, Exits};
use crate::journal::Journal;
use crate::limit::{OriginLimits, Quotas};
use crate::rate::lower;
use crate::routes::Routes;
use crate::search::Staircase;
use crate::tuning::TUNING;
use crate::{EventKind, ExitId, Moment, PoolMember, Rate, RateMode, Route, Rules};

pub(crate) use answers::{Aftermath, Change, LeadKnee};
pub(crate) use stored::{keep_committed_rates, restore_scopes, save_scopes};
pub(crate) use totals::{exit_quotas_bind, rate_through, reported_buckets, total_knee, total_rate};

#[derive(Clone, Debug, Default)]
pub(crate) struct Scopes {
    pub exits: Exits,
    shared: Option<Box<Shared>>,
    /// Only with one exit and a measured rate.
    pub routes: Option<Box<Routes>>,
    pub assets: Option<Box<Assets>>,
    /// Requests in flight on all exits.
    in_flight: u32,
    /// Set while this is one of several copies of the origin, which divide each rate between them.
    copies: Option<NonZeroU32>,
}

/// One bucket that measures and holds for all exits. Their own then only space their requests.
#[derive(Clone, Debug)]
struct Shared {
    bucket: Bucket,
    reason: Sharing,
}

/// Why the exits have a bucket in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sharing {
    Configured,
    /// By refusals, and the site has not answered since. It may yet turn out to be down.
    Suspected,
    Found,
    /// Only for a hold, until the site answers again.
    Interrupted,
}

/// What the scopes are told about the rest of their origin for one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context<'r, 'l> {
    pub now: Moment,
    pub rules: &'r Rules,
    pub limits: &'l OriginLimits,
}

/// What a change of the rules means for the origin's probes.
#[derive(Debug)]
pub(crate) struct RulesChange {
    /// Each exit's old id and its new one.
    pub renamed: Vec<(ExitId, ExitId)>,
    /// The only knee that there was, if it was measured from an address that is gone.
    pub lost_knee: Option<Rate>,
    pub lead_knee: LeadKnee,
}

impl Scopes {
    pub fn new(exits: Exits) -> Self {
        Self { exits, ..Self::default() }
    }

    /// The policy for each exit's bucket.
    pub fn exit_policy<'r>(&self, cx: &Context<'r, '_>) -> EffectivePolicy<'r> {
        let configured = &*cx.rules.policy;
        let lead = self.exits.table.lead().map(|lead| &lead.bucket);
        let pool_knee = self.exits.pool_knee();
        let announced = self.announced(cx.limits);
        let regime = match configured.rate {
            RateMode::Fixed(rate) => Regime::Fixed(rate),
            RateMode::Unlimited => Regime::Unlimited,
            RateMode::Auto if pool_knee.is_some() => Regime::Measured,
            RateMode::Auto if self.shared_limit().is_some() => Regime::UnderSharedLimit,
            RateMode::Auto => match lead.and_then(Bucket::staircase) {
                Some(staircase) if staircase.is_parked(announced) => Regime::Announced(staircase.rate()),
                _ => Regime::Measured,
            },
        };
        EffectivePolicy {
            now: cx.now,
            configured,
            regime,
            max_rate: configured.max_exit_rate(),
            pool_knee,
            announced,
            expects_random_refusals: pool_knee.is_some() && lead.is_some_and(Bucket::expects_random_refusals),
            copies: self.copies,
        }
    }

    /// The policy for the shared bucket.
    pub fn shared_policy<'r>(&self, cx: &Context<'r, '_>) -> EffectivePolicy<'r> {
        let each = self.exit_policy(cx);
        let sum = each.ceiling(None).map(|rate| rate.times(cx.rules.pool.len() as f64));
        let max_rate = lower(sum, cx.rules.total_limit()).unwrap_or(Rate::MAX);
        let regime = match cx.rules.policy.rate {
            _ if self.shared_limit().is_none() => Regime::HoldOnly,
            RateMode::Auto => Regime::Measured,
            RateMode::Fixed(_) => Regime::Fixed(max_rate),
            RateMode::Unlimited => Regime::Unlimited,
        };
        EffectivePolicy { regime, max_rate, pool_knee: None, ..each }
    }

    /// The policy for [`Self::probed_bucket`].
    pub fn probed_policy<'r>(&self, cx: &Context<'r, '_>) -> EffectivePolicy<'r> {
        if self.shared_limit().is_some() { self.shared_policy(cx) } else { self.exit_policy(cx) }
    }

    /// The bucket that scheduled and requested probes run on. A probe outlasts an interruption.
    pub fn probed_bucket(&self) -> Option<&Bucket> {
        let on_exit = || self.exits.table.states().get(self.exits.probed_position()).map(|state| &state.bucket);
        self.shared_limit().or_else(on_exit)
    }

    pub fn probed_bucket_mut(&mut self) -> Option<&mut Bucket> {
        let position = self.exits.probed_position();
        match &mut self.shared {
            Some(shared) if shared.reason != Sharing::Interrupted => Some(&mut shared.bucket),
            _ => self.exits.table.states_mut().get_mut(position).map(|state| &mut state.bucket),
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.reason == Sharing::Interrupted)
    }

    pub fn shared_bucket(&self) -> Option<&Bucket> {
        self.shared.as_ref().map(|shared| &shared.bucket)
    }

    /// The shared bucket, unless it only holds the exits through an interruption.
    pub fn shared_limit(&self) -> Option<&Bucket> {
        match &self.shared {
            Some(shared) if shared.reason != Sharing::Interrupted => Some(&shared.bucket),
            _ => None,
        }
    }

    pub fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.exits.buckets().chain(self.shared_bucket())
    }

    /// The exit that a search is running on. `None` if there is no search, or it is of all exits together.
    pub fn probed_exit(&self) -> Option<ExitId> {
        let bucket = self.probed_bucket()?;
        if bucket.staircase().is_some() { bucket.exit() } else { None }
    }

    /// The route that someone has asked to probe, and its search.
    pub fn probed_route(&self) -> Option<(Route, &Staircase)> {
        self.routes.as_ref().filter(|_| self.copies.is_none())?.probed()
    }

    /// Whether a search is under way and can use requests.
    pub fn is_probing(&self, limits: &OriginLimits) -> bool {
        let Some(staircase) = self.probed_bucket().and_then(Bucket::staircase) else { return false };
        self.copies.is_none() && !staircase.is_parked(self.announced(limits))
    }

    /// The origin's quotas, or the lead's where the site counts per exit.
    pub fn quotas<'a>(&'a self, limits: &'a OriginLimits) -> Option<&'a Quotas> {
        limits.quotas().or_else(|| self.exits.table.lead()?.quotas.as_deref())
    }

    pub fn copies(&self) -> Option<NonZeroU32> {
        self.copies
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// Whether fresh buckets in their place would let nothing leave sooner.
    pub fn is_rested(&self, cx: &Context) -> bool {
        let policy = self.exit_policy(cx);
        let is_rested = |state: &ExitState| {
            state.bucket.rested_at(&policy) <= cx.now
                && state.quotas.as_ref().is_none_or(|quotas| quotas.is_idle(cx.now))
        };
        self.in_flight == 0
            && self.routes.as_ref().is_none_or(|routes| routes.is_rested(&policy))
            && self.assets.as_ref().is_none_or(|assets| assets.is_rested(&policy))
            && self.exits.table.states().iter().all(is_rested)
            && self.shared_bucket().is_none_or(|bucket| bucket.rested_at(&self.shared_policy(cx)) <= cx.now)
    }

    /// Call after a change that concerns more than one bucket.
    pub fn refresh(&mut self, cx: &Context, journal: &mut Journal) {
        self.exits.table.reindex(&cx.rules.pool, &self.exit_policy(cx));
        self.fill_totals(cx, journal);
    }

    /// Gives the newest events the totals that they led to.
    pub fn fill_totals(&self, cx: &Context, journal: &mut Journal) {
        if journal.needs_totals() {
            journal.fill_totals(total_rate(self, cx), total_knee(self, cx));
        }
    }

    pub fn on_rules_changed(&mut self, cx: &Context, journal: &mut Journal) -> RulesChange {
        let reassigned = self.exits.reassign(&cx.rules.pool, &self.exit_policy(cx), journal);
        for (state, heirs) in &reassigned.to_merge {
            for heir in heirs {
                if state.is_restricted(cx.now) {
                    journal.record(cx.now, Some(heir.id), EventKind::CarriedOver);
                }
                self.inherit_exit(heir, state, Inherit::WaitsAndCuts, cx);
            }
        }
        let mut lost_knee = None;
        if let Some(knee) = reassigned.lost_knee
            && self.exits.table.states().len() <= 1
        {
            self.drop_knees();
            lost_knee = Some(knee.rate);
        }
        let lead_knee = self.follow_configured_scope(cx, journal);
        self.exits.on_pool_changed(cx.now, &cx.rules.pool);
        if !cx.rules.policy.measures() {
            self.abandon_searches(cx, journal);
        }
        if !has_routes(cx.rules) {
            self.drop_routes(Forget::Learned, cx, journal);
        }
        RulesChange { renamed: reassigned.renamed, lost_knee, lead_knee }
    }

    /// The requests that were in flight will never be answered or released.
    pub fn on_restart(&mut self) {
        self.in_flight = 0;
        for bucket in self.routes.iter_mut().flat_map(|routes| routes.buckets_mut()) {
            bucket.hold_mut().abandon_half_open();
        }
        if let Some(shared) = &mut self.shared {
            shared.bucket.hold_mut().abandon_half_open();
        }
        for state in self.exits.table.states_mut() {
            state.in_flight = 0;
            state.bucket.hold_mut().abandon_half_open();
            if let Some(quotas) = &mut state.quotas {
                quotas.assume_unsaved_spending();
            }
        }
    }

    /// `phase` is this copy's place in each interval, from 0 to 1.
    pub fn set_copies(&mut self, copies: Option<NonZeroU32>, phase: f64, cx: &Context) {
        self.copies = copies;
        let (exit_policy, shared_policy) = (self.exit_policy(cx), self.shared_policy(cx));
        for state in self.exits.table.states_mut() {
            state.bucket.on_copies_changed(phase, &exit_policy);
        }
        if let Some(shared) = &mut self.shared {
            shared.bucket.on_copies_changed(phase, &shared_policy);
        }
        for bucket in self.routes.iter_mut().flat_map(|routes| routes.buckets_mut()) {
            bucket.on_copies_changed(phase, &exit_policy.for_route());
        }
        self.exits.restart_ramp_stage(cx.now);
    }

    pub fn abandon_searches(&mut self, cx: &Context, journal: &mut Journal) {
        let (exit_policy, shared_policy) = (self.exit_policy(cx), self.shared_policy(cx));
        for state in self.exits.table.states_mut() {
            state.bucket.end_search(End::Abandoned, &exit_policy, journal);
        }
        if let Some(shared) = &mut self.shared {
            shared.bucket.end_search(End::Abandoned, &shared_policy, journal);
        }
    }

    pub fn drop_knees(&mut self) {
        self.exits.drop_knees();
        if let Some(shared) = &mut self.shared {
            shared.bucket.set_knee(None);
        }
    }

    pub fn forget(&mut self, what: Forget, cx: &Context, journal: &mut Journal) {
        if let Some(shared) = &mut self.shared {
            shared.bucket.forget(what);
        }
        self.stop_sharing(cx, journal);
        self.exits.forget(what);
        if let Some(assets) = &mut self.assets {
            assets.forget();
        }
        self.drop_routes(what, cx, journal);
    }

    /// Sends no sooner than `other` would.
    pub fn keep_commitments_of(&mut self, other: &Self, inherit: Inherit, cx: &Context, journal: &mut Journal) {
        for theirs in other.exits.table.states() {
            if let Some(exit) = cx.rules.pool.get(theirs.exit()) {
                self.inherit_exit(exit, theirs, inherit, cx);
            }
        }
        if let Some(theirs) = &other.routes {
            let policy = self.exit_policy(cx);
            for left_over in self.routes.get_or_insert_default().keep_commitments_of(theirs, inherit, &policy) {
                self.take_over_wait(left_over, cx, journal);
            }
        }
        if let Some(theirs) = other.assets.as_ref().filter(|_| inherit == Inherit::WaitsAndCuts) {
            self.assets.get_or_insert_default().keep_commitments_of(theirs);
        }
        let Some(theirs) = other.shared_bucket() else { return };
        if theirs.hold().until() > cx.now {
            self.hold_all_like(theirs, cx, journal);
        }
        if inherit == Inherit::WaitsAndCuts && self.shared_limit().is_none() && other.shared_limit().is_some() {
            self.start_sharing(Sharing::Found, cx, journal);
        }
        let policy = self.shared_policy(cx);
        if let Some(ours) = &mut self.shared {
            ours.bucket.keep_commitments_of(theirs, inherit, &policy);
        }
    }

    fn drop_routes(&mut self, what: Forget, cx: &Context, journal: &mut Journal) {
        let Some(routes) = self.routes.take().filter(|_| what == Forget::Learned) else { return };
        for bucket in routes.buckets() {
            self.take_over_wait(bucket, cx, journal);
        }
    }

    /// A wait that the site asked for on a route passes to the whole origin when the route goes.
    fn take_over_wait(&mut self, route: &Bucket, cx: &Context, journal: &mut Journal) {
        if !route.hold().was_asked() || route.hold().until() <= cx.now {
            return;
        }
        match self.exits.table.states_mut() {
            [only] if cx.rules.pool.len() == 1 => only.bucket.hold_mut().outlast(route.hold(), cx.now),
            _ => self.hold_all_like(route, cx, journal),
        }
    }

    fn inherit_exit(&mut self, exit: &PoolMember, theirs: &ExitState, inherit: Inherit, cx: &Context) {
        let policy = self.exit_policy(cx);
        let binds = theirs.is_restricted(cx.now)
            || theirs.bucket.has_met_pushback()
            || theirs.bucket.rested_at(&policy) > cx.now;
        if !binds {
            return;
        }
        let position = self.exits.table.position_or_add(exit, &cx.rules.pool, &policy);
        let ours = &mut self.exits.table.states_mut()[position];
        ours.keep_commitments_of(theirs, inherit, &policy);
        if self.shared.is_some() {
            ours.bucket.defer_to_shared_bucket();
        }
    }

    /// The rate beyond which there is nothing to probe for, because the site has named its limit.
    fn announced(&self, limits: &OriginLimits) -> Option<Rate> {
        let quota = self.quotas(limits).and_then(Quotas::rate);
        lower(limits.robots(), quota.map(|rate| rate.times(TUNING.quota_headroom)))
    }
}

/// Through several exits, a route's limit could be for each of them or for all.
fn has_routes(rules: &Rules) -> bool {
    rules.pool.len() == 1 && rules.policy.measures()
}

#[cfg(test)]
mod tests;
