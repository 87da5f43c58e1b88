//! An origin's exits: which are in use, which of them leads, and what they know together.
//!
//! The *lead* is the exit that probes. The others go by its knee until they have reason to measure their own.

mod carry;
mod compare;
mod pool_state;
mod ramp;
mod table;

use schema::working;

use crate::bucket::{Bucket, Forget};
use crate::detect::SharedLimitDetector;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::knee::Knee;
use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, ExitPool, Moment, Policy, RequestInfo, StaircaseView, Trigger};
use pool_state::PoolState;
use ramp::Ramp;

pub(crate) use compare::PoolFinding;
pub(crate) use table::{ExitState, ExitTable};

#[derive(Clone, Debug, Default)]
pub(crate) struct Exits {
    pub table: ExitTable,
    /// Set once a second exit may be used.
    pool_state: Option<Box<PoolState>>,
}

/// Whom the result of a search concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    Origin,
    /// One exit that users are watching: the lead after pushback of its own, or one probed on request.
    WatchedExit,
    OtherExit,
}

impl Exits {
    pub fn new(table: ExitTable) -> Self {
        Self { table, pool_state: None }
    }

    pub fn pool_knee(&self) -> Option<Knee> {
        self.pool_state.as_ref()?.knee
    }

    pub fn lead_knee(&self) -> Option<Knee> {
        self.table.lead()?.bucket.knee()
    }

