//! Where a fleet's Redis is.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::sign::CertifiedKey;

#[derive(Clone, PartialEq, Eq)]
pub struct RedisAddress {
    /// The server, some nodes of its cluster, or its sentinels.
    pub(super) nodes: Vec<Node>,
    /// The name that sentinels know the server by.
    pub(super) service: Option<String>,
    pub(super) tls: bool,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) database: u16,
    pub(super) client_certificate: Option<ClientCertificate>,
}

#[derive(Clone)]
pub(super) struct ClientCertificate(pub Arc<CertifiedKey>);

/// An IPv6 host has no brackets here.
pub(super) type Node = (String, u16);

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

impl RedisAddress {
    pub fn uses_tls(&self) -> bool {
        self.tls
    }

    /// Tells one Redis from another, whatever the login and the order of the nodes.
    pub fn location(&self) -> String {
        format!("{:?}", (BTreeSet::from_iter(&self.nodes), &self.service, self.database))
    }

    /// Presents this certificate to every server and sentinel that asks for one.
    pub fn with_client_certificate(self, certificate: CertifiedKey) -> Self {
        Self { client_certificate: Some(ClientCertificate(Arc::new(certificate))), ..self }
    }
}

/// A certificate has only one matching key, so the chains alone are compared.
impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl Eq for ClientCertificate {}

impl FromStr for RedisAddress {
    /// It never quotes the URL, which may hold a password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("redis", text.trim()));
        let (tls, has_sentinels) = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => (false, false),
            "rediss" | "valkeys" => (true, false),
            "redis+sentinel" => (false, true),
            "rediss+sentinel" => (true, true),
            _ => return Err("the scheme must be redis, rediss, redis+sentinel or rediss+sentinel"),
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // As redis-cli reads it, a login without a colon is a password.
        let (user, password) = login.split_once(':').unwrap_or(("", login));
        let decoded =
            |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let mut parts = rest.split('/');
        let default_port = if has_sentinels { SENTINEL_PORT } else { REDIS_PORT };
        let nodes = parts.next().unwrap_or_default().split(',').map(|text| node(text.trim(), default_port));
        let nodes =
            nodes.collect::<Option<_>>().ok_or("expected a host and a port, as in \"redis://127.0.0.1:6379\"")?;
        let service = if has_sentinels { parts.next().and_then(decoded) } else { None };
        if has_sentinels && service.is_none() {
            return Err("name the service after the sentinels, as in \"redis+sentinel://a,b/main\"");
        }
        let database = match (parts.next().unwrap_or_default(), parts.all(str::is_empty)) {
            ("", true) => Some(0),
            (number, true) => number.parse().ok(),
            (_, false) => None,
        };
        let database = database.ok_or("only a database's number may follow, as in \"redis://127.0.0.1:6379/2\"")?;
        Ok(Self {
            nodes,
            service,
            tls,
            user: decoded(user),
            password: decoded(password),
            database,
            client_certificate: None,
        })
    }
}

fn node(text: &str, default_port: u16) -> Option<Node> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok().filter(|port| *port > 0)?),
        _ => (text, default_port),
    };
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok());
    Some((if is_name { host.to_owned() } else { ipv6?.to_string() }, port))
}

pub(super) fn shown((host, port): &Node) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Without the login.
impl fmt::Display for RedisAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.nodes.iter().map(shown).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for RedisAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RedisAddress({self})")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_servers_clusters_and_sentinels() {
        let plain: RedisAddress = "cache".parse().unwrap();
        assert_eq!((plain.nodes, plain.tls, plain.password), (vec![("cache".into(), 6379)], false, None));

        let cluster: RedisAddress = "REDISS://app:p%40ss/@w@a:7000, [::1]/".parse().unwrap();
        assert_eq!(cluster.nodes, [("a".into(), 7000), ("::1".into(), 6379)]);
        assert_eq!(cluster.to_string(), "a:7000,[::1]:6379");
        assert_eq!(
            (cluster.tls, cluster.user.as_deref(), cluster.password.as_deref()),
            (true, Some("app"), Some("p@ss/@w"))
        );

        let watched: RedisAddress = "redis+sentinel://:007@a,b:1/main/2".parse().unwrap();
        assert_eq!(watched.nodes, [("a".into(), 26379), ("b".into(), 1)]);
        assert_eq!((watched.service.as_deref(), watched.database, watched.user), (Some("main"), 2, None));
    }

    #[test]
    fn what_is_unclear_is_refused() {
        for text in [
            "",
            "http://a",
            "redis://",
            "redis://a:0",
            "redis://a/x",
            "redis://a/1/2",
            "redis://a?ssl=true",
            "redis+sentinel://a",
        ] {
            assert!(text.parse::<RedisAddress>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_password_is_never_shown(before in "\\PC{0,8}", after in "[a-z0-9:/,\\[\\]]{0,12}") {
            if let Ok(address) = format!("redis://{before}SECRET@{after}").parse::<RedisAddress>() {
                let shown = format!("{address:?}");
                prop_assert!(!shown.contains("SECRET"));
            }
        }
    }
}
