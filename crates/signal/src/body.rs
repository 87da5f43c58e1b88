//! Reads as little of a body as its verdict needs.

use http::Method;

use crate::brevity::Brevity;
use crate::decode::{Coding, Decoder, STEP_BYTES};
use crate::limits::{MAX_BUFFERED_BYTES, MAX_COMPARED_BYTES, MAX_DECODED_BYTES};
use crate::outline::{Media, Outline};
use crate::search::Search;
use crate::{Checks, Head, json, sample, status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An HTML 200 to a GET.
    Page,
    /// A JSON 200, which may hold an error.
    Json,
    /// It may say why, and for how long.
    Refusal,
    /// It is read only to be compared with other replies.
    Other,
}

impl Kind {
    pub fn of(head: &Head, outline: &Outline) -> Option<Self> {
        match (head.status.as_u16(), outline.media) {
            _ if head.method == Method::HEAD || outline.is_memento => None,
            (200, Media::Html) if head.method == Method::GET => Some(Self::Page),
            (200, Media::Json) => Some(Self::Json),
            (code, Media::Html | Media::Json | Media::Text) if status::may_be_refusal(code) => Some(Self::Refusal),
            (_, Media::Html | Media::Json | Media::Text) if status::may_be_compared(head) => Some(Self::Other),
            _ => None,
        }
    }
}

pub struct Body<'a> {
    kind: Kind,
    outline: Outline,
    /// A body of up to this weight is read to the end, to be compared with others.
    compare_up_to: u64,
    decoder: Option<Box<Decoder>>,
    pub search: Option<Box<Search<'a>>>,
    /// The first decoded bytes.
    pub text: Vec<u8>,
    wire_bytes: u64,
    pub decoded_bytes: u64,
    brevity: Brevity,
    /// A JSON value has closed. What follows, if anything, is a stream.
    has_value: bool,
    /// Some bytes went by undecoded.
    has_gap: bool,
}

impl<'a> Body<'a> {
    /// Allocates nothing unless the user has checks.
    pub fn new(kind: Kind, head: &Head, outline: Outline, checks: &'a Checks, compare_up_to: u64) -> Self {
        let is_download = outline.length.is_some_and(|length| length > MAX_BUFFERED_BYTES as u64);
        let has_checks = checks.describe_real_pages() || !checks.markers.is_empty();
        let search = (has_checks && matches!(kind, Kind::Page | Kind::Json) && !is_download)
            .then(|| Search::new(checks, kind == Kind::Page, head.charset()).map(Box::new));
        Self {
            kind,
            outline,
            compare_up_to,
            decoder: None,
            search: search.flatten(),
            text: Vec::new(),
            wire_bytes: 0,
            decoded_bytes: 0,
            brevity: Brevity::default(),
            has_value: false,
            has_gap: is_download || outline.coding == Coding::Opaque,
        }
    }

    pub fn wants_more(&self) -> bool {
        !self.has_all() && self.wire_bytes < MAX_BUFFERED_BYTES as u64 && self.is_curious()
    }

    pub fn feed(&mut self, mut wire: &[u8]) {
        let was_curious = self.is_curious();
        self.wire_bytes += wire.len() as u64;
        if !was_curious {
            self.has_gap |= !wire.is_empty();
        } else if self.outline.coding == Coding::Identity {
            let mut steps = wire.chunks(STEP_BYTES);
            while self.is_curious()
                && let Some(text) = steps.next()
            {
                self.take(text);
            }
            self.has_gap |= steps.next().is_some();
        } else {
            let mut decoder = self.decoder.take().unwrap_or_else(|| Box::new(Decoder::new(self.outline.coding)));
            let mut buffer = [0; STEP_BYTES];
            while self.is_curious()
                && let Some(text) = decoder.next(&mut wire, &mut buffer)
            {
                self.take(text);
            }
            self.has_gap |= !wire.is_empty() || decoder.is_broken();
            self.decoder = Some(decoder);
        }
    }

    /// The length on the wire, if it is known.
    pub fn length(&self, complete: bool) -> Option<u64> {
        self.outline.length.or(complete.then_some(self.wire_bytes))
    }

    /// Whether the body has ended and all of it was decoded.
    pub fn is_whole(&self, complete: bool) -> bool {
        let has_ended = if self.outline.length.is_some() { self.has_all() } else { complete };
        has_ended && !self.has_gap && self.decoder.as_ref().is_none_or(|decoder| decoder.is_at_rest())
    }

