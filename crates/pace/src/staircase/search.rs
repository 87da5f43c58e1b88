//! curtsy's own method: climb until the site objects, rest, confirm a candidate, and creep up from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Next, Step, Trip};
use crate::dice::scale;
use crate::knee::{Basis, Knee};
use crate::stretch::Stretch;
use crate::terms::Terms;
use crate::trace::Trace;
use crate::{Moment, Phase, Plan, Policy, Rate};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Search {
    state: State,
    /// The rate of the last clean stage, rests aside.
    clean: Option<Rate>,
    last_trip: Option<Trip>,
    /// How many requests the site let through before it first objected. No limiter can hide more than that, so
    /// stages of this length outlast its memory, whatever the configured window.
    allowance: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Climb {
        from: Rate,
        took: Duration,
    },
    Rest {
        candidate: Rate,
        last: bool,
        if_windowed: Option<Windowed>,
    },
    /// If `last`, the candidate is the knee once it passes.
    Confirm {
        last: bool,
    },
    Creep {
        stages: u32,
    },
}

/// How to go on after the climb if the site turns out to count over a window, and not to refill steadily.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Windowed {
    candidate: Rate,
    /// A window frees its slots as they were taken, so at first only as fast as the climb began.
    rest: Step,
}

impl Search {
    pub fn start(from: Rate, terms: &Terms) -> (Self, Step) {
        let state = State::Climb { from, took: Duration::ZERO };
        let mut search = Self { state, clean: None, last_trip: None, allowance: 0 };
        let step = search.climb(from, terms);
        (search, step)
    }

    pub fn start_over(&mut self, terms: &Terms) -> Step {
        let from = self.last_trip.map(|trip| trip.rate.times(0.5)).or(self.clean).unwrap_or(terms.policy.start_rate);
        let step;
        (*self, step) = Self::start(from, terms);
        step
    }

    pub fn phase(&self) -> Phase {
        match self.state {
            State::Climb { .. } => Phase::Climb,
            State::Rest { .. } => Phase::Rest,
            State::Confirm { .. } => Phase::Confirm,
            State::Creep { .. } => Phase::Creep,
        }
    }

    pub fn pass(&mut self, step: Step, terms: &Terms) -> Next {
        let at_top = step.rate >= terms.top;
        if !matches!(self.state, State::Rest { .. }) {
            self.clean = Some(step.rate);
        }
        Next::Step(match self.state {
            State::Climb { from, took } => {
                self.state = State::Climb { from, took: took.saturating_add(step.span()) };
                if at_top { self.confirm(terms.top, false, terms) } else { self.climb(step.rate.times(2.0), terms) }
            }
            State::Rest { candidate, last, .. } => self.confirm(candidate, last, terms),
            State::Confirm { last: true } => return self.finish(step.rate, Basis::Pushback, terms),
            State::Confirm { .. } | State::Creep { .. } if at_top => return self.finish(terms.top, Basis::Top, terms),
            State::Confirm { .. } => self.creep(step.rate, 0, terms),
            State::Creep { .. } if self.last_trip.is_some_and(|trip| step.rate > trip.rate) => {
                // Clean above the rate that failed, so that was no limit.
                let next;
                (*self, next) = Self::start(step.rate.times(1.5), terms);
                self.clean = Some(step.rate);
                next
            }
            State::Creep { stages } => self.creep(step.rate, stages + 1, terms),
        })
    }

    pub fn fail(&mut self, trip: Trip, step: Step, progress: Stretch, trace: &Trace, terms: &Terms) -> Next {
        let Some(earlier) = self.last_trip else {
            return Next::Step(self.end_climb(trip, step, progress, trace, terms));
        };
        let floor = trace.refill(earlier.sent, trip.sent, trip.rate);
        if let State::Rest { .. } = self.state {
            let step = self.stayed_shut(step, terms);
            let since = trace.rate(trip.sent, trip.sent.since(earlier.sent));
            let rate = step.rate.min(trip.rate.times(0.5)).min(since.times(0.8));
            self.last_trip = Some(Trip { sent: trip.sent, ..earlier });
            if let State::Rest { candidate, .. } = &mut self.state {
                *candidate = candidate.times(0.9);
            }
            return Next::Step(Step::new(rate, step.span().min(terms.policy.window), REST_ANSWERS, terms));
        }
        self.last_trip = Some(trip);
        Next::Step(match self.state {
            State::Creep { .. } => {
                let hope = trace.rate(trip.sent, step.span()).min(trip.rate);
                if hope <= floor.times(AGREEMENT) {
                    return self.finish(between(hope, floor).min(hope), Basis::Pushback, terms);
                }
                self.rest(hope.times(0.92), true, None, terms)
            }
            _ if trip.rate <= terms.policy.min_rate => return self.finish(trip.rate, Basis::Pushback, terms),
            State::Confirm { last } => self.rest(floor.min(trip.rate.times(0.85)), last, None, terms),
            _ => self.rest(floor.min(trip.rate.times(0.85)), false, None, terms),
        })
    }

