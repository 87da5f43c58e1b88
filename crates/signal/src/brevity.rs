//! Measures, as a page arrives, whether it still has as little to show as a refusal.

use crate::markup::{Scanner, Token};

#[derive(Default)]
pub struct Brevity {
    scanner: Scanner,
    letters: usize,
    links: usize,
}

impl Brevity {
    /// `html` is the page so far, from its start.
    pub fn measure(&mut self, html: &[u8]) {
        while self.is_brief()
            && let Some(token) = self.scanner.next(html)
        {
            match token {
                Token::Text(text) => self.letters += letters(text),
                Token::Tag(tag) => self.links += usize::from(tag.is("a")),
                Token::Script(_) => {}
            }
        }
    }

    pub fn is_brief(&self) -> bool {
        self.letters <= MAX_LETTERS && self.links <= MAX_LINKS
    }
}

/// Characters of UTF-8 without white space and punctuation. One of Chinese, Japanese or Korean says about as much as three letters.
pub fn letters(text: &[u8]) -> usize {
    let weigh = |byte: &u8| match byte {
        0xe3..=0xed => 3,
        0xc0.. => 1,
        _ => usize::from(byte.is_ascii_alphanumeric()),
    };
    text.iter().map(weigh).sum()
}

const MAX_LETTERS: usize = 1200;

/// A refusal links to little but help and legal pages. Most real pages reach this long before [`MAX_LETTERS`].
const MAX_LINKS: usize = 24;
