//! Budgets for requests and bytes.

mod account;
mod sharing;

use std::sync::Arc;

use configuration::Budget;
use dashmap::DashMap;
use foldhash::HashMap;
use futures_util::future::join_all;
use pace::{Allowance, Moment, Period, Spending};
use parking_lot::Mutex;
use schema::records;
use store::Kind;

use account::Account;
pub use account::{Accounts, BudgetLine, Exhausted};

use crate::services::Services;

/// Every account with spending in its current period.
pub struct Ledger {
    accounts: DashMap<Arc<str>, Arc<Account>>,
    /// In a fleet: the budgets in use, whose last bytes may not have reached Redis yet.
    in_use: Mutex<HashMap<Arc<str>, BudgetLine>>,
    services: Arc<Services>,
}

/// What one holder has spent of its budgets of requests and of bytes.
pub type Spent = [Option<Spending>; 2];

/// The proxy's, the origin's and the exit's. Always in that order, so that their locks cannot cross.
pub type Payers<'a> = [&'a Accounts; 3];

impl Ledger {
    pub fn load(services: Arc<Services>) -> Self {
        let accounts = DashMap::new();
        for (key, record) in services.store.all::<records::Budget>(Kind::Budget) {
            let (key, spending) =
                (Arc::<str>::from(key), Spending::restore(&record.spending, services.store.folder_clock()));
            accounts.insert(key.clone(), Account::new(key, spending, services.clone()));
        }
        Self { accounts, in_use: Mutex::default(), services }
    }

    pub fn accounts(&self, scope: &str, holder: &str, budget: Budget) -> Accounts {
        let line = |kind: &str, allowance: Option<Allowance>| {
            allowance.map(|allowance| BudgetLine { account: self.account(scope, kind, holder), allowance })
        };
        Accounts { requests: line(KINDS[0], budget.requests), bytes: line(KINDS[1], budget.bytes) }
    }

    /// Pays for a request. `false` if one of the budgets is spent.
    pub async fn charge_request(&self, payers: Payers<'_>) -> bool {
        if !take_request(payers, self.services.clock.now()) {
            return false;
        }
        let has_room = self.share(payers.into_iter().flat_map(Accounts::lines)).await;
        if payers.iter().any(|payer| payer.requests.is_some()) {
            // On disk before on the wire: that is what makes a budget exact across a crash.
            let accounts = payers.into_iter().flat_map(Accounts::lines).map(|line| line.account.document());
            self.services.store.save_now(accounts.collect()).await;
        }
        has_room
    }

    /// Takes back the charge for a request that was not sent after all. What a fleet has counted stays counted.
    pub fn refund_request(&self, payers: Payers<'_>) {
        for line in payers.into_iter().filter_map(|payer| payer.requests.as_ref()) {
            let mut balance = line.account.balance.lock();
            if balance.unshared > 0 {
                balance.unshared -= 1;
                balance.spending.refund(1);
                line.account.save();
            }
        }
    }

    pub fn spent_by(&self, scope: &str, holder: &str) -> Spent {
        KINDS.map(|kind| Some(self.accounts.get(&*key(scope, kind, holder))?.balance.lock().spending))
    }

    /// Those in this scope that have an account.
    pub fn holders(&self, scope: &str) -> Vec<String> {
        let holder = |key: &str| {
            let [own_scope, _, holder] = account::split(key);
            (own_scope == scope).then(|| holder.to_owned())
        };
        self.accounts.iter().filter_map(|account| holder(account.key())).collect()
    }

    /// For a holder that takes another's place. The larger spending stands, so that changing back adds nothing.
    pub fn inherit(&self, scope: &str, holder: &str, spent: Spent) {
        let (now, wall) = (self.services.clock.now(), self.services.clock.wall_offset());
        let used = |spending: Spending| spending.used(now, wall, Period::Minute);
        for (kind, theirs) in KINDS.into_iter().zip(spent) {
            let Some(theirs) = theirs else { continue };
            let account = self.account(scope, kind, holder);
            let mut balance = account.balance.lock();
            if used(theirs) > used(balance.spending) {
                balance.spending = theirs;
                account.save();
            }
        }
    }

    /// Drops the accounts whose period is over and that nobody is using.
    pub fn close_lapsed(&self, now: Moment) {
        let wall = self.services.clock.wall_offset();
        let has_lapsed = |account: &Account| now >= account.balance.lock().spending.lapses_at(wall);
        // From a copy, since the calendar is too slow to consult under the table's locks.
        let accounts: Vec<_> = self.accounts.iter().map(|account| account.clone()).collect();
        for account in accounts.into_iter().filter(|account| has_lapsed(account)) {
            self.accounts.remove_if(&account.key, |key, account| {
                let is_closed = Arc::strong_count(account) == 2 && has_lapsed(account);
                if is_closed {
                    self.services.store.delete(Kind::Budget, key.clone());
                }
                is_closed
            });
        }
    }

