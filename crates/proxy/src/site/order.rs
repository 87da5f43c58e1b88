//! Changes to a site that come from outside its traffic. In a fleet they go to its leader.

use std::sync::Arc;
use std::time::Duration;

use pace::{ExitId, Moment, Plan, ProbeRefused};
use serde::{Deserialize, Serialize};

use super::role::Role;
use super::{History, Site, State};
use crate::fleet::Message;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Pause,
    Resume,
    Forget { also_holds: bool },
    Feedback { exit: Option<ExitId>, retry_after: Option<Duration> },
    StartProbe(Plan),
    StopProbe,
    AbandonProbe,
}

impl Site {
    /// Only the start of a probe can be refused.
    pub async fn order(self: &Arc<Self>, order: Order) -> Result<(), ProbeRefused> {
        self.has_the_say().await;
        self.step(|state, now| self.carry_out(state, now, order))?;
        self.changed.notify_waiters();
        self.save();
        Ok(())
    }

    pub(super) fn carry_out(&self, state: &mut State, now: Moment, order: Order) -> Result<(), ProbeRefused> {
        let (origin, rules) = (&mut state.origin, &state.rule.pace);
        match order {
            Order::Pause => origin.pause(now),
            Order::Resume => origin.resume(now),
            Order::Forget { also_holds } => {
                origin.forget(now, rules, also_holds);
                state.memory = signal::Memory::default();
                state.history = History { told: state.history.told, ..History::default() };
            }
            Order::Feedback { exit, retry_after } => origin.feedback(now, rules, exit, retry_after),
            Order::StartProbe(ref plan) => origin.start_probe(now, rules, plan.clone())?,
            Order::StopProbe => origin.stop_probe(now, rules),
            Order::AbandonProbe => origin.abandon_probe(now, rules),
        }
        let Some((fleet, post)) = self.services.fleet.as_ref().zip(state.post.as_mut()) else { return Ok(()) };
        match (&mut post.role, order) {
            (Role::Following(follow), order) => follow.say(fleet, &self.name, Message::Order(order)),
            // The holds that feedback leads to reach the leader by themselves.
            (Role::Apart | Role::Unsettled { .. }, order @ (Order::Pause | Order::Resume | Order::Forget { .. })) => {
                post.keep_for_leader(order);
            }
            _ => {}
        }
        Ok(())
    }
}
