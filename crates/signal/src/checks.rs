//! The user's own rules for telling a block page.

use crate::{Glob, Head, Label, Verdict, prose};

/// The `soft_block` keys of a policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SoftBlock {
    pub sentinel: Option<String>,
    pub selector: Option<String>,
    pub markers: Vec<String>,
    pub min_bytes: Option<u64>,
    pub redirects: Vec<String>,
    pub statuses: Vec<u16>,
}

/// A [`SoftBlock`], validated and compiled.
#[derive(Debug, Default)]
pub struct Checks {
    pub(crate) sentinel: Option<String>,
    pub(crate) selector: Option<(String, lol_html::Selector)>,
    pub(crate) markers: Vec<String>,
    pub(crate) min_bytes: Option<u64>,
    redirects: Vec<Glob>,
    statuses: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct ChecksError {
    key: &'static str,
    problem: String,
}

impl ChecksError {
    /// The field of [`SoftBlock`] that is at fault.
    pub fn key(&self) -> &'static str {
        self.key
    }
}

impl Checks {
    /// An empty sentinel or selector and a `min_bytes` of 0 mean none, so that a narrower rule can switch one off.
    pub fn new(spec: &SoftBlock) -> Result<Self, ChecksError> {
        validate(spec)?;
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        Ok(Self {
            sentinel: given(&spec.sentinel),
            selector: given(&spec.selector).map(compile).transpose()?,
            markers: spec.markers.clone(),
            min_bytes: spec.min_bytes.filter(|&bytes| bytes > 0),
            redirects: spec.redirects.iter().map(|pattern| Glob::new(pattern.trim())).collect(),
            statuses: spec.statuses.clone(),
        })
    }

    /// Whether the user has said what a real page is like, which leaves nothing to guess from its size.
    pub(crate) fn describe_real_pages(&self) -> bool {
        self.sentinel.is_some() || self.selector.is_some() || self.min_bytes.is_some()
    }

    /// The rules that need no body.
    pub(crate) fn judge_head(&self, head: &Head) -> Option<Verdict> {
        let status = head.status.as_u16();
        if self.statuses.contains(&status) {
            let label = if status < 400 { Label::SoftBlock } else { Label::Throttled };
            return Some(Verdict {
                label,
                ..Verdict::block_page(format!("status {status} is in soft_block.statuses"))
            });
        }
        let (host, path) = (!self.redirects.is_empty()).then(|| head.redirect())??;
        let urls = ["https", "http"].map(|scheme| format!("{scheme}://{host}{path}"));
        let leads_there = |glob: &&Glob| glob.matches(&path) || urls.iter().any(|url| glob.matches(url));
        // A scraper that asked for /login and is sent to /login/ has not been turned away.
        let glob = self.redirects.iter().filter(leads_there).find(|glob| !glob.matches(head.path_and_query))?;
        Some(Verdict::block_page(format!("a redirect that matches {}", prose::quoted(&glob.to_string()))))
    }
}

fn validate(spec: &SoftBlock) -> Result<(), ChecksError> {
    let refuse = |key, problem: String| Err(ChecksError { key, problem });
    if spec.sentinel.as_ref().is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
        return refuse("sentinel", format!("a sentinel may have up to {MAX_TEXT_BYTES} bytes"));
    }
    if spec.selector.as_ref().is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
        return refuse("selector", format!("a selector may have up to {MAX_TEXT_BYTES} bytes"));
    }
    if spec.markers.iter().any(|marker| marker.trim().is_empty()) {
        return refuse("markers", "an empty marker would match every page".into());
    }
    if spec.markers.len() > MAX_MARKERS || spec.markers.iter().any(|marker| marker.len() > MAX_TEXT_BYTES) {
        return refuse("markers", format!("there may be up to {MAX_MARKERS} markers of up to {MAX_TEXT_BYTES} bytes"));
    }
    if spec.min_bytes.is_some_and(|bytes| bytes > crate::MAX_BUFFERED_BYTES as u64) {
        return refuse(
            "min_bytes",
            format!("only the first {} bytes of a page are checked", crate::MAX_BUFFERED_BYTES),
        );
    }
    let can_match = |pattern: &str| ["/", "*", "http://", "https://"].iter().any(|start| pattern.starts_with(start));
    if let Some(pattern) = spec.redirects.iter().find(|pattern| !can_match(pattern.trim())) {
        let pattern = prose::quoted(pattern);
        return refuse("redirects", format!("{pattern} can never match; start it with \"/\", \"*\" or \"https://\""));
    }
    match spec.statuses.iter().find(|status| !(201..=999).contains(*status)) {
        Some(200) => refuse("statuses", "200 would make every page a block page; use a sentinel or markers".into()),
        Some(status) => refuse("statuses", format!("{status} is not the status of a final reply")),
        None => Ok(()),
    }
}

fn compile(text: String) -> Result<(String, lol_html::Selector), ChecksError> {
    let refuse = |why: &dyn std::fmt::Display| ChecksError {
        key: "selector",
        problem: format!("{} cannot be used as a CSS selector: {why}", prose::quoted(&text)),
    };
    // The parser recurses for each bracket.
    if text.matches('(').count() > MAX_BRACKETS {
        return Err(refuse(&"it has too many brackets"));
    }
    // Checked here because the parser asserts, in a debug build, that there is none inside `:not()`.
    if has_pseudo_element(&text) {
        return Err(refuse(&"it has to match an element; leave out \"::text\" and the like"));
    }
    let selector = text.parse().map_err(|error| refuse(&error))?;
    Ok((text, selector))
}

fn has_pseudo_element(selector: &str) -> bool {
    let selector = selector.to_ascii_lowercase().replace("\\:", "");
    let mut outside_attributes = selector.split(']').filter_map(|part| part.split('[').next());
    let names = ["::", ":before", ":after", ":first-line", ":first-letter"];
    outside_attributes.any(|part| names.iter().any(|name| part.contains(name)))
}

/// Each marker costs a pass over the page, and the longest text is carried from one chunk to the next.
const MAX_MARKERS: usize = 100;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_BRACKETS: usize = 16;
