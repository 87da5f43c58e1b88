//! The limits that apply to an origin's requests whichever exit they take.

use schema::commitments::Commitments;

use super::pacer::{Pace, Pacer};
use super::quota::Quotas;
use crate::effective_policy::EffectivePolicy;
use crate::rate::lower;
use crate::wait::{Blocked, Obstacle};
use crate::{Cause, ClockOffset, ExitId, Moment, Rate, RequestInfo, RequestKind, Rules, Ticket};

/// They are configured or announced. None is measured.
#[derive(Clone, Debug, Default)]
pub(crate) struct OriginLimits {
    /// Paces all exits together.
    total: Pacer,
    optional: Option<Box<Optional>>,
}

/// What most origins never have.
#[derive(Clone, Debug, Default)]
struct Optional {
    robots: Option<Rate>,
    quotas: Option<Quotas>,
    /// The last refusal for a spent quota. It is not stored, since no ticket outlasts a restart.
    quota_refused_at: Moment,
    /// By the position of their rules.
    paths: Vec<Pacer>,
}

impl OriginLimits {
    pub fn robots(&self) -> Option<Rate> {
        self.optional.as_ref()?.robots
    }

    pub fn set_robots(&mut self, limit: Option<Rate>) {
        self.optional.get_or_insert_default().robots = limit;
    }

    pub fn quotas(&self) -> Option<&Quotas> {
        self.optional.as_ref()?.quotas.as_ref()
    }

    pub fn quotas_mut(&mut self) -> Option<&mut Quotas> {
        self.optional.as_mut()?.quotas.as_mut()
    }

    pub fn quotas_or_new(&mut self) -> &mut Quotas {
        self.optional.get_or_insert_default().quotas.get_or_insert_default()
    }

    pub fn on_quota_refusal(&mut self, now: Moment) {
        self.optional.get_or_insert_default().quota_refused_at = now;
    }

    /// Whether a quota has proved spent since a request was admitted, so that it has to ask again.
    pub fn was_quota_refused_after(&self, admitted: Moment) -> bool {
        self.optional.as_ref().is_some_and(|optional| admitted < optional.quota_refused_at)
    }

    pub fn forget_quotas(&mut self) {
        if let Some(optional) = &mut self.optional {
            optional.quotas = None;
        }
    }

    /// The pace for all exits together: by robots.txt, `max_total_rate`, and the `ramp` of a pool that is widening.
    pub fn total_pace(&self, ramp: Option<Rate>, rules: &Rules, policy: &EffectivePolicy) -> Option<Pace> {
        let rate = lower(lower(self.robots(), rules.total_limit()), ramp)?;
        let burst = if self.robots().is_some() { 1 } else { rules.policy.burst };
        Some(Pace::new(rate, burst, policy.slots_per_request()))
    }

    pub fn check(
        &self,
        request: &RequestInfo,
        exit: ExitId,
        total_pace: Option<Pace>,
        policy: &EffectivePolicy,
    ) -> Result<(), Blocked> {
        let mut result = Ok(());
        if let Some(path) = request.path
            && let Some(pacer) = self.paths().get(path)
            && let Some(pace) = path_pace(path, policy)
        {
            result = Blocked::until(pacer.ready_at(pace), Cause::Pace, policy.now)
                .map_err(|blocked| blocked.at(Obstacle::Path(path)));
        }
        if let Some(quotas) = self.quotas()
            && request.kind != RequestKind::Robots
            && let Err(blocked) = quotas.check(request, policy)
            && !quotas.may_try(request, exit, policy)
        {
            result = Blocked::longer(result, Err(blocked));
        }
        if let Some(pace) = total_pace {
            result = Blocked::longer(result, Blocked::until(self.total.ready_at(pace), Cause::Pace, policy.now));
        }
        result
    }

    /// Takes the request's slots of the total pace and of its path's.
    pub fn take(&mut self, ticket: &mut Ticket, total_pace: Option<Pace>, policy: &EffectivePolicy) {
        if let Some(pace) = total_pace
            && ticket.request.kind != RequestKind::Robots
        {
            self.total.take(policy.now, pace, Moment::EPOCH);
            ticket.note_interval(pace.interval());
        }
        if let Some(path) = ticket.request.path
            && let Some(pace) = path_pace(path, policy)
        {
            let paths = &mut self.optional.get_or_insert_default().paths;
            paths.resize(paths.len().max(path + 1), Pacer::default());
            paths[path].take(policy.now, pace, Moment::EPOCH);
            ticket.note_interval(pace.interval());
        }
    }

    pub fn writable_at(&self, total_pace: Option<Pace>) -> Moment {
        total_pace.map_or(Moment::EPOCH, |pace| self.total.writable_at(pace))
    }

    pub fn write(&mut self, now: Moment, total_pace: Option<Pace>) {
        if let Some(pace) = total_pace {
            self.total.write(now, pace);
        }
    }

