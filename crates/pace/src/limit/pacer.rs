//! Even spacing (GCRA) at whatever rate is in force when a request leaves.

use std::time::Duration;

use schema::commitments;

use crate::ClockOffset;
use crate::rng::scale;
use crate::{Moment, Rate};

/// Remembers the last slot and not the next, so a change of rate applies to those already waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pacer {
    slot: Moment,
    /// Slots that a burst has taken ahead of their time. In slots, so that a change of rate forgives none.
    borrowed: f32,
    /// The same as `slot` for requests as they are written, which may be a connect later.
    written: Moment,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    interval: Duration,
    burst: u32,
    copies: u32,
}

impl Pacer {
    pub fn ready_at(&self, pace: Pace) -> Moment {
        self.rested_at(pace) - pace.head_start()
    }

    /// When a whole burst is available again.
    pub fn rested_at(&self, pace: Pace) -> Moment {
        let repaid = if self.borrowed > 0.0 { scale(pace.interval, self.borrowed.into()) } else { Duration::ZERO };
        self.slot + pace.interval + repaid
    }

    /// Takes a slot, and returns how many went unused since the last one or `open_since`.
    pub fn take(&mut self, now: Moment, pace: Pace, open_since: Moment) -> u32 {
        let due = self.rested_at(pace).max(open_since.min(now));
        let late = now.since(due);
        // Counting from the slot that was due keeps late timers from slowing the pace. A long gap is no late timer.
        let credit = if late <= LONGEST_LATE_WAKE { late.min(CATCH_UP.max(pace.interval / 4)) } else { Duration::ZERO };
        (self.slot, self.borrowed) = (now - credit, due.since(now).div_duration_f32(pace.interval));
        (late - credit).div_duration_f32(pace.interval).round() as u32
    }

    pub fn writable_at(&self, pace: Pace) -> Moment {
        self.written + pace.written_interval() - pace.head_start() - CATCH_UP
    }

    pub fn write(&mut self, now: Moment, pace: Pace) {
        self.written = now.max(self.written + pace.written_interval());
    }

    /// Takes the last slot of `other`, if that is the later one.
    pub fn keep_slot_of(&mut self, other: &Self) {
        if other.slot > self.slot {
            self.slot = other.slot;
            self.borrowed = self.borrowed.max(other.borrowed);
        }
    }

    /// Puts the next slot `part` of an interval away, so that copies which divide a pace do not send together.
    pub fn stagger(&mut self, now: Moment, pace: Pace, part: f64) {
        if pace.copies > 1 {
            let soonest = self.rested_at(Pace { interval: pace.interval / pace.copies, ..pace }).max(now);
            *self = Self { slot: soonest - scale(pace.interval, 1.0 - part), ..Self::default() };
        }
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Slot {
        commitments::Slot { at: clock.time(self.slot), borrowed: self.borrowed }
    }

    pub fn restore(stored: &commitments::Slot, clock: ClockOffset) -> Self {
        Self { slot: clock.moment(stored.at), borrowed: stored.borrowed, written: Moment::EPOCH }
    }
}

impl Pace {
    /// One of `copies` equal parts of `rate`.
    pub fn new(rate: Rate, burst: u32, copies: u32) -> Self {
        Self { interval: rate.interval().saturating_mul(copies), burst: burst / copies, copies }
    }

    pub fn interval(self) -> Duration {
        self.interval
    }

    fn head_start(self) -> Duration {
        self.interval.saturating_mul(self.burst.saturating_sub(1))
    }

    /// A little short, so that the delay behind one slow connect melts away.
    fn written_interval(self) -> Duration {
        self.interval - self.interval / 8
    }
}

/// Timers tick once a millisecond, and a busy machine skips a few ticks.
const CATCH_UP: Duration = Duration::from_millis(5);
const LONGEST_LATE_WAKE: Duration = Duration::from_millis(50);
