//! One row of a report: an exit or a budget.

use std::cmp::Ordering;

use configuration::Protocol;
use pace::Moment;

use super::shapes::{BudgetRow, ExitRow};
use crate::budget::Accounts;
use crate::egress::Exit;

pub fn budget_rows(accounts: &Accounts, now: Moment) -> impl Iterator<Item = BudgetRow> {
    accounts.lines().map(move |line| {
        let [scope, kind, _] = line.names().map(str::to_owned);
        BudgetRow {
            scope,
            kind,
            used: line.used(now),
            limit: line.allowance.amount,
            period: line.allowance.period.name().to_owned(),
        }
    })
}

pub fn exit_row(exit: &Exit, now: Moment) -> ExitRow {
    let totals = exit.usage.all_time();
    let kind = match exit.settings.via.as_ref().map(|via| via.protocol) {
        None => "direct",
        Some(Protocol::Http) => "http",
        Some(Protocol::Https) => "https",
        Some(Protocol::Socks5) => "socks5",
        Some(Protocol::Socks5h) => "socks5h",
    };
    ExitRow {
        name: exit.name.to_string(),
        kind: kind.to_owned(),
        identity: exit.identity.to_string(),
        health: exit.condition(now),
        last_error: exit.health().last_error,
        requests: totals.requests,
        bytes: totals.bytes,
        wasted_bytes: totals.wasted_bytes,
        cost: exit.cost(totals.bytes),
        wasted_cost: exit.cost(totals.wasted_bytes),
        budgets: budget_rows(&exit.accounts, now).collect(),
    }
}

/// Sorts only what is kept.
pub fn keep_first<T>(items: &mut Vec<T>, count: usize, order: impl Fn(&T, &T) -> Ordering) {
    if count < items.len() {
        items.select_nth_unstable_by(count, &order);
        items.truncate(count);
    }
    items.sort_unstable_by(order);
}
