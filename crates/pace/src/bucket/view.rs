//! A bucket, as reports show it.

use super::Bucket;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::recovery::Episode;
use crate::tuning::TUNING;
use crate::{BucketView, Limit, Note, Phase, Reason, SetBy};

/// `outer` is the tightest limit on the origin as a whole, which may be what really sets the rate.
pub(crate) fn describe_bucket(bucket: &Bucket, policy: &EffectivePolicy, outer: Option<&Limit>) -> BucketView {
    let knee = bucket.knee().or(policy.pool_knee);
    let own_rate = bucket.rate(policy);
    let outer = outer.filter(|limit| own_rate.is_none_or(|own| limit.rate <= own));
    let held_for = bucket.hold.until().since(policy.now);
    let reason = if policy.configured.observe {
        Reason::Observing
    } else if !held_for.is_zero() && bucket.hold.was_asked() {
        Reason::HeldAsAsked
    } else if let Some(Episode { signal, .. }) = episode(bucket) {
        Reason::BackingOff(signal)
    } else if let Some(limit) = outer {
        Reason::OuterLimit(limit.detail)
    } else {
        own_reason(bucket, policy)
    };
    let is_limited_by_demand = held_for.is_zero() && outer.is_none() && !is_saturated(bucket, policy);
    BucketView {
        exit: bucket.exit,
        phase: if bucket.is_blind(policy) { Phase::Cruise } else { bucket.state(policy).phase(policy) },
        rate: outer.map(|limit| limit.rate).or(own_rate),
        knee: knee.map(|knee| knee.rate),
        lower_bound: knee.is_some_and(|knee| knee.is_lower_bound()),
        measured_at: knee.map(|knee| knee.measured_at),
        held_for,
        set_by: if is_limited_by_demand { SetBy::Demand } else { reason.set_by() },
        reason,
    }
}

pub(crate) fn notes_on_bucket(bucket: &Bucket) -> Vec<Note> {
    let mut notes = Vec::new();
    if let Some(limit) = bucket.detectors.concurrency.limit() {
        notes.push(Note::ConcurrencyLowered { to: limit });
    }
    if bucket.expects_random_refusals() {
        notes.push(Note::RandomRefusals);
    }
    if episode(bucket).is_some_and(|episode| episode.signal.suggests_outage()) {
        notes.push(Note::Failing);
    }
    notes
}

fn episode(bucket: &Bucket) -> Option<Episode> {
    bucket.recovery.as_ref()?.episode
}

/// Whether demand fills the rate just now.
fn is_saturated(bucket: &Bucket, policy: &EffectivePolicy) -> bool {
    let free_since = bucket.rested_at(policy).max(bucket.hold.until());
    bucket.pacer.was_saturated() && free_since + TUNING.idle_after > policy.now
}

fn own_reason(bucket: &Bucket, policy: &EffectivePolicy) -> Reason {
    if bucket.is_blind(policy) {
        return Reason::MaxRate;
    }
    let phase = bucket.state(policy).phase(policy);
    if phase != Phase::Cruise {
        return Reason::Searching(phase);
    }
    if bucket.staircase.is_some() {
        return Reason::AtAnnouncedLimit;
    }
    if bucket.is_cut() {
        return Reason::Recovering;
    }
    let margin = policy.configured.margin;
    match policy.regime {
        Regime::Unlimited | Regime::HoldOnly => Reason::Unlimited,
        Regime::Announced(_) => Reason::AtAnnouncedLimit,
        Regime::Fixed(_) | Regime::UnderSharedLimit => Reason::FixedRate,
        Regime::Measured => match bucket.knee().or(policy.pool_knee) {
            None => Reason::StartRate,
            Some(_) if bucket.ceiling(policy) == Some(policy.max_rate) => Reason::MaxRate,
            Some(knee) if knee.is_lower_bound() => Reason::UnderLowerBound { margin: knee.margin(margin) },
            Some(_) => Reason::UnderKnee { margin },
        },
    }
}
