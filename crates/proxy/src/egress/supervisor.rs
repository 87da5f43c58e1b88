//! Taking exits out of use and bringing them back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::exit::{Exit, SiteId};
use super::health::{Health, Penalty};
use super::table::ExitTable;
use crate::base::local_reply::spoken;
use crate::services::Services;

pub struct Supervisor {
    /// Each set of exits that some rule uses.
    tables: ArcSwap<Vec<Arc<ExitTable>>>,
    services: Arc<Services>,
    /// How many exits have failed without ever having worked, since the last reload.
    found_dead: AtomicUsize,
    is_wakeup_due: AtomicBool,
}

impl Supervisor {
    pub fn new(services: Arc<Services>) -> Self {
        Self { tables: ArcSwap::default(), services, found_dead: 0.into(), is_wakeup_due: false.into() }
    }

    /// Call at the start and after each reload.
    pub fn supervise(self: &Arc<Self>, tables: Vec<Arc<ExitTable>>, all: &ExitTable) {
        self.tables.store(Arc::new(tables));
        self.found_dead.store(0, Relaxed);
        let now = self.services.clock.now();
        // An exit's health may have changed since the tables were made.
        for table in self.tables.load().iter() {
            table.refresh_all(now);
        }
        for exit in all.members.iter().filter(|exit| exit.accounts.exhausted(now).is_some()) {
            self.withdraw(exit);
        }
    }

    /// A request got through the exit.
    pub fn on_success(self: &Arc<Self>, exit: &Exit) {
        if exit.is_working() {
            return;
        }
        if exit.change_health(Health::worked) {
            self.services.notices.tell(None, Some(&exit.name), "the exit works again".to_owned());
        }
        self.announce(exit);
    }

    pub fn on_check_passed(self: &Arc<Self>, exit: &Exit) {
        let now = self.services.clock.now();
        exit.change_health(|health| health.passed_check(now));
        self.announce(exit);
    }

    /// The exit did not reach a site, and it is not known whose fault that is.
    pub fn on_miss(self: &Arc<Self>, exit: &Exit, site: SiteId) {
        exit.note_missed(site);
        self.on_doubt(exit);
    }

    /// The site that the exit missed is down.
    pub fn on_site_at_fault(self: &Arc<Self>, exit: &Exit) {
        if !exit.is_working() {
            exit.change_health(Health::forget_miss);
            self.announce(exit);
        }
    }

    /// Takes an exit that has yet to work out of use, until a check has shown more.
    pub fn on_doubt(self: &Arc<Self>, exit: &Exit) {
        if !exit.is_working() {
            exit.change_health(Health::missed);
            self.announce(exit);
        }
    }

    pub fn on_failure(self: &Arc<Self>, exit: &Arc<Exit>, why: &str, penalty: Penalty) {
        let now = self.services.clock.now();
        let (is_news, has_worked, rest) =
            exit.change_health(|health| (health.is_unblemished(), health.has_worked, health.failed(now, why, penalty)));
        let Some(rest) = rest else { return };
        if is_news {
            self.warn_of_failure(exit, why, has_worked);
        }
        tracing::debug!(exit = &*exit.name, "trying the exit again in {}: {why}", spoken(rest));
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

    fn warn_of_failure(&self, exit: &Exit, why: &str, has_worked: bool) {
        let notices = &self.services.notices;
        let earlier = if has_worked { 0 } else { self.found_dead.fetch_add(1, Relaxed) };
        if earlier < MAX_WARNINGS {
            notices.warn(None, Some(&exit.name), format!("the exit is down: {why}"));
        } else if earlier == MAX_WARNINGS {
            notices.warn(None, None, "More exits that have never worked are down; `curtsy exits` lists them.".into());
        }
    }

    /// Tells every origin that may use the exit whether it can be used now.
    fn announce(self: &Arc<Self>, exit: &Exit) {
        let now = self.services.clock.now();
        let mut has_offer_changed = false;
        for table in self.tables.load().iter() {
            has_offer_changed |= table.refresh(exit.id, now);
        }
        if has_offer_changed {
            self.services.exits_changed.notify_waiters();
        } else if !self.is_wakeup_due.swap(true, Relaxed) {
            // Only requests that name the exit care, and a long list has many such changes a second.
            let supervisor = self.clone();
            self.services.runtime.spawn(async move {
                tokio::time::sleep(WAKEUP_DELAY).await;
                supervisor.is_wakeup_due.store(false, Relaxed);
                supervisor.services.exits_changed.notify_waiters();
            });
        }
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
const WAKEUP_DELAY: Duration = Duration::from_millis(500);
/// Of exits that have never worked. A cheap list has thousands.
const MAX_WARNINGS: usize = 10;
