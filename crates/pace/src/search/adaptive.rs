//! curtsy's own method: climb until the site refuses, rest, confirm a candidate, and creep up from it.
//!
//! | State | After a clean stage | After a refusal |
//! |---|---|---|
//! | `Climb` | `Climb`, or `AtMaxRate` | `Rest` |
//! | `AtMaxRate` | a lower bound | `Rest` |
//! | `Rest` | `Confirm` | `Rest` |
//! | `Confirm` | `Creep` | a knee, or `Rest` |
//! | `Creep` | `Creep`, or `Climb` once past the refused rate | a knee, or `Prove` |
//! | `Prove` | a knee, or `Creep` | a knee, or `Prove` |
//!
//! A clean `Confirm`, `Creep` or `Prove` at `max_rate` gives a lower bound too, and so does one that could not send
//! at its rate. After a ban, the first rate that is known to hold is the knee. docs/algorithm.md has the diagram.

use std::time::Duration;

use schema::working;

use super::curve::{ArrivalCurve, Refusal};
use super::estimate::{self, LimiterState, TokenBucket};
use super::stage_plan::{CurrentStage, Next, StagePlan};
use super::state::{Climb, IfWindowed, Rest, State};
use crate::detect::Cycle;
use crate::effective_policy::EffectivePolicy;
use crate::knee::{Basis, Knee};
use crate::moment::scale;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Phase, Rate};

#[derive(Clone, Debug)]
pub(super) struct AdaptiveSearch {
    state: State,
    /// The rate of the last clean stage, rests aside.
    clean: Option<Rate>,
    /// How many requests the site lets through before it refuses. No limiter can hide more than that, so stages of
    /// this length outlast its memory, whatever the configured window.
    allowance: u32,
    limiter_at_start: LimiterState,
    /// The longest that the site has stayed closed after a refusal.
    closed_for: Duration,
    /// The site has stayed closed for so long that no further refusal is worth its price.
    was_banned: bool,
}

impl AdaptiveSearch {
    pub fn climbing(from: Rate, limiter_at_start: LimiterState, policy: &EffectivePolicy) -> (Self, StagePlan) {
        let state = State::Climb(Climb { from, busy: Duration::ZERO });
        let search =
            Self { state, clean: None, allowance: 0, limiter_at_start, closed_for: Duration::ZERO, was_banned: false };
        (search, StagePlan::climb(from, policy))
    }

    /// Starts at the candidate that a `cycle` of a long window gives. `refused` is the rate during that.
    pub fn confirming(cycle: Cycle, refused: Rate, policy: &EffectivePolicy) -> (Self, StagePlan) {
        let search = Self {
            state: State::Confirm { after: Refusal { sent: policy.now, rate: refused, opens_at: Some(policy.now) } },
            clean: None,
            allowance: cycle.accepted,
            limiter_at_start: LimiterState::Drained,
            closed_for: cycle.closed_for,
            was_banned: false,
        };
        let first = search.plan(cycle.rate.times(TUNING.candidate_discount), TUNING.confirm_memories, policy);
        (search, first)
    }

    /// Forgets everything but a clean rate under `from`.
    pub fn climb_again(&mut self, from: Rate, limiter: LimiterState, policy: &EffectivePolicy) -> StagePlan {
        let (fresh, first) = Self::climbing(from, limiter, policy);
        *self = Self { clean: self.clean.filter(|&clean| clean < from), ..fresh };
        first
    }

    pub fn phase(&self) -> Phase {
        self.state.phase()
    }

    pub fn refused_rate(&self) -> Option<Rate> {
        self.state.last_refusal().map(|refusal| refusal.rate)
    }