    /// Bytes are known only after a request, so the last ones have no later request to travel to Redis with.
    pub fn share_last_bytes(self: &Arc<Self>) {
        let now = self.services.clock.now();
        self.in_use.lock().retain(|_, line| {
            let has_unshared = line.account.balance.lock().unshared > 0;
            if has_unshared {
                let (ledger, line) = (self.clone(), line.clone());
                tokio::spawn(async move { ledger.share(std::iter::once(&line)).await });
            }
            // The ledger and this list are two holders. Any other is a request or a setup that may yet spend.
            has_unshared || Arc::strong_count(&line.account) > 2 && line.used(now) < line.allowance.amount
        });
    }

    async fn share<'a>(&self, lines: impl Iterator<Item = &'a BudgetLine>) -> bool {
        let Some(fleet) = &self.services.fleet else { return true };
        let mut replies = Vec::new();
        for line in lines {
            self.in_use.lock().insert(line.account.key.clone(), line.clone());
            replies.push(sharing::share(line, fleet, self.services.clock));
        }
        join_all(replies).await.into_iter().all(|has_room| has_room)
    }

    fn account(&self, scope: &str, kind: &str, holder: &str) -> Arc<Account> {
        let key = key(scope, kind, holder);
        let new = || Account::new(key.clone(), Spending::default(), self.services.clone());
        self.accounts.entry(key.clone()).or_insert_with(new).clone()
    }
}

/// Takes one request from every payer's budget, or from none.
fn take_request(payers: Payers<'_>, now: Moment) -> bool {
    if payers.iter().any(|payer| payer.exhausted(now).is_some()) {
        return false;
    }
    let lines = payers.into_iter().filter_map(|payer| payer.requests.as_ref());
    let mut balances: Vec<_> = lines.map(|line| (line, line.account.balance.lock())).collect();
    if balances.iter().any(|(line, balance)| line.exhausted(balance, now).is_some()) {
        return false;
    }
    for (line, balance) in &mut balances {
        line.spend_from(balance, now, 1);
        line.account.save();
    }
    true
}

fn key(scope: &str, kind: &str, holder: &str) -> Arc<str> {
    format!("{scope}/{kind}/{holder}").into()
}

const KINDS: [&str; 2] = ["requests", "bytes"];

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fleet_link::FleetLink;
    use crate::metrics::Metrics;
    use crate::persist::Store;

    fn ledger(fleet: Option<Arc<FleetLink>>) -> Ledger {
        let store = Store::read_only(tempfile::tempdir().unwrap().path()).unwrap();
        Ledger::load(Arc::new(Services::new(store, Metrics::new(0).unwrap(), fleet)))
    }

    fn yearly(amount: u64) -> Budget {
        Budget { requests: Some(Allowance { amount, period: Period::Year }), bytes: None }
    }

    #[tokio::test]
    async fn a_request_that_one_budget_refuses_costs_the_others_nothing() {
        let ledger = ledger(None);
        let now = ledger.services.clock.now();
        let (proxy, origin) = (ledger.accounts("proxy", "", yearly(10)), ledger.accounts("origin", "a", yearly(3)));
        let exit = Accounts::default();
        assert_eq!((0..8).filter(|_| take_request([&proxy, &origin, &exit], now)).count(), 3);
        assert_eq!(proxy.requests.as_ref().unwrap().used(now), 3);
        ledger.refund_request([&proxy, &origin, &exit]);
        assert_eq!(origin.requests.as_ref().unwrap().used(now), 2);

        drop(origin);
        ledger.close_lapsed(now);
        assert!(ledger.spent_by("origin", "a")[0].is_some(), "spending is kept while its period lasts");
        ledger.close_lapsed(now + Duration::from_secs(367 * 86_400));
        assert_eq!(ledger.spent_by("origin", "a"), [None; 2]);
    }

    #[tokio::test]
    async fn an_instance_that_is_apart_spends_only_its_share_of_what_was_left() {
        // One that has never seen Redis takes itself for one of ten.
        let ledger = ledger(Some(FleetLink::new(&fleet::Membership::new(Moment::EPOCH)).0));
        let (now, none) = (ledger.services.clock.now(), Accounts::default());
        let origin = ledger.accounts("origin", "a", yearly(100));
        let line = origin.requests.as_ref().unwrap();
        line.spend(now, 40);
        line.account.balance.lock().unshared = 0;
        assert_eq!((0..100).filter(|_| take_request([&none, &origin, &none], now)).count(), 6);
    }
}
