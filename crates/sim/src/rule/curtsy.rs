//! The real pacing core, driven the way that the daemon drives it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use pace::{
    Departure, Event, EventKind, ExitId, ExitPool, Fingerprint, Moment, Origin, Outcome, Policy, PoolMember, Queue,
    Report, RequestInfo, RequestKind, Rules, Snapshot, Ticket,
};

use super::{Attempt, RETRIES, Rule};

pub struct Curtsy {
    pub origin: Origin,
    pub rules: Rules,
    /// With the second of the run at which each happened.
    pub events: Vec<(f64, Event)>,
    /// What a page asks for.
    pub request_for: fn(u64) -> RequestInfo,
    queue: Queue<Page>,
    admitted: Vec<(Page, Ticket)>,
    in_flight: HashMap<u64, (Page, Ticket)>,
    first_knee: Option<f64>,
}

#[derive(Clone, Copy)]
struct Page {
    url: u64,
    request: RequestInfo,
    retries: u32,
}

impl Curtsy {
    pub fn new(policy: Policy, exits: usize, seed: u64) -> Self {
        let exit = |n: u64| PoolMember {
            id: ExitId(n),
            name: format!("e{n}").into(),
            fingerprint: Fingerprint { account: n as u32 + 1, login: 0 },
        };
        let rules =
            Rules { policy: Arc::new(policy), pool: Arc::new(ExitPool::new((0..exits as u64).map(exit).collect())) };
        let origin = Origin::new(Self::moment(0.0), &rules, seed);
        let (events, queue, admitted, in_flight) = Default::default();
        Self {
            origin,
            rules,
            events,
            request_for: |url| RequestInfo { url, ..RequestInfo::default() },
            queue,
            admitted,
            in_flight,
            first_knee: None,
        }
    }

    pub fn moment(seconds: f64) -> Moment {
        Moment::from_unix(START + Duration::from_secs_f64(seconds))
    }

    pub fn snapshot(&self, now: f64) -> Snapshot {
        self.origin.snapshot(Self::moment(now), &self.rules)
    }

    /// When the first knee was found.
    pub fn first_knee(&self) -> Option<f64> {
        self.first_knee
    }

    pub fn count(&self, matches: impl Fn(&EventKind) -> bool) -> usize {
        self.events.iter().filter(|(_, event)| matches(&event.kind)).count()
    }

    /// The events as a log, to explain a failed check.
    pub fn event_log(&self) -> String {
        let exit = |event: &Event| event.exit.map_or("*".into(), |exit| format!("e{}", exit.0));
        self.events
            .iter()
            .take(300)
            .map(|(at, event)| format!("{at:9.1} {:4} {}\n", exit(event), wording::routed_event(event)))
            .collect()
    }

    pub(super) fn enqueue(&mut self, url: u64, request: RequestInfo) {
        self.queue.push(request, Page { url, request, retries: 0 });
    }

    /// Ends an attempt without retrying it, and returns whether the origin took its `report` as pushback.
    pub(super) fn settle(&mut self, seconds: f64, url: u64, report: Option<&Report>) -> bool {
        let (now, known) = (Self::moment(seconds), self.events.len());
        let Some((_, mut ticket)) = self.in_flight.remove(&url) else { return false };
        if let Some(report) = report {
            self.origin.report(now, &self.rules, &mut ticket, report);
        }
        self.origin.release(now, &self.rules, ticket);
        self.collect_events(seconds);
        self.events[known..].iter().any(|(_, event)| matches!(event.kind, EventKind::Pushback { .. }))
    }

    fn collect_events(&mut self, seconds: f64) {
        for event in self.origin.take_events() {
            if let EventKind::KneeFound { .. } = event.kind {
                self.first_knee.get_or_insert(seconds);
            }
            self.events.push((seconds, event));
        }
    }
}

impl Rule for Curtsy {
    fn ask(&mut self, _: f64, url: u64) {
        self.enqueue(url, (self.request_for)(url));
    }

    fn release(&mut self, seconds: f64, leaving: &mut Vec<Attempt>) -> Option<f64> {
        let now = Self::moment(seconds);
        let admit = |page, ticket| self.admitted.push((page, ticket));
        let mut alarms = Vec::from_iter(self.queue.admit_ready(now, &mut self.origin, &self.rules, admit));
        for (page, mut ticket) in std::mem::take(&mut self.admitted) {
            match self.origin.depart(now, &self.rules, &mut ticket) {
                Departure::Now => {
                    leaving.push(Attempt { url: page.url, exit: ticket.exit().0 as usize });
                    self.in_flight.insert(page.url, (page, ticket));
                }
                Departure::At(moment) => {
                    alarms.push(moment);
                    self.admitted.push((page, ticket));
                }
                Departure::Requeue => {
                    self.origin.release(now, &self.rules, ticket);
                    self.queue.push(page.request, page);
                    alarms.push(now);
                }
            }
        }
        self.collect_events(seconds);
        alarms.into_iter().min().map(|alarm| alarm.since(Self::moment(0.0)).as_secs_f64())
    }

    fn answer(&mut self, now: f64, attempt: Attempt, report: &Report) -> bool {
        let now = Self::moment(now);
        let Some((page, mut ticket)) = self.in_flight.remove(&attempt.url) else { return false };
        self.origin.report(now, &self.rules, &mut ticket, report);
        let retry = matches!(report.outcome, Outcome::Pushback(_) | Outcome::Failure(_))
            && page.retries < RETRIES
            && self.origin.claim_retry(now, &self.rules, &ticket).is_some();
        if retry {
            let request = RequestInfo { exit: Some(ticket.exit()), kind: RequestKind::Retry, ..page.request };
            self.queue.push(request, Page { request, retries: page.retries + 1, ..page });
        }
        self.origin.release(now, &self.rules, ticket);
        retry
    }
}

/// The start of 2025, UTC.
const START: Duration = Duration::from_secs(1_735_689_600);