    /// `reached` is under the rate that was `passed` if some of the stage's slots could not be used.
    pub fn on_stage_passed(&mut self, passed: StagePlan, reached: Rate, policy: &EffectivePolicy) -> Next {
        let rate = passed.rate;
        let is_highest = rate >= policy.max_rate || reached < rate.times(TUNING.capped_share);
        if self.phase() != Phase::Rest {
            self.clean = Some(reached);
        }
        match self.state {
            State::Climb(climb) if is_highest => {
                self.state = State::AtMaxRate(climb.longer_by(passed.span()));
                let is_in_doubt = self.limiter_at_start == LimiterState::Drained
                    && reached < policy.max_rate.times(TUNING.filled_share);
                let memories =
                    if is_in_doubt { TUNING.capped_memories_after_pushback } else { TUNING.max_rate_memories };
                Next::Stage(StagePlan { rate, ..self.plan(reached, memories, policy) })
            }
            State::AtMaxRate(_) if is_highest => self.finish_at_highest(reached, policy),
            State::Climb(climb) | State::AtMaxRate(climb) => {
                self.state = State::Climb(climb.longer_by(passed.span()));
                Next::Stage(StagePlan::climb(rate.times(TUNING.climb_factor), policy))
            }
            State::Rest(rest) => {
                self.state = State::Confirm { after: rest.after };
                let mut plan = self.plan(rest.candidate, TUNING.confirm_memories, policy);
                if self.was_banned {
                    let span = policy.configured.window.saturating_mul(TUNING.confirm_windows_after_ban);
                    plan = StagePlan::new(plan.rate, span, plan.length, policy);
                }
                Next::Stage(plan)
            }
            // The candidate was discounted from what the site had accepted, and has borne that out.
            State::Confirm { after } if self.was_banned => {
                let estimate = reached.times(TUNING.candidate_discount.recip());
                self.finish(estimate.min(after.rate.times(TUNING.prove_share)), Basis::Pushback, policy)
            }
            State::Prove { after, .. } if after.rate <= rate.times(TUNING.proved_distance) => {
                self.finish(reached, Basis::Pushback, policy)
            }
            _ if is_highest => self.finish_at_highest(reached, policy),
            // Clean above the rate that was refused, so that was no limit.
            State::Creep { after, .. } if rate > after.rate => {
                Next::Stage(self.climb_again(rate.times(TUNING.overtake_factor), self.limiter_at_start, policy))
            }
            State::Creep { after, stage } => self.creep(rate, after, stage, policy),
            State::Confirm { after } | State::Prove { after, .. } => self.creep(rate, after, 0, policy),
        }
    }

    pub fn on_refusal(
        &mut self,
        refusal: Refusal,
        stage: &CurrentStage,
        curve: &ArrivalCurve,
        policy: &EffectivePolicy,
    ) -> Next {
        match self.state {
            State::Climb(climb) | State::AtMaxRate(climb) => {
                let climb = climb.longer_by(stage.busy_until(refusal.sent, curve, policy));
                self.end_climb(refusal, climb, curve, policy)
            }
            State::Rest(rest) => self.rest_longer(refusal, rest, stage.plan, curve, policy),
            State::Creep { after, .. } => self.end_creep(after, refusal, stage.plan, curve, policy),
            State::Confirm { after } | State::Prove { after, .. } => self.step_down(after, refusal, curve, policy),
        }
    }

    /// The site stays closed for `span` after the last refusal. Returns what the `current` stage should now be.
    pub fn on_closed_for(&mut self, current: StagePlan, span: Duration, policy: &EffectivePolicy) -> StagePlan {
        self.closed_for = self.closed_for.max(span);
        let windows = if self.phase() == Phase::Rest { TUNING.ban_windows } else { TUNING.ban_windows_near_limit };
        self.was_banned |= span > scale(policy.configured.window, windows).saturating_add(TUNING.rounded_retry_after);
        match self.state {
            // A token bucket is closed for no longer than one token takes.
            State::Rest(rest) if span > rest.candidate.interval() => self.assume_window(rest, current).1,
            State::Prove { alternative: Some(bucket), .. } => {
                current.at_least(estimate::requests_to_drain(bucket, current.rate, span))
            }
            _ => current,
        }
    }

    /// The last rate that held, if the refusal of a higher one has turned out to be a ban.
    pub fn knee_after_ban(&self, now: Moment) -> Option<Knee> {
        let State::Prove { after, .. } = self.state else { return None };
        if !self.was_banned {
            return None;
        }
        let rate = self.clean?.min(after.rate.times(TUNING.prove_share));
        Some(Knee { rate, basis: Basis::Pushback, measured_at: now, allowance: self.allowance })
    }

    /// The most that can be said if the search has to end now. `failed` is the last rate that failed on record.
    pub fn best_so_far(&self, failed: Option<Rate>, now: Moment) -> Option<Knee> {
        let (limit, basis) = match (self.state, self.refused_rate().or(failed)) {
            (State::Rest(Rest { if_windowed: Some(windowed), .. }), _) => (windowed.candidate, Basis::Pushback),
            (State::Rest(rest), _) => (rest.candidate, Basis::Pushback),
            (_, Some(refused)) => (refused.times(TUNING.step_down_share), Basis::Pushback),
            (_, None) => (Rate::MAX, Basis::Stopped),
        };
        Some(Knee { rate: self.clean?.min(limit), basis, measured_at: now, allowance: self.allowance })
    }

