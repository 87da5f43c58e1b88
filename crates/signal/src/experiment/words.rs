//! A body's vocabulary, boiled down so that two bodies can be compared without keeping either.

use schema::pages;

use crate::hash::hash;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Words {
    /// The lowest hashes of the words without a digit, ascending: a fair sample, and the same for the same words.
    lowest: Vec<u16>,
    /// Of all those words, so that a difference outside the sample still shows.
    digest: u64,
    /// An odd sketch of the words with a digit: each flips one bit, so two sketches differ in about as many bits as
    /// the bodies do in such words. `None` in what an older release stored.
    numbers: Option<u128>,
}

/// The hashes of a body's words, as they are found.
#[derive(Default)]
pub struct Collector {
    words: Vec<u64>,
    numbers: Vec<u64>,
}

impl Collector {
    pub fn add(&mut self, word: &[u8]) {
        if word.is_empty() || self.words.len() + self.numbers.len() >= MAX_WORDS {
            return;
        }
        let list = if word.iter().any(u8::is_ascii_digit) { &mut self.numbers } else { &mut self.words };
        list.push(hash(word));
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.numbers.is_empty()
    }

    pub fn finish(mut self) -> Words {
        for list in [&mut self.words, &mut self.numbers] {
            list.sort_unstable();
            list.dedup();
        }
        let mut lowest: Vec<u16> = self.words.iter().take(SAMPLE).map(|hash| (hash >> 48) as u16).collect();
        lowest.dedup();
        Words {
            lowest,
            digest: self.words.iter().fold(0, |digest, hash| digest ^ hash),
            numbers: Some(self.numbers.iter().fold(0, |sketch, hash| sketch ^ (1 << (hash % 128)))),
        }
    }
}

impl Words {
    pub fn save(&self) -> pages::Words {
        let numbers = self.numbers.map(|sketch| [(sketch >> 64) as u64, sketch as u64]);
        pages::Words { lowest: self.lowest.clone(), digest: self.digest, numbers }
    }

    pub fn restore(stored: pages::Words) -> Self {
        let numbers = stored.numbers.map(|[high, low]| u128::from(high) << 64 | u128::from(low));
        Self { lowest: stored.lowest, digest: stored.digest, numbers }
    }

    /// The percentage of the wordier body's words that both have. [`SAME`] only if they have just the same.
    ///
    /// A few words with digits may differ, since those are reference numbers, addresses and times. Many are content.
    pub fn shared_with(&self, other: &Self) -> u8 {
        if self.numbers.zip(other.numbers).is_some_and(|(a, b)| (a ^ b).count_ones() > MAX_DIFFERENT_NUMBERS) {
            return 0;
        }
        if self.digest == other.digest {
            return SAME;
        }
        // Above the end of a full sample, nothing is known about that body's words.
        let end = |words: &Self| words.lowest.last().copied().filter(|_| words.lowest.len() > SAMPLE * 3 / 4);
        let end = end(self).into_iter().chain(end(other)).min().unwrap_or(u16::MAX);
        let known = |words: &Self| words.lowest.partition_point(|&hash| hash <= end);
        let both = self.lowest.iter().filter(|&&hash| hash <= end && other.lowest.binary_search(&hash).is_ok()).count();
        (both * 100 / known(self).max(known(other)).max(1)).min(usize::from(SAME) - 1) as u8
    }
}

pub const SAME: u8 = 100;
/// The share of words, in percent, from which two bodies are alike.
pub const ALIKE: u8 = 70;

/// Estimates a share to within about six points.
pub const SAMPLE: usize = 64;

/// Seven on each side: a reference, an address, a date, a time and a few more.
const MAX_DIFFERENT_NUMBERS: u32 = 14;

/// Bounds the time spent on one body. It is more than a site's menus take before a page's own words begin.
const MAX_WORDS: usize = 16_384;
