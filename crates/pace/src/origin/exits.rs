//! Which exits an origin uses, and what one exit's answers say about the others.

use super::Origin;
use super::shared::Why;
use crate::bucket::{Bucket, Effects, Setback};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::pool_state::{FEW, PoolState, Ramp, SoloTrial};
use crate::search::Start;
use crate::wait::{Blocked, Obstacle};
use crate::{
    Cause, EventKind, ExitId, Kind, Moment, Outcome, Rate, RateMode, Report, Rules, Scope, Signal, Ticket, Trigger,
    Want,
};

impl Origin {
    /// The exit for a request: its own, the one that probes, a new one, or the one that comes free first.
    pub(super) fn choose(&self, request: &Want, terms: &EffectivePolicy, rules: &Rules) -> Result<ExitId, Blocked> {
        let (pool, none) = (&rules.pool, Blocked::pending(Cause::NoExit));
        if let Some(exit) = request.exit {
            return pool.is_up(exit).then_some(exit).ok_or(none.at(Obstacle::Exit(exit)));
        }
        let only = match self.spread.as_ref().and_then(|spread| spread.trial) {
            _ if request.kind == Kind::Probe && self.shared.is_none() => self.probe_exit(),
            Some(trial) => Some(trial.exit),
            None if self.keeps_to_lead(terms) => self.exits.lead().map(|lead| lead.exit()),
            None => None,
        };
        let newcomer = || self.exits.newcomer(pool).map(|exit| exit.id);
        only.filter(|&exit| pool.is_up(exit))
            .or_else(|| (self.exits.open() < self.width(rules).min(pool.len())).then(newcomer)?)
            .or_else(|| self.exits.soonest(pool).map(|seat| seat.exit()))
            .or_else(newcomer)
            .ok_or(none)
    }

    /// Whether nothing is known yet that would make a second exit safe.
    pub(super) fn keeps_to_lead(&self, terms: &EffectivePolicy) -> bool {
        terms.regime == Regime::Measured && terms.pool_knee.is_none() && !terms.configured.observe
    }

    /// How many exits may be in use.
    pub(super) fn width(&self, rules: &Rules) -> usize {
        if rules.policy.rate != RateMode::Auto || rules.policy.observe || self.shared_limit().is_some() {
            return usize::MAX;
        }
        self.spread.as_ref().map_or(1, |spread| spread.ramp.width())
    }

    /// Holds requests that name their exits to the same total as those that do not.
    pub(super) fn ramp_rate(&self, terms: &EffectivePolicy, rules: &Rules) -> Option<Rate> {
        let width = self.spread.as_ref().map(|_| self.width(rules)).filter(|&width| width < rules.pool.len())?;
        let each = terms.ceiling(None)?;
        let prober = self.prober_bucket().and_then(|bucket| bucket.rate(terms)).map_or(each, |rate| rate.max(each));
        Some(Rate::per_second(each.get() * (width as f64 - 1.0) + prober.get()).times(RAMP_SLACK))
    }

    /// Takes in a pool whose exits have changed.
    pub(super) fn follow_pool(&mut self, now: Moment, rules: &Rules) {
        let doubtful = self.reassign_seats(now, rules);
        if let Some(knee) = doubtful.filter(|_| self.exits.seats().len() <= 1) {
            self.demote(knee.rate);
        }
        self.follow_scope(now, rules);
        let knee = self.exits.lead().and_then(|lead| lead.bucket.knee());
        if rules.pool.len() <= 1 {
            if let (Some(spread), Some(lead)) = (self.spread.take(), self.exits.seats_mut().first_mut()) {
                lead.bucket.set_knee(knee.or(spread.knee));
            }
        } else if self.spread.is_none() && (knee.is_some() || self.exits.seats().len() > 1) {
            self.spread = Some(Box::new(PoolState { knee, ramp: Ramp::new(now), ..PoolState::default() }));
        }
    }

