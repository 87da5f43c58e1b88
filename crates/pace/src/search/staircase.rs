//! One search, from its first stage to its record.

use std::time::Duration;

use schema::working;

use super::adaptive::AdaptiveSearch;
use super::curve::{ArrivalCurve, Refusal};
use super::estimate::LimiterState;
use super::stage_plan::{CurrentStage, Next, Plan, StagePlan};
use super::tally::Tally;
use super::textbook::Textbook;
use crate::answer::Answer;
use crate::detect::Cycle;
use crate::effective_policy::EffectivePolicy;
use crate::knee::{Basis, Knee};
use crate::tuning::TUNING;
use crate::{
    ClockOffset, ExitId, Moment, Phase, Rate, Remaining, RequestKind, Signal, Stage, StageResult, StaircaseView,
    Trigger,
};

/// Runs the stages that a method chooses, and keeps their record.
#[derive(Clone, Debug)]
pub(crate) struct Staircase {
    trigger: Trigger,
    started_at: Moment,
    method: Method,
    stage: CurrentStage,
    tally: Tally,
    curve: ArrivalCurve,
    done: Vec<Stage>,
    /// Our own probe requests that a cache has answered since the last request that the site counted.
    probe_hits: u8,
}

#[derive(Clone, Debug)]
enum Method {
    Adaptive(AdaptiveSearch),
    Textbook(Textbook),
}

/// How a staircase begins.
#[derive(Clone, Debug)]
pub(crate) enum Start {
    Climb {
        trigger: Trigger,
        from: Rate,
    },
    /// Skips the climb. A whole `cycle` of a long window, spent at the rate that was `refused`, gives the candidate.
    AfterLongWindow {
        cycle: Cycle,
        refused: Rate,
    },
    /// With its first stage. See [`Start::textbook`].
    Textbook(Textbook, StagePlan),
}

/// How a staircase goes on after an interruption. Its record stays.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Restart {
    /// The last refusal was not about the rate. Climbs again from below the rate that it interrupted.
    FalseAlarm(LimiterState),
    /// Pushback that the search did not see has lowered the rate. Climbs again from there.
    From(Rate),
    /// It goes on at another exit, whose limiter has seen none of it.
    OtherExit,
    /// Begins the current stage again.
    Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    SameStage,
    NewStage,
    Finished(Option<Knee>),
}

impl Start {
    /// Tries exactly the stages of `plan`, bar those over `max_rate`. `None` if that leaves none.
    pub fn textbook(plan: &Plan, max_rate: Rate) -> Option<Self> {
        let (textbook, first) = Textbook::start(&plan.stages, plan.requests_per_stage, max_rate)?;
        Some(Self::Textbook(textbook, first))
    }
}

impl Staircase {
    pub fn new(start: Start, policy: &EffectivePolicy) -> Self {
        let (trigger, method, first) = match start {
            Start::Climb { trigger, from } => {
                let limiter = if trigger == Trigger::Failures { LimiterState::Drained } else { LimiterState::Rested };
                let (search, first) = AdaptiveSearch::climbing(from, limiter, policy);
                (trigger, Method::Adaptive(search), first)
            }
            Start::AfterLongWindow { cycle, refused } => {
                let (search, first) = AdaptiveSearch::confirming(cycle, refused, policy);
                (Trigger::Failures, Method::Adaptive(search), first)
            }
            Start::Textbook(textbook, first) => (Trigger::Manual, Method::Textbook(textbook), first),
        };
        Self {
            trigger,
            started_at: policy.now,
            method,
            stage: CurrentStage::new(first, policy.now),
            tally: Tally::default(),
            curve: ArrivalCurve::default(),
            done: Vec::new(),
            probe_hits: 0,
        }
    }

    pub fn rate(&self) -> Rate {
        self.stage.plan.rate
    }

    pub fn trigger(&self) -> Trigger {
        self.trigger
    }

    pub fn started_at(&self) -> Moment {
        self.started_at
    }

    pub fn phase(&self) -> Phase {
        match &self.method {
            Method::Adaptive(search) => search.phase(),
            Method::Textbook(_) => Phase::Climb,
        }
    }

    pub fn is_textbook(&self) -> bool {
        matches!(self.method, Method::Textbook(_))
    }

    /// Whether it has climbed to a limit that the site announced, and so goes no further.
    pub fn is_parked(&self, announced: Option<Rate>) -> bool {
        !self.is_textbook() && announced.is_some_and(|limit| self.rate() >= limit)
    }

