//! What an API says in a small JSON body.

use std::time::Duration;

use pace::Moment;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use crate::{retry_after, time};

/// Whether the text starts with a whole object or array.
pub fn has_value(text: &[u8]) -> bool {
    matches!(text.trim_ascii_end().last(), Some(b'}' | b']'))
        && matches!(Deserializer::from_slice(text).into_iter::<IgnoredAny>().next(), Some(Ok(_)))
}

/// Whether `code` is the reply's error. The same word among its data is not.
pub fn has_error_code(text: &[u8], code: &str) -> bool {
    fn names(value: &Value, code: &str, is_error: bool) -> bool {
        match value {
            Value::String(text) => is_error && text.eq_ignore_ascii_case(code),
            Value::Array(items) => is_error && items.iter().any(|item| names(item, code, true)),
            Value::Object(members) => members.iter().any(|(key, value)| {
                let is_inner = is_error && matches!(key.as_str(), "type" | "status" | "reason" | "extensions");
                (is_inner || ERROR_KEYS.contains(&key.as_str())) && names(value, code, true)
            }),
            _ => false,
        }
    }
    // Most bodies are spared the parse.
    let has = |spelling: &str| memchr::memmem::find(text, spelling.as_bytes()).is_some();
    (has(code) || has(&code.to_ascii_lowercase())) && parse(text).is_some_and(|value| names(&value, code, false))
}

/// The wait that a refusal names, at its top or one level down.
pub fn retry_after(text: &[u8], now: Moment) -> Option<Duration> {
    let top = parse(text)?;
    let objects = [&top].into_iter().chain(top.as_object()?.values());
    let waits = objects.flat_map(|object| {
        WAIT_KEYS.into_iter().filter_map(move |(key, per_second)| {
            let value = object.get(key)?;
            match value.as_f64().or_else(|| time::number(value.as_str()?)) {
                Some(count) => Some(retry_after::from_count(count / per_second, now, &[])),
                None => time::span(value.as_str()?),
            }
        })
    });
    waits.max().filter(|wait| !wait.is_zero())
}

fn parse(text: &[u8]) -> Option<Value> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    Deserializer::from_slice(text).into_iter().next()?.ok()
}

const ERROR_KEYS: [&str; 6] = ["error", "errors", "code", "error_code", "errorCode", "error_name"];
const WAIT_KEYS: [(&str, f64); 3] = [("retry_after", 1.0), ("retryAfter", 1.0), ("retry_after_ms", 1e3)];