    pub fn save(&self, clock: ClockOffset) -> working::Search {
        working::Search {
            state: self.state.save(clock),
            clean: self.clean.map(Rate::get),
            allowance: self.allowance,
            began_spent: self.limiter_at_start == LimiterState::Drained,
            shut_for: self.closed_for,
            banned: self.was_banned,
        }
    }

    pub fn restore(stored: &working::Search, clock: ClockOffset) -> Self {
        Self {
            state: State::restore(&stored.state, clock),
            clean: stored.clean.map(Rate::from),
            allowance: stored.allowance,
            limiter_at_start: if stored.began_spent { LimiterState::Drained } else { LimiterState::Rested },
            closed_for: stored.shut_for,
            was_banned: stored.banned,
        }
    }

    /// Prepares one candidate for a token bucket and one for a window. How the site reopens will choose between them.
    fn end_climb(&mut self, refusal: Refusal, climb: Climb, curve: &ArrivalCurve, policy: &EffectivePolicy) -> Next {
        let window = policy.configured.window;
        let per_window = estimate::window_estimate(curve, refusal, climb.busy.max(window), Rate::MIN)
            .times(TUNING.candidate_discount);
        // A window frees its slots as they were taken, so at first only as fast as the climb began.
        let rest_rate = per_window.times(TUNING.rest_share).min(climb.from.times(TUNING.rest_drain_share));
        let counted = scale(climb.busy, TUNING.allowance_span).max(window);
        let windowed = IfWindowed {
            candidate: per_window,
            allowance: curve.accepted(refusal.sent, counted).round() as u32,
            rest: StagePlan::rest(rest_rate, climb.busy.min(window), policy),
        };
        let share = if self.clean.is_some() { TUNING.candidate_share } else { TUNING.first_candidate_share };
        let candidate = refusal.rate.times(share).max(per_window);
        let burst = curve.backlog(candidate.times(TUNING.rest_share), refusal.sent);
        self.allowance = windowed.allowance.min(burst as u32);
        self.rest(Rest { after: refusal, candidate, if_windowed: Some(windowed) }, policy)
    }

    /// A refusal while resting may only mean that the window has not drained, so the candidate hardly moves.
    fn rest_longer(
        &mut self,
        refusal: Refusal,
        rest: Rest,
        current: StagePlan,
        curve: &ArrivalCurve,
        policy: &EffectivePolicy,
    ) -> Next {
        let accepted_rate = curve.rate(refusal.sent, refusal.sent.since(rest.after.sent));
        let (rest, planned) = self.assume_window(rest, current);
        self.state = State::Rest(Rest {
            after: Refusal { rate: rest.after.rate, ..refusal },
            candidate: rest.candidate.times(TUNING.candidate_discount),
            ..rest
        });
        let rate = planned.rate.min(refusal.rate.times(TUNING.rest_share));
        let rate = rate.min(accepted_rate.times(TUNING.rest_drain_share));
        Next::Stage(StagePlan::rest(rate, planned.span().min(policy.configured.window), policy))
    }

    /// Reads the refusal both as a window that the last stage filled and as a token bucket that has run dry.
    fn end_creep(
        &mut self,
        earlier: Refusal,
        refusal: Refusal,
        current: StagePlan,
        curve: &ArrivalCurve,
        policy: &EffectivePolicy,
    ) -> Next {
        let at_least = self.clean.map_or(Rate::MIN, |clean| clean.times(TUNING.candidate_discount));
        let by_window = estimate::window_estimate(curve, refusal, current.span(), at_least);
        let by_tokens = estimate::token_bucket_estimate(curve, earlier, refusal, self.limiter_at_start).min(by_window);
        let alternative = TokenBucket::that_refuses(curve, refusal, by_tokens);
        self.allowance = self.allowance.max(alternative.size as u32);
        if by_window > by_tokens.times(TUNING.agreement_ratio) {
            return self.prove(by_window.times(TUNING.prove_share), refusal, Some(alternative), policy);
        }
        self.finish(estimate::blend(by_tokens, by_window, self.closed_for), Basis::Pushback, policy)
    }

