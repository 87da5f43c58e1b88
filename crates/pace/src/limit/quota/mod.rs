//! The limits that a site announces in its headers. They are a pace of their own, and teach no knee.
//!
//! An *account* is one count that the site keeps. A request draws on the account that its route and its key last
//! showed. Each reply is compared with the last (`reading`), which shows its account (`placing`). Where counts run
//! apart by exit, each exit keeps a [`Quotas`] of its own.

mod account;
mod placing;
mod reading;
mod routes;
mod unstated;
mod window;

use schema::commitments;

use crate::effective_policy::EffectivePolicy;
use crate::tuning::TUNING;
use crate::wait::{Blocked, Obstacle};
use crate::{
    Cause, ClockOffset, ExitId, Limit, LimitDetail, Moment, Outcome, Policy, QuotaScope, Rate, Report, RequestInfo,
    Scope, Source, Ticket,
};
use account::Account;
use reading::{Reading, Trend};
use routes::{Cost, Draw, Endpoint, QuotaRoutes};
use window::QuotaWindow;

#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas {
    accounts: Vec<Account>,
    routes: QuotaRoutes,
    /// Replies that have shown a quota. It wraps.
    readings: u32,
    /// The most that [`Self::rate`] gives for the free half of a quota. `None` until a reply has been read.
    max_opening_rate: Option<Rate>,
}

/// How an answer changed the quotas.
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaChange {
    pub worth_saving: bool,
    /// Set if the site says that nothing remains.
    pub spent_until: Option<Moment>,
    /// The count is the exit's own, and the answer should go to its quotas too.
    pub is_per_exit: bool,
    /// Set when that is first found: the exit whose count was held until now, and that count.
    pub handover: Option<(ExitId, Quotas)>,
}

impl Quotas {
    /// For one exit, beside the origin's.
    pub fn partial() -> Self {
        let mut quotas = Self::default();
        quotas.routes.is_partial = true;
        quotas
    }

