//! What a site accepted during a staircase, and what that says about its limit.

use std::time::Duration;

use schema::{Time, working};

use crate::ClockOffset;
use crate::{Moment, Rate};

/// The running count of accepted requests over time, as a line with few corners.
#[derive(Clone, Debug, Default)]
pub(crate) struct ArrivalCurve(Vec<Corner>);

#[derive(Clone, Copy, Debug)]
struct Corner(Moment, u32);

/// The refused request that ended a stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub sent: Moment,
    pub rate: Rate,
    /// By its Retry-After.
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

    pub fn rate(&self, end: Moment, span: Duration) -> Rate {
        Rate::of(self.accepted(end, span).max(1.0), span)
    }

    /// A rate that the site has been seen to keep up: it had nothing to spare at either trip, or on opening after them.
    pub fn sustained(&self, first: Refusal, second: Refusal) -> Rate {
        let between = second.sent.since(first.sent);
        let between_openings =
            second.opens_at.zip(first.opens_at).map_or(between, |(second, first)| second.since(first));
        let span = if between_openings.is_zero() { between } else { between.min(between_openings) };
        Rate::of((self.accepted(second.sent, between) - 0.5).max(1.0), span)
    }

    /// The lowest limit that explains both trips.
    ///
    /// A token bucket is equally empty at each refusal, so its rate is the one at which the two backlogs are equal,
    /// whatever its size. No other limiter forgives more slowly, so for those this errs low.
    pub fn refill(&self, first: Refusal, second: Refusal) -> Rate {
        let mut rate = self.sustained(first, second);
        while rate < second.rate && self.backlog(rate, second.sent) > self.backlog(rate, first.sent) + 0.5 {
            rate = rate.times(1.01);
        }
        rate.min(second.rate)
    }

    /// How far ahead of `rate` the accepted requests had got at `end`.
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

    /// Sends at `rate` from `now` until a token bucket of 50 at 2/s refuses.
    fn drain(trace: &mut ArrivalCurve, now: &mut Moment, mut tokens: f64, rate: Rate) -> Refusal {
        while tokens >= 1.0 {
            trace.accept(*now, 16);
            (*now, tokens) = (*now + rate.interval(), tokens - 1.0 + 2.0 / rate.get());
        }
        Refusal { sent: *now, rate, opens_at: None }
    }

    #[test]
    fn two_trips_give_a_token_buckets_rate_even_if_it_overflowed_between_them() {
        for (idle, tokens) in [(10, 20.0), (600, 50.0)] {
            let (mut trace, mut now) = (ArrivalCurve::default(), Moment::from_unix(Duration::from_secs(1000)));
            let first = drain(&mut trace, &mut now, 50.0, Rate::per_second(16.0));
            now = now + Duration::from_secs(idle);
            let second = drain(&mut trace, &mut now, tokens, Rate::per_second(3.0));
            let (sustained, refill) = (trace.sustained(first, second).get(), trace.refill(first, second).get());
            assert!(sustained <= 2.02 && (1.9..2.1).contains(&refill), "{sustained} and {refill} after {idle} s");
        }
    }
}
