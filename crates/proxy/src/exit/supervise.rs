//! Taking exits out of use and bringing them back.

use std::sync::Arc;
use std::time::Duration;

use super::{Condition, Exit};
use crate::proxy::Proxy;
use crate::refusal::spoken;

/// Timers stand still while a laptop sleeps, so a long wait is taken in steps.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

impl Proxy {
    pub(crate) fn exit_worked(&self, exit: &Exit) {
        if exit.is_troubled() && exit.change_health(|health| health.worked()) {
            self.services.journal.tell(None, Some(&exit.name), "the exit works again".to_owned());
            self.offer_exit(exit);
        }
    }

    pub(crate) fn exit_failed(self: &Arc<Self>, exit: &Arc<Exit>, why: &str) {
        let now = self.services.clock.now();
        let (was, bench) = exit.change_health(|health| (health.condition(), health.failed(now, why)));
        let Some(bench) = bench else { return };
        if was == Condition::Up {
            self.services.journal.warn(None, Some(&exit.name), format!("the exit is down: {why}"));
        }
        tracing::debug!(exit = &*exit.name, "trying the exit again in {}: {why}", spoken(bench));
        self.watch_exit(exit);
    }

    /// Charges the exit's budget for its traffic so far, and takes it out of use if that was the last of it.
    pub(crate) fn settle_exit(self: &Arc<Self>, exit: &Arc<Exit>) {
        if !exit.accounts.any() {
            return;
        }
        let now = self.services.clock.now();
        if let Some((line, bytes @ 1..)) = exit.accounts.bytes.as_ref().map(|line| (line, exit.usage.take_uncharged()))
        {
            line.spend(now, bytes);
            self.services.keeper.save_account(&line.account);
        }
        if let Some(spent) = exit.accounts.spent(now)
            && self.watch_exit(exit)
        {
            self.services.journal.warn(None, Some(&exit.name), spent.refusal(now).to_string());
        }
    }

    pub(crate) fn watch_spent_exits(self: &Arc<Self>) {
        let now = self.services.clock.now();
        let setup = self.setup.load();
        for exit in setup.all_exits.members.iter().filter(|exit| exit.accounts.spent(now).is_some()) {
            self.watch_exit(exit);
        }
    }

    /// Tells every origin that may use the exit whether it can be used now.
    pub(crate) fn offer_exit(&self, exit: &Exit) {
        let now = self.services.clock.now();
        self.setup.load().rosters.iter().for_each(|roster| roster.refresh(exit.id, now));
        self.services.exits_changed.notify_waiters();
    }

    /// Withdraws the exit, and offers it again when its time is up. `false` if that was already in hand.
    pub(crate) fn watch_exit(self: &Arc<Self>, exit: &Arc<Exit>) -> bool {
        self.offer_exit(exit);
        if !exit.claim_watch() {
            return false;
        }
        let (proxy, exit) = (self.clone(), exit.clone());
        self.services.runtime.spawn(async move {
            let clock = proxy.services.clock;
            while let Some(until) = exit.keep_watch(clock.now()) {
                clock.sleep_until(until.min(clock.now() + LONGEST_SLEEP)).await;
            }
            proxy.offer_exit(&exit);
        });
        true
    }
}