    pub fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.table.states().iter().map(|state| &state.bucket)
    }

    /// How many exits the ramp allows. `None` before a second exit has been called for.
    pub fn ramp_width(&self) -> Option<usize> {
        Some(self.pool_state.as_ref()?.ramp.width())
    }

    /// The position of the exit that scheduled and requested probes run on.
    pub fn probed_position(&self) -> usize {
        let requested = self.pool_state.as_ref().and_then(|pool_state| pool_state.probed_on_request);
        requested.and_then(|exit| self.table.position(exit)).unwrap_or(0)
    }

    /// The one exit that all requests must take for now, if there is one.
    pub fn sole_exit(&self, policy: &EffectivePolicy) -> Option<ExitId> {
        if let Some(trial) = self.pool_state.as_ref().and_then(|pool_state| pool_state.solo_trial) {
            return Some(trial.member);
        }
        if awaits_first_knee(policy) { self.table.lead().map(ExitState::exit) } else { None }
    }

    /// A new exit if fewer than `width` are in use, or else the one that comes free first.
    pub fn next_free(&self, width: usize, pool: &ExitPool) -> Option<ExitId> {
        let unused = || self.table.next_unused(pool).map(|exit| exit.id);
        if self.table.in_use() < width.min(pool.count_up())
            && let Some(exit) = unused()
        {
            return Some(exit);
        }
        self.table.soonest(pool).map(ExitState::exit).or_else(unused)
    }

    /// Starts the ramp once requests go to other exits than the lead.
    pub fn start_ramp_if_needed(&mut self, request: &RequestInfo, policy: &EffectivePolicy) {
        let (None, Some(lead)) = (&self.pool_state, self.table.lead()) else { return };
        let names_another = request.exit.is_some_and(|exit| exit != lead.exit());
        if names_another || !awaits_first_knee(policy) {
            self.pool_state = Some(PoolState::new(policy.now, None));
        }
    }

    pub fn on_wait_for_pace(&mut self) {
        if let Some(pool_state) = &mut self.pool_state {
            pool_state.ramp.on_wait_for_pace();
        }
    }

    pub fn restart_ramp_stage(&mut self, now: Moment) {
        if let Some(pool_state) = &mut self.pool_state {
            pool_state.ramp.restart_stage(now);
        }
    }

    pub fn on_sharing_started(&mut self) {
        if let Some(pool_state) = &mut self.pool_state {
            pool_state.solo_trial = None;
        }
    }

    pub fn on_sharing_ended(&mut self, now: Moment) {
        if let Some(pool_state) = &mut self.pool_state {
            pool_state.shared_limit = SharedLimitDetector::default();
            pool_state.ramp.restart_stage(now);
        }
    }

    /// Picks the exit to probe. It becomes the lead, unless it was `requested` and the pool already has its knee.
    pub fn choose_probed(&mut self, requested: Option<ExitId>, pool: &ExitPool, policy: &EffectivePolicy) {
        let lead = self.table.lead().map(ExitState::exit).filter(|&lead| pool.is_up(lead));
        let known = requested.or(lead).or_else(|| self.table.soonest(pool).map(ExitState::exit));
        let Some(exit) = known.and_then(|exit| pool.get(exit)).or_else(|| self.table.next_unused(pool)) else { return };
        let position = self.table.position_or_add(exit, pool, policy);
        let leaves_the_lead = requested.is_some() && position != 0 && policy.pool_knee.is_some();
        if let Some(pool_state) = &mut self.pool_state {
            pool_state.probed_on_request = if leaves_the_lead { requested } else { None };
        }
        if !leaves_the_lead && position != 0 {
            self.table.make_lead(position, pool, policy);
        }
    }

    /// Passes the knee of a finished search on to the exits that have none, if it speaks for them.
    pub fn on_search_ended(&mut self, record: &StaircaseView, pool: &ExitPool, policy: &EffectivePolicy) -> Coverage {
        let Some(exit) = record.exit else { return Coverage::Origin };
        let mut was_cross_check = false;
        let mut was_requested = false;
        if let Some(pool_state) = &mut self.pool_state {
            was_cross_check = pool_state.cross_checker == Some(exit);
            was_requested = pool_state.probed_on_request == Some(exit);
            if was_requested {
                pool_state.probed_on_request = None;
            }
        }
        if was_cross_check
            && let (Some(found), Some(known)) = (record.knee, self.pool_knee())
            && found > known.rate.times(TUNING.distinct_knee_ratio)
            && let Some(position) = self.table.position(exit)
        {
            self.table.make_lead(position, pool, policy);
        }
        if self.table.lead().map(ExitState::exit) != Some(exit) {
            return if was_requested { Coverage::WatchedExit } else { Coverage::OtherExit };
        }
        // Pushback on the lead says no more about the others than pushback on any exit does.
        if record.trigger == Trigger::Failures && self.table.states().len() > 1 {
            return Coverage::WatchedExit;
        }
        if pool.len() > 1
            && record.knee.is_some()
            && let Some(knee) = self.lead_knee()
        {
            self.set_pool_knee(knee, was_cross_check.then_some(exit), pool, policy);
            self.drop_old_knees(policy.now, policy.configured);
        }
        Coverage::Origin
    }

    /// Keeps the state of the pool only while there is more than one exit.
    pub fn on_pool_changed(&mut self, now: Moment, pool: &ExitPool) {
        let knee = self.lead_knee();
        if pool.len() <= 1 {
            let pool_state = self.pool_state.take();
            if let (Some(pool_state), Some(lead)) = (pool_state, self.table.states_mut().first_mut()) {
                lead.bucket.set_knee(knee.or(pool_state.knee));
            }
        } else if self.pool_state.is_none() && (knee.is_some() || self.table.states().len() > 1) {
            self.pool_state = Some(PoolState::new(now, knee));
        }
    }

    /// The pool starts again from its lead.
    pub fn drop_knees(&mut self) {
        for state in self.table.states_mut() {
            state.bucket.set_knee(None);
        }
        self.pool_state = None;
    }

    pub fn forget(&mut self, what: Forget) {
        for state in self.table.states_mut() {
            state.bucket.forget(what);
            if what == Forget::LearnedAndHolds {
                state.quotas = None;
            }
        }
        self.pool_state = None;
    }

    pub fn save_pool_state(&self, clock: ClockOffset) -> Option<working::Pool> {
        self.pool_state.as_ref().map(|pool_state| pool_state.save(clock))
    }

    pub fn restore(
        table: ExitTable,
        pool_state: Option<&working::Pool>,
        knee: Option<Knee>,
        clock: ClockOffset,
    ) -> Self {
        let pool_state = match pool_state {
            Some(stored) => Some(PoolState::restore(stored, knee, clock)),
            None if knee.is_some() => Some(PoolState::new(Moment::EPOCH, knee)),
            None => None,
        };
        Self { table, pool_state }
    }

    /// A knee that came from a cross-check needs no other.
    pub fn set_pool_knee(
        &mut self,
        knee: Knee,
        cross_checker: Option<ExitId>,
        pool: &ExitPool,
        policy: &EffectivePolicy,
    ) {
        let now = policy.now;
        let pool_state = self.pool_state.get_or_insert_with(|| PoolState::new(now, None));
        pool_state.cross_checker = cross_checker;
        match pool_state.knee.replace(knee) {
            Some(old) => pool_state.ramp.narrow(now, pool.len(), old.rate.times(TUNING.distinct_knee_ratio), knee.rate),
            None => pool_state.ramp = Ramp::new(now),
        }
    }

    /// Only the lead is probed on a schedule, so another exit would keep a knee of its own for ever.
    fn drop_old_knees(&mut self, now: Moment, policy: &Policy) {
        let cutoff = now - policy.probe_every / TUNING.exit_knee_expiry_divisor;
        for state in self.table.states_mut() {
            if state.bucket.knee().is_some_and(|knee| knee.measured_at < cutoff) {
                state.bucket.set_knee(None);
            }
        }
    }
}

