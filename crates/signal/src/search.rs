//! Applies the user's checks to a page as it streams past, keeping none of it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use encoding_rs::Encoding;
use lol_html::MemorySettings;
use lol_html::send::{Element, ElementContentHandlers, HtmlRewriter, Settings};
use memchr::memmem;

use crate::head::charset_in;
use crate::{Checks, Memory, Verdict, prose};

pub struct Search<'a> {
    checks: &'a Checks,
    /// Sentinel, selector and size are asked of HTML only.
    is_page: bool,
    charset: Option<&'static Encoding>,
    seen_bytes: u64,
    /// The end of the text so far, in case a match straddles two chunks.
    tail: Vec<u8>,
    has_sentinel: bool,
    marker: Option<&'a str>,
    selection: Option<Selection>,
}

impl<'a> Search<'a> {
    /// None when there is nothing to look for.
    pub fn new(checks: &'a Checks, is_page: bool, charset: Option<&'static Encoding>) -> Option<Self> {
        (!checks.markers.is_empty() || (is_page && checks.describe_real_pages())).then(|| Self {
            checks,
            is_page,
            charset,
            seen_bytes: 0,
            tail: Vec::new(),
            has_sentinel: false,
            marker: None,
            selection: None,
        })
    }

    pub fn wants_more(&self) -> bool {
        let is_incomplete = self.lacks_sentinel() || self.lacks_selector() || self.is_short();
        self.marker.is_none() && (is_incomplete || !self.checks.markers.is_empty())
    }

    pub fn feed(&mut self, text: &[u8]) {
        let checks = self.checks;
        self.tail.extend_from_slice(text);
        if self.seen_bytes < META_BYTES as u64 && self.charset.is_none() {
            self.charset = charset_in(self.tail.get(..META_BYTES).unwrap_or(&self.tail));
        }
        self.seen_bytes += text.len() as u64;
        if let Some(sentinel) = checks.sentinel.as_ref().filter(|_| self.lacks_sentinel()) {
            self.has_sentinel = self.spellings(sentinel).any(|needle| memmem::find(&self.tail, &needle).is_some());
        }
        if self.marker.is_none() && !checks.markers.is_empty() {
            let lower = self.tail.to_ascii_lowercase();
            let is_there = |needle: Cow<[u8]>| memmem::find(&lower, &needle.to_ascii_lowercase()).is_some();
            self.marker = checks.markers.iter().map(String::as_str).find(|marker| self.spellings(marker).any(is_there));
        }
        if let Some((_, selector)) = checks.selector.as_ref().filter(|_| self.lacks_selector()) {
            let charset = self.charset;
            self.selection.get_or_insert_with(|| Selection::new(selector, charset)).feed(text);
        }
        let longest = checks.markers.iter().chain(&checks.sentinel).map(String::len).max().unwrap_or(0);
        // Another charset may take twice the bytes.
        let carried = if self.seen_bytes < META_BYTES as u64 { META_BYTES } else { 2 * longest };
        self.tail.drain(..self.tail.len().saturating_sub(carried));
    }

    /// Whether the page has shown everything that the user expects of a real one.
    pub fn vouches(&self) -> bool {
        let is_asked = self.is_page && (self.checks.sentinel.is_some() || self.checks.selector.is_some());
        is_asked && !self.lacks_sentinel() && !self.lacks_selector()
    }

    /// What is absent counts only if the `whole` page was read.
    pub fn judge<C: Clone>(&self, whole: bool, memory: &mut Memory<C>) -> Option<Verdict> {
        let mut evidence = self.marker.map(|marker| format!("the page has the marker {}", prose::quoted(marker)));
        if !self.is_page {
            return evidence.map(Verdict::block_page);
        }
        let is_parsed = self.selection.as_ref().is_none_or(|selection| selection.parser.is_some());
        let selector = self.checks.selector.as_ref().map(|(text, _)| text);
        let expected = [
            ("sentinel", self.checks.sentinel.as_ref(), self.lacks_sentinel(), whole),
            ("selector", selector, self.lacks_selector(), whole && is_parsed),
        ];
        for (key, text, is_lacking, is_sure) in expected {
            let Some(text) = text.filter(|_| !is_lacking || is_sure) else { continue };
            memory.expected(key, text, !is_lacking);
            if is_lacking {
                evidence.get_or_insert_with(|| format!("the page lacks the {key} {}", prose::quoted(text)));
            }
        }
        if let Some(least) = self.checks.min_bytes.filter(|_| whole && self.is_short()) {
            evidence.get_or_insert_with(|| format!("the page has {} bytes, and min_bytes is {least}", self.seen_bytes));
        }
        evidence.map(Verdict::block_page)
    }

    fn lacks_sentinel(&self) -> bool {
        self.is_page && self.checks.sentinel.is_some() && !self.has_sentinel
    }

    fn lacks_selector(&self) -> bool {
        self.is_page && self.checks.selector.is_some() && !self.selection.as_ref().is_some_and(Selection::is_found)
    }

    fn is_short(&self) -> bool {
        self.is_page && self.checks.min_bytes.is_some_and(|least| self.seen_bytes < least)
    }

    /// The text in UTF-8, and in the page's own charset where that differs.
    fn spellings<'t>(&self, text: &'t str) -> impl Iterator<Item = Cow<'t, [u8]>> + use<'t> {
        let native = self.charset.map(|charset| charset.encode(text).0).filter(|bytes| **bytes != *text.as_bytes());
        [Cow::Borrowed(text.as_bytes())].into_iter().chain(native)
    }
}

/// A rewriter whose output goes nowhere.
type Parser = HtmlRewriter<'static, fn(&[u8])>;

struct Selection {
    /// None once it has given up on the markup.
    parser: Option<Parser>,
    found: Arc<AtomicBool>,
}

impl Selection {
    fn new(selector: &lol_html::Selector, charset: Option<&'static Encoding>) -> Self {
        let found = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&found);
        let handlers = ElementContentHandlers::default().element(move |_: &mut Element| {
            flag.store(true, Ordering::Relaxed);
            Ok(())
        });
        let encoding = charset.and_then(lol_html::AsciiCompatibleEncoding::new);
        let settings = Settings::new_send()
            .append_element_content_handler((Cow::Borrowed(selector), handlers))
            .with_encoding(encoding.unwrap_or_else(lol_html::AsciiCompatibleEncoding::utf_8))
            .with_memory_settings(MemorySettings::new().with_max_allowed_memory_usage(MAX_PARSER_BYTES));
        Self { parser: Some(HtmlRewriter::new(settings, |_| ())), found }
    }

    fn feed(&mut self, text: &[u8]) {
        self.parser.take_if(|parser| parser.write(text).is_err());
    }

    fn is_found(&self) -> bool {
        self.found.load(Ordering::Relaxed)
    }
}

/// HTML requires `<meta charset>` to stand within this many bytes.
const META_BYTES: usize = 1024;

/// The parser keeps the open elements and one unfinished tag, which may hold an inline image.
const MAX_PARSER_BYTES: usize = 1 << 20;
