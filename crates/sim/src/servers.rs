//! Several hosts on one server, paced the way that the daemon paces them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use pace::{
    Departure, EventKind, Finding, Forget, HostAnswer, Inherit, Moment, Origin, Outcome, Policy, Report, RequestInfo,
    Role, Rules, Server, Signal, Ticket,
};

use crate::rule::Curtsy;

pub struct Platform {
    pub server: Server,
    pub hosts: Vec<Host>,
    pub hits: Vec<Hit>,
    /// With the second of the run at which each was made.
    pub findings: Vec<(f64, Finding)>,
    /// Pages that were refused on every attempt.
    pub lost: u32,
    pub latency: f64,
    /// From the first refusal on.
    is_watched: bool,
    controller: Origin,
    rules: Rules,
    hosts_rules: Rules,
    /// The hosts that have a request in the server's queue, each with the time from which it may take its turn.
    turns: VecDeque<(usize, Moment)>,
    in_flight: Vec<Flight>,
    now: f64,
    pages: u64,
    rng: fastrand::Rng,
}

pub struct Host {
    /// Each asks for its next page as soon as it has the last.
    pub clients: usize,
    name: String,
    origin: Origin,
    rules: Rules,
    role: Option<Role>,
    has_answered: bool,
    busy: usize,
    queue: VecDeque<Page>,
    /// Admitted by the host's own controller.
    admitted: VecDeque<(Page, Ticket)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub at: f64,
    pub host: usize,
    pub is_good: bool,
}

#[derive(Clone, Copy)]
struct Page {
    url: u64,
    attempts: u32,
}

struct Flight {
    host: usize,
    page: Page,
    ticket: Ticket,
    turn: Option<Ticket>,
    report: Report,
    ends_at: f64,
}

impl Platform {
    pub fn new(policy: &Policy, hosts: usize, clients: usize, seed: u64) -> Self {
        let Curtsy { origin: controller, rules, .. } = Curtsy::new(Server::policy(policy).unwrap_or_default(), 1, seed);
        let hosts_rules = Rules { policy: Arc::new(policy.clone()), ..rules.clone() };
        let mut rng = fastrand::Rng::with_seed(seed);
        let host = |n| Host {
            clients,
            name: format!("h{n}"),
            origin: Origin::new(Curtsy::moment(0.0), &hosts_rules, rng.u64(..)),
            rules: hosts_rules.clone(),
            role: None,
            has_answered: false,
            busy: 0,
            queue: VecDeque::new(),
            admitted: VecDeque::new(),
        };
        let hosts = (0..hosts).map(host).collect();
        let (server, hits, findings, turns, in_flight) = Default::default();
        let latency = policy.window.as_secs_f64() / 600.0;
        let (now, pages, lost, is_watched) = Default::default();
        Self {
            server,
            hosts,
            hits,
            findings,
            lost,
            latency,
            is_watched,
            controller,
            rules,
            hosts_rules,
            turns,
            in_flight,
            now,
            pages,
            rng,
        }
    }

    pub fn now(&self) -> f64 {
        self.now
    }

    /// `site` is given the time and the host. Its refusal may name the seconds to wait.
    pub fn run(&mut self, seconds: f64, site: &mut impl FnMut(f64, usize) -> Result<(), Option<f64>>) {
        let end = self.now + seconds;
        while self.now < end {
            while let Some(position) = self.in_flight.iter().position(|flight| flight.ends_at <= self.now) {
                let flight = self.in_flight.swap_remove(position);
                self.land(flight);
            }
            let mut alarms = Vec::new();
            for host in 0..self.hosts.len() {
                alarms.extend(self.admit_at_host(host, site));
            }
            alarms.extend(self.give_turns(site));
            let alarms = alarms.into_iter().map(|alarm| alarm.since(Curtsy::moment(0.0)).as_secs_f64());
            let next = alarms.chain(self.in_flight.iter().map(|flight| flight.ends_at)).fold(end, f64::min);
            self.now = next.max(self.now) + 1e-6;
        }
    }

    /// Returns when to look again.
    fn admit_at_host(
        &mut self,
        n: usize,
        site: &mut impl FnMut(f64, usize) -> Result<(), Option<f64>>,
    ) -> Option<Moment> {
        let now = Curtsy::moment(self.now);
        while self.hosts[n].busy < self.hosts[n].clients {
            self.server.welcome(now, &self.hosts[n].name);
            self.follow_server();
            self.pages += 1;
            self.hosts[n].busy += 1;
            self.hosts[n].queue.push_back(Page { url: self.pages, attempts: 0 });
        }
        loop {
            let host = &mut self.hosts[n];
            let page = *host.queue.front()?;
            let ticket = match host.origin.admit(now, &host.rules, &page.request()) {
                Ok(ticket) => ticket,
                Err(wait) => return wait.until.filter(|&until| until > now),
            };
            host.queue.pop_front();
            if host.role.is_some_and(Role::waits_for_server) {
                host.admitted.push_back((page, ticket));
                self.line_up(n);
            } else {
                self.send(n, page, ticket, None, site);
            }
        }
    }

    /// A host has one request at a time in the server's queue.
    fn line_up(&mut self, host: usize) {
        if !self.hosts[host].admitted.is_empty() && self.turns.iter().all(|&(waiting, _)| waiting != host) {
            let (Ok(at) | Err(at)) =
                self.server.take_turn(Curtsy::moment(self.now), &self.hosts[host].name, Moment::NEVER, 1);
            self.turns.push_back((host, at));
        }
    }

