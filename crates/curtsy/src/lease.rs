//! Gives `run` and `probe` a proxy that has their settings: the running one, or else a new shared one.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use configuration::{Config, Fingerprint, Overrides, Sources, TrafficSettings};
use store::{ClientLock, Clients, Folder, FolderError, Owner};
use tokio::time::sleep;

use crate::cli::Usage;
use crate::client::Api;
use crate::output::remark;
use crate::shared_proxy::{FolderInUse, SharedProxy};
use crate::{environment, fingerprint};

/// The use of a proxy. A shared proxy stays up for as long as any lease on it is held.
pub struct Lease {
    pub api: Api,
    pub owner: Owner,
    pub fingerprint: Option<Fingerprint>,
    folder: PathBuf,
    /// `None` in a folder that this user cannot write to, where only `serve` can be used.
    lock: Option<ClientLock>,
    started: Option<SharedProxy>,
}

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// `pause` and the like own the folder for a moment, and a starting `serve` has no address yet.
const MAX_START_ATTEMPTS: usize = 20;
/// A script may send SIGHUP and start a run before the reload has finished.
const RELOAD_GRACE: Duration = Duration::from_secs(1);
/// A command that has the mutex for this long is starting a proxy, and so is a client.
const MUTEX_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LISTED_SETTINGS: usize = 5;

impl Lease {
    pub async fn take(config: &Config, sources: &Sources) -> Result<Self> {
        loop {
            let mut lease = Self::join_or_start(config, sources).await?;
            if lease.started_proxy() {
                return Ok(lease);
            }
            let Err(refusal) = lease.check(&config.traffic).await else { return Ok(lease) };
            let owner = lease.owner;
            lease.end().await;
            // If the proxy's other clients have ended meanwhile, it has stopped, and this command can start its own.
            if Folder::owner(&config.state_dir) == Some(owner) {
                return Err(refusal.into());
            }
        }
    }

    pub fn started_proxy(&self) -> bool {
        self.started.is_some()
    }

    /// If this was the last lease on a shared proxy, returns once that has saved and stopped.
    pub async fn end(self) {
        let Some(lock) = &self.lock else { return };
        if lock.leave().is_err() || !self.owner.is_shared {
            return;
        }
        if wait_if_last(lock, &self.folder, self.owner).await.is_ok()
            && Folder::owner(&self.folder) != Some(self.owner)
            && let Some(proxy) = self.started
        {
            proxy.wait().await;
        }
    }

