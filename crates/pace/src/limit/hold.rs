//! A time in which nothing is sent, and the one request that goes first afterwards.

use std::time::Duration;

use schema::commitments;

use crate::tuning::TUNING;
use crate::wait::Blocked;
use crate::{Cause, ClockOffset, Moment};

/// Works like a circuit breaker. When the deadline has passed it is *half-open*: one request leaves, and the others
/// wait until the site has accepted that one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Hold {
    until: Moment,
    /// The site asked for some of it.
    asked: bool,
    /// No request has been accepted since it began.
    untested: bool,
    /// While `untested`, when the half-open request left, or the epoch if none is out. Afterwards, when it came back.
    half_open_at: Moment,
}

/// Who chose the length of a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldSource {
    RetryAfter,
    Backoff,
}

impl Hold {
    /// Holds only grow. Returns whether this one did.
    pub fn extend(&mut self, now: Moment, span: Duration, source: HoldSource) -> bool {
        let grew = now + span > self.until;
        let asked_wait_is_running = self.asked && self.until > now;
        self.asked = source == HoldSource::RetryAfter || asked_wait_is_running;
        self.until = self.until.max(now + span);
        self.untested = true;
        self.half_open_at = Moment::EPOCH;
        grew
    }

    /// Lasts at least as long as `other`.
    pub fn outlast(&mut self, other: &Self, now: Moment) {
        let asked = [&*self, other].iter().any(|hold| hold.asked && hold.until > now);
        if other.until > self.until {
            *self = Self { until: other.until, asked, untested: true, half_open_at: Moment::EPOCH };
        }
        self.asked |= asked;
    }

    pub fn check(&self, now: Moment) -> Result<(), Blocked> {
        Blocked::until(self.until, Cause::Hold, now)?;
        let timeout = self.ready_at();
        if timeout > now { Err(Blocked { alarm: Some(timeout), ..Blocked::pending(Cause::Hold) }) } else { Ok(()) }
    }

    /// When a request may leave, if the half-open request is never answered.
    pub fn ready_at(&self) -> Moment {
        let is_awaiting_answer = self.untested && self.half_open_at != Moment::EPOCH;
        if is_awaiting_answer { self.half_open_at + TUNING.half_open_timeout } else { self.until }
    }

    /// Notes that a request leaves, and returns whether it is the half-open one.
    pub fn on_send(&mut self, now: Moment) -> bool {
        if self.untested {
            self.half_open_at = now;
        }
        self.untested
    }

    /// The site accepted a request sent after the hold, so the rest may follow.
    pub fn lift(&mut self, now: Moment) {
        *self = Self { until: self.until, half_open_at: now, ..Self::default() };
    }

    /// The half-open request that left at `sent` is over and showed nothing, so another may go.
    pub fn cancel_half_open(&mut self, sent: Moment) {
        if self.untested && self.half_open_at == sent {
            self.half_open_at = Moment::EPOCH;
        }
    }

    /// The answer to the half-open request will never come, whichever that was.
    pub fn abandon_half_open(&mut self) {
        self.cancel_half_open(self.half_open_at);
    }

    /// Keeps the deadline, and leaves the half-open request to another bucket.
    pub fn skip_half_open(&mut self) {
        self.untested = false;
        self.half_open_at = Moment::EPOCH;
    }

    /// Whether a request sent at `sent` shows what the site does now that the hold is over.
    pub fn is_tested_by(&self, sent: Moment) -> bool {
        self.untested && sent >= self.until
    }

    /// Whether the hold began after a request was admitted. No request is admitted during one.
    pub fn began_after(&self, admitted: Moment) -> bool {
        admitted < self.until
    }

    /// Since when requests have been free to leave. Slots before that do not count as unused.
    pub fn open_since(&self) -> Moment {
        if self.untested { self.until } else { self.until.max(self.half_open_at) }
    }

    /// Whether the site has accepted a request since the last hold began.
    pub fn is_lifted(&self) -> bool {
        !self.untested
    }

    pub fn until(&self) -> Moment {
        self.until
    }

    pub fn was_asked(&self) -> bool {
        self.asked
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Hold {
        let Self { until, asked, untested, half_open_at } = *self;
        commitments::Hold { until: clock.time(until), asked, untested, first_request: clock.time(half_open_at) }
    }

    pub fn restore(stored: &commitments::Hold, clock: ClockOffset) -> Self {
        let commitments::Hold { until, asked, untested, first_request } = *stored;
        Self { until: clock.moment(until), asked, untested, half_open_at: clock.moment(first_request) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, secs};

    fn asked_for_ten_seconds() -> Hold {
        let mut hold = Hold::default();
        hold.extend(at(0.0), secs(10.0), HoldSource::RetryAfter);
        hold
    }

    #[test]
    fn a_shorter_hold_changes_neither_the_deadline_nor_who_asked() {
        let mut hold = asked_for_ten_seconds();
        assert!(!hold.extend(at(1.0), secs(2.0), HoldSource::Backoff));
        assert_eq!((hold.until(), hold.was_asked()), (at(10.0), true));
        assert!(hold.extend(at(11.0), secs(2.0), HoldSource::Backoff));
        assert!(!hold.was_asked());
    }

    #[test]
    fn a_longer_backoff_takes_over_a_wait_that_the_site_asked_for_while_that_runs() {
        let was_asked = |now| {
            let mut backoff = Hold::default();
            backoff.extend(at(0.0), secs(60.0), HoldSource::Backoff);
            backoff.outlast(&asked_for_ten_seconds(), at(now));
            backoff.was_asked()
        };
        assert_eq!([1.0, 11.0].map(was_asked), [true, false]);
    }

    #[test]
    fn the_others_wait_for_the_half_open_request_until_it_times_out() {
        let mut hold = asked_for_ten_seconds();
        assert!(hold.check(at(9.0)).is_err() && hold.check(at(10.0)).is_ok());
        assert!(hold.on_send(at(10.0)));
        assert!(hold.check(at(39.0)).is_err() && hold.check(at(40.0)).is_ok());
        hold.lift(at(11.0));
        assert!(hold.check(at(11.0)).is_ok() && !hold.on_send(at(11.0)));
    }

    #[test]
    fn only_the_half_open_request_itself_can_give_up_its_place() {
        let mut hold = asked_for_ten_seconds();
        hold.on_send(at(10.0));
        hold.cancel_half_open(at(0.0));
        assert!(hold.check(at(11.0)).is_err());
        hold.cancel_half_open(at(10.0));
        assert!(hold.check(at(11.0)).is_ok());
    }
}
