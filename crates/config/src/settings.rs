//! The configuration as the proxy needs it: checked, with files read and defaults filled in.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use ipnet::IpNet;
use pace::{Allowance, Policy};
use rustls::pki_types::CertificateDer;
use signal::{Checks, Glob};

use crate::host::{Host, Pattern};

#[derive(Debug)]
pub struct Settings {
    pub access: Access,
    /// Addresses to use in place of DNS. A host may be listed more than once.
    pub resolve: Vec<(Host, IpAddr)>,
    /// In place of the system's, unless empty.
    pub nameservers: Vec<SocketAddr>,
    /// Trusted for sites and exits, beside the system's roots.
    pub extra_roots: Vec<CertificateDer<'static>>,
    /// Never empty, and no two share a name.
    pub exits: Vec<ExitSettings>,
    /// For the whole proxy.
    pub budget: Budget,
    pub defaults: Arc<SitePolicy>,
    pub origins: Vec<OriginRule>,
    /// How many origins get metric series of their own.
    pub max_origins: usize,
    pub access_log: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FleetSettings {
    pub redis: store::RedisAddress,
    /// Instances with one prefix are one fleet.
    pub prefix: String,
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// Empty means that no password is asked for.
    pub users: Vec<Credentials>,
    /// Empty means any client.
    pub clients: Vec<IpNet>,
    pub private_targets: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExitSettings {
    /// Printable ASCII without credentials, since it goes into headers, labels and logs.
    pub name: String,
    /// Exits with one identity share a bucket. `None` is the exit's name.
    pub identity: Option<String>,
    /// `None` is a direct exit.
    pub via: Option<Via>,
    pub bind: Option<IpAddr>,
    pub budget: Budget,
    pub cost_per_gb: Option<f64>,
}

/// The proxy behind an exit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Via {
    pub protocol: Protocol,
    pub host: Host,
    pub port: u16,
    /// Already percent-decoded.
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Http,
    Https,
    /// We resolve the site's name.
    Socks5,
    /// The exit resolves it.
    Socks5h,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub requests: Option<Allowance>,
    pub bytes: Option<Allowance>,
}

#[derive(Debug)]
pub struct OriginRule {
    pub patterns: Vec<Pattern>,
    /// Lower case. No two rules share one.
    pub group: Option<String>,
    /// Names from [`Settings::exits`]. Empty means all of them.
    pub exits: Vec<String>,
    pub policy: Arc<SitePolicy>,
}

#[derive(Debug)]
pub struct SitePolicy {
    /// Its `path_rates` line up with `paths`.
    pub pace: Arc<Policy>,
    pub max_wait: Duration,
    pub interim_responses: bool,
    pub retries: u32,
    pub retry_methods: Vec<Method>,
    pub robots: bool,
    pub obey_disallow: bool,
    pub intercept: bool,
    pub verify_tls: bool,
    pub timeouts: Timeouts,
    pub probe_url: Option<ProbeUrl>,
    pub probe_max_requests: u32,
    pub soft_block: SoftBlockRule,
    pub budget: Budget,
    /// The first that matches applies.
    pub paths: Vec<PathRule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// To resolve, connect, pass the exit and finish the TLS handshake.
    pub connect: Duration,
    /// From the end of the request to the head of the answer, if it is configured.
    pub header: Option<Duration>,
    /// Without a byte in a body, a tunnel or a client's connection.
    pub idle: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProbeUrl {
    /// On the scheme and host that the scraper last used.
    Path(http::uri::PathAndQuery),
    /// `http` or `https`, with a host that the rule matches.
    Full(http::Uri),
}

#[derive(Debug)]
pub struct SoftBlockRule {
    pub checks: Checks,
    /// Label a blocked reply but keep its status.
    pub pass: bool,
    /// Send requests that were answered well again, to test a doubtful reply or to see if the site has reopened.
    pub controls: bool,
}

impl Default for SoftBlockRule {
    fn default() -> Self {
        Self { checks: Checks::default(), pass: false, controls: true }
    }
}

#[derive(Debug)]
pub struct PathRule {
    pub pattern: Glob,
    /// Already merged with the origin's.
    pub soft_block: Option<SoftBlockRule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            access: Access { private_targets: true, ..Access::default() },
            resolve: Vec::new(),
            nameservers: Vec::new(),
            extra_roots: Vec::new(),
            exits: vec![ExitSettings::direct("direct")],
            budget: Budget::default(),
            defaults: Arc::default(),
            origins: Vec::new(),
            max_origins: 200,
            access_log: false,
        }
    }
}

impl ExitSettings {
    pub fn direct(name: &str) -> Self {
        let budget = Budget::default();
        Self { name: name.to_owned(), identity: None, via: None, bind: None, budget, cost_per_gb: None }
    }
}

impl Default for SitePolicy {
    fn default() -> Self {
        Self {
            pace: Arc::default(),
            max_wait: Duration::from_secs(3600),
            interim_responses: true,
            retries: 2,
            retry_methods: vec![Method::GET, Method::HEAD, Method::OPTIONS],
            robots: true,
            obey_disallow: false,
            intercept: true,
            verify_tls: true,
            timeouts: Timeouts::default(),
            probe_url: None,
            probe_max_requests: 2000,
            soft_block: SoftBlockRule::default(),
            budget: Budget::default(),
            paths: Vec::new(),
        }
    }
}

impl Timeouts {
    /// How long an answer is waited for even if the site seems to be dropping requests.
    pub fn patience(&self) -> Duration {
        self.header.unwrap_or(Duration::from_secs(60))
    }

    /// How long it is waited for otherwise.
    pub fn longest(&self) -> Duration {
        self.header.unwrap_or(Duration::from_secs(600))
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { connect: Duration::from_secs(10), header: None, idle: Duration::from_secs(300) }
    }
}

/// Vendors put account names and keys in the user name too, so neither part is shown.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}
