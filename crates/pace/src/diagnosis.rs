//! What one answer means. [`diagnose`] is pure: it changes no rate and starts no hold. `Bucket::apply` does that.
//!
//! A new way to read answers is a detector in [`Detectors`], a case in [`Diagnosis`], and an arm in `Bucket::apply`.

use std::time::Duration;

use crate::answer::Answer;
use crate::detect::{Detectors, RandomRefusalDetector, Timing, Trend, Watch};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::knee::Knee;
use crate::limit::Hold;
use crate::recovery::{Closure, Onset, Randomness, Recovery, Reopening};
use crate::search::Staircase;
use crate::tuning::TUNING;
use crate::{Outcome, Phase, Rate, RequestKind, Signal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Diagnosis {
    /// The site accepted the request. `closure` is set for the first such after a hold, and says what that was about.
    Clean {
        closure: Option<Closure>,
        load: Load,
    },
    /// Nothing follows from it: a stray failure, a reply that is in doubt, or an attempt that never reached the site.
    Inconclusive,
    /// A refusal of a request that left before the last reaction. It belongs to a wave that has been acted on.
    Stale(Signal),
    /// A further refusal in an episode.
    StillClosed(Signal),
    /// A refusal just after the site seemed to have reopened. The last episode was not over.
    Relapse(Signal),
    /// Answers have begun to take this long, which counts as a refusal until a pause shows otherwise.
    Slow(Duration),
    /// The answer after a hold for slow answers took this long too.
    StillSlow(Duration),
    /// A refusal from a site that has accepted nothing yet, so no rate is to blame.
    NeverAnswered(Signal),
    /// A refusal of a quick asset, or of requests that a stall has bunched, for which the pace is not to blame.
    Unpaced(Signal),
    /// A refusal that going slower will not cure.
    Unrelated(Signal),
    /// A refusal that the site would have made at any rate.
    Random(Signal),
    RateLimited(Signal, Onset),
    ConcurrencyLimited(Signal, Onset),
}

/// What an accepted request says about the load on the site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    /// Nothing: it fetched robots.txt or a quick asset, which sites often serve from elsewhere.
    Uncounted,
    /// Nothing, since a cache answered. Its slot can go to another request.
    Cached,
    /// Nothing about the rate in force, since it left before the last reaction.
    Stale,
    Normal,
    /// It took this long at a rate that cannot be the cause.
    SlowAnyway(Duration),
}

/// What a diagnosis reads of a bucket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BucketState<'a> {
    pub detectors: &'a Detectors,
    pub recovery: Option<&'a Recovery>,
    pub hold: &'a Hold,
    pub staircase: Option<&'a Staircase>,
    pub knee: Option<&'a Knee>,
    pub rate: Option<Rate>,
}

/// The detectors' state with the answer counted, for the bucket to keep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence {
    pub detectors: Detectors,
    /// `None` if the answer was not put to this detector.
    pub random_refusals: Option<RandomRefusalDetector>,
}

pub(crate) fn diagnose(answer: &Answer, bucket: &BucketState, policy: &EffectivePolicy) -> (Diagnosis, Evidence) {
    let mut evidence = Evidence { detectors: *bucket.detectors, random_refusals: None };
    let diagnosis = match answer.outcome {
        Outcome::Clean => diagnose_clean(answer, bucket, policy, &mut evidence.detectors),
        Outcome::Doubtful | Outcome::Unknown => Diagnosis::Inconclusive,
        Outcome::Unrelated(signal) => Diagnosis::Unrelated(signal),
        Outcome::Pushback(signal) => diagnose_refusal(signal, answer, bucket, policy, &mut evidence),
        Outcome::Failure(signal) | Outcome::Denial(signal) => {
            if amounts_to_refusal(signal, answer, bucket, &mut evidence.detectors) {
                diagnose_refusal(signal, answer, bucket, policy, &mut evidence)
            } else {
                Diagnosis::Inconclusive
            }
        }
    };
    (diagnosis, evidence)
}

