//! Measuring origins that have a `probe.url` whenever a probe is due, with or without a scraper.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use pace::{Moment, RateMode};
use tokio::sync::Notify;

use super::feed::Feed;
use crate::proxy::Proxy;
use crate::settings::ProbeUrl;
use crate::site::Site;
use crate::target::Target;

/// Timers stand still while a laptop sleeps, so a month is waited in steps.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);
/// A probe that found nothing, because its URL is broken or its cap too low, must not start over at once.
const REST_AFTER_NO_KNEE: Duration = Duration::from_secs(3600);

impl Proxy {
    pub(crate) async fn start_probers(self: &Arc<Self>) {
        let setup = self.setup.load_full();
        for rule in &setup.rules {
            if let Some(ProbeUrl::Full(url)) = &rule.policy.probe_url
                && let Ok(target) = Target::of(url)
            {
                let (name, rule) = setup.place_of(&target);
                self.sites.get(name, rule).await;
            }
        }
        self.sites.all().iter().for_each(|site| self.start_prober(site));
    }

    pub(crate) fn start_prober(self: &Arc<Self>, site: &Arc<Site>) {
        let mut state = site.lock();
        if state.rule.policy.probe_url.is_some() && state.prober.is_none() {
            let wake = state.prober.insert(Arc::default()).clone();
            tokio::spawn(self.clone().probe_when_due(site.name.clone(), wake));
        }
    }

    /// Holds the site only while it works, so that one without a full URL can still be evicted.
    async fn probe_when_due(self: Arc<Self>, name: Arc<str>, wake: Arc<Notify>) {
        let (clock, mut rest_until) = (self.services.clock, Moment::EPOCH);
        let is_ours = |site: &Arc<Site>| site.lock().prober.as_ref().is_some_and(|prober| Arc::ptr_eq(prober, &wake));
        while let Some(site) = self.sites.resident(&name).filter(is_ours) {
            let Some(feed) = self.feed_for(&site) else {
                site.lock().prober = None;
                return;
            };
            let is_ours_to_probe = site.has_the_say().await && !self.probes.is_manual(&name);
            if is_ours_to_probe && clock.now() >= rest_until && !self.probe_if_due(&feed).await {
                rest_until = clock.now() + REST_AFTER_NO_KNEE;
            }
            let (due, keep) = {
                let state = site.lock();
                (
                    state.origin.next_probe(&state.rule.pace),
                    matches!(state.rule.policy.probe_url, Some(ProbeUrl::Full(_))),
                )
            };
            drop(feed);
            let _kept = keep.then_some(site);
            let (now, due) = (clock.now(), due.unwrap_or(Moment::NEVER).max(rest_until));
            tokio::select! {
                () = clock.sleep_until(due.clamp(now + SHORTEST_SLEEP, now + LONGEST_SLEEP)) => {}
                () = wake.notified() => {}
                () = self.services.until_stopping() => return,
            }
        }
    }

    /// `false` if a probe ran and left the origin without a fresh knee.
    async fn probe_if_due(self: &Arc<Self>, feed: &Feed) -> bool {
        let site = &feed.site;
        let is_due = site.step(|state, now| {
            let is_new = state.origin.summary(now, &state.rule.pace).knee.is_none();
            let due = state.origin.next_probe(&state.rule.pace);
            state.origin.probing() || due.map_or(is_new, |due| due <= now)
        });
        let Some(_place) = (if is_due { self.probes.background.acquire().await.ok() } else { None }) else {
            return true;
        };
        let fed = async {
            feed.read_robots(self).await?;
            site.step(|state, now| state.origin.tick(now, &state.rule.pace));
            feed.run(self).await
        };
        if let Err(refusal) = fed.await {
            if self.is_stopping() {
                return true;
            }
            self.services.journal.warn(Some(&site.name), None, format!("The probe stopped: {refusal}"));
        }
        // A scraper that is waiting for turns can finish the staircase with its own requests.
        site.step(|state, now| {
            if state.origin.probing() && state.waiting() > 0 {
                return false;
            }
            if state.origin.probing() {
                state.origin.stop_probe(now, &state.rule.pace);
            }
            state.origin.next_probe(&state.rule.pace).is_some_and(|due| due > now)
        })
    }

    fn feed_for(&self, site: &Arc<Site>) -> Option<Feed> {
        let state = site.lock();
        let policy = &state.rule.policy;
        let url: Uri =
            match policy.probe_url.as_ref().filter(|_| policy.pace.rate == RateMode::Auto && !policy.pace.observe)? {
                ProbeUrl::Full(url) => url.clone(),
                ProbeUrl::Path(path) => format!("{}{path}", state.last_target.as_ref()?).parse().ok()?,
            };
        // Under a wildcard, a full URL measures only the host that it names.
        let target = Target::of(&url).ok().filter(|target| *self.setup.load().place_of(target).0 == *site.name)?;
        Some(Feed::new(site.clone(), url, Arc::new(target), policy.probe_max_requests))
    }
}
