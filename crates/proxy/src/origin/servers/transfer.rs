//! Servers to and from an export.

use std::sync::Arc;

use pace::{ClockOffset, EventKind, Experiment, NotTaken};
use schema::export;

use super::Servers;
use crate::origin::handle::OriginHandle;

impl Servers {
    /// `None` unless the server of this name has proved shared.
    pub fn export(&self, name: &str, clock: ClockOffset) -> Option<export::Server> {
        self.table.named(name).filter(|entry| *entry.name == *name)?.state.lock().server.export(clock)
    }

    /// A member gives up its own rate for the server's, so no host may be cut, or have been measured since the proof.
    pub fn import(
        &self,
        name: &str,
        proof: &Experiment,
        hosts: &[Arc<OriginHandle>],
        other_hosts: &[String],
    ) -> Result<(), NotTaken> {
        for host in hosts {
            if self.table.of_member(&host.name).is_some() {
                return Err(NotTaken::OnServerHere);
            }
            if host.view(|view| view.replica.pacing().is_cut()) {
                return Err(NotTaken::Cut);
            }
            if host.view(|view| view.replica.pacing().measured_at()) > Some(proof.started_at) {
                return Err(NotTaken::NotNewer);
            }
        }
        if hosts.len() < 2 {
            return Err(NotTaken::HostsApartHere);
        }
        let names: Vec<_> = hosts.iter().map(|host| host.name.to_string()).collect();
        let entry = self.table.watch_exactly(name).ok_or(NotTaken::NoRoom)?;
        let now = self.table.services.clock.now();
        self.table.step(&entry, |state| state.server.import(now, proof, &names, other_hosts))?;
        if let Some(controller) = &entry.state.lock().controller {
            controller.tell(EventKind::LimitShared.name(), "the hosts share one limit, by an import".to_owned());
        }
        Ok(())
    }

    /// Waits until a fleet's records have been read once.
    pub async fn until_fleets_are_known(&self) {
        self.until_exchanges(1).await;
    }

    /// Waits until a fleet has every change so far. The exchange that is under way may lack some.
    pub async fn until_shared(&self) {
        let done = *self.table.exchanges.borrow();
        self.until_exchanges(done + 2).await;
    }

    async fn until_exchanges(&self, count: u64) {
        let _ = self.table.exchanges.subscribe().wait_for(|done| *done >= count).await;
    }
}
