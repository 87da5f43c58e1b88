//! Where the requests of a `curtsy run` wait, and for how much of the time any has.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use pace::{Moment, Source};

#[derive(Debug, Default)]
pub struct RunWaits {
    by_origin: HashMap<Arc<str>, usize>,
    /// Since when some request has been waiting.
    since: Option<Moment>,
    earlier: Duration,
    /// The part of the waits for the pace that was for the rate of a path or a route.
    by_source: HashMap<(Arc<str>, Source), Duration>,
}

impl RunWaits {
    pub fn begin(&mut self, origin: &Arc<str>, now: Moment) {
        *self.by_origin.entry(origin.clone()).or_default() += 1;
        self.since.get_or_insert(now);
    }

    pub fn end(&mut self, origin: &str, now: Moment) {
        match self.by_origin.get_mut(origin) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.by_origin.remove(origin)),
        }
        if self.by_origin.is_empty() {
            (self.earlier, self.since) = (self.time(now), None);
        }
    }

    /// For how long at least one request has waited.
    pub fn time(&self, now: Moment) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| now.since(since))
    }

    pub fn count(&self) -> usize {
        self.by_origin.values().sum()
    }

    pub fn origin_with_most(&self) -> Option<Arc<str>> {
        self.by_origin.iter().max_by_key(|(origin, count)| (*count, *origin)).map(|(origin, _)| origin.clone())
    }

    pub fn has_one_at(&self, origin: &str) -> bool {
        self.by_origin.contains_key(origin)
    }

    pub fn add_to_source(&mut self, origin: &Arc<str>, source: Source, time: Duration) {
        *self.by_source.entry((origin.clone(), source)).or_default() += time;
    }

    /// The origin's path or route that requests waited longest for, and for how long.
    pub fn slowest_source(&self, origin: &str) -> Option<(Source, Duration)> {
        let own = self.by_source.iter().filter(|((name, _), _)| **name == *origin);
        own.map(|((_, source), time)| (*source, *time)).max_by_key(|(_, time)| *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_that_overlap_count_once() {
        let (mut waits, at) = (RunWaits::default(), |seconds| Moment::EPOCH + Duration::from_secs(seconds));
        for (origin, second) in [("a", 10), ("b", 11), ("b", 12)] {
            waits.begin(&origin.into(), at(second));
        }
        assert_eq!((waits.count(), waits.origin_with_most()), (3, Some("b".into())));
        for (origin, second) in [("b", 13), ("a", 14), ("b", 15)] {
            waits.end(origin, at(second));
        }
        waits.begin(&"a".into(), at(100));
        assert_eq!((waits.count(), waits.time(at(102))), (1, Duration::from_secs(7)));
    }
}
