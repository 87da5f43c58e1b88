//! Even spacing (GCRA) at whatever rate is in force when a request leaves.

use std::time::Duration;

use schema::commitments;

use crate::moment::scale;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Rate};

/// Remembers the last slot and not the next, so a change of rate applies to those already waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pacer {
    slot: Moment,
    /// Slots that a burst has taken ahead of their time. In slots, so that a change of rate forgives none. Negative
    /// after a refund.
    borrowed: f32,
    /// The same as `slot` for requests as they are written, which may be a connect later.
    written: Moment,
    /// No slot went unused before the last request.
    saturated: bool,
}

/// A rate and a burst, as one copy of an origin applies them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    interval: Duration,
    burst: u32,
    copies: u32,
    /// The least time between two requests, even after a refund.
    min_interval: Duration,
}

impl Pacer {
    pub fn ready_at(&self, pace: Pace) -> Moment {
        self.rested_at(pace) - pace.head_start()
    }

    /// When a whole burst is available again.
    pub fn rested_at(&self, pace: Pace) -> Moment {
        self.due_at(pace).max(self.slot + pace.min_interval)
    }

    /// Takes a slot, and returns how many went unused since the last one or `open_since`.
    pub fn take(&mut self, now: Moment, pace: Pace, open_since: Moment) -> u32 {
        let due = self.due_at(pace).max(open_since.min(now));
        // A refunded slot is taken late, since the answer had to come first. The next one stays where it was.
        let carried = if self.borrowed < 0.0 { now.since(due).min(pace.max_carry()) } else { Duration::ZERO };
        let late = now.since(due + carried);
        // Counting from the slot that was due keeps late timers from slowing the pace.
        let credit = if late <= TUNING.max_timer_lateness && self.borrowed >= 0.0 {
            late.min(TUNING.timer_catch_up.max(pace.interval / TUNING.timer_catch_up_divisor))
        } else {
            Duration::ZERO
        };
        self.slot = now - credit;
        self.borrowed = due.since(now).div_duration_f32(pace.interval) - carried.div_duration_f32(pace.interval);
        let unused = (late - credit).div_duration_f32(pace.interval).round() as u32;
        self.saturated = unused == 0;
        unused
    }

    /// Gives back the slot of a request that the site did not count. Returns the part of it that is too old to use.
    pub fn refund(&mut self, now: Moment, pace: Pace) -> Duration {
        let earliest = now.max(self.slot + pace.min_interval) - pace.max_carry();
        let refunded = self.due_at(pace).since(earliest).min(pace.interval);
        self.borrowed -= refunded.div_duration_f32(pace.interval);
        self.written = self.written - refunded;
        pace.interval - refunded
    }

    /// Gives up the slots that have passed while no request could leave, so that they do not count as unused. Returns
    /// their length.
    pub fn forfeit(&mut self, now: Moment, pace: Pace, open_since: Moment) -> Duration {
        let lost = now.since(self.due_at(pace).max(self.slot + pace.interval).max(open_since));
        if !lost.is_zero() {
            self.slot = now - pace.interval;
            self.borrowed = 0.0;
        }
        lost
    }

    pub fn was_saturated(&self) -> bool {
        self.saturated
    }

    /// The same slots, with nothing known about demand.
    pub fn without_demand(self) -> Self {
        Self { saturated: false, ..self }
    }

    /// When the next admitted request may be written, so that a slow connect does not bunch two.
    pub fn writable_at(&self, pace: Pace) -> Moment {
        self.written + pace.written_interval() - pace.head_start() - TUNING.timer_catch_up
    }

    pub fn write(&mut self, now: Moment, pace: Pace) {
        self.written = (now - self.lead(pace)).max(self.written + pace.written_interval());
    }

    /// Takes the last slot of `other`, if that is the later one.
    pub fn keep_slot_of(&mut self, other: &Self) {
        if other.slot > self.slot {
            self.slot = other.slot;
            self.borrowed = self.borrowed.max(other.borrowed);
        }
    }

    /// Puts the next slot `phase` of an interval away, so that copies which divide a pace do not send together.
    pub fn stagger(&mut self, now: Moment, pace: Pace, phase: f64) {
        if pace.copies > 1 {
            let interval = pace.interval / pace.copies;
            let soonest = self.rested_at(Pace { interval, min_interval: interval, ..pace }).max(now);
            *self = Self {
                slot: soonest - scale(pace.interval, 1.0 - phase),
                saturated: self.saturated,
                ..Self::default()
            };
        }
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Slot {
        commitments::Slot { at: clock.time(self.slot), borrowed: self.borrowed }
    }

    pub fn restore(stored: &commitments::Slot, clock: ClockOffset) -> Self {
        Self { slot: clock.moment(stored.at), borrowed: stored.borrowed, ..Self::default() }
    }

    /// The next slot.
    fn due_at(&self, pace: Pace) -> Moment {
        let repaid = if self.borrowed > 0.0 { scale(pace.interval, self.borrowed.into()) } else { Duration::ZERO };
        self.slot + pace.interval + repaid - self.lead(pace)
    }

    /// How much refunds have brought the next slot forward.
    fn lead(&self, pace: Pace) -> Duration {
        if self.borrowed < 0.0 { scale(pace.interval, (-self.borrowed).into()) } else { Duration::ZERO }
    }
}

impl Pace {
    /// One of `copies` equal parts of `rate`.
    pub fn new(rate: Rate, burst: u32, copies: u32) -> Self {
        let interval = rate.interval().saturating_mul(copies);
        Self { interval, burst: burst / copies, copies, min_interval: interval }
    }