fn diagnose_clean(
    answer: &Answer,
    bucket: &BucketState,
    policy: &EffectivePolicy,
    detectors: &mut Detectors,
) -> Diagnosis {
    if answer.is_quick {
        detectors.has_answered = true;
        return Diagnosis::Clean { closure: None, load: Load::Uncounted };
    }
    if answer.cached && answer.kind != RequestKind::Robots {
        return Diagnosis::Clean { closure: None, load: Load::Cached };
    }
    let closure = bucket.hold.is_tested_by(answer.sent).then(|| explain_closure(bucket, policy));
    if answer.kind == RequestKind::Robots {
        return Diagnosis::Clean { closure, load: Load::Uncounted };
    }
    detectors.on_clean(answer.in_flight);
    if bucket.is_stale(answer) {
        return Diagnosis::Clean { closure, load: Load::Stale };
    }
    let (Some(latency), Some(_)) = (answer.latency, answer.rate) else {
        return Diagnosis::Clean { closure, load: Load::Normal };
    };
    if let Some(episode) = bucket.recovery.and_then(|recovery| recovery.episode)
        && episode.signal == Signal::Latency
        && detectors.latency.is_slow(latency, answer.route)
    {
        // A queue drains and a limiter forgets, but a slow page is slow after any pause.
        if !episode.was_refused_again() || answer.sent < episode.since + policy.longest_pause_for_latency() {
            return Diagnosis::StillSlow(latency);
        }
        return Diagnosis::Clean { closure: closure.map(|_| Closure::Ordinary), load: Load::SlowAnyway(latency) };
    }
    if detectors.stall.on_clean(bucket.timing(answer, latency)) {
        return Diagnosis::Clean { closure, load: Load::Normal };
    }
    let starts_search = matches!(closure, Some(Closure::LongWindow(_) | Closure::Random)) && policy.may_search();
    let tests_knee = bucket.has_untested_latency_knee();
    let watch = if bucket.staircase.is_some() || starts_search || tests_knee { Watch::Close } else { Watch::Loose };
    match detectors.latency.observe(latency, answer.route, watch) {
        Trend::Steady => Diagnosis::Clean { closure, load: Load::Normal },
        // A knee that was real would keep answers quick.
        Trend::Rising(level) if tests_knee && bucket.detectors.clean_run >= TUNING.random_min_gap => {
            Diagnosis::Clean { closure, load: Load::SlowAnyway(level) }
        }
        Trend::Rising(level) => Diagnosis::Slow(level.max(latency)),
    }
}

/// Long windows and random refusals only matter to a bucket that measures, and a long window only if we exceed it.
fn explain_closure(bucket: &BucketState, policy: &EffectivePolicy) -> Closure {
    let Some(recovery) = bucket.recovery else { return Closure::Ordinary };
    let is_exceeded = |limit: Rate| policy.ceiling(bucket.knee.copied()).is_some_and(|ceiling| limit < ceiling);
    match recovery.explain(bucket.reopening(policy)) {
        Closure::LongWindow(cycle) if !policy.may_search() || !is_exceeded(cycle.rate) => Closure::Ordinary,
        Closure::Random if policy.regime != Regime::Measured => Closure::Ordinary,
        closure => closure,
    }
}

/// Whether a failure or a denial, which proves nothing alone, prolongs an episode or is one too many.
fn amounts_to_refusal(signal: Signal, answer: &Answer, bucket: &BucketState, detectors: &mut Detectors) -> bool {
    if bucket.is_stale(answer) {
        return false;
    }
    let is_failure = matches!(answer.outcome, Outcome::Failure(_));
    if let Some(open) = bucket.episode_signal()
        && (is_failure || signal == open || signal.suggests_outage())
    {
        return true;
    }
    // Retries of a few broken pages would add up to a refusal.
    if answer.kind == RequestKind::Retry {
        return false;
    }
    if is_failure {
        detectors.failures.on_failure()
    } else if detectors.has_answered {
        detectors.failures.on_denial()
    } else {
        false
    }
}

