//! curtsy's own method: climb until the site objects, rest, confirm a candidate, and creep up from it.

use std::time::Duration;

use schema::working::{self, SearchState};

use super::curve::{ArrivalCurve, Refusal};
use super::{CurrentStage, Next, StagePlan};
use crate::ClockOffset;
use crate::detect::Cycle;
use crate::effective_policy::EffectivePolicy;
use crate::knee::{Basis, Knee};
use crate::moment::scale;
use crate::{Moment, Phase, Rate};

#[derive(Clone, Debug)]
pub(super) struct Search {
    state: State,
    /// The rate of the last clean stage, rests aside.
    clean: Option<Rate>,
    /// How many requests the site lets through before it objects. No limiter can hide more than that, so stages of
    /// this length outlast its memory, whatever the configured window.
    allowance: u32,
    /// The search began just after a refusal, so it has not seen how much the site can spare when rested.
    began_spent: bool,
    /// The longest that the site has stayed shut after a trip.
    shut_for: Duration,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Climb(Ascent),
    /// At the highest rate allowed, with no pushback so far.
    Summit(Ascent),
    Rest(Rest),
    Confirm(Refusal),
    /// With the number of its stage.
    Creep(Refusal, u32),
    /// Starts while the limiter has nothing to spare, so a rate that passes is not living off a burst allowance.
    Prove(Proof),
}

#[derive(Clone, Copy, Debug)]
struct Ascent {
    from: Rate,
    /// The busy time of the stages done.
    took: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Rest {
    after: Refusal,
    candidate: Rate,
    if_windowed: Option<Windowed>,
}

/// How to go on after the climb if the site turns out to count over a window, and not to refill steadily.
#[derive(Clone, Copy, Debug)]
struct Windowed {
    candidate: Rate,
    allowance: u32,
    /// A window frees its slots as they were taken, so at first only as fast as the climb began.
    rest: StagePlan,
}

#[derive(Clone, Copy, Debug)]
struct Proof {
    after: Refusal,
    /// The rate and the size of the token bucket that the proof has to rule out, if any.
    rival: Option<(Rate, f32)>,
}

impl Search {
    pub fn start(from: Rate, began_spent: bool, terms: &EffectivePolicy) -> (Self, StagePlan) {
        let state = State::Climb(Ascent { from, took: Duration::ZERO });
        (
            Self { state, clean: None, allowance: 0, began_spent, shut_for: Duration::ZERO },
            StagePlan::climb(from, terms),
        )
    }

    /// Skips the climb, since a whole `turn` of a long window has given a candidate. `failed` is the rate during it.
    pub fn start_after(turn: Cycle, failed: Rate, terms: &EffectivePolicy) -> (Self, StagePlan) {
        let state = State::Confirm(Refusal { sent: terms.now, rate: failed, opens_at: Some(terms.now) });
        let search = Self { state, clean: None, allowance: turn.accepted, began_spent: true, shut_for: turn.shut_for };
        let step = search.step(turn.rate.times(UNDER), CONFIRM, terms);
        (search, step)
    }

    /// Climbs again from half the rate that was interrupted.
    pub fn start_over(&mut self, step: StagePlan, spent: bool, terms: &EffectivePolicy) -> StagePlan {
        self.restart(self.last_trip().map_or(step.rate, |trip| trip.rate).times(0.5), spent, terms)
    }

    pub fn restart(&mut self, from: Rate, spent: bool, terms: &EffectivePolicy) -> StagePlan {
        let (fresh, step) = Self::start(from, spent, terms);
        *self = Self { clean: self.clean.filter(|&clean| clean < from), ..fresh };
        step
    }

    pub fn phase(&self) -> Phase {
        match self.state {
            State::Climb(_) => Phase::Climb,
            State::Rest(_) => Phase::Rest,
            State::Summit(_) | State::Confirm(_) | State::Prove(_) => Phase::Confirm,
            State::Creep(..) => Phase::Creep,
        }
    }

