//! Takes in an export. All that can fail comes first, and the changes are then saved in one transaction.

use std::collections::BTreeSet;
use std::iter::repeat;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use pace::{Experiment, Measurements, NotTaken, Uptake};
use schema::export::{self, Export};
use signal::ImportedVerdict;

use super::exit_names::ExitNames;
use super::report::{self, ImportItem, ImportReport};
use crate::base::slow::run_slow;
use crate::control::{Control, ControlError};
use crate::origin::OriginHandle;
use crate::setup::{ServerName, Setup};

/// One origin of the file, and what is offered to it here.
struct Entry {
    stored: export::Origin,
    offer: Result<Offer, NotTaken>,
}

struct Offer {
    origin: Arc<OriginHandle>,
    measurements: Measurements,
    verdicts: Vec<ImportedVerdict>,
    server: Option<ServerOffer>,
}

struct ServerOffer {
    proof: Experiment,
    /// Those of its hosts that the settings here let take turns.
    hosts: Vec<Arc<OriginHandle>>,
    other_hosts: Vec<String>,
}

impl Control {
    pub async fn import(self: &Arc<Self>, export: Export) -> Result<ImportReport, ControlError> {
        self.until_fleet_is_reached().await;
        let mut entries = self.prepare(export).await?;
        // A server is judged by what its hosts knew before this import.
        entries.sort_by_key(|entry| entry.stored.server.is_none());
        let offers = || entries.iter().filter_map(|entry| entry.offer.as_ref().ok());
        let origins: Vec<_> = offers().map(|offer| offer.origin.clone()).collect();
        let hosts = offers().filter_map(|offer| offer.server.as_ref()).flat_map(|server| &server.hosts);
        // What is newer or cut is decided on the fleet's latest state.
        join_all(origins.iter().chain(hosts).map(|origin| origin.until_role_is_known())).await;

        let (control, suspension) = (self.clone(), self.services.store.suspend_writes().await);
        // A blocking task runs to its end, even if the caller hangs up.
        let applied = run_slow(move || {
            let items: Vec<_> = entries.iter().flat_map(|entry| control.apply(entry)).collect();
            drop(suspension);
            items
        });
        let items = applied.await;
        self.services.store.checkpoint().await;
        Ok(ImportReport { items, pending: !self.until_fleet_has(&origins).await })
    }

    async fn prepare(&self, export: Export) -> Result<Vec<Entry>, ControlError> {
        let (setup, mut entries) = (self.setup.load_full(), Vec::new());
        // Most origins have the same exits.
        let mut exit_names = HashMap::<usize, ExitNames>::default();
        for stored in export.origins {
            let offer = match setup.lookup_name(&stored.origin) {
                None => Err(NotTaken::UnknownOrigin),
                Some((name, rule)) if rule.group.is_some() && *name != stored.origin => Err(NotTaken::InGroupHere),
                Some((name, rule)) => {
                    let table = Arc::as_ptr(&rule.exits).addr();
                    let names = exit_names.entry(table).or_insert_with(|| ExitNames::new(&rule.exits));
                    Ok(self.offer(self.origins.get(&name, rule).await?, &stored, names, &setup).await?)
                }
            };
            entries.push(Entry { stored, offer });
            tokio::task::consume_budget().await;
        }
        Ok(entries)
    }

    async fn offer(
        &self,
        origin: Arc<OriginHandle>,
        stored: &export::Origin,
        exits: &ExitNames,
        setup: &Setup,
    ) -> Result<Offer, ControlError> {
        let clock = self.services.clock.wall_offset();
        let measurements =
            Measurements::restore(stored, clock, |name| exits.find(name)).map_err(ControlError::Invalid)?;
        let verdicts: Result<_, _> = stored.verdicts.iter().map(ImportedVerdict::new).collect();
        let mut offer =
            Offer { measurements, verdicts: verdicts.map_err(ControlError::Invalid)?, server: None, origin };
        if let (Some(server), Some(name)) = (&stored.server, ServerName::parse(&offer.origin.name)) {
            let mut hosts = Vec::new();
            for host in server.hosts.iter().collect::<BTreeSet<_>>() {
                let rule = setup.rule_named(host).filter(|_| ServerName::parse(host).is_none());
                if let Some(rule) = rule.filter(|rule| rule.server_class.as_deref() == Some(name.class)) {
                    hosts.push(self.origins.get(host, rule).await?);
                }
            }
            let proof = Experiment::import(&server.proof, clock).map_err(ControlError::Invalid)?;
            offer.server = Some(ServerOffer { proof, hosts, other_hosts: server.other_hosts.clone() });
        }
        Ok(offer)
    }

    fn apply(&self, Entry { stored, offer }: &Entry) -> Vec<ImportItem> {
        let offer = match offer {
            Ok(offer) => offer,
            Err(reason) => return report::items(stored, repeat(Uptake::Skipped(*reason))),
        };
        let mut server = None;
        if let Some(ServerOffer { proof, hosts, other_hosts }) = &offer.server {
            let result = self.servers.import(&offer.origin.name, proof, hosts, other_hosts);
            // A server's knee means nothing unless its hosts are known to share it.
            if let Err(reason) = result
                && !self.servers.view(&offer.origin.name).is_some_and(|server| server.is_proved)
            {
                return report::items(stored, repeat(Uptake::Skipped(reason)));
            }
            server = Some(result.into());
        }
        let (limits, verdicts) = offer.origin.import(&offer.measurements, &offer.verdicts);
        let uptakes = server.into_iter().chain(limits.knees).chain(limits.routes).chain(limits.assets).chain(verdicts);
        report::items(stored, uptakes)
    }

    /// Returns whether Redis has all that is pending on these origins and on the servers, or there is no fleet.
    async fn until_fleet_has(&self, origins: &[Arc<OriginHandle>]) -> bool {
        let Some(fleet) = &self.services.fleet else { return true };
        let confirmed = async {
            for origin in origins {
                let sequence = origin.view(|view| view.replica.last_pending());
                origin.until(|view| view.replica.is_confirmed(sequence)).await;
            }
            if origins.iter().any(|origin| ServerName::parse(&origin.name).is_some()) {
                self.servers.until_shared().await;
            }
        };
        fleet.is_shared() && tokio::time::timeout(CONFIRMED_WITHIN, confirmed).await.is_ok()
    }
}

const CONFIRMED_WITHIN: Duration = Duration::from_secs(10);
