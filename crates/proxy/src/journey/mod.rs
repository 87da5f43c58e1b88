//! One request's way out: its budgets, its turn at the gate and its exit, for as many attempts as it takes.

mod route;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use pace::{Kind, Moment, Want};
use tokio::time::Instant;

use route::Detour;
pub use turn::Turn;

use crate::budget::Accounts;
use crate::exit::{Dialer, Exit};
use crate::fields::Directives;
use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::setup::{Rule, Setup};
use crate::site::{Patience, Site};
use crate::target::Target;

pub struct Journey {
    pub proxy: Arc<Proxy>,
    pub setup: Arc<Setup>,
    pub rule: Arc<Rule>,
    pub site: Arc<Site>,
    pub target: Arc<Target>,
    pub directives: Directives,
    pub want: Want,
    pub patience: Patience,
    /// The origin's budgets.
    pub accounts: Accounts,
    pub attempts: u32,
    /// Times that an exit which fell short was asked again. The site may have seen each, so they count as retries.
    pub repeats: u32,
    /// Requests written, answered or not.
    pub departures: u32,
    /// The exit of the last attempt.
    pub exit: Option<Arc<Exit>>,
    waited: Duration,
    waiting_since: Option<Moment>,
    /// A request that the site refused stays on its exit.
    stays_on: Option<Arc<Exit>>,
    detour: Option<Box<Detour>>,
}

impl Journey {
    pub async fn begin(
        proxy: &Arc<Proxy>,
        target: Arc<Target>,
        directives: Directives,
        kind: Kind,
    ) -> Result<Self, Refusal> {
        let setup = proxy.setup.load_full();
        setup.guard.check_target(&target)?;
        let (name, rule) = setup.place_of(&target);
        let (site, rule) = (proxy.sites.get(name, rule).await, rule.clone());
        let (now, needs_prober) = site.step(|state, now| {
            site.follow(state, &rule, now);
            state.last_used = now;
            if kind == Kind::First {
                state.busyness = state.busyness.saturating_add(1);
                state.last_target = Some(target.clone());
            }
            (now, rule.policy.probe_url.is_some() && state.prober.is_none())
        });
        if needs_prober {
            proxy.start_prober(&site);
        }
        let max_wait = directives.max_wait.unwrap_or(Duration::MAX).min(rule.policy.max_wait);
        Ok(Self {
            want: Want { kind, ..Want::default() },
            patience: Patience { deadline: now + max_wait, strict: directives.max_wait.is_some() },
            accounts: proxy.ledger.accounts("origin", &site.name, rule.policy.budget),
            proxy: proxy.clone(),
            setup,
            rule,
            site,
            target,
            directives,
            attempts: 0,
            repeats: 0,
            departures: 0,
            exit: None,
            waited: Duration::ZERO,
            waiting_since: None,
            stays_on: None,
            detour: None,
        })
    }

    pub fn now(&self) -> Moment {
        self.proxy.services.clock.now()
    }

    pub fn is_observing(&self) -> bool {
        self.rule.policy.pace.observe
    }

    pub fn is_for_a_client(&self) -> bool {
        matches!(self.want.kind, Kind::First | Kind::Retry)
    }

    pub fn dialer<'a>(&'a self, exit: &'a Exit) -> Dialer<'a> {
        let deadline = Instant::now() + self.rule.policy.timeouts.connect;
        Dialer { setup: &self.setup, exit, target: &self.target, deadline }
    }

    fn catch_up_with_reloads(&mut self) {
        let current = self.proxy.setup.load();
        if !Arc::ptr_eq(&current, &self.setup) {
            self.setup = Arc::clone(&current);
            self.rule = self.setup.rule_of(&self.site.name).clone();
            self.accounts = self.proxy.ledger.accounts("origin", &self.site.name, self.rule.policy.budget);
            self.site.step(|state, now| self.site.follow(state, &self.rule, now));
        }
    }
}
