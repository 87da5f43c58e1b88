//! Decides whether a small JSON reply says that a rate or a quota was exceeded.

use serde_json::Value;

use super::Finding;
use super::phrasebook::Sense;
use super::phrases::{self, normalise};
use crate::Head;
use crate::json::Json;
use crate::meaning::Meaning;

pub fn read(head: &Head, json: &Json) -> Option<Finding> {
    let is_success = head.status.is_success();
    if head.status == 429 || (is_success && (json.is_record() || json.has_results())) {
        return None;
    }
    let mut statements = Vec::new();
    for (key, value) in json.members() {
        let key = normalise(key);
        if is_about_the_request(&key) && !(is_success && may_be_data(&key, value)) {
            collect(value, &mut statements);
        }
    }
    let exceeded = statements.iter().any(|statement| says_exceeded(statement));
    exceeded.then(|| Finding::new(Meaning::Slower, "a JSON error that says a rate or a quota was exceeded"))
}

fn is_about_the_request(key: &str) -> bool {
    key.split_whitespace().all(|word| STATEMENT_KEYS.split(' ').any(|known| known == word))
}

/// Whether a member of a success may describe the thing that was asked for, as a device's `"status": "throttled"` does.
fn may_be_data(key: &str, value: &Value) -> bool {
    match key.trim() {
        "name" | "text" | "detail" => true,
        "status" | "type" => value.as_str().is_some_and(|text| is_code(&normalise(text))),
        _ => false,
    }
}

fn is_code(words: &str) -> bool {
    CODES.split('|').any(|code| code == words.trim())
}

/// The depth is bounded by the JSON parser.
fn collect(value: &Value, statements: &mut Vec<String>) {
    match value {
        Value::String(text) if text.len() <= MAX_STATEMENT_BYTES => statements.push(normalise(text)),
        Value::Array(items) => {
            for item in items {
                collect(item, statements);
            }
        }
        Value::Object(members) => {
            for (key, value) in members {
                if is_about_the_request(&normalise(key)) || matches!(key.as_str(), "title" | "info" | "description") {
                    collect(value, statements);
                }
            }
        }
        _ => {}
    }
}

fn says_exceeded(words: &str) -> bool {
    let has = |list: &str| list.split('|').any(|phrase| words.contains(phrase));
    let is_known = || phrases::find(words).any(|phrase| matches!(phrase.sense, Sense::TooFast | Sense::RateTerm));
    !has(NEGATIONS)
        && (is_code(words) || has(WHOLE) || is_known() || (has(LIMITS) && has(EXCESSES) && !has(CAPACITIES)))
}

/// A member speaks of the request if its name has only these words, as `errorMessage` has.
const STATEMENT_KEYS: &str = "error errors err errmsg errcode status reason type message messages msg code name detail fault faultstring \
     extensions exception text";

/// Error codes that mean too little as part of a sentence.
const CODES: &str = "throttled|throttling|slow down|rate limit|ratelimit|resource exhausted";

// A phrase without a space at its end may be the start of a word.
const WHOLE: &str = " ratelimited | throttle violation | throttling exception | rate limit error | too many calls \
    | too many api | too many queries | over query limit | over daily limit | over rate limit | over quota \
    | requests too fast| too frequent| been throttled | being throttled | is throttled | was throttled | spike arrest ";
const LIMITS: &str = " rate limit| ratelimit| quota | request limit| requests limit| request rate | query limit\
    | call limit| api limit| usage limit| daily limit| hourly limit| requests per | calls per | queries per \
    | number of requests | qps ";
const EXCESSES: &str = " exceed | exceeded | exceeding | reached | exhausted | hit | violation | used up ";

/// Quotas of things that are kept, which waiting does not refill.
const CAPACITIES: &str = " storage | disk | space | size | memory | cpu| mailbox | pods | instances | file limit";
const NEGATIONS: &str =
    " not throttled | not rate limited | not exceed| not been exceeded | not reached | cannot exceed";

/// Anything longer is content or a stack trace.
const MAX_STATEMENT_BYTES: usize = 600;
