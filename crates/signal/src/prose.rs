//! The words of a page, and text that is safe to show.

use crate::markup::{self, Token};

/// The runs of text between tags, without scripts, styles and comments.
pub fn visible(html: &[u8]) -> impl Iterator<Item = &[u8]> {
    markup::tokens(html).filter_map(|token| match token {
        Token::Text(text) => Some(text),
        _ => None,
    })
}

/// Whether a tiny page sends its reader on at once, and links to the same place for those who are not sent.
pub fn is_forwarding_stub(html: &[u8]) -> bool {
    let target = || {
        let html = str::from_utf8(html).ok()?.to_ascii_lowercase().replace(['"', '\'', ' '], "");
        let tag = html.split(['<', '>']).find(|tag| tag.starts_with("meta") && tag.contains("http-equiv=refresh"))?;
        let url = tag.split_once("content=0;url=")?.1.split("http-equiv").next()?.trim_end_matches('/');
        Some(!url.is_empty() && html.contains(&format!("href={url}")))
    };
    // Most small pages are ruled out here, without a copy.
    let is_equiv = |dash: usize| html.get(dash..dash + 6).is_some_and(|word| word.eq_ignore_ascii_case(b"-equiv"));
    html.len() <= STUB_BYTES && memchr::memchr_iter(b'-', html).any(is_equiv) && target() == Some(true)
}

/// A page's title and first words.
pub fn excerpt(html: &[u8]) -> Option<String> {
    let words = visible(html).flat_map(|text| text.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty());
    let spaced: Vec<u8> = words.flat_map(|word| word.iter().chain(b" ")).take(4 * MAX_CHARS + 4).copied().collect();
    Some(printable(String::from_utf8_lossy(&spaced).trim_end())).filter(|text| !text.is_empty())
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text))
}

/// Bounded, and without what could move a terminal's cursor or turn its text around.
fn printable(text: &str) -> String {
    let is_unseen =
        |c| matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
    let mut chars = text.chars().filter(|&c| !c.is_control() && !is_unseen(c));
    let mut shown: String = chars.by_ref().take(MAX_CHARS).collect();
    if chars.next().is_some() {
        shown.push('…');
    }
    shown
}

/// Site generators write stubs of a few hundred bytes, and up to this with a script for fragments.
const STUB_BYTES: usize = 2048;

/// A line and a half of a terminal.
const MAX_CHARS: usize = 120;
