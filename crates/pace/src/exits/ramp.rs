//! Slow start for a pool: how many of its exits may be in use.

use std::time::Duration;

use schema::working;

use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Rate};

/// Doubles the number of exits in use, each time that they have been busy for a stage.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ramp {
    width: u32,
    /// The start of the stage.
    since: Moment,
    accepted: u32,
    /// A request has had to wait for the pace in this stage.
    wanted: bool,
}

impl Ramp {
    pub fn new(now: Moment) -> Self {
        Self { width: TUNING.ramp_start, since: now, accepted: 0, wanted: false }
    }

    pub fn width(&self) -> usize {
        self.width as usize
    }

    pub fn on_wait_for_pace(&mut self) {
        self.wanted = true;
    }

    /// Counts a clean answer, and returns whether the pool widened. `each` is the rate of one exit.
    pub fn on_clean(&mut self, now: Moment, each: Rate, memory: Duration) -> bool {
        self.accepted = self.accepted.saturating_add(1);
        let windows = if self.width <= TUNING.ramp_start { TUNING.ramp_first_windows } else { 1 };
        let length = memory.saturating_mul(windows).max(each.interval().saturating_mul(TUNING.stage_answers));
        let elapsed = now.since(self.since);
        if elapsed < length {
            return false;
        }
        let capacity = each.get() * f64::from(self.width) * elapsed.as_secs_f64();
        let was_busy = self.wanted && f64::from(self.accepted) >= TUNING.ramp_busy_share * capacity;
        if was_busy {
            self.width = self.width.saturating_mul(TUNING.ramp_factor);
        }
        self.restart_stage(now);
        was_busy
    }

    /// Keeps the total of up to `exits` from jumping when the knee of each goes from `before` to `after`.
    pub fn narrow(&mut self, now: Moment, exits: usize, before: Rate, after: Rate) {
        if after > before {
            let width = self.width().min(exits) as f64 * before.get() / after.get();
            self.width = (width as u32).max(TUNING.ramp_start);
            self.restart_stage(now);
        }
    }

    pub fn restart_stage(&mut self, now: Moment) {
        *self = Self { width: self.width, ..Self::new(now) };
    }

    pub fn save(&self, clock: ClockOffset) -> working::Ramp {
        let Self { width, since, accepted, wanted } = *self;
        working::Ramp { width, since: clock.time(since), accepted, wanted }
    }

    pub fn restore(stored: &working::Ramp, clock: ClockOffset) -> Self {
        let working::Ramp { width, since, accepted, wanted } = *stored;
        Self { width: width.max(TUNING.ramp_start), since: clock.moment(since), accepted, wanted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};

    /// The seconds at which the pool widens, if its exits of 1/s each accept `per_second` in all.
    fn widenings(per_second: u32, has_waiters: bool) -> Vec<u32> {
        let mut ramp = Ramp::new(at(0.0));
        let mut widenings = Vec::new();
        for second in (1..=400).flat_map(|second| (0..per_second).map(move |_| second)) {
            if has_waiters {
                ramp.on_wait_for_pace();
            }
            if ramp.on_clean(at(second.into()), rate(1.0), secs(60.0)) {
                widenings.push(second);
            }
        }
        widenings
    }

    #[test]
    fn a_pool_widens_only_while_requests_wait_and_its_exits_are_busy() {
        assert_eq!(widenings(4, true), [120, 180, 240]);
        assert_eq!(widenings(1, true), [120]);
        assert_eq!(widenings(4, false), [0; 0]);
    }

    #[test]
    fn a_higher_knee_narrows_the_pool_so_that_its_total_stays() {
        let mut ramp = Ramp { width: 128, ..Ramp::new(at(0.0)) };
        ramp.narrow(at(0.0), 100, rate(1.0), rate(4.0));
        assert_eq!(ramp.width(), 25);
    }
}
