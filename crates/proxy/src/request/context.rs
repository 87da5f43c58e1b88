//! What is known about one request while it is on its way.

use std::sync::Arc;
use std::time::Duration;

use pace::{Moment, RequestInfo, RequestKind};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::failover::ExitFailures;
use super::forwarder::Forwarder;
use super::heartbeat::Heartbeat;
use super::retry::Limits;
use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::run_counts::RunCounts;
use crate::base::target::Target;
use crate::base::wait_cause::WaitCause;
use crate::budget::{Accounts, Payers};
use crate::egress::{Dialer, Exit};
use crate::origin::{Deadline, OriginHandle, Waiting};
use crate::services::Services;
use crate::setup::{Rule, Setup};

pub struct RequestContext {
    pub forwarder: Arc<Forwarder>,
    pub setup: Arc<Setup>,
    pub rule: Arc<Rule>,
    pub origin: Arc<OriginHandle>,
    pub target: Arc<Target>,
    pub directives: Directives,
    /// What the origin needs to know to pace it.
    pub info: RequestInfo,
    pub deadline: Deadline,
    /// The origin's budgets.
    pub accounts: Accounts,
    /// Attempts that the site answered or failed to answer.
    pub attempts: u32,
    /// Requests written, answered or not.
    pub departures: u32,
    /// The exit of the last attempt.
    pub exit: Option<Arc<Exit>>,
    /// `None` if no client waits for it, or its client is to be sent nothing meanwhile.
    pub heartbeat: Option<Heartbeat>,
    /// A request that the site refused stays on its exit.
    pub(super) pinned_exit: Option<Arc<Exit>>,
    pub(super) exit_failures: Option<Box<ExitFailures>>,
    waited: Duration,
    waiting_since: Option<Moment>,
    /// Under a lock, since the wait itself borrows the context.
    waiting: Mutex<Option<Box<Waiting>>>,
}

impl RequestContext {
    pub async fn begin(
        forwarder: &Arc<Forwarder>,
        target: Arc<Target>,
        directives: Directives,
        kind: RequestKind,
    ) -> Result<Self, LocalReply> {
        let setup = forwarder.setup.load_full();
        setup.network.guard.check_target(&target)?;
        let (name, rule) = setup.lookup(&target);
        let Ok(origin) = forwarder.origins.get(name, rule).await else {
            let sentence = format!("curtsy cannot read its database to see if {name} is on hold; check its log.");
            return Err(LocalReply::new(RequestOutcome::WaitExceeded, sentence).retry_after(RETRY_WHEN_DISK_FAILS));
        };
        let rule = rule.clone();
        let (now, needs_prober) = origin.begin_request(&rule, &target, kind);
        if needs_prober {
            let _ = forwarder.needs_prober.send(origin.clone());
        }
        let max_wait = directives.max_wait.unwrap_or(Duration::MAX).min(rule.policy.max_wait);
        Ok(Self {
            info: RequestInfo { kind, client: directives.client as u32, ..RequestInfo::default() },
            deadline: Deadline { at: now + max_wait, is_strict: directives.max_wait.is_some() },
            accounts: forwarder.ledger.accounts("origin", &origin.name, rule.policy.budget),
            forwarder: forwarder.clone(),
            setup,
            rule,
            origin,
            target,
            directives,
            attempts: 0,
            departures: 0,
            exit: None,
            heartbeat: None,
            pinned_exit: None,
            exit_failures: None,
            waited: Duration::ZERO,
            waiting_since: None,
            waiting: Mutex::default(),
        })
    }

    pub fn services(&self) -> &Services {
        &self.forwarder.services
    }

    pub fn now(&self) -> Moment {
        self.services().clock.now()
    }

    pub(super) fn count_for_run(&self, change: impl Fn(&mut RunCounts)) {
        if let Some(run) = &self.directives.run {
            run.count(&self.origin.name, change);
        }
    }

