//! The search for the knee. It rides on whatever requests pass, and only sets their rate.

mod adaptive;
mod curve;
mod stage_plan;
mod textbook;

use std::time::Duration;

use crate::ClockOffset;
use crate::detect::Cycle;
use crate::effective_policy::EffectivePolicy;
use crate::knee::{Basis, Knee};
use crate::saturated_run::SaturatedRun;
use crate::stage::Tally;
use crate::{ExitId, Moment, Phase, Rate, Report, Stage, StaircaseView, Ticket, Trigger, Verdict};
use adaptive::Search;
use curve::ArrivalCurve;
pub(crate) use curve::Refusal;
use schema::working;
use stage_plan::{CurrentStage, StagePlan};
use textbook::Textbook;

pub use stage_plan::estimate;

/// Runs the stages that a method chooses, and keeps their record.
#[derive(Clone, Debug)]
pub(crate) struct Staircase {
    trigger: Trigger,
    started_at: Moment,
    method: Method,
    stage: CurrentStage,
    tally: Tally,
    trace: ArrivalCurve,
    done: Vec<Stage>,
}

#[derive(Clone, Debug)]
enum Method {
    Search(Search),
    Textbook(Textbook),
}

/// What a method wants after a stage.
enum Next {
    Stage(StagePlan),
    Finish(Option<Knee>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    SameStage,
    NewStage,
    Finished(Option<Knee>),
}

impl Staircase {
    pub fn search(trigger: Trigger, from: Rate, terms: &EffectivePolicy) -> Self {
        let (search, step) = Search::start(from, trigger == Trigger::Failures, terms);
        Self::new(trigger, Method::Search(search), step, terms.now)
    }

    /// For a limit that only showed over a whole `turn` of a long window, spent at the rate that `failed`.
    pub fn after(turn: Cycle, failed: Rate, terms: &EffectivePolicy) -> Self {
        let (search, step) = Search::start_after(turn, failed, terms);
        Self::new(Trigger::Failures, Method::Search(search), step, terms.now)
    }

    /// Tries exactly these `rates`, bar those over `top`. `None` if that leaves none.
    pub fn textbook(rates: &[Rate], requests: u32, top: Rate, now: Moment) -> Option<Self> {
        let (textbook, step) = Textbook::start(rates, requests, top)?;
        Some(Self::new(Trigger::Manual, Method::Textbook(textbook), step, now))
    }

    pub fn save(&self, clock: ClockOffset) -> working::Staircase {
        let CurrentStage { step, since, progress } = self.stage;
        working::Staircase {
            trigger: self.trigger.name().to_owned(),
            started_at: clock.time(self.started_at),
            method: match &self.method {
                Method::Search(search) => working::Method::Search(search.save(clock)),
                Method::Textbook(textbook) => textbook.save(),
            },
            stage: working::CurrentStage { step: step.save(), since: clock.time(since), progress: progress.answers() },
            tally: self.tally.save(),
            trace: self.trace.save(clock),
            done: self.done.iter().map(Stage::save).collect(),
        }
    }

    /// `None` if its trigger is unknown to this release.
    pub fn restore(stored: &working::Staircase, clock: ClockOffset) -> Option<Self> {
        let working::CurrentStage { step, since, progress } = stored.stage;
        Some(Self {
            trigger: stored.trigger.parse().ok()?,
            started_at: clock.moment(stored.started_at),
            method: match &stored.method {
                working::Method::Search(search) => Method::Search(Search::restore(search, clock)),
                working::Method::Textbook { untried, clean, top } => {
                    Method::Textbook(Textbook::restore(untried, clean, *top))
                }
            },
            stage: CurrentStage {
                step: StagePlan::restore(&step),
                since: clock.moment(since),
                progress: SaturatedRun::of(progress),
            },
            tally: Tally::restore(&stored.tally),
            trace: ArrivalCurve::restore(&stored.trace, clock),
            done: stored.done.iter().filter_map(Stage::restore).collect(),
        })
    }

    fn new(trigger: Trigger, method: Method, step: StagePlan, now: Moment) -> Self {
        let (tally, trace, done) = Default::default();
        Self { trigger, started_at: now, method, stage: CurrentStage::new(step, now), tally, trace, done }
    }

    pub fn rate(&self) -> Rate {
        self.stage.step.rate
    }

    pub fn trigger(&self) -> Trigger {
        self.trigger
    }

