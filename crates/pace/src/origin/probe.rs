//! When a staircase starts, on which exit, and what becomes of its knee.

use super::Origin;
use crate::bucket::{Bucket, End};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::journal::Journal;
use crate::knee::{Basis, Knee};
use crate::moment::scale;
use crate::pool_state::{PoolState, Ramp};
use crate::schedule::Schedule;
use crate::search::{MAX_STAGES, Start};
use crate::{ExitId, Kind, Moment, Phase, Plan, Rate, RateMode, Rules, StaircaseView, Trigger, Want};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProbeRefused {
    #[error("this origin is paused; resume it first")]
    Paused,
    #[error("this origin is only observed (observe = true), so nothing is probed")]
    Observing,
    #[error(
        "this origin's rate is set in the configuration, so a knee would not be used; set rate = \"auto\" to probe it"
    )]
    NotAuto,
    #[error("a probe that was asked for earlier is still under way")]
    Busy,
    #[error("that exit is down, or this origin may not use it")]
    NoSuchExit,
    #[error("the instances cannot reach each other, so none of them sees enough to measure")]
    Divided,
    #[error("no exit is up")]
    NoExit,
    #[error("every stage is over {0}, the most that max_rate and the site's announced limits allow")]
    TooFast(Rate),
    #[error("a probe can have at most {MAX_STAGES} stages")]
    TooManyStages,
}

impl Origin {
    pub fn start_probe(&mut self, now: Moment, rules: &Rules, plan: Plan) -> Result<(), ProbeRefused> {
        let running = self.prober_bucket().and_then(Bucket::staircase);
        match plan.exit {
            _ if self.paused => return Err(ProbeRefused::Paused),
            _ if rules.policy.observe => return Err(ProbeRefused::Observing),
            _ if rules.policy.rate != RateMode::Auto => return Err(ProbeRefused::NotAuto),
            _ if running.is_some_and(|staircase| staircase.trigger() == Trigger::Manual) && self.probing() => {
                return Err(ProbeRefused::Busy);
            }
            _ if self.copies.is_some() => return Err(ProbeRefused::Divided),
            _ if plan.stages.len() > MAX_STAGES => return Err(ProbeRefused::TooManyStages),
            Some(exit) if !rules.pool.is_up(exit) => return Err(ProbeRefused::NoSuchExit),
            None if !rules.pool.any_up() => return Err(ProbeRefused::NoExit),
            _ => {}
        }
        let terms = self.prober_terms(now, rules);
        let top = terms.announced.map_or(terms.max_rate, |limit| limit.min(terms.max_rate));
        let textbook = Start::textbook(&plan, top);
        if textbook.is_none() && !plan.stages.is_empty() {
            return Err(ProbeRefused::TooFast(top));
        }
        self.with_prober(now, rules, |bucket, terms, journal| bucket.end_search(End::Abandoned, terms, journal));
        self.appoint(now, rules, plan.exit);
        self.with_prober(now, rules, |bucket, terms, journal| {
            let from =
                bucket.rate(terms).map_or(terms.configured.start_rate, |rate| rate.min(terms.configured.start_rate));
            bucket.start_search(textbook.unwrap_or(Start::Climb { trigger: Trigger::Manual, from }), terms, journal);
        });
        self.refresh(now, rules);
        Ok(())
    }

    /// Ends the staircase with the stages done. If nothing pushed back, its knee is a lower bound.
    pub fn stop_probe(&mut self, now: Moment, rules: &Rules) {
        if let Some(view) = self
            .with_prober(now, rules, |bucket, terms, journal| bucket.end_search(End::Stopped, terms, journal))
            .flatten()
        {
            self.conclude(now, rules, view);
        }
    }

