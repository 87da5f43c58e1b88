//! The sites in memory. The rest are in the database, or have taught us nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dashmap::DashMap;
use store::Kind;

use super::{Document, Site};
use crate::services::Services;
use crate::setup::{Rule, Setup};

pub struct Sites {
    resident: DashMap<Arc<str>, Arc<Site>, foldhash::fast::RandomState>,
    count: AtomicUsize,
    /// The count at which to look for sites to evict.
    sweep_at: AtomicUsize,
    /// Whether the database may hold sites that are not in memory.
    spilled: AtomicBool,
    services: Arc<Services>,
}

const MOST_RESIDENT: usize = 105_000;
const EVICTED_AT_ONCE: usize = MOST_RESIDENT / 10;
/// So many load in a fraction of a second. The others are read when they are first asked for.
const PRELOADED: u32 = 10_000;

impl Sites {
    pub fn load(setup: &Setup, services: Arc<Services>) -> Self {
        let stored = services.keeper.latest::<Document<'static>>(Kind::Origin, PRELOADED);
        let sites = Self {
            resident: DashMap::default(),
            count: AtomicUsize::new(0),
            sweep_at: AtomicUsize::new(MOST_RESIDENT),
            spilled: AtomicBool::new(stored.len() >= PRELOADED as usize),
            services,
        };
        for (name, document) in stored {
            match (setup.place_named(&name), document) {
                (Some((place, rule)), Some(document)) if *place == name => {
                    drop(sites.insert(&name, rule, Some(document)))
                }
                // A group may have taken the origin in. It is still there if a reload lets it out.
                _ => sites.spilled.store(true, Relaxed),
            }
        }
        sites
    }

    pub async fn get(self: &Arc<Self>, name: &str, rule: &Arc<Rule>) -> Arc<Site> {
        match self.known(name, rule).await {
            Some(site) => site,
            None => self.admit(name, rule, None),
        }
    }

    /// A site that is in memory or stored.
    pub async fn known(self: &Arc<Self>, name: &str, rule: &Arc<Rule>) -> Option<Arc<Site>> {
        if let Some(site) = self.resident(name) {
            return Some(site);
        }
        if !self.spilled.load(Relaxed) {
            return None;
        }
        let (services, key) = (self.services.clone(), name.to_owned());
        let stored = tokio::task::spawn_blocking(move || services.keeper.get::<Document<'static>>(Kind::Origin, &key));
        let document = stored.await.ok()??;
        Some(self.admit(name, rule, Some(document)))
    }

    pub fn resident(&self, name: &str) -> Option<Arc<Site>> {
        self.resident.get(name).map(|site| site.clone())
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<Site>> {
        self.resident.iter().map(|site| site.clone()).collect()
    }

    fn admit(self: &Arc<Self>, name: &str, rule: &Arc<Rule>, stored: Option<Document<'_>>) -> Arc<Site> {
        let site = self.insert(name, rule, stored);
        let threshold = self.sweep_at.load(Relaxed);
        if self.count.load(Relaxed) > threshold && self.sweep_at.swap(usize::MAX, Relaxed) != usize::MAX {
            let sites = self.clone();
            tokio::task::spawn_blocking(move || sites.evict(EVICTED_AT_ONCE));
        }
        site
    }

    fn insert(&self, name: &str, rule: &Arc<Rule>, stored: Option<Document<'_>>) -> Arc<Site> {
        let name: Arc<str> = name.into();
        let new = || {
            self.count.fetch_add(1, Relaxed);
            Arc::new(Site::new(name.clone(), rule.clone(), stored, self.services.clone()))
        };
        self.resident.entry(name.clone()).or_insert_with(new).clone()
    }

    /// Drops the least recently used of the sites that nothing depends on.
    fn evict(&self, most: usize) {
        let now = self.services.clock.now();
        // A request, a queue's task and the keeper each hold the site, so one that is unsaved is never idle.
        let idle_since = |site: &Arc<Site>| {
            let state = (Arc::strong_count(site) == 1).then(|| site.lock())?;
            let has_series = state.series.as_ref().is_some_and(|series| series.is_own());
            let has_part = state.post.is_some() && state.has_role();
            (!has_series && !has_part && state.origin.evictable(now, &state.rule.pace)).then_some(state.last_used)
        };
        let mut idle: Vec<_> =
            self.resident.iter().filter_map(|site| Some((idle_since(&site)?, site.name.clone()))).collect();
        idle.sort_unstable_by_key(|(since, _)| *since);
        self.spilled.store(true, Relaxed);
        for (_, name) in idle.into_iter().take(most) {
            if self.resident.remove_if(&name, |_, site| idle_since(site).is_some()).is_some() {
                self.count.fetch_sub(1, Relaxed);
            }
        }
        // If few could go, looking again for every new site would cost more than it frees.
        self.sweep_at.store(MOST_RESIDENT.max(self.count.load(Relaxed) + EVICTED_AT_ONCE / 2), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::site::Order;
    use crate::{Keeper, Process, Proxy, Settings};

    #[tokio::test]
    async fn an_eviction_loses_no_hold_and_no_pause() {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings { max_origins: 0, ..Settings::default() };
        let proxy = Proxy::new(settings, Keeper::open(folder.path()).unwrap(), Process::default()).unwrap();
        let (sites, rule) = (&proxy.sites, proxy.setup.load().defaults.clone());
        let hold = Order::Feedback { exit: None, retry_after: Some(Duration::from_secs(600)) };
        sites.get("held.test", &rule).await.order(hold).await.unwrap();
        sites.get("paused.test", &rule).await.order(Order::Pause).await.unwrap();
        sites.get("idle.test", &rule).await;
        let _in_use = sites.get("busy.test", &rule).await;
        proxy.save().await;

        sites.evict(usize::MAX);
        assert!(sites.resident("busy.test").is_some());
        assert!(sites.resident("idle.test").is_none() && sites.resident("paused.test").is_none());
        assert!(proxy.explain("held.test").await.unwrap().now.held_for > 500.0);
        assert!(proxy.explain("paused.test").await.unwrap().now.paused);
    }
}
