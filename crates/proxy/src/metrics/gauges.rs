//! The series that are read off the proxy's state when Prometheus asks.

use std::sync::atomic::Ordering::Relaxed;

use prometheus::{CounterVec, GaugeVec, IntCounter, Opts, Registry, TextEncoder};

use super::OTHER;
use super::sums::Sums;
use crate::budget::Accounts;
use crate::exit::Condition;
use crate::proxy::Proxy;

/// Summing an origin takes about a microsecond. With more than this many, a scrape shows housekeeping's last sums.
const MOST_SUMMED_LIVE: usize = 20_000;

/// The series of one scrape. Building them anew each time leaves no stale ones behind.
struct Scrape(Registry);

impl Proxy {
    /// In Prometheus's text format.
    pub fn metrics(&self) -> prometheus::Result<String> {
        let scrape = Scrape(Registry::new());
        let budgets = scrape.gauge(
            "curtsy_budget_used_ratio",
            "The part of a budget that is spent.",
            &["scope", "kind", "name"],
        )?;
        let now = self.services.clock.now();
        let add_budgets = |accounts: &Accounts| {
            for line in accounts.lines() {
                budgets
                    .with_label_values(&line.names())
                    .set(line.used(now) as f64 / line.allowance.amount.max(1) as f64);
            }
        };
        add_budgets(&self.setup.load().accounts);
        self.add_origins(&scrape, &add_budgets)?;
        self.add_exits(&scrape, &add_budgets)?;
        let build = scrape.gauge("curtsy_build_info", "The running release.", &["version"])?;
        build.with_label_values(&[crate::VERSION]).set(1.0);
        let saving = scrape.gauge("curtsy_state_saving", "1, or 0 while the database cannot be written.", &[])?;
        saving.with_label_values::<&str>(&[]).set(f64::from(self.services.keeper.is_saving()));
        if let Some(fleet) = &self.services.fleet {
            let shared = scrape.gauge("curtsy_fleet_shared", "1 while sharing through Redis, 0 while apart.", &[])?;
            shared.with_label_values::<&str>(&[]).set(f64::from(fleet.is_shared()));
            let instances = scrape.gauge("curtsy_fleet_instances", "Instances in the fleet, as last known.", &[])?;
            instances.with_label_values::<&str>(&[]).set(fleet.instances.load(Relaxed).into());
            let trips = IntCounter::new("curtsy_fleet_round_trips_total", "Round trips to Redis.")?;
            trips.inc_by(fleet.round_trips.load(Relaxed));
            scrape.0.register(Box::new(trips))?;
        }
        TextEncoder::new().encode_to_string(&[self.services.metrics.registry.gather(), scrape.0.gather()].concat())
    }

    fn add_origins(&self, scrape: &Scrape, add_budgets: &dyn Fn(&Accounts)) -> prometheus::Result<()> {
        let (now, metrics) = (self.services.clock.now(), &self.services.metrics);
        if self.sites.count() <= MOST_SUMMED_LIVE {
            metrics.sum_up_the_rest(&self.sites.all(), now);
        }
        let labels = metrics.labelled.lock().clone();
        let sites: Vec<_> = labels.iter().filter_map(|name| self.sites.resident(name)).collect();
        let own = sites.iter().map(|site| {
            let state = site.lock();
            add_budgets(&self.ledger.accounts("origin", &site.name, state.rule.policy.budget));
            (&*site.name, Sums::default().with(&state, now))
        });
        let rest = metrics.rest.lock().map(|sums| (OTHER, sums));
        let rate = scrape.gauge("curtsy_rate_per_second", "The rate in force, summed over exits.", &["origin"])?;
        let knee = scrape.gauge("curtsy_knee_per_second", "The measured knee, summed over exits.", &["origin"])?;
        let hold = scrape.gauge("curtsy_hold_seconds", "What is left of the longest hold.", &["origin"])?;
        let queue = scrape.gauge("curtsy_queue_depth", "Requests waiting for their turn.", &["origin"])?;
        for (label, sums) in own.chain(rest) {
            let values =
                [(&rate, sums.rate), (&knee, sums.knee), (&hold, Some(sums.hold)), (&queue, Some(sums.queued as f64))];
            for (gauge, value) in values {
                value.into_iter().for_each(|value| gauge.with_label_values(&[label]).set(value));
            }
        }
        Ok(())
    }

    fn add_exits(&self, scrape: &Scrape, add_budgets: &dyn Fn(&Accounts)) -> prometheus::Result<()> {
        let up = scrape.gauge(
            "curtsy_exit_up",
            "1 if the exit is in use, 0 if it is down, disabled or spent.",
            &["exit"],
        )?;
        let bytes = scrape.exit_counter("curtsy_exit_bytes_total", "Bytes on the wire, in both directions.")?;
        let wasted =
            scrape.exit_counter("curtsy_exit_wasted_bytes_total", "Bytes spent on refusals and block pages.")?;
        let cost = scrape.exit_counter("curtsy_exit_cost_total", "Bytes on the wire, priced by cost_per_gb.")?;
        let now = self.services.clock.now();
        for exit in &self.setup.load().all_exits.members {
            let (label, totals) = ([&*exit.name], exit.usage.this_run());
            up.with_label_values(&label).set(f64::from(exit.condition(now) == Condition::Up));
            bytes.with_label_values(&label).inc_by(totals.bytes as f64);
            wasted.with_label_values(&label).inc_by(totals.wasted_bytes as f64);
            exit.cost(totals.bytes).into_iter().for_each(|amount| cost.with_label_values(&label).inc_by(amount));
            add_budgets(&exit.accounts);
        }
        Ok(())
    }
}

impl Scrape {
    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(gauge.clone())).map(|()| gauge)
    }

    fn exit_counter(&self, name: &str, help: &str) -> prometheus::Result<CounterVec> {
        let counter = CounterVec::new(Opts::new(name, help), &["exit"])?;
        self.0.register(Box::new(counter.clone())).map(|()| counter)
    }
}
