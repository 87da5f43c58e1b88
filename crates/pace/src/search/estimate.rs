//! What refusals say about a limit. Every function is pure.
//!
//! In the formulas, `A(t)` is the [`ArrivalCurve`]: the requests accepted that were sent up to time `t`. Refusal `i`
//! was sent at `tᵢ` under the rate `rᵢ`. `B(r, t)` is [`ArrivalCurve::backlog`].

use std::time::Duration;

use super::curve::{ArrivalCurve, Refusal};
use crate::Rate;
use crate::tuning::TUNING;

/// What a limiter had to spare when a search began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LimiterState {
    /// Its whole burst allowance.
    Rested,
    /// Little or nothing, since it had just refused. The search has not seen how large its allowance is.
    Drained,
}

/// A limiter that the site may have.
#[derive(Clone, Copy, Debug)]
pub(super) struct TokenBucket {
    pub rate: Rate,
    /// In requests.
    pub size: f32,
}

impl TokenBucket {
    /// The one that refills at `rate` and runs dry at `refusal`: `size = B(rate, t)`.
    pub fn that_refuses(curve: &ArrivalCurve, refusal: Refusal, rate: Rate) -> Self {
        Self { rate, size: curve.backlog(rate, refusal.sent) as f32 }
    }
}

/// The limit, if the refusal came from a window of length `span` that has just filled.
///
/// `min(r, max(at_least, (A(t) − A(t − span)) / span))`
pub(super) fn window_estimate(curve: &ArrivalCurve, refusal: Refusal, span: Duration, at_least: Rate) -> Rate {
    curve.rate(refusal.sent, span).max(at_least).min(refusal.rate)
}

/// The limit, if both refusals came from a token bucket. For other limiters it errs low: they forgive faster.
///
/// A token bucket is equally empty at each refusal, so whatever its size, its rate is the lowest `r` from the
/// [`sustained_rate`] up to `r₂` with `B(r, t₂) ≤ B(r, t₁) + ½`. That needs a bucket that was full when the curve
/// began. Otherwise `B(r, t₁)` understates its size, and only the sustained rate is known.
pub(super) fn token_bucket_estimate(
    curve: &ArrivalCurve,
    first: Refusal,
    second: Refusal,
    at_start: LimiterState,
) -> Rate {
    let mut rate = sustained_rate(curve, first, second);
    if at_start == LimiterState::Drained {
        return rate;
    }
    while rate < second.rate
        && curve.backlog(rate, second.sent) > curve.backlog(rate, first.sent) + TUNING.count_uncertainty
    {
        rate = rate.times(TUNING.refill_resolution);
    }
    rate.min(second.rate)
}

/// A rate that the site has kept up, since it had nothing to spare at either refusal.
///
/// `max(1, A(t₂) − A(t₁) − ½) / min(t₂ − t₁, o₂ − o₁)`, where `oᵢ` is when the Retry-After of refusal `i` ran out. A
/// window's allowance lasts from one opening to the next, however early in it the refusal came.
pub(super) fn sustained_rate(curve: &ArrivalCurve, first: Refusal, second: Refusal) -> Rate {
    let between_refusals = second.sent.since(first.sent);
    let span = match (first.opens_at, second.opens_at) {
        (Some(first), Some(second)) if second > first => between_refusals.min(second.since(first)),
        _ => between_refusals,
    };
    Rate::of((curve.accepted(second.sent, between_refusals) - TUNING.count_uncertainty).max(1.0), span)
}

/// The knee, from two estimates that agree: their weighted geometric mean, `by_tokens × (by_window / by_tokens)^w`.
/// `w` favours the window if the site stayed closed for longer than a token bucket would.
pub(super) fn blend(by_tokens: Rate, by_window: Rate, closed_for: Duration) -> Rate {
    let stayed_closed = closed_for > by_tokens.interval().saturating_mul(TUNING.closed_tokens);
    let weight = if stayed_closed { TUNING.window_weight_if_closed } else { TUNING.window_weight_if_quick };
    by_tokens.times((by_window.get() / by_tokens.get()).powf(weight))
}

/// How many requests at `rate` surely use up what `bucket` refills during a hold.
///
/// `margin × min(size, bucket.rate × hold) / (1 − bucket.rate / rate)`
pub(super) fn requests_to_drain(bucket: TokenBucket, rate: Rate, hold: Duration) -> u32 {
    let refilled = f64::from(bucket.size).min(bucket.rate.get() * hold.as_secs_f64());
    let excess = (1.0 - bucket.rate.get() / rate.get()).max(TUNING.prove_min_excess);
    (TUNING.prove_drain_margin * refilled / excess) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Moment;
    use crate::fixtures::{assert_near, at, rate, secs};

    /// Sends at `rate` from `now` until a token bucket that has `tokens` and refills at 2/s refuses.
    fn drain(curve: &mut ArrivalCurve, mut now: Moment, mut tokens: f64, rate: Rate) -> Refusal {
        while tokens >= 1.0 {
            curve.accept(now, 16);
            now = now + rate.interval();
            tokens += 2.0 / rate.get() - 1.0;
        }
        Refusal { sent: now, rate, opens_at: None }
    }

    #[test]
    fn two_refusals_give_a_token_buckets_rate_even_if_it_overflowed_between_them() {
        for (idle, tokens) in [(10.0, 20.0), (600.0, 50.0)] {
            let mut curve = ArrivalCurve::default();
            let first = drain(&mut curve, at(0.0), 50.0, rate(16.0));
            let second = drain(&mut curve, first.sent + secs(idle), tokens, rate(3.0));
            let [rested, drained] = [LimiterState::Rested, LimiterState::Drained]
                .map(|at_start| token_bucket_estimate(&curve, first, second, at_start).get());
            assert!(drained <= 2.02 && (1.9..2.1).contains(&rested), "{drained} and {rested} after {idle} s");
        }
    }

    #[test]
    fn the_window_estimate_is_what_was_accepted_over_the_span() {
        let mut curve = ArrivalCurve::default();
        let refusal = drain(&mut curve, at(0.0), 90.5, rate(8.0));
        assert_near(window_estimate(&curve, refusal, secs(60.0), Rate::MIN), 2.0);
        assert_eq!(window_estimate(&curve, refusal, secs(60.0), rate(3.0)), rate(3.0));
        assert_eq!(window_estimate(&curve, refusal, secs(60.0), rate(99.0)), refusal.rate);
    }

    #[test]
    fn a_window_is_measured_from_opening_to_opening() {
        let mut curve = ArrivalCurve::default();
        let first = Refusal { sent: at(10.0), rate: rate(9.0), opens_at: Some(at(60.0)) };
        let second = Refusal { opens_at: Some(at(120.0)), ..drain(&mut curve, at(60.0), 60.5, rate(4.0)) };
        assert_near(sustained_rate(&curve, first, second), 2.0);
    }

    #[test]
    fn a_long_closure_moves_the_knee_towards_the_window_estimate() {
        assert_near(blend(rate(1.0), rate(16.0), secs(1.0)), 2.0);
        assert_near(blend(rate(1.0), rate(16.0), secs(30.0)), 8.0);
    }

    #[test]
    fn a_proof_outlasts_what_a_bucket_refills_up_to_its_size() {
        let bucket = TokenBucket { rate: rate(1.0), size: 30.0 };
        assert_eq!([10.0, 3600.0].map(|hold| requests_to_drain(bucket, rate(2.0), secs(hold))), [30, 90]);
    }
}
