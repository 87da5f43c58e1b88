//! Wires the parts together, and starts, reloads and stops them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use configuration::{FleetSettings, Settings};
use fleet::Membership;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use store::Kind;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};

use crate::base::slow::run_slow;
use crate::base::watchdog::Watchdog;
use crate::budget::Ledger;
use crate::ca::Ca;
use crate::control::Control;
use crate::egress::{ConnectionPool, ExitRecords, Sessions, Supervisor};
use crate::fleet_link::FleetLink;
use crate::fleet_task::{self, FleetTask};
use crate::metrics::Metrics;
use crate::origin::{Budgets, OriginHandle, OriginTable, Regrouper, Servers};
use crate::persist::{OpenError, Store};
use crate::probe::{Probes, Scheduler};
use crate::report::{Reports, RunReport};
use crate::request::{ExitChecks, Forwarder};
use crate::robots::RobotsFiles;
use crate::server::{self, Server};
use crate::services::Services;
use crate::setup::Setup;

pub struct Proxy {
    pub control: Arc<Control>,
    pub reports: Reports,
    pub probes: Arc<Probes>,
    forwarder: Arc<Forwarder>,
    server: Arc<Server>,
    scheduler: Arc<Scheduler>,
    /// Taken by [`Self::start`].
    unstarted: Mutex<Option<Tasks>>,
}

/// What the proxy needs to know of the process that it runs in.
#[derive(Default)]
pub struct Process {
    /// Every address that the process listens on.
    pub listening: Vec<SocketAddr>,
    pub open_files: usize,
    pub fleet: Option<FleetSettings>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Database(#[from] OpenError),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Cache(#[from] quick_cache::OptionsError),
}

struct Tasks {
    fleet: Option<FleetTask>,
    needs_prober: mpsc::UnboundedReceiver<Arc<OriginHandle>>,
}

impl Proxy {
    /// Loads what is stored. It sends nothing until it is told to serve, to probe or to [`Self::start`].
    pub fn new(settings: Settings, store: Store, process: Process) -> Result<Arc<Self>, StartError> {
        let now = store.clock().now();
        let membership = Membership::new(now);
        let (link, commands) = FleetLink::new(&membership);
        let fleet_link = process.fleet.is_some().then(|| link.clone());
        let services = Arc::new(Services::new(store, Metrics::new(settings.max_origins)?, fleet_link));
        let ledger = Arc::new(Ledger::load(services.clone()));
        let exit_records = Arc::new(ExitRecords::load(services.clone(), ledger.clone()));
        let exits = exit_records.exits(&settings.exits, None);
        let accounts = ledger.accounts("proxy", "", settings.budget);
        let setup = Setup::new(settings, exits, accounts, Arc::new(ArcSwap::from_pointee(process.listening)), 0, now);
        let origins = Arc::new(OriginTable::new(services.clone(), ledger.clone()));
        let regrouper = Arc::new(Regrouper::start(&setup, origins.clone(), ledger.clone(), services.clone()));
        let setup = Arc::new(ArcSwap::from_pointee(setup));
        let servers = Arc::new(Servers::load(setup.clone(), origins.clone(), services.clone()));
        if let Some(error) = services.store.first_read_error() {
            return Err(error.into());
        }
        let supervisor = Arc::new(Supervisor::new(services.clone()));

        let (max_clients, max_idle_connections) = divide_files(process.open_files);
        let budgets = Budgets { setup: setup.clone(), ledger: ledger.clone() };
        let (prober_sender, needs_prober) = mpsc::unbounded_channel();
        let forwarder = Arc::new(Forwarder {
            setup: setup.clone(),
            services: services.clone(),
            origins: origins.clone(),
            regrouper: regrouper.clone(),
            servers: servers.clone(),
            ledger: ledger.clone(),
            budgets: budgets.clone(),
            supervisor: supervisor.clone(),
            sessions: Sessions::new(),
            exit_checks: ExitChecks::new(max_idle_connections),
            connections: ConnectionPool::new(max_idle_connections),
            controls: Default::default(),
            needs_prober: prober_sender,
        });
        let robots = Arc::new(RobotsFiles::new(forwarder.clone())?);
        let probes = Arc::new(Probes::new(forwarder.clone(), robots.clone()));
        let scheduler = Arc::new(Scheduler::new(forwarder.clone(), robots.clone(), probes.clone()));
        let (replay_memory, working) = Default::default();
        let room = Arc::new(Semaphore::new(max_clients));
        let server =
            Arc::new(Server { forwarder: forwarder.clone(), robots, replay_memory, working, max_clients, room });
        let fleet = process.fleet.map(|settings| FleetTask {
            settings,
            membership,
            link,
            commands,
            setup: setup.clone(),
            origins: origins.clone(),
            ledger: ledger.clone(),
            services: services.clone(),
            last_complaint: String::new(),
        });
        let control = Arc::new(Control { setup, origins, regrouper, servers, supervisor, exit_records, services });
        let reports = Reports::new(control.clone(), budgets);
        let unstarted = Mutex::new(Some(Tasks { fleet, needs_prober }));
        Ok(Arc::new(Self { control, reports, probes, forwarder, server, scheduler, unstarted }))
    }

