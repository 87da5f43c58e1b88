//! The window of a quota that states neither its length nor its reset, learned from how soon the remainder comes back.
//!
//! A *run* is the time since the remainder last came back. While no reset is expected, the gaps between requests grow
//! geometrically, so that the remainder outlasts a window of any length and one of them finds its end.

use std::time::Duration;

use schema::commitments;

use super::window::Evidence;
use crate::moment::scale;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Policy};

#[derive(Clone, Copy, Debug)]
pub(super) struct UnstatedWindow {
    run_began: Moment,
    /// The earliest that the reset which began this run can have been. `None` if none was seen.
    earliest_start: Option<Moment>,
    /// An estimate. `None` until a whole run has been seen.
    pub length: Option<Duration>,
    /// The shortest time that has held two resets. The window is no longer.
    at_most: Option<Duration>,
    /// The last remainder that the site showed, and when its request left.
    shown: Option<(u64, Moment)>,
}

impl UnstatedWindow {
    pub fn new(sent: Moment) -> Self {
        Self { run_began: sent, earliest_start: None, length: None, at_most: None, shown: None }
    }

    pub fn read(&mut self, limit: u64, remaining: u64, evidence: Evidence) {
        let Some((before, shown_at)) = self.shown.replace((remaining, evidence.sent)) else { return };
        let gain = remaining.saturating_add(evidence.was_counted.into()).saturating_sub(before);
        let is_full = remaining.saturating_add(evidence.overtaken.max(1)) >= limit;
        if gain <= evidence.overtaken {
            return;
        }
        let lasted = shown_at.since(self.run_began);
        let run = evidence.sent.since(self.run_began);
        if !is_full {
            // A bucket that refills gradually needs this long to get all of it back.
            let seen = scale(run, limit as f64 / gain as f64);
            self.length = Some(self.length.map_or(seen, |known| known / 2 + seen / 2).max(TUNING.unstated_min_length));
        } else if let Some(earliest_start) = self.earliest_start {
            let span = evidence.sent.since(earliest_start);
            let still_holds = self.at_most.filter(|&at_most| at_most > lasted);
            let at_most = still_holds.map_or(span, |known| known.min(span));
            let length = match self.length {
                Some(known) if run < known => known / 2 + run / 2,
                // A small quota has no requests to spare for finding that the reset comes sooner.
                Some(known) if lasted < known / 2 => scale(known, TUNING.unstated_trial_share),
                // The reset came as expected, and only our next request came later.
                Some(known) if lasted < known => known,
                Some(_) => run.min(scale(lasted, TUNING.unstated_max_growth)),
                None => at_most,
            };
            self.at_most = Some(at_most);
            self.length = Some(length.min(at_most).max(TUNING.unstated_min_length));
        }
        self.run_began = evidence.sent;
        self.earliest_start = Some(shown_at);
    }

    /// The least that the window is known to last.
    pub fn at_least(&self) -> Duration {
        let lasted = self.shown.map_or(Duration::ZERO, |(_, shown_at)| shown_at.since(self.run_began));
        self.length.unwrap_or(TUNING.unstated_min_length).max(lasted)
    }

    /// When to expect a remainder again, if it is spent at `now`.
    pub fn resets_at(&self, now: Moment, policy: &Policy) -> Moment {
        let latest = self.at_most.map(|at_most| self.run_began + at_most);
        let age = now.since(self.run_began);
        let wait = match latest.max(self.expected_reset()) {
            Some(reset) if reset > now => reset.since(now),
            Some(_) => age,
            None => age.max(policy.window),
        };
        now + wait.min(policy.max_hold)
    }

    /// When the next of `remaining` requests may leave. The last is kept until the reset is expected, to look for it.
    pub fn ready_at(&self, last_sent: Moment, remaining: u64, slots: u32) -> Moment {
        let share = (f64::from(slots) / remaining as f64).min(1.0);
        if let Some(expected) = self.expected_reset().filter(|&expected| expected > last_sent) {
            return last_sent + scale(expected.since(last_sent), share);
        }
        let age = last_sent.since(self.run_began).max(TUNING.unstated_min_length / 2);
        let growth = TUNING.unstated_longest.div_duration_f64(age).max(TUNING.unstated_max_growth).powf(share);
        let most = if remaining == 1 { TUNING.unstated_last_growth } else { TUNING.unstated_max_growth };
        last_sent + scale(age, growth.min(most) - 1.0).min(TUNING.unstated_longest)
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::UnstatedWindow {
        commitments::UnstatedWindow {
            run_began: clock.time(self.run_began),
            length: self.length,
            at_most: self.at_most,
        }
    }

    pub fn restore(stored: &commitments::UnstatedWindow, clock: ClockOffset) -> Self {
        Self { length: stored.length, at_most: stored.at_most, ..Self::new(clock.moment(stored.run_began)) }
    }

    fn expected_reset(&self) -> Option<Moment> {
        Some(self.run_began + scale(self.length?, TUNING.unstated_margin))
    }
}
