//! Waits that a reply states in its body: in a JSON member or in a sentence.

use std::time::Duration;

use pace::Moment;
use serde_json::Value;

use crate::reading::{Content, normalise};
use crate::time::{self, ROUNDING};
use crate::{Head, retry_after};

/// In a good reply most delays are data, so only two top-level members count.
pub fn in_success(content: &Content, head: &Head) -> Option<Duration> {
    let Content::Json(json) = content else { return None };
    let named =
        json.members().filter(|(key, _)| matches!(key.as_str(), "backoff" | "retry_after") && !json.is_record());
    named.filter_map(|(key, value)| member_wait(&normalise(key), value, head.site_time())).max()
}

/// A member that stands for the `Retry-After` field, and like it makes an error a refusal.
pub fn as_retry_after(content: &Content, head: &Head) -> Option<Duration> {
    in_members(content, head, |key| key.starts_with(" retry after "))
}

/// For a reply that is known to be a refusal. Members are more exact than sentences, and delays than resets.
pub fn in_refusal(content: &Content, head: &Head) -> Option<Duration> {
    let in_sentences = || match content {
        Content::Json(json) => {
            let texts = descendants(&json.0).into_iter().filter_map(|(_, value)| value.as_str());
            texts.filter_map(|text| in_prose(text, head.site_time())).max()
        }
        Content::Page(sketch) => in_prose(&sketch.text, head.site_time()),
    };
    in_members(content, head, |key| names(key, DELAY_WORDS))
        .or_else(in_sentences)
        .or_else(|| in_members(content, head, |key| names(key, "reset resets")))
}

fn in_members(content: &Content, head: &Head, is_wanted: impl Fn(&str) -> bool) -> Option<Duration> {
    let Content::Json(json) = content else { return None };
    let members = descendants(&json.0).into_iter().map(|(key, value)| (normalise(key), value));
    members
        .filter(|(key, _)| is_wanted(key))
        .filter_map(|(key, value)| member_wait(&key, value, head.site_time()))
        .max()
}

/// Every value at any depth, with its key if it has one.
fn descendants(top: &Value) -> Vec<(&str, &Value)> {
    let mut found = vec![("", top)];
    let mut next = 0;
    while let Some(&(_, value)) = found.get(next) {
        match value {
            Value::Object(members) => found.extend(members.iter().map(|(key, value)| (key.as_str(), value))),
            Value::Array(items) => found.extend(items.iter().map(|item| ("", item))),
            _ => {}
        }
        next += 1;
    }
    found
}

/// Whether a key has one of these words, and otherwise only units and words such as "after". So `retry_count` is no wait.
fn names(key: &str, list: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let is_neutral = |word| is_in(NEUTRAL_WORDS, word) || time::seconds_in(word).is_some();
    // A bare `retry` is as often a count or a flag.
    key != " retry "
        && key.split_whitespace().any(|word| is_in(list, word))
        && key.split_whitespace().all(|word| is_in(list, word) || is_neutral(word))
}

fn member_wait(key: &str, value: &Value, now: Moment) -> Option<Duration> {
    // A protobuf duration is an object.
    let value = value.get("seconds").unwrap_or(value);
    let wait = match value.as_f64().or_else(|| time::number(value.as_str()?)) {
        Some(count) => {
            let unit = key.split_whitespace().find_map(time::seconds_in).unwrap_or(1.0);
            retry_after::from_count(count * unit, now, &[])
        }
        None => span_or_end(value.as_str()?, now)?,
    };
    Some(wait).filter(|wait| !wait.is_zero())
}

/// "Try again in 5 minutes", "blocked until 2026-02-18T09:00:00Z": a cue, then at most some filler, then a time.
fn in_prose(text: &str, now: Moment) -> Option<Duration> {
    let words: Vec<&str> = text.split_whitespace().take(MAX_WORDS).collect();
    let is_in = |list: &str, word: &str| {
        let word = word.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        list.split(' ').any(|known| known == word)
    };
    let cues = words.iter().enumerate().filter(|(_, word)| is_in(CUES, word)).take(MAX_CUES);
    let waits = cues.filter_map(|(at, _)| {
        let rest = words.get(at + 1..)?;
        let rest = rest.get(rest.iter().take(MAX_FILLERS).take_while(|word| is_in(FILLERS, word)).count()..)?;
        (1..=MAX_TIME_WORDS).rev().find_map(|length| time_in(rest.get(..length)?, now))
    });
    waits.max().filter(|wait| !wait.is_zero())
}

fn time_in(words: &[&str], now: Moment) -> Option<Duration> {
    let trim = |text: &str| text.trim_end_matches(['.', ',', ';', '!', ')', '"']).replace("(s", "s");
    let in_english = words.iter().filter(|&&word| word != "and").map(|word| {
        let word = trim(word).to_lowercase();
        match word.as_str() {
            "a" | "an" | "one" => "1".to_owned(),
            _ => UNITS
                .iter()
                .find(|(start, _)| word.starts_with(start))
                .map_or(word.clone(), |(_, unit)| (*unit).to_owned()),
        }
    });
    time::span(&in_english.collect::<Vec<_>>().join(" ")).or_else(|| end(&trim(&words.join(" ")), now))
}

fn span_or_end(text: &str, now: Moment) -> Option<Duration> {
    time::span(text).or_else(|| end(text, now))
}

/// Until a date, an epoch, or a time of day in UTC.
fn end(text: &str, now: Moment) -> Option<Duration> {
    if let Some(count) = time::number(text) {
        return retry_after::until_epoch(count, now);
    }
    if let Some(date) = time::date(text) {
        return Some(retry_after::until(date, now));
    }
    let clock = text.strip_suffix(" UTC").or_else(|| text.strip_suffix(" GMT")).filter(|clock| clock.contains(':'))?;
    let second = clock.parse::<jiff::civil::Time>().ok()?.duration_since(jiff::civil::Time::midnight()).as_secs();
    let ahead = (second.unsigned_abs() + DAY - now.to_unix().as_secs() % DAY) % DAY;
    // A time that has only just passed does not mean tomorrow.
    (ahead < DAY - 120).then(|| Duration::from_secs(ahead) + ROUNDING)
}

const DELAY_WORDS: &str = "retry retryafter backoff wait delay cooldown again";
const NEUTRAL_WORDS: &str = "after in at for until time timestamp try rate limit ratelimit quota remaining x";

const CUES: &str = "again retry retry-after wait available reset resets back blocked banned throttled lifted \
    warten dans patienter nuevo espere novamente aguarde tra через подождите";
const FILLERS: &str =
    "in after for at until on about around approximately least another the next your request sie en em";

/// How the units of a span start, in the languages of the cues.
const UNITS: &[(&str, &str)] = &[
    ("sec", "s"),
    ("sek", "s"),
    ("seg", "s"),
    ("секунд", "s"),
    ("minut", "m"),
    ("минут", "m"),
    ("stunde", "h"),
    ("heure", "h"),
    ("hora", "h"),
    ("час", "h"),
];

const DAY: u64 = 86_400;

/// An HTTP date has six words.
const MAX_TIME_WORDS: usize = 6;

/// Bounds on the work that one text can cause.
const MAX_WORDS: usize = 400;
const MAX_CUES: usize = 8;
const MAX_FILLERS: usize = 4;