    /// Lets refunds bring requests as close together as `max_rate` allows.
    pub fn refundable_up_to(self, max_rate: Rate) -> Self {
        Self { min_interval: max_rate.interval().min(self.interval), ..self }
    }

    pub fn interval(self) -> Duration {
        self.interval
    }

    /// How far ahead of its slot a request may leave, using the burst.
    fn head_start(self) -> Duration {
        self.interval.saturating_mul(self.burst.saturating_sub(1))
    }

    fn max_carry(self) -> Duration {
        self.interval / TUNING.refund_carry_divisor
    }

    /// The least time between two writes.
    fn written_interval(self) -> Duration {
        self.interval - self.interval / TUNING.write_slack_divisor
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};

    fn pace(per_second: f64, burst: u32) -> Pace {
        Pace::new(rate(per_second), burst, 1)
    }

    fn used_at_zero(pace: Pace) -> Pacer {
        let mut pacer = Pacer::default();
        pacer.take(at(0.0), pace, Moment::EPOCH);
        pacer
    }

    #[test]
    fn a_change_of_rate_applies_to_the_wait_under_way() {
        let pacer = used_at_zero(pace(1.0, 1));
        assert_eq!(pacer.ready_at(pace(1.0, 1)), at(1.0));
        assert_eq!(pacer.ready_at(pace(0.25, 1)), at(4.0));
    }

    #[test]
    fn a_burst_leaves_at_once_and_is_paid_back() {
        let pace = pace(1.0, 3);
        let mut pacer = used_at_zero(pace);
        for _ in 0..2 {
            assert!(pacer.ready_at(pace) <= at(0.0));
            pacer.take(at(0.0), pace, Moment::EPOCH);
        }
        assert_eq!((pacer.ready_at(pace), pacer.rested_at(pace)), (at(1.0), at(3.0)));
    }

    #[test]
    fn a_late_timer_is_made_up_for_and_a_gap_in_demand_is_not() {
        let pace = pace(1.0, 1);
        let mut pacer = used_at_zero(pace);
        assert_eq!(pacer.take(at(1.02), pace, Moment::EPOCH), 0);
        assert_eq!(pacer.ready_at(pace), at(2.0));
        assert_eq!(pacer.take(at(5.0), pace, Moment::EPOCH), 3);
        assert_eq!(pacer.ready_at(pace), at(6.0));
    }

    #[test]
    fn a_refunded_slot_is_free_at_once_within_max_rate_and_the_next_stays_in_place() {
        let pace = pace(1.0, 1).refundable_up_to(rate(4.0));
        let mut pacer = used_at_zero(pace);
        assert_eq!(pacer.refund(at(0.1), pace), Duration::ZERO);
        assert_eq!(pacer.ready_at(pace), at(0.25));
        assert_eq!(pacer.take(at(0.25), pace, Moment::EPOCH), 0);
        assert_eq!(pacer.ready_at(pace), at(1.0));
    }

    #[test]
    fn a_late_refund_saves_up_no_burst() {
        let pace = pace(1.0, 1).refundable_up_to(rate(100.0));
        let mut pacer = used_at_zero(pace);
        assert_eq!(pacer.refund(at(5.0), pace), secs(1.0));
        pacer.take(at(5.0), pace, Moment::EPOCH);
        assert_eq!(pacer.ready_at(pace), at(6.0));
    }

    #[test]
    fn forfeited_slots_are_not_unused() {
        let pace = pace(1.0, 1);
        let mut pacer = used_at_zero(pace);
        assert_eq!(pacer.forfeit(at(4.0), pace, Moment::EPOCH), secs(3.0));
        assert_eq!(pacer.take(at(4.0), pace, Moment::EPOCH), 0);
    }

    #[test]
    fn slots_inside_a_hold_are_not_unused() {
        assert_eq!(used_at_zero(pace(1.0, 1)).take(at(60.0), pace(1.0, 1), at(60.0)), 0);
    }

    #[test]
    fn writes_keep_most_of_an_interval_apart() {
        let mut pacer = Pacer::default();
        pacer.write(at(0.0), pace(1.0, 1));
        assert_eq!(pacer.writable_at(pace(1.0, 1)).since(at(0.0)), secs(0.87));
    }
}