    pub fn is_observing(&self) -> bool {
        self.rule.policy.pace.observe
    }

    pub fn is_for_a_client(&self) -> bool {
        matches!(self.info.kind, RequestKind::First | RequestKind::Retry)
    }

    pub fn waited(&self) -> Duration {
        self.waited + self.waiting_since.map_or(Duration::ZERO, |since| self.now().since(since))
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_since.is_some()
    }

    pub fn start_waiting(&mut self) {
        if self.waiting_since.is_none() {
            self.waiting_since = Some(self.now());
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        self.waited = self.waited();
        self.waiting_since = None;
        self.stop_counting_as_waiting();
    }

    /// Shows a client's request in the reports, until it stops waiting or ends.
    pub(super) fn count_as_waiting(&self, awaits: WaitCause) {
        if !self.is_for_a_client() {
            return;
        }
        let mut waiting = self.waiting.lock();
        if !waiting.as_ref().is_some_and(|current| current.is_for(&self.origin, awaits)) {
            *waiting = None;
            let run = self.directives.run.clone();
            *waiting = Some(Box::new(Waiting::begin(&self.origin, &self.forwarder.budgets, self.info, awaits, run)));
        }
    }

    pub fn stop_counting_as_waiting(&mut self) {
        *self.waiting.get_mut() = None;
    }

    pub(super) fn payers<'a>(&'a self, exit: &'a Exit) -> Payers<'a> {
        [&self.setup.accounts, &self.accounts, &exit.accounts]
    }

    pub(super) fn dialer<'a>(&'a self, exit: &'a Exit) -> Dialer<'a> {
        dialer(&self.setup, &self.rule, &self.target, exit)
    }

    pub(super) fn retry_limits(&self) -> Limits {
        let retries = (self.is_for_a_client() && !self.is_observing()).then_some(self.rule.policy.retries);
        Limits { retries, now: self.now(), deadline: self.deadline.at }
    }

    /// Moves to the current setup. Returns the origin that it has left, if a reload has given its site another name.
    pub(super) async fn follow_reloads(&mut self) -> Option<Arc<OriginHandle>> {
        if Arc::ptr_eq(&self.forwarder.setup.load(), &self.setup) {
            return None;
        }
        let setup = self.forwarder.setup.load_full();
        let (name, rule) = setup.lookup(&self.target);
        let origin = Box::pin(self.forwarder.origins.get(name, rule)).await.ok()?;
        origin.set_rule(rule);
        self.accounts = self.forwarder.ledger.accounts("origin", &origin.name, rule.policy.budget);
        self.rule = rule.clone();
        self.setup = setup;
        let before = std::mem::replace(&mut self.origin, origin);
        (before.name != self.origin.name).then_some(before)
    }

    /// Passes a hold on if a reload renames the origin, and waits for a long one to be saved.
    /// Call after reporting a reply that may have begun a hold, and before the client hears of it.
    pub(super) async fn secure_hold(&mut self) {
        // A reload that is under way may have looked at the origin before the report.
        self.forwarder.regrouper.until_named(&self.target, &self.origin.name).await;
        if let Some(before) = self.follow_reloads().await {
            self.forwarder.regrouper.pass_on(&before, &self.origin);
        }
        if self.origin.view(|view| view.replica.pacing().waits_until().since(view.now)) >= HOLD_WORTH_SAVING {
            self.origin.save_and_wait().await;
        }
    }
}

pub(super) fn dialer<'a>(setup: &'a Setup, rule: &Rule, target: &'a Target, exit: &'a Exit) -> Dialer<'a> {
    let deadline = Instant::now() + rule.policy.timeouts.connect;
    Dialer { network: &setup.network, exit, target, deadline, dialled: Default::default() }
}

pub(super) const RETRY_WHEN_DISK_FAILS: Duration = Duration::from_secs(5);
/// A shorter hold is mostly over before a crash and a restart are.
const HOLD_WORTH_SAVING: Duration = Duration::from_secs(5);
