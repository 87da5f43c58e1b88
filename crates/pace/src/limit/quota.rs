//! The limits that a site announces in its headers. They are a pace of their own, and teach no knee.

use std::time::Duration;

use schema::commitments;

use crate::ClockOffset;
use crate::effective_policy::EffectivePolicy;
use crate::event::Span;
use crate::limit::{Pace, Pacer};
use crate::rng::scale;
use crate::ticket::{Blocked, Obstacle};
use crate::{Cause, Moment, Policy, Quota, Rate, Report, Ticket, Want};

#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas {
    accounts: Vec<Account>,
    /// The resource that each route was last charged to, oldest first. `None` if it has never shown a quota.
    routes: Vec<(u64, Option<u64>)>,
}

/// The quotas of one credential for one resource.
#[derive(Clone, Debug, Default)]
struct Account {
    credential: u64,
    resource: u64,
    windows: Vec<Window>,
    pacer: Pacer,
    /// Requests charged so far. It wraps.
    charged: u32,
    last_sent: Moment,
    /// When the request left whose answer we go by.
    as_of: Moment,
}

#[derive(Clone, Copy, Debug)]
struct Window {
    limit: u64,
    /// Less the requests in flight. `None` if the site gives only its rate.
    remaining: Option<u64>,
    resets_at: Moment,
    /// As announced, or else the longest wait for a reset seen so far.
    length: Duration,
}

/// How an answer changed the quotas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Change {
    pub worth_saving: bool,
    /// Set if the site says that nothing remains.
    pub spent_until: Option<Moment>,
}

impl Quotas {
    pub fn check(&self, request: &Want, terms: &EffectivePolicy) -> Result<(), Blocked> {
        let Some(account) = self.position(request).map(|found| &self.accounts[found]) else { return Ok(()) };
        let obstacle = Obstacle::Quota { credential: account.credential, resource: account.resource };
        Blocked::until(account.ready_at(terms.cost()), Cause::Quota, terms.now).map_err(|stop| stop.at(obstacle))
    }

    pub fn charge(&mut self, ticket: &mut Ticket, terms: &EffectivePolicy) {
        let Some(account) = self.position(&ticket.request).map(|found| &mut self.accounts[found]) else { return };
        if let Some(pace) = account.steady_pace(terms.cost()) {
            account.pacer.take(ticket.sent, pace, Moment::EPOCH);
        }
        for window in &mut account.windows {
            window.remaining = window.remaining.map(|remaining| remaining.saturating_sub(terms.cost().into()));
        }
        (account.charged, account.last_sent) = (account.charged.wrapping_add(1), ticket.sent);
        ticket.quota_serial = Some(account.charged);
        ticket.note_interval(account.ready_at(terms.cost()).since(ticket.sent));
    }

    /// `in_flight` counts other requests that the answer may not reflect.
    pub fn update(&mut self, now: Moment, ticket: &Ticket, report: &Report, in_flight: u32, policy: &Policy) -> Change {
        let foreseen = self.position(&ticket.request);
        if report.quotas.is_empty() {
            // The site has stopped announcing it.
            if let Some(found) = foreseen.filter(|&found| self.accounts[found].is_over(ticket.sent)) {
                self.accounts.swap_remove(found);
            }
            // A route that has shown one keeps it, since a cached answer shows none.
            self.learn_route(ticket.request.route, self.known_route(ticket.request.route).flatten());
            return Change::default();
        }
        self.learn_route(ticket.request.route, Some(report.resource));
        let position = self.position(&ticket.request);
        let serial = ticket.quota_serial.filter(|_| position == foreseen);
        let position = position.unwrap_or_else(|| self.open(ticket, report.resource));
        let account = &mut self.accounts[position];
        if ticket.sent < account.as_of && report.retry_after.is_none() {
            return Change { worth_saving: false, spent_until: account.spent_until().filter(|_| is_spent(report)) };
        }
        let unseen = serial.map_or(in_flight, |serial| account.charged.wrapping_sub(serial).min(in_flight));
        let before = account.scarcity();
        account.as_of = ticket.sent;
        account.windows.truncate(report.quotas.len());
        for (position, quota) in report.quotas.iter().take(MAX_WINDOWS).enumerate() {
            let mut window = Window::read(now, quota, account.windows.get(position), policy);
            if let (Some(0), Some(span)) = (window.remaining, report.retry_after) {
                window.resets_at = now + span.min(policy.max_hold);
            }
            window.remaining = window.remaining.map(|remaining| remaining.saturating_sub(unseen.into()));
            match account.windows.get_mut(position) {
                Some(known) => *known = window,
                None => account.windows.push(window),
            }
        }
        Change {
            worth_saving: account.scarcity() > before,
            spent_until: account.spent_until().filter(|_| is_spent(report)),
        }
    }

