//! Where curtsy listens, who may use it, and the addresses that it is told to dial.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::{Access, Credentials, Host};
use ipnet::IpNet;

use crate::ConfigError;
use crate::table::{Table, boolean};

/// The proxy's address and the admin port's.
pub fn listeners(top: &Table) -> Result<(SocketAddr, SocketAddr), ConfigError> {
    let proxy = top.get("listen", socket)?.unwrap_or((Ipv4Addr::LOCALHOST, 4290).into());
    let admin = top.get("admin.listen", socket)?.unwrap_or((Ipv4Addr::LOCALHOST, 4291).into());
    let overlap = proxy.ip() == admin.ip() || proxy.ip().is_unspecified() || admin.ip().is_unspecified();
    if overlap && proxy.port() == admin.port() && proxy.port() != 0 {
        let key = if top.has("admin.listen") { "admin.listen" } else { "listen" };
        return Err(top.error(key, format!("listen and admin.listen both use port {}; change one", proxy.port())));
    }
    Ok((proxy, admin))
}

pub fn read(top: &Table, listen: SocketAddr) -> Result<Access, ConfigError> {
    let local = listen.ip().to_canonical().is_loopback();
    let access = Access {
        users: top.list("access.users", user)?.unwrap_or_default(),
        clients: top.words("access.clients", network)?.unwrap_or_default(),
        private_targets: top.get("access.private_targets", boolean)?.unwrap_or(local),
    };
    if !local && access.users.is_empty() && access.clients.is_empty() {
        let cause = format!(
            "{listen} would be an open proxy; set access.users = [\"name:password\"] or access.clients = [\"10.0.0.0/8\"]"
        );
        return Err(top.error("listen", cause));
    }
    Ok(access)
}

/// A secret that was written with `echo` ends in a line break, which no client sends.
pub fn token(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("is empty; leave the key out to go without a token"),
        token if token.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => Ok(token.to_owned()),
        _ => Err("goes into an HTTP header, so it can only have printable ASCII characters"),
    }
}

pub fn nameserver(text: &str) -> Result<SocketAddr, &'static str> {
    let server = text.trim().parse().or_else(|_| address(text).map(|ip| SocketAddr::new(ip, 53)));
    let expected = "expected an IP address with or without a port, such as \"10.0.0.2\" or \"127.0.0.1:5353\"";
    server.ok().filter(|server| server.port() > 0).ok_or(expected)
}

pub fn resolution(text: &str) -> Result<(Host, IpAddr), &'static str> {
    let expected = "expected a host name and an IP address without ports, as in \"site.test=127.0.0.1\"";
    let (name, target) = text.split_once('=').ok_or(expected)?;
    match (name.trim().parse(), address(target)) {
        (Ok(name @ Host::Name(_)), Ok(target)) => Ok((name, target)),
        _ => Err(expected),
    }
}

pub fn address(text: &str) -> Result<IpAddr, &'static str> {
    let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
    bare.parse()
        .map(|address: IpAddr| address.to_canonical())
        .map_err(|_| "expected an IP address, such as \"192.0.2.7\"")
}

fn socket(text: &str) -> Result<SocketAddr, &'static str> {
    let expected = "expected an IP address and a port, such as \"127.0.0.1:4290\" or \"[::1]:4290\"";
    let text = text.trim().to_lowercase();
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
    let ip = match host {
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        "" | "*" => Ipv4Addr::UNSPECIFIED.into(),
        _ => return text.parse().map_err(|_| expected),
    };
    Ok(SocketAddr::new(ip, port.parse().map_err(|_| expected)?))
}

fn user(text: &str) -> Result<Credentials, &'static str> {
    match text.split_once(':') {
        _ if text.contains(char::is_control) => Err("has a line break or another control character"),
        Some((user, password)) if !user.is_empty() && !password.is_empty() => {
            Ok(Credentials { user: user.to_owned(), password: password.to_owned() })
        }
        _ => Err("expected \"name:password\""),
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let network = text.parse().ok().or_else(|| address(text).ok().map(IpNet::from));
    network.map(|network| network.trunc()).ok_or("expected an IP address or a network, such as \"10.0.0.0/8\"")
}
