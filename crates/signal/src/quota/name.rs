//! Reads the name of a quota field by its words, after any prefix and in any order.

use std::time::Duration;

use crate::time;

/// `X-Shop-RateLimit-Remaining-Minute` is the part `Remaining` of the family "shop" with a window of a minute.
pub struct Name<'a> {
    pub part: Part,
    /// The words that tell this quota from others on the same reply, sorted.
    pub family: Vec<&'a str>,
    pub window: Option<Duration>,
    /// False for a quota of tokens, bytes or money.
    pub counts_requests: bool,
    /// It says "rate limit" or "requests". `X-Page-Limit` does not.
    pub is_about_a_rate: bool,
    /// Its count of requests means something with no other field beside it.
    pub stands_alone: bool,
    pub is_in_milliseconds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Limit,
    Remaining,
    Used,
    Reset,
    ResetAfter,
    Window,
    Policy,
    /// It names the bucket that the request was charged to.
    Bucket,
    /// Nothing follows "rate limit": the value is the limit, or all parts at once.
    Whole,
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let words = words(name.strip_prefix("x-").unwrap_or(name))?;
        let has = |list: &[&str]| words.iter().any(|word| list.contains(word));
        let rate_limit = words.windows(2).position(|pair| pair == ["rate", "limit"]);
        let after_prefix = rate_limit.and_then(|at| words.get(at + 2..)).unwrap_or(&words);
        let part = if has(&["remaining", "remain", "left", "available"]) {
            Part::Remaining
        } else if has(&["reset", "resets"]) {
            if has(&["after"]) { Part::ResetAfter } else { Part::Reset }
        } else if has(&["used", "usage"]) {
            Part::Used
        } else if has(&["interval", "window", "period"]) && !after_prefix.contains(&"limit") {
            Part::Window
        } else if has(&["policy"]) {
            Part::Policy
        } else if words.last().is_some_and(|last| BUCKETS.contains(last)) {
            Part::Bucket
        } else if after_prefix.is_empty() {
            Part::Whole
        } else if has(&["limit", "quota"]) {
            Part::Limit
        } else {
            return None;
        };

        let mut family = Vec::new();
        let mut window = None;
        // In `Reset-Seconds` the unit is that of the value.
        let is_time = matches!(part, Part::Reset | Part::ResetAfter | Part::Window);
        let value_unit =
            words.last().filter(|last| is_time && ["seconds", "ms", "millis", "milliseconds"].contains(last));
        for &word in words.iter().take(words.len() - usize::from(value_unit.is_some())) {
            if let Some(span) = named_window(word) {
                window = Some(span);
            } else if REQUESTS.contains(&word) {
                family.push("requests");
            } else if !PARTS.contains(&word) && !FILLERS.contains(&word) {
                family.push(word);
            }
        }
        family.sort_unstable();
        let names_requests = has(REQUESTS) || has(&["reads", "writes"]);
        Some(Self {
            part,
            window,
            counts_requests: !has(OTHER_UNITS),
            is_about_a_rate: rate_limit.is_some() || names_requests,
            stands_alone: names_requests || (rate_limit.is_some() && after_prefix.len() == 1),
            is_in_milliseconds: value_unit.is_some_and(|&unit| unit != "seconds"),
            family,
        })
    }
}

/// Splits at hyphens, and where known words are written as one, as in `requestsremaining`. `None` if there are too many.
fn words(name: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    for mut rest in name.rsplit(['-', '_']) {
        while !rest.is_empty() {
            let known = JOINED.iter().find(|word| rest.ends_with(*word));
            let (before, word) = rest.split_at(known.map_or(0, |word| rest.len() - word.len()));
            words.push(word);
            rest = before;
            if words.len() > MAX_WORDS {
                return None;
            }
        }
    }
    words.reverse();
    Some(words)
}

fn named_window(word: &str) -> Option<Duration> {
    let seconds = match word {
        "second" | "secondly" | "sec" => 1,
        "minute" | "minutely" | "min" => 60,
        "hour" | "hourly" => 3600,
        "day" | "daily" => 86_400,
        "week" | "weekly" => 7 * 86_400,
        "month" | "monthly" => 30 * 86_400,
        _ => return time::span(word).filter(|span| !span.is_zero()),
    };
    Some(Duration::from_secs(seconds))
}

const JOINED: &[&str] =
    &["rate", "limit", "remaining", "reset", "requests", "request", "quota", "period", "header", "time", "after"];
const PARTS: &[&str] = &[
    "limit",
    "remaining",
    "remain",
    "left",
    "available",
    "reset",
    "resets",
    "used",
    "usage",
    "interval",
    "window",
    "period",
];
const FILLERS: &[&str] = &["rate", "per", "header", "after", "at", "in", "time", "max", "total", "allowed", "renewal"];
const REQUESTS: &[&str] = &["requests", "request", "req", "calls", "call"];
const BUCKETS: &[&str] = &["resource", "bucket", "group", "category", "scope"];
const OTHER_UNITS: &[&str] = &[
    "tokens",
    "token",
    "bytes",
    "size",
    "storage",
    "bandwidth",
    "usd",
    "cost",
    "credits",
    "points",
    "complexity",
    "images",
    "characters",
    "audio",
    "concurrency",
    "concurrent",
    "connections",
];

const MAX_WORDS: usize = 12;