    pub fn phase(&self) -> Phase {
        match &self.method {
            Method::Search(search) => search.phase(),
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

    /// Whether the site has refused one of its stages.
    pub fn has_met_pushback(&self) -> bool {
        self.trigger == Trigger::Failures || self.done.iter().any(|stage| stage.verdict == Some(Verdict::Fail))
    }

    pub fn tally(&mut self, report: &Report) {
        self.tally.add(report);
    }

    /// Whether someone is waiting for a probe whose first few requests have all been refused.
    pub fn is_in_vain(&self) -> bool {
        self.trigger == Trigger::Manual && self.trace.is_empty() && self.tally.requests() >= 3
    }

    /// Counts an accepted request that does not bring the stage nearer its end.
    pub fn note(&mut self, ticket: &Ticket) {
        // Most origins never finish a stage, and there are many of them.
        self.trace.accept(ticket.sent, (4 + 4 * self.done.len()).min(MAX_CORNERS));
    }

    pub fn accept(&mut self, ticket: &Ticket, terms: &EffectivePolicy) -> Progress {
        self.note(ticket);
        let complete = match self.method {
            Method::Textbook(_) => self.tally.requests() >= self.stage.step.length,
            Method::Search(_) if ticket.sent < self.stage.since || self.is_parked(terms.announced) => false,
            Method::Search(_) => self.stage.progress.advance(ticket.unused_slots, self.stage.step.length),
        };
        if !complete {
            return Progress::SameStage;
        }
        self.close_stage(Verdict::Ok);
        let next = match &mut self.method {
            Method::Search(search) => search.pass(self.stage.step, terms),
            Method::Textbook(textbook) => textbook.pass(self.stage.step, terms.now.since(self.stage.since), terms.now),
        };
        self.follow(next, terms)
    }

    pub fn trip(&mut self, trip: Refusal, terms: &EffectivePolicy) -> Progress {
        self.close_stage(Verdict::Fail);
        let next = match &mut self.method {
            Method::Search(search) => search.fail(trip, &self.stage, &self.trace, terms),
            Method::Textbook(textbook) => textbook.fail(trip, terms.now),
        };
        self.follow(next, terms)
    }

    /// The site stayed shut for a while after the last trip, which says what kind of limiter it has.
    pub fn stayed_shut(&mut self, span: Duration) {
        if let Method::Search(search) = &mut self.method {
            self.stage.step = search.stayed_shut(self.stage.step, span);
        }
    }

    /// Climbs again, because what interrupted the search was not the rate. The limiter may be `spent` all the same.
    pub fn start_over(&mut self, spent: bool, terms: &EffectivePolicy) {
        if let Method::Search(search) = &mut self.method {
            let step = search.start_over(self.stage.step, spent, terms);
            self.tally = Tally::default();
            self.follow(Next::Stage(step), terms);
        }
    }

    /// Begins the stage afresh after a break, or the whole search if the rate was `cut_to` less meanwhile.
    pub fn resume(&mut self, cut_to: Option<Rate>, terms: &EffectivePolicy) {
        let step = match (&mut self.method, cut_to) {
            (Method::Search(search), Some(rate)) => search.restart(rate, true, terms),
            _ => self.stage.step,
        };
        self.tally = Tally::default();
        self.follow(Next::Stage(step), terms);
    }

    /// The best that can be said from the stages done.
    pub fn stop(&mut self, now: Moment) -> Option<Knee> {
        if self.tally.requests() > 0 {
            self.close_stage(if self.trace.is_empty() { Verdict::Fail } else { Verdict::Skipped });
        }
        match &self.method {
            Method::Search(search) => {
                // The search forgets its trips when it starts over. The record does not.
                let failed = self.done.iter().rfind(|stage| stage.verdict == Some(Verdict::Fail));
                search.best_so_far(failed.map(|stage| stage.rate), now)
            }
            Method::Textbook(textbook) => textbook.knee(Basis::Stopped, now),
        }
    }

    pub fn view(&self, exit: Option<ExitId>, running: bool) -> StaircaseView {
        let mut stages = self.done.clone();
        stages.push(self.tally.to_stage(self.phase(), self.rate(), None));
        let Self { trigger, started_at, .. } = *self;
        StaircaseView { exit, trigger, started_at, running, knee: None, lower_bound: false, stages }
    }

    pub fn into_view(self, exit: Option<ExitId>, knee: Option<Knee>) -> StaircaseView {
        let Self { trigger, started_at, method, done: mut stages, .. } = self;
        if let Method::Textbook(textbook) = method {
            let skipped = |&rate| Tally::default().to_stage(Phase::Climb, rate, Some(Verdict::Skipped));
            stages.extend(textbook.untried().iter().map(skipped));
        }
        let lower_bound = knee.is_some_and(|knee| knee.is_lower_bound());
        StaircaseView { exit, trigger, started_at, running: false, knee: knee.map(|k| k.rate), lower_bound, stages }
    }

    fn close_stage(&mut self, verdict: Verdict) {
        if self.done.len() >= MAX_STAGES {
            self.done.remove(0);
        }
        self.done.push(std::mem::take(&mut self.tally).to_stage(self.phase(), self.rate(), Some(verdict)));
    }

    fn follow(&mut self, next: Next, terms: &EffectivePolicy) -> Progress {
        match next {
            Next::Finish(knee) => Progress::Finished(knee),
            Next::Stage(step) => {
                self.stage = CurrentStage::new(step, terms.now);
                Progress::NewStage
            }
        }
    }
}

pub(crate) const MAX_STAGES: usize = 64;
const MAX_CORNERS: usize = 48;