/// Whether nothing is known yet that would make a second exit safe.
pub(crate) fn awaits_first_knee(policy: &EffectivePolicy) -> bool {
    policy.regime == Regime::Measured && policy.pool_knee.is_none() && !policy.configured.observe
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rules;
    use crate::fixtures::{at, knee, policy_at, rate, rules};

    /// Exits of which the first `in_use` have buckets, under a pool knee of 10/s.
    pub(super) fn measured(listed: u64, in_use: u64) -> (Exits, Rules) {
        let rules = rules(Policy::default(), listed);
        let mut exits =
            Exits { table: ExitTable::default(), pool_state: Some(PoolState::new(at(0.0), Some(knee(10.0)))) };
        for id in 0..in_use {
            exits.table.position_or_add(rules.pool.get(ExitId(id)).unwrap(), &rules.pool, &policy_at(0.0));
        }
        (exits, rules)
    }

    fn finish(exits: &mut Exits, rules: &Rules, exit: u64, trigger: Trigger, per_second: f64) -> Coverage {
        exits.table.get_mut(ExitId(exit)).unwrap().bucket.set_knee(Some(knee(per_second)));
        let record = StaircaseView {
            remaining: None,
            exit: Some(ExitId(exit)),
            trigger,
            started_at: at(0.0),
            running: false,
            knee: Some(rate(per_second)),
            lower_bound: false,
            stages: Vec::new(),
        };
        exits.on_search_ended(&record, &rules.pool, &policy_at(1.0))
    }

    #[test]
    fn a_new_exit_is_taken_only_while_the_width_allows() {
        let (exits, rules) = measured(5, 2);
        assert_eq!([2, 3].map(|width| exits.next_free(width, &rules.pool)), [Some(ExitId(0)), Some(ExitId(2))]);
    }

    #[test]
    fn only_the_leads_regular_search_sets_the_pools_knee() {
        let (mut exits, rules) = measured(3, 3);
        assert_eq!(finish(&mut exits, &rules, 1, Trigger::Failures, 2.0), Coverage::OtherExit);
        assert_eq!(finish(&mut exits, &rules, 0, Trigger::Failures, 3.0), Coverage::WatchedExit);
        assert_eq!(exits.pool_knee(), Some(knee(10.0)));
        assert_eq!(finish(&mut exits, &rules, 0, Trigger::Schedule, 4.0), Coverage::Origin);
        assert_eq!(exits.pool_knee(), Some(knee(4.0)));
    }

    #[test]
    fn a_cross_check_takes_the_lead_only_with_a_distinctly_higher_knee() {
        for (found, lead, pool_knee) in [(14.0, 0, 10.0), (16.0, 2, 16.0)] {
            let (mut exits, rules) = measured(3, 3);
            exits.pool_state.as_mut().unwrap().cross_checker = Some(ExitId(2));
            finish(&mut exits, &rules, 2, Trigger::First, found);
            assert_eq!(exits.table.lead().unwrap().exit(), ExitId(lead));
            assert_eq!(exits.pool_knee(), Some(knee(pool_knee)));
        }
    }
}
