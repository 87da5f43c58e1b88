//! Hosts in their one canonical spelling, and the patterns that match them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// Lower case, punycode, no trailing dot. `127.1`, `2130706433` and `[::ffff:127.0.0.1]` are all one address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(Box<str>),
    Address(IpAddr),
}

/// A host with an optional port: `example.com`, `example.com:8443`, `[::1]:80`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: Option<u16>,
}

/// What an `[[origins]]` entry matches. Without a port it matches every port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub endpoint: Endpoint,
    /// `*.example.com`: every host below that name, but not the name itself.
    pub subdomains: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("that is not a host name or an IP address")]
    Host,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("a wildcard can only stand for the labels in front of a name, as in \"*.example.com\"")]
    Wildcard,
}

/// The most that DNS can carry.
const MAX_NAME_LENGTH: usize = 253;

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Ok(Self::Address(address.into())),
            Ok(url::Host::Ipv6(address)) => Ok(Self::Address(address.to_canonical())),
            Ok(url::Host::Domain(name)) => Self::name(&name),
            // DNS has names that a browser refuses: with `xn--` that is not Punycode, or with a number at the end.
            Err(_) if !text.split('.').all(is_number) => Self::name(&text.to_ascii_lowercase()),
            Err(_) => Err(HostError::Host),
        }
    }
}

impl Host {
    fn name(text: &str) -> Result<Self, HostError> {
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_~".contains(&byte))
        };
        let is_name = name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_label);
        is_name.then(|| Self::Name(name.into())).ok_or(HostError::Host)
    }
}

/// Some resolvers take any row of these for an address, which would pass the address guard as a name.
fn is_number(label: &str) -> bool {
    match label.as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

/// As in a URL, so IPv6 is in brackets.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl Endpoint {
    /// The origin's name, which leaves ports 80 and 443 out so that both schemes share one pace.
    pub fn origin(&self) -> String {
        match self.port {
            None | Some(80 | 443) => self.host.to_string(),
            Some(port) => format!("{}:{port}", self.host),
        }
    }
}

impl FromStr for Endpoint {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port),
            _ => (text, ""),
        };
        let port = match port {
            "" => None,
            digits => Some(digits.parse().ok().filter(|&port| port > 0).ok_or(HostError::Port)?),
        };
        Ok(Self { host: host.parse()?, port })
    }
}

impl Pattern {
    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.endpoint.port.is_none_or(|own| own == port)
            && match (&self.endpoint.host, host) {
                (Host::Name(parent), Host::Name(name)) if self.subdomains => {
                    name.strip_suffix(&**parent).is_some_and(|front| front.ends_with('.'))
                }
                (own, _) => own == host,
            }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.endpoint.host)?;
        self.endpoint.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl FromStr for Pattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let (subdomains, rest) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        if rest.contains('*') {
            return Err(HostError::Wildcard);
        }
        let endpoint: Endpoint = rest.parse()?;
        if subdomains && matches!(endpoint.host, Host::Address(_)) {
            return Err(HostError::Wildcard);
        }
        Ok(Self { endpoint, subdomains })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(text: &str) -> Result<String, HostError> {
        text.parse().map(|endpoint: Endpoint| endpoint.origin())
    }

    #[test]
    fn every_spelling_of_a_host_is_one_origin() {
        for (canonical, spellings) in [
            ("shop.test", ["SHOP.Test", "shop.test.", "shop.test:443", "shop.test.:80"]),
            (
                "xn--bcher-kva.test:81",
                ["bücher.test:81", "BÜCHER.test:81", "XN--bcher-kva.test:81", "bücher.test.:081"],
            ),
            ("127.0.0.1", ["127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]:80"]),
            ("[::1]", ["::1", "[::1]", "[0:0:0:0:0:0:0:1]:443", "[::1]:"]),
        ] {
            for spelling in spellings {
                assert_eq!(origin(spelling).as_deref(), Ok(canonical), "{spelling}");
            }
        }
    }

    #[test]
    fn odd_names_that_dns_can_hold_are_hosts() {
        for name in ["-a-.test", "a_b.test", "a~b.test", "r3---sn.test", "xn--a.test", "xn--.test", "rack.12", "a.0x1"]
        {
            assert_eq!(origin(&format!("{}.", name.to_uppercase())).as_deref(), Ok(name));
        }
        for malformed_address in ["256.0.0.1", "1.2.3.4.5", "4294967297", "0x7f.0.0.09."] {
            assert_eq!(origin(malformed_address), Err(HostError::Host));
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in ["", ".", "a..b", "a b", "<b>", "a\"b", "a/b", "user@host", "[::1", &"a".repeat(254)] {
            assert_eq!(origin(text), Err(HostError::Host), "{text}");
        }
        for text in ["a:0", "a:65536", "a:x"] {
            assert_eq!(origin(text), Err(HostError::Port), "{text}");
        }
    }

    #[test]
    fn a_wildcard_matches_on_label_boundaries() {
        let pattern: Pattern = "*.example.com".parse().unwrap();
        let matches = |host: &str| pattern.matches(&host.parse().unwrap(), 443);
        assert!(matches("www.example.com") && matches("a.b.example.com"));
        assert!(!matches("example.com") && !matches("badexample.com") && !matches("example.com.evil.test"));
        assert_eq!("www.*.com".parse::<Pattern>(), Err(HostError::Wildcard));
    }
}