    /// Weighs one exit's answer against what the others have seen.
    pub(super) fn compare(
        &mut self,
        terms: &EffectivePolicy,
        rules: &Rules,
        ticket: &Ticket,
        report: &Report,
        lesson: &Effects,
    ) {
        let several = self.exits.open() > 1;
        match (report.outcome, &mut self.spread) {
            _ if lesson.setback.is_some() => {
                self.one_was_refused(terms, rules, ticket, report, lesson.setback == Some(Setback::Repeated))
            }
            (Outcome::Clean, Some(_)) => self.one_was_accepted(terms, rules, ticket),
            (Outcome::Failure(_) | Outcome::Denial(Signal::ConnectionRefused), Some(spread)) if several => {
                let site_is_down = spread.suspicion.fail();
                if site_is_down {
                    self.share_after(terms.now, rules, Why::Interrupted, report);
                }
            }
            _ => {}
        }
    }

    fn one_was_refused(
        &mut self,
        terms: &EffectivePolicy,
        rules: &Rules,
        ticket: &Ticket,
        report: &Report,
        twice: bool,
    ) {
        let (now, exit, open) = (terms.now, ticket.exit, self.exits.open());
        let mut remeasure = twice;
        if let Some(spread) = &mut self.spread {
            // Refusals among the first few exits need an explanation before there are more.
            if open <= FEW {
                spread.ramp.restart(now);
            }
            let may_share = rules.policy.scope == Scope::Auto && open > 1;
            if spread.trial.take_if(|trial| trial.exit == exit).is_some() {
                remeasure = true;
            } else if may_share && spread.suspicion.refuse(now, exit, open, terms.memory(None)) {
                return self.share_after(now, rules, Why::Suspected, report);
            } else if twice && may_share && spread.may_try_alone(open) && terms.sees_all_traffic() {
                spread.trial = Some(SoloTrial::new(exit));
                return self.exits.bucket_mut(exit).into_iter().for_each(Bucket::undo_cuts);
            }
        }
        if let Some(bucket) = self.exits.bucket_mut(exit).filter(|_| remeasure) {
            bucket.remeasure(terms, &mut self.journal);
        }
    }

    fn one_was_accepted(&mut self, terms: &EffectivePolicy, rules: &Rules, ticket: &Ticket) {
        let (now, width, window) = (terms.now, self.width(rules), terms.memory(None));
        let Some(spread) = &mut self.spread else { return };
        spread.suspicion.clean();
        let Some(each) = terms.ceiling(None).filter(|_| terms.sees_all_traffic()) else { return };
        if let Some(trial) = &mut spread.trial {
            if trial.exit == ticket.exit && trial.passes(ticket.unused_slots, each, window) {
                self.share(now, rules, Why::Found);
            }
        } else if width < rules.pool.len() && spread.ramp.accept(now, each, window) {
            let exits = spread.ramp.width().min(rules.pool.len()) as u32;
            self.journal.record(now, None, EventKind::PoolWidened { exits });
            self.unblocked = Default::default();
        } else if ticket.unused_slots == 0 && spread.wants_examiner(now, terms.configured.window) {
            self.examine(terms, ticket.exit);
        }
    }

    /// Has a busy exit check the lead's knee, unless it sits near the lead or has had trouble of its own.
    fn examine(&mut self, terms: &EffectivePolicy, exit: ExitId) {
        let far = self.exits.position(exit).is_some_and(|position| 2 * position >= self.exits.seats().len());
        let bucket = self
            .exits
            .bucket_mut(exit)
            .filter(|bucket| far && bucket.knee().is_none() && bucket.staircase().is_none() && !bucket.is_cut());
        if let (Some(bucket), Some(spread), Some(from)) = (bucket, &mut self.spread, terms.ceiling(None)) {
            spread.examiner = Some(exit);
            bucket.start_search(Start::Climb { trigger: Trigger::First, from }, terms, &mut self.journal);
        }
    }
}

/// Keeps the gate from delaying exits that keep to their own pace.
const RAMP_SLACK: f64 = 1.25;
