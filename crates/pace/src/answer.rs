//! One answer, as a bucket sees it.

use std::time::Duration;

use crate::{Moment, Outcome, Rate, Report, RequestKind, Signal, Ticket};

/// What the site said, together with the conditions under which the request left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub outcome: Outcome,
    pub retry_after: Option<Duration>,
    pub latency: Option<Duration>,
    pub status: Option<u16>,
    pub body_bytes: Option<u64>,
    /// See [`Report::provisional`].
    pub provisional: bool,
    /// See [`Report::retracts`].
    pub retracts: Option<Duration>,
    /// See [`Report::cached`].
    pub cached: bool,
    /// Its request was an asset that took no slot.
    pub is_quick: bool,
    /// See [`Report::unread`].
    pub unread: bool,
    pub kind: RequestKind,
    /// See [`RequestInfo::route`](crate::RequestInfo::route).
    pub route: u64,
    pub sent: Moment,
    /// The rate in force when the request left. `None` if that was unlimited, or is not known.
    pub rate: Option<Rate>,
    /// Slots that went unused just before the request.
    pub unused_slots: u32,
    /// Requests in flight as it left, itself included.
    pub in_flight: u32,
}

impl Answer {
    pub fn new(ticket: &Ticket, report: &Report) -> Self {
        let Report { outcome, retry_after, latency, status, body_bytes, provisional, retracts, cached, .. } = *report;
        let Ticket { sent, rate, unused_slots, in_flight, is_quick, .. } = *ticket;
        let kind = ticket.request.kind;
        Self {
            outcome,
            retry_after,
            latency,
            status,
            body_bytes,
            provisional,
            retracts,
            cached,
            is_quick,
            unread: report.unread,
            kind,
            route: ticket.request.route,
            sent,
            rate,
            unused_slots,
            in_flight,
        }
    }

    /// Whether it says nothing about the pace: it is a cache's good answer, or its request took no slot.
    pub fn is_outside_pace(&self) -> bool {
        self.is_quick || self.cached && self.outcome == Outcome::Clean
    }

    /// A block that the scraper saw and we could not. Its request is unknown, so it counts as sent `now`.
    pub fn from_scraper(now: Moment, retry_after: Option<Duration>) -> Self {
        Self {
            outcome: Outcome::Pushback(Signal::Feedback),
            retry_after,
            latency: None,
            status: None,
            body_bytes: None,
            provisional: false,
            retracts: None,
            cached: false,
            is_quick: false,
            unread: false,
            kind: RequestKind::First,
            route: 0,
            sent: now,
            rate: None,
            unused_slots: 0,
            in_flight: 1,
        }
    }
}
