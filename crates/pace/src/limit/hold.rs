//! A time in which nothing is sent, and the one request that goes first afterwards.

use std::time::Duration;

use schema::commitments;

use crate::ClockOffset;
use crate::Moment;
use crate::ticket::{Blocked, Cause};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Hold {
    until: Moment,
    /// The site asked for some of it.
    asked: bool,
    /// No request has been answered since it ended.
    untested: bool,
    /// When the scout left, while it is out; afterwards, when it came back.
    half_open: Moment,
}

impl Hold {
    /// Holds only grow. Returns whether this one did.
    pub fn extend(&mut self, now: Moment, span: Duration, asked: bool) -> bool {
        let grew = now + span > self.until;
        self.asked = asked || self.asked && self.until > now;
        self.until = self.until.max(now + span);
        self.untested = true;
        self.half_open = Moment::EPOCH;
        grew
    }

    /// Lasts at least as long as `other`.
    pub fn outlast(&mut self, other: &Self) {
        if other.until > self.until {
            *self =
                Self { until: other.until, asked: self.asked || other.asked, untested: true, half_open: Moment::EPOCH };
        }
    }

    pub fn check(&self, now: Moment) -> Result<(), Blocked> {
        Blocked::until(self.until, Cause::Hold, now)?;
        let patience = self.ready_at();
        if patience > now { Err(Blocked { alarm: Some(patience), ..Blocked::pending(Cause::Hold) }) } else { Ok(()) }
    }

    /// When a request may leave, if the scout never comes back.
    pub fn ready_at(&self) -> Moment {
        if self.untested && self.half_open != Moment::EPOCH { self.half_open + SCOUT_PATIENCE } else { self.until }
    }

    /// Notes that a request leaves, and returns whether it is the scout.
    pub fn pass(&mut self, now: Moment) -> bool {
        if self.untested {
            self.half_open = now;
        }
        self.untested
    }

    /// The site answered a request sent after the hold, so the rest may follow.
    pub fn lift(&mut self, now: Moment) {
        *self = Self { until: self.until, half_open: now, ..Self::default() };
    }

    /// The scout learned nothing, so another may go.
    pub fn cancel_half_open(&mut self, sent: Moment) {
        if self.untested && self.half_open == sent {
            self.half_open = Moment::EPOCH;
        }
    }

    /// The scout's answer will never come.
    pub fn abandon_half_open(&mut self) {
        self.cancel_half_open(self.half_open);
    }

    /// Keeps the deadline, and leaves the scouting to someone else.
    pub fn skip_half_open(&mut self) {
        (self.untested, self.half_open) = (false, Moment::EPOCH);
    }

    /// Whether a request sent at `sent` shows what the site does now that the hold is over.
    pub fn is_tested_by(&self, sent: Moment) -> bool {
        self.untested && sent >= self.until
    }

    /// Whether a hold began after a request was admitted.
    pub fn overtook(&self, admitted: Moment) -> bool {
        admitted < self.until
    }

    /// Slots before this were not there to be used.
    pub fn open_since(&self) -> Moment {
        if self.untested { self.until } else { self.until.max(self.half_open) }
    }

    pub fn until(&self) -> Moment {
        self.until
    }

    pub fn was_asked(&self) -> bool {
        self.asked
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Hold {
        commitments::Hold {
            until: clock.time(self.until),
            asked: self.asked,
            untested: self.untested,
            first_request: clock.time(self.half_open),
        }
    }

    pub fn restore(stored: &commitments::Hold, clock: ClockOffset) -> Self {
        Self {
            until: clock.moment(stored.until),
            asked: stored.asked,
            untested: stored.untested,
            half_open: clock.moment(stored.first_request),
        }
    }
}

/// Longer than nearly any page takes, and short enough that one lost request does not stall a crawl.
const SCOUT_PATIENCE: Duration = Duration::from_secs(30);