    fn give_turns(&mut self, site: &mut impl FnMut(f64, usize) -> Result<(), Option<f64>>) -> Option<Moment> {
        let now = Curtsy::moment(self.now);
        loop {
            let Some(position) = self.turns.iter().position(|&(_, at)| at <= now) else {
                return self.turns.iter().map(|&(_, at)| at).min();
            };
            let (host, _) = self.turns[position];
            let (page, _) = self.hosts[host].admitted.front()?;
            let turn = match self.controller.admit(now, &self.rules, &page.request()) {
                Ok(turn) => turn,
                Err(wait) => return wait.until.filter(|&until| until > now),
            };
            self.turns.remove(position);
            let (page, ticket) = self.hosts[host].admitted.pop_front()?;
            self.send(host, page, ticket, Some(turn), site);
            self.line_up(host);
        }
    }

    fn send(
        &mut self,
        n: usize,
        page: Page,
        mut ticket: Ticket,
        turn: Option<Ticket>,
        site: &mut impl FnMut(f64, usize) -> Result<(), Option<f64>>,
    ) {
        let (now, host) = (Curtsy::moment(self.now), &mut self.hosts[n]);
        if host.origin.depart(now, &host.rules, &mut ticket) == Departure::Requeue {
            host.origin.release(now, &host.rules, ticket);
            host.queue.push_front(page);
            if let Some(turn) = turn {
                self.controller.release(now, &self.rules, turn);
            }
            return;
        }
        let latency = self.latency * (0.5 + self.rng.f64());
        let mut report = Report { latency: Some(Duration::from_secs_f64(self.latency)), ..Report::default() };
        if let Err(wait) = site(self.now, n) {
            report.outcome = Outcome::Pushback(Signal::TooManyRequests);
            report.retry_after = wait.map(|seconds| Duration::from_secs_f64(seconds.ceil().max(1.0)));
        }
        self.hits.push(Hit { at: self.now, host: n, is_good: report.outcome == Outcome::Clean });
        self.in_flight.push(Flight { host: n, page, ticket, turn, report, ends_at: self.now + latency });
    }

    fn land(&mut self, Flight { host, page, mut ticket, turn, report, .. }: Flight) {
        let (now, host, policy) = (Curtsy::moment(self.now), &mut self.hosts[host], &self.hosts_rules.policy);
        host.origin.report(now, &host.rules, &mut ticket, &report);
        let was_pushback = met_pushback(&mut host.origin);
        host.has_answered |= !was_pushback;
        let has_answered = host.has_answered;
        let answer = HostAnswer { host: &host.name, ticket: &ticket, report: &report, was_pushback, has_answered };
        if let Some(mut turn) = turn {
            let heard = self.server.on_member_answer(now, &answer, policy, 1);
            self.controller.report(now, &self.rules, &mut turn, &heard);
            self.controller.release(now, &self.rules, turn);
            if met_pushback(&mut self.controller) {
                self.server.on_member_refused(now, &host.name, policy);
            }
        } else if self.is_watched || was_pushback {
            self.is_watched = true;
            self.server.on_lone_answer(now, &answer, policy, 1);
        }
        host.origin.release(now, &host.rules, ticket);
        if was_pushback && page.attempts < RETRIES {
            host.queue.push_front(Page { attempts: page.attempts + 1, ..page });
        } else {
            host.busy -= 1;
            self.lost += u32::from(was_pushback);
        }
        self.follow_server();
        if self.server.is_review_due(now) {
            self.server.review(now, &self.controller.snapshot(now, &self.rules), &self.hosts_rules.policy);
            self.follow_server();
        }
    }

    /// Gives each host the role that the server has for it.
    fn follow_server(&mut self) {
        if !self.server.take_dirty() {
            return;
        }
        let now = Curtsy::moment(self.now);
        for (n, host) in self.hosts.iter_mut().enumerate() {
            let role = self.server.role(&host.name);
            if role == host.role {
                continue;
            }
            host.role = role;
            let configured = &self.hosts_rules.policy;
            host.rules.policy = role.map_or(configured.clone(), |role| Arc::new(role.policy(configured)));
            host.origin.reconfigure(now, &host.rules);
            if !role.is_some_and(Role::waits_for_server) {
                if self.controller.waits_until() > now {
                    host.origin.keep_commitments_of(now, &host.rules, &self.controller, Inherit::WaitsAndCuts);
                }
                self.turns.retain(|&(waiting, _)| waiting != n);
                for (page, ticket) in host.admitted.drain(..) {
                    host.origin.release(now, &host.rules, ticket);
                    host.queue.push_front(page);
                }
            }
        }
        for finding in self.server.take_findings() {
            if finding == Finding::KneeOutdated {
                self.controller.forget(now, &self.rules, Forget::Learned);
            }
            self.findings.push((self.now, finding));
        }
    }
}

impl Page {
    fn request(self) -> RequestInfo {
        let kind = if self.attempts == 0 { pace::RequestKind::First } else { pace::RequestKind::Retry };
        RequestInfo { url: self.url, kind, ..RequestInfo::default() }
    }
}

fn met_pushback(origin: &mut Origin) -> bool {
    origin.take_events().iter().any(|event| matches!(event.kind, EventKind::Pushback { .. }))
}

const RETRIES: u32 = 2;
