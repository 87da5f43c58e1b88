//! The origins in memory. The rest are in the database, or have taught us nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use schema::Document;

use super::expiry;
use super::former_groups::FormerGroups;
use super::handle::OriginHandle;
use crate::budget::Ledger;
use crate::persist::{OpenError, Reader};
use crate::services::Services;
use crate::setup::{Rule, Setup};

pub struct OriginTable {
    resident: DashMap<Arc<str>, Arc<OriginHandle>, foldhash::fast::RandomState>,
    count: AtomicUsize,
    /// The count at which to look for origins to evict.
    evict_at: AtomicUsize,
    /// Whether the database may hold origins that are not in memory.
    has_spilled: AtomicBool,
    pub(super) former_groups: FormerGroups,
    services: Arc<Services>,
}

impl OriginTable {
    pub fn new(services: Arc<Services>, ledger: Arc<Ledger>) -> Self {
        Self {
            resident: DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS),
            count: AtomicUsize::new(0),
            evict_at: AtomicUsize::new(MAX_RESIDENT),
            has_spilled: AtomicBool::new(false),
            former_groups: FormerGroups::new(services.clone(), ledger),
            services,
        }
    }

    /// Fails if the database cannot be read, since a new origin would send inside a stored hold, and overwrite it.
    pub async fn get(self: &Arc<Self>, name: &str, rule: &Arc<Rule>) -> Result<Arc<OriginHandle>, OpenError> {
        Ok(self.known(name, rule).await?.unwrap_or_else(|| self.insert(name, rule, None)))
    }

    /// An origin that is in memory or stored, or that was in a group.
    pub async fn known(self: &Arc<Self>, name: &str, rule: &Arc<Rule>) -> Result<Option<Arc<OriginHandle>>, OpenError> {
        if let Some(origin) = self.resident(name) {
            return Ok(Some(origin));
        }
        if self.has_spilled.load(Relaxed) {
            let (table, name, rule) = (self.clone(), name.to_owned(), rule.clone());
            if let Some(origin) = self.services.store.look_up(move || table.try_load(&name, &rule)).await?? {
                return Ok(Some(origin));
            }
        }
        let was_in_a_group = !self.former_groups.of_origin(name).is_empty();
        Ok(was_in_a_group.then(|| self.insert(name, rule, None)))
    }

    pub fn resident(&self, name: &str) -> Option<Arc<OriginHandle>> {
        self.resident.get(name).map(|origin| origin.clone())
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<OriginHandle>> {
        self.resident.iter().map(|origin| origin.clone()).collect()
    }

    /// Saves each origin that a restart could otherwise send to too early. Short intervals are not saved as they pass.
    pub fn save_those_not_at_rest(&self) {
        for origin in self.all() {
            if !origin.view(|view| view.replica.pacing().evictable(view.now, view.replica.rules())) {
                origin.save();
            }
        }
    }

    pub(super) fn read_latest(&self) -> Vec<(String, Option<Document>)> {
        self.services.store.latest_origins(PRELOADED)
    }

    pub(super) fn preload(self: &Arc<Self>, setup: &Setup, latest: Vec<(String, Option<Document>)>) {
        self.has_spilled.store(latest.len() >= PRELOADED as usize, Relaxed);
        for (name, document) in latest {
            let is_current = setup.groups.has(&name) || !self.former_groups.is_only_a_name(&name);
            match setup.rule_named(&name) {
                Some(rule) if is_current && document.is_some() => drop(self.insert(&name, rule, document)),
                // A group has taken the origin in. It is still there if a reload lets it out.
                _ => self.has_spilled.store(true, Relaxed),
            }
        }
    }

    /// An origin that is in memory or stored. It may wait for the disk.
    pub(super) fn load(self: &Arc<Self>, name: &str, rule: &Arc<Rule>) -> Option<Arc<OriginHandle>> {
        self.try_load(name, rule).ok()?
    }

    pub(super) fn try_load(
        self: &Arc<Self>,
        name: &str,
        rule: &Arc<Rule>,
    ) -> Result<Option<Arc<OriginHandle>>, OpenError> {
        if let Some(origin) = self.resident(name) {
            return Ok(Some(origin));
        }
        Ok(self.services.store.origin(name, Reader::Lookup)?.map(|document| self.insert(name, rule, Some(document))))
    }

    /// An origin to read from, which stays out of the table if it was only stored. It may wait for the disk.
    pub fn peek(&self, name: &str, rule: &Arc<Rule>) -> Result<Option<Arc<OriginHandle>>, OpenError> {
        if let Some(origin) = self.resident(name) {
            return Ok(Some(origin));
        }
        let restore = |document| OriginHandle::new(name.into(), rule.clone(), Some(document), self.services.clone());
        Ok(self.services.store.origin(name, Reader::Scan)?.map(restore).map(Arc::new))
    }

    /// Whether the origin, as it was saved `age` ago, means nothing any more. It reads the database.
    pub fn has_expired(&self, name: &str, age: Duration, setup: &Setup) -> bool {
        let Services { store, clock, fleet, .. } = &*self.services;
        let Some(document) = store.origin_if_sound(name) else { return false };
        // Without its record of a resume, a former group's or another instance's earlier pause would stand.
        let may_overrule_a_pause =
            fleet.is_some() && document.pause_serial > 0 || !self.former_groups.of_origin(name).is_empty();
        let rules = &setup.rule_of(name).pace;
        !may_overrule_a_pause && expiry::has_expired(&document.pacing, age, clock.now(), rules, store.folder_clock())
    }

    /// For an origin whose document is about to be deleted. Returns `false` if it is in use, and stays.
    pub fn drop_if_idle(&self, name: &str) -> bool {
        let is_idle =
            |_: &_, origin: &Arc<OriginHandle>| Arc::strong_count(origin) == 1 && origin.is_out_of_the_fleet();
        if self.resident.remove_if(name, is_idle).is_some() {
            self.count_removal(name);
        }
        !self.resident.contains_key(name)
    }

    /// Of those in memory and those stored. It reads the database.
    pub fn all_names(&self) -> BTreeSet<String> {
        let resident = self.all().into_iter().map(|origin| origin.name.to_string());
        self.services.store.origin_names().into_iter().chain(resident).collect()
    }

    /// For a name that no traffic goes by any more.
    pub(super) fn unload(&self, name: &str) {
        self.has_spilled.store(true, Relaxed);
        if self.resident.remove(name).is_some() {
            self.count_removal(name);
        }
    }

    fn count_removal(&self, name: &str) {
        self.count.fetch_sub(1, Relaxed);
        self.services.metrics.remove(name);
    }

    pub(super) fn insert(
        self: &Arc<Self>,
        name: &str,
        rule: &Arc<Rule>,
        stored: Option<Document>,
    ) -> Arc<OriginHandle> {
        let name: Arc<str> = name.into();
        // Outside the table's lock, since a large origin is slow to restore.
        let origin = Arc::new(OriginHandle::new(name.clone(), rule.clone(), stored, self.services.clone()));
        let new = || {
            self.count.fetch_add(1, Relaxed);
            // Before any request can see it.
            self.former_groups.pass_on_to_host(&origin);
            origin
        };
        let origin = self.resident.entry(name.clone()).or_insert_with(new).clone();
        if self.count() > self.evict_at.load(Relaxed) && self.evict_at.swap(usize::MAX, Relaxed) != usize::MAX {
            let table = self.clone();
            self.services.runtime.spawn_blocking(move || table.evict(EVICTED_AT_ONCE));
        }
        origin
    }

    /// Drops the least recently used of the origins that nothing depends on.
    fn evict(&self, at_most: usize) {
        let _watch = self.services.watchdog.watch("evicts origins");
        // A request, a queue's task and the store each hold the origin, so one that is unsaved is never idle.
        let idle_since = |origin: &Arc<OriginHandle>, own_references| {
            if Arc::strong_count(origin) == own_references { origin.evictable_since() } else { None }
        };
        // From a copy, so that the table is not locked meanwhile.
        let mut idle: Vec<_> =
            self.all().into_iter().filter_map(|origin| Some((idle_since(&origin, 2)?, origin.name.clone()))).collect();
        idle.sort_unstable_by_key(|(since, _)| *since);
        self.has_spilled.store(true, Relaxed);
        for (_, name) in idle.into_iter().take(at_most) {
            if self.resident.remove_if(&name, |_, origin| idle_since(origin, 1).is_some()).is_some() {
                self.count.fetch_sub(1, Relaxed);
            }
        }
        // If few could go, looking again for every new origin would cost more than it frees.
        self.evict_at.store(MAX_RESIDENT.max(self.count() + EVICTED_AT_ONCE / 2), Relaxed);
    }
}

