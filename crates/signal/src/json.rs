//! What an API says in a small JSON body.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

/// An object, or a list of them.
pub struct Json(pub Value);

impl Json {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
        if !matches!(text.first(), Some(b'{' | b'[')) || text.len() > MAX_BYTES {
            return None;
        }
        Deserializer::from_slice(text).into_iter().next()?.ok().map(Self)
    }

    /// The top-level members. Some APIs wrap an error in a list of one.
    pub fn members(&self) -> impl Iterator<Item = (&String, &Value)> {
        let object = match self.0.as_array().map(Vec::as_slice) {
            Some([only]) => only,
            _ => &self.0,
        };
        object.as_object().into_iter().flatten()
    }

    /// Whether it is a stored thing, such as a log entry or a failed job, whose message is not about this request.
    pub fn is_record(&self) -> bool {
        let has =
            |names: &[&str]| self.members().any(|(key, _)| names.iter().any(|name| key.eq_ignore_ascii_case(name)));
        // JSON-RPC's `id` is the request's.
        self.0.is_array() || (has(RECORD_KEYS) && !has(&["jsonrpc"]))
    }

    /// Whether it reports success or carries data.
    pub fn has_results(&self) -> bool {
        self.members().any(|(key, value)| match key.as_str() {
            "ok" | "success" => value == true,
            "status" => value == "ok" || value == "success",
            "data" | "result" | "results" | "items" | "records" => {
                (value.is_array() || value.is_object()) && has_content(value)
            }
            _ => false,
        })
    }
}

fn has_content(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => items.iter().any(has_content),
        Value::Object(members) => members.values().any(has_content),
        _ => true,
    }
}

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
    (has(code) || has(&code.to_ascii_lowercase())) && Json::parse(text).is_some_and(|json| names(&json.0, code, false))
}

const ERROR_KEYS: [&str; 6] = ["error", "errors", "code", "error_code", "errorCode", "error_name"];
const RECORD_KEYS: &[&str] =
    &["id", "_id", "uuid", "sha", "slug", "created", "created_at", "createdAt", "author", "user", "level", "title"];

/// Bounds the time spent under the origin's lock.
const MAX_BYTES: usize = 32 << 10;