    /// What follows a clean stage.
    pub fn pass(&mut self, step: StagePlan, terms: &EffectivePolicy) -> Next {
        let (rate, at_top) = (step.rate, step.rate >= terms.max_rate);
        if self.phase() != Phase::Rest {
            self.clean = Some(rate);
        }
        let (state, next) = match self.state {
            State::Climb(ascent) if at_top => (State::Summit(ascent.and(step.span())), self.step(rate, SUMMIT, terms)),
            State::Climb(ascent) => (State::Climb(ascent.and(step.span())), StagePlan::climb(rate.times(2.0), terms)),
            State::Summit(_) => return self.finish(rate, Basis::Top, terms),
            State::Rest(rest) => (State::Confirm(rest.after), self.step(rest.candidate, CONFIRM, terms)),
            State::Prove(proof) if proof.after.rate <= rate.times(PROVEN) => {
                return self.finish(rate, Basis::Pushback, terms);
            }
            _ if at_top => return self.finish(terms.max_rate, Basis::Top, terms),
            // Clean above the rate that failed, so that was no limit.
            State::Creep(after, _) if rate > after.rate => {
                return Next::Stage(self.restart(rate.times(1.5), self.began_spent, terms));
            }
            State::Creep(after, stage) => {
                // The candidate has proved too low, and the rate that failed is still far off.
                let factor = if stage >= 2 && rate.times(2.0) < after.rate { STRIDE } else { CREEP };
                (State::Creep(after, stage.saturating_add(1)), self.step(rate.times(factor), 1.0, terms))
            }
            State::Confirm(after) | State::Prove(Proof { after, .. }) => {
                (State::Creep(after, 1), self.step(rate.times(CREEP), 1.0, terms))
            }
        };
        self.state = state;
        Next::Stage(next)
    }

    /// What follows a refusal.
    pub fn fail(&mut self, trip: Refusal, stage: &CurrentStage, trace: &ArrivalCurve, terms: &EffectivePolicy) -> Next {
        match self.state {
            State::Climb(ascent) | State::Summit(ascent) => {
                self.end_climb(trip, ascent.and(stage.busy_for(trip.sent, trace, terms)), trace, terms)
            }
            State::Rest(rest) => self.rest_longer(trip, rest, stage.step, trace, terms),
            State::Creep(after, _) => self.end_creep(after, trip, stage.step, trace, terms),
            State::Confirm(after) | State::Prove(Proof { after, .. }) => self.step_down(after, trip, trace, terms),
        }
    }

    /// The site has stayed shut for `span` after the last trip.
    pub fn stayed_shut(&mut self, step: StagePlan, span: Duration) -> StagePlan {
        self.shut_for = self.shut_for.max(span);
        match self.state {
            // A token bucket is shut for no longer than one token takes.
            State::Rest(rest) if span > rest.candidate.interval() => self.assume_window(rest, step).1,
            State::Prove(proof) => proof.lengthen(step, span),
            _ => step,
        }
    }

    /// The most that can be said if the search has to end now.
    pub fn best_so_far(&self, failed: Option<Rate>, now: Moment) -> Option<Knee> {
        let (limit, basis) = match (self.state, self.last_trip().map(|trip| trip.rate).or(failed)) {
            (State::Rest(rest), _) => (rest.if_windowed.map_or(rest.candidate, |w| w.candidate), Basis::Pushback),
            (_, Some(failed)) => (failed.times(STEP_DOWN), Basis::Pushback),
            (_, None) => (Rate::MAX, Basis::Stopped),
        };
        Some(Knee { rate: self.clean?.min(limit), basis, measured_at: now, allowance: self.allowance })
    }

    pub fn save(&self, clock: ClockOffset) -> working::Search {
        let state = match self.state {
            State::Climb(Ascent { from, took }) => SearchState::Climb { from: from.get(), took },
            State::Summit(Ascent { from, took }) => SearchState::AtMaxRate { from: from.get(), took },
            State::Rest(rest) => SearchState::Rest {
                after: rest.after.save(clock),
                candidate: rest.candidate.get(),
                if_windowed: rest.if_windowed.map(|windowed| working::Windowed {
                    candidate: windowed.candidate.get(),
                    allowance: windowed.allowance,
                    rest: windowed.rest.save(),
                }),
            },
            State::Confirm(after) => SearchState::Confirm(after.save(clock)),
            State::Creep(after, stage) => SearchState::Creep(after.save(clock), stage),
            State::Prove(proof) => SearchState::Prove {
                after: proof.after.save(clock),
                alternative: proof.rival.map(|(rate, size)| (rate.get(), size)),
            },
        };
        let Self { allowance, began_spent, shut_for, .. } = *self;
        working::Search { state, clean: self.clean.map(Rate::get), allowance, began_spent, shut_for }
    }

