//! Which exits an origin uses, and what one exit's answers say about the others.

use super::Origin;
use super::shared::Why;
use crate::bucket::{Bucket, Lesson};
use crate::spread::{FEW, Ramp, Spread, Trial};
use crate::staircase::Staircase;
use crate::terms::Terms;
use crate::ticket::{Obstacle, Stop};
use crate::{
    Cause, EventKind, ExitId, Kind, Moment, Outcome, Rate, RateMode, Report, Rules, Scope, Signal, Ticket, Trigger,
    Want,
};

impl Origin {
    /// The exit for a request: its own, the one that probes, a new one, or the one that comes free first.
    pub(super) fn choose(&self, want: &Want, terms: &Terms, rules: &Rules) -> Result<ExitId, Stop> {
        let (pool, none) = (&rules.pool, Stop::pending(Cause::NoExit));
        if let Some(exit) = want.exit {
            return pool.is_up(exit).then_some(exit).ok_or(none.at(Obstacle::Exit(exit)));
        }
        let only = match self.spread.as_ref().and_then(|spread| spread.trial) {
            _ if want.kind == Kind::Probe && self.shared.is_none() => self.probe_exit(),
            Some(trial) => Some(trial.exit),
            None if self.keeps_to_lead(terms) => self.roster.lead().map(|lead| lead.exit()),
            None => None,
        };
        let newcomer = || self.roster.newcomer(pool).map(|exit| exit.id);
        only.filter(|&exit| pool.is_up(exit))
            .or_else(|| (self.roster.open() < self.width(rules).min(pool.len())).then(newcomer)?)
            .or_else(|| self.roster.soonest(pool).map(|seat| seat.exit()))
            .or_else(newcomer)
            .ok_or(none)
    }

    /// Whether nothing is known yet that would make a second exit safe.
    pub(super) fn keeps_to_lead(&self, terms: &Terms) -> bool {
        terms.mode == RateMode::Auto && terms.inherited.is_none() && !terms.policy.observe
    }

    /// How many exits may be in use.
    pub(super) fn width(&self, rules: &Rules) -> usize {
        if rules.policy.rate != RateMode::Auto || rules.policy.observe || self.shared_limit().is_some() {
            return usize::MAX;
        }
        self.spread.as_ref().map_or(1, |spread| spread.ramp.width())
    }

    /// Holds requests that name their exits to the same total as those that do not.
    pub(super) fn ramp_rate(&self, terms: &Terms, rules: &Rules) -> Option<Rate> {
        let width = self.spread.as_ref().map(|_| self.width(rules)).filter(|&width| width < rules.pool.len())?;
        let each = terms.ceiling(None)?;
        let prober = self.prober_bucket().and_then(|bucket| bucket.rate(terms)).map_or(each, |rate| rate.max(each));
        Some(Rate::per_second(each.get() * (width as f64 - 1.0) + prober.get()).times(RAMP_SLACK))
    }

    /// Takes in a pool whose exits have changed.
    pub(super) fn follow_pool(&mut self, now: Moment, rules: &Rules) {
        let doubtful = self.reassign_seats(now, rules);
        if let Some(knee) = doubtful.filter(|_| self.roster.seats().len() <= 1) {
            self.demote(knee.rate);
        }
        self.follow_scope(now, rules);
        let knee = self.roster.lead().and_then(|lead| lead.bucket.knee());
        if rules.pool.len() <= 1 {
            if let (Some(spread), Some(lead)) = (self.spread.take(), self.roster.seats_mut().first_mut()) {
                lead.bucket.set_knee(knee.or(spread.knee));
            }
        } else if self.spread.is_none() && (knee.is_some() || self.roster.seats().len() > 1) {
            self.spread = Some(Box::new(Spread { knee, ramp: Ramp::new(now), ..Spread::default() }));
        }
    }

    /// Weighs one exit's answer against what the others have seen.
    pub(super) fn compare(&mut self, terms: &Terms, rules: &Rules, ticket: &Ticket, report: &Report, lesson: &Lesson) {
        let several = self.roster.open() > 1;
        match (report.outcome, &mut self.spread) {
            _ if lesson.surprised => self.one_was_refused(terms, rules, ticket, report, lesson.remeasure),
            (Outcome::Clean, Some(_)) => self.one_was_accepted(terms, rules, ticket),
            (Outcome::Failure(_) | Outcome::Denial(Signal::ConnectionRefused), Some(spread)) if several => {
                let site_is_down = spread.suspicion.fail();
                if site_is_down {
                    self.share_after(terms.now, rules, Why::Interrupted, ticket, report);
                }
            }
            _ => {}
        }
    }

    fn one_was_refused(&mut self, terms: &Terms, rules: &Rules, ticket: &Ticket, report: &Report, twice: bool) {
        let (now, exit, open) = (terms.now, ticket.exit, self.roster.open());
        let mut remeasure = twice;
        if let Some(spread) = &mut self.spread {
            // Refusals among the first few exits need an explanation before there are more.
            if open <= FEW {
                spread.ramp.restart(now);
            }
            let may_share = rules.policy.scope == Scope::Auto && open > 1;
            if spread.trial.take_if(|trial| trial.exit == exit).is_some() {
                remeasure = true;
            } else if may_share && spread.suspicion.refuse(now, exit, open, terms.window(None)) {
                return self.share_after(now, rules, Why::Suspected, ticket, report);
            } else if twice && may_share && spread.may_try_alone(open) && terms.is_whole() {
                spread.trial = Some(Trial::new(exit));
                return self.roster.bucket_mut(exit).into_iter().for_each(Bucket::restore_rate);
            }
        }
        if let Some(bucket) = self.roster.bucket_mut(exit).filter(|_| remeasure) {
            bucket.remeasure(terms, &mut self.journal);
        }
    }

    fn one_was_accepted(&mut self, terms: &Terms, rules: &Rules, ticket: &Ticket) {
        let (now, width, window) = (terms.now, self.width(rules), terms.window(None));
        let Some(spread) = &mut self.spread else { return };
        spread.suspicion.clean();
        let Some(each) = terms.ceiling(None).filter(|_| terms.is_whole()) else { return };
        if let Some(trial) = &mut spread.trial {
            if trial.exit == ticket.exit && trial.passes(ticket.missed, each, window) {
                self.share(now, rules, Why::Found);
            }
        } else if width < rules.pool.len() && spread.ramp.accept(now, each, window) {
            let exits = spread.ramp.width().min(rules.pool.len()) as u32;
            self.journal.tell(now, None, EventKind::PoolWidened { exits });
            self.cleared = Default::default();
        } else if ticket.missed == 0 && spread.wants_examiner(now, terms.policy.window) {
            self.examine(terms, ticket.exit);
        }
    }

    /// Has a busy exit check the lead's knee, unless it sits near the lead or has had trouble of its own.
    fn examine(&mut self, terms: &Terms, exit: ExitId) {
        let far = self.roster.position(exit).is_some_and(|position| 2 * position >= self.roster.seats().len());
        let bucket = self.roster.bucket_mut(exit).filter(|bucket| far && bucket.is_untroubled());
        if let (Some(bucket), Some(spread), Some(from)) = (bucket, &mut self.spread, terms.ceiling(None)) {
            spread.examiner = Some(exit);
            bucket.start(Staircase::search(Trigger::First, from, terms), terms, &mut self.journal);
        }
    }
}

/// Keeps the gate from delaying exits that keep to their own pace.
const RAMP_SLACK: f64 = 1.25;
