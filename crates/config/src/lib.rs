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
mod host;
mod keys;
mod layers;
mod origins;
mod policy;
mod settings;
mod suggest;
mod table;
mod text_file;
mod time;
mod tls;
mod traffic;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

pub use error::ConfigError;
pub use host::{Endpoint, Host, HostError, Pattern};
pub use layers::{FileContent, Flag, Sources};
pub use settings::{
    Access, Budget, Credentials, ExitSettings, FleetSettings, OriginRule, PathRule, ProbeUrl, Protocol, Settings,
    SitePolicy, SoftBlockRule, Timeouts, Via,
};
pub use text_file::{FileTexts, intact, read_text, read_text_file};
pub use time::parse_duration;
pub use traffic::{Fingerprint, Overrides, TrafficSettings};

use folders::Folders;
use table::{boolean, one_of};
use text_file::Files;

pub struct Config {
    pub file: Option<PathBuf>,
    pub file_content: FileContent,
    /// Every file that was read, for [`load_with`].
    pub file_texts: FileTexts,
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
    pub fleet: Option<FleetSettings>,
    pub proxy: Settings,
    pub traffic: TrafficSettings,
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
    load_with(sources, FileTexts::new())
}

/// Like [`load`], but takes the files in `already_read` from there, so that another process gets the same settings.
pub fn load_with(sources: &Sources, already_read: FileTexts) -> Result<Config, ConfigError> {
    let mut warnings = Vec::new();
    let files = Files::new(already_read);
    let layers = layers::read(sources, &files, &mut warnings)?;
    let top = &layers.merged;
    let folders = Folders::new(sources);

    let (listen, admin_listen) = access::listeners(top)?;
    let exits = exits::read(top, &folders, &files, &mut warnings)?;
    let defaults = top.section("defaults.");
    let proxy = Settings {
        access: access::read(top, listen)?,
        resolve: top.words("resolve", access::resolution)?.unwrap_or_default(),
        nameservers: top.words("nameservers", access::nameserver)?.unwrap_or_default(),
        extra_roots: tls::extra_roots(top, &folders, &files)?,
        budget: amount::budget(top)?,
        defaults: Arc::new(policy::defaults(&defaults, &mut warnings)?),
        origins: origins::read(top, &defaults, &exits, &mut warnings)?,
        exits,
        max_origins: top.get("metrics.max_origins", amount::whole(0..=100_000))?.unwrap_or(200),
        access_log: top.get("log.access", boolean)?.unwrap_or(false),
    };
    let own_ca = tls::own_ca(top, &folders, &files)?;
    let ca_chain = match &own_ca {
        Some((path, _)) => tls::certificates(&files, path).map_err(|cause| top.error("tls.ca_cert", cause))?,
        None => Vec::new(),
    };
    let fleet = fleet::read(top, &folders, &files)?;
    Ok(Config {
        file: sources.file.clone(),
        file_content: layers.file_content,
        file_texts: files.into_texts(),
        listen,
        state_dir: folders.state_dir(top)?,
        drain: top.get("drain", time::between("0s", "1day"))?.unwrap_or(DRAIN),
        admin_listen,
        admin_token: top.get("admin.token", access::token)?,
        log_level: top.get("log.level", one_of(LEVELS))?.unwrap_or(LevelFilter::INFO),
        log_format: top.get("log.format", one_of(FORMATS))?.unwrap_or(LogFormat::Text),
        traffic: TrafficSettings::new(&layers, &proxy, fleet.as_ref(), &ca_chain)?,
        own_ca,
        fleet,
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