    /// Ends the staircase and concludes nothing: any earlier knee stays, and the rate does not rise.
    pub fn abandon_probe(&mut self, now: Moment, rules: &Rules) {
        let Some(view) = self
            .with_prober(now, rules, |bucket, terms, journal| bucket.end_search(End::Abandoned, terms, journal))
            .flatten()
        else {
            return;
        };
        // A schedule that is already counting down keeps its date.
        let counting = Some(self.schedule).filter(|schedule| schedule.next(now, &rules.policy) > Some(now));
        self.conclude(now, rules, view);
        (self.schedule, self.journal.dirty) = (counting.unwrap_or(self.schedule), true);
        self.refresh(now, rules);
    }

    /// Whether a staircase is under way and can use requests.
    pub fn probing(&self) -> bool {
        self.prober_bucket()
            .and_then(Bucket::staircase)
            .is_some_and(|staircase| self.copies.is_none() && !staircase.is_parked(self.announced()))
    }

    /// The exit that is being probed. `None` if there is no probe, or it is of all exits together.
    pub fn probe_exit(&self) -> Option<ExitId> {
        self.prober_bucket().filter(|bucket| bucket.staircase().is_some())?.exit()
    }

    /// Starts the first probe, or one that is due, without waiting for a request.
    pub fn tick(&mut self, now: Moment, rules: &Rules) {
        if !self.paused && self.schedule.next(now, &rules.policy).is_none_or(|due| due <= now) {
            self.prepare(now, rules, &Want::default());
        }
    }

    /// When the knee is next measured. `None` while that is under way, and before the first time.
    pub fn next_probe(&self, rules: &Rules) -> Option<Moment> {
        let idle = self.prober_bucket().is_none_or(|bucket| bucket.staircase().is_none());
        let probes = rules.policy.rate == RateMode::Auto && !rules.policy.observe;
        (idle && probes && self.probe_due != Moment::NEVER).then_some(self.probe_due)
    }

    /// Makes sure that a staircase is under way if one should be.
    pub(super) fn prepare(&mut self, now: Moment, rules: &Rules, request: &Want) {
        if self.spread.is_none() && rules.pool.len() > 1 && self.needs_second_exit(now, rules, request) {
            self.spread = Some(Box::new(PoolState { ramp: Ramp::new(now), ..PoolState::default() }));
        }
        if rules.policy.rate != RateMode::Auto
            || rules.policy.observe
            || request.kind == Kind::Robots
            || self.copies.is_some()
        {
            return;
        }
        let prober = self.prober_bucket();
        let running = prober.is_some_and(|bucket| bucket.staircase().is_some());
        let measured = prober.and_then(Bucket::knee).is_some() || self.shared.is_none() && self.pool_knee().is_some();
        let trigger = match prober {
            Some(bucket) if running && !self.is_stranded(bucket, now, rules, request) => return,
            _ if !measured && request.kind != Kind::Probe => Trigger::First,
            _ if running || !measured || now < self.probe_due => return,
            _ => match self.schedule.next(now, &rules.policy) {
                Some(due) if due <= now => Trigger::Schedule,
                due => return self.probe_due = due.unwrap_or(Moment::NEVER),
            },
        };
        if !rules.pool.any_up() || self.prober_terms(now, rules).regime != Regime::Measured && !running {
            return;
        }
        self.with_prober(now, rules, |bucket, terms, journal| bucket.end_search(End::Abandoned, terms, journal));
        self.appoint(now, rules, request.exit.filter(|&exit| !measured && rules.pool.is_up(exit)));
        let hint = self.extras.as_ref().and_then(|extras| extras.hint);
        self.with_prober(now, rules, |bucket, terms, journal| {
            let from = match (trigger, hint) {
                (Trigger::First, Some(hint)) if !bucket.is_cut() => hint.times(terms.configured.margin / 2.0),
                _ => bucket.rate(terms).unwrap_or(terms.configured.start_rate),
            };
            bucket.forget_concurrency_limit();
            bucket.start_search(Start::Climb { trigger, from }, terms, journal);
        });
        self.refresh(now, rules);
    }