    /// Starts the background work: housekeeping, the fleet, and probes that have a `probe.url`.
    pub async fn start(self: &Arc<Self>) {
        self.spawn_tasks();
        self.scheduler.start_probers().await;
    }

    /// Apart from [`Self::start`], so that the tasks are compiled in this crate.
    fn spawn_tasks(self: &Arc<Self>) {
        let Some(tasks) = self.unstarted.lock().take() else { return };
        let watchdog = self.watchdog();
        watchdog.spawn("keeps house", self.clone().repeat(HOUSEKEEPING_EVERY, HOUSEKEEPING_EVERY, Self::tidy));
        watchdog.spawn("deletes what has expired", self.clone().repeat(Duration::ZERO, SWEEP_EVERY, Self::sweep));
        watchdog.spawn("schedules probes", self.scheduler.clone().run(tasks.needs_prober));
        if let Some(fleet) = tasks.fleet {
            watchdog.spawn("talks to Redis", fleet.run());
            watchdog.spawn("shares servers with the fleet", self.forwarder.servers.clone().share());
        }
        self.supervise_exits();
    }

    /// Serves until [`Self::shut_down`].
    ///
    /// A future is compiled in the crate that polls it. The box keeps the request path in this one, which is optimised.
    #[inline(never)]
    pub fn serve(self: Arc<Self>, listener: TcpListener, ca: Arc<Ca>) -> BoxFuture<'static, ()> {
        Box::pin(server::serve(self.server.clone(), listener, ca))
    }

    /// Gives a `curtsy run` a port of its own at `address`, or lets it keep the one that it has.
    pub fn serve_run(&self, id: u64, address: SocketAddr, ca: Arc<Ca>) -> std::io::Result<RunReport> {
        let (run, listen) = server::serve_run(&self.server, id, address, ca)?;
        Ok(self.reports.run(&run, listen))
    }

    pub fn end_run(&self, id: u64) {
        self.forwarder.services.run_ports.release(id);
    }

    /// Keeps queues, holds and knees. Calls must not overlap.
    pub async fn reload(self: &Arc<Self>, settings: Settings) {
        let Forwarder { setup, services, origins, regrouper, .. } = &*self.forwarder;
        let new = self.off_the_runtime(|proxy| proxy.next_setup(settings)).await;
        // An origin that is not in memory is read back from the database, which must be up to date by then.
        services.store.flush_briefly().await;
        let left_behind = regrouper.reload(setup, new.clone()).await;

        self.supervise_exits();
        for origin in left_behind {
            origin.dismiss_waiters();
        }
        for origin in origins.all() {
            origin.set_rule(new.rule_of(&origin.name));
            tokio::task::consume_budget().await;
        }
        self.forwarder.servers.follow_setup();
        services.store.flush_briefly().await;
        self.scheduler.start_probers().await;
    }

    /// Refuses what is queued, gives what is in flight up to `drain`, and saves.
    pub async fn shut_down(&self, drain: Duration) {
        let Forwarder { services, origins, .. } = &*self.forwarder;
        services.shutdown.cancel();
        for origin in origins.all() {
            origin.dismiss_waiters();
        }
        self.server.working.close();
        if tokio::time::timeout(drain, self.server.working.wait()).await.is_err() {
            tracing::warn!("Cutting off what is still in flight; raise `drain` to give it longer.");
        }
        if let Some(fleet) = &services.fleet {
            fleet_task::leave(fleet, origins).await;
        }
        self.save().await;
    }