    pub fn stayed_shut(&mut self, step: Step, _: &Terms) -> Step {
        let State::Rest { last, if_windowed: Some(Windowed { candidate, rest }), .. } = self.state else { return step };
        self.state = State::Rest { candidate, last, if_windowed: None };
        rest
    }

    pub fn best_so_far(&self, now: Moment) -> Option<Knee> {
        let (rate, basis) = match (self.state, self.last_trip) {
            (_, None) => (self.clean?, Basis::Stopped),
            (State::Rest { candidate, if_windowed, .. }, _) => {
                (if_windowed.map_or(candidate, |windowed| windowed.candidate).min(self.clean?), Basis::Pushback)
            }
            (_, Some(trip)) => (self.clean?.min(trip.rate.times(0.85)), Basis::Pushback),
        };
        Some(Knee { rate, basis, measured_at: now, allowance: self.allowance })
    }

    fn end_climb(&mut self, trip: Trip, step: Step, progress: Stretch, trace: &Trace, terms: &Terms) -> Step {
        let window = terms.policy.window;
        let (from, took) = match self.state {
            State::Climb { from, took } => (from, took),
            _ => (step.rate, window),
        };
        let took = took.saturating_add(step.rate.interval().saturating_mul(progress.answers() + 1));
        let span = scale(took, 1.25).max(window);
        self.allowance = (trace.accepted(trip.sent, span).round() as u32).max(1);
        self.last_trip = Some(trip);

        let per_window = trace.rate(trip.sent, took.max(window)).min(trip.rate).times(0.9);
        let rest = Step::new(per_window.times(0.5).min(from.times(0.8)), took.min(window), REST_ANSWERS, terms);
        let steady = trip.rate.times(if self.clean.is_some() { 0.5 } else { 0.25 }).max(per_window);
        self.rest(steady, false, Some(Windowed { candidate: per_window, rest }), terms)
    }

    fn climb(&mut self, rate: Rate, terms: &Terms) -> Step {
        let rate = terms.announced.map_or(rate, |limit| rate.min(limit.max(terms.policy.start_rate)));
        Step::new(rate, terms.policy.window / 6, CLIMB_ANSWERS, terms)
    }

    fn rest(&mut self, candidate: Rate, last: bool, if_windowed: Option<Windowed>, terms: &Terms) -> Step {
        self.state = State::Rest { candidate, last, if_windowed };
        Step::new(candidate.times(0.5), terms.policy.window / 2, REST_ANSWERS, terms)
    }

    fn confirm(&mut self, rate: Rate, last: bool, terms: &Terms) -> Step {
        self.state = State::Confirm { last };
        let answers = self.allowance.saturating_mul(2).max(STAGE_ANSWERS);
        Step::new(rate, terms.policy.window.saturating_mul(2), answers, terms)
    }

    fn creep(&mut self, from: Rate, stages: u32, terms: &Terms) -> Step {
        self.state = State::Creep { stages };
        Step::new(from.times(CREEP), terms.policy.window, self.allowance.max(STAGE_ANSWERS), terms)
    }

    fn finish(&self, rate: Rate, basis: Basis, terms: &Terms) -> Next {
        Next::Finish(Some(Knee { rate, basis, measured_at: terms.now, allowance: self.allowance }))
    }
}

impl Step {
    /// At least `span` long, and at least `answers`.
    fn new(rate: Rate, span: Duration, answers: u32, terms: &Terms) -> Self {
        let rate = rate.max(terms.policy.min_rate).min(terms.top);
        Self { rate, length: Stretch::length(rate, span, answers) }
    }

    fn span(self) -> Duration {
        self.rate.interval().saturating_mul(self.length)
    }
}

fn between(a: Rate, b: Rate) -> Rate {
    Rate::per_second((a.get() * b.get()).sqrt())
}

/// The requests and the time that a probe takes if the site never pushes back. Pushback adds its holds and some
/// slower stages.
pub fn estimate(policy: &Policy, plan: &Plan) -> (u32, Duration) {
    let top = policy.max_total_rate.map_or(policy.max_rate, |total| total.min(policy.max_rate));
    let steps: Vec<Step> = if plan.stages.is_empty() {
        let step = |rate, span, answers| Step { rate, length: Stretch::length(rate, span, answers) };
        let doubled = |&rate: &Rate| (rate < top).then(|| rate.times(2.0).min(top));
        std::iter::successors(Some(policy.start_rate.min(top)), doubled)
            .map(|rate| step(rate, policy.window / 6, CLIMB_ANSWERS))
            .chain([step(top, policy.window.saturating_mul(2), STAGE_ANSWERS)])
            .collect()
    } else {
        let length = plan.requests_per_stage.max(1);
        plan.stages.iter().filter(|&&rate| rate <= top).map(|&rate| Step { rate, length }).collect()
    };
    steps.iter().fold((0, Duration::ZERO), |(requests, time), step| {
        (requests.saturating_add(step.length), time.saturating_add(step.span()))
    })
}

const CLIMB_ANSWERS: u32 = 10;
const REST_ANSWERS: u32 = 3;
const STAGE_ANSWERS: u32 = 20;
const CREEP: f64 = 1.15;
/// Estimates this close leave their geometric mean within 12% of either.
const AGREEMENT: f64 = 1.25;
