//! Limits that a site announces in its fields, in whatever dialect.

mod ietf;
mod name;
mod separate;

use std::time::Duration;

use pace::{Moment, Quota};

use crate::hash::hash;
use crate::head::{Head, readable};
use crate::time::{self, LONGEST, ROUNDING};
use name::{Name, Part};

/// Each announced limit.
pub fn read(head: &Head) -> Vec<Quota> {
    let now = site_time(head);
    let fields = fields(head);
    let mut quotas = separate::read(&fields, now);
    ietf::read(&fields, now, &mut quotas);
    quotas.extend(
        fields.iter().filter(|field| field.name.part == Part::Whole).filter_map(|field| in_json(field.value, now)),
    );
    quotas.extend(riot(head, "x-app-rate-limit", "x-app-rate-limit-count"));
    quotas.extend(head.lines(SHOPIFY).filter_map(shopify).take(1));
    let lone_reset =
        quotas.iter().filter(|quota| quota.limit.is_none() && quota.remaining.is_none()).find_map(|quota| quota.reset);
    quotas.retain(|quota| quota.remaining.is_some() || (quota.limit.is_some() && quota.window.is_some()));
    let mut quotas = distinct(quotas);
    // A reset that names no window is that of the one that is spent.
    for quota in quotas.iter_mut().filter(|quota| quota.remaining == Some(0)) {
        quota.reset = quota.reset.or(lone_reset);
    }
    quotas
}

/// For a refusal: the reset of a quota that `read` leaves out, such as one of tokens, unless some of it is left.
pub fn reset_as_wait(head: &Head) -> Option<Duration> {
    separate::exhausted_reset(&fields(head), site_time(head))
}

/// A hash of the resource or bucket that the quotas belong to, or 0.
pub fn resource(head: &Head) -> u64 {
    // Only one counts, since some sites add a second to their refusals alone.
    let named = ["resource", "bucket", "group", "category", "scope"].into_iter().find_map(|word| {
        let names_it =
            |name: &str| name.ends_with(word) && Name::parse(name).is_some_and(|name| name.part == Part::Bucket);
        head.headers.iter().find(|(name, _)| names_it(name.as_str()))
    });
    named.map_or(0, |(_, value)| hash(value.as_bytes()))
}

/// Whether a field may be about a quota. Every field of every reply is asked, so this only looks for a word.
pub fn is_field(name: &str) -> bool {
    // One pass, since every field of every reply comes here.
    name.as_bytes().windows(5).any(|part| matches!(part, b"limit" | b"remai" | b"quota"))
}

struct Field<'a> {
    name: Name<'a>,
    value: &'a str,
}

fn fields<'a>(head: &Head<'a>) -> Vec<Field<'a>> {
    let is_candidate = |name: &str| is_field(name) || name.contains("reset") || name.contains("request");
    let candidates = head.headers.iter().filter(|(name, _)| is_candidate(name.as_str())).take(MAX_FIELDS);
    candidates
        .filter_map(|(name, value)| Some(Field { name: Name::parse(name.as_str())?, value: readable(value) }))
        .collect()
}

/// Joins what a site says in two dialects, so that the reset stated in one is not assumed in the other.
fn distinct(quotas: Vec<Quota>) -> Vec<Quota> {
    let agree = |a: Option<Duration>, b: Option<Duration>| a.is_none() || b.is_none() || a == b;
    let mut distinct: Vec<Quota> = Vec::new();
    for quota in quotas {
        let is_same = |known: &&mut Quota| {
            (known.limit, known.remaining) == (quota.limit, quota.remaining)
                && agree(known.reset, quota.reset)
                && agree(known.window, quota.window)
        };
        match distinct.iter_mut().find(is_same) {
            Some(known) => {
                known.reset = known.reset.or(quota.reset);
                known.window = known.window.or(quota.window);
            }
            None => distinct.push(quota),
        }
    }
    distinct
}

/// A whole quota as a JSON object in one field.
fn in_json(value: &str, now: Moment) -> Option<Quota> {
    let object: serde_json::Map<String, serde_json::Value> = serde_json::from_str(value).ok()?;
    let get = |keys: &[&str]| keys.iter().find_map(|&key| object.get(key)).map(ToString::to_string);
    Some(Quota {
        limit: get(&["limit"]).and_then(|text| limit(&text)),
        remaining: get(&["remaining"]).and_then(|text| count(&text)),
        reset: get(&["reset", "until"]).and_then(|text| reset(&text, now)),
        window: get(&["period", "window", "interval"]).and_then(|text| window(&text)),
    })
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
