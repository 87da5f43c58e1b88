//! One pace and one hold, for one exit or for all together, and the controller that sets them.
//!
//! A bucket is *searching* while it has a staircase, which then sets its rate. Otherwise it is *cruising* at its
//! ceiling, or under that after a cut.

mod control;
mod searching;
mod stored;
mod view;

use crate::detect::{ConcurrencyDetector, Detectors, FailureAccrual, LatencyDetector};
use crate::diagnosis::BucketState;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::journal::Journal;
use crate::knee::Knee;
use crate::limit::{Aimd, Hold, Pace, Pacer};
use crate::recovery::Recovery;
use crate::search::{Restart, Staircase};
use crate::ticket::Slot;
use crate::tuning::TUNING;
use crate::wait::Blocked;
use crate::{Cause, ExitId, Moment, Rate, RequestKind, Ticket};

pub(crate) use control::Setback;
pub(crate) use searching::{Condition, End};
pub(crate) use stored::StoredBucket;
pub(crate) use view::{describe_bucket, notes_on_bucket};

#[derive(Clone, Debug, Default)]
pub(crate) struct Bucket {
    /// `None` for the bucket that all exits share.
    exit: Option<ExitId>,
    pacer: Pacer,
    hold: Hold,
    aimd: Aimd,
    /// The last measurement. It stands while a new search is under way.
    knee: Option<Box<Knee>>,
    staircase: Option<Box<Staircase>>,
    recovery: Option<Box<Recovery>>,
    detectors: Detectors,
    /// The last request's answer went unread. It is not stored, since the next one tells again.
    unread: bool,
}

/// How much a bucket takes over from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// Holds, spent quotas and last slots. They lapse by themselves, so an old copy of them does no harm.
    Waits,
    /// Also a rate or a concurrency that pushback has lowered.
    WaitsAndCuts,
}

/// What to forget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forget {
    /// What was learned. Waits that the site asked for stay.
    Learned,
    /// Those waits too.
    LearnedAndHolds,
}

impl Bucket {
    pub fn new(exit: ExitId) -> Self {
        Self { exit: Some(exit), ..Self::default() }
    }

