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
        // Its text cannot have more letters than the whole of it has.
        if html.len() <= 2 * MAX_LETTERS && letters(html) <= MAX_LETTERS {
            return;
        }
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
    // Without branches, and summed in bytes, so that it is vectorised.
    let weigh = |&byte: &u8| {
        let is_ascii = ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10);
        u8::from(is_ascii | (byte >= 0xc0)) + 2 * u8::from(byte.wrapping_sub(0xe3) <= 0xed - 0xe3)
    };
    text.chunks(64).map(|chunk| usize::from(chunk.iter().map(weigh).sum::<u8>())).sum()
}

const MAX_LETTERS: usize = 1200;

/// A refusal links to little but help and legal pages. Most real pages reach this long before [`MAX_LETTERS`].
const MAX_LINKS: usize = 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_counted_by_character_and_the_east_asian_thrice() {
        let counts = ["Az 09 @[`{/:", "é, ж", "字あ한", &"字".repeat(100)].map(|text| letters(text.as_bytes()));
        assert_eq!(counts, [4, 2, 9, 300]);
        assert_eq!(letters(&[0xe3; 200]), 600);
    }
}
