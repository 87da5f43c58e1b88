//! What stops a request, asked in the order in which a request meets it. Reports, the log and heartbeats all ask here.

use std::sync::Arc;

use arc_swap::ArcSwap;
use pace::{Cause, Constraint, ExitId, RequestInfo, Server, Source};

use super::handle::OriginView;
use super::waiters::{Group, Waiters};
use crate::base::wait_cause::{ByCause, WaitCause};
use crate::budget::{Accounts, Exhausted, Ledger};
use crate::egress::Condition;
use crate::setup::Setup;

pub enum Blocker {
    /// The proxy's, the origin's, or that of an exit with no other to take its place.
    Budget(Exhausted),
    /// That exit is out of use, or for `None` every one.
    Exit(Option<ExitId>),
    /// The origin's controller, or its server's.
    Controller(Constraint),
    Outage,
    /// Nothing would stop it from leaving, but it waits for something of its own.
    Own(WaitCause),
}

/// The budgets that an origin's requests draw on, as they are configured now.
#[derive(Clone)]
pub struct Budgets {
    pub setup: Arc<ArcSwap<Setup>>,
    pub ledger: Arc<Ledger>,
}

impl Budgets {
    pub fn of_origin(&self, view: &OriginView<'_>) -> Accounts {
        self.ledger.accounts("origin", view.name, view.rule.policy.budget)
    }

    fn exhausted(&self, view: &OriginView<'_>) -> Option<Exhausted> {
        let spent = self.setup.load().accounts.exhausted(view.now).or_else(|| self.of_origin(view).exhausted(view.now));
        spent.filter(|_| !view.rule.policy.pace.observe)
    }
}

impl Blocker {
    /// What would stop this request if it were first in line.
    pub fn of_request(view: &OriginView<'_>, budgets: &Budgets, request: &RequestInfo) -> Option<Self> {
        if let Some(budget) = budgets.exhausted(view) {
            return Some(Self::Budget(budget));
        }
        Self::of_exit(view, request.exit).or_else(|| constraint(view, request).map(Self::Controller))
    }

    /// Why that exit is out of use, or for `None` every one.
    pub fn of_exit(view: &OriginView<'_>, id: Option<ExitId>) -> Option<Self> {
        let exits = &view.rule.exits;
        if exits.works(id, view.now) {
            return None;
        }
        let spent = exits.behind(id).filter(|exit| exit.condition(view.now) == Condition::BudgetSpent);
        let soonest = spent.filter_map(|exit| exit.accounts.exhausted(view.now)).min_by_key(|budget| budget.until);
        Some(soonest.map_or(Self::Exit(id), Self::Budget))
    }

    /// What most of the waiting requests wait for. With none waiting, what would keep every request from the site.
    pub fn of_origin(view: &OriginView<'_>, budgets: &Budgets) -> Option<Self> {
        if let Some(group) = view.waiters.and_then(|waiters| waiters.groups().max_by_key(|group| group.count)) {
            return Some(Self::of_group(view, budgets, &group));
        }
        match Self::of_request(view, budgets, &RequestInfo::default()) {
            Some(Self::Controller(_)) | None if is_unreachable(view, None) => Some(Self::Outage),
            // Requests may wait on other instances of a fleet.
            Some(Self::Controller(_)) if view.waiting() == 0 => None,
            blocker => blocker,
        }
    }

    /// The same, and with none waiting also a hold or a pause.
    pub fn in_force(view: &OriginView<'_>, budgets: &Budgets) -> Option<Self> {
        Self::of_origin(view, budgets).or_else(|| {
            let blocker = Self::of_request(view, budgets, &RequestInfo::default())?;
            matches!(blocker.cause(), WaitCause::Hold | WaitCause::Paused).then_some(blocker)
        })
    }

    /// The path or the route whose limit it is, if other requests may pass.
    pub fn source(&self) -> Option<Source> {
        if let Self::Controller(constraint) = self { constraint.source } else { None }
    }

    fn of_group(view: &OriginView<'_>, budgets: &Budgets, group: &Group<'_>) -> Self {
        let blocker = Self::of_request(view, budgets, group.oldest);
        let is_in_queue = group.awaits == WaitCause::Pace;
        match blocker.map(|blocker| (blocker.cause(), blocker)) {
            Some((WaitCause::Budget | WaitCause::Exit | WaitCause::Paused, blocker)) => blocker,
            _ if is_unreachable(view, group.oldest.exit) => Self::Outage,
            // A hold also stops the robots.txt or the control that a request outside the queue waits for.
            Some((cause, blocker)) if is_in_queue || cause == WaitCause::Hold => blocker,
            None if is_in_queue && !view.replica.has_role() => Self::Own(WaitCause::Storage),
            _ => Self::Own(group.awaits),
        }
    }

    /// Its cause, if that leaves no rate at all. A pause and a hold are shown by themselves.
    pub fn standstill(&self) -> Option<WaitCause> {
        Some(self.cause()).filter(|cause| matches!(cause, WaitCause::Budget | WaitCause::Exit | WaitCause::Outage))
    }

    /// Whether no request leaves until somebody acts, or the site is back.
    pub fn stops_all(&self) -> bool {
        self.standstill().is_some() || self.cause() == WaitCause::Paused
    }

    pub fn cause(&self) -> WaitCause {
        match self {
            Self::Budget(_) => WaitCause::Budget,
            Self::Exit(_) => WaitCause::Exit,
            Self::Outage => WaitCause::Outage,
            Self::Own(cause) => *cause,
            Self::Controller(constraint) => match constraint.wait.cause {
                Cause::Pace => WaitCause::Pace,
                Cause::Hold => WaitCause::Hold,
                Cause::Quota => WaitCause::Quota,
                Cause::Concurrency => WaitCause::Concurrency,
                Cause::Paused => WaitCause::Paused,
                Cause::NoExit => WaitCause::Exit,
            },
        }
    }
}

/// How many of this instance's requests wait for each cause.
pub fn waiting_by_cause(view: &OriginView<'_>, budgets: &Budgets) -> ByCause<usize> {
    let mut counts = ByCause::default();
    for group in view.waiters.into_iter().flat_map(Waiters::groups) {
        *counts.of(Blocker::of_group(view, budgets, &group).cause()) += group.count;
    }
    counts
}

/// Whether the controller of the origin or of its server takes the site to be down.
pub fn is_down(view: &OriginView<'_>, exit: Option<ExitId>) -> bool {
    view.replica.pacing().is_down(exit) || view.server.is_some_and(|server| server.view(|view| is_down(view, exit)))
}

/// A controller sees no outage in a site that has never answered, or that has no address or no valid certificate.
fn is_unreachable(view: &OriginView<'_>, exit: Option<ExitId>) -> bool {
    view.history.lasting_failure().is_some() || is_down(view, exit)
}

/// Of the origin's and its server's, the one that says more: a pause, then a hold or a quota, then the longer.
pub(super) fn constraint(view: &OriginView<'_>, request: &RequestInfo) -> Option<Constraint> {
    let own = view.replica.constraint(view.now, request);
    let servers = view.server.and_then(|server| server.view(|view| constraint(view, &Server::request(request))));
    own.into_iter().chain(servers).max_by_key(|Constraint { wait, .. }| {
        (wait.cause == Cause::Paused, !matches!(wait.cause, Cause::Pace | Cause::Concurrency), wait.until)
    })
}
