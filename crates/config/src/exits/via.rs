//! One proxy's address, in the notations that vendors use.

use crate::{Credentials, Endpoint, Protocol, Via};
use percent_encoding::percent_decode_str;

/// One possible split of the text into an address and a login.
struct Reading<'a> {
    address: &'a str,
    endpoint: Endpoint,
    login: Option<&'a str>,
}

pub fn parse(text: &str) -> Result<Via, &'static str> {
    let text = text.trim();
    let (protocol, rest) = match text.split_once("://") {
        Some((scheme, rest)) if scheme.chars().all(char::is_alphanumeric) => (Some(protocol(scheme)?), rest),
        _ => (None, text),
    };
    if rest.contains(char::is_whitespace) {
        return Err("has a space; in a password, write it as %20 in a URL");
    }
    let (reading, is_standard) = choose(rest, protocol.is_some())?;
    let decode = |part: &str| {
        if !is_standard || protocol.is_none() {
            return Ok(part.to_owned());
        }
        percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| "write a % in a URL as %25")
    };
    let protocol = protocol.unwrap_or(Protocol::Http);
    let login = reading.login.map(|login| login.split_once(':').unwrap_or((login, "")));
    let credentials =
        login.map(|(user, password)| credentials(protocol, decode(user)?, decode(password)?)).transpose()?;
    let default_port = match protocol {
        Protocol::Http => 80,
        Protocol::Https => 443,
        Protocol::Socks5 | Protocol::Socks5h => 1080,
    };
    Ok(Via { protocol, host: reading.endpoint.host, port: reading.endpoint.port.unwrap_or(default_port), credentials })
}

/// The likeliest reading, and whether it is that of a URL.
fn choose(text: &str, is_url: bool) -> Result<(Reading<'_>, bool), &'static str> {
    let (login, address) = text.rsplit_once('@').map_or((None, text), |(login, address)| (Some(login), address));
    let standard = Reading::new(address.trim_end_matches('/'), login).filter(|reading| is_url || reading.has_port());

    // Colons inside the brackets of an IPv6 address separate nothing.
    let host_end = if text.starts_with('[') { text.find(']').unwrap_or(0) } else { 0 };
    let split_at = |(at, _): (usize, &str)| text.get(..at).zip(text.get(at + 1..));
    let address_first = text.match_indices(':').filter(|(at, _)| *at > host_end).nth(1).and_then(split_at);
    let address_last = text.rmatch_indices(':').nth(1).and_then(split_at).map(|(login, address)| (address, login));
    let [address_first, at_first, address_last] = [address_first, text.split_once('@'), address_last].map(|parts| {
        let (address, login) = parts.filter(|(_, login)| login.contains(':'))?;
        Reading::new(address, Some(login)).filter(Reading::has_port)
    });

    let is_likely = |reading: &Option<Reading<'_>>| reading.as_ref().is_some_and(Reading::is_likely);
    if !is_url && is_likely(&standard) && is_likely(&address_first) {
        return Err("can be read in two ways; write it as a URL, with %40 for @ and %3A for : in the password");
    }
    let readings = [(standard, true), (address_first, false), (at_first, false), (address_last, false)];
    let readings = readings.into_iter().filter_map(|(reading, is_standard)| Some((reading?, is_standard)));
    // A password must not end up as a host, which is shown, so only a URL or a line's start may name an unlikely one.
    let safe = readings.filter(|(reading, is_standard)| {
        reading.is_likely()
            || reading.has_port() && (*is_standard || text.starts_with(reading.address))
            || reading.login.is_none()
    });
    safe.min_by_key(|(reading, _)| !reading.is_likely()).ok_or(EXPECTED)
}

impl<'a> Reading<'a> {
    fn new(address: &'a str, login: Option<&'a str>) -> Option<Self> {
        Some(Self { address, endpoint: address.parse().ok()?, login })
    }

    fn has_port(&self) -> bool {
        self.endpoint.port.is_some()
    }

    /// A single word is a valid host, but more often a user name.
    fn is_likely(&self) -> bool {
        self.address.contains(['.', '[']) || self.address.starts_with("localhost")
    }
}

pub fn credentials(protocol: Protocol, user: String, password: String) -> Result<Credentials, &'static str> {
    let is_socks = matches!(protocol, Protocol::Socks5 | Protocol::Socks5h);
    if user.is_empty() {
        Err("the user name is missing")
    } else if user.contains(char::is_control) || password.contains(char::is_control) {
        Err("the user name or the password has a control character")
    } else if is_socks && user.len().max(password.len()) > 255 {
        Err("SOCKS5 takes at most 255 bytes for a user name or a password")
    } else if !is_socks && user.contains(':') {
        Err("an HTTP proxy cannot take a user name with a colon")
    } else {
        Ok(Credentials { user, password })
    }
}

pub fn protocol(name: &str) -> Result<Protocol, &'static str> {
    let all = [Protocol::Http, Protocol::Https, Protocol::Socks5, Protocol::Socks5h];
    let known = all.into_iter().find(|protocol| scheme(*protocol).eq_ignore_ascii_case(name));
    known.ok_or("the protocol must be http, https, socks5 or socks5h")
}

pub fn scheme(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Http => "http",
        Protocol::Https => "https",
        Protocol::Socks5 => "socks5",
        Protocol::Socks5h => "socks5h",
    }
}

const EXPECTED: &str = "expected host:port, host:port:user:password, user:password@host:port or a URL such as \
                        socks5://user:password@host:port, with a port from 1 to 65535";