    pub fn restore(stored: &working::Search, clock: ClockOffset) -> Self {
        let state = match stored.state {
            SearchState::Climb { from, took } => State::Climb(Ascent { from: from.into(), took }),
            SearchState::AtMaxRate { from, took } => State::Summit(Ascent { from: from.into(), took }),
            SearchState::Rest { after, candidate, if_windowed } => State::Rest(Rest {
                after: Refusal::restore(&after, clock),
                candidate: candidate.into(),
                if_windowed: if_windowed.map(|windowed| Windowed {
                    candidate: windowed.candidate.into(),
                    allowance: windowed.allowance,
                    rest: StagePlan::restore(&windowed.rest),
                }),
            }),
            SearchState::Confirm(after) => State::Confirm(Refusal::restore(&after, clock)),
            SearchState::Creep(after, stage) => State::Creep(Refusal::restore(&after, clock), stage),
            SearchState::Prove { after, alternative } => State::Prove(Proof {
                after: Refusal::restore(&after, clock),
                rival: alternative.map(|(rate, size)| (rate.into(), size)),
            }),
        };
        let working::Search { allowance, began_spent, shut_for, .. } = *stored;
        Self { state, clean: stored.clean.map(Rate::from), allowance, began_spent, shut_for }
    }

    fn end_climb(
        &mut self,
        trip: Refusal,
        Ascent { from, took }: Ascent,
        trace: &ArrivalCurve,
        terms: &EffectivePolicy,
    ) -> Next {
        let window = terms.configured.window;
        let per_window = trace.rate(trip.sent, took.max(window)).min(trip.rate).times(UNDER);
        let windowed = Windowed {
            candidate: per_window,
            allowance: trace.accepted(trip.sent, scale(took, 1.25).max(window)).round() as u32,
            rest: StagePlan::rest(per_window.times(0.5).min(from.times(0.8)), took.min(window), terms),
        };
        let if_steady = trip.rate.times(if self.clean.is_some() { 0.5 } else { 0.25 }).max(per_window);
        self.allowance = windowed.allowance.min(trace.backlog(if_steady.times(0.5), trip.sent) as u32);
        self.rest(Rest { after: trip, candidate: if_steady, if_windowed: Some(windowed) }, terms)
    }

    /// A refusal while resting may only mean that the window has not drained, so the candidate hardly moves.
    fn rest_longer(
        &mut self,
        trip: Refusal,
        rest: Rest,
        step: StagePlan,
        trace: &ArrivalCurve,
        terms: &EffectivePolicy,
    ) -> Next {
        let since = trace.rate(trip.sent, trip.sent.since(rest.after.sent));
        let (rest, step) = self.assume_window(rest, step);
        let (after, candidate) = (Refusal { rate: rest.after.rate, ..trip }, rest.candidate.times(UNDER));
        self.state = State::Rest(Rest { after, candidate, ..rest });
        let rate = step.rate.min(trip.rate.times(0.5)).min(since.times(0.8));
        Next::Stage(StagePlan::rest(rate, step.span().min(terms.configured.window), terms))
    }

    /// Reads the trip in two ways: as a window that the last stage filled, and as a token bucket that ran dry at last.
    fn end_creep(
        &mut self,
        after: Refusal,
        trip: Refusal,
        step: StagePlan,
        trace: &ArrivalCurve,
        terms: &EffectivePolicy,
    ) -> Next {
        let clean = self.clean.map_or(Rate::MIN, |clean| clean.times(UNDER));
        let hope = trace.rate(trip.sent, step.span()).max(clean).min(trip.rate);
        let floor = self.floor(after, trip, trace).min(hope);
        let rival = (floor, self.note_allowance(floor, trip, trace));
        if hope > floor.times(AGREEMENT) {
            return self.prove(Proof { after: trip, rival: Some(rival) }, hope.times(0.95), terms);
        }
        let towards_hope = if self.shut_for > floor.interval().saturating_mul(2) { 0.75 } else { 0.25 };
        self.finish(floor.times((hope.get() / floor.get()).powf(towards_hope)), Basis::Pushback, terms)
    }

    /// A rate that should have held has failed.
    fn step_down(&mut self, after: Refusal, trip: Refusal, trace: &ArrivalCurve, terms: &EffectivePolicy) -> Next {
        let rival = if let State::Prove(Proof { rival: Some((rate, _)), .. }) = self.state { rate } else { Rate::MIN };
        let sure = trace.sustained(after, trip).max(rival).min(trip.rate.times(0.95));
        let candidate = self.floor(after, trip, trace).min(trip.rate.times(STEP_DOWN)).max(sure);
        self.note_allowance(candidate, trip, trace);
        if trip.rate <= sure.times(AGREEMENT).max(terms.configured.min_rate) {
            self.finish(candidate, Basis::Pushback, terms)
        } else if let State::Prove(_) = self.state {
            self.prove(Proof { after: trip, rival: None }, candidate, terms)
        } else {
            self.rest(Rest { after: trip, candidate, if_windowed: None }, terms)
        }
    }

