//! One pace and one hold, for one exit or for all together. The small controllers meet here and nowhere else.

mod learn;
mod stored;
mod view;

use std::time::Duration;

use crate::detect::ConcurrencyDetector;
use crate::detect::Cycle;
use crate::detect::FailureAccrual;
use crate::detect::LatencyDetector;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::journal::Journal;
use crate::knee::Knee;
use crate::limit::Aimd;
use crate::limit::{Hold, HoldSource};
use crate::limit::{Pace, Pacer};
use crate::moment::scale;
use crate::recovery::Recovery;
use crate::search::Staircase;
use crate::tuning::TUNING;
use crate::wait::Blocked;
use crate::{Cause, EventKind, ExitId, Kind, Moment, Rate, StaircaseView, Ticket, Trigger};

pub(crate) use learn::Lesson;
pub(crate) use stored::StoredBucket;

/// How much a bucket takes over from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// Holds, spent quotas and last slots. They lapse by themselves, so an old copy of them does no harm.
    Waits,
    /// Also a rate or a concurrency that pushback has lowered.
    WaitsAndCuts,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Bucket {
    /// `None` for the gate.
    exit: Option<ExitId>,
    pacer: Pacer,
    hold: Hold,
    aimd: Aimd,
    /// The last measurement. It stands while a new staircase is under way.
    knee: Option<Box<Knee>>,
    staircase: Option<Box<Staircase>>,
    recovery: Option<Box<Recovery>>,
    strain: FailureAccrual,
    latency: LatencyDetector,
    overlap: ConcurrencyDetector,
    /// Clean answers since the last pushback.
    clean_run: u32,
    answered: bool,
    filled: bool,
}

impl Bucket {
    pub fn new(exit: Option<ExitId>) -> Self {
        Self { exit, ..Self::default() }
    }