    pub fn check(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Result<(), Blocked> {
        let draw = self.routes.draw(request);
        let mut result = Ok(());
        for position in self.binding(request, draw, policy).into_iter().flatten() {
            let account = &self.accounts[position];
            let Account { credential, resource, .. } = *account;
            let obstacle = Obstacle::Quota { credential, resource, route: draw.entry, exit: request.exit };
            let own = Blocked::until(account.ready_at(policy.slots_per_request()), Cause::Quota, policy.now);
            result = Blocked::longer(result, own.map_err(|blocked| blocked.at(obstacle)));
        }
        result
    }

    /// Whether a request that has to wait may leave by `exit` all the same, to see if that has a count of its own.
    pub fn may_try(&self, request: &RequestInfo, exit: ExitId, policy: &EffectivePolicy) -> bool {
        policy.configured.scope == Scope::Auto
            && self.position(request).is_some_and(|position| self.accounts[position].may_try(exit))
    }

    pub fn charge(&mut self, ticket: &mut Ticket, policy: &EffectivePolicy) {
        let slots = policy.slots_per_request();
        let [own, nested] = self.binding(&ticket.request, self.routes.draw(&ticket.request), policy);
        if let Some(position) = nested {
            self.accounts[position].charge(ticket.sent, slots);
        }
        let Some(account) = own.map(|position| &mut self.accounts[position]) else { return };
        if account.may_try(ticket.exit) {
            account.note_other_exit();
        }
        ticket.quota_serial = Some(account.charge(ticket.sent, slots));
        ticket.note_interval(account.ready_at(slots).since(ticket.sent));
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
        let draw = self.routes.draw(&ticket.request);
        let expected = draw.resource.and_then(|resource| self.find(ticket.request.credential, resource));
        if let (Some(position), Some(_)) = (expected, ticket.quota_serial) {
            self.accounts[position].on_answered();
        }
        if report.quotas.is_empty() {
            self.on_no_quota(ticket, report, draw, expected);
            return QuotaChange::default();
        }
        self.readings = self.readings.wrapping_add(1);
        // Just under `max_rate`, so that a search parks there and does not end with a knee.
        self.max_opening_rate = Some(policy.max_exit_rate().times((1.0 - 1e-6) / TUNING.quota_headroom));
        let reading = Reading::new(now, ticket, report, in_flight, self.readings);
        let is_expected_spent = expected.is_some_and(|position| self.accounts[position].spent_until() > Some(now));
        let expected = expected.map(|position| (self.accounts[position].credential, self.accounts[position].resource));
        let position = self.place(&reading, report, draw);
        let (credential, resource) = (self.accounts[position].credential, self.accounts[position].resource);
        // A serial number means nothing in another account than the one that gave it.
        let serial = if expected == Some((credential, resource)) { ticket.quota_serial } else { None };
        // A late answer that names another quota does not end the wait for the spent one.
        if !is_expected_spent || report.resource == 0 || draw.entry.is_none() {
            self.learn_route(reading.endpoint, Some(resource));
        }

        let trend = self.trend(position, &reading, report, draw);
        if let Some(cost) = self.accounts[position].cost(&reading, trend, ticket.quota_serial.is_some()) {
            self.routes.note_cost(&reading.endpoint, cost);
        }
        let handover = self.compare_exits(position, &reading, trend, policy);
        let account = &mut self.accounts[position];
        let before = account.halvings();
        account.add_key(reading.credential);
        account.read(&reading, report, serial, policy);
        let says_spent = report.quotas.iter().any(|quota| quota.remaining == Some(0));
        let is_per_exit = account.is_per_exit();
        let newly_bound = says_spent && account.halvings() > 0 && serial.is_none() && !draw.is_free;
        let change = QuotaChange {
            worth_saving: handover.is_some() || !is_per_exit && (account.halvings() > before || newly_bound),
            spent_until: if says_spent { account.spent_until() } else { None },
            is_per_exit,
            handover,
        };
        self.accounts.retain(|account| !account.is_over(now) || self.routes.uses(account.resource));
        change
    }

    /// Stops binding the route of `request`, whose quota is kept elsewhere.
    pub fn release_route(&mut self, request: &RequestInfo) {
        if self.routes.draw(request).resource.is_some() {
            self.learn_route(Endpoint::of(request), None);
            self.accounts.retain(|account| self.routes.uses(account.resource));
        }
    }

    /// Takes over the accounts of `other` that are spent for longer than ours.
    pub fn keep_spent_of(&mut self, other: &Self, now: Moment) {
        for theirs in other.accounts.iter().filter(|theirs| theirs.spent_until() > Some(now)) {
            let is_same = |ours: &Account| ours.resource == theirs.resource && ours.has_key(theirs.credential);
            match self.accounts.iter().position(is_same) {
                Some(position) if self.accounts[position].spent_until() >= theirs.spent_until() => {}
                Some(position) => self.accounts[position].clone_from(theirs),
                None => _ = self.open(theirs.clone()),
            }
            self.routes.adopt(&other.routes, theirs.resource, |resource| is_spent(&self.accounts, resource));
        }
    }

    /// Drops what was learned of whom each count binds, except from the counts that are spent.
    pub fn forget_scopes(&mut self, now: Moment) {
        self.routes.forget();
        self.accounts.retain(|account| !account.is_per_exit());
        for account in self.accounts.iter_mut().filter(|account| account.spent_until() <= Some(now)) {
            account.forget_sharers();
            account.join_exits();
        }
    }

    /// When the last of the spent quotas resets.
    pub fn spent_until(&self) -> Option<Moment> {
        self.accounts.iter().filter_map(Account::spent_until).max()
    }

    /// The most generous lasting rate, or more while some free halves last. `None` if some of the site has no quota.
    pub fn rate(&self) -> Option<Rate> {
        let lasting = self.lasting_rate()?;
        let opening: f64 = self.in_use().filter_map(Account::opening_rate).map(Rate::get).sum();
        Some(self.max_opening_rate.map_or(lasting, |most| Rate::per_second(opening).min(most).max(lasting)))
    }

    /// The lasting rate, if one account covers every request and is holding them back.
    pub fn binding_rate(&self, now: Moment) -> Option<Rate> {
        let mut accounts = self.in_use();
        match (accounts.next(), accounts.next()) {
            (Some(only), None) if !only.is_per_exit() && only.ready_at(1) > now => self.lasting_rate(),
            _ => None,
        }
    }

    /// The tightest window of each account. It binds while it holds requests back.
    pub fn limits(&self, now: Moment) -> impl Iterator<Item = Limit> {
        self.in_use().filter_map(move |account| {
            let window = account.tightest()?;
            let (limit, per_exit) = (window.limit, account.is_per_exit());
            let scope = QuotaScope { route: self.routes.template_of(account.resource), keys: account.keys(), per_exit };
            let detail = match window.remaining {
                Some(remaining) if window.resets_at > now && !per_exit => {
                    LimitDetail::CountedQuota { limit, remaining, resets_in: window.resets_at.since(now), scope }
                }
                _ => LimitDetail::Quota { limit, scope },
            };
            let binding = !per_exit && account.ready_at(1) > now;
            Some(Limit { source: Source::Quota, rate: window.rate(), binding, detail })
        })
    }

    pub fn is_idle(&self, now: Moment) -> bool {
        self.accounts
            .iter()
            .all(|account| account.is_over(now) || account.halvings() == 0 && account.ready_at(1) <= now)
    }

    /// `remaining` is saved only when it halves, so after a restart the stored value may be twice the true one.
    pub fn assume_unsaved_spending(&mut self) {
        self.accounts.iter_mut().for_each(Account::halve_remainders);
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::Quotas {
        let accounts = self.accounts.iter().map(|account| account.save(clock)).collect();
        let mut stored = commitments::Quotas { accounts, ..Default::default() };
        self.routes.save(&mut stored);
        stored
    }

    pub fn restore(stored: &commitments::Quotas, clock: ClockOffset) -> Self {
        let accounts = stored.accounts.iter().map(|account| Account::restore(account, clock)).collect();
        Self { accounts, routes: QuotaRoutes::restore(stored), ..Self::default() }
    }

    /// The accounts that a request waits for and is charged to: its own, and a nested one while that is up to date.
    fn binding(&self, request: &RequestInfo, draw: Draw, policy: &EffectivePolicy) -> [Option<usize>; 2] {
        let find = |resource: Option<u64>| {
            let position = self.find(request.credential, resource?)?;
            let is_per_exit = self.accounts[position].is_per_exit() && policy.configured.scope != Scope::Origin;
            (!draw.is_free && !is_per_exit).then_some(position)
        };
        let is_current = |nested| self.routes.uses(nested) || is_spent(&self.accounts, nested);
        let nested = draw.nested.filter(|&nested| Some(nested) != draw.resource && is_current(nested));
        [find(draw.resource), find(nested).filter(|&position| !self.accounts[position].is_over(policy.now))]
    }

    fn position(&self, request: &RequestInfo) -> Option<usize> {
        self.find(request.credential, self.routes.draw(request).resource?)
    }

    fn find(&self, credential: u64, resource: u64) -> Option<usize> {
        let of_resource = || self.accounts.iter().enumerate().filter(|(_, account)| account.resource == resource);
        let own = of_resource().find(|(_, account)| account.has_key(credential));
        own.or_else(|| of_resource().find(|(_, account)| account.takes_new_keys())).map(|(position, _)| position)
    }

    /// The accounts that some route draws on.
    fn in_use(&self) -> impl Iterator<Item = &Account> {
        self.accounts.iter().filter(|account| self.routes.uses(account.resource))
    }

    fn lasting_rate(&self) -> Option<Rate> {
        if self.routes.has_free_route() {
            return None;
        }
        self.in_use().filter_map(|account| account.tightest().map(QuotaWindow::rate)).reduce(Rate::max)
    }

    fn on_no_quota(&mut self, ticket: &Ticket, report: &Report, draw: Draw, expected: Option<usize>) {
        let endpoint = Endpoint::of(&ticket.request);
        if let Outcome::Pushback(_) = report.outcome {
            self.routes.note_cost(&endpoint, Cost::Refused);
        }
        if report.outcome != Outcome::Clean {
            return;
        }
        // A route that has shown a quota keeps it, since some of its answers may show none.
        let resource = draw.entry.and(draw.resource);
        self.learn_route(endpoint, resource);
        if report.cached {
            self.routes.note_cost(&endpoint, Cost::Free);
        }
        let Some(position) = expected else { return };
        if ticket.quota_serial.is_some() && (report.cached || resource.is_none()) {
            self.accounts[position].refund();
        } else if !report.cached && self.accounts[position].is_over(ticket.sent) {
            // The site has stopped announcing it.
            self.accounts.swap_remove(position);
        }
    }

    /// Returns the count that the account held, with its exit, if this reading shows that each exit has its own.
    fn compare_exits(
        &mut self,
        position: usize,
        reading: &Reading,
        trend: Trend,
        policy: &Policy,
    ) -> Option<(ExitId, Self)> {
        let account = &mut self.accounts[position];
        if policy.scope != Scope::Auto {
            account.join_exits();
            return None;
        }
        let was_per_exit = account.is_per_exit();
        account.compare_exits(reading, trend);
        if was_per_exit || !account.is_per_exit() {
            return None;
        }
        let mut held = account.clone();
        held.join_exits();
        let exit = held.last_exit()?;
        let mut quotas = Self::default();
        quotas.routes.adopt(&self.routes, held.resource, |_| false);
        quotas.routes.is_partial = true;
        quotas.accounts.push(held);
        Some((exit, quotas))
    }

    fn learn_route(&mut self, endpoint: Endpoint, resource: Option<u64>) {
        self.routes.learn(endpoint, resource, |resource| is_spent(&self.accounts, resource));
    }

    /// Adds an account. If there are too many, it replaces the one that holds requests back least.
    fn open(&mut self, account: Account) -> usize {
        if self.accounts.len() >= MAX_ACCOUNTS
            && let Some(position) = (0..self.accounts.len()).min_by_key(|&position| self.accounts[position].ready_at(1))
        {
            self.accounts.swap_remove(position);
        }
        self.accounts.push(account);
        self.accounts.len() - 1
    }
}

fn is_spent(accounts: &[Account], resource: u64) -> bool {
    accounts.iter().any(|account| account.resource == resource && account.spent_until().is_some())
}

const MAX_ACCOUNTS: usize = 256;

#[cfg(test)]
mod tests;