    /// A rate that should have held was refused. Tries a lower one, unless a rate known to hold is close to it.
    fn step_down(
        &mut self,
        earlier: Refusal,
        refusal: Refusal,
        curve: &ArrivalCurve,
        policy: &EffectivePolicy,
    ) -> Next {
        // This rate already errs low. The limiter has not recovered yet, and the few requests since measure nothing.
        if let State::Prove { alternative: None, .. } = self.state
            && refusal.sent.since(earlier.sent) < policy.configured.window / TUNING.relapse_divisor
        {
            return self.finish(refusal.rate, Basis::Pushback, policy);
        }
        let mut known_to_hold = estimate::sustained_rate(curve, earlier, refusal);
        if let State::Prove { alternative: Some(bucket), .. } = self.state {
            known_to_hold = known_to_hold.max(bucket.rate);
        }
        let known_to_hold = known_to_hold.min(refusal.rate.times(TUNING.prove_share));
        let by_tokens = estimate::token_bucket_estimate(curve, earlier, refusal, self.limiter_at_start);
        let candidate = by_tokens.min(refusal.rate.times(TUNING.step_down_share)).max(known_to_hold);
        self.allowance = self.allowance.max(TokenBucket::that_refuses(curve, refusal, candidate).size as u32);
        if refusal.rate <= known_to_hold.times(TUNING.agreement_ratio).max(policy.configured.min_rate) {
            self.finish(candidate, Basis::Pushback, policy)
        } else if let State::Prove { .. } = self.state {
            self.prove(candidate, refusal, None, policy)
        } else {
            self.rest(Rest { after: refusal, candidate, if_windowed: None }, policy)
        }
    }

    /// Switches a rest to what the climb prepared for a window, if it has not switched yet.
    fn assume_window(&mut self, rest: Rest, current: StagePlan) -> (Rest, StagePlan) {
        let Some(windowed) = rest.if_windowed else { return (rest, current) };
        let rest = Rest { candidate: windowed.candidate, if_windowed: None, ..rest };
        self.state = State::Rest(rest);
        self.allowance = windowed.allowance;
        (rest, windowed.rest)
    }

    fn rest(&mut self, rest: Rest, policy: &EffectivePolicy) -> Next {
        self.state = State::Rest(rest);
        let span = policy.configured.window / TUNING.rests_per_window;
        Next::Stage(StagePlan::rest(rest.candidate.times(TUNING.rest_share), span, policy))
    }

    /// The stage after one that was `clean`, with so many creeping stages `done`.
    fn creep(&mut self, clean: Rate, after: Refusal, done: u32, policy: &EffectivePolicy) -> Next {
        let is_far_too_low = done >= TUNING.fast_creep_after && clean.times(TUNING.fast_creep_distance) < after.rate;
        let factor = if is_far_too_low { TUNING.fast_creep_factor } else { TUNING.creep_factor };
        self.state = State::Creep { after, stage: done.saturating_add(1) };
        Next::Stage(self.plan(clean.times(factor), TUNING.creep_memories, policy))
    }

    fn prove(
        &mut self,
        rate: Rate,
        after: Refusal,
        alternative: Option<TokenBucket>,
        policy: &EffectivePolicy,
    ) -> Next {
        self.state = State::Prove { after, alternative };
        let mut plan = self.plan(rate, TUNING.confirm_memories, policy);
        plan = plan.at_least(self.allowance.saturating_mul(TUNING.prove_allowances));
        if let Some(bucket) = alternative {
            plan = plan.at_least(estimate::requests_to_drain(bucket, plan.rate, TUNING.min_hold));
        }
        Next::Stage(plan)
    }

    /// A stage that lasts `memories` times as long as the site may remember.
    fn plan(&self, rate: Rate, memories: f64, policy: &EffectivePolicy) -> StagePlan {
        let answers = (f64::from(self.allowance) * memories) as u32;
        StagePlan::new(rate, scale(policy.configured.window, memories), answers.max(TUNING.stage_answers), policy)
    }

    /// The site has not pushed back at the highest rate that could be `reached`.
    fn finish_at_highest(&self, reached: Rate, policy: &EffectivePolicy) -> Next {
        if reached >= policy.max_rate.times(TUNING.filled_share) {
            self.finish(policy.max_rate, Basis::MaxRate, policy)
        } else if self.refused_rate().is_some() {
            // The limit may be just above, so this takes the margin.
            self.finish(reached, Basis::Stopped, policy)
        } else {
            self.finish(reached, Basis::Capped, policy)
        }
    }