    /// A bucket to stand for all of `exits`.
    pub fn for_all<'a>(mut exits: impl Iterator<Item = &'a Self>) -> Self {
        Self { answered: exits.any(|bucket| bucket.answered), ..Self::default() }
    }

    pub fn exit(&self) -> Option<ExitId> {
        self.exit
    }

    /// The rate in force. `None` is unlimited.
    pub fn rate(&self, terms: &EffectivePolicy) -> Option<Rate> {
        Some(self.aimd.rate(self.ceiling(terms)?, terms.configured.min_rate))
    }

    /// The rate without any cut.
    pub fn ceiling(&self, terms: &EffectivePolicy) -> Option<Rate> {
        self.staircase().map(|staircase| staircase.rate().min(terms.max_rate)).or_else(|| terms.ceiling(self.knee()))
    }

    pub fn knee(&self) -> Option<Knee> {
        self.knee.as_deref().copied()
    }

    pub fn set_knee(&mut self, knee: Option<Knee>) {
        self.knee = knee.map(Box::new);
    }

    pub fn staircase(&self) -> Option<&Staircase> {
        self.staircase.as_deref()
    }

    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    pub fn concurrency(&self, terms: &EffectivePolicy) -> u32 {
        self.overlap.limit().unwrap_or(u32::MAX).min(terms.configured.concurrency).max(1)
    }

    pub fn check(&self, terms: &EffectivePolicy) -> Result<(), Blocked> {
        self.hold.check(terms.now)?;
        Blocked::until(self.ready_at(terms), Cause::Pace, terms.now)
    }

    pub fn ready_at(&self, terms: &EffectivePolicy) -> Moment {
        self.pace(terms).map_or(Moment::EPOCH, |pace| self.pacer.ready_at(pace)).max(self.hold.ready_at())
    }

    /// Lets a request through, and stamps its ticket with what is needed to judge the answer.
    pub fn take(&mut self, ticket: &mut Ticket, terms: &EffectivePolicy) {
        ticket.half_open |= self.hold.on_send(terms.now);
        ticket.rate = self.rate(terms);
        if let Some(pace) = self.pace_of(ticket, terms) {
            ticket.unused_slots = self.pacer.take(terms.now, pace, self.hold.open_since());
            ticket.note_interval(pace.interval());
            self.filled = ticket.unused_slots == 0;
        }
    }

    pub fn writable_at(&self, ticket: &Ticket, terms: &EffectivePolicy) -> Moment {
        self.pace_of(ticket, terms).map_or(Moment::EPOCH, |pace| self.pacer.writable_at(pace))
    }

    pub fn write(&mut self, ticket: &Ticket, terms: &EffectivePolicy) {
        if let Some(pace) = self.pace_of(ticket, terms) {
            self.pacer.write(terms.now, pace);
        }
    }

    pub fn cancel_half_open(&mut self, sent: Moment) {
        self.hold.cancel_half_open(sent);
    }

    pub fn abandon_half_open(&mut self) {
        self.hold.abandon_half_open();
    }

    /// When a fresh bucket in its place could send no sooner than this one.
    pub fn rested_at(&self, terms: &EffectivePolicy) -> Moment {
        self.pace(terms).map_or(Moment::EPOCH, |pace| self.pacer.rested_at(pace))
    }

    pub fn start(&mut self, staircase: Staircase, terms: &EffectivePolicy, journal: &mut Journal) {
        journal.record(terms.now, self.exit, EventKind::ProbeStarted { trigger: staircase.trigger() });
        (self.staircase, self.aimd) = (Some(Box::new(staircase)), Aimd::default());
    }

    /// Starts the staircase that [`Lesson::remeasure`] asked for.
    pub fn remeasure(&mut self, terms: &EffectivePolicy, journal: &mut Journal) {
        let idle = terms.regime == Regime::Measured && terms.sees_all_traffic() && self.staircase.is_none();
        if let Some(rate) = self.rate(terms).filter(|_| idle) {
            self.start(Staircase::search(Trigger::Failures, rate, terms), terms, journal);
        }
    }

    /// Measures again from what a whole turn of a long window let through, if that is less than we send.
    fn measure_from(&mut self, turn: Cycle, terms: &EffectivePolicy, journal: &mut Journal) {
        let free = terms.regime == Regime::Measured && terms.sees_all_traffic();
        let running = self.staircase().map(Staircase::trigger);
        match terms.ceiling(self.knee()).filter(|&ceiling| free && turn.rate < ceiling) {
            Some(failed) if running.is_none() => self.start(Staircase::after(turn, failed, terms), terms, journal),
            Some(failed) if running == Some(Trigger::Failures) => {
                self.staircase = Some(Box::new(Staircase::after(turn, failed, terms)));
            }
            _ => {}
        }
    }

    /// Holds for a little over `span`, up to `max_hold`.
    pub fn hold_for(&mut self, span: Duration, asked: bool, terms: &EffectivePolicy, journal: &mut Journal) {
        // One wave of refusals is one piece of news.
        let news = self.hold.until() <= terms.now + span / 2;
        let span = span
            .saturating_add(scale(span, TUNING.hold_jitter * journal.rng.fraction()))
            .min(terms.configured.max_hold);
        journal.dirty |=
            self.hold.extend(terms.now, span, if asked { HoldSource::RetryAfter } else { HoldSource::Backoff });
        if news {
            journal.record(terms.now, self.exit, EventKind::Held { span, asked });
        }
    }

    /// Ends the staircase early, with the best knee that it has.
    pub fn stop(&mut self, terms: &EffectivePolicy, journal: &mut Journal) -> Option<Box<StaircaseView>> {
        let staircase = self.staircase.as_mut()?;
        // A few short stages can live off a burst allowance, so they do not outbid a knee that was really met.
        let met = self.knee.as_deref().copied().filter(|knee| !knee.is_lower_bound() && !staircase.is_textbook());
        let found = staircase.stop(terms.now).map(|found| met.filter(|met| met.rate < found.rate).unwrap_or(found));
        self.finish(found, terms, journal)
    }

    /// Like [`Self::abandon`], and returns the record of its stages.
    pub fn give_up(&mut self, terms: &EffectivePolicy) -> Option<Box<StaircaseView>> {
        let mut record = self.staircase()?.clone();
        record.stop(terms.now);
        self.abandon(terms);
        Some(Box::new(record.into_view(self.exit, None)))
    }

    /// Drops the staircase with nothing learned, and without going faster than it did.
    pub fn abandon(&mut self, terms: &EffectivePolicy) {
        let (before, floor) = (self.rate(terms), terms.configured.min_rate);
        let (Some(_), Some(before), Some(ceiling)) = (self.staircase.take(), before, self.ceiling(terms)) else {
            return;
        };
        while self.aimd.rate(ceiling, floor) > before.max(floor).times(1.001) {
            self.aimd.cut(ceiling, floor);
        }
    }

    /// Drops all that was learned. The pace stays, so that this cannot be used to skip a wait.
    pub fn forget(&mut self, also_holds: bool) {
        let hold = if self.hold.was_asked() && !also_holds { self.hold } else { Hold::default() };
        *self = Self { exit: self.exit, pacer: self.pacer, hold, ..Self::default() };
    }

    /// The exit leads somewhere else now, so its knee does not apply. Its hold and its cut do no harm.
    pub fn on_address_change(&mut self) {
        (self.knee, self.staircase, self.latency) = Default::default();
    }

    /// Leaves the measuring to a bucket for all exits. If `acquitted`, its own cuts were about their total.
    pub fn step_aside(&mut self, acquitted: bool) {
        self.hold.skip_half_open();
        (self.recovery, self.strain) = Default::default();
        if acquitted {
            (self.aimd, self.staircase) = Default::default();
        }
    }

    pub fn rename(&mut self, exit: ExitId) {
        self.exit = Some(exit);
    }

    /// Sends no sooner than `other` would, and with [`Inherit::WaitsAndCuts`] no faster than pushback has left it.
    pub fn keep_commitments_of(&mut self, other: &Self, inherit: Inherit, terms: &EffectivePolicy) {
        self.keep_hold_of(other);
        self.pacer.keep_slot_of(&other.pacer);
        if inherit == Inherit::Waits {
            return;
        }
        if let Some(limit) = other.overlap.limit() {
            self.overlap.limit_to(limit.try_into().unwrap_or(u16::MAX));
        }
        if other.has_met_pushback()
            && let Some(rate) = other.rate(terms)
        {
            self.slow_to(rate, terms);
        }
    }

    /// Lowers the rate in force to `rate`. A search climbs again from there.
    pub fn slow_to(&mut self, rate: Rate, terms: &EffectivePolicy) {
        if self.rate(terms).is_none_or(|current| current <= rate.times(1.001)) {
            return;
        }
        if let Some(staircase) = self.search(terms).filter(|staircase| !staircase.is_textbook()) {
            staircase.resume(Some(rate), terms);
        } else if let Some(ceiling) = self.ceiling(terms) {
            self.aimd.cut_to(rate, ceiling);
        }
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

    /// Takes over the hold of `other`, if it ends later.
    pub fn keep_hold_of(&mut self, other: &Self) {
        self.hold.outlast(&other.hold);
    }

    /// Call when the origin becomes one of several copies, or the only one again.
    pub fn follow_share(&mut self, part: f64, terms: &EffectivePolicy) {
        if terms.sees_all_traffic() {
            self.aimd.unfreeze()
        } else {
            self.aimd.freeze()
        }
        if let Some(pace) = self.pace(terms) {
            self.pacer.stagger(terms.now, pace, part);
        }
        let cut_to = self.rate(terms).filter(|_| self.aimd.is_cut());
        if let Some(staircase) = self.search(terms) {
            staircase.resume(cut_to, terms);
            self.restore_rate();
        }
    }

    pub fn expect_noise(&mut self) {
        self.recovery.get_or_insert_default().expect_noise(true);
    }

    pub fn is_noisy(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.noise.is_some())
    }

    pub fn is_untroubled(&self) -> bool {
        self.knee.is_none() && self.staircase.is_none() && !self.aimd.is_cut()
    }

    pub fn restore_rate(&mut self) {
        self.aimd = Aimd::default();
    }

    pub fn overlap_limit(&self) -> Option<u32> {
        self.overlap.limit()
    }

    pub fn forget_overlap(&mut self) {
        self.overlap = ConcurrencyDetector::default();
    }

    /// The staircase, unless it has to wait for the origin to be whole again.
    fn search(&mut self, terms: &EffectivePolicy) -> Option<&mut Staircase> {
        self.staircase.as_deref_mut().filter(|_| terms.sees_all_traffic())
    }

    fn finish(
        &mut self,
        found: Option<Knee>,
        terms: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<Box<StaircaseView>> {
        let view = self.staircase.take()?.into_view(self.exit, found);
        if let Some(recovery) = &mut self.recovery {
            recovery.close_search();
        }
        let Some(knee) = found else {
            journal.record(terms.now, self.exit, EventKind::NoKnee);
            return Some(Box::new(view));
        };
        // A probe that was cut short below the known knee says nothing against it.
        let stands =
            self.knee().filter(|old| knee.is_lower_bound() && old.rate > knee.rate && knee.rate < terms.max_rate);
        let knee = stands.unwrap_or(knee);
        self.set_knee(Some(knee));
        self.aimd = Aimd::default();
        let rate = self.ceiling(terms).unwrap_or(knee.rate);
        let event = EventKind::KneeFound { knee: knee.rate, lower_bound: knee.is_lower_bound(), rate };
        journal.record(terms.now, self.exit, event);
        Some(Box::new(view))
    }

    fn pace(&self, terms: &EffectivePolicy) -> Option<Pace> {
        Some(Pace::new(self.rate(terms)?, terms.configured.burst, terms.slots_per_request()))
    }

    /// The pace whose slot this request uses up.
    fn pace_of(&self, ticket: &Ticket, terms: &EffectivePolicy) -> Option<Pace> {
        self.pace(terms).filter(|pace| ticket.request.kind != Kind::Robots || pace.interval() <= LONGEST_ROBOTS_SLOT)
    }
}

/// The first request to a site waits for robots.txt, and must not wait a long interval on top of that.
const LONGEST_ROBOTS_SLOT: Duration = Duration::from_millis(250);