    /// The lowest limit that explains two trips.
    fn floor(&self, first: Refusal, second: Refusal, trace: &ArrivalCurve) -> Rate {
        if self.began_spent { trace.sustained(first, second) } else { trace.refill(first, second) }
    }

    /// What the site accepted beyond `rate` was allowance. Returns how much that is.
    fn note_allowance(&mut self, rate: Rate, trip: Refusal, trace: &ArrivalCurve) -> f32 {
        let backlog = trace.backlog(rate, trip.sent) as f32;
        self.allowance = self.allowance.max(backlog as u32);
        backlog
    }

    fn assume_window(&mut self, rest: Rest, step: StagePlan) -> (Rest, StagePlan) {
        let Some(windowed) = rest.if_windowed else { return (rest, step) };
        let rest = Rest { candidate: windowed.candidate, if_windowed: None, ..rest };
        (self.state, self.allowance) = (State::Rest(rest), windowed.allowance);
        (rest, windowed.rest)
    }

    fn rest(&mut self, rest: Rest, terms: &EffectivePolicy) -> Next {
        self.state = State::Rest(rest);
        Next::Stage(StagePlan::rest(rest.candidate.times(0.5), terms.configured.window / 2, terms))
    }

    fn prove(&mut self, proof: Proof, rate: Rate, terms: &EffectivePolicy) -> Next {
        self.state = State::Prove(proof);
        let step = self.step(rate, CONFIRM, terms);
        // A fixed window can let two allowances through back to back.
        let step = StagePlan { length: step.length.max(self.allowance.saturating_mul(2)), ..step };
        Next::Stage(proof.lengthen(step, Duration::from_secs(1)))
    }

    /// A stage that lasts `memories` times as long as the site may remember.
    fn step(&self, rate: Rate, memories: f64, terms: &EffectivePolicy) -> StagePlan {
        let answers = (f64::from(self.allowance) * memories) as u32;
        StagePlan::new(rate, scale(terms.configured.window, memories), answers.max(STAGE_ANSWERS), terms)
    }

    fn finish(&self, rate: Rate, basis: Basis, terms: &EffectivePolicy) -> Next {
        Next::Finish(Some(Knee { rate, basis, measured_at: terms.now, allowance: self.allowance }))
    }

    fn last_trip(&self) -> Option<Refusal> {
        match self.state {
            State::Climb(_) | State::Summit(_) => None,
            State::Rest(Rest { after, .. }) | State::Prove(Proof { after, .. }) => Some(after),
            State::Confirm(after) | State::Creep(after, _) => Some(after),
        }
    }
}

impl Ascent {
    fn and(self, span: Duration) -> Self {
        Self { took: self.took.saturating_add(span), ..self }
    }
}

impl Proof {
    /// Long enough to use up what the rival would have saved during a hold of `span`.
    fn lengthen(self, step: StagePlan, span: Duration) -> StagePlan {
        let Some((rate, size)) = self.rival else { return step };
        let saved = f64::from(size).min(rate.get() * span.as_secs_f64());
        let excess = (1.0 - rate.get() / step.rate.get()).max(0.1);
        StagePlan { length: step.length.max((1.5 * saved / excess) as u32), ..step }
    }
}

pub(super) const STAGE_ANSWERS: u32 = 20;
// Lengths of stages, in spans of the site's memory. A fixed window trips only once a whole one is inside the stage.
pub(super) const SUMMIT: f64 = 2.0;
const CONFIRM: f64 = 1.5;

// The factors were tuned in the simulator.
const CREEP: f64 = 1.15;
const STRIDE: f64 = 1.27;
const STEP_DOWN: f64 = 0.85;
/// A candidate starts this far under its estimate, since a failed confirmation costs a refusal.
const UNDER: f64 = 0.9;
/// Two estimates this close are not worth another refusal to tell apart.
const AGREEMENT: f64 = 1.25;
/// A proven rate further than this under the one that failed is only a start.
const PROVEN: f64 = 1.5;
