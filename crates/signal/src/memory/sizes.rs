//! An origin's usual page size.

use schema::pages;

use crate::sample::kib;

/// The weights of the latest pages, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sizes {
    latest: Vec<u32>,
    /// 0 until there is a page.
    median: u32,
}

impl Sizes {
    pub fn add(&mut self, weight: u64) {
        let weight = u32::try_from(weight).unwrap_or(u32::MAX);
        let oldest = self.latest.first().copied().filter(|_| self.latest.len() == KEPT);
        self.latest.drain(..self.latest.len().saturating_sub(KEPT - 1));
        self.latest.push(weight);
        // The median stays if the weight that left and the one that came are on the same side of it.
        if oldest.is_some_and(|oldest| oldest.cmp(&self.median) == weight.cmp(&self.median)) {
            return;
        }
        let mut scratch = [0; KEPT];
        if let Some(scratch) = scratch.get_mut(..self.latest.len()) {
            scratch.copy_from_slice(&self.latest);
            self.median = *scratch.select_nth_unstable(self.latest.len() / 2).1;
        }
    }

    pub fn small_under(&self) -> u64 {
        (u64::from(self.median) / 4).min(MAX_SMALL_BYTES)
    }

    /// The text's own length keeps a page that merely compresses well from counting as small.
    pub fn is_small(&self, weight: u64, text_bytes: usize) -> bool {
        weight < self.small_under() && text_bytes < self.median as usize
    }

    /// Whether the median rests on so few pages that it may only be the home page's size.
    pub fn is_tentative(&self) -> bool {
        self.latest.iter().filter(|&&weight| u64::from(weight) >= self.small_under()).nth(FEWEST - 1).is_none()
    }

    pub fn save(&self) -> pages::Sizes {
        pages::Sizes { latest: self.latest.clone(), median: self.median }
    }

    pub fn restore(stored: pages::Sizes) -> Self {
        Self { latest: stored.latest, median: stored.median }
    }

    pub fn usual(&self) -> String {
        kib(self.median.into())
    }

    pub fn note(&self) -> Option<String> {
        let (usual, small) = (self.usual(), kib(self.small_under()));
        (self.median > 0).then(|| format!("a page is usually about {usual}; one under {small} counts as small"))
    }
}

/// No page of this weight is small, however large the others are.
const MAX_SMALL_BYTES: u64 = 64 << 10;

/// Enough for a steady median, and few enough to follow a crawl into another part of the site.
const KEPT: usize = 31;

/// The fewest from which a median ignores one odd page.
const FEWEST: usize = 3;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_that_of_the_latest_pages() {
        let (mut sizes, weights) = (Sizes::default(), (0..500_u64).map(|n| n * n % 23 + n / 40).collect::<Vec<_>>());
        for (index, &weight) in weights.iter().enumerate() {
            sizes.add(weight);
            let mut latest = weights[index.saturating_sub(KEPT - 1)..=index].to_vec();
            latest.sort_unstable();
            assert_eq!(u64::from(sizes.median), latest[latest.len() / 2]);
        }
    }
}