    /// Takes over the accounts of `other` that are spent for longer than ours.
    pub fn keep_spent_of(&mut self, other: &Self, now: Moment) {
        for theirs in other.accounts.iter().filter(|theirs| theirs.spent_until() > Some(now)) {
            match self
                .accounts
                .iter_mut()
                .find(|ours| (ours.credential, ours.resource) == (theirs.credential, theirs.resource))
            {
                Some(ours) if ours.spent_until() < theirs.spent_until() => ours.clone_from(theirs),
                Some(_) => {}
                None => self.accounts.push(theirs.clone()),
            }
            let routes = other.routes.iter().filter(|route| route.1 == Some(theirs.resource));
            routes.for_each(|&(route, resource)| self.learn_route(route, resource));
        }
    }

    /// When the last of the spent quotas resets.
    pub fn spent_until(&self) -> Option<Moment> {
        self.accounts.iter().filter_map(Account::spent_until).max()
    }

    /// The most generous of the accounts' lasting rates. `None` if some of the site has no quota.
    pub fn rate(&self) -> Option<Rate> {
        if self.routes.iter().any(|(_, resource)| resource.is_none()) {
            return None;
        }
        self.accounts.iter().filter_map(|account| account.tightest().map(Window::rate)).reduce(Rate::max)
    }

    /// The lasting rate, if one account covers every request and is holding them back.
    pub fn binding_rate(&self, now: Moment) -> Option<Rate> {
        matches!(self.accounts.as_slice(), [only] if only.ready_at(1) > now).then(|| self.rate())?
    }

    /// Each account's lasting rate, whether it is holding requests back, and its state in words.
    pub fn describe(&self, now: Moment) -> impl Iterator<Item = (Rate, bool, String)> {
        self.accounts.iter().filter_map(move |account| {
            let window = account.tightest()?;
            let detail = match window.remaining.filter(|_| window.resets_at > now) {
                Some(remaining) => {
                    let resets_in = Span(window.resets_at.since(now));
                    format!("the site's quota: {remaining} of {} left, resets in {resets_in}", window.limit)
                }
                None => format!("the site's quota of {}", window.limit),
            };
            Some((window.rate(), account.ready_at(1) > now, detail))
        })
    }

    pub fn is_idle(&self, now: Moment) -> bool {
        self.accounts
            .iter()
            .all(|account| account.is_over(now) || account.scarcity() == 0 && account.ready_at(1) <= now)
    }

    /// What is on disk is saved each time that the rest halves, so up to half of it may be gone.
    pub fn distrust(&mut self) {
        for window in self.accounts.iter_mut().flat_map(|account| &mut account.windows) {
            window.remaining = window.remaining.map(|remaining| remaining / 2);
        }
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Quotas {
        let window = |window: &Window| commitments::QuotaWindow {
            limit: window.limit,
            remaining: window.remaining,
            resets_at: clock.time(window.resets_at),
            length: window.length,
        };
        let account = |account: &Account| commitments::QuotaAccount {
            credential: account.credential,
            resource: account.resource,
            windows: account.windows.iter().map(window).collect(),
            slot: account.pacer.save(clock),
            charged: account.charged,
            last_sent: clock.time(account.last_sent),
            as_of: clock.time(account.as_of),
        };
        commitments::Quotas { accounts: self.accounts.iter().map(account).collect(), routes: self.routes.clone() }
    }

    pub fn restore(stored: &commitments::Quotas, clock: ClockOffset) -> Self {
        let window = |window: &commitments::QuotaWindow| Window {
            limit: window.limit,
            remaining: window.remaining,
            resets_at: clock.moment(window.resets_at),
            length: window.length,
        };
        let account = |account: &commitments::QuotaAccount| Account {
            credential: account.credential,
            resource: account.resource,
            windows: account.windows.iter().map(window).collect(),
            pacer: Pacer::restore(&account.slot, clock),
            charged: account.charged,
            last_sent: clock.moment(account.last_sent),
            as_of: clock.moment(account.as_of),
        };
        Self { accounts: stored.accounts.iter().map(account).collect(), routes: stored.routes.clone() }
    }

    fn position(&self, request: &Want) -> Option<usize> {
        let resource = self.known_route(request.route).unwrap_or(Some(0))?;
        self.accounts
            .iter()
            .position(|account| (account.credential, account.resource) == (request.credential, resource))
    }

    fn known_route(&self, route: u64) -> Option<Option<u64>> {
        self.routes.iter().rev().find(|&&(known, _)| known == route).map(|&(_, resource)| resource)
    }

    fn learn_route(&mut self, route: u64, resource: Option<u64>) {
        self.routes.retain(|&(known, _)| known != route);
        self.routes.drain(..(self.routes.len() + 1).saturating_sub(MAX_ROUTES));
        self.routes.push((route, resource));
    }

    fn open(&mut self, ticket: &Ticket, resource: u64) -> usize {
        let least_needed = (0..self.accounts.len()).min_by_key(|&position| self.accounts[position].ready_at(1));
        if let Some(position) = least_needed.filter(|_| self.accounts.len() >= MAX_ACCOUNTS) {
            self.accounts.swap_remove(position);
        }
        let (credential, last_sent) = (ticket.request.credential, ticket.sent);
        self.accounts.push(Account { credential, resource, last_sent, ..Account::default() });
        self.accounts.len() - 1
    }
}

impl Account {
    fn ready_at(&self, cost: u32) -> Moment {
        let steady = self.steady_pace(cost).map_or(Moment::EPOCH, |pace| self.pacer.ready_at(pace));
        self.windows.iter().map(|window| window.ready_at(self.last_sent, cost)).fold(steady, Moment::max)
    }