    /// A bucket to stand for all of `exits`.
    pub fn shared_by<'a>(mut exits: impl Iterator<Item = &'a Self>) -> Self {
        let has_answered = exits.any(Self::has_answered);
        Self { detectors: Detectors { has_answered, ..Detectors::default() }, ..Self::default() }
    }

    pub fn exit(&self) -> Option<ExitId> {
        self.exit
    }

    /// The rate in force. `None` is unlimited.
    pub fn rate(&self, policy: &EffectivePolicy) -> Option<Rate> {
        Some(self.aimd.rate(self.ceiling(policy)?, policy.configured.min_rate))
    }

    /// The rate without any cut.
    pub fn ceiling(&self, policy: &EffectivePolicy) -> Option<Rate> {
        match self.staircase() {
            _ if self.is_blind(policy) => Some(policy.max_rate),
            Some(staircase) => Some(staircase.rate().min(policy.max_rate)),
            None => policy.ceiling(self.knee()),
        }
    }

    pub fn concurrency(&self, policy: &EffectivePolicy) -> u32 {
        self.detectors.concurrency.limit().unwrap_or(u32::MAX).min(policy.configured.concurrency).max(1)
    }

    pub fn knee(&self) -> Option<Knee> {
        self.knee.as_deref().copied()
    }

    pub fn staircase(&self) -> Option<&Staircase> {
        self.staircase.as_deref()
    }

    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    pub fn detectors(&self) -> &Detectors {
        &self.detectors
    }

    pub fn has_answered(&self) -> bool {
        self.detectors.has_answered
    }

    pub fn is_cut(&self) -> bool {
        self.aimd.is_cut()
    }

    /// Whether its rate comes from the site's refusals, and not only from the configuration or an unfinished climb.
    pub fn has_met_pushback(&self) -> bool {
        self.aimd.is_cut()
            || self.knee().is_some_and(|knee| !knee.is_lower_bound())
            || self.staircase().is_some_and(Staircase::has_met_pushback)
    }

    /// Whether the site has failed again after a hold. A limiter that answers 503 has mostly reopened by then.
    pub fn is_down(&self) -> bool {
        let episode = self.recovery.as_ref().and_then(|recovery| recovery.episode);
        episode.is_some_and(|episode| episode.signal.suggests_outage() && episode.was_refused_again())
    }

    /// Whether it has no limit to go by, and no answers to measure one from. Only `max_rate` binds it then.
    fn is_blind(&self, policy: &EffectivePolicy) -> bool {
        self.unread
            && policy.regime == Regime::Measured
            && policy.pool_knee.is_none_or(|knee| knee.is_lower_bound())
            && !self.has_met_pushback()
    }

    pub fn expects_random_refusals(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.random_refusals.is_some())
    }

    pub fn check(&self, policy: &EffectivePolicy) -> Result<(), Blocked> {
        self.hold.check(policy.now)?;
        Blocked::until(self.ready_at(policy), Cause::Pace, policy.now)
    }

    pub fn ready_at(&self, policy: &EffectivePolicy) -> Moment {
        self.pace(policy).map_or(Moment::EPOCH, |pace| self.pacer.ready_at(pace)).max(self.hold.ready_at())
    }

    /// When a fresh bucket in its place could send no sooner than this one.
    pub fn rested_at(&self, policy: &EffectivePolicy) -> Moment {
        self.pace(policy).map_or(Moment::EPOCH, |pace| self.pacer.rested_at(pace))
    }

    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    /// Lets a request through.
    pub fn take(&mut self, ticket: &mut Ticket, policy: &EffectivePolicy) -> Slot {
        let mut slot = Slot { half_open: self.hold.on_send(policy.now), rate: self.rate(policy), unused_slots: 0 };
        if let Some(pace) = self.pace_of(ticket, policy) {
            slot.unused_slots = self.pacer.take(policy.now, pace, self.hold.open_since());
            ticket.note_interval(pace.interval());
        }
        slot
    }

    pub fn writable_at(&self, ticket: &Ticket, policy: &EffectivePolicy) -> Moment {
        self.pace_of(ticket, policy).map_or(Moment::EPOCH, |pace| self.pacer.writable_at(pace))
    }

    pub fn write(&mut self, ticket: &Ticket, policy: &EffectivePolicy) {
        if let Some(pace) = self.pace_of(ticket, policy) {
            self.pacer.write(policy.now, pace);
        }
    }

    pub fn hold_mut(&mut self) -> &mut Hold {
        &mut self.hold
    }

    pub fn set_knee(&mut self, knee: Option<Knee>) {
        self.knee = knee.map(Box::new);
    }

    pub fn rename(&mut self, exit: ExitId) {
        self.exit = Some(exit);
    }

    pub fn expect_random_refusals(&mut self) {
        self.recovery_mut().expect_random_refusals();
    }

    pub fn forget_tolerated_latency(&mut self) {
        self.detectors.latency.forget_tolerance();
    }

    pub fn forget_concurrency_limit(&mut self) {
        self.detectors.concurrency = ConcurrencyDetector::default();
    }

    /// Becomes a new bucket, but for its last slot, so that this cannot be used to skip a wait.
    pub fn forget(&mut self, what: Forget) {
        let hold = if self.hold.was_asked() && what == Forget::Learned { self.hold } else { Hold::default() };
        *self = Self { exit: self.exit, pacer: self.pacer.without_demand(), hold, ..Self::default() };
    }

    /// The exit leads somewhere else now, so what was measured does not apply. Its hold and its cut do no harm.
    pub fn on_address_change(&mut self, policy: &EffectivePolicy, journal: &mut Journal) {
        self.end_search(End::Invalidated, policy, journal);
        self.knee = None;
        self.detectors.latency = LatencyDetector::default();
    }

    /// The shared bucket hears the answers from now on, so this one cannot see the end of its own episode.
    pub fn defer_to_shared_bucket(&mut self) {
        self.hold.skip_half_open();
        self.recovery = None;
        self.detectors.failures = FailureAccrual::default();
    }

    /// Call when the origin becomes one of several copies, or the only one again. `phase` is this copy's place in each
    /// interval, from 0 to 1.
    pub fn on_copies_changed(&mut self, phase: f64, policy: &EffectivePolicy) {
        if policy.sees_all_traffic() {
            self.aimd.unfreeze();
        } else {
            self.aimd.freeze();
        }
        if let Some(pace) = self.pace(policy) {
            self.pacer.stagger(policy.now, pace, phase);
        }
        let restart = match self.rate(policy) {
            Some(rate) if self.aimd.is_cut() => Restart::From(rate),
            _ => Restart::Stage,
        };
        if let Some(staircase) = self.active_search(policy) {
            staircase.restart(restart, policy);
            self.undo_cuts();
        }
    }

    /// Sends no sooner than `other` would, and with [`Inherit::WaitsAndCuts`] no faster than pushback has left it.
    pub fn keep_commitments_of(&mut self, other: &Self, inherit: Inherit, policy: &EffectivePolicy) {
        self.hold.outlast(&other.hold, policy.now);
        self.pacer.keep_slot_of(&other.pacer);
        if inherit == Inherit::Waits {
            return;
        }
        self.limit_in_flight(other.max_in_flight());
        if other.has_met_pushback()
            && let Some(rate) = other.rate(policy)
        {
            self.slow_to(rate, policy);
        }
    }

    /// Lowers the rate in force to `rate`. A search climbs again from there.
    pub fn slow_to(&mut self, rate: Rate, policy: &EffectivePolicy) {
        if self.rate(policy).is_none_or(|current| current <= rate.times(TUNING.rate_tolerance)) {
            return;
        }
        if let Some(staircase) = self.active_search(policy)
            && !staircase.is_textbook()
        {
            staircase.restart(Restart::From(rate), policy);
        } else if let Some(ceiling) = self.ceiling(policy) {
            self.aimd.cut_to(rate, ceiling);
        }
    }

    fn state(&self, policy: &EffectivePolicy) -> BucketState<'_> {
        BucketState {
            detectors: &self.detectors,
            recovery: self.recovery.as_deref(),
            hold: &self.hold,
            staircase: self.staircase(),
            knee: self.knee.as_deref(),
            rate: self.rate(policy),
        }
    }

    /// The staircase, unless it is suspended because other copies of the origin take part of the traffic.
    fn active_search(&mut self, policy: &EffectivePolicy) -> Option<&mut Staircase> {
        if policy.sees_all_traffic() { self.staircase.as_deref_mut() } else { None }
    }

    fn pace(&self, policy: &EffectivePolicy) -> Option<Pace> {
        let pace = Pace::new(self.rate(policy)?, policy.configured.burst, policy.slots_per_request());
        Some(pace.refundable_up_to(policy.max_rate))
    }

    /// The pace whose slot this request uses up.
    fn pace_of(&self, ticket: &Ticket, policy: &EffectivePolicy) -> Option<Pace> {
        let pace = self.pace(policy)?;
        let is_exempt = ticket.request.kind == RequestKind::Robots && pace.interval() > TUNING.max_robots_interval;
        if is_exempt || ticket.is_quick { None } else { Some(pace) }
    }
}

#[cfg(test)]
mod tests;
