//! The names and rules of servers: hosts that have been found to share a limit.
//!
//! Only hosts that are paced alike, through the same exit, can share a controller. Those form a *class*. A server's name
//! says its class, so that every instance of a fleet finds its rule from the name alone.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use configuration::{Endpoint, Host};
use pace::{Policy, Rules, Server};

/// `server:example.com` or `server:192.0.2.1:443`, and then `+PATTERN` unless its hosts are paced by the defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServerName<'a> {
    /// A registrable domain, or an address and a port.
    pub place: &'a str,
    pub class: &'a str,
}

/// `R` is the rule for a server's controller.
pub(super) struct ServerRules<R>(Vec<(Arc<str>, Rules, R)>);

impl<'a> ServerName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let rest = name.strip_prefix("server:")?;
        let (place, class) = rest.split_once('+').unwrap_or((rest, ""));
        // `server:8080` is a host and a port.
        place.contains(['.', '[']).then_some(Self { place, class })
    }

    pub fn is_an_address(self) -> bool {
        self.place.parse::<SocketAddr>().is_ok()
    }

    /// The registrable domain of an origin. The list's private section counts, so the tenants of a platform or of a CDN
    /// are not siblings by name. They can be by address.
    pub fn domain_of(origin: &str) -> Option<String> {
        let Host::Name(name) = origin.parse::<Endpoint>().ok()?.host else { return None };
        psl::domain_str(&name).map(str::to_owned)
    }
}

impl fmt::Display for ServerName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plus = if self.class.is_empty() { "" } else { "+" };
        write!(f, "server:{}{plus}{}", self.place, self.class)
    }
}

impl<R> ServerRules<R> {
    /// The class of hosts under these rules, or `None` if they are always paced by themselves. A new class is named
    /// after the `pattern` of its first hosts.
    pub fn class_of(
        &mut self,
        hosts: &Rules,
        pattern: Option<String>,
        make_rule: impl FnOnce(Arc<Policy>) -> R,
    ) -> Option<Arc<str>> {
        // A host's controller picks the exit before the server's is asked, which could then not measure a pool.
        if hosts.pool.len() != 1 {
            return None;
        }
        let policy = Arc::new(Server::policy(&hosts.policy)?);
        let is_same = |known: &Rules| known.policy == policy && Arc::ptr_eq(&known.pool, &hosts.pool);
        if let Some((class, ..)) = self.0.iter().find(|(_, known, _)| is_same(known)) {
            return Some(class.clone());
        }
        let class = Arc::<str>::from(pattern.unwrap_or_default());
        self.0.push((class.clone(), Rules { policy: policy.clone(), pool: hosts.pool.clone() }, make_rule(policy)));
        Some(class)
    }

    pub fn get(&self, class: &str) -> Option<&R> {
        self.0.iter().find(|(known, ..)| **known == *class).map(|(.., rule)| rule)
    }
}

impl<R> Default for ServerRules<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_under_a_public_suffix_has_a_domain() {
        for (origin, domain) in [
            ("api.shop.co.uk:8443", Some("shop.co.uk")),
            ("www.tenant.github.io", Some("tenant.github.io")),
            ("localhost:8080", None),
            ("192.0.2.1", None),
            ("[2001:db8::1]:81", None),
        ] {
            assert_eq!(ServerName::domain_of(origin).as_deref(), domain, "{origin}");
        }
    }

    #[test]
    fn a_servers_name_is_never_a_hosts() {
        for name in ["server:shop.test", "server:[::1]:80", "server:192.0.2.1:443+*.shop.test"] {
            assert_eq!(ServerName::parse(name).unwrap().to_string(), name);
            assert!(name.parse::<Endpoint>().is_err(), "{name}");
        }
        assert_eq!(ServerName::parse("server:8080"), None);
    }
}
