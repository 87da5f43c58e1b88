//! What is remembered about exits across reloads and restarts.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use store::Kind;

use super::{Exit, Health, Roster, Totals, Usage};
use crate::budget::Ledger;
use crate::keeper::Keeper;
use crate::proxy::Proxy;
use crate::settings::ExitSettings;

/// Each exit as it was last saved, by name.
pub struct ExitRecords(Mutex<HashMap<String, Record>>);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    traffic: Totals,
    disabled: bool,
}

impl ExitRecords {
    pub fn load(keeper: &Keeper) -> Self {
        let stored = keeper.latest(Kind::Exit, u32::MAX).into_iter();
        Self(Mutex::new(stored.filter_map(|(name, record)| Some((name, record?))).collect()))
    }

    /// An exit that a reload leaves as it was keeps its health and its TLS sessions.
    pub fn exits(&self, listed: &[ExitSettings], before: Option<&Roster>, ledger: &Ledger) -> Vec<Arc<Exit>> {
        let records = self.0.lock();
        let exit = |settings: &ExitSettings| {
            let (usage, disabled) = match before.and_then(|roster| roster.named(&settings.name)) {
                Some(old) if old.settings == *settings => return old.clone(),
                Some(old) => (old.usage.clone(), old.health().disabled),
                None => {
                    let record = records.get(&settings.name).copied().unwrap_or_default();
                    (Arc::new(Usage::carrying(record.traffic)), record.disabled)
                }
            };
            // A budget that is new does not pay for earlier traffic.
            usage.take_uncharged();
            let accounts = ledger.accounts("exit", &settings.name, settings.budget);
            Arc::new(Exit::new(settings.clone(), usage, accounts, Health::disabled(disabled)))
        };
        listed.iter().map(exit).collect()
    }
}

impl Proxy {
    pub(crate) fn save_exits(&self) {
        let mut records = self.exit_records.0.lock();
        for exit in &self.setup.load().all_exits.members {
            let record = Record { traffic: exit.usage.all_time(), disabled: exit.health().disabled };
            if record != records.get(&*exit.name).copied().unwrap_or_default() {
                records.insert(exit.name.to_string(), record);
                self.services.keeper.save(Kind::Exit, exit.name.clone(), &record);
            }
        }
    }
}
