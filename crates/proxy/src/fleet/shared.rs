//! What a fleet shares beside the pace: budgets, robots.txt, and the view of all its origins.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pace::Origin;
use store::{Answer, Step, Stored};

use super::{Errand, Fleet, message};
use crate::budget::Line;
use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::site::{Site, Story};
use crate::target::Target;

/// An instance that reads a shared robots.txt keeps it for a day of its own, so the shared one is kept for less.
const ROBOTS_KEPT_FOR: Duration = Duration::from_secs(3600);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// A budget's count outlives its period by more than any two clocks differ.
const BUDGET_KEPT_BEYOND: Duration = Duration::from_secs(86_400);
const MOST_LOOKED_UP: usize = 1000;

impl Proxy {
    /// Adds what was spent here to the fleet's counts. `false` if that shows a budget to be spent.
    pub(crate) async fn share_spending<'a>(&self, lines: impl Iterator<Item = &'a Line>) -> bool {
        let Some(fleet) = &self.services.fleet else { return true };
        let shared = lines.map(|line| {
            fleet.lines.lock().insert(line.account.key.clone(), line.clone());
            self.share_line(fleet, line)
        });
        join_all(shared.collect::<Vec<_>>()).await.into_iter().all(|has_room| has_room)
    }

    /// Bytes are known only after a request, so the last ones have no later request to travel with.
    pub(super) fn share_last_bytes(self: &Arc<Self>) {
        let Some(fleet) = self.services.fleet.as_ref().filter(|fleet| fleet.is_shared()) else { return };
        let now = self.services.clock.now();
        fleet.lines.lock().retain(|_, line| {
            if line.has_unshared() {
                let (proxy, line) = (self.clone(), line.clone());
                tokio::spawn(async move { proxy.share_spending(std::iter::once(&line)).await });
            }
            // The ledger and this list are two holders. Any other is a request or a setup that may yet spend.
            Arc::strong_count(&line.account) > 2 && line.used(now) < line.allowance.amount || line.has_unshared()
        });
    }

    fn share_line<'a>(&'a self, fleet: &Fleet, line: &'a Line) -> impl Future<Output = bool> + use<'a> {
        let now = self.services.clock.now();
        let ((amount, known), renews) = (line.take_unshared(now), line.allowance.renews_at(now));
        let account = format!("{}:{}", line.account.key, renews.to_unix().as_secs());
        let answer =
            fleet.ask(Step::Spend { account, amount, known, keep_for: renews.since(now) + BUDGET_KEPT_BEYOND });
        async move {
            let Some(Answer::Total(total)) = answer.await else {
                line.return_unshared(amount);
                return true;
            };
            line.catch_up(now, total);
            self.services.keeper.save_account(&line.account);
            // A request is already in its total, and its bytes are not.
            total < line.allowance.amount || total == line.allowance.amount && line.names()[1] == "requests"
        }
    }

    /// Runs `fetch` unless another instance has done so, or is doing so.
    pub(crate) async fn shared_robots(
        &self,
        target: &Target,
        fetch: impl Future<Output = Result<Vec<u8>, Refusal>>,
    ) -> Result<Vec<u8>, Refusal> {
        let Some(fleet) = &self.services.fleet else { return fetch.await };
        let name = format!("{target}/robots.txt");
        loop {
            match fleet.ask(Step::Borrow { name: name.clone() }).await {
                Some(Answer::File(text)) => return Ok(text),
                Some(Answer::Done(false)) => tokio::time::sleep(ASK_AGAIN_AFTER).await,
                _ => break,
            }
        }
        let fetched = fetch.await;
        fleet.send(Errand::Step(
            Step::Lend { name, file: fetched.as_ref().ok().cloned(), keep_for: ROBOTS_KEPT_FOR },
            None,
        ));
        fetched
    }

    /// Brings the origins that the fleet used last, or the one that is named, into this instance's reports.
    pub async fn look_at_fleet(&self, origin: Option<&str>) {
        let Some(fleet) = &self.services.fleet else { return };
        let names = match origin {
            Some(origin) => Vec::from_iter(self.setup.load().place_named(origin).map(|(name, _)| name.to_string())),
            None => match fleet.ask(Step::Recent { count: MOST_LOOKED_UP }).await {
                Some(Answer::Names(names)) => names,
                _ => return,
            },
        };
        let is_current = |name: &String| self.sites.resident(name).is_some_and(|site| site.lock().has_role());
        let load = |name: String| (fleet.ask(Step::Load { origin: name.as_str().into() }), name);
        for (answer, name) in Vec::from_iter(names.into_iter().filter(|name| !is_current(name)).map(load)) {
            if let Some(Answer::Stored(Some(stored))) = answer.await
                && let Some((origin, story)) = self.read_stored(&stored)
                && let Some(site) = self.site_named_by_fleet(&name).await
            {
                site.catch_up(origin, story);
            }
        }
    }

    /// `None` if the name is not one that this instance would give a site.
    pub(super) async fn site_named_by_fleet(&self, name: &str) -> Option<Arc<Site>> {
        let setup = self.setup.load_full();
        let (name, rule) = setup.place_named(name).filter(|(place, _)| **place == *name)?;
        Some(self.sites.get(&name, rule).await)
    }

    pub(super) fn read_stored(&self, stored: &Stored) -> Option<(Origin, Option<Story>)> {
        let saved_at = self.services.clock.now() - stored.age;
        let origin = message::read::<Origin>(&stored.state, saved_at).and_then(|(_, mut items)| items.pop()?);
        if origin.is_none() {
            self.complain_of_unreadable_data();
        }
        // A story is saved less often than the state, so its own first line is no guide to its age.
        let story = message::read_as_of::<Story>(&stored.story, &stored.state, saved_at);
        Some((origin?, story))
    }
}
