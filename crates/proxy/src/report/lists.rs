//! Reports on many origins or exits at once.

use std::cmp::Ordering;
use std::sync::Arc;

use pace::{BucketView, Moment, Phase, Rate, Snapshot};
use serde::Deserialize;

use super::{BucketRow, Buckets, BudgetRow, ExitRow, Exits, OriginRow, Origins, Status};
use crate::budget::Accounts;
use crate::control::ControlError;
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::journal::Notice;
use crate::proxy::Proxy;
use crate::settings::Protocol;
use crate::site::{Site, State};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct OriginQuery {
    /// Only origins whose name has this in it.
    pub search: String,
    pub sort: Sort,
    pub reverse: bool,
    pub offset: usize,
    pub limit: Option<usize>,
}

/// Names sort upwards, and the rest downwards.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[default]
    LastUsed,
    Origin,
    Rate,
    Knee,
    HeldFor,
    Queued,
}

const USUAL_PAGE: usize = 500;
const LARGEST_PAGE: usize = 5000;
const BUCKETS_SHOWN: usize = 8;

impl Proxy {
    pub fn status(&self) -> Status {
        let (requests, pushbacks) = self.services.metrics.totals();
        Status {
            version: crate::VERSION.to_owned(),
            listen: self.setup.load().guard.own.first().copied(),
            started_at: self.services.clock.date(self.started_at),
            queued: self.services.queued(),
            requests,
            pushbacks,
            saving: self.services.keeper.is_saving(),
            fleet: self.services.fleet.as_ref().map(Fleet::status),
        }
    }

    pub fn notices_after(&self, id: u64) -> Vec<Notice> {
        self.services.journal.after(id)
    }

    /// In the order of their origins' names. A cursor is an origin and how many of its rows were given.
    pub async fn buckets(
        &self,
        origin: Option<&str>,
        after: Option<&str>,
        limit: Option<usize>,
    ) -> Result<Buckets, ControlError> {
        let cursor = after.map_or(Some(("", 0)), |text| {
            text.rsplit_once('/').and_then(|(name, rows)| Some((name, rows.parse().ok()?)))
        });
        let (first, given) =
            cursor.ok_or_else(|| ControlError::Invalid("`after` must be the `next` of an earlier page".into()))?;
        let mut sites = match origin {
            None => {
                self.look_at_fleet(None).await;
                self.sites.all()
            }
            Some(origin) => match self.known_site(origin).await {
                Err(ControlError::NotFound(_)) => Vec::new(),
                site => vec![site?],
            },
        };
        let limit = page_size(limit);
        sites.retain(|site| *site.name >= *first);
        // Every origin has a row, so this many are enough for the page and for knowing whether another follows.
        keep_first(&mut sites, limit + 2, |a, b| a.name.cmp(&b.name));
        let mut page = Buckets::default();
        for site in sites {
            let (state, now) = (site.lock(), self.services.clock.now());
            let snapshot = state.origin.snapshot(now, &state.rule.pace);
            for index in (if *site.name == *first { given } else { 0 })..snapshot.buckets.len() {
                if page.buckets.len() == limit {
                    return Ok(Buckets { next: Some(format!("{}/{index}", site.name)), ..page });
                }
                page.buckets.push(self.bucket_row(&site, &state, &snapshot, &snapshot.buckets[index], index == 0));
            }
        }
        Ok(page)
    }

    pub fn origins(&self, query: &OriginQuery) -> Origins {
        let (now, search) = (self.services.clock.now(), query.search.trim().to_lowercase());
        let matching = self.sites.all().into_iter().filter(|site| has_in_name(site, &search));
        let mut ranked: Vec<_> = matching.map(|site| (rank(&site, query.sort, now), site)).collect();
        let total = ranked.len();
        keep_first(&mut ranked, query.offset.saturating_add(page_size(query.limit)), |a, b| {
            let order = b.0.total_cmp(&a.0).then_with(|| a.1.name.cmp(&b.1.name));
            if query.reverse { order.reverse() } else { order }
        });
        let row = |(_, site): &(f64, Arc<Site>)| {
            let state = site.lock();
            self.origin_row(site, &state, &state.origin.snapshot(now, &state.rule.pace))
        };
        Origins { origins: ranked.iter().skip(query.offset).map(row).collect(), total }
    }

    pub fn exits(&self) -> Exits {
        let now = self.services.clock.now();
        Exits { exits: self.setup.load().all_exits.members.iter().map(|exit| exit_row(exit, now)).collect() }
    }