    /// Files a finished staircase, and passes its knee on to the exits that have none.
    pub(super) fn conclude(&mut self, now: Moment, rules: &Rules, view: Box<StaircaseView>) {
        let examiner = self.spread.as_ref().and_then(|spread| spread.examiner).filter(|&exit| Some(exit) == view.exit);
        let outdoes_lead =
            view.knee.zip(self.pool_knee()).is_some_and(|(own, pool)| own > pool.rate.times(MUCH_HIGHER));
        if let Some(position) = examiner.filter(|_| outdoes_lead).and_then(|exit| self.exits.position(exit)) {
            self.exits.make_lead(position, &rules.pool, &self.terms(now, rules));
        }
        let by_lead = view.exit.is_some() && view.exit == self.exits.lead().map(|lead| lead.exit());
        let on_request =
            self.spread.as_mut().and_then(|spread| spread.prober.take_if(|&mut exit| Some(exit) == view.exit));
        // Trouble on the lead says no more about the others than trouble on any exit does.
        let for_all = by_lead && (view.trigger != Trigger::Failures || self.exits.seats().len() == 1);
        let knee = self.exits.lead().and_then(|lead| lead.bucket.knee());
        if let Some(knee) = knee.filter(|_| for_all && rules.pool.len() > 1 && view.knee.is_some()) {
            let spread = self.spread.get_or_insert_default();
            spread.examiner = examiner;
            match spread.knee.replace(knee) {
                Some(old) => spread.ramp.narrow(now, rules.pool.len(), old.rate.times(MUCH_HIGHER), knee.rate),
                None => spread.ramp = Ramp::new(now),
            }
            self.drop_knees_before(now - rules.policy.probe_every / 2);
        }
        if for_all || view.exit.is_none() {
            self.schedule = Schedule::after_probe(now, &mut self.journal.rng);
            self.extras().hint.take_if(|_| view.knee.is_some());
        }
        if by_lead || view.exit.is_none() || on_request.is_some() {
            self.extras().last_staircase = Some(view);
        }
        self.refresh(now, rules);
    }

    /// A knee that only shows how far the probe was allowed to go is out of date once it may go further.
    pub(super) fn review_knee(&mut self, now: Moment, rules: &Rules) {
        let top = self.prober_terms(now, rules).max_rate;
        if self
            .prober_bucket()
            .and_then(Bucket::knee)
            .is_some_and(|knee| knee.basis == Basis::MaxRate && knee.rate < top)
        {
            self.schedule = self.schedule.overdue();
        }
    }

    pub(super) fn expire_knees(&mut self, now: Moment, rules: &Rules) {
        let cutoff = now - scale(rules.policy.probe_every, EXPIRY);
        let knee = self.prober_bucket().and_then(Bucket::knee).or(self.pool_knee());
        if let Some(knee) = knee.filter(|knee| knee.measured_at < cutoff) {
            self.abandon_staircases(now, rules);
            self.demote(knee.rate);
        }
    }

    /// Turns the knee into a hint for where the next staircase starts.
    pub(super) fn demote(&mut self, knee: Rate) {
        self.exits.seats_mut().iter_mut().for_each(|seat| seat.bucket.set_knee(None));
        self.shared.iter_mut().for_each(|shared| shared.bucket.set_knee(None));
        (self.spread, self.schedule) = Default::default();
        self.extras().hint = Some(knee);
    }

    pub(super) fn abandon_staircases(&mut self, now: Moment, rules: &Rules) {
        let (terms, shared_terms) = (self.terms(now, rules), self.shared_terms(now, rules));
        self.exits
            .seats_mut()
            .iter_mut()
            .for_each(|seat| seat.bucket.end_search(End::Abandoned, &terms, &mut self.journal).map_or((), drop));
        self.shared.iter_mut().for_each(|shared| {
            shared.bucket.end_search(End::Abandoned, &shared_terms, &mut self.journal).map_or((), drop)
        });
    }

