//! What the system's files say about names. They are read again whenever one has changed.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use hickory_resolver::proto::rr::Name;
use tokio::sync::Mutex;

use super::system::on_own_thread;
use super::transport::{self, CachingResolver, Options};

pub struct Files {
    folder: PathBuf,
    /// In place of resolv.conf, unless empty.
    nameservers: Vec<SocketAddr>,
    /// Of the name servers in resolv.conf.
    pub(super) port: u16,
    loaded: Mutex<Option<(Versions, Arc<Config>)>>,
}

pub struct Config {
    pub hosts: HashMap<Box<str>, Vec<IpAddr>>,
    pub dns: CachingResolver,
    pub asks_for_ipv6: bool,
    pub may_ask_system: bool,
    /// Whether the system may know a name under a public suffix that DNS denies.
    pub has_other_sources: bool,
    search: Vec<String>,
    ndots: usize,
}

/// Each file's inode, size and time of change.
type Versions = [Option<(u64, u64, i64, i64)>; 3];

impl Files {
    pub fn new(folder: PathBuf, nameservers: Vec<SocketAddr>) -> Self {
        Self { folder, nameservers, port: 53, loaded: Mutex::default() }
    }

    pub async fn current(&self) -> io::Result<Arc<Config>> {
        let versions = [HOSTS, RESOLV_CONF, NSSWITCH].map(|name| {
            let file = std::fs::metadata(self.folder.join(name)).ok()?;
            Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        });
        let mut loaded = self.loaded.lock().await;
        if let Some((known, config)) = &*loaded
            && *known == versions
        {
            return Ok(config.clone());
        }
        let (folder, nameservers, port) = (self.folder.clone(), self.nameservers.clone(), self.port);
        // A hosts file that blocks advertisers can have a million lines.
        let config = Arc::new(on_own_thread(move || Config::read(&folder, nameservers, port)).await?);
        *loaded = Some((versions, config.clone()));
        Ok(config)
    }
}

impl Config {
    /// The names to ask DNS for, in the order of resolv.conf(5). One that is too long for DNS is left out.
    pub fn candidates(&self, name: &str) -> Vec<Name> {
        let mut names: Vec<_> = self.search.iter().map(|domain| format!("{name}.{domain}")).collect();
        let is_tried_first = name.matches('.').count() >= self.ndots;
        names.insert(if is_tried_first { 0 } else { names.len() }, name.to_owned());
        // From raw labels, since the parser of names refuses characters that DNS can hold.
        names.iter().filter_map(|name| Name::from_labels(name.split('.').map(str::as_bytes)).ok()).collect()
    }

    fn read(folder: &Path, mut servers: Vec<SocketAddr>, port: u16) -> io::Result<Self> {
        let may_ask_system = servers.is_empty();
        let (mut conf, mut search) = (resolv_conf::Config::new(), Vec::new());
        if may_ask_system {
            conf = parse_resolv_conf(read(folder, RESOLV_CONF)?);
            search = search_domains(&conf);
            servers.extend(conf.get_nameservers_or_local().into_iter().map(|ip| SocketAddr::new(ip.into(), port)));
        } else {
            conf.edns0 = true;
        }
        let options = Options {
            timeout: Duration::from_secs(conf.timeout.clamp(1, MAX_TIMEOUT).into()),
            attempts: conf.attempts.clamp(1, MAX_ATTEMPTS),
            is_tcp_only: conf.use_vc,
            has_edns: conf.edns0,
        };
        Ok(Self {
            hosts: parse_hosts(&read(folder, HOSTS)?),
            dns: transport::caching_resolver(servers, options).map_err(io::Error::other)?,
            asks_for_ipv6: !conf.no_aaaa,
            may_ask_system,
            has_other_sources: !cfg!(target_os = "linux") || names_other_sources(&read(folder, NSSWITCH)?),
            search,
            ndots: conf.ndots as usize,
        })
    }
}

/// A missing file is an empty one. A failure that may pass, such as a lack of descriptors, must not be taken for that.
fn read(folder: &Path, name: &str) -> io::Result<String> {
    let path = folder.join(name);
    match std::fs::read(&path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::IsADirectory => Ok(String::new()),
            _ => Err(io::Error::other(format!("cannot read {}: {error}", path.display()))),
        },
    }
}

/// Skips lines that make no sense, and lets two variables override the file, as the C library does.
fn parse_resolv_conf(mut text: String) -> resolv_conf::Config {
    for (keyword, variable) in [("search", "LOCALDOMAIN"), ("options", "RES_OPTIONS")] {
        if let Ok(value) = std::env::var(variable) {
            text += &format!("\n{keyword} {value}\n");
        }
    }
    let mut conf = resolv_conf::Config::parse_with_errors(text.as_bytes()).0;
    conf.nameservers.truncate(MAX_SERVERS);
    conf
}

/// Where none is listed, the domain of the machine's own name.
fn search_domains(conf: &resolv_conf::Config) -> Vec<String> {
    let mut domains: Vec<_> = conf.get_last_search_or_domain().cloned().collect();
    if domains.is_empty() {
        domains.extend(conf.get_system_domain());
    }
    let domains = domains.iter().map(|domain| domain.trim_matches('.').to_owned());
    domains.filter(|domain| !domain.is_empty()).collect()
}

fn parse_hosts(text: &str) -> HashMap<Box<str>, Vec<IpAddr>> {
    let mut hosts = HashMap::<_, Vec<_>>::default();
    for line in without_comments(text) {
        let mut words = line.split_whitespace();
        let Some(address) = words.next().and_then(|word| word.parse::<IpAddr>().ok()) else { continue };
        for name in words {
            let addresses = hosts.entry(name.trim_end_matches('.').to_ascii_lowercase().into()).or_default();
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
    }
    hosts
}

fn names_other_sources(nsswitch: &str) -> bool {
    let lists = without_comments(nsswitch).filter_map(|line| line.trim().strip_prefix("hosts:"));
    let mut sources = lists.flat_map(str::split_whitespace).filter(|word| !word.contains(['[', ']', '=']));
    sources.any(|source| !PLAIN_SOURCES.contains(&source))
}

fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next())
}

const HOSTS: &str = "hosts";
const RESOLV_CONF: &str = "resolv.conf";
const NSSWITCH: &str = "nsswitch.conf";
/// NSS modules that know no public name beyond those of the hosts file and DNS.
const PLAIN_SOURCES: [&str; 5] = ["files", "dns", "mdns_minimal", "mdns4_minimal", "mdns6_minimal"];
// The limits of resolv.conf(5).
const MAX_SERVERS: usize = 3;
const MAX_TIMEOUT: u32 = 30;
const MAX_ATTEMPTS: u32 = 5;