fn diagnose_refusal(
    signal: Signal,
    answer: &Answer,
    bucket: &BucketState,
    policy: &EffectivePolicy,
    evidence: &mut Evidence,
) -> Diagnosis {
    // In a tunnel we see no answers, but the scraper did.
    if signal == Signal::Feedback {
        evidence.detectors.has_answered = true;
    }
    if bucket.is_stale(answer) {
        return Diagnosis::Stale(signal);
    }
    if answer.is_quick {
        return Diagnosis::Unpaced(signal);
    }
    // The textbook method takes every refusal at face value.
    if !bucket.staircase.is_some_and(Staircase::is_textbook) {
        if bucket.episode_signal().is_some() {
            evidence.detectors.concurrency.on_still_closed(answer.in_flight);
            return Diagnosis::StillClosed(signal);
        }
        evidence.random_refusals = random_refusal_detector(answer, bucket, policy);
        if let Some(detector) = &mut evidence.random_refusals {
            let hold = answer.retry_after.unwrap_or(TUNING.min_hold);
            let is_random = detector.on_refusal(policy.now, bucket.detectors.clean_run, hold, policy.configured.window);
            if is_random {
                return Diagnosis::Random(signal);
            }
        }
        if !evidence.detectors.has_answered {
            return Diagnosis::NeverAnswered(signal);
        }
        // A cut that was not needed heals by itself, but a knee does not.
        if let (Some(latency), Some(rate), Some(_)) = (answer.latency, answer.rate, bucket.staircase)
            && signal != Signal::Timeout
            && evidence.detectors.stall.on_refusal(bucket.timing(answer, latency), rate.interval())
        {
            return Diagnosis::Unpaced(signal);
        }
    }
    let onset = onset(answer, bucket, policy);
    // A refusal that is slow to come fills the concurrency by itself, so what was in flight says nothing.
    let is_slow = signal == Signal::Timeout
        || answer.latency.is_some_and(|latency| bucket.detectors.latency.is_slow(latency, answer.route));
    if evidence.detectors.concurrency.on_refusal(if is_slow { 1 } else { answer.in_flight }) {
        Diagnosis::ConcurrencyLimited(signal, onset)
    } else if is_relapse(answer, bucket, policy) {
        Diagnosis::Relapse(signal)
    } else {
        Diagnosis::RateLimited(signal, onset)
    }
}

/// Whether a rate that should be safe was refused before the limiter could recover from the last refusal. One request
/// that gets through proves little where a window frees its slots one by one, or each back end counts for itself.
fn is_relapse(answer: &Answer, bucket: &BucketState, policy: &EffectivePolicy) -> bool {
    policy.regime == Regime::Measured
        && answer.retry_after.is_none()
        && bucket.phase(policy) == Phase::Cruise
        && bucket.detectors.clean_run < TUNING.relapse_answers
        && bucket.recovery.is_some_and(|recovery| recovery.may_relapse(policy.now, policy.configured.window))
}

/// The detector to put a refusal to, if the site is thought to refuse at random and this is its own plain refusal.
fn random_refusal_detector(
    answer: &Answer,
    bucket: &BucketState,
    policy: &EffectivePolicy,
) -> Option<RandomRefusalDetector> {
    if !matches!(answer.outcome, Outcome::Pushback(signal) if signal != Signal::Feedback) {
        return None;
    }
    match bucket.recovery.and_then(|recovery| recovery.random_refusals) {
        None if policy.expects_random_refusals => Some(RandomRefusalDetector::default()),
        own => own,
    }
}