    /// The bucket that scheduled and requested probes run on.
    pub(super) fn prober_bucket(&self) -> Option<&Bucket> {
        self.shared().or_else(|| Some(&self.exits.seats().get(self.prober_position())?.bucket))
    }

    pub(super) fn prober_terms<'r>(&self, now: Moment, rules: &'r Rules) -> EffectivePolicy<'r> {
        if self.shared.is_some() { self.shared_terms(now, rules) } else { self.terms(now, rules) }
    }

    fn with_prober<T>(
        &mut self,
        now: Moment,
        rules: &Rules,
        act: impl FnOnce(&mut Bucket, &EffectivePolicy, &mut Journal) -> T,
    ) -> Option<T> {
        let (terms, position) = (self.prober_terms(now, rules), self.prober_position());
        let own = self.exits.seats_mut().get_mut(position).map(|seat| &mut seat.bucket);
        Some(act(self.shared.as_mut().map(|shared| &mut shared.bucket).or(own)?, &terms, &mut self.journal))
    }

    fn prober_position(&self) -> usize {
        self.spread.as_ref().and_then(|spread| self.exits.position(spread.prober?)).unwrap_or(0)
    }

    /// Picks the exit to probe. It becomes the lead, unless it was `wished` for and the pool already has its knee.
    fn appoint(&mut self, now: Moment, rules: &Rules, wished: Option<ExitId>) {
        let (pool, terms) = (&rules.pool, self.terms(now, rules));
        let lead = self.exits.lead().map(|lead| lead.exit()).filter(|&lead| pool.is_up(lead));
        let exit = wished.or(lead).or_else(|| self.exits.soonest(pool).map(|seat| seat.exit()));
        let Some(exit) = exit.and_then(|exit| pool.get(exit)).or_else(|| self.exits.newcomer(pool)) else { return };
        let position = self.exits.seat(exit, pool, &terms);
        let aside = wished.filter(|_| position != 0 && terms.pool_knee.is_some());
        self.spread.iter_mut().for_each(|spread| spread.prober = aside);
        if aside.is_none() && position != 0 {
            self.exits.make_lead(position, pool, &terms);
        }
    }

    /// Whether a first staircase waits on an exit that is down, or that the scraper has stopped using.
    fn is_stranded(&self, prober: &Bucket, now: Moment, rules: &Rules, request: &Want) -> bool {
        let (Some(exit), Some(staircase), true) = (prober.exit(), prober.staircase(), rules.pool.len() > 1) else {
            return false;
        };
        let idle = || prober.rested_at(&self.terms(now, rules)).max(prober.hold().until()) + rules.policy.window < now;
        let deserted = request.exit.is_some_and(|wanted| wanted != exit) && staircase.phase() == Phase::Climb && idle();
        staircase.trigger() == Trigger::First && (deserted || !rules.pool.is_up(exit))
    }

    fn needs_second_exit(&self, now: Moment, rules: &Rules, request: &Want) -> bool {
        let Some(lead) = self.exits.lead() else { return false };
        request.exit.is_some_and(|exit| exit != lead.exit()) || !self.keeps_to_lead(&self.terms(now, rules))
    }

    pub(super) fn pool_knee(&self) -> Option<Knee> {
        self.spread.as_ref()?.knee
    }

    fn drop_knees_before(&mut self, cutoff: Moment) {
        for bucket in self.exits.seats_mut().iter_mut().map(|seat| &mut seat.bucket) {
            bucket.set_knee(bucket.knee().filter(|knee| knee.measured_at >= cutoff));
        }
    }
}

/// More than two measurements of one limit differ by.
const MUCH_HIGHER: f64 = 1.5;
/// A knee this many times `probe.every` old has missed its probe by more than its hours explain.
const EXPIRY: f64 = 1.5;
