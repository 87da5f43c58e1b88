//! A page's vocabulary, boiled down so that two pages can be compared without keeping either.

use schema::pages;

use crate::prose;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Words {
    /// The lowest word hashes, ascending: a fair sample, and the same one for pages with the same words.
    lowest: Vec<u16>,
    /// Of all the words, so that a difference outside the sample still shows.
    digest: u64,
}

impl Words {
    /// Words with a digit are left out: they are reference numbers, addresses and times.
    pub fn of(html: &[u8]) -> Self {
        let is_word = |word: &&[u8]| !word.is_empty() && !word.iter().any(u8::is_ascii_digit);
        let visible = prose::visible(html).flat_map(|text| text.split(u8::is_ascii_whitespace));
        let mut hashes: Vec<u64> = visible.filter(is_word).take(MAX_WORDS).map(prose::hash).collect();
        // A page that is all script has only its markup to be known by.
        if hashes.is_empty() {
            let names = html.split(|b| !b.is_ascii_alphanumeric());
            hashes.extend(names.filter(is_word).take(MAX_WORDS).map(prose::hash));
        }
        hashes.sort_unstable();
        hashes.dedup();
        let mut lowest: Vec<u16> = hashes.iter().take(SAMPLE).map(|hash| (hash >> 48) as u16).collect();
        lowest.dedup();
        Self { lowest, digest: hashes.iter().fold(0, |digest, hash| digest ^ hash) }
    }

    pub fn save(&self) -> pages::Words {
        pages::Words { lowest: self.lowest.clone(), digest: self.digest }
    }

    pub fn restore(stored: pages::Words) -> Self {
        Self { lowest: stored.lowest, digest: stored.digest }
    }

    /// The percentage of the wordier page's words that both have. [`SAME`] only if they have just the same.
    pub fn shared_with(&self, other: &Self) -> u8 {
        if self.digest == other.digest {
            return SAME;
        }
        // Above the end of a full sample, nothing is known about that page's words.
        let end = |words: &Self| words.lowest.last().copied().filter(|_| words.lowest.len() > SAMPLE * 3 / 4);
        let end = end(self).into_iter().chain(end(other)).min().unwrap_or(u16::MAX);
        let known = |words: &Self| words.lowest.partition_point(|&hash| hash <= end);
        let both = self.lowest.iter().filter(|&&hash| hash <= end && other.lowest.binary_search(&hash).is_ok()).count();
        (both * 100 / known(self).max(known(other)).max(1)).min(usize::from(SAME) - 1) as u8
    }
}

pub const SAME: u8 = 100;

/// Estimates a share to within about six points.
const SAMPLE: usize = 64;

/// Bounds the time spent under the origin's lock. A block page has said its piece long before.
const MAX_WORDS: usize = 4096;
