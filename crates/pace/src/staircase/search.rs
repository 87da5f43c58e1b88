//! curtsy's own method: climb until the site objects, rest, confirm a candidate, and creep up from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Current, Next, Step};
use crate::dice::scale;
use crate::knee::{Basis, Knee};
use crate::stretch::Stretch;
use crate::terms::Terms;
use crate::trace::{Trace, Trip};
use crate::{Moment, Phase, Plan, Policy, Rate};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Search {
    state: State,
    /// The rate of the last clean stage, rests aside.
    clean: Option<Rate>,
    /// How many requests the site lets through before it objects. No limiter can hide more than that, so stages of
    /// this length outlast its memory, whatever the configured window.
    allowance: u32,
    /// The climb began just after a refusal, so it did not show how much the site has to spare when rested.
    began_spent: bool,
    /// The longest that it stayed shut after one.
    shut_for: Duration,
}

/// Every state but the climb remembers the trip that came `after`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Climb {
        from: Rate,
        took: Duration,
    },
    /// At the highest rate allowed, with no pushback so far.
    Summit {
        from: Rate,
        took: Duration,
    },
    Rest {
        after: Trip,
        candidate: Rate,
        if_windowed: Option<Windowed>,
    },
    Confirm {
        after: Trip,
    },
    Creep {
        after: Trip,
        stages: u32,
    },
    /// Starts while the limiter has nothing to spare, so a rate that passes here is not living off a burst allowance.
    Prove {
        after: Trip,
        fallback: Rate,
    },
}

/// How to go on after the climb if the site turns out to count over a window, and not to refill steadily.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Windowed {
    candidate: Rate,
    allowance: u32,
    /// A window frees its slots as they were taken, so at first only as fast as the climb began.
    rest: Step,
}

impl Search {
    pub fn start(from: Rate, began_spent: bool, terms: &Terms) -> (Self, Step) {
        let search = Self {
            state: State::Climb { from, took: Duration::ZERO },
            clean: None,
            allowance: 0,
            began_spent,
            shut_for: Duration::ZERO,
        };
        (search, climb(from, terms))
    }

    /// Climbs again from half the rate that was interrupted.
    pub fn start_over(&mut self, step: Step, spent: bool, terms: &Terms) -> Step {
        self.restart(self.last_trip().map_or(step.rate, |trip| trip.rate).times(0.5), spent, terms)
    }

    pub fn phase(&self) -> Phase {
        match self.state {
            State::Climb { .. } => Phase::Climb,
            State::Rest { .. } => Phase::Rest,
            State::Summit { .. } | State::Confirm { .. } | State::Prove { .. } => Phase::Confirm,
            State::Creep { .. } => Phase::Creep,
        }
    }

    /// The next step after a clean stage.
    pub fn pass(&mut self, step: Step, terms: &Terms) -> Next {
        let at_top = step.rate >= terms.top;
        if self.phase() != Phase::Rest {
            self.clean = Some(step.rate);
        }
        match self.state {
            State::Climb { from, took } if at_top => {
                self.enter(State::Summit { from, took: took.saturating_add(step.span()) }, terms.top, 2.0, terms)
            }
            State::Climb { from, took } => {
                self.state = State::Climb { from, took: took.saturating_add(step.span()) };
                Next::Step(climb(step.rate.times(2.0), terms))
            }
            State::Summit { .. } => self.finish(step.rate, Basis::Top, terms),
            State::Rest { after, candidate, .. } => self.enter(State::Confirm { after }, candidate, CONFIRM, terms),
            State::Prove { after, .. } if after.rate <= step.rate.times(PROVEN) => {
                self.finish(step.rate, Basis::Pushback, terms)
            }
            _ if at_top => self.finish(terms.top, Basis::Top, terms),
            // Clean above the rate that failed, so that was no limit.
            State::Creep { after, .. } if step.rate > after.rate => {
                Next::Step(self.restart(step.rate.times(1.5), self.began_spent, terms))
            }
            State::Creep { after, stages } => {
                // The candidate has proved too low, and the rate that failed is still far off.
                let factor = if stages >= 2 && step.rate.times(2.0) < after.rate { STRIDE } else { CREEP };
                self.enter(
                    State::Creep { after, stages: stages.saturating_add(1) },
                    step.rate.times(factor),
                    1.0,
                    terms,
                )
            }
            State::Confirm { after } | State::Prove { after, .. } => {
                self.enter(State::Creep { after, stages: 1 }, step.rate.times(CREEP), 1.0, terms)
            }
        }
    }

