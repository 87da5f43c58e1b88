//! How a run is getting on: a live line on a terminal, and elsewhere a line a minute.

use std::collections::VecDeque;
use std::time::Duration;

use proxy::RunCounts;

use crate::output::{count, words};

pub struct Progress {
    /// The rate covers this span, or the time since the last answer before it.
    window: Duration,
    /// The run's age and its count of answers, each time that the count changed.
    samples: VecDeque<(Duration, u64)>,
    next_line_at: Duration,
}

const LINE_EVERY: Duration = Duration::from_secs(60);
const LIVE_WINDOW: Duration = Duration::from_secs(5);

impl Progress {
    pub fn new(is_live: bool) -> Self {
        let window = if is_live { LIVE_WINDOW } else { LINE_EVERY };
        Self { window, samples: [(Duration::ZERO, 0)].into(), next_line_at: LINE_EVERY }
    }

    /// `1m 5s, 380 pages, 2 other answers, 5.9/s`.
    pub fn describe(&mut self, age: Duration, counts: &RunCounts) -> String {
        let (pages, with_status) = (counts.pages(), counts.statuses.values().sum::<u64>());
        let mut parts = vec![words::span(age.as_secs() as f64)];
        if pages > 0 || counts.tunnelled == 0 {
            parts.push(count(pages, "page"));
        }
        for (n, noun) in [(counts.tunnelled, "tunnelled request"), (with_status - pages, "other answer")] {
            if n > 0 {
                parts.push(count(n, noun));
            }
        }
        parts.extend(self.rate(age, with_status + counts.tunnelled).map(words::rate));
        parts.join(", ")
    }

    /// Whether it is time for the next line in a log.
    pub fn take_due(&mut self, age: Duration) -> bool {
        let is_due = age >= self.next_line_at;
        while self.next_line_at <= age {
            self.next_line_at += LINE_EVERY;
        }
        is_due
    }

    /// `None` if there has been no answer within the window.
    fn rate(&mut self, age: Duration, answers: u64) -> Option<f64> {
        if self.samples.back().is_none_or(|(_, last)| *last != answers) {
            self.samples.push_back((age, answers));
        }
        while self.samples.get(1).is_some_and(|(at, _)| *at + self.window <= age) {
            self.samples.pop_front();
        }
        let (since, before) = *self.samples.front()?;
        (answers > before && age > since).then(|| (answers - before) as f64 / (age - since).as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(progress: &mut Progress, second: u64, pages: u64) -> String {
        let counts = RunCounts { statuses: [("200".into(), pages), ("404".into(), 0)].into(), ..RunCounts::default() };
        progress.describe(Duration::from_secs(second), &counts)
    }

    #[test]
    fn the_rate_is_the_recent_one_and_a_stalled_run_has_none() {
        let mut progress = Progress::new(true);
        let pages_at = |second: u64| second.min(20) + 10 * (second.clamp(20, 30) - 20);
        let lines: Vec<_> = (0..=40).map(|second| line(&mut progress, second, pages_at(second))).collect();
        assert_eq!(
            [&lines[20], &lines[30], &lines[40]],
            ["20s, 20 pages, 1/s", "30s, 120 pages, 10/s", "40s, 120 pages"]
        );
        assert_eq!(line(&mut progress, 60, 121), "1m, 121 pages, 2/min");
    }

    #[test]
    fn a_log_gets_one_line_a_minute_also_after_a_suspension() {
        let mut progress = Progress::new(false);
        let seconds = (0..130).chain(500..550);
        let due: Vec<_> = seconds.filter(|second| progress.take_due(Duration::from_secs(*second))).collect();
        assert_eq!(due, [60, 120, 500, 540]);
    }
}
