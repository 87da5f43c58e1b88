//! What one exit's answer says about the others.

use super::Exits;
use crate::answer::Answer;
use crate::bucket::Setback;
use crate::detect::SoloTrial;
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::search::Start;
use crate::tuning::TUNING;
use crate::{EventKind, ExitId, ExitPool, Outcome, Scope, Signal, Trigger};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolFinding {
    /// More exits may be used.
    Widened,
    /// So many exits have met pushback that the site seems to count them together.
    PushbackOnMany,
    /// An exit that met pushback in company has done well alone, so the site counts them together.
    CleanOnlyAlone,
    /// Requests fail on every exit.
    Outage,
}

impl Exits {
    /// Weighs an answer that met no setback against what the other exits have seen.
    pub fn on_answer(
        &mut self,
        exit: ExitId,
        answer: &Answer,
        pool: &ExitPool,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<PoolFinding> {
        let pool_state = self.pool_state.as_mut()?;
        match answer.outcome {
            Outcome::Clean => self.on_clean(exit, answer, pool, policy, journal),
            Outcome::Failure(_) | Outcome::Denial(Signal::ConnectionRefused) if self.table.in_use() > 1 => {
                let is_down = pool_state.shared_limit.on_failure();
                is_down.then_some(PoolFinding::Outage)
            }
            _ => None,
        }
    }

    /// Decides whether a setback is the exit's own or the pool's. A repeated one of its own starts a search.
    pub fn on_setback(
        &mut self,
        exit: ExitId,
        setback: Setback,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<PoolFinding> {
        let in_use = self.table.in_use();
        let bucket = &mut self.table.get_mut(exit)?.bucket;
        if let Some(pool_state) = &mut self.pool_state {
            // Refusals among the first few exits need an explanation before there are more.
            if in_use <= TUNING.few_exits {
                pool_state.ramp.restart_stage(policy.now);
            }
            if pool_state.solo_trial.is_some_and(|trial| trial.member == exit) {
                pool_state.solo_trial = None;
                bucket.remeasure(policy, journal);
                return None;
            }
            if policy.configured.scope == Scope::Auto && in_use > 1 {
                let seems_shared = pool_state.shared_limit.on_refusal(policy.now, exit, in_use, policy.memory(None));
                if seems_shared {
                    return Some(PoolFinding::PushbackOnMany);
                }
                if setback == Setback::Repeated && pool_state.may_start_solo_trial(in_use) && policy.sees_all_traffic()
                {
                    pool_state.solo_trial = Some(SoloTrial::new(exit));
                    bucket.undo_cuts();
                    return None;
                }
            }
        }
        if setback == Setback::Repeated {
            bucket.remeasure(policy, journal);
        }
        None
    }

    fn on_clean(
        &mut self,
        exit: ExitId,
        answer: &Answer,
        pool: &ExitPool,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<PoolFinding> {
        let pool_state = self.pool_state.as_mut()?;
        pool_state.shared_limit.on_clean();
        if !policy.sees_all_traffic() {
            return None;
        }
        let each = policy.ceiling(None)?;
        if let Some(trial) = &mut pool_state.solo_trial {
            if trial.member != exit {
                return None;
            }
            let has_passed = trial.on_clean(answer.unused_slots, each, policy.memory(None));
            return has_passed.then_some(PoolFinding::CleanOnlyAlone);
        }
        if policy.configured.measures() && pool_state.ramp.width() < pool.len() {
            let has_widened = pool_state.ramp.on_clean(policy.now, each, policy.memory(None));
            if has_widened {
                let exits = pool_state.ramp.width().min(pool.len()) as u32;
                journal.record(policy.now, None, EventKind::PoolWidened { exits });
                return Some(PoolFinding::Widened);
            }
        }
        if answer.unused_slots == 0 && pool_state.is_cross_check_due(policy.now, policy.configured.window) {
            // Exits near the lead in the table may share its subnet, and so its treatment.
            let position = self.table.position(exit)?;
            let is_far_from_lead = 2 * position >= self.table.states().len();
            let bucket = &mut self.table.states_mut()[position].bucket;
            let goes_by_pool_knee = bucket.knee().is_none() && bucket.staircase().is_none() && !bucket.is_cut();
            if is_far_from_lead && goes_by_pool_knee {
                pool_state.cross_checker = Some(exit);
                bucket.start_search(Start::Climb { trigger: Trigger::First, from: each }, policy, journal);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::measured;
    use super::*;
    use crate::fixtures::{clean_at, knee, policy_at};

    fn policy() -> EffectivePolicy<'static> {
        EffectivePolicy { pool_knee: Some(knee(10.0)), ..policy_at(1.0) }
    }

    fn set_back(exits: &mut Exits, exit: u64, setback: Setback) -> Option<PoolFinding> {
        exits.on_setback(ExitId(exit), setback, &policy(), &mut Journal::default())
    }

    fn is_searching(exits: &Exits, exit: u64) -> bool {
        exits.table.get(ExitId(exit)).unwrap().bucket.staircase().is_some()
    }

    #[test]
    fn setbacks_on_most_exits_point_to_a_shared_limit() {
        let (mut exits, _) = measured(3, 3);
        assert_eq!(set_back(&mut exits, 0, Setback::First), None);
        assert_eq!(set_back(&mut exits, 1, Setback::First), Some(PoolFinding::PushbackOnMany));
    }

    #[test]
    fn in_a_large_pool_an_exit_with_repeated_setbacks_measures_its_own_knee() {
        let (mut exits, _) = measured(9, 9);
        assert_eq!(set_back(&mut exits, 1, Setback::Repeated), None);
        assert!(is_searching(&exits, 1) && exits.sole_exit(&policy()).is_none());
    }

    #[test]
    fn in_a_small_pool_it_first_runs_alone() {
        let (mut exits, rules) = measured(3, 3);
        set_back(&mut exits, 1, Setback::Repeated);
        assert!(!is_searching(&exits, 1) && exits.sole_exit(&policy()) == Some(ExitId(1)));

        let mut refused_alone = exits.clone();
        set_back(&mut refused_alone, 1, Setback::First);
        assert!(is_searching(&refused_alone, 1));

        let mut answer = || exits.on_answer(ExitId(1), &clean_at(1.0), &rules.pool, &policy(), &mut Journal::default());
        assert_eq!((1..2000).find(|_| answer() == Some(PoolFinding::CleanOnlyAlone)), Some(3 * 60 * 6));
    }
}
