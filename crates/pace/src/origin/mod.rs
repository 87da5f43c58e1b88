//! All pacing state of one origin.

mod admit;
mod carry;
mod copies;
mod exits;
mod learn;
mod probe;
mod shared;
mod stored;
mod view;

use std::num::NonZeroU32;

use crate::detect::RefusedUrlDetector;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::exit_table::ExitTable;
use crate::journal::Journal;
use crate::limit::Pacer;
use crate::limit::Quotas;
use crate::pool_state::PoolState;
use crate::rate::lower;
use crate::rng::Rng;
use crate::schedule::Schedule;
use crate::wait::Unblocked;
use crate::{Event, EventKind, Moment, Rate, RateMode, Rules, StaircaseView};
use shared::Shared;

pub use probe::ProbeRefused;

/// It holds neither its rules nor its waiters, and can be saved and restored at any point.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    exits: ExitTable,
    /// Paces all exits together.
    gate: Pacer,
    /// Set while the site is known to count all exits together.
    shared: Option<Box<Shared>>,
    /// Set once a second exit may be used.
    spread: Option<Box<PoolState>>,
    extras: Option<Box<Extras>>,
    schedule: Schedule,
    paused: bool,
    /// Retries taken on credit. First attempts pay it off.
    retry_debt: f32,
    journal: Journal,
    /// When to look at the schedule again.
    probe_due: Moment,
    in_flight: u32,
    unblocked: Unblocked,
    /// See [`Self::set_share`].
    copies: Option<NonZeroU32>,
}

/// What most origins never need.
#[derive(Clone, Debug, Default)]
struct Extras {
    robots: Option<Rate>,
    quotas: Option<Quotas>,
    /// By the position of their rules.
    paths: Vec<Pacer>,
    grudges: RefusedUrlDetector,
    last_staircase: Option<Box<StaircaseView>>,
    /// A knee that can no longer be relied on, until a new one is found.
    hint: Option<Rate>,
    never_answered: bool,
}

impl Origin {
    pub fn new(now: Moment, rules: &Rules, seed: u64) -> Self {
        let mut rng = Rng(seed);
        let exits = ExitTable::new((rng.fraction() * f64::from(u32::MAX)) as u32, Vec::new());
        let mut origin = Self { exits, journal: Journal::new(rng), ..Self::default() };
        origin.reconfigure(now, rules);
        origin
    }

    /// Call after the rules change. Knees, cuts and holds stay.
    pub fn reconfigure(&mut self, now: Moment, rules: &Rules) {
        self.follow_pool(now, rules);
        if rules.policy.rate != RateMode::Auto || rules.policy.observe {
            self.abandon_staircases(now, rules);
        }
        self.review_knee(now, rules);
        self.refresh(now, rules);
    }

    /// Call on a restored origin whose last owner is gone, along with the requests that it had in flight.
    pub fn restarted(&mut self, now: Moment, rules: &Rules) {
        self.in_flight = 0;
        self.shared.iter_mut().for_each(|shared| shared.bucket.hold_mut().abandon_half_open());
        for seat in self.exits.seats_mut() {
            seat.in_flight = 0;
            seat.bucket.hold_mut().abandon_half_open();
            seat.quotas.iter_mut().for_each(|quotas| quotas.assume_unsaved_spending());
        }
        self.extras.iter_mut().flat_map(|extras| &mut extras.quotas).for_each(Quotas::assume_unsaved_spending);
        self.reconfigure(now, rules);
        self.expire_knees(now, rules);
        self.refresh(now, rules);
    }