    /// Whether fresh limits in their place would let nothing leave sooner.
    pub fn is_rested(&self, total_pace: Option<Pace>, policy: &EffectivePolicy) -> bool {
        let is_rested = |pacer: &Pacer, pace: Option<Pace>| pace.is_none_or(|pace| pacer.rested_at(pace) <= policy.now);
        is_rested(&self.total, total_pace)
            && self.paths().iter().enumerate().all(|(path, pacer)| is_rested(pacer, path_pace(path, policy)))
            && self.quotas().is_none_or(|quotas| quotas.is_idle(policy.now))
    }

    /// See [`Pacer::stagger`].
    pub fn stagger(&mut self, phase: f64, total_pace: Option<Pace>, policy: &EffectivePolicy) {
        if let Some(pace) = total_pace {
            self.total.stagger(policy.now, pace, phase);
        }
        let Some(optional) = &mut self.optional else { return };
        for (path, pacer) in optional.paths.iter_mut().enumerate() {
            if let Some(pace) = path_pace(path, policy) {
                pacer.stagger(policy.now, pace, phase);
            }
        }
    }

    /// Lets nothing leave sooner than `other` would.
    pub fn keep_commitments_of(&mut self, other: &Self, now: Moment) {
        self.total.keep_slot_of(&other.total);
        let Some(theirs) = &other.optional else { return };
        let ours = self.optional.get_or_insert_default();
        ours.robots = lower(ours.robots, theirs.robots);
        ours.paths.resize(ours.paths.len().max(theirs.paths.len()), Pacer::default());
        for (ours, theirs) in ours.paths.iter_mut().zip(&theirs.paths) {
            ours.keep_slot_of(theirs);
        }
        if let Some(quotas) = &theirs.quotas {
            ours.quotas.get_or_insert_default().keep_spent_of(quotas, now);
        }
    }

    /// Writes its own fields of `commitments`.
    pub fn save(&self, commitments: &mut Commitments, clock: ClockOffset) {
        commitments.slot = self.total.save(clock);
        commitments.robots = self.robots().map(Rate::get);
        commitments.quotas = self.quotas().map(|quotas| quotas.save(clock));
        commitments.path_slots = self.paths().iter().map(|pacer| pacer.save(clock)).collect();
    }

    pub fn restore(commitments: &Commitments, clock: ClockOffset) -> Self {
        let optional = Optional {
            robots: commitments.robots.map(Rate::from),
            quotas: commitments.quotas.as_ref().map(|quotas| Quotas::restore(quotas, clock)),
            quota_refused_at: Moment::EPOCH,
            paths: commitments.path_slots.iter().map(|slot| Pacer::restore(slot, clock)).collect(),
        };
        let is_needed = optional.robots.is_some() || optional.quotas.is_some() || !optional.paths.is_empty();
        Self { total: Pacer::restore(&commitments.slot, clock), optional: is_needed.then(|| Box::new(optional)) }
    }

    fn paths(&self) -> &[Pacer] {
        self.optional.as_ref().map_or(&[], |optional| &optional.paths)
    }
}

fn path_pace(path: usize, policy: &EffectivePolicy) -> Option<Pace> {
    Some(Pace::new(policy.configured.path_rate(path)?, 1, policy.slots_per_request()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;
    use crate::fixtures::{at, policy_at, rate, rules};

    #[test]
    fn robots_txt_allows_no_burst() {
        let rules = rules(Policy { burst: 5, max_total_rate: Some(rate(1.0)), ..Policy::default() }, 1);
        for (robots, next) in [(None, None), (Some(rate(0.5)), Some(at(2.0)))] {
            let mut limits = OriginLimits::default();
            limits.set_robots(robots);
            let pace = limits.total_pace(None, &rules, &policy_at(0.0));
            limits.take(&mut Ticket::new(at(0.0), ExitId(0), RequestInfo::default()), pace, &policy_at(0.0));
            let blocked = limits.check(&RequestInfo::default(), ExitId(0), pace, &policy_at(0.0)).err();
            assert_eq!(blocked.and_then(|blocked| blocked.wait.until), next);
        }
    }

    #[test]
    fn a_path_limit_blocks_only_its_own_path() {
        let configured = Policy { path_rates: vec![None, Some(rate(1.0))], ..Policy::default() };
        let policy = EffectivePolicy { configured: &configured, ..policy_at(0.0) };
        let on_path = |path| RequestInfo { path: Some(path), ..RequestInfo::default() };
        let mut limits = OriginLimits::default();
        limits.take(&mut Ticket::new(at(0.0), ExitId(0), on_path(1)), None, &policy);
        assert_eq!(limits.check(&on_path(1), ExitId(0), None, &policy).unwrap_err().obstacle, Some(Obstacle::Path(1)));
        assert!(limits.check(&on_path(0), ExitId(0), None, &policy).is_ok() && !limits.is_rested(None, &policy));
    }
}
