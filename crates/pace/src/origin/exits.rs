//! Which exits an origin uses, and whether it treats them as one.

use serde::{Deserialize, Serialize};

use super::admit::total_limit;
use super::{Origin, lower};
use crate::bucket::{Bucket, Lesson};
use crate::knee::{Basis, Knee};
use crate::spread::{Ramp, Spread, Trial};
use crate::staircase::Staircase;
use crate::stretch::Stretch;
use crate::terms::Terms;
use crate::ticket::{Obstacle, Stop};
use crate::{
    Cause, EventKind, ExitId, Kind, Moment, Outcome, Rate, RateMode, Report, Rules, Scope, Signal, Ticket, Trigger,
    Want,
};

/// One bucket that measures and holds for all exits. Their own only space their requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Shared {
    pub bucket: Bucket,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Why {
    Configured,
    /// By refusals, and the site has not answered since. It may yet turn out to be down.
    Suspected,
    Found,
    /// Only until the site answers again.
    Interrupted,
}

impl Origin {
    /// The exit for a request: its own, the one that probes, a new one, or the one that comes free first.
    pub(super) fn choose(&self, want: &Want, terms: &Terms, rules: &Rules) -> Result<ExitId, Stop> {
        let pool = &rules.pool;
        if let Some(exit) = want.exit {
            return if pool.is_up(exit) {
                Ok(exit)
            } else {
                Err(Stop::pending(Cause::NoExit).at(Obstacle::Exit(exit)))
            };
        }
        let only = match self.spread.as_ref().and_then(|spread| spread.trial) {
            _ if want.kind == Kind::Probe && self.shared.is_none() => self.probe_exit(),
            Some(trial) => Some(trial.exit),
            None if self.keeps_to_lead(terms) => self.roster.seats().first().map(|lead| lead.exit()),
            None => None,
        };
        let newcomer = || self.roster.newcomer(pool).map(|exit| exit.id);
        only.filter(|&exit| pool.is_up(exit))
            .or_else(|| (self.roster.open() < self.width(rules).min(pool.len())).then(newcomer)?)
            .or_else(|| self.roster.soonest(pool).map(|seat| seat.exit()))
            .or_else(newcomer)
            .ok_or(Stop::pending(Cause::NoExit))
    }

    /// Whether nothing is known yet that would make a second exit safe.
    pub(super) fn keeps_to_lead(&self, terms: &Terms) -> bool {
        terms.mode == RateMode::Auto && terms.inherited.is_none() && !terms.policy.observe
    }

    /// How many exits may be in use.
    pub(super) fn width(&self, rules: &Rules) -> usize {
        match &self.spread {
            _ if rules.policy.rate != RateMode::Auto || rules.policy.observe => usize::MAX,
            _ if self.shared.as_ref().is_some_and(|shared| shared.why != Why::Interrupted) => usize::MAX,
            Some(spread) => spread.ramp.width(),
            None => 1,
        }
    }

    /// Holds requests that name their exits to the same total as those that do not.
    pub(super) fn ramp_rate(&self, terms: &Terms, rules: &Rules) -> Option<Rate> {
        let width = self.spread.as_ref().map(|_| self.width(rules)).filter(|&width| width < rules.pool.len())?;
        let others = terms.ceiling(None)?.get() * (width - 1) as f64;
        let prober = self.prober_bucket().and_then(|bucket| bucket.rate(terms)).map_or(0.0, Rate::get);
        Some(Rate::per_second((others + prober.max(others / (width - 1) as f64)) * RAMP_SLACK))
    }

