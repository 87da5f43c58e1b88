//! Measures, as a page arrives, whether it still has as little to show as a refusal.

use crate::markup::{Scanner, Token};

#[derive(Default)]
pub struct Brevity {
    for_letters: Scanner,
    for_links: Scanner,
    letters: usize,
    links: usize,
}

impl Brevity {
    /// `html` is the page so far, from its start.
    pub fn measure(&mut self, html: &[u8]) {
        self.links += self.for_links.count_links(html, (MAX_LINKS + 1).saturating_sub(self.links));
        while self.is_brief()
            && let Some(token) = self.for_letters.next(html)
        {
            if let Token::Text(text) = token {
                self.letters += letters(text);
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
