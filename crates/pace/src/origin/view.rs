//! An origin, as reports show it.

use super::Origin;
use crate::bucket::{Bucket, describe_bucket, notes_on_bucket};
use crate::exits::awaits_first_knee;
use crate::scope::{Context, Scopes, exit_quotas_bind, reported_buckets, total_knee, total_rate};
use crate::{BucketView, Limit, LimitDetail, Note, Rate, RateMode, Snapshot, Source, StaircaseView, Summary, Trigger};

pub(super) fn summary(origin: &Origin, cx: &Context) -> Summary {
    let scopes = &origin.scopes;
    Summary {
        rate: total_rate(scopes, cx),
        knee: total_knee(scopes, cx),
        held_for: scopes.buckets().map(|bucket| bucket.hold().until().since(cx.now)).max().unwrap_or_default(),
        paused: origin.paused,
        buckets: reported_buckets(scopes, cx).count() + usize::from(scopes.shared_limit().is_some()),
        routes: scopes.routes.as_ref().map_or(0, |routes| routes.buckets().count()),
        shared_limit: scopes.shared_limit().is_some(),
    }
}

pub(super) fn snapshot(origin: &Origin, cx: &Context) -> Snapshot {
    let scopes = &origin.scopes;
    let rate = total_rate(scopes, cx);
    let outer = outer_limits(scopes, rate, cx);
    let binding = outer.iter().find(|limit| limit.binding);
    let mut limits = own_limits(scopes, binding, cx);
    let buckets = bucket_views(scopes, binding, cx);
    limits.extend(outer);
    limits.extend(path_limits(cx));
    if let Some(routes) = &scopes.routes {
        limits.extend(routes.limits(&scopes.exit_policy(cx)));
    }
    let probed = scopes.probed_bucket();
    Snapshot {
        paused: origin.paused,
        shared_limit: scopes.shared_limit().is_some(),
        rate,
        buckets,
        limits,
        staircase: staircase_on_show(origin, cx),
        next_probe: origin.next_probe(cx.rules),
        window: scopes.probed_policy(cx).memory(probed.and_then(Bucket::knee)),
        latency_baseline: probed.and_then(|bucket| bucket.detectors().latency.baseline()),
        notes: notes(origin, cx),
    }
}

fn bucket_views(scopes: &Scopes, outer: Option<&Limit>, cx: &Context) -> Vec<BucketView> {
    let shared = scopes.shared_bucket().map(|bucket| describe_bucket(bucket, &scopes.shared_policy(cx), outer));
    let mut views = Vec::new();
    if scopes.shared_limit().is_some() {
        views.extend(shared.clone());
    }
    let policy = scopes.exit_policy(cx);
    for bucket in reported_buckets(scopes, cx) {
        let view = describe_bucket(bucket, &policy, outer);
        views.push(match &shared {
            Some(shared) => view.under(shared),
            None => view,
        });
    }
    views
}

/// The search under way, or else the last.
fn staircase_on_show(origin: &Origin, cx: &Context) -> Option<StaircaseView> {
    if let Some((_, staircase)) = origin.scopes.probed_route() {
        return Some(staircase.view(None, &origin.scopes.exit_policy(cx).for_route()));
    }
    let last = origin.prober.last_record();
    let Some(bucket) = origin.scopes.probed_bucket() else { return last.cloned() };
    let Some(staircase) = bucket.staircase() else { return last.cloned() };
    let current =
        StaircaseView { running: origin.probing(), ..staircase.view(bucket.exit(), &origin.scopes.probed_policy(cx)) };
    // A probe that found nothing stays on show until the one that follows it has something to show.
    let has_just_begun = current.trigger == Trigger::First && current.stages.len() <= 1;
    match last {
        Some(last) if has_just_begun => Some(last.clone()),
        _ => Some(current),
    }
}

/// The limits on all exits together, given the `total` rate in force.
fn outer_limits(scopes: &Scopes, total: Option<Rate>, cx: &Context) -> Vec<Limit> {
    let cap = |source, rate, detail| Limit { source, rate, binding: total.is_none_or(|total| rate <= total), detail };
    let mut limits = Vec::new();
    if let Some(quotas) = scopes.quotas(cx.limits) {
        for mut limit in quotas.limits(cx.now) {
            if matches!(limit.detail, LimitDetail::Quota { scope, .. } if scope.per_exit) {
                limit.binding = exit_quotas_bind(scopes, cx);
            }
            limits.push(limit);
        }
    }
    if let Some(rate) = cx.limits.robots() {
        limits.push(cap(Source::Robots, rate, LimitDetail::Robots));
    }
    if let Some(rate) = cx.rules.total_limit() {
        limits.push(cap(Source::MaxTotalRate, rate, LimitDetail::MaxTotalRate));
    }
    limits
}

/// The limits on the probed bucket. None of them binds while an `outer` one does.
fn own_limits(scopes: &Scopes, outer: Option<&Limit>, cx: &Context) -> Vec<Limit> {
    let configured = &cx.rules.policy;
    let may_bind = outer.is_none();
    let mut limits = Vec::new();
    match configured.rate {
        RateMode::Unlimited => {}
        RateMode::Fixed(rate) => {
            limits.push(Limit { source: Source::FixedRate, rate, binding: may_bind, detail: LimitDetail::FixedRate })
        }
        RateMode::Auto => {
            let (bucket, policy) = (scopes.probed_bucket(), scopes.probed_policy(cx));
            if let Some(knee) = bucket.and_then(Bucket::knee).or(policy.pool_knee) {
                let margin = knee.margin(configured.margin);
                let rate = knee.rate.times(margin);
                let binding = may_bind && rate <= policy.max_rate && !scopes.is_probing(cx.limits);
                let detail = LimitDetail::Knee { knee: knee.rate, lower_bound: knee.is_lower_bound(), margin };
                limits.push(Limit { source: Source::Knee, rate, binding, detail });
            }
            let is_at_max = bucket.and_then(|bucket| bucket.rate(&policy)).is_some_and(|rate| rate >= policy.max_rate);
            limits.push(Limit {
                source: Source::MaxRate,
                rate: configured.max_rate,
                binding: may_bind && is_at_max,
                detail: LimitDetail::MaxRate,
            });
        }
    }
    limits
}

fn path_limits(cx: &Context) -> impl Iterator<Item = Limit> {
    let rates = cx.rules.policy.path_rates.iter().enumerate();
    rates.filter_map(|(path, &rate)| {
        Some(Limit { source: Source::Path(path), rate: rate?, binding: false, detail: LimitDetail::Path })
    })
}

fn notes(origin: &Origin, cx: &Context) -> Vec<Note> {
    let bucket = origin.scopes.shared_bucket().or(origin.scopes.probed_bucket());
    let mut notes = bucket.map(notes_on_bucket).unwrap_or_default();
    notes.extend(origin.refusals.notes());
    notes.extend(origin.scopes.assets.as_ref().and_then(|assets| assets.note(&origin.scopes.exit_policy(cx))));
    if let Some(knee) = origin.prober.hint() {
        notes.push(Note::KneeIsAHint { knee });
    }
    let exits = origin.scopes.width(cx.rules);
    if exits < cx.rules.pool.len() && !awaits_first_knee(&origin.scopes.exit_policy(cx)) {
        notes.push(Note::PoolWidening { exits });
    }
    notes
}
