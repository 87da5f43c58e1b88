//! One route that has a bucket of its own.

use schema::{commitments, learned};

use super::suspect::{Evidence, Suspect};
use crate::answer::Answer;
use crate::bucket::{Bucket, Setback, StoredBucket};
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::knee::Knee;
use crate::limit::HoldSource;
use crate::schedule::Schedule;
use crate::search::{Staircase, Start};
use crate::ticket::Slot;
use crate::tuning::TUNING;
use crate::{ClockOffset, Limit, LimitDetail, Moment, Rate, Route, RouteLimit, Source, StaircaseView, Trigger};

#[derive(Clone, Debug)]
pub(super) struct RouteScope {
    pub route: Route,
    pub bucket: Bucket,
    pub evidence: Evidence,
    pub trial: Option<Trial>,
    /// The origin's knee before the route had a bucket, and after.
    pub gain: Option<(Rate, Rate)>,
}

/// The origin is measured again while the route keeps its pace. A much higher knee shows that the limit was the route's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    pub since: Moment,
    /// The origin's, when the trial began.
    pub knee: Knee,
    /// The route's share of the traffic then.
    pub share: f32,
    /// The origin's answers since.
    pub answers: u32,
}

/// How the origin's search is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Running,
    /// Demand does not fill it, as when the same clients wait for the route.
    Stalled,
    /// Demand does not fill it, but has kept the origin far above its old knee.
    Outran,
    Ended,
}

impl Trial {
    pub fn progress(&self, origin: &Bucket, policy: &EffectivePolicy) -> Progress {
        let (lasted, memory) = (policy.now.since(self.since), policy.memory(Some(self.knee)));
        if lasted <= memory.saturating_mul(TUNING.route_stall_memories) {
            return Progress::Running;
        }
        let rate = Rate::of(self.answers.into(), lasted);
        let has_been_refused = origin.staircase().is_some_and(Staircase::has_failed_a_stage);
        if rate < self.knee.rate && !has_been_refused {
            Progress::Stalled
        } else if lasted <= memory.saturating_mul(TUNING.route_trial_memories) {
            Progress::Running
        } else if rate >= self.knee.rate.times(TUNING.distinct_knee_ratio) {
            Progress::Outran
        } else {
            Progress::Stalled
        }
    }
}

impl RouteScope {
    pub fn new(suspect: &Suspect, origin: &Bucket) -> Self {
        let bucket = Bucket::shared_by([origin].into_iter());
        Self { route: suspect.route(), bucket, evidence: suspect.evidence, trial: None, gain: None }
    }

    /// It rests first, since its limiter has just been exhausted and would refuse any rate.
    pub fn search_from(&mut self, rate: Rate, policy: &EffectivePolicy, journal: &mut Journal) {
        self.bucket.hold_mut().extend(policy.now, policy.configured.window / 2, HoldSource::Backoff);
        let start = Start::Climb { trigger: Trigger::Failures, from: rate.max(policy.configured.min_rate) };
        journal.about(self.route, |journal| self.bucket.start_search(start, &policy.for_route(), journal));
    }

    /// Gives the bucket an answer, as its own `slot` saw it. Returns the record of a requested probe that it has ended.
    pub fn on_answer(
        &mut self,
        answer: &Answer,
        slot: Slot,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Option<Box<StaircaseView>> {
        // The origin's bucket watches response times and overlap for all routes.
        let answer =
            Answer { rate: slot.rate, unused_slots: slot.unused_slots, latency: None, in_flight: 1, ..*answer };
        journal.about(self.route, |journal| {
            let reaction = self.bucket.on_answer(&answer, policy, journal);
            if reaction.setback == Some(Setback::Repeated) {
                self.bucket.remeasure(policy, journal);
            }
            if self.is_due(policy)
                && let Some(from) = self.bucket.rate(policy)
            {
                self.bucket.start_search(Start::Climb { trigger: Trigger::Schedule, from }, policy, journal);
            }
            reaction.finished.filter(|record| record.trigger == Trigger::Manual)
        })
    }

    pub fn view(&self, policy: &EffectivePolicy) -> Option<Limit> {
        let detail = RouteLimit {
            route: self.route,
            knee: self.bucket.knee().filter(|_| self.bucket.staircase().is_none()).map(|knee| knee.rate),
            held_for: self.bucket.hold().until().since(policy.now),
            refusals: self.evidence.refusals,
            is_on_trial: self.trial.is_some(),
            gain: self.gain,
        };
        let rate = self.bucket.rate(policy)?;
        Some(Limit { source: Source::Route, rate, binding: false, detail: LimitDetail::Route(detail) })
    }

    pub fn save_findings(&self, bucket: learned::Bucket, clock: ClockOffset) -> learned::Route {
        learned::Route {
            route: self.route.save(),
            bucket,
            refusals: self.evidence.refusals,
            chance: self.evidence.chance,
            trial: self.trial.map(|Trial { since, knee, share, answers }| learned::RouteTrial {
                since: clock.time(since),
                knee: knee.save(clock),
                share,
                answers,
            }),
            gain: self.gain.map(|(before, after)| (before.get(), after.get())),
        }
    }

    pub fn restore(
        committed: &commitments::Route,
        learned: &learned::Route,
        working: schema::working::Bucket,
        clock: ClockOffset,
    ) -> Self {
        let stored = StoredBucket { committed: committed.bucket, learned: learned.bucket, working };
        Self {
            route: Route::restore(&committed.route),
            bucket: stored.restore(None, clock),
            evidence: Evidence { refusals: learned.refusals, chance: learned.chance },
            trial: learned.trial.map(|trial| Trial {
                since: clock.moment(trial.since),
                knee: Knee::restore(&trial.knee, clock),
                share: trial.share,
                answers: trial.answers,
            }),
            gain: learned.gain.map(|(before, after)| (before.into(), after.into())),
        }
    }

    /// Whether it needs a search: it has no knee, or an old one.
    fn is_due(&self, policy: &EffectivePolicy) -> bool {
        let is_old =
            |knee: Knee| Schedule::after(knee.measured_at).next(policy.now, policy.configured) <= Some(policy.now);
        policy.may_search() && self.bucket.staircase().is_none() && self.bucket.knee().is_none_or(is_old)
    }
}
