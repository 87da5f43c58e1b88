//! What a site accepted during a search.

use std::time::Duration;

use schema::{Time, working};

use crate::{ClockOffset, Moment, Rate};

/// `A(t)`: the running count of accepted requests by the time that they were sent, as a line with few corners.
#[derive(Clone, Debug, Default)]
pub(super) struct ArrivalCurve(Vec<Corner>);

#[derive(Clone, Copy, Debug)]
struct Corner(Moment, u32);

/// The refused request that ended a stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub sent: Moment,
    /// The rate in force when it left.
    pub rate: Rate,
    /// When the site reopens, by its Retry-After.
    pub opens_at: Option<Moment>,
}

impl ArrivalCurve {
    /// Counts a request sent at `sent`, and keeps the `corners` that shape the line most.
    pub fn accept(&mut self, sent: Moment, corners: usize) {
        let Corner(last, count) = self.0.last().copied().unwrap_or(Corner(sent, 0));
        self.0.push(Corner(sent.max(last), count.saturating_add(1)));
        if self.0.len() > corners {
            let bends = self.0.array_windows().map(|&[a, b, c]| (count_at(a, c, b.0) - f64::from(b.1)).abs());
            if let Some((flattest, _)) = bends.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
                self.0.remove(flattest + 1);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Requests accepted in the `span` that ends at `end`.
    pub fn accepted(&self, end: Moment, span: Duration) -> f64 {
        self.count(end) - self.count(end - span)
    }

    /// The mean rate over the same span, as if at least one request was accepted.
    pub fn rate(&self, end: Moment, span: Duration) -> Rate {
        Rate::of(self.accepted(end, span).max(1.0), span)
    }

    /// How far ahead of `rate` the accepted requests had got at `end`, which is what a token bucket with that rate
    /// would then be short of full: `B(r, t) = max over s ≤ t of A(t) − A(s) − r × (t − s)`.
    pub fn backlog(&self, rate: Rate, end: Moment) -> f64 {
        let total = self.count(end);
        let since = |corner: &Corner| total - f64::from(corner.1) - rate.get() * end.since(corner.0).as_secs_f64();
        self.0.iter().take_while(|corner| corner.0 <= end).map(since).fold(0.0, f64::max)
    }

    pub fn save(&self, clock: ClockOffset) -> Vec<(Time, u32)> {
        self.0.iter().map(|&Corner(at, count)| (clock.time(at), count)).collect()
    }

    pub fn restore(stored: &[(Time, u32)], clock: ClockOffset) -> Self {
        Self(stored.iter().map(|&(at, count)| Corner(clock.moment(at), count)).collect())
    }

    fn count(&self, moment: Moment) -> f64 {
        match self.0.split_at(self.0.partition_point(|corner| corner.0 <= moment)) {
            ([], _) => 0.0,
            ([.., last], []) => last.1.into(),
            ([.., before], [after, ..]) => count_at(*before, *after, moment),
        }
    }
}

impl Refusal {
    pub fn save(&self, clock: ClockOffset) -> working::Refusal {
        working::Refusal {
            sent: clock.time(self.sent),
            rate: self.rate.get(),
            opens_at: self.opens_at.map(|at| clock.time(at)),
        }
    }

    pub fn restore(stored: &working::Refusal, clock: ClockOffset) -> Self {
        Self {
            sent: clock.moment(stored.sent),
            rate: stored.rate.into(),
            opens_at: stored.opens_at.map(|at| clock.moment(at)),
        }
    }
}

fn count_at(from: Corner, to: Corner, moment: Moment) -> f64 {
    let part = moment.since(from.0).as_secs_f64() / to.0.since(from.0).as_secs_f64().max(1e-9);
    f64::from(from.1) + part * f64::from(to.1.saturating_sub(from.1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{assert_near, at, rate, secs};

    /// A hundred seconds at 1/s, and then ten at 10/s.
    fn slow_then_fast() -> ArrivalCurve {
        let mut curve = ArrivalCurve::default();
        for seconds in (1..=100).map(f64::from).chain((1001..=1100).map(|tenths| f64::from(tenths) / 10.0)) {
            curve.accept(at(seconds), 4);
        }
        curve
    }

    #[test]
    fn a_few_corners_keep_a_change_of_rate() {
        let curve = slow_then_fast();
        assert_eq!(curve.0.len(), 4);
        assert_near(curve.rate(at(100.0), secs(50.0)), 1.0);
        assert_near(curve.rate(at(110.0), secs(10.0)), 10.0);
    }

    #[test]
    fn the_backlog_is_the_largest_lead_over_the_rate() {
        let curve = slow_then_fast();
        assert_eq!([2.0, 20.0].map(|per_second| curve.backlog(rate(per_second), at(110.0)).round()), [80.0, 0.0]);
    }
}