    /// The terms for the bucket that stands for all exits.
    pub(super) fn shared_terms<'r>(&self, now: Moment, rules: &'r Rules) -> Terms<'r> {
        let each = self.terms(now, rules);
        let all = each.ceiling(None).map(|rate| rate.times(rules.pool.len() as f64));
        let top = lower(all, total_limit(rules)).unwrap_or(Rate::MAX);
        let interrupted = self.shared.as_ref().is_some_and(|shared| shared.why == Why::Interrupted);
        let mode = match rules.policy.rate {
            RateMode::Auto if !interrupted => RateMode::Auto,
            RateMode::Unlimited => RateMode::Unlimited,
            _ => RateMode::Fixed(top),
        };
        Terms { mode, top, inherited: None, ..each }
    }

    /// Takes in a pool whose exits have changed, or a new scope.
    pub(super) fn follow_pool(&mut self, now: Moment, rules: &Rules) {
        let (mut moved, lead) = (None, self.roster.seats().first().map(|lead| lead.exit()));
        self.roster.retain(|seat| {
            let address = rules.pool.get(seat.exit()).map(|exit| exit.address);
            if address != Some(seat.address) {
                moved = moved.or(seat.bucket.knee().filter(|_| lead == Some(seat.exit())));
                seat.bucket.move_house();
            }
            seat.address = address.unwrap_or(seat.address);
            address.is_some() || seat.in_flight > 0 || seat.bucket.hold().until() > now
        });
        if let Some(knee) = moved.filter(|_| self.roster.seats().len() <= 1) {
            self.demote(knee.rate);
        }
        let alone = rules.pool.len() <= 1;
        match (rules.policy.scope, self.shared.as_ref().map(|shared| shared.why)) {
            (Scope::Origin, None) if !alone => self.share(now, rules, Why::Configured),
            (Scope::Origin, Some(_)) if !alone => {
                self.shared.iter_mut().for_each(|shared| shared.why = Why::Configured)
            }
            (Scope::Auto, Some(why)) if !alone && why != Why::Configured => {}
            _ => self.unshare(now, rules),
        }
        let lead_knee = self.roster.seats().first().and_then(|lead| lead.bucket.knee());
        if alone {
            if let (Some(spread), Some(lead)) = (self.spread.take(), self.roster.seats_mut().first_mut()) {
                lead.bucket.set_knee(lead_knee.or(spread.knee));
            }
        } else if self.spread.is_none() && (lead_knee.is_some() || self.roster.seats().len() > 1) {
            self.spread = Some(Box::new(Spread { knee: lead_knee, ramp: Ramp::new(now), ..Spread::default() }));
        }
    }

    /// Weighs one exit's answer against what the others have seen.
    pub(super) fn weigh_with_others(
        &mut self,
        now: Moment,
        rules: &Rules,
        ticket: &Ticket,
        report: &Report,
        lesson: &Lesson,
    ) {
        let (terms, open, width) = (self.terms(now, rules), self.roster.open(), self.width(rules));
        let may_share = rules.policy.scope == Scope::Auto && open > 1;
        let (window, each) = (terms.window(None), terms.ceiling(None));
        let Some(spread) = &mut self.spread else { return };
        let on_trial = spread.trial.as_mut().filter(|trial| trial.exit == ticket.exit);
        match (report.outcome, on_trial, each) {
            (_, Some(_), _) if lesson.surprised => {
                spread.trial = None;
                self.remeasure(now, rules, ticket.exit);
            }
            (Outcome::Clean, Some(trial), Some(each)) => {
                let length = Stretch::length(each, window.saturating_mul(3), STAGE_ANSWERS);
                if trial.progress.advance(ticket.missed, length) {
                    self.share(now, rules, Why::Found);
                }
            }
            _ if lesson.surprised => {
                if may_share && spread.suspicion.refuse(now, ticket.exit, open, window.saturating_mul(10)) {
                    self.share(now, rules, Why::Suspected);
                    self.hold_shared(now, rules, ticket, report);
                } else if lesson.remeasure
                    && may_share
                    && open <= FEW
                    && spread.knee.is_some()
                    && spread.trial.is_none()
                {
                    spread.trial = Some(Trial { exit: ticket.exit, progress: Stretch::default() });
                    self.bucket_of(ticket.exit).into_iter().for_each(Bucket::restore_rate);
                } else if lesson.remeasure {
                    self.remeasure(now, rules, ticket.exit);
                }
                // Refusals among the first few exits need an explanation before there are more.
                self.spread.iter_mut().filter(|_| open <= FEW).for_each(|spread| spread.ramp.restart(now));
            }
            (Outcome::Clean, _, each) => {
                spread.suspicion.clean(open / 2 > width);
                let settled = |knee: Knee| {
                    !knee.is_lower_bound() && knee.measured_at + terms.policy.window.saturating_mul(SETTLING) < now
                };
                if spread.examiner.is_none()
                    && spread.trial.is_none()
                    && ticket.missed == 0
                    && spread.knee.is_some_and(settled)
                {
                    return self.examine(now, rules, ticket.exit);
                }
                let Some(each) = each.filter(|_| width < rules.pool.len() && spread.trial.is_none()) else { return };
                let windows = if width <= FEW { 2 } else { 1 };
                let stage = window.saturating_mul(windows).max(each.interval().saturating_mul(STAGE_ANSWERS));
                if spread.ramp.accept(now, each, stage) {
                    let exits = spread.ramp.width().min(rules.pool.len()) as u32;
                    self.journal.tell(now, None, EventKind::PoolWidened { exits });
                }
            }
            (Outcome::Failure(_) | Outcome::Denial(Signal::ConnectionRefused), ..) => {
                let site_is_down = open > 1 && spread.suspicion.fail();
                if site_is_down {
                    self.share_briefly(now, rules);
                    self.hold_shared(now, rules, ticket, report);
                }
            }
            _ => {}
        }
    }

    pub(super) fn teach_shared(&mut self, now: Moment, rules: &Rules, ticket: &mut Ticket, report: &Report) {
        let terms = self.shared_terms(now, rules);
        let Some(shared) = &mut self.shared else { return };
        let lesson = shared.bucket.learn(ticket, report, &terms, &mut self.journal);
        if lesson.remeasure {
            shared.bucket.remeasure(&terms, &mut self.journal);
        }
        let unlimited = shared.bucket.knee().is_some_and(|knee| knee.basis == Basis::Top);
        let over = match shared.why {
            Why::Configured => false,
            Why::Interrupted => lesson.reopened,
            Why::Suspected => lesson.outage_over,
            Why::Found => lesson.finished.is_some() && unlimited,
        };
        if shared.why == Why::Suspected && lesson.reopened {
            shared.why = Why::Found;
        }
        let announce = over && shared.why != Why::Interrupted;
        if let Some(view) = lesson.finished {
            self.conclude(now, rules, view);
        }
        if announce {
            self.journal.tell(now, None, EventKind::LimitNotShared);
        }
        if over {
            self.unshare(now, rules);
            self.refresh(now, rules);
        }
    }

    /// Lets one bucket hold for all exits, until the site answers again.
    pub(super) fn share_briefly(&mut self, now: Moment, rules: &Rules) {
        self.share(now, rules, Why::Interrupted);
    }

    /// Hands the shared bucket's hold back to the exits.
    pub(super) fn unshare(&mut self, now: Moment, rules: &Rules) {
        let Some(shared) = self.shared.take() else { return };
        let alone = rules.pool.len() <= 1;
        if shared.bucket.hold().until() > now || alone {
            let terms = self.terms(now, rules);
            let held = shared.bucket.hold().until() > now;
            let exits = (0..rules.pool.len()).filter_map(|position| rules.pool.at(position));
            exits.filter(|_| held || alone).for_each(|exit| _ = self.roster.seat(exit, &rules.pool, &terms));
            self.roster.seats_mut().iter_mut().for_each(|seat| seat.bucket.succeed(&shared.bucket, alone));
        }
        if let Some(spread) = &mut self.spread {
            spread.suspicion = Default::default();
            spread.ramp.restart(now);
        }
    }

    fn share(&mut self, now: Moment, rules: &Rules, why: Why) {
        let (open, total) = (self.roster.open(), self.summary(now, rules).rate);
        let lead_knee = self.roster.seats().first().and_then(|lead| lead.bucket.knee());
        let knee = self.spread.as_ref().and_then(|spread| spread.knee).or(lead_knee);
        let mut bucket = Bucket::for_all(self.roster.seats().iter().map(|seat| &seat.bucket));
        for seat in self.roster.seats_mut() {
            seat.bucket.step_aside(why != Why::Interrupted);
        }
        self.spread.iter_mut().for_each(|spread| spread.trial = None);
        if matches!(why, Why::Suspected | Why::Found) {
            self.journal.tell(now, None, EventKind::LimitShared);
        }
        // If a few exits already meet the limit, it is the one that the lead met alone.
        let measured = why == Why::Configured || open <= FEW;
        bucket.set_knee(knee.filter(|_| measured && why != Why::Interrupted));
        self.shared = Some(Box::new(Shared { bucket, why }));
        let terms = self.shared_terms(now, rules);
        if let (Some(shared), Some(total), RateMode::Auto, false) = (&mut self.shared, total, terms.mode, measured) {
            let staircase = Staircase::search(Trigger::Failures, total.times(0.25), &terms);
            shared.bucket.start(staircase, &terms, &mut self.journal);
        }
        self.refresh(now, rules);
    }

    /// The answer that made the exits one holds them all.
    fn hold_shared(&mut self, now: Moment, rules: &Rules, ticket: &Ticket, report: &Report) {
        let (Outcome::Pushback(signal) | Outcome::Failure(signal) | Outcome::Denial(signal)) = report.outcome else {
            return self.shared.iter_mut().for_each(|shared| shared.why = Why::Found);
        };
        let report =
            Report { outcome: Outcome::Unrelated(signal), retry_after: report.retry_after, ..Report::default() };
        self.teach_shared(now, rules, &mut Ticket::new(now, ticket.exit, ticket.want), &report);
    }

    /// Has a busy exit check the lead's knee, unless it sits near the lead or has had trouble of its own.
    fn examine(&mut self, now: Moment, rules: &Rules, exit: ExitId) {
        let (terms, position) = (
            self.terms(now, rules),
            self.roster.position(exit).filter(|&position| 2 * position >= self.roster.seats().len()),
        );
        let bucket = position.map(|position| &mut self.roster.seats_mut()[position].bucket);
        if let (Some(bucket), Some(spread)) = (bucket.filter(|bucket| bucket.is_untroubled()), &mut self.spread) {
            spread.examiner = Some(exit);
            let from = bucket.rate(&terms).unwrap_or(terms.top);
            bucket.start(Staircase::search(Trigger::First, from, &terms), &terms, &mut self.journal);
        }
    }

    fn remeasure(&mut self, now: Moment, rules: &Rules, exit: ExitId) {
        let (terms, position) = (self.terms(now, rules), self.roster.position(exit));
        if let Some(seat) = position.and_then(|position| self.roster.seats_mut().get_mut(position)) {
            seat.bucket.remeasure(&terms, &mut self.journal);
        }
    }

    fn bucket_of(&mut self, exit: ExitId) -> Option<&mut Bucket> {
        let position = self.roster.position(exit)?;
        Some(&mut self.roster.seats_mut().get_mut(position)?.bucket)
    }
}

/// Up to this many exits, the total is still near the lead's knee, and stopping the others for a trial costs little.
const FEW: usize = 4;
/// Windows between the lead's knee and its check: time for the pool to widen and show a shared limit.
const SETTLING: u32 = 45;
const STAGE_ANSWERS: u32 = 20;
/// Keeps the gate from delaying exits that keep to their own pace.
const RAMP_SLACK: f64 = 1.25;
