//! One row of a report: an origin, a bucket, an exit or a budget.

use std::cmp::Ordering;

use configuration::Protocol;
use pace::{BucketView, Moment, Phase, Rate, Snapshot};

use super::shapes::{BucketRow, BudgetRow, ExitRow, OriginRow};
use crate::base::clock::Clock;
use crate::budget::Accounts;
use crate::egress::Exit;
use crate::origin::OriginView;

pub fn origin_row(origin: &OriginView<'_>, snapshot: &Snapshot, clock: Clock) -> OriginRow {
    let summary = origin.summary();
    let exits = || snapshot.buckets.iter().filter(|view| view.exit.is_some());
    let lead = lead_bucket(snapshot);
    let mut shown: Vec<_> = snapshot.buckets.iter().collect();
    if shown.len() > BUCKETS_SHOWN {
        let speed = |view: &BucketView| view.rate.map_or(f64::MAX, Rate::get);
        keep_first(&mut shown, BUCKETS_SHOWN, |a, b| {
            a.exit
                .is_some()
                .cmp(&b.exit.is_some())
                .then(b.held_for.cmp(&a.held_for))
                .then(speed(a).total_cmp(&speed(b)))
        });
    }
    OriginRow {
        origin: origin.name.to_string(),
        phase: lead.map_or(Phase::Cruise, |view| view.phase).name().to_owned(),
        rate: snapshot.rate.map(Rate::get),
        knee: summary.knee.map(Rate::get),
        lower_bound: lead.is_some_and(|view| view.lower_bound),
        held_for: summary.held_for.as_secs_f64(),
        queued: origin.replica.waiting(),
        reason: lead.map(|view| reason(origin, snapshot, view)).unwrap_or_default(),
        set_by: lead.map_or("configuration", |view| view.set_by.name()).to_owned(),
        paused: snapshot.paused,
        unseen: origin.history.unseen,
        server: origin.server.map(|server| server.name.to_string()),
        last_used: clock.date(origin.last_used),
        exits: exits().count(),
        exits_held: exits().filter(|view| !view.held_for.is_zero()).count(),
        buckets: shown.iter().enumerate().map(|(n, view)| bucket_row(origin, snapshot, view, n == 0, clock)).collect(),
    }
}

pub fn bucket_row(
    origin: &OriginView<'_>,
    snapshot: &Snapshot,
    view: &BucketView,
    is_first: bool,
    clock: Clock,
) -> BucketRow {
    BucketRow {
        origin: origin.name.to_string(),
        exit: view.exit.and_then(|id| origin.rule.exits.identity(id)).map_or("*", |name| name).to_owned(),
        phase: view.phase.name().to_owned(),
        rate: view.rate.map(Rate::get),
        knee: view.knee.map(Rate::get),
        lower_bound: view.lower_bound,
        held_for: view.held_for.as_secs_f64(),
        queued: if is_first { origin.replica.waiting() } else { 0 },
        reason: reason(origin, snapshot, view),
        set_by: view.set_by.name().to_owned(),
        measured_at: view.measured_at.map(|at| clock.date(at)),
        paused: snapshot.paused,
        unseen: origin.history.unseen,
        server: origin.server.map(|server| server.name.to_string()),
    }
}

/// The bucket that speaks for its origin: the shared one, else one that is measuring, else one of middling rate.
pub fn lead_bucket(snapshot: &Snapshot) -> Option<&BucketView> {
    let all = || snapshot.buckets.iter();
    all().find(|view| view.exit.is_none()).or_else(|| all().find(|view| view.phase != Phase::Cruise)).or_else(|| {
        let mut views: Vec<_> = all().collect();
        views.sort_by(|a, b| a.rate.partial_cmp(&b.rate).unwrap_or(Ordering::Equal));
        views.get(views.len() / 2).copied()
    })
}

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

fn reason(origin: &OriginView<'_>, snapshot: &Snapshot, view: &BucketView) -> String {
    let unseen = if origin.history.unseen { "; unseen: its answers pass in a tunnel" } else { "" };
    let turns = origin.server.map(|server| format!("takes turns on {}; ", server.name)).unwrap_or_default();
    let routes: Vec<String> = snapshot.routes().map(|limit| limit.route.to_string()).collect();
    let apart = if routes.is_empty() { String::new() } else { format!("; paced apart: {}", routes.join(", ")) };
    format!("{turns}{}{apart}{unseen}", wording::reason(&view.reason))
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

const BUCKETS_SHOWN: usize = 8;
