//! What a server tells its members, and its own controller.

use std::sync::Arc;

use fleet::Order;
use pace::{EventKind, Role};

use super::OriginHandle;
use crate::origin::history::Entry;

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