    /// Whether the site has refused one of its stages, or the rate before it.
    pub fn has_met_pushback(&self) -> bool {
        self.trigger == Trigger::Failures || self.has_failed_a_stage()
    }

    pub fn has_failed_a_stage(&self) -> bool {
        self.done.iter().any(|stage| stage.verdict == Some(StageResult::Fail))
    }

    /// Whether someone is waiting for a probe whose first few requests have all been refused, or whose URL is cached.
    pub fn should_give_up(&self) -> bool {
        let is_refused = self.curve.is_empty() && self.tally.requests() >= TUNING.probe_give_up_requests;
        self.trigger == Trigger::Manual && (is_refused || self.probe_hits >= TUNING.probe_give_up_hits)
    }

    /// Adds any answer to the stage's row in the record.
    pub fn tally(&mut self, answer: &Answer) {
        self.tally.add(answer);
    }

    /// Demand was kept from using `span` of the stage's slots.
    pub fn on_slots_lost(&mut self, span: Duration) {
        self.stage.lose(span);
    }

    /// A cache hit brings the stage no nearer its end, but a gap in demand before it still counts.
    pub fn on_cache_hit(&mut self, answer: &Answer) {
        self.stage.progress.set_back(answer.unused_slots, self.stage.plan.length);
        if answer.kind == RequestKind::Probe {
            self.probe_hits = self.probe_hits.saturating_add(1);
        }
    }

    pub fn on_clean(&mut self, answer: &Answer, policy: &EffectivePolicy) -> Progress {
        self.probe_hits = 0;
        // The curve grows with the stages, because most origins never finish one and there are many origins.
        self.curve.accept(answer.sent, (CORNERS_PER_STAGE * (1 + self.done.len())).min(MAX_CORNERS));
        if let Method::Adaptive(search) = &self.method
            && let Some(knee) = search.knee_after_ban(policy.now)
        {
            return Progress::Finished(Some(knee));
        }
        let plan = self.stage.plan;
        let is_complete = match self.method {
            Method::Textbook(_) => self.tally.requests() >= plan.length,
            Method::Adaptive(_) if answer.sent < self.stage.since || self.is_parked(policy.announced) => false,
            Method::Adaptive(_) => self.stage.advance(answer.unused_slots),
        };
        if !is_complete || answer.provisional {
            return Progress::SameStage;
        }
        self.close_stage(StageResult::Ok);
        let next = match &mut self.method {
            Method::Adaptive(search) => search.on_stage_passed(plan, self.stage.reached(), policy),
            Method::Textbook(textbook) => textbook.on_stage_passed(&self.stage, policy.now),
        };
        self.proceed(next, policy.now)
    }

    pub fn on_refusal(&mut self, refusal: Refusal, signal: Signal, policy: &EffectivePolicy) -> Progress {
        self.tally.note_signal(signal);
        self.close_stage(StageResult::Fail);
        let next = match &mut self.method {
            Method::Adaptive(search) => search.on_refusal(refusal, &self.stage, &self.curve, policy),
            Method::Textbook(textbook) => textbook.on_refusal(refusal, policy.now),
        };
        self.proceed(next, policy.now)
    }

    /// The site stays closed for at least `span` after the last refusal, which says what kind of limiter it has.
    pub fn on_closed_for(&mut self, span: Duration, policy: &EffectivePolicy) {
        if let Method::Adaptive(search) = &mut self.method {
            self.stage.plan = search.on_closed_for(self.stage.plan, span, policy);
        }
    }

    /// The textbook method keeps to its given rates: at most it begins a stage again.
    pub fn restart(&mut self, restart: Restart, policy: &EffectivePolicy) {
        let plan = match (&mut self.method, restart) {
            (Method::Adaptive(search), Restart::FalseAlarm(limiter)) => {
                let interrupted = search.refused_rate().unwrap_or(self.stage.plan.rate);
                search.climb_again(interrupted.times(TUNING.restart_share), limiter, policy)
            }
            (Method::Adaptive(search), Restart::From(rate)) => search.climb_again(rate, LimiterState::Drained, policy),
            // The count up to the first refusal gives the candidate, so it must be of one limiter.
            (Method::Adaptive(search), Restart::OtherExit) if search.refused_rate().is_none() => {
                self.curve = ArrivalCurve::default();
                search.climb_again(self.stage.plan.rate, LimiterState::Rested, policy)
            }
            (Method::Textbook(_), Restart::FalseAlarm(_)) => return,
            (Method::Textbook(_), Restart::From(_)) | (_, Restart::OtherExit | Restart::Stage) => self.stage.plan,
        };
        self.tally = Tally::default();
        self.stage = CurrentStage::new(plan, policy.now);
    }