    /// The next step after a refusal.
    pub fn fail(&mut self, trip: Trip, stage: &Current, trace: &Trace, terms: &Terms) -> Next {
        let step = stage.step;
        match self.state {
            State::Climb { from, took } | State::Summit { from, took } => {
                // Slow answers can keep a stage busy for long without ever filling it.
                let lasted = trip.sent.since(stage.since).min(terms.policy.window.saturating_mul(10));
                let busy = trace.rate(trip.sent, lasted) >= step.rate.times(0.4);
                let filled = step.rate.interval().saturating_mul(stage.progress.answers().saturating_add(1));
                self.end_climb(
                    trip,
                    from,
                    took.saturating_add(if busy { lasted.max(filled) } else { filled }),
                    trace,
                    terms,
                )
            }
            State::Rest { after, .. } => {
                let rest = self.stayed_shut(step, Duration::ZERO);
                let since = trace.rate(trip.sent, trip.sent.since(after.sent));
                if let State::Rest { after, candidate, .. } = &mut self.state {
                    (*after, *candidate) = (Trip { rate: after.rate, ..trip }, candidate.times(0.9));
                }
                let rate = rest.rate.min(trip.rate.times(0.5)).min(since.times(0.8));
                Next::Step(Step::new(rate, rest.span().min(terms.policy.window), REST_ANSWERS, terms))
            }
            State::Creep { after, .. } => {
                // A window is full after the last stage's worth; a token bucket may have been paying out for long.
                let hope =
                    trace.rate(trip.sent, step.span()).max(self.clean.unwrap_or(Rate::MIN).times(0.9)).min(trip.rate);
                let floor = self.floor(after, trip, trace);
                if hope <= floor.times(AGREEMENT) {
                    // A token bucket is never shut for longer than one token takes.
                    let windowed = self.shut_for > floor.interval().saturating_mul(2);
                    let knee = part_way(floor.min(hope), hope, if windowed { 0.75 } else { 0.25 });
                    return self.finish(knee, Basis::Pushback, terms);
                }
                self.prove(trip, hope.times(0.95), floor, terms)
            }
            State::Confirm { after } | State::Prove { after, .. } => {
                let fallback = if let State::Prove { fallback, .. } = self.state { fallback } else { Rate::MIN };
                let sure = trace.sustained(after, trip).max(fallback).min(trip.rate.times(0.95));
                let floor = self.floor(after, trip, trace).min(trip.rate.times(0.85)).max(sure);
                match self.state {
                    _ if trip.rate <= sure.times(AGREEMENT).max(terms.policy.min_rate) => {
                        self.finish(floor, Basis::Pushback, terms)
                    }
                    State::Prove { .. } => self.prove(trip, floor, Rate::MIN, terms),
                    _ => self.rest(trip, floor, None, terms),
                }
            }
        }
    }

    /// The site did not open again at once, so it counts over a window.
    pub fn stayed_shut(&mut self, step: Step, span: Duration) -> Step {
        self.shut_for = self.shut_for.max(span);
        let State::Rest { after, if_windowed: Some(Windowed { candidate, allowance, rest }), .. } = self.state else {
            return step;
        };
        self.allowance = allowance;
        self.state = State::Rest { after, candidate, if_windowed: None };
        rest
    }

    /// The most that can be said if the search has to end now.
    pub fn best_so_far(&self, now: Moment) -> Option<Knee> {
        let (limit, basis) = match self.state {
            State::Climb { .. } | State::Summit { .. } => (Rate::MAX, Basis::Stopped),
            State::Rest { candidate, if_windowed, .. } => {
                (if_windowed.map_or(candidate, |w| w.candidate), Basis::Pushback)
            }
            State::Confirm { after } | State::Creep { after, .. } | State::Prove { after, .. } => {
                (after.rate.times(0.85), Basis::Pushback)
            }
        };
        Some(Knee { rate: self.clean?.min(limit), basis, measured_at: now, allowance: self.allowance })
    }

