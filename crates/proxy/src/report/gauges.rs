//! The series that are read off the proxy's state when Prometheus asks.

use std::sync::atomic::Ordering::Relaxed;

use pace::Moment;
use prometheus::{CounterVec, GaugeVec, IntCounter, Opts, Registry, TextEncoder};

use super::labels::Sums;
use crate::budget::Accounts;
use crate::egress::{Condition, ExitTable};
use crate::metrics::OTHER;
use crate::origin::{Budgets, OriginTable};
use crate::services::Services;
use crate::setup::Setup;

/// The series of one scrape. Building them anew each time leaves no stale ones behind.
struct Scrape {
    registry: Registry,
    budgets: GaugeVec,
    now: Moment,
}

/// `rest` is the sums of the origins without a label.
pub fn render(
    setup: &Setup,
    origins: &OriginTable,
    budgets: &Budgets,
    rest: Option<Sums>,
    services: &Services,
) -> prometheus::Result<String> {
    let scrape = Scrape::new(services.clock.now())?;
    scrape.add_budgets(&setup.accounts);
    let mut sums = Vec::from_iter(rest.map(|sums| (OTHER.into(), sums)));
    for origin in services.metrics.labelled().iter().filter_map(|name| origins.resident(name)) {
        origin.view(|view| {
            scrape.add_budgets(&budgets.of_origin(view));
            sums.push((view.name.to_string(), Sums::default().with(view, budgets)));
        });
    }
    scrape.add_origins(&sums)?;
    scrape.add_learned(&sums)?;
    scrape.add_exits(&setup.all_exits)?;
    scrape.add_process(services)?;
    TextEncoder::new().encode_to_string(&[services.metrics.gather(), scrape.registry.gather()].concat())
}

impl Scrape {
    fn new(now: Moment) -> prometheus::Result<Self> {
        let options = Opts::new("curtsy_budget_used_ratio", "The part of a budget that is spent.");
        let (registry, budgets) = (Registry::new(), GaugeVec::new(options, &["scope", "kind", "name"])?);
        registry.register(Box::new(budgets.clone()))?;
        Ok(Self { registry, budgets, now })
    }

    fn add_budgets(&self, accounts: &Accounts) {
        for line in accounts.lines() {
            let used = line.used(self.now) as f64 / line.allowance.amount.max(1) as f64;
            self.budgets.with_label_values(&line.names()).set(used);
        }
    }

    fn add_origins(&self, origins: &[(String, Sums)]) -> prometheus::Result<()> {
        let rate = self.gauge("curtsy_rate_per_second", "The rate in force, summed over exits.", &["origin"])?;
        let knee = self.gauge("curtsy_knee_per_second", "The measured knee, summed over exits.", &["origin"])?;
        let hold = self.gauge("curtsy_hold_seconds", "What is left of the longest hold.", &["origin"])?;
        let queue = self.gauge("curtsy_queue_depth", "Requests that are waiting.", &["origin"])?;
        let waiting =
            self.gauge("curtsy_waiting_requests", "Waiting requests, by what they wait for.", &["origin", "cause"])?;
        for (label, sums) in origins {
            let mut queued = 0.0;
            for (cause, count) in sums.waiting.entries() {
                waiting.with_label_values(&[label, cause.name()]).set(count as f64);
                queued += count as f64;
            }
            let values = [(&rate, sums.rate), (&knee, sums.knee), (&hold, Some(sums.hold)), (&queue, Some(queued))];
            for (gauge, value) in values {
                if let Some(value) = value {
                    gauge.with_label_values(&[label]).set(value);
                }
            }
        }
        Ok(())
    }

    fn add_learned(&self, origins: &[(String, Sums)]) -> prometheus::Result<()> {
        let refusals = self.gauge("curtsy_learned_refusals", "Kinds of reply found to be refusals.", &["origin"])?;
        let scopes = self.gauge("curtsy_scopes", "Limits that are not per host and exit.", &["origin", "scope"])?;
        for (label, sums) in origins {
            refusals.with_label_values(&[label]).set(sums.learned_refusals as f64);
            for (scope, count) in
                [("route", sums.routes), ("server", sums.on_servers), ("all-exits", sums.shared_limits)]
            {
                scopes.with_label_values(&[label, scope]).set(count as f64);
            }
        }
        Ok(())
    }

    fn add_exits(&self, exits: &ExitTable) -> prometheus::Result<()> {
        let up =
            self.gauge("curtsy_exit_up", "1 if the exit is in use, 0 if it is down, disabled or spent.", &["exit"])?;
        let bytes = self.exit_counter("curtsy_exit_bytes_total", "Bytes on the wire, in both directions.")?;
        let wasted = self.exit_counter("curtsy_exit_wasted_bytes_total", "Bytes spent on refusals and block pages.")?;
        let cost = self.exit_counter("curtsy_exit_cost_total", "Bytes on the wire, priced by cost_per_gb.")?;
        for exit in &exits.members {
            let (label, traffic) = ([&*exit.name], exit.usage.since_start());
            up.with_label_values(&label).set(f64::from(exit.condition(self.now) == Condition::Up));
            bytes.with_label_values(&label).inc_by(traffic.bytes as f64);
            wasted.with_label_values(&label).inc_by(traffic.wasted_bytes as f64);
            if let Some(amount) = exit.cost(traffic.bytes) {
                cost.with_label_values(&label).inc_by(amount);
            }
            self.add_budgets(&exit.accounts);
        }
        Ok(())
    }

    fn add_process(&self, services: &Services) -> prometheus::Result<()> {
        let build = self.gauge("curtsy_build_info", "The running release.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
        let is_saving = services.store.is_saving();
        self.set("curtsy_state_saving", "1, or 0 while the database cannot be written.", is_saving.into())?;
        let Some(fleet) = &services.fleet else { return Ok(()) };
        self.set("curtsy_fleet_shared", "1 while sharing through Redis, 0 while apart.", fleet.is_shared().into())?;
        self.set("curtsy_fleet_instances", "Instances in the fleet, as last known.", fleet.instances().into())?;
        let trips = IntCounter::new("curtsy_fleet_round_trips_total", "Round trips to Redis.")?;
        trips.inc_by(fleet.round_trips.load(Relaxed));
        self.registry.register(Box::new(trips))
    }

    fn set(&self, name: &str, help: &str, value: f64) -> prometheus::Result<()> {
        self.gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
        Ok(())
    }

    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        self.registry.register(Box::new(gauge.clone())).map(|()| gauge)
    }

    fn exit_counter(&self, name: &str, help: &str) -> prometheus::Result<CounterVec> {
        let counter = CounterVec::new(Opts::new(name, help), &["exit"])?;
        self.registry.register(Box::new(counter.clone())).map(|()| counter)
    }
}
