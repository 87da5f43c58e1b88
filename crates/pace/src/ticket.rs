//! What a request asks for, and the ticket that admits it.

use std::time::Duration;

use schema::message;

use crate::pool::Successor;
use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, ExitPool, Fingerprint, Moment, Rate, RequestForm, Route};

/// A request, as far as pacing goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestInfo {
    /// Set if only this exit will do: the client named it, or a refused request stays on it.
    pub exit: Option<ExitId>,
    /// An index into [`Policy::path_rates`](crate::Policy::path_rates).
    pub path: Option<usize>,
    /// A salted hash of the credential, or 0 without one.
    pub credential: u64,
    /// A hash of the first path segment. Latency is compared by it, and quotas go by it where there is no template.
    pub route: u64,
    pub template: Route,
    pub form: RequestForm,
    /// A hash of the URL.
    pub url: u64,
    /// A hash of who asks. Clients take turns.
    pub client: u32,
    /// A browser loads it for a page.
    pub is_asset: bool,
    pub kind: RequestKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RequestKind {
    #[default]
    First,
    Retry,
    /// Our own fetch of robots.txt. Its refusal counts, but its success proves nothing.
    Robots,
    /// Our own probe request. It leaves only when no client waits.
    Probe,
    /// A request that the site answered well, sent again to test a doubtful reply.
    Control,
    /// The same, sent to find out whether the site has reopened. It takes its turn among first attempts.
    HealthCheck,
}

/// Proof of admission. It holds times and no references, so it stays valid against a stored copy of its origin.
#[derive(Clone, Debug)]
#[must_use = "a ticket holds a concurrency slot until it is released"]
pub struct Ticket {
    pub(crate) exit: ExitId,
    /// Where that exit led, by which it is found again if a reload renames it.
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) request: RequestInfo,
    pub(crate) sent: Moment,
    /// The pace that it left at.
    pub(crate) rate: Option<Rate>,
    /// Slots that went unused just before it. Any at all mean that the sender is application-limited.
    pub(crate) unused_slots: u32,
    /// Requests in flight in its bucket as it left, itself included.
    pub(crate) in_flight: u32,
    /// It goes first after a hold, and the others wait for its answer.
    pub(crate) half_open: bool,
    /// Its number among the requests charged to its quota.
    pub(crate) quota_serial: Option<u32>,
    /// Set if its route has a bucket of its own.
    pub(crate) route: Option<Slot>,
    /// It is an asset that took no slot of its bucket's pace.
    pub(crate) is_quick: bool,
    pub(crate) starts_long_interval: bool,
    pub(crate) retry: RetryCost,
}

/// What a bucket notes as a request leaves, to judge the answer by. See the ticket's fields of the same names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub rate: Option<Rate>,
    pub unused_slots: u32,
    pub half_open: bool,
}

/// What the answer means for another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryCost {
    /// The hold already keeps it from adding to the traffic.
    AfterHold,
    /// Paid from the retry budget.
    Charged {
        not_before: Moment,
    },
    Pointless,
}

/// Whether an admitted request may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Now,
    /// Ask again then: a slow connect has brought this request too close to another.
    At(Moment),
    /// A hold or a pause began meanwhile. Release the ticket and queue again.
    Requeue,
}