    fn finish(&self, rate: Rate, basis: Basis, policy: &EffectivePolicy) -> Next {
        Next::Finish(Some(Knee { rate, basis, measured_at: policy.now, allowance: self.allowance }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{assert_near, at, policy_at, rate, secs};

    /// A search, and a site that accepts whatever it is sent until a test makes it refuse.
    struct Bench {
        search: AdaptiveSearch,
        stage: CurrentStage,
        curve: ArrivalCurve,
        policy: EffectivePolicy<'static>,
        knee: Option<Knee>,
    }

    impl Bench {
        fn new(max_rate: f64) -> Self {
            let policy = EffectivePolicy { max_rate: rate(max_rate), ..policy_at(0.0) };
            let (search, first) = AdaptiveSearch::climbing(rate(1.0), LimiterState::Rested, &policy);
            Self {
                search,
                stage: CurrentStage::new(first, at(0.0)),
                curve: ArrivalCurve::default(),
                policy,
                knee: None,
            }
        }

        /// Clean up to 4/s, and refused soon after reaching 8/s.
        fn after_the_climb() -> Self {
            let mut bench = Self::new(1000.0);
            bench.pass(3);
            bench.refuse_after(10);
            bench
        }

        fn pass(&mut self, stages: usize) {
            for _ in 0..stages {
                self.send(self.stage.plan.length);
                let next = self.search.on_stage_passed(self.stage.plan, self.stage.plan.rate, &self.policy);
                self.follow(next);
            }
        }

        fn refuse_after(&mut self, accepted: u32) {
            self.send(accepted);
            let refusal = Refusal { sent: self.policy.now, rate: self.stage.plan.rate, opens_at: None };
            let next = self.search.on_refusal(refusal, &self.stage, &self.curve, &self.policy);
            self.follow(next);
        }

        fn send(&mut self, requests: u32) {
            for _ in 0..requests {
                self.curve.accept(self.policy.now, 48);
                self.policy.now = self.policy.now + self.stage.plan.rate.interval();
            }
        }

        fn follow(&mut self, next: Next) {
            match next {
                Next::Stage(plan) => self.stage = CurrentStage::new(plan, self.policy.now),
                Next::Finish(knee) => self.knee = knee,
            }
        }

        #[track_caller]
        fn assert_at(&self, phase: Phase, per_second: f64) {
            assert_eq!((self.search.phase(), self.knee), (phase, None));
            assert_near(self.stage.plan.rate, per_second);
        }
    }

    #[test]
    fn max_rate_is_held_for_two_windows_and_gives_a_lower_bound() {
        let mut bench = Bench::new(3.0);
        bench.pass(3);
        bench.assert_at(Phase::Confirm, 3.0);
        assert_eq!(bench.stage.plan.length, 360);
        bench.pass(1);
        assert_eq!(bench.knee.map(|knee| (knee.rate, knee.basis)), Some((rate(3.0), Basis::MaxRate)));
    }

    #[test]
    fn a_site_that_reopens_at_once_is_confirmed_at_the_last_clean_rate() {
        let mut bench = Bench::after_the_climb();
        bench.assert_at(Phase::Rest, 2.0);
        bench.pass(1);
        bench.assert_at(Phase::Confirm, 4.0);
        bench.pass(1);
        bench.assert_at(Phase::Creep, 4.6);
    }

    #[test]
    fn a_site_that_stays_closed_is_confirmed_at_what_it_accepted_in_a_window() {
        let mut bench = Bench::after_the_climb();
        bench.stage.plan = bench.search.on_closed_for(bench.stage.plan, secs(30.0), &bench.policy);
        bench.pass(1);
        bench.assert_at(Phase::Confirm, 0.9 * 80.0 / 60.0);
    }

    #[test]
    fn a_creep_that_passes_the_refused_rate_climbs_again() {
        let mut bench = Bench::after_the_climb();
        bench.pass(2 + 5);
        bench.assert_at(Phase::Climb, 1.5 * 4.0 * 1.15f64.powi(5));
    }

    #[test]
    fn estimates_that_agree_give_a_knee_under_the_refused_rate() {
        let mut bench = Bench::after_the_climb();
        bench.pass(2);
        bench.refuse_after(50);
        let knee = bench.knee.unwrap();
        assert!(knee.basis == Basis::Pushback && (3.6..4.6).contains(&knee.rate.get()), "{knee:?}");
    }

    #[test]
    fn an_early_refusal_of_the_candidate_rests_and_tries_a_lower_one() {
        let mut bench = Bench::after_the_climb();
        bench.pass(1);
        bench.refuse_after(5);
        assert_eq!(bench.search.phase(), Phase::Rest);
        bench.pass(1);
        assert!(bench.search.phase() == Phase::Confirm && bench.stage.plan.rate <= rate(3.4));
    }
}
