//! What operators, reloads, probes, servers and the fleet tell an origin.

use std::sync::Arc;
use std::time::Duration;

use fleet::{InstanceId, Order, Publication};
use pace::{EventKind, Imported, Measurements, Moment, ProbeRefused, Role, Uptake};
use schema::Pacing;
use signal::ImportedVerdict;
use tokio::sync::Notify;

use super::{FleetContext, FleetReplica, OriginHandle, OriginView};
use crate::base::clock;
use crate::base::local_reply::spoken;
use crate::origin::history::Entry;
use crate::setup::Rule;

impl OriginHandle {
    /// Returns once the order is on disk and, if Redis is there, in Redis. Only the start of a probe can be refused.
    pub async fn order(self: &Arc<Self>, order: Order) -> Result<(), ProbeRefused> {
        // The order must apply to the fleet's latest state, so that what it is answered with is true.
        self.until_role_is_known().await;
        let sequence = self.step(|replica, _, cx| replica.order(&order, cx).map(|()| replica.last_pending()))?;
        self.changed.notify_waiters();
        let is_apart = || self.services.fleet.as_ref().is_none_or(|fleet| !fleet.is_shared());
        let confirmed = self.until(|view| view.replica.is_confirmed(sequence) || is_apart());
        // An order that is not confirmed in time stays pending.
        let _ = tokio::time::timeout(CONFIRMED_WITHIN, confirmed).await;
        self.save();
        self.services.store.flush().await;
        Ok(())
    }

    /// Returns what became of the measurements, and of each verdict. Only the measurements go on to a fleet.
    pub fn import(self: &Arc<Self>, offered: &Measurements, verdicts: &[ImportedVerdict]) -> (Imported, Vec<Uptake>) {
        self.step(|replica, details, cx| {
            // An order returns nothing, so its effect is read from a copy.
            let imported = replica.pacing().clone().import(cx.now, replica.rules(), offered);
            if imported.changes_anything() {
                let _ = replica.order(&Order::Import(Box::new(offered.clone())), cx);
            }
            (imported, verdicts.iter().map(|verdict| details.pages.import(verdict, clock::wall()).into()).collect())
        })
    }

    /// Waits for a role in the fleet. Returns whether this instance decides when the origin is probed.
    pub async fn until_role_is_known(self: &Arc<Self>) -> bool {
        loop {
            let changed = self.changed.notified();
            let is_in_charge = self.step(|replica, _, _| {
                replica.want_role();
                replica.has_role().then(|| replica.is_in_charge())
            });
            match is_in_charge {
                Some(is_in_charge) => return is_in_charge,
                None => changed.await,
            }
        }
    }

    /// Moves to a rule from a later reload.
    pub fn set_rule(self: &Arc<Self>, rule: &Arc<Rule>) {
        self.step(|replica, details, cx| {
            if rule.generation > details.rule.generation {
                details.rule = rule.clone();
                details.wake_prober();
                replica.set_rules(details.pace_rules(), cx);
            }
        });
    }

    /// Sends every waiting request back to look up its origin again.
    pub fn dismiss_waiters(self: &Arc<Self>) {
        self.step(|replica, _, cx| replica.cancel_all(cx));
    }

    /// Takes over the holds and cuts that the same site has under the name `from`, and sets the pause if one is given.
    pub(in crate::origin) fn inherit(self: &Arc<Self>, from: &str, donor: Option<&Pacing>, is_paused: Option<bool>) {
        self.step(|replica, details, cx| {
            let mut carried = Vec::new();
            if let Some(stored) = donor {
                let donor = pace::Origin::restore(stored, cx.now, replica.rules(), self.services.store.folder_clock());
                let wait = donor.waits_until().since(cx.now);
                if !wait.is_zero() {
                    carried.push(format!("a wait of up to {}", spoken(wait)));
                }
                if donor.has_met_pushback() {
                    carried.push("a rate that pushback had lowered".to_owned());
                }
                replica.inherit(&donor, cx);
            }
            match is_paused {
                Some(true) => {
                    carried.push("a pause".to_owned());
                    let _ = replica.order(&Order::Pause, cx);
                }
                Some(false) if replica.pacing().is_paused() => drop(replica.order(&Order::Resume, cx)),
                Some(false) | None => {}
            }
            if !carried.is_empty() {
                let text = format!("the groups have changed; carried over from {from}: {}", carried.join(", and "));
                let entry = Entry::carried_over(cx.now, text, &replica.pacing().summary(cx.now, replica.rules()));
                details.add_entry(entry, &self.name, &self.services);
            }
        });
        self.changed.notify_waiters();
    }

    /// Notes that the change of groups at `moment` has been taken in. `false` if it already had.
    pub(in crate::origin) fn mark_regrouped(&self, moment: Moment) -> bool {
        self.with_details(|details| {
            let is_new = moment > details.regrouped_at;
            details.regrouped_at = details.regrouped_at.max(moment);
            is_new
        })
    }

