//! Budgets for requests and bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dashmap::DashMap;
use pace::{Allowance, Moment, Spending};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::proxy::Proxy;
use crate::refusal::{Refusal, spoken};
use crate::settings::Budget;

/// Every account with spending in its current period.
#[derive(Default)]
pub struct Ledger {
    accounts: DashMap<Arc<str>, Arc<Account>>,
    /// While a fleet is apart, the number of instances that split what is left. Otherwise 0.
    pub ration: Arc<AtomicU32>,
}

/// The budgets of one holder: the proxy, an origin or an exit.
#[derive(Clone, Default)]
pub struct Accounts {
    pub requests: Option<Line>,
    pub bytes: Option<Line>,
}

/// An account, and what it may spend today.
#[derive(Clone)]
pub struct Line {
    pub account: Arc<Account>,
    pub allowance: Allowance,
}

pub struct Account {
    /// `scope/kind/holder`, as in `exit/bytes/office`.
    pub key: Arc<str>,
    pub balance: Mutex<Balance>,
    ration: Arc<AtomicU32>,
}

/// An account as it is stored.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Balance {
    spending: Spending,
    /// After this there is nothing to remember.
    renews_at: Moment,
    /// The part of the spending that the fleet has not been told of.
    #[serde(skip)]
    unshared: u64,
}

/// A budget with nothing left.
pub struct Spent {
    pub until: Moment,
    key: Arc<str>,
}

impl Ledger {
    pub fn restore(&self, key: &str, balance: Balance) {
        self.accounts.insert(key.into(), self.account(key.into(), balance));
    }

    pub fn accounts(&self, scope: &str, holder: &str, budget: Budget) -> Accounts {
        let line = |kind: &str, allowance: Option<Allowance>| {
            allowance.map(|allowance| {
                let key: Arc<str> = format!("{scope}/{kind}/{holder}").into();
                let new = || self.account(key.clone(), Balance::default());
                Line { account: self.accounts.entry(key.clone()).or_insert_with(new).clone(), allowance }
            })
        };
        Accounts { requests: line("requests", budget.requests), bytes: line("bytes", budget.bytes) }
    }

    /// Drops the accounts whose period is over and that nobody is using, and returns their keys.
    pub fn close_lapsed(&self, now: Moment) -> Vec<Arc<str>> {
        let mut closed = Vec::new();
        self.accounts.retain(|key, account| {
            let keep = Arc::strong_count(account) > 1 || now < account.balance.lock().renews_at;
            closed.extend((!keep).then(|| key.clone()));
            keep
        });
        closed
    }

    fn account(&self, key: Arc<str>, balance: Balance) -> Arc<Account> {
        Arc::new(Account { key, balance: Mutex::new(balance), ration: self.ration.clone() })
    }
}

impl Accounts {
    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.requests.iter().chain(&self.bytes)
    }

    pub fn any(&self) -> bool {
        self.lines().next().is_some()
    }

    pub fn spent(&self, now: Moment) -> Option<Spent> {
        let empty = self.lines().filter(|line| line.is_spent(&line.account.balance.lock(), now));
        empty.map(|line| line.spent(now)).max_by_key(|spent| spent.until)
    }
}

impl Proxy {
    /// Pays for a request that is about to be written. `false` if a budget of the proxy, origin or exit is spent.
    pub(crate) async fn charge_request(&self, holders: [&Accounts; 3]) -> bool {
        let Ok(lines) = take_request(holders, self.services.clock.now()) else { return false };
        let has_room = self.share_spending(holders.into_iter().flat_map(Accounts::lines)).await;
        if !lines.is_empty() {
            lines.iter().for_each(|line| self.services.keeper.save_account(&line.account));
            // On disk before on the wire: that is what makes a budget exact across a crash.
            self.services.keeper.flush().await;
        }
        has_room
    }
}

/// Takes one request from every holder's budget, or from none.
fn take_request(holders: [&Accounts; 3], now: Moment) -> Result<Vec<&Line>, Spent> {
    if let Some(spent) = holders.iter().find_map(|holder| holder.spent(now)) {
        return Err(spent);
    }
    let lines: Vec<_> = holders.into_iter().filter_map(|holder| holder.requests.as_ref()).collect();
    // Every caller lists the proxy, the origin and the exit in that order, so these locks cannot cross.
    let mut balances: Vec<_> = lines.iter().map(|line| (line, line.account.balance.lock())).collect();
    if let Some((line, _)) = balances.iter().find(|(line, balance)| line.is_spent(balance, now)) {
        return Err(line.spent(now));
    }
    balances.iter_mut().for_each(|(line, balance)| balance.spend(now, line.allowance, 1));
    drop(balances);
    Ok(lines)
}

