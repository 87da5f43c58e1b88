//! Taking exits out of use and bringing them back.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::exit::Exit;
use super::health::{Condition, Health};
use super::table::ExitTable;
use crate::base::local_reply::spoken;
use crate::services::Services;

pub struct Supervisor {
    /// Each set of exits that some rule uses.
    tables: ArcSwap<Vec<Arc<ExitTable>>>,
    services: Arc<Services>,
}

impl Supervisor {
    pub fn new(services: Arc<Services>) -> Self {
        Self { tables: ArcSwap::default(), services }
    }

    /// Call at the start and after each reload.
    pub fn supervise(self: &Arc<Self>, tables: Vec<Arc<ExitTable>>, all: &ExitTable) {
        self.tables.store(Arc::new(tables));
        let now = self.services.clock.now();
        for exit in all.members.iter().filter(|exit| exit.accounts.exhausted(now).is_some()) {
            self.withdraw(exit);
        }
    }

    pub fn on_success(&self, exit: &Exit) {
        if !exit.is_healthy() && exit.change_health(|health| health.worked()) {
            self.services.notices.tell(None, Some(&exit.name), "the exit works again".to_owned());
            self.announce(exit);
        }
    }

    pub fn on_failure(self: &Arc<Self>, exit: &Arc<Exit>, why: &str) {
        let now = self.services.clock.now();
        let (before, backoff) = exit.change_health(|health| (health.condition(), health.failed(now, why)));
        let Some(backoff) = backoff else { return };
        if before == Condition::Up {
            self.services.notices.warn(None, Some(&exit.name), format!("the exit is down: {why}"));
        }
        tracing::debug!(exit = &*exit.name, "trying the exit again in {}: {why}", spoken(backoff));
        self.withdraw(exit);
    }

    pub fn set_disabled(self: &Arc<Self>, exit: &Arc<Exit>, disabled: bool) {
        exit.change_health(|health| *health = Health::disabled(disabled));
        self.withdraw(exit);
        let text = if disabled { "the exit is disabled" } else { "the exit is enabled" };
        self.services.notices.tell(None, Some(&exit.name), text.to_owned());
    }

    /// Charges the exit's budget for its traffic so far, and takes it out of use if that was the last of it.
    pub fn charge_traffic(self: &Arc<Self>, exit: &Arc<Exit>) {
        if !exit.accounts.any() {
            return;
        }
        let now = self.services.clock.now();
        if let Some(line) = &exit.accounts.bytes
            && let bytes @ 1.. = exit.usage.take_uncharged()
        {
            line.spend(now, bytes);
        }
        if let Some(budget) = exit.accounts.exhausted(now)
            && self.withdraw(exit)
        {
            self.services.notices.warn(None, Some(&exit.name), budget.reply(now).to_string());
        }
    }

    /// Tells every origin that may use the exit whether it can be used now.
    pub fn announce(&self, exit: &Exit) {
        let now = self.services.clock.now();
        for table in self.tables.load().iter() {
            table.refresh(exit.id, now);
        }
        self.services.exits_changed.notify_waiters();
    }

    /// Takes the exit out of use for as long as it is unusable. `false` if it already was.
    fn withdraw(self: &Arc<Self>, exit: &Arc<Exit>) -> bool {
        self.announce(exit);
        if !exit.claim_watch() {
            return false;
        }
        let (supervisor, exit) = (self.clone(), exit.clone());
        self.services.runtime.spawn(async move {
            let _watch = supervisor.services.watchdog.watch("brings exits back");
            let clock = supervisor.services.clock;
            while let Some(until) = exit.keep_watch(clock.now()) {
                clock.sleep_until(until.min(clock.now() + MAX_SLEEP)).await;
            }
            supervisor.announce(&exit);
        });
        true
    }
}

/// Timers stand still while a laptop sleeps, so a long wait is taken in steps.
const MAX_SLEEP: Duration = Duration::from_secs(600);