const MAX_RESIDENT: usize = 105_000;
/// A pass over the table locks one shard at a time, so more of them make that wait shorter.
const SHARDS: usize = 128;
const EVICTED_AT_ONCE: usize = MAX_RESIDENT / 10;
/// So many load in a fraction of a second. The others are read when they are first asked for.
const PRELOADED: u32 = 10_000;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use configuration::Settings;
    use fleet::Order;

    use super::*;
    use crate::metrics::Metrics;
    use crate::persist::Store;

    #[tokio::test]
    async fn an_eviction_loses_no_hold_and_no_pause() {
        let folder = tempfile::tempdir().unwrap();
        let services = Arc::new(Services::new(Store::open(folder.path()).unwrap(), Metrics::new(0).unwrap(), None));
        let ledger = Arc::new(Ledger::load(services.clone()));
        let settings = Settings::default();
        let exits = crate::egress::ExitRecords::load(services.clone(), ledger.clone()).exits(&settings.exits, None);
        let rule =
            Setup::new(settings, exits, Default::default(), Default::default(), 0, services.clock.now()).defaults;
        let table = Arc::new(OriginTable::new(services, ledger));
        let hold = Order::Feedback { exit: None, retry_after: Some(Duration::from_secs(600)) };
        table.get("held.test", &rule).await.unwrap().order(hold).await.unwrap();
        table.get("paused.test", &rule).await.unwrap().order(Order::Pause).await.unwrap();
        table.get("idle.test", &rule).await.unwrap();
        let _in_use = table.get("busy.test", &rule).await.unwrap();

        table.evict(usize::MAX);
        assert_eq!(Vec::from_iter(table.all().iter().map(|origin| &*origin.name)), ["busy.test"]);
        assert!(
            table.get("held.test", &rule).await.unwrap().view(|view| view.summary().held_for)
                > Duration::from_secs(500)
        );
        assert!(table.get("paused.test", &rule).await.unwrap().view(|view| view.summary().paused));
    }
}