fn onset(answer: &Answer, bucket: &BucketState, policy: &EffectivePolicy) -> Onset {
    let phase = bucket.phase(policy);
    let is_isolated =
        RandomRefusalDetector::is_isolated(bucket.detectors.clean_run, answer.retry_after, policy.configured.window);
    let randomness = match phase {
        _ if !matches!(answer.outcome, Outcome::Pushback(_)) => Randomness::Unknown,
        Phase::Climb | Phase::Creep => Randomness::Unknown,
        _ if !is_isolated => Randomness::Unlikely,
        Phase::Cruise | Phase::Rest => Randomness::Likely(TUNING.random_score_safe),
        Phase::Confirm => Randomness::Likely(TUNING.random_score_confirming),
    };
    Onset { randomness, while_cruising: phase == Phase::Cruise }
}

impl BucketState<'_> {
    /// A search that is parked at an announced limit counts as cruising.
    pub fn phase(&self, policy: &EffectivePolicy) -> Phase {
        match self.staircase {
            Some(staircase) if !staircase.is_parked(policy.announced) => staircase.phase(),
            _ => Phase::Cruise,
        }
    }

    /// A shorter hold than one interval would change nothing.
    pub fn shortest_hold(&self) -> Duration {
        self.rate.map_or(TUNING.min_hold, |rate| rate.interval().max(TUNING.min_hold))
    }

    pub fn reopening(&self, policy: &EffectivePolicy) -> Reopening {
        Reopening {
            at: self.hold.until(),
            long_after: policy.configured.window.max(self.shortest_hold().saturating_mul(TUNING.long_closure_holds)),
            during_search: self.staircase.is_some(),
        }
    }

    /// Whether it cruises under a knee that slow answers gave, and has not yet done so for long.
    pub fn has_untested_latency_knee(&self) -> bool {
        let (Some(knee), Some(since)) = (self.knee, self.recovery.and_then(|recovery| recovery.slow_since)) else {
            return false;
        };
        self.staircase.is_none() && !knee.is_lower_bound() && knee.measured_at >= since
    }

    fn timing(&self, answer: &Answer, latency: Duration) -> Timing {
        Timing { sent: answer.sent, latency, is_slow: self.detectors.latency.is_slow(latency, answer.route) }
    }

    fn is_stale(&self, answer: &Answer) -> bool {
        self.recovery.is_some_and(|recovery| recovery.is_stale(answer.sent))
    }

    fn episode_signal(&self) -> Option<Signal> {
        Some(self.recovery?.episode?.signal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, clean_at, policy_at, rate, refused_at, secs};
    use crate::limit::HoldSource;

    const TOO_MANY: Signal = Signal::TooManyRequests;

    /// A cruising bucket that keeps its evidence and never reacts.
    #[derive(Default)]
    struct Bench {
        detectors: Detectors,
        recovery: Recovery,
        hold: Hold,
    }

    impl Bench {
        fn after_clean(answers: u32) -> Self {
            let mut bench = Self::default();
            for _ in 0..answers {
                bench.diagnose(clean_at(0.0));
            }
            bench
        }

        fn diagnose(&mut self, answer: Answer) -> Diagnosis {
            let Self { detectors, recovery, hold } = &*self;
            let recovery = Some(recovery);
            let bucket = BucketState { detectors, recovery, hold, staircase: None, knee: None, rate: Some(rate(1.0)) };
            let (diagnosis, evidence) = diagnose(&answer, &bucket, &policy_at(1000.0));
            self.detectors = evidence.detectors;
            diagnosis
        }
    }

    fn answer(outcome: Outcome) -> Answer {
        Answer { outcome, ..clean_at(20.0) }
    }

    #[test]
    fn a_refusal_blames_the_rate_only_once_the_site_has_answered() {
        assert_eq!(Bench::default().diagnose(refused_at(1.0)), Diagnosis::NeverAnswered(TOO_MANY));
        assert!(matches!(Bench::after_clean(1).diagnose(refused_at(1.0)), Diagnosis::RateLimited(TOO_MANY, _)));
        let feedback = Answer::from_scraper(at(1.0), None);
        assert!(matches!(Bench::default().diagnose(feedback), Diagnosis::RateLimited(Signal::Feedback, _)));
    }

    #[test]
    fn answers_to_requests_sent_before_the_last_reaction_are_stale() {
        let mut bench = Bench::after_clean(1);
        bench.recovery.on_refusal(at(10.0), TOO_MANY);
        assert_eq!(bench.diagnose(refused_at(9.0)), Diagnosis::Stale(TOO_MANY));
        assert_eq!(bench.diagnose(clean_at(9.0)), Diagnosis::Clean { closure: None, load: Load::Stale });
        assert_eq!(bench.diagnose(refused_at(11.0)), Diagnosis::StillClosed(TOO_MANY));
    }

    #[test]
    fn failures_add_up_to_a_refusal_but_their_retries_do_not() {
        let mut bench = Bench::after_clean(1);
        let failure = answer(Outcome::Failure(Signal::Timeout));
        for inconclusive in [failure, failure, Answer { kind: RequestKind::Retry, ..failure }] {
            assert_eq!(bench.diagnose(inconclusive), Diagnosis::Inconclusive);
        }
        assert!(matches!(bench.diagnose(failure), Diagnosis::RateLimited(Signal::Timeout, _)));
    }

    #[test]
    fn one_failure_prolongs_an_episode_and_an_unrelated_403_does_not() {
        let mut bench = Bench::after_clean(1);
        bench.recovery.on_refusal(at(10.0), TOO_MANY);
        assert_eq!(bench.diagnose(answer(Outcome::Failure(Signal::Reset))), Diagnosis::StillClosed(Signal::Reset));
        assert_eq!(bench.diagnose(answer(Outcome::Denial(Signal::Forbidden))), Diagnosis::Inconclusive);
    }

    #[test]
    fn a_refusal_is_random_only_if_that_is_expected_and_its_wait_is_brief() {
        let mut bench = Bench::after_clean(100);
        let onset = Onset { randomness: Randomness::Likely(TUNING.random_score_safe), while_cruising: true };
        assert_eq!(bench.diagnose(refused_at(1.0)), Diagnosis::RateLimited(TOO_MANY, onset));
        bench.recovery.expect_random_refusals();
        assert_eq!(bench.diagnose(refused_at(1.0)), Diagnosis::Random(TOO_MANY));
        let long = Answer { retry_after: Some(secs(60.0)), ..refused_at(1.0) };
        assert_eq!(
            bench.diagnose(long),
            Diagnosis::RateLimited(TOO_MANY, Onset { randomness: Randomness::Unlikely, ..onset })
        );
    }

    #[test]
    fn the_second_refusal_at_an_unproven_concurrency_blames_that() {
        let mut bench = Bench::after_clean(10);
        let crowded = Answer { in_flight: 4, ..refused_at(1.0) };
        assert!(matches!(bench.diagnose(crowded), Diagnosis::RateLimited(..)));
        assert!(matches!(bench.diagnose(crowded), Diagnosis::ConcurrencyLimited(..)));
    }

    #[test]
    fn robots_txt_can_end_an_outage_but_counts_for_nothing_else() {
        let mut bench = Bench::default();
        bench.recovery.on_refusal(at(0.0), Signal::ServerError);
        bench.recovery.on_refusal(at(100.0), Signal::ServerError);
        bench.hold.extend(at(100.0), secs(200.0), HoldSource::Backoff);
        let closure = Some(Closure::Outage { lasted: secs(300.0) });
        let robots = Answer { kind: RequestKind::Robots, ..clean_at(300.0) };
        assert_eq!(bench.diagnose(robots), Diagnosis::Clean { closure, load: Load::Uncounted });
        assert!(!bench.detectors.has_answered);
    }
}
