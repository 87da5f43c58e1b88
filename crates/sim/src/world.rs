//! The event loop: clients ask, a rule lets requests go, and a site answers.

use std::collections::BTreeMap;

use fastrand::Rng;
use foldhash::HashMap;
use pace::Report;

use crate::log::{Hit, Log};
use crate::rule::{Attempt, Rule};
use crate::site::{Reply, Request};

pub struct World<R> {
    pub rule: R,
    pub log: Log,
    now: f64,
    scraper: Scraper,
    rng: Rng,
    /// By time in nanoseconds, then by the order in which they were planned.
    agenda: BTreeMap<(u64, u64), Action>,
    planned: u64,
    alarm: Option<f64>,
    next_url: u64,
    at_site: usize,
    asked_to_wait: HashMap<usize, f64>,
}

/// Each client asks for a new page as soon as it has the last.
#[derive(Clone, Copy, Debug)]
pub struct Scraper {
    pub clients: usize,
    /// Seconds between a client's pages.
    pub think: f64,
    /// Seconds of work and seconds of silence, in turn.
    pub shifts: Option<(f64, f64)>,
    /// The usual response time. Each is between half and one and a half times this.
    pub latency: f64,
}

enum Action {
    Ask,
    Arrive { attempt: Attempt, sent: f64, round_trip: f64 },
    Answer { attempt: Attempt, report: Report },
}

impl<R: Rule> World<R> {
    pub fn new(rule: R, scraper: Scraper, seed: u64) -> Self {
        let (log, agenda, asked_to_wait) = Default::default();
        let rng = Rng::with_seed(seed ^ 0x5eed);
        let mut world = Self {
            rule,
            log,
            now: 0.0,
            scraper,
            rng,
            agenda,
            planned: 0,
            alarm: None,
            next_url: 0,
            at_site: 0,
            asked_to_wait,
        };
        world.add_clients(scraper.clients);
        world
    }

    pub fn now(&self) -> f64 {
        self.now
    }

    /// Goes on with other pages, for runs in which the URL decides the route.
    pub fn skip_urls(&mut self, count: u64) {
        self.next_url += count;
    }

    pub fn add_clients(&mut self, clients: usize) {
        for _ in 0..clients {
            self.plan(self.now, Action::Ask);
        }
    }

    pub fn run(&mut self, seconds: f64, site: &mut impl FnMut(Request) -> Reply) {
        self.run_until(seconds, site, |_| false);
    }

    /// Runs for up to `seconds`, and returns whether `done` came true first.
    pub fn run_until(
        &mut self,
        seconds: f64,
        site: &mut impl FnMut(Request) -> Reply,
        mut done: impl FnMut(&Self) -> bool,
    ) -> bool {
        let end = self.now + seconds;
        loop {
            self.release();
            if done(self) {
                return true;
            }
            let next = self.agenda.first_key_value().map_or(f64::INFINITY, |(&(nanos, _), _)| nanos as f64 / 1e9);
            self.now = next.min(self.alarm.unwrap_or(end)).min(end).max(self.now);
            if self.now >= end {
                return false;
            }
            if next <= self.now
                && let Some((_, action)) = self.agenda.pop_first()
            {
                self.perform(action, site);
            }
        }
    }

    fn release(&mut self) {
        let mut leaving = Vec::new();
        let alarm = self.rule.release(self.now, &mut leaving);
        for has_page in self.rule.take_finished() {
            self.finish(has_page);
        }
        // Timers tick once a millisecond, and are never early.
        self.alarm = alarm.map(|at| ((at.max(self.now) * 1e3).floor() + 1.0 + self.rng.f64() / 4.0 + 0.01) / 1e3);
        for attempt in leaving {
            let too_soon = self.asked_to_wait.get(&attempt.exit).is_some_and(|&until| self.now < until);
            self.log.inside_retry_after += usize::from(too_soon);
            let round_trip = self.scraper.latency * (0.5 + self.rng.f64());
            self.plan(self.now + round_trip / 4.0, Action::Arrive { attempt, sent: self.now, round_trip });
        }
    }

    fn perform(&mut self, action: Action, site: &mut impl FnMut(Request) -> Reply) {
        match action {
            Action::Ask => {
                self.next_url += 1;
                self.rule.ask(self.now, self.next_url);
            }
            Action::Arrive { attempt, sent, round_trip } => {
                let Attempt { exit, url } = attempt;
                let reply =
                    site(Request { at: self.now, exit, url, serial: self.log.hits.len(), overlapping: self.at_site });
                self.at_site += 1;
                self.log.hits.push(Hit {
                    at: self.now,
                    exit: exit as u32,
                    status: reply.status,
                    limited: reply.limited,
                });
                let latency = round_trip + reply.delay;
                self.plan(sent + latency, Action::Answer { attempt, report: reply.report(latency) });
            }
            Action::Answer { attempt, report } => {
                self.at_site -= 1;
                if let Some(wait) = report.retry_after {
                    let until = self.asked_to_wait.entry(attempt.exit).or_default();
                    *until = until.max(self.now + wait.as_secs_f64());
                }
                if !self.rule.answer(self.now, attempt, &report) {
                    self.finish(report.status == Some(200));
                }
            }
        }
    }

    fn finish(&mut self, has_page: bool) {
        self.log.lost += usize::from(!has_page);
        self.plan(self.scraper.next_ask(self.now), Action::Ask);
    }

    fn plan(&mut self, at: f64, action: Action) {
        self.planned += 1;
        self.agenda.insert(((at * 1e9) as u64, self.planned), action);
    }
}

impl Scraper {
    /// Sixteen clients, as in Scrapy, and pages that take a fifth of a second.
    pub const BUSY: Self = Self { clients: 16, think: 0.0, shifts: None, latency: 0.2 };

    fn next_ask(&self, now: f64) -> f64 {
        let at = now + self.think;
        match self.shifts {
            Some((work, silence)) if at % (work + silence) >= work => (at / (work + silence)).ceil() * (work + silence),
            _ => at,
        }
    }
}
