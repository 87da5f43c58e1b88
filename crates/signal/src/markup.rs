//! Splits HTML into text, tags and scripts, and can go on where it stopped when more has arrived.
//!
//! Every page passes through here, and a full parser costs several times the rest of a verdict. The price is that a `>`
//! inside an attribute ends its tag.

use memchr::{memchr, memchr_iter, memmem};

use crate::head::starts_with;

pub enum Token<'a> {
    Text(&'a [u8]),
    Tag(Tag<'a>),
    /// The content of a `<script>`. Styles and comments give no token.
    Script(&'a [u8]),
}

/// What stands between `<` and `>`.
#[derive(Clone, Copy)]
pub struct Tag<'a>(pub &'a [u8]);

#[derive(Default)]
pub struct Scanner {
    /// Where the next token starts.
    start: usize,
    /// The token does not end before this, so that no byte is searched twice.
    searched: usize,
    /// The end tag of the script or style that is open.
    end_tag: Option<&'static str>,
}

/// The tokens of a whole page.
pub fn tokens(html: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let mut scanner = Scanner::default();
    std::iter::from_fn(move || scanner.next(html))
}

impl Scanner {
    /// `html` is the page so far, from its start. `None` until more of it has arrived.
    pub fn next<'a>(&mut self, html: &'a [u8]) -> Option<Token<'a>> {
        loop {
            let rest = html.get(self.start..).filter(|rest| !rest.is_empty())?;
            if let Some(end_tag) = self.end_tag {
                let is_end = |text: &[u8], at| text.get(at..).is_some_and(|tag| starts_with(tag, end_tag));
                let content = self.take_until(html, |text| memchr_iter(b'<', text).find(|&at| is_end(text, at)))?;
                self.end_tag = None;
                if end_tag == SCRIPT_END {
                    return Some(Token::Script(content));
                }
            } else if !rest.starts_with(b"<") {
                return self.take_until(html, |text| memchr(b'<', text).or(Some(text.len()))).map(Token::Text);
            } else if rest.starts_with(b"<!--") {
                self.take_until(html, |text| Some(memmem::find(text, b"-->")? + 3))?;
            } else {
                let whole = self.take_until(html, |text| Some(memchr(b'>', text)? + 1))?;
                let tag = Tag(whole.get(1..whole.len() - 1)?);
                if tag.is("script") {
                    self.end_tag = Some(SCRIPT_END);
                } else if tag.is("style") {
                    self.end_tag = Some("</style");
                }
                return Some(Token::Tag(tag));
            }
        }
    }

    fn take_until<'a>(&mut self, html: &'a [u8], find_end: impl Fn(&[u8]) -> Option<usize>) -> Option<&'a [u8]> {
        let Some(end) = find_end(html.get(self.searched..)?).map(|found| self.searched + found) else {
            // The longest ending may have arrived in part.
            self.searched = html.len().saturating_sub(SCRIPT_END.len()).max(self.start);
            return None;
        };
        let taken = html.get(self.start..end);
        self.start = end;
        self.searched = end;
        taken
    }
}

impl<'a> Tag<'a> {
    /// The name of an end tag starts with its slash.
    pub fn is(self, name: &str) -> bool {
        self.0.get(name.len()).is_none_or(|&next| next.is_ascii_whitespace() || next == b'/')
            && starts_with(self.0, name)
    }

    pub fn is_any(self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    /// Empty for an attribute without a value.
    pub fn attribute(self, wanted: &str) -> Option<&'a [u8]> {
        let split = |text: &'a [u8], is_end: &dyn Fn(&u8) -> bool| {
            text.split_at(text.iter().position(is_end).unwrap_or(text.len()))
        };
        let mut rest = split(self.0, &u8::is_ascii_whitespace).1;
        while !rest.is_empty() {
            let (name, after) = split(rest.trim_ascii_start(), &|&b| b == b'=' || b.is_ascii_whitespace());
            let (value, after) = match after.trim_ascii_start().strip_prefix(b"=").map(<[u8]>::trim_ascii_start) {
                Some([quote @ (b'"' | b'\''), quoted @ ..]) => {
                    let (value, after) = split(quoted, &|b| b == quote);
                    (value, after.get(1..).unwrap_or_default())
                }
                Some(bare) => split(bare, &u8::is_ascii_whitespace),
                None => (&[][..], after),
            };
            if name.eq_ignore_ascii_case(wanted.as_bytes()) {
                return Some(value);
            }
            rest = after;
        }
        None
    }
}

const SCRIPT_END: &str = "</script";
