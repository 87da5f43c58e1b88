//! The limits that a site announces in its headers. They are a pace of their own, and teach no knee.

use schema::commitments;

use super::pacer::{Pace, Pacer};
use super::quota_window::QuotaWindow;
use crate::effective_policy::EffectivePolicy;
use crate::tuning::TUNING;
use crate::wait::{Blocked, Obstacle};
use crate::{Cause, ClockOffset, Limit, LimitDetail, Moment, Policy, Rate, Report, RequestInfo, Source, Ticket};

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
    windows: Vec<QuotaWindow>,
    pacer: Pacer,
    /// Requests charged so far. It wraps.
    charged: u32,
    last_sent: Moment,
    /// When the request left whose answer gave the counts. Answers to earlier requests are out of date.
    as_of: Moment,
}

/// How an answer changed the quotas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QuotaChange {
    pub worth_saving: bool,
    /// Set if the site says that nothing remains.
    pub spent_until: Option<Moment>,
}

impl Quotas {
    pub fn check(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Result<(), Blocked> {
        let Some(account) = self.position(request).map(|found| &self.accounts[found]) else { return Ok(()) };
        let obstacle = Obstacle::Quota { credential: account.credential, resource: account.resource };
        Blocked::until(account.ready_at(policy.slots_per_request()), Cause::Quota, policy.now)
            .map_err(|blocked| blocked.at(obstacle))
    }

    pub fn charge(&mut self, ticket: &mut Ticket, policy: &EffectivePolicy) {
        let Some(account) = self.position(&ticket.request).map(|found| &mut self.accounts[found]) else { return };
        if let Some(pace) = account.steady_pace(policy.slots_per_request()) {
            account.pacer.take(ticket.sent, pace, Moment::EPOCH);
        }
        for window in &mut account.windows {
            window.spend(policy.slots_per_request());
        }
        account.charged = account.charged.wrapping_add(1);
        account.last_sent = ticket.sent;
        ticket.quota_serial = Some(account.charged);
        ticket.note_interval(account.ready_at(policy.slots_per_request()).since(ticket.sent));
    }

    /// `in_flight` counts other requests that the answer may not reflect.
    pub fn update(
        &mut self,
        now: Moment,
        ticket: &Ticket,
        report: &Report,
        in_flight: u32,
        policy: &Policy,
    ) -> QuotaChange {
        let expected = self.position(&ticket.request);
        if report.quotas.is_empty() {
            // The site has stopped announcing it.
            if let Some(found) = expected
                && self.accounts[found].is_over(ticket.sent)
            {
                self.accounts.swap_remove(found);
            }
            // A route that has shown one keeps it, since a cached answer shows none.
            self.learn_route(ticket.request.route, self.known_route(ticket.request.route).flatten());
            return QuotaChange::default();
        }
        self.learn_route(ticket.request.route, Some(report.resource));
        let position = self.position(&ticket.request);
        // A serial number means nothing in another account than the one that gave it.
        let serial = if position == expected { ticket.quota_serial } else { None };
        let position = position.unwrap_or_else(|| self.open(ticket, report.resource));
        let account = &mut self.accounts[position];
        let before = account.halvings();
        if ticket.sent >= account.as_of || report.retry_after.is_some() {
            let unseen = serial.map_or(in_flight, |serial| account.charged.wrapping_sub(serial).min(in_flight));
            account.as_of = ticket.sent;
            account.read(now, report, unseen, policy);
        }
        let says_spent = report.quotas.iter().any(|quota| quota.remaining == Some(0));
        QuotaChange {
            worth_saving: account.halvings() > before,
            spent_until: if says_spent { account.spent_until() } else { None },
        }
    }

    /// Takes over the accounts of `other` that are spent for longer than ours.
    pub fn keep_spent_of(&mut self, other: &Self, now: Moment) {
        for theirs in other.accounts.iter().filter(|theirs| theirs.spent_until() > Some(now)) {
            match self.account_position(theirs.credential, theirs.resource) {
                Some(position) if self.accounts[position].spent_until() >= theirs.spent_until() => {}
                Some(position) => self.accounts[position].clone_from(theirs),
                None => self.accounts.push(theirs.clone()),
            }
            for &(route, resource) in &other.routes {
                if resource == Some(theirs.resource) {
                    self.learn_route(route, resource);
                }
            }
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
        self.accounts.iter().filter_map(|account| account.tightest().map(QuotaWindow::rate)).reduce(Rate::max)
    }

    /// The lasting rate, if one account covers every request and is holding them back.
    pub fn binding_rate(&self, now: Moment) -> Option<Rate> {
        match self.accounts.as_slice() {
            [only] if only.ready_at(1) > now => self.rate(),
            _ => None,
        }
    }

    /// The tightest window of each account. It binds while it holds requests back.
    pub fn limits(&self, now: Moment) -> impl Iterator<Item = Limit> {
        self.accounts.iter().filter_map(move |account| {
            let window = account.tightest()?;
            let detail = match window.remaining {
                Some(remaining) if window.resets_at > now => {
                    LimitDetail::CountedQuota { limit: window.limit, remaining, resets_in: window.resets_at.since(now) }
                }
                _ => LimitDetail::Quota { limit: window.limit },
            };
            Some(Limit { source: Source::Quota, rate: window.rate(), binding: account.ready_at(1) > now, detail })
        })
    }

    pub fn is_idle(&self, now: Moment) -> bool {
        self.accounts
            .iter()
            .all(|account| account.is_over(now) || account.halvings() == 0 && account.ready_at(1) <= now)
    }

    /// `remaining` is saved only when it halves, so after a restart the stored value may be twice the true one.
    pub fn assume_unsaved_spending(&mut self) {
        for window in self.accounts.iter_mut().flat_map(|account| &mut account.windows) {
            window.remaining = window.remaining.map(|remaining| remaining / 2);
        }
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Quotas {
        let account = |account: &Account| commitments::QuotaAccount {
            credential: account.credential,
            resource: account.resource,
            windows: account.windows.iter().map(|window| window.save(clock)).collect(),
            slot: account.pacer.save(clock),
            charged: account.charged,
            last_sent: clock.time(account.last_sent),
            as_of: clock.time(account.as_of),
        };
        commitments::Quotas { accounts: self.accounts.iter().map(account).collect(), routes: self.routes.clone() }
    }

    pub fn restore(stored: &commitments::Quotas, clock: ClockOffset) -> Self {
        let account = |account: &commitments::QuotaAccount| Account {
            credential: account.credential,
            resource: account.resource,
            windows: account.windows.iter().map(|window| QuotaWindow::restore(window, clock)).collect(),
            pacer: Pacer::restore(&account.slot, clock),
            charged: account.charged,
            last_sent: clock.moment(account.last_sent),
            as_of: clock.moment(account.as_of),
        };
        Self { accounts: stored.accounts.iter().map(account).collect(), routes: stored.routes.clone() }
    }

    /// The account that a request is expected to be charged to. A new route is charged to the unnamed resource.
    fn position(&self, request: &RequestInfo) -> Option<usize> {
        let resource = self.known_route(request.route).unwrap_or(Some(0))?;
        self.account_position(request.credential, resource)
    }

    fn account_position(&self, credential: u64, resource: u64) -> Option<usize> {
        self.accounts.iter().position(|account| account.credential == credential && account.resource == resource)
    }

    fn known_route(&self, route: u64) -> Option<Option<u64>> {
        self.routes.iter().rev().find(|&&(known, _)| known == route).map(|&(_, resource)| resource)
    }

    fn learn_route(&mut self, route: u64, resource: Option<u64>) {
        self.routes.retain(|&(known, _)| known != route);
        self.routes.drain(..(self.routes.len() + 1).saturating_sub(MAX_ROUTES));
        self.routes.push((route, resource));
    }

    /// Adds an account. If there are too many, it replaces the one that holds requests back least.
    fn open(&mut self, ticket: &Ticket, resource: u64) -> usize {
        if self.accounts.len() >= MAX_ACCOUNTS
            && let Some(position) = (0..self.accounts.len()).min_by_key(|&position| self.accounts[position].ready_at(1))
        {
            self.accounts.swap_remove(position);
        }
        let (credential, last_sent) = (ticket.request.credential, ticket.sent);
        self.accounts.push(Account { credential, resource, last_sent, ..Account::default() });
        self.accounts.len() - 1
    }
}

impl Account {
    /// Takes the counts in `report`, less `unseen` requests that were sent after the one that it answers.
    fn read(&mut self, now: Moment, report: &Report, unseen: u32, policy: &Policy) {
        self.windows.truncate(report.quotas.len());
        for (position, quota) in report.quotas.iter().take(MAX_WINDOWS).enumerate() {
            let mut window = QuotaWindow::read(now, quota, self.windows.get(position), policy);
            if let (Some(0), Some(span)) = (window.remaining, report.retry_after) {
                window.resets_at = now + span.min(policy.max_hold);
            }
            window.spend(unseen);
            match self.windows.get_mut(position) {
                Some(known) => *known = window,
                None => self.windows.push(window),
            }
        }
    }

    fn ready_at(&self, slots: u32) -> Moment {
        let steady = self.steady_pace(slots).map_or(Moment::EPOCH, |pace| self.pacer.ready_at(pace));
        self.windows.iter().map(|window| window.ready_at(self.last_sent, slots)).fold(steady, Moment::max)
    }

    /// For windows whose count the site does not give.
    fn steady_pace(&self, slots: u32) -> Option<Pace> {
        let uncounted = self.windows.iter().filter(|window| window.remaining.is_none());
        Some(Pace::new(uncounted.map(QuotaWindow::rate).reduce(Rate::min)?.times(TUNING.quota_steady_share), 1, slots))
    }

    fn tightest(&self) -> Option<&QuotaWindow> {
        self.windows.iter().min_by_key(|window| std::cmp::Reverse(window.rate().interval()))
    }

    fn spent_until(&self) -> Option<Moment> {
        self.windows.iter().filter(|window| window.remaining == Some(0)).map(|window| window.resets_at).max()
    }

    fn is_over(&self, now: Moment) -> bool {
        self.windows.iter().all(|window| window.resets_at <= now)
    }

    /// How many times the remainder of the most depleted window has halved.
    fn halvings(&self) -> u32 {
        self.windows.iter().filter_map(QuotaWindow::halvings).max().unwrap_or(0)
    }
}

const MAX_ACCOUNTS: usize = 256;
const MAX_ROUTES: usize = 64;
const MAX_WINDOWS: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, policy_at, secs};
    use crate::{ExitId, Quota};

    /// Hears that `remaining` of 100 are left for a minute, in answer to a request sent at `sent`.
    fn hear(quotas: &mut Quotas, request: RequestInfo, sent: f64, remaining: u64, in_flight: u32) -> QuotaChange {
        let quota = Quota { limit: Some(100), remaining: Some(remaining), reset: Some(secs(60.0)), window: None };
        let report = Report { quotas: vec![quota], ..Report::default() };
        quotas.update(at(10.0), &Ticket::new(at(sent), ExitId(0), request), &report, in_flight, &Policy::default())
    }

    fn is_blocked(quotas: &Quotas, request: RequestInfo) -> bool {
        quotas.check(&request, &policy_at(69.0)).is_err()
    }

    #[test]
    fn a_spent_quota_blocks_only_its_own_credential() {
        let mut quotas = Quotas::default();
        let spender = RequestInfo { credential: 1, ..RequestInfo::default() };
        assert_eq!(hear(&mut quotas, spender, 9.0, 0, 0).spent_until, Some(at(70.0)));
        assert!(is_blocked(&quotas, spender) && !is_blocked(&quotas, RequestInfo::default()));
    }

    #[test]
    fn requests_in_flight_are_taken_off_the_count() {
        let mut quotas = Quotas::default();
        assert_eq!(hear(&mut quotas, RequestInfo::default(), 9.0, 3, 3).spent_until, None);
        assert!(is_blocked(&quotas, RequestInfo::default()));
    }

    #[test]
    fn an_overtaken_answer_does_not_bring_back_an_old_count() {
        let mut quotas = Quotas::default();
        hear(&mut quotas, RequestInfo::default(), 9.0, 0, 0);
        hear(&mut quotas, RequestInfo::default(), 8.0, 90, 0);
        assert!(is_blocked(&quotas, RequestInfo::default()));
    }

    #[test]
    fn a_count_is_worth_saving_each_time_that_it_halves() {
        let mut quotas = Quotas::default();
        let saved =
            [90, 60, 49, 30, 24].map(|left| hear(&mut quotas, RequestInfo::default(), 9.0, left, 0).worth_saving);
        assert_eq!(saved, [false, false, true, false, true]);
    }
}
