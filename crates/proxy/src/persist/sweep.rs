//! Deleting old documents, a few at a time, so that nothing else waits long for the database.

use std::time::{Duration, Instant};

use store::{Kind, Listed, Stamp};

use super::Store;
use super::database::Reader;

impl Store {
    /// Deletes the documents that have not been saved for `age` and that `has_expired` accepts, given their name and
    /// age. One that is saved meanwhile stays. Returns how many it chose. It blocks, and rests four fifths of the time.
    pub(crate) fn sweep(
        &self,
        kind: Kind,
        age: Duration,
        mut has_expired: impl FnMut(&str, Duration) -> bool,
    ) -> usize {
        let now = self.clocks.stamp();
        let before = now.saturating_sub(age.as_secs().try_into().unwrap_or(Stamp::MAX));
        let (mut last, mut deleted) = (None::<Listed>, 0);
        loop {
            let start = Instant::now();
            let list = |database: &store::Database| database.saved_before(kind, before, last.as_ref(), ROWS_AT_ONCE);
            let mut rows = self.database.read(Reader::Scan, list).unwrap_or_default();
            last = rows.last().cloned();
            rows.retain(|row| has_expired(&row.name, Duration::from_secs(now.abs_diff(row.saved_at))));
            if last.is_none() || !rows.is_empty() && !self.database.delete_unchanged(&rows) {
                return deleted;
            }
            deleted += rows.len();
            self.database.checkpoint_if_due();
            std::thread::sleep(start.elapsed() * 4);
        }
    }

    /// Deletes the documents that are older than `age`, and all but about the newest `count`. It blocks.
    pub(crate) fn prune(&self, kind: Kind, age: Duration, count: u32) {
        let last_kept = self.database.read(Reader::Scan, |database| database.nth_stamp(kind, count)).flatten();
        let age_of_last = last_kept.map(|stamp| self.clocks.stamp().saturating_sub(stamp).try_into().unwrap_or(0));
        self.sweep(kind, age.min(age_of_last.map_or(age, Duration::from_secs)), |_, _| true);
    }
}

/// Deleting so many takes about a millisecond.
const ROWS_AT_ONCE: u32 = 64;