    /// Saves all that a restart needs, the last slots included.
    pub async fn save(&self) {
        let Forwarder { setup, services, origins, .. } = &*self.forwarder;
        origins.save_those_not_at_rest();
        self.control.exit_records.save(&setup.load().all_exits);
        services.store.checkpoint().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.forwarder.services.shutdown.is_cancelled()
    }

    /// For every task that runs as long as the process does.
    pub fn watchdog(&self) -> &Watchdog {
        &self.forwarder.services.watchdog
    }

    fn supervise_exits(&self) {
        let setup = self.forwarder.setup.load();
        self.forwarder.supervisor.supervise(setup.exit_tables.clone(), &setup.all_exits);
    }

    fn next_setup(&self, settings: Settings) -> Arc<Setup> {
        let Forwarder { setup, services, ledger, .. } = &*self.forwarder;
        let old = setup.load_full();
        services.metrics.max_origins.store(settings.max_origins, Relaxed);
        let exits = self.control.exit_records.exits(&settings.exits, Some(&old.all_exits));
        let accounts = ledger.accounts("proxy", "", settings.budget);
        let (own, generation) = (old.network.guard.own.clone(), old.defaults.generation + 1);
        Arc::new(Setup::new(settings, exits, accounts, own, generation, services.clock.now()))
    }

    async fn repeat(self: Arc<Self>, first_after: Duration, every: Duration, work: fn(&Self)) {
        let (shutdown, mut pause) = (&self.forwarder.services.shutdown, first_after);
        while shutdown.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            self.off_the_runtime(work).await;
            pause = every;
        }
    }

    async fn off_the_runtime<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let proxy = self.clone();
        run_slow(move || work(&proxy)).await
    }

    /// Deletes from the database what has expired. docs/state.md has the rule.
    fn sweep(&self) {
        let Control { setup, services, origins, servers, exit_records, .. } = &*self.control;
        let deleted_origins = services.store.sweep(Kind::Origin, KEPT_UNUSED_FOR, |name, age| {
            if self.is_stopping() || !origins.has_expired(name, age, &setup.load()) {
                return false;
            }
            // A server's controller is in use for as long as it has hosts.
            servers.expire(name);
            origins.drop_if_idle(name)
        });
        let deleted_exits = services.store.sweep(Kind::Exit, KEPT_UNUSED_FOR, |name, _| {
            !self.is_stopping() && exit_records.drop_if_removed(name, &setup.load().all_exits)
        });
        self.server.robots.prune();
        if deleted_origins + deleted_exits > 0 {
            tracing::info!(origins = deleted_origins, exits = deleted_exits, "Deleted what had expired.");
        }
    }

    fn tidy(&self) {
        let Forwarder { setup, services, origins, regrouper, ledger, connections, .. } = &*self.forwarder;
        let now = services.clock.now();
        connections.trim(now);
        self.reports.reassign_labels();
        if services.fleet.is_some() {
            for origin in origins.all() {
                origin.retire_if_idle();
            }
        }
        ledger.close_lapsed(now);
        regrouper.drop_lapsed();
        self.forwarder.servers.drop_spent();
        self.control.exit_records.save(&setup.load().all_exits);
    }
}

/// The most clients, and the most idle connections to sites, that so many descriptors allow.
fn divide_files(open_files: usize) -> (usize, usize) {
    let files = open_files.saturating_sub(RESERVED_FILES);
    let max_idle = (files / 8).clamp(4, MAX_IDLE_CONNECTIONS);
    let in_use = files.saturating_sub(max_idle);
    ((in_use / 2).max(in_use.saturating_sub(RESERVED_FOR_SITES)).max(1), max_idle)
}

/// Descriptors for the database, the listeners, DNS and the admin port.
const RESERVED_FILES: usize = 48;
/// A client needs a second descriptor only while its request is in flight, and most are waiting for their turn.
const RESERVED_FOR_SITES: usize = 4096;
const MAX_IDLE_CONNECTIONS: usize = 1024;
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(20);
const SWEEP_EVERY: Duration = Duration::from_secs(3600);
const KEPT_UNUSED_FOR: Duration = Duration::from_secs(30 * 86_400);
