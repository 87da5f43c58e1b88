//! What a request asks for, and the two answers that it can get: a ticket or a wait.

use std::time::Duration;

use schema::message;

use crate::{ClockOffset, Fingerprint};
use crate::{ExitId, Moment, Rate};

/// A request, as far as pacing goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Want {
    /// Set if only this exit will do: the client named it, or a refused request stays on it.
    pub exit: Option<ExitId>,
    /// An index into [`Policy::path_rates`](crate::Policy::path_rates).
    pub path: Option<usize>,
    /// A salted hash of the credential, or 0 without one.
    pub credential: u64,
    /// A hash of the first path segment, by which the quota's resource is foreseen.
    pub route: u64,
    /// A hash of the URL.
    pub url: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    #[default]
    First,
    Retry,
    /// Our own fetch of robots.txt. Its refusal counts, but its success proves nothing.
    Robots,
    /// Our own probe request. It leaves only when no client waits.
    Probe,
}

/// Proof of admission. It holds times and no references, so it stays valid against a stored copy of its origin.
#[derive(Clone, Debug)]
#[must_use = "a ticket holds a concurrency slot until it is released"]
pub struct Ticket {
    pub(crate) exit: ExitId,
    /// Where that exit led, by which it is found again if a reload renames it.
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) request: Want,
    pub(crate) sent: Moment,
    /// The pace that it left at.
    pub(crate) rate: Option<Rate>,
    /// Slots that went unused just before it. None do while demand fills the rate.
    pub(crate) unused_slots: u32,
    /// Requests in flight in its bucket as it left, itself included.
    pub(crate) overlap: u32,
    /// It goes first after a hold, and the others wait for its answer.
    pub(crate) half_open: bool,
    /// Its number among the requests charged to its quota.
    pub(crate) quota_serial: Option<u32>,
    pub(crate) starts_long_interval: bool,
    pub(crate) retry: Retry,
}

/// What the answer means for another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    /// The hold already keeps it from adding to the traffic.
    AfterHold,
    /// Paid from the retry budget.
    Charged {
        not_before: Moment,
    },
    Pointless,
}

/// Why a request cannot leave now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The earliest that it could leave. `None` if that depends on an event: an answer, a resume, an exit's return.
    pub until: Option<Moment>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Pace,
    Hold,
    Quota,
    Concurrency,
    Paused,
    NoExit,
}

/// The last word before a request is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Now,
    /// Ask again then: a slow connect has brought this request too close to another.
    At(Moment),
    /// A hold or a pause began meanwhile. Release the ticket and queue again.
    Requeue,
}

/// Something that stops one request and lets those behind it pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    Exit(ExitId),
    /// Every exit that a request may take without naming one.
    FreeExits,
    Path(usize),
    Quota {
        credential: u64,
        resource: u64,
    },
}

/// A wait, and whom else it concerns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    pub wait: Wait,
    /// `None` if it stops every request alike.
    pub obstacle: Option<Obstacle>,
    /// When to look again even if nothing happens.
    pub alarm: Option<Moment>,
}

impl Ticket {
    pub fn exit(&self) -> ExitId {
        self.exit
    }

    /// Whether the next request has to wait so long that a crash and a restart could come first. The origin should
    /// then be on disk before this request is written.
    pub fn starts_long_interval(&self) -> bool {
        self.starts_long_interval
    }

    /// Whether a retry of this attempt is paid from the retry budget.
    pub fn retry_is_charged(&self) -> bool {
        matches!(self.retry, Retry::Charged { .. })
    }

    /// Notes the interval of one of the paces that it took a slot of.
    pub(crate) fn note_interval(&mut self, interval: Duration) {
        self.starts_long_interval |= interval >= LONG_INTERVAL;
    }

    pub(crate) fn new(now: Moment, exit: ExitId, request: Want) -> Self {
        let retry = Retry::Charged { not_before: now };
        Self {
            exit,
            fingerprint: None,
            starts_long_interval: false,
            request,
            sent: now,
            rate: None,
            unused_slots: 0,
            overlap: 1,
            half_open: false,
            quota_serial: None,
            retry,
        }
    }

    pub fn save(&self, clock: ClockOffset) -> message::Ticket {
        message::Ticket {
            exit: self.exit.0,
            fingerprint: self.fingerprint.map(Fingerprint::save),
            request: self.request.save(),
            sent: clock.time(self.sent),
            rate: self.rate.map(Rate::get),
            missed: self.unused_slots,
            in_flight: self.overlap,
            is_first_after_hold: self.half_open,
            quota_serial: self.quota_serial,
            retry: match self.retry {
                Retry::AfterHold => message::Retry::AfterHold,
                Retry::Charged { not_before } => message::Retry::Charged { not_before: clock.time(not_before) },
                Retry::Pointless => message::Retry::Pointless,
            },
        }
    }

    pub fn restore(stored: &message::Ticket, clock: ClockOffset) -> Self {
        Self {
            exit: ExitId(stored.exit),
            fingerprint: stored.fingerprint.map(Fingerprint::restore),
            request: Want::restore(&stored.request),
            sent: clock.moment(stored.sent),
            rate: stored.rate.map(Rate::from),
            unused_slots: stored.missed,
            overlap: stored.in_flight,
            half_open: stored.is_first_after_hold,
            quota_serial: stored.quota_serial,
            starts_long_interval: false,
            retry: match stored.retry {
                message::Retry::AfterHold => Retry::AfterHold,
                message::Retry::Charged { not_before } => Retry::Charged { not_before: clock.moment(not_before) },
                message::Retry::Pointless => Retry::Pointless,
            },
        }
    }
}

impl Blocked {
    /// A stop that time alone will lift, unless it has already.
    pub fn until(moment: Moment, cause: Cause, now: Moment) -> Result<(), Self> {
        let until = Some(moment);
        if moment <= now { Ok(()) } else { Err(Self { wait: Wait { until, cause }, obstacle: None, alarm: until }) }
    }

    /// A stop that waits for an event.
    pub fn pending(cause: Cause) -> Self {
        Self { wait: Wait { until: None, cause }, obstacle: None, alarm: None }
    }

    /// Passes if both do. Otherwise the stop that lasts longer, so that nobody is woken in vain.
    pub fn both(a: Result<(), Self>, b: Result<(), Self>) -> Result<(), Self> {
        match (a, b) {
            (Err(a), Err(b)) => Err(if b.wait.until > a.wait.until { b } else { a }),
            _ => a.and(b),
        }
    }

    pub fn at(self, obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..self }
    }
}

impl Want {
    pub fn save(&self) -> message::Request {
        let Self { path, credential, route, url, .. } = *self;
        let kind = <&str>::from(self.kind).to_owned();
        message::Request { exit: self.exit.map(|exit| exit.0), path, credential, route, url, kind }
    }

    pub fn restore(stored: &message::Request) -> Self {
        let message::Request { path, credential, route, url, .. } = *stored;
        let kind = stored.kind.parse().unwrap_or_default();
        Self { exit: stored.exit.map(ExitId), path, credential, route, url, kind }
    }
}

/// Ten seconds, less room for rounding. Saving shorter ones would cost a write for every request.
const LONG_INTERVAL: Duration = Duration::from_millis(9900);
