//! What one holder has spent of one budget.

use std::sync::Arc;

use fleet::Mode;
use pace::{Allowance, ClockOffset, Moment, Spending};
use parking_lot::Mutex;
use schema::records;
use store::Kind;

use crate::base::local_reply::{LocalReply, spoken};
use crate::base::outcome::RequestOutcome;
use crate::persist::{Key, Persistent};
use crate::services::Services;

pub struct Account {
    /// `scope/kind/holder`, as in `exit/bytes/office`.
    pub key: Arc<str>,
    pub(super) balance: Mutex<Balance>,
    services: Arc<Services>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Balance {
    pub spending: Spending,
    /// The part of the spending that the fleet has not been told of.
    pub unshared: u64,
}

/// An account, and what the configuration lets it spend.
#[derive(Clone)]
pub struct BudgetLine {
    pub account: Arc<Account>,
    pub allowance: Allowance,
}

/// The budgets of one holder: the proxy, an origin or an exit.
#[derive(Clone, Default)]
pub struct Accounts {
    pub requests: Option<BudgetLine>,
    pub bytes: Option<BudgetLine>,
}

/// A budget with nothing left.
pub struct Exhausted {
    pub until: Moment,
    key: Arc<str>,
}

impl Account {
    pub(super) fn new(key: Arc<str>, spending: Spending, services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self { key, balance: Mutex::new(Balance { spending, unshared: 0 }), services })
    }

    pub(super) fn save(self: &Arc<Self>) {
        self.services.store.save_soon(Kind::Budget, self.key.clone(), self.clone());
    }

    pub(super) fn document(self: &Arc<Self>) -> (Key, Arc<dyn Persistent>) {
        ((Kind::Budget, self.key.clone()), self.clone())
    }
}

impl Persistent for Account {
    fn to_json(&self, folder_clock: ClockOffset) -> serde_json::Result<String> {
        serde_json::to_string(&records::Budget { spending: self.balance.lock().spending.save(folder_clock) })
    }
}

impl BudgetLine {
    pub fn spend(&self, now: Moment, amount: u64) {
        self.spend_from(&mut self.account.balance.lock(), now, amount);
        self.account.save();
    }

    pub fn used(&self, now: Moment) -> u64 {
        self.used_of(&self.account.balance.lock(), now)
    }

    /// Scope, kind and holder.
    pub fn names(&self) -> [&str; 3] {
        split(&self.account.key)
    }

    pub(super) fn spend_from(&self, balance: &mut Balance, now: Moment, amount: u64) {
        balance.spending.spend(now, self.wall(), self.allowance.period, amount);
        balance.unshared = balance.unshared.saturating_add(amount);
    }

    pub(super) fn used_of(&self, balance: &Balance, now: Moment) -> u64 {
        balance.spending.used(now, self.wall(), self.allowance.period)
    }

    /// While a fleet is apart, each instance may spend only its share of what was left.
    pub(super) fn exhausted(&self, balance: &Balance, now: Moment) -> Option<Exhausted> {
        let used = self.used_of(balance, now);
        let (left, unshared) = (self.allowance.amount.saturating_sub(used), balance.unshared.min(used));
        let is_exhausted = match self.account.services.fleet.as_ref().map(|fleet| fleet.link().mode) {
            Some(Mode::Apart { share, from }) if now >= from => unshared >= (left + unshared) / u64::from(share.get()),
            _ => left == 0,
        };
        is_exhausted
            .then(|| Exhausted { until: self.allowance.period.end(now, self.wall()), key: self.account.key.clone() })
    }

    fn wall(&self) -> ClockOffset {
        self.account.services.clock.wall_offset()
    }
}

impl Accounts {
    pub fn lines(&self) -> impl Iterator<Item = &BudgetLine> {
        self.requests.iter().chain(&self.bytes)
    }

    pub fn any(&self) -> bool {
        self.lines().next().is_some()
    }

    pub fn exhausted(&self, now: Moment) -> Option<Exhausted> {
        let exhausted = self.lines().filter_map(|line| line.exhausted(&line.account.balance.lock(), now));
        exhausted.max_by_key(|budget| budget.until)
    }
}

impl Exhausted {
    pub fn reply(&self, now: Moment) -> LocalReply {
        let ([scope, kind, holder], wait) = (split(&self.key), self.until.since(now));
        let holder = format!("{scope} {holder}");
        let sentence = format!(
            "The budget of {kind} for the {} is spent; wait {} for the next period, or raise `budget.{kind}`.",
            holder.trim_end(),
            spoken(wait),
        );
        LocalReply::new(RequestOutcome::BudgetExhausted, sentence).retry_after(wait)
    }
}

/// Scope, kind and holder.
pub(super) fn split(key: &str) -> [&str; 3] {
    let mut parts = key.splitn(3, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
