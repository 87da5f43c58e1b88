//! What two replies must have in common to count as the same one.

use serde_json::Value;

use super::words::{ALIKE, Collector, SAME, Words};
use crate::hash::hash;
use crate::head::without_port;
use crate::outline::Media;
use crate::{Head, Sample, prose};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kind {
    pub status: u16,
    /// A hash of the host and path that a redirect leads to, and otherwise 0.
    pub target: u64,
    /// `None` for a redirect, and for an error whose body was not read.
    pub words: Option<Words>,
    /// For people: where a redirect leads, or a body's first words.
    pub excerpt: Option<String>,
}

/// A reply that nothing in its head or its wording has settled.
pub struct Observation<'a> {
    pub head: &'a Head<'a>,
    /// `None` for a success whose body was not read.
    pub kind: Option<Kind>,
    pub sample: Sample,
    /// `None` while the body is still arriving.
    pub weight: Option<u64>,
    pub media: Media,
    /// An HTML page that is unusually small for its site.
    pub is_small: bool,
    /// A cache answered, so it says nothing of what the site does now.
    pub is_cached: bool,
    /// It is not marked `no-store`.
    pub is_storable: bool,
}

impl Kind {
    /// `text` is the whole decoded body, if that was read.
    pub fn of(head: &Head, media: Media, text: Option<&[u8]>) -> Option<Self> {
        let status = head.status.as_u16();
        if let Some((host, path_and_query)) = head.redirect() {
            let path = path_and_query.split('?').next().unwrap_or_default();
            let excerpt = prose::excerpt(format!("{host}{path}").as_bytes());
            return Some(Self { status, target: address(host, path), words: None, excerpt });
        }
        if head.status.is_success() && text.is_none() {
            return None;
        }
        let words = text.map(|text| words_of(head, media, text));
        Some(Self { status, target: 0, words, excerpt: text.and_then(prose::excerpt) })
    }

    /// How alike the two are, in percent, if `other` is of this kind. A success must share `bar` of the words.
    pub fn likeness(&self, other: &Self, bar: u8) -> Option<u8> {
        if self.status != other.status || self.target != other.target {
            return None;
        }
        let (Some(own), Some(others)) = (&self.words, &other.words) else { return Some(ALIKE) };
        let shared = own.shared_with(others);
        (shared >= if self.is_success() { bar.clamp(ALIKE, SAME) } else { ALIKE }).then_some(shared)
    }

    pub fn is_success(&self) -> bool {
        self.status < 300
    }

    /// Whether it is a redirect to this place.
    pub fn leads_to(&self, host: &str, path: &str) -> bool {
        self.target != 0 && self.target == address(without_port(host), path)
    }
}

fn address(host: &str, path: &str) -> u64 {
    hash(host.to_ascii_lowercase().as_bytes()).rotate_left(1) ^ hash(path.as_bytes())
}

/// Leaves out the words that repeat the URL, since a refusal may name what it refuses.
fn words_of(head: &Head, media: Media, text: &[u8]) -> Words {
    let path = head.path().as_bytes();
    let name = path.rsplit(|&byte| byte == b'/').find(|segment| !segment.is_empty()).unwrap_or_default();
    let mut collector = Collector::default();
    let mut add = |text: &[u8]| {
        for word in text.split(u8::is_ascii_whitespace) {
            let has_path = path.len() > 1 && word.len() >= path.len() && memchr::memmem::find(word, path).is_some();
            if word != name && !has_path {
                collector.add(word);
            }
        }
    };
    match (media == Media::Json).then(|| serde_json::from_slice::<Value>(text)) {
        Some(Ok(value)) => add_json(&value, &mut add),
        _ => prose::visible(text).for_each(add),
    }
    // A page that is all script has only its markup to be known by.
    if collector.is_empty() {
        for name in text.split(|byte| !byte.is_ascii_alphanumeric()) {
            collector.add(name);
        }
    }
    collector.finish()
}

/// The parser has bounded the depth.
fn add_json(value: &Value, add: &mut impl FnMut(&[u8])) {
    match value {
        Value::String(text) => add(text.as_bytes()),
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                add_json(item, add);
            }
        }
        Value::Object(members) if !members.is_empty() => {
            for (key, member) in members {
                add(key.as_bytes());
                add_json(member, add);
            }
        }
        other => add(other.to_string().as_bytes()),
    }
}