impl Line {
    pub fn spend(&self, now: Moment, amount: u64) {
        self.account.balance.lock().spend(now, self.allowance, amount);
    }

    pub fn used(&self, now: Moment) -> u64 {
        self.account.balance.lock().spending.used(now, self.allowance)
    }

    /// Scope, kind and holder.
    pub fn names(&self) -> [&str; 3] {
        split(&self.account.key)
    }

    pub fn has_unshared(&self) -> bool {
        self.account.balance.lock().unshared > 0
    }

    /// What the fleet has yet to hear of, and what was spent before that.
    pub fn take_unshared(&self, now: Moment) -> (u64, u64) {
        let mut balance = self.account.balance.lock();
        let used = balance.spending.used(now, self.allowance);
        let unshared = std::mem::take(&mut balance.unshared).min(used);
        (unshared, used - unshared)
    }

    pub fn return_unshared(&self, amount: u64) {
        let mut balance = self.account.balance.lock();
        balance.unshared = balance.unshared.saturating_add(amount);
    }

    /// Takes in what the rest of the fleet has spent.
    pub fn catch_up(&self, now: Moment, total: u64) {
        let mut balance = self.account.balance.lock();
        let (used, unshared) = (balance.spending.used(now, self.allowance), balance.unshared);
        balance.spend(
            now,
            self.allowance,
            total.saturating_add(unshared).min(self.allowance.amount).saturating_sub(used),
        );
        balance.unshared = unshared;
    }

    fn is_spent(&self, balance: &Balance, now: Moment) -> bool {
        let (left, instances) = (balance.spending.left(now, self.allowance), self.account.ration.load(Relaxed));
        let unshared = balance.unshared.min(balance.spending.used(now, self.allowance));
        left == 0
            || left.saturating_add(unshared).checked_div(instances.into()).is_some_and(|ration| unshared >= ration)
    }

    fn spent(&self, now: Moment) -> Spent {
        Spent { until: self.allowance.renews_at(now), key: self.account.key.clone() }
    }
}

impl Balance {
    fn spend(&mut self, now: Moment, allowance: Allowance, amount: u64) {
        self.spending.spend(now, allowance, amount);
        self.unshared = self.unshared.saturating_add(amount);
        self.renews_at = self.renews_at.max(allowance.renews_at(now));
    }
}

impl Spent {
    pub fn refusal(&self, now: Moment) -> Refusal {
        let ([scope, kind, holder], wait) = (split(&self.key), self.until.since(now));
        let holder = format!("{scope} {holder}");
        let sentence = format!(
            "The budget of {kind} for the {} is spent; wait {} for the next period, or raise `budget.{kind}`.",
            holder.trim_end(),
            spoken(wait),
        );
        Refusal::new(Ending::BudgetExhausted, sentence).retry_after(wait)
    }
}

fn split(key: &str) -> [&str; 3] {
    let mut parts = key.splitn(3, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pace::Period;

    use super::*;

    #[test]
    fn a_request_that_one_budget_refuses_costs_the_others_nothing() {
        let (ledger, now) = (Ledger::default(), Moment::EPOCH);
        let daily = |amount| Budget { requests: Some(Allowance { amount, period: Period::Day }), bytes: None };
        let (proxy, origin) = (ledger.accounts("proxy", "", daily(10)), ledger.accounts("origin", "a", daily(3)));
        let exit = Accounts::default();
        assert_eq!((0..8).filter(|_| take_request([&proxy, &origin, &exit], now).is_ok()).count(), 3);
        assert_eq!(proxy.requests.as_ref().unwrap().used(now), 3);

        drop(origin);
        assert!(ledger.close_lapsed(now).is_empty(), "spending is kept while its period lasts");
        assert_eq!(ledger.close_lapsed(now + Duration::from_secs(86_400)), [Arc::<str>::from("origin/requests/a")]);
    }

    #[test]
    fn an_instance_that_is_apart_spends_only_its_share_of_what_was_left() {
        let (ledger, now, none) = (Ledger::default(), Moment::EPOCH, Accounts::default());
        let budget = Budget { requests: Some(Allowance { amount: 100, period: Period::Day }), bytes: None };
        let origin = ledger.accounts("origin", "a", budget);
        origin.requests.as_ref().unwrap().catch_up(now, 40);
        ledger.ration.store(3, Relaxed);
        assert_eq!((0..100).filter(|_| take_request([&none, &origin, &none], now).is_ok()).count(), 20);
        assert_eq!(origin.requests.as_ref().unwrap().take_unshared(now), (20, 40));
    }
}
