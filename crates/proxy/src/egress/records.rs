//! What is remembered about exits across reloads and restarts.

use std::sync::Arc;

use configuration::ExitSettings;
use foldhash::{HashMap, HashSet};
use pace::Fingerprint;
use parking_lot::Mutex;
use schema::records;
use store::Kind;

use super::exit::{Exit, fingerprint};
use super::health::Health;
use super::meter::Usage;
use super::table::ExitTable;
use crate::budget::Ledger;
use crate::services::Services;

pub struct ExitRecords {
    /// Each exit as it was last saved, by name.
    saved: Mutex<HashMap<String, records::Exit>>,
    services: Arc<Services>,
    ledger: Arc<Ledger>,
}

impl ExitRecords {
    pub fn load(services: Arc<Services>, ledger: Arc<Ledger>) -> Self {
        Self { saved: Mutex::new(services.store.all(Kind::Exit).into_iter().collect()), services, ledger }
    }

    /// An exit that a reload leaves as it was keeps its health.
    pub fn exits(&self, listed: &[ExitSettings], before: Option<&ExitTable>) -> Vec<Arc<Exit>> {
        if let Some(before) = before {
            self.save(before);
        }
        let mut saved = self.saved.lock();
        self.follow_renames(listed, &mut saved);
        let exit = |settings: &ExitSettings| {
            let (usage, disabled) = match before.and_then(|table| table.named(&settings.name)) {
                Some(old) if old.settings == *settings => return old.clone(),
                Some(old) => (old.usage.clone(), old.health().disabled),
                None => {
                    let record = saved.get(&settings.name).copied().unwrap_or_default();
                    (Arc::new(Usage::carrying(record.traffic)), record.disabled)
                }
            };
            // A budget that is new does not pay for earlier traffic.
            usage.take_uncharged();
            let accounts = self.ledger.accounts("exit", &settings.name, settings.budget);
            Arc::new(Exit::new(settings.clone(), usage, accounts, Health::disabled(disabled)))
        };
        listed.iter().map(exit).collect()
    }

    pub fn save(&self, exits: &ExitTable) {
        for exit in &exits.members {
            self.save_one(exit);
        }
    }

    /// Drops an old record, unless its exit is `listed`, is disabled or has spent from a budget that still runs.
    /// Returns whether it did.
    pub fn drop_if_removed(&self, name: &str, listed: &ExitTable) -> bool {
        let mut saved = self.saved.lock();
        let is_needed = listed.named(name).is_some()
            || saved.get(name).is_some_and(|record| record.disabled)
            || self.ledger.spent_by("exit", name).iter().any(Option::is_some);
        if !is_needed {
            saved.remove(name);
        }
        !is_needed
    }

    /// An exit that has no budget, and has never been used or disabled, needs no record.
    fn save_one(&self, exit: &Exit) {
        let mut saved = self.saved.lock();
        let mut record =
            records::Exit { traffic: exit.usage.all_time(), disabled: exit.health().disabled, ..Default::default() };
        if record == records::Exit::default() && !saved.contains_key(&*exit.name) && !exit.accounts.any() {
            return;
        }
        record.fingerprint = fingerprint(&exit.settings).save();
        if saved.insert(exit.name.to_string(), record) != Some(record) {
            self.services.store.save(Kind::Exit, exit.name.clone(), &record);
        }
    }

    /// Gives the record and the spending of a name that is gone to the new name that leads the same way.
    fn follow_renames(&self, listed: &[ExitSettings], saved: &mut HashMap<String, records::Exit>) {
        let names: HashSet<&str> = listed.iter().map(|exit| exit.name.as_str()).collect();
        let mut gone = HashMap::<u32, Vec<(String, Fingerprint)>>::default();
        for (name, record) in saved.iter().filter(|(name, _)| !names.contains(name.as_str())) {
            let old = Fingerprint::restore(record.fingerprint);
            gone.entry(old.account).or_default().push((name.clone(), old));
        }
        for settings in listed {
            let new = fingerprint(settings);
            let Some(candidates) = gone.get_mut(&new.account).filter(|_| !saved.contains_key(&settings.name)) else {
                continue;
            };
            // With a new password, the account must have had only one exit.
            let same_login = candidates.iter().position(|(_, old)| *old == new);
            let Some(position) = same_login.or((candidates.len() == 1).then_some(0)) else { continue };
            let (old_name, _) = candidates.swap_remove(position);
            let Some(record) = saved.remove(&old_name) else { continue };
            self.ledger.inherit("exit", &settings.name, self.ledger.spent_by("exit", &old_name));
            self.services.store.save(Kind::Exit, settings.name.as_str().into(), &record);
            self.services.store.delete(Kind::Exit, old_name.into());
            saved.insert(settings.name.clone(), record);
        }
    }
}
