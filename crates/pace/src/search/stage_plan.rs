//! The plan for one stage, and for a whole probe.

use std::time::Duration;

use schema::working;

use super::curve::ArrivalCurve;
use crate::effective_policy::EffectivePolicy;
use crate::knee::Knee;
use crate::moment::scale;
use crate::saturated_run::SaturatedRun;
use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, Moment, Policy, Rate, Route};

/// A rate, and for how long to try it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StagePlan {
    pub rate: Rate,
    /// In answers.
    pub length: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct CurrentStage {
    pub plan: StagePlan,
    pub since: Moment,
    pub progress: SaturatedRun,
    /// Clean answers, without the setbacks of `progress`.
    answers: u32,
    /// Seconds of slots that went to cache hits, or passed while the concurrency was used up.
    lost: f32,
}

/// What a method wants after a stage.
pub(super) enum Next {
    Stage(StagePlan),
    Finish(Option<Knee>),
}

/// A probe that someone asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub exit: Option<ExitId>,
    /// Of its URL. If that is on a route with a limit of its own, it is the route that is measured.
    pub template: Route,
    /// Empty for curtsy's own staircase. Otherwise the textbook method, at exactly these rates.
    pub stages: Vec<Rate>,
    pub requests_per_stage: u32,
}

impl StagePlan {
    /// At least `span` long, and at least `answers`, with the rate kept within the policy's bounds.
    pub fn new(rate: Rate, span: Duration, answers: u32, policy: &EffectivePolicy) -> Self {
        Self::unbounded(rate.max(policy.configured.min_rate).min(policy.max_rate), span, answers)
    }

    pub fn climb(mut rate: Rate, policy: &EffectivePolicy) -> Self {
        if let Some(limit) = policy.announced {
            rate = rate.min(limit.max(policy.configured.start_rate));
        }
        Self::new(rate, policy.configured.window / TUNING.climbs_per_window, TUNING.climb_answers, policy)
    }

    pub fn rest(rate: Rate, span: Duration, policy: &EffectivePolicy) -> Self {
        Self::new(rate, span, TUNING.rest_answers, policy)
    }

    pub fn at_least(self, answers: u32) -> Self {
        Self { length: self.length.max(answers), ..self }
    }

    /// How long it takes if demand fills it.
    pub fn span(self) -> Duration {
        self.rate.interval().saturating_mul(self.length)
    }

    pub fn save(&self) -> working::Step {
        working::Step { rate: self.rate.get(), length: self.length }
    }

    pub fn restore(stored: &working::Step) -> Self {
        Self { rate: stored.rate.into(), length: stored.length }
    }

    fn unbounded(rate: Rate, span: Duration, answers: u32) -> Self {
        Self { rate, length: SaturatedRun::length(rate, span, answers) }
    }
}

impl CurrentStage {
    pub fn new(plan: StagePlan, now: Moment) -> Self {
        Self { plan, since: now, progress: SaturatedRun::default(), answers: 0, lost: 0.0 }
    }

    /// Counts a clean answer, and returns whether the stage is complete.
    pub fn advance(&mut self, unused_slots: u32) -> bool {
        self.answers = self.answers.saturating_add(1);
        self.progress.advance(unused_slots, self.plan.length)
    }

    pub fn lose(&mut self, span: Duration) {
        self.lost += span.as_secs_f32();
    }

    /// The rate that the site's limiter has seen, gaps in demand aside.
    pub fn reached(&self) -> Rate {
        let lost_per_answer = f64::from(self.lost) * self.plan.rate.get() / f64::from(self.answers.max(1));
        self.plan.rate.times((1.0 + lost_per_answer).recip())
    }

    /// For how long the stage had kept the site under load at `moment`. Slow answers can keep a stage from saturating
    /// its rate and so from making progress, and yet load the site.
    pub fn busy_until(&self, moment: Moment, curve: &ArrivalCurve, policy: &EffectivePolicy) -> Duration {
        let saturated = self.plan.rate.interval().saturating_mul(self.progress.answers().saturating_add(1));
        let elapsed = moment.since(self.since).min(policy.configured.window.saturating_mul(TUNING.max_loaded_windows));
        let was_loaded = curve.rate(moment, elapsed) >= self.plan.rate.times(TUNING.loaded_share);
        if was_loaded { elapsed.max(saturated) } else { saturated }
    }

    pub fn save(&self, clock: ClockOffset) -> working::CurrentStage {
        let progress = self.progress.answers();
        let lost = (self.lost > 0.0).then_some(working::Lost { seconds: self.lost, answers: self.answers });
        working::CurrentStage { step: self.plan.save(), since: clock.time(self.since), progress, lost }
    }

    pub fn restore(stored: &working::CurrentStage, clock: ClockOffset) -> Self {
        let progress = SaturatedRun::of(stored.progress);
        let (answers, lost) = stored.lost.map_or((stored.progress, 0.0), |lost| (lost.answers, lost.seconds.max(0.0)));
        Self { plan: StagePlan::restore(&stored.step), since: clock.moment(stored.since), progress, answers, lost }
    }
}

/// The requests and the time that a probe takes if the site never pushes back. Pushback adds its holds and some
/// slower stages.
pub fn estimate(policy: &Policy, plan: &Plan) -> (u32, Duration) {
    let stages = if plan.stages.is_empty() { clean_climb(policy) } else { textbook_stages(policy, plan) };
    let requests = stages.iter().map(|stage| stage.length).fold(0, u32::saturating_add);
    let time = stages.iter().map(|stage| stage.span()).fold(Duration::ZERO, Duration::saturating_add);
    (requests, time)
}

fn clean_climb(policy: &Policy) -> Vec<StagePlan> {
    let max_rate = policy.max_exit_rate();
    let mut rate = policy.start_rate.min(max_rate);
    let mut stages = Vec::new();
    loop {
        stages.push(StagePlan::unbounded(rate, policy.window / TUNING.climbs_per_window, TUNING.climb_answers));
        if rate >= max_rate {
            break;
        }
        rate = rate.times(TUNING.climb_factor).min(max_rate);
    }
    stages.push(StagePlan::unbounded(max_rate, scale(policy.window, TUNING.max_rate_memories), TUNING.stage_answers));
    stages
}

fn textbook_stages(policy: &Policy, plan: &Plan) -> Vec<StagePlan> {
    let allowed = plan.stages.iter().filter(|&&rate| rate <= policy.max_exit_rate());
    allowed.map(|&rate| StagePlan { rate, length: plan.requests_per_stage.max(1) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{policy_at, rate, secs};

    #[test]
    fn a_stage_is_long_enough_in_both_time_and_answers() {
        let length = |per_second| StagePlan::climb(rate(per_second), &policy_at(0.0)).length;
        assert_eq!([0.1, 1.0, 7.0].map(length), [10, 10, 70]);
    }

    #[test]
    fn a_stage_stays_within_the_policys_rates() {
        let policy = policy_at(0.0);
        assert_eq!(StagePlan::climb(Rate::MAX, &policy).rate, policy.max_rate);
        assert_eq!(StagePlan::climb(Rate::MIN, &policy).rate, policy.configured.min_rate);
    }

    #[test]
    fn the_default_probe_climbs_five_stages_and_stays_for_two_windows() {
        assert_eq!(estimate(&Policy::default(), &Plan::default()), (10 + 20 + 40 + 80 + 100 + 1200, secs(170.0)));
    }
}
