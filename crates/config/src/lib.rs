//! curtsy's configuration: a TOML file, then `CURTSY_*` variables, then flags.
//!
//! `layers` merges the three into one `Table` of text values that remember where they were written, and the other
//! modules read their part of it. An error names that place and does not repeat the value, since a password can be
//! pasted anywhere.

mod access;
mod amount;
mod document;
mod error;
mod exits;
mod fleet;
mod folders;
mod keys;
mod layers;
mod origins;
mod policy;
mod suggest;
mod table;
mod text_file;
mod time;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

pub use error::ConfigError;
pub use layers::{Flag, Sources};
pub use time::parse_duration;

use folders::Folders;
use table::{boolean, one_of};

pub struct Config {
    pub file: Option<PathBuf>,
    pub listen: SocketAddr,
    /// Absolute.
    pub state_dir: PathBuf,
    pub drain: Duration,
    pub admin_listen: SocketAddr,
    pub admin_token: Option<String>,
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    /// The certificate and its key.
    pub own_ca: Option<(PathBuf, PathBuf)>,
    pub fleet: Option<proxy::FleetSettings>,
    pub proxy: proxy::Settings,
    /// What was accepted but may not be what the user meant.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Reads and checks everything, including the files that the configuration names. Writes and binds nothing.
pub fn load(sources: &Sources) -> Result<Config, ConfigError> {
    let mut warnings = Vec::new();
    let top = layers::merge(sources, &mut warnings)?;
    let folders = Folders::new(sources);

    let (listen, admin_listen) = access::listeners(&top)?;
    let exits = exits::read(&top, &folders, &mut warnings)?;
    let defaults = top.section("defaults.");
    let proxy = proxy::Settings {
        access: access::read(&top, listen)?,
        resolve: top.words("resolve", access::resolution)?.unwrap_or_default(),
        extra_roots: tls::extra_roots(&top, &folders)?,
        budget: amount::budget(&top)?,
        defaults: Arc::new(policy::defaults(&defaults, &mut warnings)?),
        origins: origins::read(&top, &defaults, &exits, &mut warnings)?,
        exits,
        max_origins: top.get("metrics.max_origins", amount::whole(0..=100_000))?.unwrap_or(200),
        access_log: top.get("log.access", boolean)?.unwrap_or(false),
    };
    Ok(Config {
        file: sources.file.clone(),
        listen,
        state_dir: folders.state_dir(&top)?,
        drain: top.get("drain", time::between("0s", "1day"))?.unwrap_or(DRAIN),
        admin_listen,
        admin_token: top.get("admin.token", access::token)?,
        log_level: top.get("log.level", one_of(LEVELS))?.unwrap_or(LevelFilter::INFO),
        log_format: top.get("log.format", one_of(FORMATS))?.unwrap_or(LogFormat::Text),
        own_ca: tls::own_ca(&top, &folders)?,
        fleet: fleet::read(&top, &folders)?,
        proxy,
        warnings,
    })
}

/// Inside the 30 s that Kubernetes waits before it kills a pod.
const DRAIN: Duration = Duration::from_secs(25);

const FORMATS: &[(&str, LogFormat)] = &[("text", LogFormat::Text), ("json", LogFormat::Json)];

const LEVELS: &[(&str, LevelFilter)] = &[
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];
