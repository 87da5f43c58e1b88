//! Which addresses a request may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use configuration::Host;

#[derive(Debug)]
pub struct Guard {
    pub private_targets: bool,
    /// Where curtsy itself listens. It grows by the ports of runs, and is shared across reloads.
    pub own: Arc<ArcSwap<Vec<SocketAddr>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    Public,
    Private,
    /// Link-local, where clouds keep their metadata services, and what no site can be.
    Never,
}

/// Metadata services outside the link-local ranges: Alibaba's, AWS's over IPv6, and Google's over IPv6.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

impl Guard {
    /// What can be told without DNS, which is all there is to tell when an exit resolves the name.
    pub fn check_target(&self, target: &Target) -> Result<(), LocalReply> {
        match &target.host {
            Host::Address(address) => self.check(SocketAddr::new(*address, target.port)),
            Host::Name(name) if name.rsplit('.').next() == Some("localhost") => {
                self.check(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), target.port))
            }
            Host::Name(_) => Ok(()),
        }
    }

    pub fn check(&self, address: SocketAddr) -> Result<(), LocalReply> {
        let why = match reach(address.ip().to_canonical()) {
            _ if self.is_own(address) => "one of curtsy's own ports; ask for it without the proxy",
            Reach::Never => "a link-local or reserved address, which curtsy never reaches; add it to NO_PROXY",
            Reach::Private if !self.private_targets => "private; set `access.private_targets = true` to allow that",
            Reach::Private | Reach::Public => return Ok(()),
        };
        Err(LocalReply::new(RequestOutcome::ForbiddenTarget, format!("{address} is {why}.")))
    }

    pub fn add_own(&self, address: SocketAddr) {
        self.own.rcu(|own| [own.as_slice(), &[address]].concat());
    }

    pub fn is_own(&self, address: SocketAddr) -> bool {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let is_this_machine = || UdpSocket::bind((ip, 0)).is_ok();
        self.own.load().iter().filter(|own| own.port() == port).any(|own| {
            own.ip().to_canonical() == ip || ip.is_unspecified() || own.ip().is_unspecified() && is_this_machine()
        })
    }
}

fn reach(ip: IpAddr) -> Reach {
    match ip {
        _ if METADATA.contains(&ip) => Reach::Never,
        IpAddr::V4(ip) => match ip.octets() {
            [169, 254, ..] | [224..=255, ..] => Reach::Never,
            [0 | 10 | 127, ..] | [100, 64..=127, ..] | [172, 16..=31, ..] => Reach::Private,
            [192, 168, ..] | [192, 0, 0, _] | [198, 18..=19, ..] => Reach::Private,
            _ => Reach::Public,
        },
        IpAddr::V6(ip) => {
            let inner = |high: u16, low: u16| reach(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
            match ip.segments() {
                [0xfe80..=0xfebf | 0xff00..=0xffff, ..] => Reach::Never,
                [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Reach::Private,
                // IPv4 inside IPv6: compatible, mapped, translated, NAT64, 6to4 and Teredo.
                [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => inner(high, low),
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inner(high, low),
                [0x2001, 0, .., high, low] => inner(!high, !low),
                _ => Reach::Public,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_reach(expected: Reach, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(reach(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn addresses_are_classified_in_every_disguise() {
        assert_reach(
            Reach::Public,
            "93.184.216.34 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808 2002:808:808::",
        );
        assert_reach(Reach::Private, "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 :: ::1 fd12::1");
        assert_reach(Reach::Private, "::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 2002:c0a8:101:: 2001:0:1::80ff:fffe");
        assert_reach(Reach::Never, "169.254.169.254 fe80::1 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe 224.0.0.1 ff02::1");
        assert_reach(Reach::Never, "100.100.100.200 fd00:ec2::254 255.255.255.255");
    }

    #[test]
    fn allowing_private_targets_does_not_open_link_local_or_our_own_ports() {
        let guard = Guard { private_targets: true, own: Arc::default() };
        guard.add_own("127.0.0.1:4290".parse().unwrap());
        let allows = |address: &str| guard.check(address.parse().unwrap()).is_ok();
        assert!(allows("127.0.0.1:8080") && allows("10.0.0.1:4290"));
        for address in ["127.0.0.1:4290", "0.0.0.0:4290", "[::ffff:127.0.0.1]:4290", "169.254.169.254:80"] {
            assert!(!allows(address), "{address}");
        }
    }
}
