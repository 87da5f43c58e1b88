//! Measuring origins that have a `probe.url` whenever a probe is due, with or without a scraper.

use std::sync::Arc;
use std::time::Duration;

use configuration::ProbeUrl;
use fleet::Order;
use http::Uri;
use pace::Moment;
use tokio::sync::{Notify, Semaphore, mpsc};

use super::driver::ProbeDriver;
use super::manual::Probes;
use crate::base::target::Target;
use crate::origin::{OriginHandle, OriginView};
use crate::request::Forwarder;
use crate::robots::RobotsFiles;

pub struct Scheduler {
    forwarder: Arc<Forwarder>,
    robots: Arc<RobotsFiles>,
    manual: Arc<Probes>,
    running: Semaphore,
}

impl Scheduler {
    pub fn new(forwarder: Arc<Forwarder>, robots: Arc<RobotsFiles>, manual: Arc<Probes>) -> Self {
        Self { forwarder, robots, manual, running: Semaphore::new(MAX_AT_ONCE) }
    }

    /// Starts a prober for each origin that a request finds without one.
    pub async fn run(self: Arc<Self>, mut needs_prober: mpsc::UnboundedReceiver<Arc<OriginHandle>>) {
        while let Some(origin) = needs_prober.recv().await {
            self.start_prober(&origin);
        }
    }

    /// Call at the start and after each reload.
    pub async fn start_probers(self: &Arc<Self>) {
        let (setup, origins) = (self.forwarder.setup.load_full(), &self.forwarder.origins);
        for rule in &setup.rules {
            if let Some(ProbeUrl::Full(url)) = &rule.policy.probe_url
                && let Ok(target) = Target::of(url)
            {
                let (name, rule) = setup.lookup(&target);
                let _ = origins.get(name, rule).await;
            }
        }
        for origin in origins.all() {
            self.start_prober(&origin);
        }
    }

    fn start_prober(self: &Arc<Self>, origin: &OriginHandle) {
        if let Some(wake) = origin.claim_prober() {
            let prober = self.clone().probe_when_due(origin.name.clone(), wake);
            self.forwarder.services.watchdog.spawn("probes an origin", prober);
        }
    }

    /// Holds the origin only while it works, so that one without a full URL can still be evicted.
    async fn probe_when_due(self: Arc<Self>, name: Arc<str>, wake: Arc<Notify>) {
        let services = &self.forwarder.services;
        let mut rest_until = Moment::EPOCH;
        while let Some(origin) = self.forwarder.origins.resident(&name).filter(|origin| origin.has_prober(&wake)) {
            let Some(driver) = self.driver_for(&origin) else { return origin.release_prober() };
            let is_ours_to_probe = origin.until_role_is_known().await && !self.manual.is_probing(&name);
            if is_ours_to_probe && services.clock.now() >= rest_until && !self.probe_if_due(&driver).await {
                rest_until = services.clock.now() + REST_AFTER_NO_KNEE;
            }
            drop(driver);
            let due = origin.view(|view| view.next_probe()).unwrap_or(Moment::NEVER).max(rest_until);
            let has_full_url = origin.view(|view| matches!(view.rule.policy.probe_url, Some(ProbeUrl::Full(_))));
            let _kept = has_full_url.then_some(origin);
            let now = services.clock.now();
            tokio::select! {
                () = services.clock.sleep_until(due.clamp(now + MIN_SLEEP, now + MAX_SLEEP)) => {}
                () = wake.notified() => {}
                () = services.shutdown.cancelled() => return,
            }
        }
    }

    /// `false` if a probe ran and left the origin without a fresh knee.
    async fn probe_if_due(&self, driver: &ProbeDriver) -> bool {
        let (origin, services) = (&driver.origin, &self.forwarder.services);
        if !origin.view(is_due) {
            return true;
        }
        let _place = self.running.acquire().await;
        let probe = async {
            driver.read_robots(&self.forwarder, &self.robots).await?;
            origin.start_due_probe();
            driver.run(&self.forwarder).await
        };
        if let Err(reply) = probe.await {
            if services.shutdown.is_cancelled() {
                return true;
            }
            services.notices.warn(Some(&origin.name), None, format!("The probe stopped: {reply}"));
        }
        if driver.is_probing() {
            // A scraper that is waiting for turns can finish the staircase with its own requests.
            if origin.view(|view| view.replica.waiting() > 0) {
                return false;
            }
            let _ = origin.order(Order::StopProbe).await;
        }
        origin.view(|view| view.next_probe().is_some_and(|due| due > view.now))
    }

    fn driver_for(&self, origin: &Arc<OriginHandle>) -> Option<ProbeDriver> {
        let (url, max_requests) = origin.view(|view| Some((probe_url(view)?, view.rule.policy.probe_max_requests)))?;
        let target = Target::of(&url).ok()?;
        // Under a wildcard, a full URL measures only the host that it names.
        let is_this_origin = *self.forwarder.setup.load().lookup(&target).0 == *origin.name;
        let mut driver = ProbeDriver::new(origin.clone(), url, Arc::new(target), max_requests);
        driver.is_automatic = true;
        is_this_origin.then_some(driver)
    }
}

fn is_due(view: &OriginView<'_>) -> bool {
    match view.next_probe() {
        _ if view.is_probing() => true,
        Some(due) => due <= view.now,
        None => view.summary().knee.is_none(),
    }
}

fn probe_url(view: &OriginView<'_>) -> Option<Uri> {
    let policy = &view.rule.policy;
    if !policy.pace.measures() {
        return None;
    }
    match policy.probe_url.as_ref()? {
        ProbeUrl::Full(url) => Some(url.clone()),
        ProbeUrl::Path(path) => format!("{}{path}", view.last_target?).parse().ok(),
    }
}

/// So that a restart with many origins to measure does not start them all together.
const MAX_AT_ONCE: usize = 4;
/// Timers stand still while a laptop sleeps, so a month is waited in steps.
const MAX_SLEEP: Duration = Duration::from_secs(3600);
const MIN_SLEEP: Duration = Duration::from_secs(1);
/// A probe that found nothing, because its URL is broken or its cap too low, must not start over at once.
const REST_AFTER_NO_KNEE: Duration = Duration::from_secs(3600);