    /// Closes the stage under way, and returns the best knee that the stages done can give.
    pub fn stop(&mut self, now: Moment) -> Option<Knee> {
        if self.tally.requests() > 0 {
            self.close_stage(if self.curve.is_empty() { StageResult::Fail } else { StageResult::Skipped });
        }
        match &self.method {
            Method::Adaptive(search) => {
                // The search forgets its refusals when it climbs again. The record does not.
                let failed = self.done.iter().rfind(|stage| stage.verdict == Some(StageResult::Fail));
                search.best_so_far(failed.map(|stage| stage.rate), now)
            }
            Method::Textbook(textbook) => textbook.knee(Basis::Stopped, now),
        }
    }

    /// The record so far, with the stage under way.
    pub fn view(&self, exit: Option<ExitId>, policy: &EffectivePolicy) -> StaircaseView {
        let mut stages = self.done.clone();
        stages.push(self.tally.to_stage(self.phase(), self.rate(), None));
        let Self { trigger, started_at, .. } = *self;
        let remaining = Some(self.remaining(policy));
        StaircaseView { exit, trigger, started_at, running: true, knee: None, lower_bound: false, stages, remaining }
    }

    /// Lets a copy of the method pass each stage, until it finishes or reaches the rate that was refused.
    fn remaining(&self, policy: &EffectivePolicy) -> Remaining {
        let (mut method, mut plan) = (self.method.clone(), self.stage.plan);
        let mut done = if self.is_textbook() { self.tally.requests() } else { self.stage.progress.answers() };
        let mut remaining = Remaining::default();
        for _ in 0..MAX_STAGES {
            let rest = StagePlan { length: plan.length.saturating_sub(done), ..plan };
            remaining.requests = remaining.requests.saturating_add(rest.length);
            remaining.time = remaining.time.saturating_add(rest.span());
            let (next, refused) = match &mut method {
                Method::Adaptive(search) => (search.on_stage_passed(plan, plan.rate, policy), search.refused_rate()),
                Method::Textbook(textbook) => {
                    (textbook.on_stage_passed(&CurrentStage::new(plan, policy.now), policy.now + plan.span()), None)
                }
            };
            match next {
                Next::Stage(next) if refused.is_none_or(|refused| next.rate < refused) => plan = next,
                _ => break,
            }
            done = 0;
        }
        remaining
    }

    /// The final record.
    pub fn into_view(self, exit: Option<ExitId>, knee: Option<Knee>) -> StaircaseView {
        let Self { trigger, started_at, method, done: mut stages, .. } = self;
        if let Method::Textbook(textbook) = method {
            for &rate in textbook.untried() {
                stages.push(Tally::default().to_stage(Phase::Climb, rate, Some(StageResult::Skipped)));
            }
        }
        let lower_bound = knee.is_some_and(|knee| knee.is_lower_bound());
        let knee = knee.map(|knee| knee.rate);
        StaircaseView { exit, trigger, started_at, running: false, knee, lower_bound, stages, remaining: None }
    }

    pub fn save(&self, clock: ClockOffset) -> working::Staircase {
        working::Staircase {
            trigger: self.trigger.name().to_owned(),
            started_at: clock.time(self.started_at),
            method: match &self.method {
                Method::Adaptive(search) => working::Method::Search(search.save(clock)),
                Method::Textbook(textbook) => textbook.save(),
            },
            stage: self.stage.save(clock),
            tally: self.tally.save(),
            trace: self.curve.save(clock),
            done: self.done.iter().map(Stage::save).collect(),
        }
    }

    /// `None` if its trigger is unknown to this release.
    pub fn restore(stored: &working::Staircase, clock: ClockOffset) -> Option<Self> {
        Some(Self {
            trigger: stored.trigger.parse().ok()?,
            started_at: clock.moment(stored.started_at),
            method: match &stored.method {
                working::Method::Search(search) => Method::Adaptive(AdaptiveSearch::restore(search, clock)),
                working::Method::Textbook { untried, clean, top } => {
                    Method::Textbook(Textbook::restore(untried, clean, *top))
                }
            },
            stage: CurrentStage::restore(&stored.stage, clock),
            tally: Tally::restore(&stored.tally),
            curve: ArrivalCurve::restore(&stored.trace, clock),
            done: stored.done.iter().filter_map(Stage::restore).collect(),
            probe_hits: 0,
        })
    }