    async fn join_or_start(config: &Config, sources: &Sources) -> Result<Self> {
        let folder = &config.state_dir;
        let lease = |owner, lock, started| Self {
            api: Api::of(owner, config),
            owner,
            fingerprint: fingerprint::read(folder, owner),
            folder: folder.clone(),
            lock,
            started,
        };
        let unwritable = |error| FolderError::Unwritable(folder.clone(), error);
        let lock = match (ClientLock::open(folder), Folder::owner(folder)) {
            (Ok(lock), _) => lock,
            (Err(_), Some(owner)) if !owner.is_shared => return Ok(lease(owner, None, None)),
            (Err(error), _) => return Err(unwritable(error).into()),
        };
        while !lock.try_join().map_err(unwritable)? {
            sleep(POLL_INTERVAL).await;
        }
        let mut attempts = 1;
        loop {
            let has_mutex = lock.try_lock_mutex().map_err(unwritable)?;
            // After the mutex, since its last holder may just have started a proxy.
            if let Some(owner) = Folder::owner(folder) {
                lock.unlock_mutex().map_err(unwritable)?;
                return Ok(lease(owner, Some(lock), None));
            }
            if has_mutex {
                let started = SharedProxy::start(config, sources).await;
                lock.unlock_mutex().map_err(unwritable)?;
                match started {
                    Ok(proxy) => return Ok(lease(proxy.owner, Some(lock), Some(proxy))),
                    Err(error) if error.is::<FolderInUse>() && attempts < MAX_START_ATTEMPTS => attempts += 1,
                    Err(error) => return Err(error),
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn check(&mut self, settings: &TrafficSettings) -> Result<(), Usage> {
        // A command inside another run asked for that run's proxy, as the clients of `serve` ask for the daemon.
        if self.owner.is_shared && !environment::already_uses(self.owner) {
            return check_shared(settings, self.owner, self.fingerprint.as_ref());
        }
        let start = Instant::now();
        loop {
            let result = check_chosen(settings, self.owner, self.fingerprint.as_ref());
            if result.is_ok() || self.fingerprint.is_none() || start.elapsed() > RELOAD_GRACE {
                return result;
            }
            sleep(RELOAD_GRACE / 10).await;
            self.fingerprint = fingerprint::read(&self.folder, self.owner);
        }
    }
}

/// Returns at once if the proxy has other clients, and otherwise when its process has exited.
async fn wait_if_last(lock: &ClientLock, folder: &Path, owner: Owner) -> io::Result<()> {
    let mut last_known = Instant::now();
    loop {
        // In this order, since the proxy gives up the folder before the lock.
        let is_running = Folder::owner(folder) == Some(owner);
        match lock.look()? {
            Clients::Some => return Ok(()),
            Clients::None if !is_running => return Ok(()),
            Clients::Unknown if last_known.elapsed() > MUTEX_TIMEOUT => return Ok(()),
            Clients::Unknown => {}
            Clients::None | Clients::ProxyIsStopping => last_known = Instant::now(),
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// For a proxy that the user set up for this command. What the command does not set is left to that proxy.
fn check_chosen(settings: &TrafficSettings, owner: Owner, proxy: Option<&Fingerprint>) -> Result<(), Usage> {
    let missing = match proxy {
        Some(proxy) => settings.missing_from(proxy, Overrides::Accept),
        None => settings.explicit(),
    };
    if missing.is_empty() {
        return Ok(());
    }
    let (pid, missing) = (owner.pid, listed(&missing));
    Err(Usage(if proxy.is_none() {
        format!(
            "cannot tell whether the running daemon (process id {pid}) has {missing}: it is an earlier release, or its \
             settings.json cannot be read. Restart it, or leave these settings out"
        )
    } else if owner.is_shared {
        format!("the enclosing run's proxy does not have {missing}. Give these settings to that run instead")
    } else {
        format!(
            "the running daemon (process id {pid}) does not have {missing}. Put these settings in its configuration \
             and reload or restart it, or leave them out here, or set another `state_dir` for a proxy with a pace of \
             its own"
        )
    }))
}

/// For the proxy of an unrelated run. The command must not leave through that run's exits only because they overlap.
fn check_shared(settings: &TrafficSettings, owner: Owner, proxy: Option<&Fingerprint>) -> Result<(), Usage> {
    let refuse = |problem: &str| {
        Err(Usage(format!(
            "the proxy that another run started (process id {}) {problem}. Give both the same settings, or wait for \
             the other to end, or set another `state_dir` for a proxy with a pace of its own",
            owner.pid
        )))
    };
    let Some(proxy) = proxy else { return refuse("has no readable settings.json, so its exits are unknown") };
    let missing = settings.missing_from(proxy, Overrides::Refuse);
    if !missing.is_empty() {
        return refuse(&format!("does not have {}", listed(&missing)));
    }
    if !settings.has_routes_of(proxy) {
        return refuse("has exits that this command does not list");
    }
    if !settings.can_log_in_to(proxy) {
        return refuse("needs a login that this command's `access.users` does not start with");
    }
    let inherited: Vec<_> = settings.inherited_from(proxy).iter().map(|key| format!("`{key}`")).collect();
    if !inherited.is_empty() {
        remark(format_args!("sharing the proxy of another run, and so its {}", listed(&inherited)));
    }
    Ok(())
}

fn listed(settings: &[String]) -> String {
    match settings.split_at_checked(MAX_LISTED_SETTINGS) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => settings.join(", "),
    }
}
