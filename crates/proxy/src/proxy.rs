//! The proxy as a whole: starting, reloading, housekeeping and stopping.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use pace::Moment;
use store::Kind;

use crate::budget::Ledger;
use crate::exchange::ReplayMemory;
use crate::exit::{ExitRecords, Sessions};
use crate::fleet::Fleet;
use crate::keeper::Keeper;
use crate::metrics::Metrics;
use crate::probe::Probes;
use crate::robots::RobotsFiles;
use crate::services::Services;
use crate::settings::{FleetSettings, Settings};
use crate::setup::Setup;
use crate::site::{Order, Site, Sites};
use crate::upstream::Pool;

pub struct Proxy {
    pub(crate) setup: ArcSwap<Setup>,
    pub(crate) services: Arc<Services>,
    pub(crate) sites: Arc<Sites>,
    pub(crate) ledger: Ledger,
    pub(crate) exit_records: ExitRecords,
    pub(crate) sessions: Sessions,
    pub(crate) pool: Pool,
    pub(crate) robots: RobotsFiles,
    pub(crate) probes: Probes,
    pub(crate) replay_memory: ReplayMemory,
    /// Each connection holds a clone while it has work in hand.
    pub(crate) working: Arc<()>,
    pub(crate) most_clients: usize,
    pub(crate) started_at: Moment,
}

/// What the proxy needs to know of the process that it runs in.
#[derive(Default)]
pub struct Process {
    /// Every address that the process listens on.
    pub listening: Vec<SocketAddr>,
    pub open_files: usize,
    pub fleet: Option<FleetSettings>,
}

/// Descriptors for the database, the listeners, DNS and the admin port.
const RESERVED_FILES: usize = 48;
/// A client needs a second descriptor only while its request is in flight, and most are waiting for their turn.
const RESERVED_FOR_SITES: usize = 4096;
const MOST_IDLE_CONNECTIONS: usize = 1024;
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(20);

impl Proxy {
    /// Loads what is stored. It sends nothing until it is told to serve, to probe or to [`Self::start`].
    pub fn new(settings: Settings, keeper: Keeper, process: Process) -> prometheus::Result<Arc<Self>> {
        let clock = keeper.clock();
        let ledger = Ledger::default();
        for (key, balance) in keeper.latest(Kind::Budget, u32::MAX) {
            balance.into_iter().for_each(|balance| ledger.restore(&key, balance));
        }
        let exit_records = ExitRecords::load(&keeper);
        let fleet = process.fleet.map(|fleet| Fleet::new(fleet, ledger.ration.clone(), clock.now()));
        let services = Arc::new(Services::new(clock, keeper, Metrics::new(settings.max_origins)?, fleet));
        let exits = exit_records.exits(&settings.exits, None, &ledger);
        let accounts = ledger.accounts("proxy", "", settings.budget);
        let setup = Setup::new(settings, exits, accounts, process.listening, 0, clock.now());
        let files = process.open_files.saturating_sub(RESERVED_FILES);
        let most_idle = (files / 8).clamp(4, MOST_IDLE_CONNECTIONS);
        let in_use = files.saturating_sub(most_idle);
        Ok(Arc::new(Self {
            sites: Arc::new(Sites::load(&setup, services.clone())),
            setup: ArcSwap::from_pointee(setup),
            services,
            ledger,
            exit_records,
            sessions: Sessions::new(),
            pool: Pool::new(most_idle),
            robots: RobotsFiles::new(),
            probes: Probes::new(),
            replay_memory: ReplayMemory::default(),
            working: Arc::new(()),
            most_clients: (in_use / 2).max(in_use.saturating_sub(RESERVED_FOR_SITES)).max(1),
            started_at: clock.now(),
        }))
    }

    /// Starts the background work: housekeeping, the fleet, and probes that have a `probe.url`.
    pub async fn start(self: &Arc<Self>) {
        tokio::spawn(keep_house(Arc::downgrade(self)));
        tokio::spawn(self.clone().keep_with_fleet());
        self.watch_spent_exits();
        self.start_probers().await;
    }

    /// Keeps queues, holds and knees. Calls must not overlap.
    pub async fn reload(self: &Arc<Self>, settings: Settings) {
        let old = self.setup.load_full();
        self.services.metrics.max_origins.store(settings.max_origins, Relaxed);
        let exits = self.exit_records.exits(&settings.exits, Some(&old.all_exits), &self.ledger);
        let accounts = self.ledger.accounts("proxy", "", settings.budget);
        let (generation, now) = (old.defaults.generation + 1, self.services.clock.now());
        let new = Arc::new(Setup::new(settings, exits, accounts, old.guard.own.clone(), generation, now));
        self.setup.store(new.clone());
        for site in self.sites.all() {
            site.step(|state, now| site.follow(state, new.rule_of(&site.name), now));
            self.pass_on_hold(&site, &new).await;
            tokio::task::consume_budget().await;
        }
        self.watch_spent_exits();
        self.start_probers().await;
    }

    /// A host that joins or leaves a group goes by another name from then on, and its hold or pause must go with it.
    async fn pass_on_hold(&self, site: &Arc<Site>, setup: &Setup) {
        let Some(target) = site.lock().last_target.clone() else { return };
        let (name, rule) = setup.place_of(&target);
        if *name == *site.name {
            return;
        }
        let summary = site.step(|state, now| {
            state.last_target = None;
            state.origin.summary(now, &state.rule.pace)
        });
        let heir = self.sites.get(name, rule).await;
        let hold = (!summary.held_for.is_zero())
            .then_some(Order::Feedback { exit: None, retry_after: Some(summary.held_for) });
        for order in hold.into_iter().chain(summary.paused.then_some(Order::Pause)) {
            let _ = heir.order(order).await;
        }
    }

    /// Refuses what is queued, gives what is in flight up to `drain`, and saves.
    pub async fn shut_down(&self, drain: Duration) {
        self.services.stop();
        self.sites.all().iter().for_each(Site::close);
        let drained = async {
            while Arc::strong_count(&self.working) > 1 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        if tokio::time::timeout(drain, drained).await.is_err() {
            tracing::warn!("Cutting off what is still in flight; raise `drain` to give it longer.");
        }
        tokio::join!(self.save(), self.leave_fleet());
    }

    pub async fn save(&self) {
        self.save_exits();
        self.services.keeper.flush().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.services.is_stopping()
    }

    fn tidy(&self) {
        let now = self.services.clock.now();
        self.pool.trim(now);
        let sites = self.sites.all();
        self.services.metrics.favour_the_busiest(&sites);
        self.services.metrics.sum_up_the_rest(&sites, now);
        sites.iter().filter(|_| self.services.fleet.is_some()).for_each(|site| site.give_up_idle_role(now));
        self.ledger.close_lapsed(now).into_iter().for_each(|key| self.services.keeper.delete(Kind::Budget, key));
        self.save_exits();
    }
}

async fn keep_house(proxy: Weak<Proxy>) {
    loop {
        tokio::time::sleep(HOUSEKEEPING_EVERY).await;
        let Some(proxy) = proxy.upgrade() else { return };
        let _ = tokio::task::spawn_blocking(move || proxy.tidy()).await;
    }
}