    pub(super) fn origin_row(&self, site: &Site, state: &State, snapshot: &Snapshot) -> OriginRow {
        let summary = state.origin.summary(self.services.clock.now(), &state.rule.pace);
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
            origin: site.name.to_string(),
            phase: lead.map_or(Phase::Cruise, |view| view.phase).name().to_owned(),
            rate: snapshot.rate.map(Rate::get),
            knee: summary.knee.map(Rate::get),
            lower_bound: lead.is_some_and(|view| view.lower_bound),
            held_for: summary.held_for.as_secs_f64(),
            queued: state.waiting(),
            reason: lead.map(|view| reason(state, view)).unwrap_or_default(),
            set_by: lead.map_or("configuration", |view| view.set_by.name()).to_owned(),
            paused: snapshot.paused,
            unseen: state.history.unseen,
            last_used: self.services.clock.date(state.last_used),
            exits: exits().count(),
            exits_held: exits().filter(|view| !view.held_for.is_zero()).count(),
            buckets: shown
                .iter()
                .enumerate()
                .map(|(n, view)| self.bucket_row(site, state, snapshot, view, n == 0))
                .collect(),
        }
    }

    fn bucket_row(
        &self,
        site: &Site,
        state: &State,
        snapshot: &Snapshot,
        view: &BucketView,
        is_first: bool,
    ) -> BucketRow {
        BucketRow {
            origin: site.name.to_string(),
            exit: view.exit.and_then(|id| state.rule.exits.identity(id)).map_or("*", |name| name).to_owned(),
            phase: view.phase.name().to_owned(),
            rate: view.rate.map(Rate::get),
            knee: view.knee.map(Rate::get),
            lower_bound: view.lower_bound,
            held_for: view.held_for.as_secs_f64(),
            queued: if is_first { state.waiting() } else { 0 },
            reason: reason(state, view),
            set_by: view.set_by.name().to_owned(),
            measured_at: view.measured_at.map(|at| self.services.clock.date(at)),
            paused: snapshot.paused,
            unseen: state.history.unseen,
        }
    }
}

/// The bucket that speaks for its origin: the shared one, else one that is measuring, else one of middling rate.
pub(super) fn lead_bucket(snapshot: &Snapshot) -> Option<&BucketView> {
    let all = || snapshot.buckets.iter();
    all().find(|view| view.exit.is_none()).or_else(|| all().find(|view| view.phase != Phase::Cruise)).or_else(|| {
        let mut views: Vec<_> = all().collect();
        views.sort_by(|a, b| a.rate.partial_cmp(&b.rate).unwrap_or(Ordering::Equal));
        views.get(views.len() / 2).copied()
    })
}

pub(super) fn budget_rows(accounts: &Accounts, now: Moment) -> impl Iterator<Item = BudgetRow> {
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

fn reason(state: &State, view: &BucketView) -> String {
    let unseen = if state.history.unseen { "; unseen: its answers pass in a tunnel" } else { "" };
    format!("{}{unseen}", view.reason)
}

/// Hosts are in lower case already, but a group's name is as the user wrote it.
fn has_in_name(site: &Site, lower_case: &str) -> bool {
    site.name.contains(lower_case)
        || site.name.contains(char::is_uppercase) && site.name.to_lowercase().contains(lower_case)
}

fn rank(site: &Site, sort: Sort, now: Moment) -> f64 {
    let state = site.lock();
    let summary = || state.origin.summary(now, &state.rule.pace);
    match sort {
        Sort::Origin => 0.0,
        // In steps, so that busy origins do not trade places on every look.
        Sort::LastUsed => -((now.since(state.last_used).as_secs() / 60) as f64),
        Sort::Rate => summary().rate.map_or(f64::MAX, Rate::get),
        Sort::Knee => summary().knee.map_or(0.0, Rate::get),
        Sort::HeldFor => summary().held_for.as_secs_f64(),
        Sort::Queued => state.waiting() as f64,
    }
}

fn exit_row(exit: &Exit, now: Moment) -> ExitRow {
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

fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE)
}

/// Sorts only what is kept.
fn keep_first<T>(items: &mut Vec<T>, count: usize, order: impl Fn(&T, &T) -> Ordering) {
    if count < items.len() {
        items.select_nth_unstable_by(count, &order);
        items.truncate(count);
    }
    items.sort_unstable_by(order);
}
