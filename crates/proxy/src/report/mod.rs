//! The proxy's state as the admin API and the commands show it. These shapes are public, and kept for good.
//!
//! Rates are requests per second, and spans are seconds unless their name says otherwise.

mod explain;
mod gauges;
mod labels;
mod lists;
mod origin_rows;
mod rows;
mod run_limit;
mod runs;
mod sentences;
mod shapes;

use std::sync::Arc;

use arc_swap::ArcSwap;
use pace::Moment;

use labels::Labels;
pub use lists::{OriginQuery, Sort};
pub use run_limit::RunLimit;
pub use runs::*;
pub use shapes::*;

use crate::base::slow::run_slow;
use crate::control::{Control, ControlError};
use crate::origin::{Budgets, OriginHandle, OriginTable};
use crate::services::Services;
use crate::setup::{ServerName, Setup};

pub struct Reports {
    setup: Arc<ArcSwap<Setup>>,
    origins: Arc<OriginTable>,
    budgets: Budgets,
    /// For finding an origin by what someone has typed.
    control: Arc<Control>,
    services: Arc<Services>,
    labels: Labels,
    started_at: Moment,
}

impl Reports {
    pub(crate) fn new(control: Arc<Control>, budgets: Budgets) -> Self {
        let (setup, origins, services) = (control.setup.clone(), control.origins.clone(), control.services.clone());
        Self { setup, origins, budgets, control, labels: Labels::default(), started_at: services.clock.now(), services }
    }

    pub fn status(&self) -> Status {
        let services = &self.services;
        let (requests, pushbacks) = services.metrics.totals();
        let fleet = services.fleet.as_ref().map(|fleet| FleetStatus {
            mode: if fleet.is_shared() { "shared" } else { "apart" }.to_owned(),
            instances: fleet.instances(),
        });
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            listen: self.setup.load().network.guard.own.load().first().copied(),
            started_at: services.clock.date(self.started_at),
            queued: services.waiting(),
            requests,
            pushbacks,
            saving: services.store.is_saving(),
            fleet,
        }
    }

    /// In the order of their origins' names. `after` is the `next` of an earlier page.
    pub async fn buckets(
        &self,
        origin: Option<&str>,
        after: Option<&str>,
        limit: Option<usize>,
    ) -> Result<Buckets, ControlError> {
        let (cursor, clock) = (lists::Cursor::parse(after)?, self.services.clock);
        let origins = match origin {
            None => {
                self.control.look_at_fleet(None).await;
                let control = self.control.clone();
                run_slow(move || listed(&control)).await
            }
            Some(origin) => match self.control.known_origin(origin).await {
                Err(ControlError::NotFound(_)) => Vec::new(),
                origin => vec![origin?],
            },
        };
        let budgets = self.budgets.clone();
        Ok(run_slow(move || lists::buckets(origins, &cursor, limit, &budgets, clock)).await)
    }

    pub fn origins(&self, query: &OriginQuery) -> Origins {
        lists::origins(listed(&self.control), query, &self.budgets, self.services.clock)
    }

    pub fn exits(&self) -> Exits {
        let now = self.services.clock.now();
        Exits { exits: self.setup.load().all_exits.members.iter().map(|exit| rows::exit_row(exit, now)).collect() }
    }

    pub async fn explain(&self, origin: &str) -> Result<Explanation, ControlError> {
        let origin = self.control.known_origin(origin).await?;
        let server = self.control.servers.view(&origin.name);
        Ok(origin.view(|view| explain::explain(view, &self.budgets, server, self.services.clock)))
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> prometheus::Result<String> {
        if self.origins.count() <= MAX_SUMMED_LIVE {
            self.labels.sum_up_the_rest(&self.origins.all(), &self.budgets);
        }
        gauges::render(&self.setup.load(), &self.origins, &self.budgets, self.labels.rest(), &self.services)
    }

    /// For housekeeping.
    pub(crate) fn reassign_labels(&self) {
        let origins = self.origins.all();
        labels::favour_the_busiest(&origins, &self.services.metrics);
        if origins.len() > MAX_SUMMED_LIVE {
            self.labels.sum_up_the_rest(&origins, &self.budgets);
        }
    }
}

/// All origins but the controllers of servers that have no hosts left.
fn listed(control: &Control) -> Vec<Arc<OriginHandle>> {
    let mut origins = control.origins.all();
    origins.retain(|it| ServerName::parse(&it.name).is_none() || control.servers.view(&it.name).is_some());
    origins
}

/// Summing an origin takes about a microsecond. With more than this many, a scrape shows housekeeping's last sums.
const MAX_SUMMED_LIVE: usize = 20_000;
