//! Waiting until a request may be written.

use std::sync::Arc;
use std::time::Duration;

use pace::{Kind, Moment};

use super::Journey;
use super::route::Route;
use crate::ending::Ending;
use crate::exit::{Condition, Exit};
use crate::refusal::Refusal;
use crate::site::{Permit, Stop};

/// A turn, and the exit that it is for.
pub struct Turn {
    pub permit: Permit,
    pub exit: Arc<Exit>,
}

/// A reload or an operator can end a wait for a budget or an exit early.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Journey {
    pub fn waited(&self) -> Duration {
        self.waited + self.waiting_since.map_or(Duration::ZERO, |since| self.now().since(since))
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_since.is_some()
    }

    pub fn start_waiting(&mut self) {
        self.waiting_since = self.waiting_since.or_else(|| Some(self.now()));
    }

    /// Waits for budget, for an exit and for the gate.
    pub async fn turn(&mut self) -> Result<Turn, Refusal> {
        self.start_waiting();
        let turn = self.wait_for_turn().await;
        (self.waited, self.waiting_since) = (self.waited(), None);
        turn
    }

    /// The last step before a request is written. `false` if it has to wait for another turn after all.
    pub async fn depart(&mut self, turn: &mut Turn) -> bool {
        if !turn.permit.depart().await {
            return false;
        }
        if self.want.kind == Kind::Probe && !self.site.lock().origin.probing() {
            // Its staircase has ended, and its feed is about to notice and drop it.
            tokio::time::sleep(LOOK_AGAIN).await;
            return false;
        }
        let holders = [&self.setup.accounts, &self.accounts, &turn.exit.accounts];
        if holders.iter().any(|holder| holder.any()) {
            let has_room = Box::pin(self.proxy.charge_request(holders)).await;
            self.proxy.settle_exit(&turn.exit);
            if !has_room && !self.is_observing() {
                return false;
            }
        }
        turn.exit.usage.count_request();
        self.departures += 1;
        true
    }

    async fn wait_for_turn(&mut self) -> Result<Turn, Refusal> {
        loop {
            let now = self.now();
            let spent = self.setup.accounts.spent(now).or_else(|| self.accounts.spent(now));
            match (spent.filter(|_| !self.is_observing()), self.route(now)?) {
                (Some(spent), _) => {
                    Box::pin(self.linger(spent.until, self.patience.deadline, spent.refusal(now))).await?
                }
                (None, Route { is_open: false, only }) => Box::pin(self.wait_for_an_exit(only)).await?,
                (None, Route { is_open: true, only }) => {
                    if let Some(turn) = self.wait_at_the_gate(only).await? {
                        return Ok(turn);
                    }
                }
            }
        }
    }

    /// `None` if the exit went out of use meanwhile.
    async fn wait_at_the_gate(&mut self, only: Option<Arc<Exit>>) -> Result<Option<Turn>, Refusal> {
        self.want.exit = only.as_ref().map(|exit| exit.id);
        let admitted = self.site.admit(&self.want, self.patience).await;
        self.catch_up_with_reloads();
        let permit = match admitted {
            Ok(permit) => permit,
            Err(Stop::Stranded) => return Ok(None),
            Err(Stop::Refused(refusal)) if refusal.ending == Ending::WaitExceeded && !self.has_a_working_exit() => {
                return Err(self.no_exit(&self.rule.exits.members));
            }
            Err(Stop::Refused(refusal)) => return Err(refusal),
        };
        let (exits, now) = (&self.rule.exits, self.now());
        let exit = match &only {
            Some(only) => exits.named(&only.name).filter(|exit| exit.unusable_until(now).is_none()),
            None => exits.pick(permit.exit(), now),
        };
        let Some(exit) = exit.filter(|exit| exit.id == permit.exit()) else {
            exits.refresh(permit.exit(), now);
            return Ok(None);
        };
        Ok(Some(Turn { permit, exit: exit.clone() }))
    }

    async fn wait_for_an_exit(&mut self, only: Option<Arc<Exit>>) -> Result<(), Refusal> {
        let (exits, now) = (self.rule.exits.clone(), self.now());
        let candidates = if only.is_some() { only.as_slice() } else { &exits.members };
        let back_at = candidates.iter().map(|exit| exit.unusable_until(now).unwrap_or(now)).min().unwrap_or(now);
        let spent = candidates.iter().filter(|exit| exit.condition(now) == Condition::BudgetSpent);
        let (give_up, refusal) = match spent.filter_map(|exit| exit.accounts.spent(now)).min_by_key(|spent| spent.until)
        {
            Some(spent) => (self.patience.deadline, spent.refusal(now)),
            None => (self.gives_up_on_exits_at(), self.no_exit(candidates)),
        };
        self.linger(back_at, give_up, refusal).await
    }

    /// Waits a little for something outside the gate that should end at `until`.
    async fn linger(&mut self, until: Moment, give_up: Moment, refusal: Refusal) -> Result<(), Refusal> {
        let (now, services) = (self.now(), &self.proxy.services);
        if now >= give_up || self.patience.strict && until > self.patience.deadline {
            return Err(refusal);
        }
        if services.is_stopping() {
            return Err(Refusal::shutting_down());
        }
        services.clock.sleep_until(until.min(give_up).min(now + LOOK_AGAIN)).await;
        self.catch_up_with_reloads();
        Ok(())
    }
}
