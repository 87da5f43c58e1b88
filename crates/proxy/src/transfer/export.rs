//! Gathers what is known about origins into an export.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use schema::export::{self, Export, FORMAT, VERSION};

use super::exit_names::exported;
use crate::base::slow::run_slow;
use crate::control::{Control, ControlError};
use crate::origin::OriginHandle;
use crate::setup::ServerName;

impl Control {
    /// Of all origins if none is named. A host brings along the server that it takes turns on.
    pub async fn export(self: &Arc<Self>, named: &[String]) -> Result<Export, ControlError> {
        self.until_fleet_is_reached().await;
        let mut names = BTreeSet::new();
        if named.is_empty() {
            self.look_at_fleet(None).await;
        }
        for text in named {
            let name = self.known_origin(text).await?.name.to_string();
            names.extend(self.servers.view(&name).map(|server| server.controller.name.to_string()));
            names.insert(name);
        }
        let control = self.clone();
        run_slow(move || control.export_named(names)).await
    }

    /// Of all origins if there are no names. It reads the database.
    fn export_named(&self, names: BTreeSet<String>) -> Result<Export, ControlError> {
        let names = if names.is_empty() { self.origins.all_names() } else { names };
        let (setup, mut origins) = (self.setup.load_full(), Vec::new());
        for name in names {
            if let Some(rule) = setup.rule_named(&name)
                && let Some(origin) = self.origins.peek(&name, rule)?
            {
                origins.extend(self.export_origin(&origin));
            }
        }
        Ok(Export { format: FORMAT.to_owned(), version: VERSION, origins })
    }

    /// A proxy that was started for this command has yet to hear from Redis. If that is away, it goes on without.
    pub(super) async fn until_fleet_is_reached(&self) {
        if self.services.fleet.is_some() {
            let _ = tokio::time::timeout(FLEET_REACHED_WITHIN, self.servers.until_fleets_are_known()).await;
        }
    }

    /// `None` if nothing has been learned about it.
    fn export_origin(&self, origin: &Arc<OriginHandle>) -> Option<export::Origin> {
        let clock = self.services.clock.wall_offset();
        let mut entry = origin.view(|view| {
            let measurements = view.replica.pacing().export(view.now, view.replica.rules());
            let limits = measurements.save(clock, |exit| Some(exported(view.rule.exits.identity(exit?)?).to_owned()));
            export::Origin { verdicts: view.pages.export(), ..limits }
        });
        if ServerName::parse(&origin.name).is_some() {
            entry.server = Some(self.servers.export(&origin.name, clock)?);
        }
        (entry != export::Origin::default()).then(|| export::Origin { origin: origin.name.to_string(), ..entry })
    }
}

const FLEET_REACHED_WITHIN: Duration = Duration::from_secs(5);