    /// For windows whose count the site does not give.
    fn steady_pace(&self, cost: u32) -> Option<Pace> {
        let uncounted = self.windows.iter().filter(|window| window.remaining.is_none());
        Some(Pace::new(uncounted.map(Window::rate).reduce(Rate::min)?.times(STEADY_SHARE), 1, cost))
    }

    fn tightest(&self) -> Option<&Window> {
        self.windows.iter().min_by_key(|window| std::cmp::Reverse(window.rate().interval()))
    }

    fn spent_until(&self) -> Option<Moment> {
        self.windows.iter().filter(|window| window.remaining == Some(0)).map(|window| window.resets_at).max()
    }

    fn is_over(&self, now: Moment) -> bool {
        self.windows.iter().all(|window| window.resets_at <= now)
    }

    /// How many times the scarcest window has halved.
    fn scarcity(&self) -> u32 {
        let halvings = |window: &Window| {
            (window.limit.saturating_mul(2) / (window.remaining?.saturating_mul(2) | 1)).checked_ilog2()
        };
        self.windows.iter().filter(|window| window.length >= WORTH_SAVING).filter_map(halvings).max().unwrap_or(0)
    }
}

impl Window {
    fn read(now: Moment, quota: &Quota, known: Option<&Self>, policy: &Policy) -> Self {
        let reset = quota.reset.or(quota.window).unwrap_or(policy.window).min(policy.max_hold);
        let most_seen = quota.remaining.unwrap_or(0).saturating_add(1).max(known.map_or(0, |known| known.limit));
        Self {
            limit: quota.limit.unwrap_or(most_seen).max(1),
            // Without a count or a window, a limit says nothing about the rate.
            remaining: quota.remaining.or(quota.limit.and(quota.window).is_none().then_some(u64::MAX)),
            resets_at: now + reset,
            length: quota.window.unwrap_or(known.map_or(reset, |known| known.length.max(reset))),
        }
    }

    fn rate(&self) -> Rate {
        if self.remaining > Some(u64::MAX / 2) { Rate::MAX } else { Rate::of(self.limit as f64, self.length) }
    }

    /// The first half is free, so that small jobs stay quick. The rest is spread over the time to the reset.
    fn ready_at(&self, last_sent: Moment, cost: u32) -> Moment {
        match self.remaining {
            // Only an answer can tell how much the reset brought back.
            Some(0) if last_sent >= self.resets_at => last_sent + ANSWER_PATIENCE,
            Some(0) => self.resets_at,
            Some(remaining) if remaining <= self.limit / 2 => {
                last_sent
                    + scale(self.resets_at.since(last_sent), (f64::from(cost) / (remaining as f64 + 1.0)).min(1.0))
            }
            _ => Moment::EPOCH,
        }
    }
}

fn is_spent(report: &Report) -> bool {
    report.quotas.iter().any(|quota| quota.remaining == Some(0))
}

const MAX_ACCOUNTS: usize = 256;
const MAX_ROUTES: usize = 64;
const MAX_WINDOWS: usize = 8;
/// Leaves room for requests that the network brings closer together.
const STEADY_SHARE: f64 = 0.95;
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// A shorter window is over before a restart is.
const WORTH_SAVING: Duration = Duration::from_secs(30);