    /// A ceiling for all exits together, from robots.txt.
    pub fn set_robots_limit(&mut self, now: Moment, rules: &Rules, limit: Option<Rate>) {
        if limit != self.robots() {
            self.extras().robots = limit;
            self.journal.dirty = true;
            self.refresh(now, rules);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn pause(&mut self, now: Moment) {
        if !std::mem::replace(&mut self.paused, true) {
            self.journal.record(now, None, EventKind::Paused);
        }
    }

    pub fn resume(&mut self, now: Moment) {
        if std::mem::take(&mut self.paused) {
            self.journal.record(now, None, EventKind::Resumed);
            self.unblocked = Unblocked::All;
        }
    }

    /// Drops what was learned. A pause stays, and so does a wait that the site asked for, unless `also_holds`.
    pub fn forget(&mut self, now: Moment, rules: &Rules, also_holds: bool) {
        self.shared.iter_mut().for_each(|shared| {
            shared.bucket.forget(if also_holds {
                crate::bucket::Forget::LearnedAndHolds
            } else {
                crate::bucket::Forget::Learned
            })
        });
        self.unshare(now, rules);
        for seat in self.exits.seats_mut() {
            seat.bucket.forget(if also_holds {
                crate::bucket::Forget::LearnedAndHolds
            } else {
                crate::bucket::Forget::Learned
            });
            seat.quotas.take_if(|_| also_holds);
        }
        if let Some(extras) = self.extras.take() {
            let Extras { robots, quotas, paths, .. } = *extras;
            self.extras =
                Some(Box::new(Extras { robots, quotas: quotas.filter(|_| !also_holds), paths, ..Extras::default() }));
        }
        (self.spread, self.schedule, self.retry_debt) = Default::default();
        self.journal.record(now, None, EventKind::Forgotten);
        self.reconfigure(now, rules);
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.journal.take_events()
    }

    /// True once after anything worth saving has changed.
    pub fn take_dirty(&mut self) -> bool {
        std::mem::take(&mut self.journal.dirty)
    }

    /// Whether dropping it, after saving it if it was ever dirty, can speed nothing up.
    pub fn evictable(&self, now: Moment, rules: &Rules) -> bool {
        let terms = self.terms(now, rules);
        let quotas_idle = |quotas: Option<&Quotas>| quotas.is_none_or(|quotas| quotas.is_idle(now));
        let path_rested = |(position, pacer): (usize, &Pacer)| {
            admit::path_pace(&terms, position).is_none_or(|pace| pacer.rested_at(pace) <= now)
        };
        self.in_flight == 0
            && self.exits.seats().iter().all(|s| s.bucket.rested_at(&terms) <= now && quotas_idle(s.quotas.as_deref()))
            && self.shared().is_none_or(|gate| gate.rested_at(&self.shared_terms(now, rules)) <= now)
            && self.gate_pace(&terms, rules).is_none_or(|pace| self.gate.rested_at(pace) <= now)
            && self.extras.iter().all(|extras| extras.paths.iter().enumerate().all(path_rested))
            && quotas_idle(self.quotas())
    }

    pub(crate) fn take_unblocked(&mut self) -> Unblocked {
        std::mem::replace(&mut self.unblocked, Unblocked::Nothing)
    }

    /// The terms for each exit's bucket.
    fn terms<'r>(&self, now: Moment, rules: &'r Rules) -> EffectivePolicy<'r> {
        let policy = &*rules.policy;
        let lead = self.exits.lead();
        let top = policy.max_exit_rate();
        let announced = self.announced();
        let inherited = self.spread.as_ref().and_then(|spread| spread.knee);
        let noisy = inherited.is_some() && lead.is_some_and(|lead| lead.bucket.expects_random_refusals());
        let regime = match policy.rate {
            RateMode::Auto => Regime::Measured,
            RateMode::Fixed(rate) => Regime::Fixed(rate),
            RateMode::Unlimited => Regime::Unlimited,
        };
        let mut terms = EffectivePolicy {
            now,
            configured: policy,
            regime,
            max_rate: top,
            pool_knee: inherited,
            announced,
            expects_random_refusals: noisy,
            copies: self.copies,
        };
        if policy.rate == RateMode::Auto && inherited.is_none() {
            if self.shared_limit().is_some() {
                terms.regime = Regime::UnderSharedLimit;
            } else if let Some(parked) =
                lead.and_then(|lead| lead.bucket.staircase()).filter(|s| s.is_parked(announced))
            {
                terms.regime = Regime::Announced(parked.rate());
            }
        }
        terms
    }

    /// The rate beyond which there is nothing to probe for, because the site has named its limit.
    fn announced(&self) -> Option<Rate> {
        let quotas = self.quotas().or_else(|| self.exits.lead()?.quotas.as_deref());
        // A bucket a little faster than the quota leaves the pacing to the quota.
        lower(self.robots(), quotas.and_then(Quotas::rate).map(|rate| rate.times(1.2)))
    }

    /// Call after a change that concerns more than one bucket.
    fn refresh(&mut self, now: Moment, rules: &Rules) {
        self.exits.reindex(&rules.pool, &self.terms(now, rules));
        self.probe_due = self.schedule.next(Moment::EPOCH, &rules.policy).unwrap_or(Moment::NEVER);
        self.unblocked = Unblocked::All;
        self.total_events(now, rules);
    }

    /// Gives the newest events the totals that they led to.
    fn total_events(&mut self, now: Moment, rules: &Rules) {
        if self.journal.needs_totals() {
            let summary = self.summary(now, rules);
            self.journal.fill_totals(summary.rate, summary.knee);
        }
    }

    fn robots(&self) -> Option<Rate> {
        self.extras.as_ref()?.robots
    }

    fn quotas(&self) -> Option<&Quotas> {
        self.extras.as_ref()?.quotas.as_ref()
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}
