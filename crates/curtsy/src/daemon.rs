//! A running proxy, with its ports and its state folder.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use configuration::{Config, Sources};
use proxy::{Ca, Process, Proxy, Store, reachable};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::SIGXFSZ;
use store::{Folder, Owner};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::admin::Admin;
use crate::cli::Usage;
use crate::fingerprint::FingerprintFile;
use crate::invocation::Invocation;
use crate::reload::{LoadedSettings, Reloader, StartupSettings};

pub struct Daemon {
    pub proxy: Arc<Proxy>,
    pub reloader: Arc<Reloader>,
    pub owner: Owner,
    pub invocation: Arc<Invocation>,
    _folder: Folder,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ports {
    Configured,
    /// On loopback, for a command that needs a proxy only while it runs.
    AnyFree,
}

/// Linux's usual ceiling, and the lower one that macOS enforces whatever the hard limit says.
const OPEN_FILES_TO_TRY: [u64; 2] = [1 << 20, 10_240];

impl Daemon {
    pub async fn start(mut config: Config, sources: Sources, ports: Ports) -> Result<Self> {
        // A limit on file sizes should fail a write, as a full disk does, and not end the process.
        drop(signal(SignalKind::from_raw(SIGXFSZ))?);
        let folder = Folder::claim(&config.state_dir)?;
        let any_free = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let (listener, admin_listener) = match ports {
            Ports::Configured => (bind(config.listen, "listen")?, bind(config.admin_listen, "admin.listen")?),
            Ports::AnyFree => (bind(any_free, "listen")?, bind(any_free, "admin.listen")?),
        };
        let listening = [listener.local_addr()?, admin_listener.local_addr()?];
        let store = Store::open(folder.path())?;
        let ca = Arc::new(authority(&config)?);
        for warning in ca.warnings() {
            tracing::warn!("{warning}");
        }
        let is_shared = ports == Ports::AnyFree;
        let id = getrandom::u64().context("cannot get a random number")?;
        let startup = StartupSettings::of(&config, is_shared);
        startup.adjust(&mut config);
        let loaded = LoadedSettings::of(&config);
        let fingerprint = FingerprintFile::create(folder.path(), id, &config.traffic);
        let invocation = Arc::new(Invocation::of(&config));
        let process = Process { listening: listening.to_vec(), open_files: raise_file_limit(), fleet: config.fleet };
        let proxy = Proxy::new(config.proxy, store, process)?;
        let reloader = Arc::new(Reloader::new(proxy.clone(), sources, startup, loaded, fingerprint));
        proxy.start().await;

        let [proxy_address, admin] = listening.map(reachable);
        let owner = Owner { pid: std::process::id(), proxy: proxy_address, admin, id: Some(id), is_shared };
        if let Err(error) = folder.announce(owner) {
            tracing::warn!("Other commands will not find this daemon through {}: {error}", folder.path().display());
        }
        tokio::spawn(proxy.clone().serve(listener, ca.clone()));
        let live = Some((reloader.clone(), ca));
        let admin = Admin { proxy: proxy.clone(), live, invocation: Some(invocation.clone()) };
        proxy.watchdog().spawn("serves the admin port", admin.serve(admin_listener));
        Ok(Self { proxy, reloader, owner, invocation, _folder: folder })
    }

    pub async fn stop(self) {
        let drain = self.reloader.drain().await;
        self.proxy.shut_down(drain).await;
    }
}

pub fn authority(config: &Config) -> Result<Ca> {
    match &config.own_ca {
        Some((certificate, key)) => {
            Ca::from_files(certificate, key).map_err(|e| Usage(format!("tls.ca_cert: {e}")).into())
        }
        None => Ca::in_folder(&config.state_dir).context("cannot set up the CA"),
    }
}

fn bind(address: SocketAddr, key: &str) -> Result<TcpListener> {
    proxy::listen(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!("{address} is in use; stop what listens there, or set another `{key}`"),
        _ => anyhow!("cannot listen on {address}: {error}; set another `{key}`"),
    })
}

/// Returns the limit that is in force afterwards.
pub fn raise_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let mut limit = current.unwrap_or(OPEN_FILES_TO_TRY[0]);
    for wanted in OPEN_FILES_TO_TRY {
        let wanted = wanted.min(maximum.unwrap_or(u64::MAX));
        if wanted > limit && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            limit = wanted;
        }
    }
    limit.try_into().unwrap_or(usize::MAX)
}
