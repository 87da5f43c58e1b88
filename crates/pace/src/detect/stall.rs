//! Detects answers that a stall of the site or the network has held up together.
//!
//! Past a limit, answers stay slow or get slower. After a stall the first is the slowest, and the rest get quicker at the
//! same rate of requests. They also reach the site in a bunch, which it may refuse.

use std::time::Duration;

use crate::Moment;
use crate::moment::scale;
use crate::tuning::TUNING;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StallDetector {
    /// The first slow answer after a quick one, until its backlog has cleared.
    first: Option<Timing>,
    /// The last answer was slow, and no stall explained it.
    is_slow: bool,
    /// The last refusal came without delay.
    refuses_quickly: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub sent: Moment,
    pub latency: Duration,
    pub is_slow: bool,
}

impl StallDetector {
    /// Whether an accepted request only waited behind the first slow one.
    pub fn on_clean(&mut self, answer: Timing) -> bool {
        if self.is_in_backlog(answer) {
            return answer.is_slow;
        }
        if answer.is_slow && !self.is_slow {
            self.first = Some(answer);
        }
        self.is_slow = answer.is_slow;
        false
    }

    /// Whether a refusal may be one of a bunch. The one before must have been quick, since a tarpit's are all slow.
    pub fn on_refusal(&mut self, refusal: Timing, interval: Duration) -> bool {
        let is_bunched = |timing: Timing| timing.is_slow && timing.latency > interval;
        let is_explained = is_bunched(refusal) || self.is_in_backlog(refusal) && self.first.is_some_and(is_bunched);
        std::mem::replace(&mut self.refuses_quickly, !is_explained) && is_explained
    }

    fn is_in_backlog(&mut self, answer: Timing) -> bool {
        // One quick answer may slip past a backlog, which takes about as long to clear as it took to build.
        self.first.take_if(|first| !answer.is_slow && answer.sent > first.sent + first.latency.saturating_mul(2));
        self.first.is_some_and(|first| {
            let drained = scale(answer.sent.since(first.sent), TUNING.backlog_drain_share);
            answer.sent <= first.sent || answer.latency.saturating_add(drained) < first.latency
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, secs};

    fn timing(sent: f64, latency: f64) -> Timing {
        Timing { sent: at(sent), latency: secs(latency), is_slow: latency > 0.5 }
    }

    /// How many are put down to a stall, of answers to requests that left half a second apart.
    fn left_out(latencies: &[f64]) -> usize {
        let mut detector = StallDetector::default();
        latencies
            .iter()
            .zip(0..)
            .filter(|&(&latency, n)| detector.on_clean(timing(f64::from(n) / 2.0, latency)))
            .count()
    }

    #[test]
    fn only_slow_answers_that_get_quicker_are_a_backlog() {
        assert_eq!(left_out(&[0.1, 3.0, 2.5, 2.0, 1.5, 1.0, 0.1]), 4);
        assert_eq!(left_out(&[0.1, 1.0, 1.0, 1.0, 1.0]), 0);
        assert_eq!(left_out(&[0.1, 1.0, 2.0, 3.0, 2.5]), 0);
    }

    #[test]
    fn a_slow_refusal_is_put_down_to_a_stall_only_after_a_quick_one() {
        let mut detector = StallDetector::default();
        let verdicts = [5.0, 5.0, 0.1, 5.0, 5.0].map(|latency| detector.on_refusal(timing(0.0, latency), secs(1.0)));
        assert_eq!(verdicts, [false, false, false, true, false]);
    }
}