    fn close_stage(&mut self, verdict: StageResult) {
        if self.done.len() >= MAX_STAGES {
            self.done.remove(0);
        }
        let tally = std::mem::take(&mut self.tally);
        self.done.push(tally.to_stage(self.phase(), self.rate(), Some(verdict)));
    }

    fn proceed(&mut self, next: Next, now: Moment) -> Progress {
        match next {
            Next::Finish(knee) => Progress::Finished(knee),
            Next::Stage(plan) => {
                self.stage = CurrentStage::new(plan, now);
                Progress::NewStage
            }
        }
    }
}

pub(crate) const MAX_STAGES: usize = 64;
const CORNERS_PER_STAGE: usize = 4;
const MAX_CORNERS: usize = 48;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, clean_at, policy_at, rate};

    fn climbing_from(per_second: f64) -> Staircase {
        Staircase::new(Start::Climb { trigger: Trigger::First, from: rate(per_second) }, &policy_at(0.0))
    }

    /// How many clean answers like `answer` end the stage, if a hundred do.
    fn answers_to_pass(staircase: &mut Staircase, answer: Answer, policy: &EffectivePolicy) -> Option<u32> {
        (1..=100).find(|_| staircase.on_clean(&answer, policy) == Progress::NewStage)
    }

    #[test]
    fn a_stage_counts_only_requests_sent_during_it() {
        let mut staircase = climbing_from(1.0);
        assert_eq!(answers_to_pass(&mut staircase, clean_at(5.0), &policy_at(10.0)), Some(10));
        assert_eq!(answers_to_pass(&mut staircase, clean_at(9.0), &policy_at(11.0)), None);
        assert_eq!(answers_to_pass(&mut staircase, clean_at(10.0), &policy_at(20.0)), Some(20));
    }

    #[test]
    fn a_staircase_stays_at_an_announced_limit() {
        let policy = EffectivePolicy { announced: Some(rate(1.5)), ..policy_at(0.0) };
        let mut staircase = climbing_from(1.0);
        assert_eq!(answers_to_pass(&mut staircase, clean_at(0.0), &policy), Some(10));
        assert_eq!(answers_to_pass(&mut staircase, clean_at(0.0), &policy), None);
        assert_eq!(staircase.rate(), rate(1.5));
    }

    #[test]
    fn a_false_alarm_climbs_again_from_half_the_refused_rate_and_keeps_the_record() {
        let mut staircase = climbing_from(8.0);
        staircase.on_refusal(
            Refusal { sent: at(1.0), rate: rate(8.0), opens_at: None },
            Signal::Latency,
            &policy_at(1.0),
        );
        staircase.restart(Restart::FalseAlarm(LimiterState::Rested), &policy_at(2.0));
        assert_eq!((staircase.phase(), staircase.rate()), (Phase::Climb, rate(4.0)));
        let first = &staircase.view(None, &policy_at(2.0)).stages[0];
        assert_eq!((first.verdict, first.failed_by), (Some(StageResult::Fail), Some(Signal::Latency)));
    }

    #[test]
    fn what_remains_falls_by_one_with_each_clean_answer_also_after_a_refusal() {
        let policy = EffectivePolicy { max_rate: rate(10.0), ..policy_at(0.0) };
        let (mut staircase, mut refused) = (climbing_from(1.0), climbing_from(8.0));
        refused.on_refusal(Refusal { sent: at(0.0), rate: rate(8.0), opens_at: None }, Signal::Reset, &policy);
        let Remaining { requests, time } = staircase.remaining(&policy);
        assert_eq!((requests, time), crate::estimate(policy.configured, &Plan::default()));
        for staircase in [&mut staircase, &mut refused] {
            let all = staircase.remaining(&policy).requests;
            assert!(all > 100);
            for left in (1..=all).rev() {
                assert_eq!(staircase.remaining(&policy).requests, left);
                staircase.on_clean(&clean_at(0.0), &policy);
            }
        }
        assert!(refused.rate() >= rate(8.0));
    }

    #[test]
    fn stopping_gives_the_last_clean_rate_as_a_lower_bound() {
        let mut staircase = climbing_from(1.0);
        assert_eq!(staircase.clone().stop(at(0.0)), None);
        answers_to_pass(&mut staircase, clean_at(0.0), &policy_at(0.0));
        let knee = staircase.stop(at(0.0)).unwrap();
        assert_eq!((knee.rate, knee.basis), (rate(1.0), Basis::Stopped));
    }
}
