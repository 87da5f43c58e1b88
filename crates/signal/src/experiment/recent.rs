//! The lengths of an origin's latest good replies, which say when a body is worth reading.
//!
//! A refusal has much the same length whatever the URL, so near-equal lengths are a first sign that costs nothing.

use std::time::Duration;

use pace::Moment;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent {
    /// Oldest first.
    replies: Vec<Entry>,
    /// The last weight that two URLs had in common, and for how many more replies that is remembered.
    shared_weight: (u32, u8),
    /// The time up to which reading has been paid for.
    paid_until: Moment,
}

/// The hashes are cut short, since there are many origins and a collision costs little.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    url: u16,
    folder: u16,
    weight: u32,
}

impl Recent {
    pub fn add(&mut self, url: u64, folder: u64, weight: u64) {
        let entry = Entry { url: url as u16, folder: folder as u16, weight: weight.try_into().unwrap_or(u32::MAX) };
        self.shared_weight.1 = self.shared_weight.1.saturating_sub(1);
        if self.has_near(url, weight) {
            self.shared_weight = (entry.weight, KEPT as u8);
        }
        self.replies.drain(..self.replies.len().saturating_sub(KEPT - 1));
        self.replies.push(entry);
    }

    /// Whether another URL has lately had nearly this weight.
    pub fn has_near(&self, url: u64, weight: u64) -> bool {
        self.replies.iter().any(|entry| entry.url != url as u16 && is_near(entry.weight.into(), weight))
    }

    /// The greatest weight that is near one that two URLs have lately had in common.
    pub fn shared_up_to(&self) -> Option<u64> {
        (self.shared_weight.1 > 0).then(|| near_up_to(self.shared_weight.0.into()))
    }

    pub fn has_url(&self, url: u64) -> bool {
        self.replies.iter().any(|entry| entry.url == url as u16)
    }

    /// How many are not near the `unlike` weight, in one `folder` or in all.
    pub fn count(&self, folder: Option<u64>, unlike: Option<u64>) -> usize {
        let is_there = |entry: &&Entry| folder.is_none_or(|folder| entry.folder == folder as u16);
        let differs = |entry: &&Entry| unlike.is_none_or(|weight| !is_near(entry.weight.into(), weight));
        self.replies.iter().filter(is_there).filter(differs).count()
    }

    /// Pays for reading a body on mere suspicion. It bounds what a fast crawl of uniform pages costs.
    pub fn may_read(&mut self, weight: u64, now: Moment) -> bool {
        let may_read = self.paid_until <= now + Duration::from_secs(1);
        if may_read {
            let cost =
                Duration::from_secs_f64(weight.clamp(LEAST_CHARGE, READ_PER_SECOND) as f64 / READ_PER_SECOND as f64);
            self.paid_until = self.paid_until.max(now) + cost;
        }
        may_read
    }
}

pub fn is_near(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= tolerance(a.max(b))
}

pub fn near_up_to(weight: u64) -> u64 {
    weight + 2 * tolerance(weight)
}

/// Room for a reference number and the URL, and for what compression makes of them.
fn tolerance(weight: u64) -> u64 {
    (weight / 8).clamp(8, 96) + weight / 256
}

const KEPT: usize = 32;

/// Bytes for each origin: fifty ordinary pages, which is more than nearly any site allows.
const READ_PER_SECOND: u64 = 2 << 20;
/// What even a tiny body is charged, for the work that does not depend on its length.
const LEAST_CHARGE: u64 = 4 << 10;
