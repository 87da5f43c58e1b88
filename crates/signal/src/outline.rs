//! What a reply's head says about its body, and which of its fields need a closer look.

use crate::decode::Coding;
use crate::head::{Head, readable, starts_with};
use crate::quota;

/// What one pass over the fields finds. Most replies need no other look at them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outline {
    pub media: Media,
    pub coding: Coding,
    pub length: Option<u64>,
    /// A cache answered.
    pub cached: bool,
    pub is_no_store: bool,
    /// An archive is replaying what some site once sent (RFC 7089).
    pub is_memento: bool,
    pub has_retry_after: bool,
    pub has_quota: bool,
    attachment: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Media {
    Html,
    Json,
    /// Plain text, XML, or no stated type.
    #[default]
    Text,
    /// Streams, downloads and everything else that is never read.
    Other,
}

impl Outline {
    pub fn of(head: &Head) -> Self {
        let mut outline = Self::default();
        for (name, value) in head.headers {
            let text = || readable(value);
            match name.as_str() {
                "content-type" => outline.media = Media::of(text()),
                "content-length" => outline.length = text().parse().ok(),
                "content-encoding" => outline.coding = outline.coding.then(Coding::named(value.as_bytes())),
                "content-disposition" => outline.attachment = starts_with(value.as_bytes(), "attachment"),
                // A cache counts in whole seconds, so a reply that only passed through may have an age of 1.
                "age" => outline.cached |= text().parse::<u64>().is_ok_and(|age| age > 1),
                "memento-datetime" => outline.is_memento = true,
                "retry-after" | "retry-after-ms" | "x-ms-retry-after-ms" => outline.has_retry_after = true,
                "cache-control" => outline.is_no_store |= has_word(text(), "no-store"),
                name if name.ends_with("cache") || name.ends_with("cache-status") => {
                    outline.cached |= has_word(text(), "hit");
                }
                name => outline.has_quota |= quota::is_field(name),
            }
        }
        if outline.attachment {
            outline.media = Media::Other;
        }
        outline
    }
}

/// Caches write `HIT`, `Hit from cloudfront`, `TCP_MEM_HIT` and `MISS, HIT`.
fn has_word(text: &str, word: &str) -> bool {
    text.split([' ', ',', ';', '_']).any(|part| part.eq_ignore_ascii_case(word))
}

impl Media {
    fn of(content_type: &str) -> Self {
        let essence = content_type.split([';', ',']).next().unwrap_or_default().trim_end().as_bytes();
        let is = |name: &str| essence.eq_ignore_ascii_case(name.as_bytes());
        let ends = |end: &str| essence.rsplit(|&b| b == b'+').next().is_some_and(|last| last == end.as_bytes());
        if is("text/html") || is("application/xhtml+xml") {
            Self::Html
        } else if is("application/json") || is("text/json") || (ends("json") && !is("application/stream+json")) {
            Self::Json
        } else if is("") || is("text/plain") || is("text/xml") || is("application/xml") {
            Self::Text
        } else {
            Self::Other
        }
    }
}
