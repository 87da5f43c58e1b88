//! A running proxy, with its ports and its state folder.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use configuration::{Config, LogFormat, Sources};
use proxy::{Ca, FleetSettings, Keeper, Process, Proxy};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::SIGXFSZ;
use store::{Folder, Owner};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;

use crate::admin::Admin;
use crate::cli::{self, Usage};
use crate::{logging, output};

pub struct Daemon {
    pub proxy: Arc<Proxy>,
    pub reloader: Arc<Reloader>,
    pub owner: Owner,
    folder: Folder,
}

pub enum Ports {
    Configured,
    /// On loopback, for a command that needs a proxy only while it runs.
    AnyFree,
}

/// Applies a changed configuration, all or nothing.
pub struct Reloader {
    proxy: Arc<Proxy>,
    sources: Sources,
    at_start: NeedsRestart,
    /// The drain and the admin token as last loaded. Its lock also keeps reloads from overlapping.
    pub current: Mutex<(Duration, Option<String>)>,
}

#[derive(PartialEq)]
struct NeedsRestart {
    listen: SocketAddr,
    admin_listen: SocketAddr,
    state_dir: PathBuf,
    own_ca: Option<(PathBuf, PathBuf)>,
    log_format: LogFormat,
    fleet: Option<FleetSettings>,
}

const BACKLOG: u32 = 4096;
/// Linux's usual ceiling, and the lower one that macOS enforces whatever the hard limit says.
const OPEN_FILES_TO_TRY: [u64; 2] = [1 << 20, 10_240];

impl Daemon {
    pub async fn start(config: Config, sources: Sources, ports: Ports) -> Result<Self> {
        // A limit on file sizes should fail a write, as a full disk does, and not end the process.
        drop(signal(SignalKind::from_raw(SIGXFSZ))?);
        let folder = Folder::claim(&config.state_dir)?;
        let any_free = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let (listener, admin_listener) = match ports {
            Ports::Configured => (bind(config.listen, "listen")?, bind(config.admin_listen, "admin.listen")?),
            Ports::AnyFree => (bind(any_free, "listen")?, bind(any_free, "admin.listen")?),
        };
        let listening = [listener.local_addr()?, admin_listener.local_addr()?];
        let keeper = Keeper::open(folder.path())?;
        let ca = Arc::new(authority(&config)?);
        let at_start = NeedsRestart::of(&config);
        let process = Process { listening: listening.to_vec(), open_files: raise_file_limit(), fleet: config.fleet };
        let proxy = Proxy::new(config.proxy, keeper, process)?;
        let current = Mutex::new((config.drain, config.admin_token));
        let reloader = Arc::new(Reloader { proxy: proxy.clone(), sources, at_start, current });
        proxy.start().await;

        let owner = Owner { pid: std::process::id(), proxy: reachable(listening[0]), admin: reachable(listening[1]) };
        if let Err(error) = folder.announce(owner) {
            tracing::warn!("Other commands will not find this daemon through {}: {error}", folder.path().display());
        }
        tokio::spawn(proxy.clone().serve(listener, ca.clone()));
        tokio::spawn(Admin { proxy: proxy.clone(), live: Some((reloader.clone(), ca)) }.serve(admin_listener));
        Ok(Self { proxy, reloader, owner, folder })
    }

    pub async fn stop(self) {
        let drain = self.reloader.current.lock().await.0;
        self.proxy.shut_down(drain).await;
    }

    /// Stops a daemon that a command started for itself, once no other command is using it.
    pub async fn stop_when_unused(self) {
        let mut has_said = false;
        let _closed = loop {
            match self.folder.close_to_visits() {
                Ok(None) if !std::mem::replace(&mut has_said, true) => {
                    output::remark("waiting for another curtsy command that is using this one's proxy");
                }
                Ok(None) => tokio::time::sleep(Duration::from_millis(100)).await,
                closed => break closed,
            }
        };
        self.stop().await;
    }
}

impl Reloader {
    /// Returns the keys that changed but take effect only at a restart.
    pub async fn reload(&self) -> Result<Vec<&'static str>, Usage> {
        let mut current = self.current.lock().await;
        let result = cli::load(&self.sources).and_then(|config| self.check_listener(config));
        let config = result.inspect_err(|error| tracing::error!("Not reloaded, and nothing has changed: {error}"))?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let pending = self.at_start.differences(&NeedsRestart::of(&config));
        logging::set_level(config.log_level);
        self.proxy.reload(config.proxy).await;
        *current = (config.drain, config.admin_token);
        if pending.is_empty() {
            tracing::info!("Reloaded the configuration.");
        } else {
            tracing::warn!("Reloaded the configuration, but a restart is needed for: {}.", pending.join(", "));
        }
        Ok(pending)
    }

    /// A file that moves the proxy to loopback may drop its access rules, but the old listener stays until a restart.
    fn check_listener(&self, config: Config) -> Result<Config, Usage> {
        let (bound, listen) = (self.at_start.listen, config.listen);
        if listen.ip().is_loopback() && !bound.ip().is_loopback() {
            return Err(Usage(format!(
                "listen: moving from {bound} to {listen} changes who is let in, so it needs a restart"
            )));
        }
        Ok(config)
    }
}

impl NeedsRestart {
    fn of(config: &Config) -> Self {
        let Config { listen, admin_listen, log_format, .. } = *config;
        Self {
            listen,
            admin_listen,
            log_format,
            state_dir: config.state_dir.clone(),
            own_ca: config.own_ca.clone(),
            fleet: config.fleet.clone(),
        }
    }

    fn differences(&self, other: &Self) -> Vec<&'static str> {
        let keys = [
            ("listen", self.listen != other.listen),
            ("admin.listen", self.admin_listen != other.admin_listen),
            ("state_dir", self.state_dir != other.state_dir),
            ("tls.ca_cert", self.own_ca != other.own_ca),
            ("fleet", self.fleet != other.fleet),
            ("log.format", self.log_format != other.log_format),
        ];
        keys.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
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

/// Where this machine reaches a listener.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

fn bind(address: SocketAddr, key: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!("{address} is in use; stop what listens there, or set another `{key}`"),
        _ => anyhow!("cannot listen on {address}: {error}; set another `{key}`"),
    })
}

fn raise_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(OPEN_FILES_TO_TRY[0]);
    let mut higher =
        OPEN_FILES_TO_TRY.into_iter().map(|files| files.min(maximum.unwrap_or(files))).filter(|files| *files > current);
    let raised = higher.find(|files| setrlimit(Resource::Nofile, Rlimit { current: Some(*files), maximum }).is_ok());
    raised.unwrap_or(current).try_into().unwrap_or(usize::MAX)
}
