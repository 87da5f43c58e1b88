//! Recognises a refusal by what it reads like, whoever sent it.
//!
//! A false alarm stops a healthy site, while a miss can still be learned. So a success needs more evidence than an error.

mod api;
mod page;
mod phrasebook;
mod phrases;
mod redirect;
mod sketch;

pub use phrases::normalise;

use crate::json::Json;
use crate::meaning::Meaning;
use crate::{Head, Verdict};

/// A body that is short enough to be a refusal.
pub enum Content {
    Json(Json),
    /// HTML, XML or plain text.
    Page(Box<sketch::Sketch>),
}

impl Content {
    /// Goes by the text, since APIs often send JSON as `text/html`.
    pub fn of(head: &Head, text: &[u8], is_brief: bool) -> Option<Self> {
        match Json::parse(text) {
            Some(json) => Some(Self::Json(json)),
            None => is_brief.then(|| Self::Page(Box::new(sketch::Sketch::of(text, head.charset())))),
        }
    }
}

pub fn judge(head: &Head, content: Option<&Content>) -> Option<Verdict> {
    let finding = match content {
        Some(Content::Json(json)) => api::read(head, json),
        Some(Content::Page(sketch)) => page::read(head, sketch),
        None => redirect::read(head),
    }?;
    Some(finding.meaning.verdict(head.status.as_u16(), finding.evidence))
}

struct Finding {
    meaning: Meaning,
    evidence: String,
}

impl Finding {
    fn new(meaning: Meaning, evidence: impl Into<String>) -> Self {
        Self { meaning, evidence: evidence.into() }
    }
}
