//! Limits that a site announces in its fields, in whatever dialect.

mod ietf;
mod separate;

use std::time::Duration;

use pace::{Moment, Quota};

use crate::head::{Head, readable};
use crate::time::{self, LONGEST, ROUNDING};

/// Each announced limit.
pub fn read(head: &Head) -> Vec<Quota> {
    let now = site_time(head);
    let fields: Vec<Field> = (head.headers.iter())
        .filter_map(|(name, value)| Some(Field { name: stem(name.as_str())?, value: readable(value) }))
        .take(MAX_FIELDS)
        .collect();
    let mut quotas = separate::read(&fields, now);
    ietf::read(&fields, now, &mut quotas);
    quotas.extend(riot(head, "x-app-rate-limit", "x-app-rate-limit-count"));
    quotas.extend(head.lines(SHOPIFY).filter_map(shopify).take(1));
    quotas.retain(|quota| quota.remaining.is_some() || (quota.limit.is_some() && quota.window.is_some()));
    // A site may say the same in two dialects.
    let mut distinct = Vec::new();
    for quota in quotas {
        if !distinct.contains(&quota) {
            distinct.push(quota);
        }
    }
    distinct
}

/// A hash of the resource that the quotas belong to, or 0.
pub fn resource(head: &Head) -> u64 {
    let named = head.headers.iter().find(|(name, _)| stem(name.as_str()) == Some("resource"));
    named.map_or(0, |(_, value)| crate::prose::hash(value.as_bytes()))
}

pub fn is_field(name: &str) -> bool {
    stem(name).is_some() || name == SHOPIFY || name == "x-app-rate-limit"
}

/// A quota field, named by what follows its `X-RateLimit-`.
struct Field<'a> {
    name: &'a str,
    value: &'a str,
}

fn stem(name: &str) -> Option<&str> {
    let name = name.strip_prefix("x-").or_else(|| name.strip_prefix("anthropic-")).unwrap_or(name);
    let rest = name.strip_prefix("ratelimit").or_else(|| name.strip_prefix("rate-limit"))?;
    Some(rest.trim_start_matches('-'))
}

/// Our clock where it agrees with `Date` to the second. `Date` alone would waste up to a second of every window.
fn site_time(head: &Head) -> Moment {
    let date = head.site_time();
    if (date..date + ROUNDING).contains(&head.now) { head.now } else { date }
}

/// From now until the reset has surely passed. The unit is told by the value.
fn reset(text: &str, now: Moment) -> Option<Duration> {
    let fine = Duration::from_millis(1);
    let wait = if let Some(count) = time::number(text) {
        let decimals = text.split_once('.').map_or(0, |(_, decimals)| decimals.trim_end_matches('0').len().min(3));
        let rounding = ROUNDING / 10u32.pow(decimals as u32);
        match count {
            ..0.0 => Duration::ZERO,
            ..1e9 => time::seconds(count) + rounding,
            // An epoch gets the whole second however fine it is, since our reading of the site's clock is not.
            ..1e12 => (time::epoch(count) + ROUNDING).since(now),
            _ => (time::epoch(count / 1e3) + ROUNDING).since(now),
        }
    } else if let Some(span) = time::span(text) {
        span + if span.subsec_nanos() == 0 { ROUNDING } else { fine }
    } else {
        let to_the_minute = text.split('+').next()?.matches(':').count() == 1;
        (time::date(text)? + if to_the_minute { 60 * ROUNDING } else { ROUNDING }).since(now)
    };
    Some(wait.min(LONGEST))
}

/// A count of requests. One that is overdrawn is zero.
fn count(text: &str) -> Option<u64> {
    time::number(text).map(|count| count as u64)
}

fn limit(text: &str) -> Option<u64> {
    count(text).filter(|&limit| limit > 0)
}

fn window(text: &str) -> Option<Duration> {
    time::span_or_seconds(text).filter(|window| !window.is_zero())
}

/// `20:1,100:120` is requests to seconds, and the count field has the same shape.
fn riot(head: &Head, limits: &'static str, counts: &'static str) -> Vec<Quota> {
    let pairs = |name| {
        let pairs = head.lines(name).flat_map(|line| line.split(',')).filter_map(|pair| pair.split_once(':'));
        pairs.filter_map(|(requests, span)| Some((count(requests)?, window(span)?))).take(MAX_ITEMS)
    };
    let quota = |(limit, window): (u64, Duration)| {
        let used = pairs(counts).filter(|&(_, span)| span == window).map(|(used, _)| used).max();
        let remaining = used.map(|used| limit.saturating_sub(used));
        Quota { limit: Some(limit), remaining, reset: None, window: Some(window) }
    };
    pairs(limits).filter(|&(limit, _)| limit > 0).map(quota).collect()
}

/// `32/40` is how full a leaky bucket is.
fn shopify(line: &str) -> Option<Quota> {
    let (used, size) = line.split_once('/')?;
    let (used, size) = (count(used)?, limit(size)?);
    Some(Quota {
        limit: Some(size),
        remaining: Some(size.saturating_sub(used)),
        reset: None,
        window: Some(SHOPIFY_DRAIN),
    })
}

const SHOPIFY: &str = "x-shopify-shop-api-call-limit";

/// The standard bucket holds 40 and leaks 2 a second; the larger plans scale both.
const SHOPIFY_DRAIN: Duration = Duration::from_secs(20);

/// Bounds on the work that one reply can cause. Real ones have under a dozen fields, and four windows at most.
const MAX_FIELDS: usize = 64;
const MAX_ITEMS: usize = 16;