    /// The text, if it is all there is.
    pub fn whole_text(&self, complete: bool) -> Option<&[u8]> {
        let is_kept = self.text.len() as u64 == self.decoded_bytes;
        (is_kept && (self.has_value || self.is_whole(complete))).then_some(&self.text)
    }

    /// Whether it has shown no more text and links so far than a refusal has.
    pub fn is_brief(&self) -> bool {
        self.brevity.is_brief() && self.least_length().max(self.decoded_bytes) <= MAX_BRIEF_BYTES
    }

    /// Where a vendor's mark would be: all of a brief page, or the top of one that is small but has more to read.
    pub fn top_of_small_page(&self, complete: bool) -> Option<&[u8]> {
        if self.is_brief() {
            return self.whole_text(complete);
        }
        (self.least_length() <= SMALL_PAGE_BYTES).then_some(&self.text)
    }

    /// Whether it has everything that the user expects of a real page.
    pub fn is_vouched_for(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.vouches())
    }

    /// The text, if it is all there is and was wanted for a comparison.
    pub fn text_to_compare(&self, complete: bool) -> Option<&[u8]> {
        self.whole_text(complete).filter(|_| self.may_be_compared())
    }

    /// The least that it weighs, on the scale of the origin's usual size.
    pub fn weight(&self) -> u64 {
        sample::weigh(self.least_length(), self.outline.coding != Coding::Identity)
    }

    fn least_length(&self) -> u64 {
        self.outline.length.unwrap_or(self.wire_bytes)
    }

    fn has_all(&self) -> bool {
        self.outline.length.is_some_and(|length| self.wire_bytes >= length)
    }

    /// Whether more text could change the verdict.
    fn is_curious(&self) -> bool {
        if self.has_gap || self.decoded_bytes >= MAX_DECODED_BYTES as u64 {
            return false;
        }
        let may_say_more = match self.kind {
            Kind::Refusal => self.decoded_bytes < SMALL_PAGE_BYTES || self.is_brief(),
            Kind::Json => self.least_length().max(self.decoded_bytes) <= SMALL_JSON_BYTES,
            Kind::Page => match &self.search {
                Some(search) => search.wants_more() || !search.vouches() && self.is_brief(),
                None => self.is_brief(),
            },
            Kind::Other => false,
        };
        !self.has_value && (may_say_more || self.may_be_compared())
    }

    fn may_be_compared(&self) -> bool {
        self.compare_up_to > 0 && self.weight() <= self.compare_up_to && self.decoded_bytes <= MAX_COMPARED_BYTES
    }

    fn take(&mut self, text: &[u8]) {
        if let Some(search) = &mut self.search {
            search.feed(text);
        }
        let is_in_order = self.text.len() as u64 == self.decoded_bytes;
        self.decoded_bytes += text.len() as u64;
        let is_wanted = match self.kind {
            Kind::Page => self.is_brief(),
            Kind::Json => self.decoded_bytes <= SMALL_JSON_BYTES,
            Kind::Refusal => true,
            Kind::Other => false,
        };
        if is_in_order {
            let room = if is_wanted || self.may_be_compared() { MAX_COMPARED_BYTES as usize } else { EXCERPT_BYTES };
            self.text.extend_from_slice(text.get(..room.saturating_sub(self.text.len())).unwrap_or(text));
        }
        match self.kind {
            Kind::Page | Kind::Refusal => self.brevity.measure(&self.text),
            Kind::Json if is_wanted && self.outline.length.is_none() => self.has_value = json::has_value(&self.text),
            Kind::Json | Kind::Other => {}
        }
    }
}

/// This much is read of any refusal, and no vendor's page that has much to read is larger.
const SMALL_PAGE_BYTES: u64 = 32 << 10;

/// A refusal may carry its scripts, styles and pictures inline. Beyond this size a page is taken to be real.
const MAX_BRIEF_BYTES: u64 = 256 << 10;

/// An API's error is a few hundred bytes; this leaves room for a long trace.
const SMALL_JSON_BYTES: u64 = 8 << 10;

/// Of a large page only the top is kept, for its title.
const EXCERPT_BYTES: usize = 4 << 10;
