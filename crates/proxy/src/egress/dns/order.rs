//! Which of a name's addresses this machine can use, and in which order.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(super) fn unspecified(self) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Self::V6 => Ipv6Addr::UNSPECIFIED.into(),
        }
    }
}

/// The families take turns (RFC 8305, section 4), so that one which is broken costs a single head start.
pub fn for_dialling(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let (v6, v4): (Vec<_>, Vec<_>) = addresses.into_iter().partition(IpAddr::is_ipv6);
    let prefers_v6 = !v4.is_empty() && v6.first().is_some_and(|&address| has_fitting_source(address));
    let (leading, following) = if prefers_v6 { (v6, v4) } else { (v4, v6) };
    let turns = 0..leading.len().max(following.len());
    turns.flat_map(|turn| [leading.get(turn), following.get(turn)]).flatten().copied().collect()
}

/// Whether these addresses, all of one family, are enough to go on with.
pub fn can_dial(addresses: &[IpAddr], needed: Option<Family>) -> bool {
    addresses.first().is_some_and(|&address| match needed {
        Some(family) => Family::of(address) == family,
        None => has_fitting_source(address),
    })
}

/// Whether there is a route, and for IPv6 a source of the address's own scope (RFC 6724, rules 1, 2 and 5).
fn has_fitting_source(address: IpAddr) -> bool {
    let scope = |ip: Ipv6Addr| (ip.is_loopback(), ip.is_unicast_link_local(), ip.is_unique_local());
    match (source_for(address), address) {
        (Ok(IpAddr::V6(source)), IpAddr::V6(address)) => scope(source) == scope(address),
        (source, _) => source.is_ok(),
    }
}

/// Connecting a UDP socket picks the route and sends nothing.
fn source_for(address: IpAddr) -> std::io::Result<IpAddr> {
    let socket = UdpSocket::bind((Family::of(address).unspecified(), 0))?;
    socket.connect((address, ANY_PORT))?;
    Ok(socket.local_addr()?.ip())
}

const ANY_PORT: u16 = 9;