    fn end_climb(&mut self, trip: Trip, from: Rate, took: Duration, trace: &Trace, terms: &Terms) -> Next {
        let window = terms.policy.window;
        let allowance = trace.accepted(trip.sent, scale(took, 1.25).max(window)).round() as u32;
        let per_window = trace.rate(trip.sent, took.max(window)).min(trip.rate).times(0.9);
        let rest = Step::new(per_window.times(0.5).min(from.times(0.8)), took.min(window), REST_ANSWERS, terms);
        let if_steady = trip.rate.times(if self.clean.is_some() { 0.5 } else { 0.25 }).max(per_window);
        self.allowance = trace.backlog(if_steady.times(0.5), trip.sent).min(allowance.into()) as u32;
        self.rest(trip, if_steady, Some(Windowed { candidate: per_window, allowance, rest }), terms)
    }

    /// The lowest limit that explains two trips. What it leaves unexplained is allowance.
    fn floor(&mut self, first: Trip, second: Trip, trace: &Trace) -> Rate {
        let floor = if self.began_spent { trace.sustained(first, second) } else { trace.refill(first, second) };
        self.allowance = self.allowance.max(trace.backlog(floor, second.sent) as u32);
        floor
    }

    fn rest(&mut self, after: Trip, candidate: Rate, if_windowed: Option<Windowed>, terms: &Terms) -> Next {
        self.state = State::Rest { after, candidate, if_windowed };
        Next::Step(Step::new(candidate.times(0.5), terms.policy.window / 2, REST_ANSWERS, terms))
    }

    /// A fixed window can let two allowances through back to back, so it takes more than that to prove a rate.
    fn prove(&mut self, after: Trip, rate: Rate, fallback: Rate, terms: &Terms) -> Next {
        self.state = State::Prove { after, fallback };
        let answers = self.allowance.saturating_mul(2).max(STAGE_ANSWERS);
        Next::Step(Step::new(rate, scale(terms.policy.window, CONFIRM), answers, terms))
    }

    /// A stage that lasts `memories` times as long as the site may remember.
    fn enter(&mut self, state: State, rate: Rate, memories: f64, terms: &Terms) -> Next {
        self.state = state;
        let answers = (f64::from(self.allowance) * memories) as u32;
        Next::Step(Step::new(rate, scale(terms.policy.window, memories), answers.max(STAGE_ANSWERS), terms))
    }

    pub fn restart(&mut self, from: Rate, spent: bool, terms: &Terms) -> Step {
        let (fresh, step) = Self::start(from, spent, terms);
        *self = Self { clean: self.clean.filter(|&clean| clean < from), ..fresh };
        step
    }

    fn finish(&self, rate: Rate, basis: Basis, terms: &Terms) -> Next {
        Next::Finish(Some(Knee { rate, basis, measured_at: terms.now, allowance: self.allowance }))
    }

    fn last_trip(&self) -> Option<Trip> {
        match self.state {
            State::Climb { .. } | State::Summit { .. } => None,
            State::Rest { after, .. }
            | State::Confirm { after }
            | State::Creep { after, .. }
            | State::Prove { after, .. } => Some(after),
        }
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

fn climb(rate: Rate, terms: &Terms) -> Step {
    let rate = terms.announced.map_or(rate, |limit| rate.min(limit.max(terms.policy.start_rate)));
    Step::new(rate, terms.policy.window / 6, CLIMB_ANSWERS, terms)
}

fn part_way(from: Rate, to: Rate, part: f64) -> Rate {
    from.times((to.get() / from.get()).powf(part))
}

/// The requests and the time that a probe takes if the site never pushes back. Pushback adds its holds and some
/// slower stages.
pub fn estimate(policy: &Policy, plan: &Plan) -> (u32, Duration) {
    let top = policy.top_rate();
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
const CONFIRM: f64 = 1.5;
const CREEP: f64 = 1.15;
const STRIDE: f64 = 1.27;
/// A proven rate further than this under the one that failed is only a start.
const PROVEN: f64 = 1.5;
/// Two estimates this close are not worth another refusal to tell apart.
const AGREEMENT: f64 = 1.25;