impl RequestKind {
    pub(crate) fn repeats_a_good_url(self) -> bool {
        matches!(self, Self::Probe | Self::Control | Self::HealthCheck)
    }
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
        matches!(self.retry, RetryCost::Charged { .. })
    }

    /// Notes the slot of its exit's bucket, or of the one that all exits share.
    pub(crate) fn note_slot(&mut self, slot: Slot) {
        self.rate = slot.rate;
        self.unused_slots = slot.unused_slots;
        self.half_open |= slot.half_open;
    }

    /// Notes the interval of one of the paces that it took a slot of.
    pub(crate) fn note_interval(&mut self, interval: Duration) {
        self.starts_long_interval |= interval >= TUNING.long_interval;
    }

    /// Takes its exit's new id, if a reload has renamed that while the request was in flight.
    pub(crate) fn follow_rename(&mut self, pool: &ExitPool) {
        let Some(fingerprint) = self.fingerprint else { return };
        if let Successor::One(exit) = pool.successor(self.exit, fingerprint) {
            self.exit = exit.id;
        }
    }

    pub(crate) fn new(now: Moment, exit: ExitId, request: RequestInfo) -> Self {
        let retry = RetryCost::Charged { not_before: now };
        Self {
            exit,
            fingerprint: None,
            starts_long_interval: false,
            request,
            sent: now,
            rate: None,
            unused_slots: 0,
            in_flight: 1,
            half_open: false,
            quota_serial: None,
            route: None,
            is_quick: false,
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
            in_flight: self.in_flight,
            is_first_after_hold: self.half_open,
            quota_serial: self.quota_serial,
            route: self.route.map(|Slot { rate, unused_slots, half_open }| message::RouteSlot {
                rate: rate.map(Rate::get),
                unused_slots,
                half_open,
            }),
            is_quick: self.is_quick,
            retry: match self.retry {
                RetryCost::AfterHold => message::Retry::AfterHold,
                RetryCost::Charged { not_before } => message::Retry::Charged { not_before: clock.time(not_before) },
                RetryCost::Pointless => message::Retry::Pointless,
            },
        }
    }

    pub fn restore(stored: &message::Ticket, clock: ClockOffset) -> Self {
        Self {
            exit: ExitId(stored.exit),
            fingerprint: stored.fingerprint.map(Fingerprint::restore),
            request: RequestInfo::restore(&stored.request),
            sent: clock.moment(stored.sent),
            rate: stored.rate.map(Rate::from),
            unused_slots: stored.missed,
            in_flight: stored.in_flight,
            half_open: stored.is_first_after_hold,
            quota_serial: stored.quota_serial,
            route: stored.route.map(|message::RouteSlot { rate, unused_slots, half_open }| Slot {
                rate: rate.map(Rate::from),
                unused_slots,
                half_open,
            }),
            is_quick: stored.is_quick,
            starts_long_interval: false,
            retry: match stored.retry {
                message::Retry::AfterHold => RetryCost::AfterHold,
                message::Retry::Charged { not_before } => RetryCost::Charged { not_before: clock.moment(not_before) },
                message::Retry::Pointless => RetryCost::Pointless,
            },
        }
    }
}

impl RequestInfo {
    pub fn save(&self) -> message::Request {
        let Self { path, credential, route, url, client, is_asset, .. } = *self;
        let kind = <&str>::from(self.kind).to_owned();
        let template = self.template.save_unless_root();
        let form = self.form.save();
        message::Request {
            exit: self.exit.map(|exit| exit.0),
            path,
            credential,
            route,
            template,
            form,
            url,
            client,
            is_asset,
            kind,
        }
    }

    pub fn restore(stored: &message::Request) -> Self {
        let message::Request { path, credential, route, url, client, is_asset, .. } = *stored;
        let kind = stored.kind.parse().unwrap_or_default();
        let template = stored.template.as_deref().map(Route::restore).unwrap_or_default();
        let form = RequestForm::restore(stored.form.as_deref());
        Self { exit: stored.exit.map(ExitId), path, credential, route, template, form, url, client, is_asset, kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;
    use crate::fixtures::{at, rules, secs};

    #[test]
    fn a_ticket_follows_its_exit_to_a_new_id() {
        let fingerprint = Some(Fingerprint { account: 2, login: 0 });
        let mut ticket = Ticket { fingerprint, ..Ticket::new(at(0.0), ExitId(9), RequestInfo::default()) };
        ticket.follow_rename(&rules(Policy::default(), 2).pool);
        assert_eq!(ticket.exit(), ExitId(1));
    }

    #[test]
    fn one_long_interval_among_its_paces_is_enough() {
        let mut ticket = Ticket::new(at(0.0), ExitId(0), RequestInfo::default());
        let is_long = [9.0, 10.0, 0.1].map(|interval| {
            ticket.note_interval(secs(interval));
            ticket.starts_long_interval()
        });
        assert_eq!(is_long, [false, true, true]);
    }
}
