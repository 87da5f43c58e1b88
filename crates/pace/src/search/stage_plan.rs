//! One stage of a staircase: a rate, and for how long.

use std::time::Duration;

use schema::working;

use super::adaptive::{STAGE_ANSWERS, SUMMIT};
use super::curve::ArrivalCurve;
use crate::effective_policy::EffectivePolicy;
use crate::moment::scale;
use crate::saturated_run::SaturatedRun;
use crate::{Moment, Plan, Policy, Rate};

#[derive(Clone, Copy, Debug)]
pub(super) struct StagePlan {
    pub rate: Rate,
    /// In answers.
    pub length: u32,
}

/// The stage under way.
#[derive(Clone, Copy, Debug)]
pub(super) struct CurrentStage {
    pub step: StagePlan,
    pub since: Moment,
    pub progress: SaturatedRun,
}

impl StagePlan {
    /// At least `span` long, and at least `answers`.
    pub fn new(rate: Rate, span: Duration, answers: u32, terms: &EffectivePolicy) -> Self {
        Self::at(rate.max(terms.configured.min_rate).min(terms.max_rate), span, answers)
    }

    pub fn climb(rate: Rate, terms: &EffectivePolicy) -> Self {
        let rate = terms.announced.map_or(rate, |limit| rate.min(limit.max(terms.configured.start_rate)));
        Self::new(rate, terms.configured.window / CLIMBS_PER_WINDOW, CLIMB_ANSWERS, terms)
    }

    pub fn rest(rate: Rate, span: Duration, terms: &EffectivePolicy) -> Self {
        Self::new(rate, span, REST_ANSWERS, terms)
    }

    pub fn span(self) -> Duration {
        self.rate.interval().saturating_mul(self.length)
    }

    pub fn save(&self) -> working::Step {
        working::Step { rate: self.rate.get(), length: self.length }
    }

    pub fn restore(stored: &working::Step) -> Self {
        Self { rate: stored.rate.into(), length: stored.length }
    }

    fn at(rate: Rate, span: Duration, answers: u32) -> Self {
        Self { rate, length: SaturatedRun::length(rate, span, answers) }
    }
}

impl CurrentStage {
    pub fn new(step: StagePlan, now: Moment) -> Self {
        Self { step, since: now, progress: SaturatedRun::default() }
    }

    /// For how long the stage had been under load at `moment`. Slow answers can load it without ever filling it.
    pub fn busy_for(&self, moment: Moment, trace: &ArrivalCurve, terms: &EffectivePolicy) -> Duration {
        let filled = self.step.rate.interval().saturating_mul(self.progress.answers().saturating_add(1));
        let lasted = moment.since(self.since).min(terms.configured.window.saturating_mul(10));
        if trace.rate(moment, lasted) >= self.step.rate.times(0.4) { lasted.max(filled) } else { filled }
    }
}

/// The requests and the time that a probe takes if the site never pushes back. Pushback adds its holds and some
/// slower stages.
pub fn estimate(policy: &Policy, plan: &Plan) -> (u32, Duration) {
    let top = policy.top_rate();
    let steps: Vec<StagePlan> = if plan.stages.is_empty() {
        let doubled = |&rate: &Rate| (rate < top).then(|| rate.times(2.0).min(top));
        std::iter::successors(Some(policy.start_rate.min(top)), doubled)
            .map(|rate| StagePlan::at(rate, policy.window / CLIMBS_PER_WINDOW, CLIMB_ANSWERS))
            .chain([StagePlan::at(top, scale(policy.window, SUMMIT), STAGE_ANSWERS)])
            .collect()
    } else {
        let length = plan.requests_per_stage.max(1);
        plan.stages.iter().filter(|&&rate| rate <= top).map(|&rate| StagePlan { rate, length }).collect()
    };
    steps.iter().fold((0, Duration::ZERO), |(requests, time), step| {
        (requests.saturating_add(step.length), time.saturating_add(step.span()))
    })
}

const CLIMBS_PER_WINDOW: u32 = 6;
const CLIMB_ANSWERS: u32 = 10;
const REST_ANSWERS: u32 = 3;