    /// Makes the caller the origin's prober, if it should have one and has none. The result says when to look again.
    pub fn claim_prober(&self) -> Option<Arc<Notify>> {
        self.with_details(|details| {
            let is_wanted = details.rule.policy.probe_url.is_some() && details.prober.is_none();
            is_wanted.then(|| details.prober.insert(Arc::default()).clone())
        })
    }

    pub fn has_prober(&self, wake: &Arc<Notify>) -> bool {
        self.with_details(|details| details.prober.as_ref().is_some_and(|prober| Arc::ptr_eq(prober, wake)))
    }

    pub fn release_prober(&self) {
        self.with_details(|details| details.prober = None);
    }

    pub fn start_due_probe(self: &Arc<Self>) {
        self.step(|replica, _, cx| replica.start_due_probe(cx));
    }

    /// Gives the replica an input from Redis or from another instance.
    pub fn fleet_input<T>(self: &Arc<Self>, input: impl FnOnce(&mut FleetReplica, &mut FleetContext) -> T) -> T {
        self.step(|replica, _, cx| input(replica, cx))
    }

    /// `None` unless this instance leads the origin.
    pub fn publication(self: &Arc<Self>, me: InstanceId) -> Option<Publication> {
        self.step(|replica, details, cx| replica.publication(me, || details.history.story(), cx))
    }

    /// Gives up a role that has gone unused, so that the lead moves to where the traffic is.
    pub fn retire_if_idle(self: &Arc<Self>) {
        let now = self.services.clock.now();
        if self.with_details(|details| details.prober.is_none() && now.since(details.last_used) > IDLE_ROLE_LASTS) {
            self.step(|replica, _, cx| replica.retire_if_unused(cx));
        }
    }

    /// Waits until the origin is as `is_so` asks, looking again whenever there is progress in the fleet.
    pub async fn until(&self, is_so: impl Fn(&OriginView<'_>) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.view(&is_so) {
                return;
            }
            changed.await;
        }
    }
}

/// What a server tells its members, and its own controller.
impl OriginHandle {
    /// Leaves the host's rate to the server. Its holds, its pause and its quotas go on as they are.
    pub(in crate::origin) fn join_server(self: &Arc<Self>, controller: &Arc<Self>, role: Role) {
        let mut state = self.state.lock();
        if state.details.role == Some(role) {
            return;
        }
        state.server = Some(controller.clone());
        drop(state);
        self.set_role(Some(role));
    }

    /// Goes back to the host's own rate, and takes over any hold that the server is under.
    pub(in crate::origin) fn leave_server(self: &Arc<Self>, controller: &Self) {
        let held = controller.view(|view| {
            let pacing = view.replica.pacing();
            (pacing.waits_until() > view.now).then(|| pacing.clone())
        });
        if let Some(donor) = held {
            self.step(|replica, _, cx| replica.inherit(&donor, cx));
        }
        self.set_role(None);
        self.state.lock().server = None;
        let text = format!("no longer takes turns on {}, and is paced by itself", controller.name);
        self.step(|replica, details, cx| {
            let summary = replica.pacing().summary(cx.now, replica.rules());
            let entry = Entry::new(cx.now, EventKind::LimitNotShared.name(), text, &summary);
            details.add_entry(Entry { notable: false, ..entry }, &self.name, &self.services);
        });
        self.save();
    }

    /// Adds to the history of a server's controller, and tells the log.
    pub(in crate::origin) fn tell(self: &Arc<Self>, kind: &str, text: String) {
        self.step(|replica, details, cx| {
            let summary = replica.pacing().summary(cx.now, replica.rules());
            details.add_entry(Entry::new(cx.now, kind, text, &summary), &self.name, &self.services);
        });
        self.save();
    }

    /// Makes a server's controller measure again from the start. A hold that the site asked for stays.
    pub(in crate::origin) fn start_over(self: &Arc<Self>) {
        self.step(|replica, details, cx| {
            // In a fleet, this copy may be new while the leader's is not.
            if details.history.event_count > 0 || self.services.fleet.is_some() {
                let _ = replica.order(&Order::Forget { also_holds: false }, cx);
            }
        });
    }

    pub(in crate::origin) fn note_use(self: &Arc<Self>) {
        self.with_details(|details| {
            self.mark_used(details);
            details.recent_requests = details.recent_requests.saturating_add(1);
        });
    }

    fn set_role(self: &Arc<Self>, role: Option<Role>) {
        self.step(|replica, details, cx| {
            details.role = role;
            replica.set_rules(details.pace_rules(), cx);
        });
    }
}

/// Long enough for a dead leader to be replaced.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(4);
const IDLE_ROLE_LASTS: Duration = Duration::from_secs(60);
