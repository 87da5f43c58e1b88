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
    #[inline(always)]
    pub fn next<'a>(&mut self, html: &'a [u8]) -> Option<Token<'a>> {
        loop {
            if let Some(end_tag) = self.end_tag {
                let content = self.take_raw_text(html, end_tag)?;
                if end_tag == SCRIPT_END {
                    return Some(Token::Script(content));
                }
            }
            match html.get(self.start..)? {
                [] => return None,
                [b'<', b'!', b'-', b'-', ..] => {
                    _ = self.take_until(html, |text| Some(memmem::find(text, b"-->")? + 3))?
                }
                [b'<', b's' | b'S', ..] => {
                    let tag = self.take_tag(html)?;
                    self.end_tag = [SCRIPT_END, "</style"].into_iter().find(|end_tag| tag.is(&end_tag[2..]));
                    return Some(Token::Tag(tag));
                }
                [b'<', ..] => return self.take_tag(html).map(Token::Tag),
                _ => return self.take_until(html, |text| find(b'<', text).or(Some(text.len()))).map(Token::Text),
            }
        }
    }

    /// Counts the links in what has arrived, up to `most`. It skips other tags, so it is much quicker than [`Self::next`].
    pub fn count_links(&mut self, html: &[u8], most: usize) -> usize {
        let mut links = 0;
        while links < most {
            // A script, a style or a comment hides the links inside it.
            if self.end_tag.is_none() && self.searched == self.start {
                let rest = html.get(self.start..).unwrap_or_default();
                let at = self.start + skip_plain_tags(rest);
                let is_passed = match html.get(at + 1..).unwrap_or_default() {
                    [] | [_] | [b'!' | b's' | b'S', ..] => false,
                    [b'a' | b'A', next, ..] => {
                        links += usize::from(next.is_ascii_whitespace() || matches!(next, b'>' | b'/'));
                        true
                    }
                    _ => true,
                };
                self.start = at + usize::from(is_passed);
                self.searched = self.start;
                if is_passed {
                    continue;
                }
            }
            match self.next(html) {
                Some(Token::Tag(tag)) => links += usize::from(tag.is("a")),
                Some(_) => {}
                None => break,
            }
        }
        links
    }

    fn take_tag<'a>(&mut self, html: &'a [u8]) -> Option<Tag<'a>> {
        let whole = self.take_until(html, |text| Some(find(b'>', text)? + 1))?;
        whole.get(1..whole.len() - 1).map(Tag)
    }

    /// The content of a script or a style.
    fn take_raw_text<'a>(&mut self, html: &'a [u8], end_tag: &str) -> Option<&'a [u8]> {
        let is_end = |text: &[u8], at| text.get(at..).is_some_and(|tag| starts_with(tag, end_tag));
        let content = self.take_until(html, |text| memchr_iter(b'<', text).find(|&at| is_end(text, at)))?;
        self.end_tag = None;
        Some(content)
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
    #[inline]
    pub fn is(self, name: &str) -> bool {
        self.0.get(name.len()).is_none_or(|&next| next.is_ascii_whitespace() || next == b'/')
            && starts_with(self.0, name)
    }

    /// In lower case, to match against many. A name that does not fit in `buffer` is given as empty.
    pub fn name(self, buffer: &mut [u8; 12]) -> &[u8] {
        for (at, byte) in self.0.iter().enumerate() {
            if byte.is_ascii_whitespace() || *byte == b'/' && at > 0 {
                return &buffer[..at];
            }
            let Some(place) = buffer.get_mut(at) else { return &[] };
            *place = byte.to_ascii_lowercase();
        }
        &buffer[..self.0.len()]
    }

    pub fn attribute(self, wanted: &str) -> Option<&'a [u8]> {
        self.attributes().find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| value)
    }

    /// Names and values. The value is empty for an attribute without one.
    pub fn attributes(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = split(self.0, u8::is_ascii_whitespace).1;
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let (name, after) = split(rest.trim_ascii_start(), |&b| b == b'=' || b.is_ascii_whitespace());
            let (value, after) = match after.trim_ascii_start().strip_prefix(b"=").map(<[u8]>::trim_ascii_start) {
                Some([quote @ (b'"' | b'\''), quoted @ ..]) => {
                    let (value, after) = split(quoted, |b| b == quote);
                    (value, after.get(1..).unwrap_or_default())
                }
                Some(bare) => split(bare, u8::is_ascii_whitespace),
                None => (&[][..], after),
            };
            rest = after;
            Some((name, value))
        })
    }
}

fn split(text: &[u8], is_end: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(is_end).unwrap_or(text.len()))
}

/// The position of a `<` before which no link, script, style or comment opens, or else the end.
fn skip_plain_tags(text: &[u8]) -> usize {
    let may_open = |(&first, &second): (&u8, &u8)| {
        let letter = second | 0x20;
        (first == b'<') & ((letter == b'a') | (letter == b's') | (letter == b'!'))
    };
    let mut at = 0;
    while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk::<17>) {
        // Without an early exit, so that it is vectorised.
        if block.iter().zip(&block[1..]).fold(false, |found, pair| found | may_open(pair)) {
            break;
        }
        at += 16;
    }
    text.get(at..).and_then(|rest| find(b'<', rest)).map_or(text.len(), |found| at + found)
}

/// Most tokens are so short that calling `memchr` costs more than the search. This tests eight bytes at a time.
#[inline]
fn find(byte: u8, text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    for (n, word) in text.as_chunks::<8>().0.iter().take(4).enumerate() {
        let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
        let zero_bytes = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        if zero_bytes != 0 {
            return Some(n * 8 + zero_bytes.trailing_zeros() as usize / 8);
        }
    }
    memchr(byte, text)
}

const SCRIPT_END: &str = "</script";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_counted_outside_scripts_and_comments_however_the_page_is_split() {
        let html =
            b"<A href=1>x</a><aside><script>'<a b>'</script><a\nid=2><!-- <a c> --><span><style><a d></style><a>";
        for step in 1..=html.len() {
            let mut scanner = Scanner::default();
            let ends = (step..html.len()).step_by(step).chain([html.len()]);
            assert_eq!(ends.map(|end| scanner.count_links(&html[..end], 9)).sum::<usize>(), 3, "in steps of {step}");
        }
        assert_eq!(Scanner::default().count_links(html, 2), 2);
    }

    #[test]
    fn a_byte_is_found_at_any_position_among_any_others() {
        for (filler, at) in
            (0..=u8::MAX).filter(|&byte| byte != b'<').flat_map(|byte| (0..40).map(move |at| (byte, at)))
        {
            let mut text = [filler; 43];
            assert_eq!(find(b'<', &text), None);
            text[at] = b'<';
            text[at + 2] = b'<';
            assert_eq!(find(b'<', &text), Some(at));
        }
    }
}
