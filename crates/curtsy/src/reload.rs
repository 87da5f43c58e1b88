//! Applies a changed configuration to a running proxy, all or nothing.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use configuration::{Config, FileContent, LogFormat, Sources};
use configuration::{ExitSettings, FleetSettings};
use proxy::{Proxy, run_slow};
use tokio::sync::Mutex;

use crate::cli::{self, Usage};
use crate::fingerprint::FingerprintFile;
use crate::logging;

pub struct Reloader {
    proxy: Arc<Proxy>,
    sources: Sources,
    startup: StartupSettings,
    fingerprint: FingerprintFile,
    /// The lock also keeps reloads from overlapping.
    current: Mutex<LoadedSettings>,
}

/// The settings that change only at a restart.
pub struct StartupSettings {
    listen: SocketAddr,
    admin_listen: SocketAddr,
    state_dir: PathBuf,
    own_ca: Option<(PathBuf, PathBuf)>,
    log_format: LogFormat,
    fleet: Option<FleetSettings>,
    is_shared: bool,
}

/// The settings outside the proxy that a reload changes.
pub struct LoadedSettings {
    drain: Duration,
    admin_token: Option<String>,
    file_content: FileContent,
    has_exits: bool,
}

impl Reloader {
    pub fn new(
        proxy: Arc<Proxy>,
        sources: Sources,
        startup: StartupSettings,
        loaded: LoadedSettings,
        fingerprint: FingerprintFile,
    ) -> Self {
        Self { proxy, sources, startup, fingerprint, current: Mutex::new(loaded) }
    }

    pub async fn drain(&self) -> Duration {
        self.current.lock().await.drain
    }

    pub async fn admin_token(&self) -> Option<String> {
        self.current.lock().await.admin_token.clone()
    }

    /// Returns the keys that changed but take effect only at a restart.
    pub async fn reload(&self) -> Result<Vec<&'static str>, Usage> {
        let mut current = self.current.lock().await;
        let _watch = self.proxy.watchdog().watch("reloads the configuration");
        let config = self
            .load(&current)
            .await
            .inspect_err(|error| tracing::error!("Not reloaded, and nothing has changed: {error}"))?;
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        let pending = self.startup.differences(&StartupSettings::of(&config, self.startup.is_shared));
        logging::set_level(config.log_level, self.startup.is_shared);
        *current = LoadedSettings::of(&config);
        self.proxy.reload(config.proxy).await;
        self.fingerprint.update(&config.traffic);
        if pending.is_empty() {
            tracing::info!("Reloaded the configuration.");
        } else {
            tracing::warn!("Reloaded the configuration, but a restart is needed for: {}.", pending.join(", "));
        }
        Ok(pending)
    }

    async fn load(&self, current: &LoadedSettings) -> Result<Config, Usage> {
        let sources = self.sources.clone();
        let mut config = run_slow(move || cli::load(&sources)).await?;
        current.check_not_emptied(&config)?;
        self.startup.adjust(&mut config);
        self.check_listener(config.listen)?;
        Ok(config)
    }

    /// A file that moves the proxy to loopback may drop its access rules, but the old listener stays until a restart.
    fn check_listener(&self, listen: SocketAddr) -> Result<(), Usage> {
        let bound = self.startup.listen;
        if listen.ip().is_loopback() && !bound.ip().is_loopback() {
            return Err(Usage(format!(
                "listen: moving from {bound} to {listen} changes who is let in, so it needs a restart"
            )));
        }
        Ok(())
    }
}

impl StartupSettings {
    pub fn of(config: &Config, is_shared: bool) -> Self {
        Self {
            is_shared,
            listen: config.listen,
            admin_listen: config.admin_listen,
            state_dir: config.state_dir.clone(),
            own_ca: config.own_ca.clone(),
            log_format: config.log_format,
            fleet: config.fleet.clone(),
        }
    }

    /// A shared proxy listens on loopback whatever `listen` says, so `access.clients` would shut out its own runs.
    pub fn adjust(&self, config: &mut Config) {
        if self.is_shared {
            config.proxy.access.clients.clear();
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
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
    }
}

impl LoadedSettings {
    pub fn of(config: &Config) -> Self {
        Self {
            drain: config.drain,
            admin_token: config.admin_token.clone(),
            file_content: config.file_content,
            has_exits: config.proxy.exits != [ExitSettings::direct("direct")],
        }
    }

    /// Editors and shell redirections truncate a file before they write it. A reload at that moment would drop every
    /// limit, and send traffic from this machine's own address.
    fn check_not_emptied(&self, new: &Config) -> Result<(), Usage> {
        if self.file_content != FileContent::Keys || new.file_content == FileContent::Keys {
            return Ok(());
        }
        let file = new.file.clone().unwrap_or_default();
        let problem = if self.has_exits {
            "has no settings now, although traffic has been leaving through exits. If it was still being written, \
             reload again; if you mean to drop them, write `exits = []` in it"
        } else if new.file_content == FileContent::Blank {
            "is empty now, although it had settings. If it was still being written, reload again; if you mean to go \
             back to the defaults, write a comment in it"
        } else {
            return Ok(());
        };
        Err(Usage(format!("{} {problem}", file.display())))
    }
}
