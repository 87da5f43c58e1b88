//! Opening a byte stream to a site through an exit.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;

use super::dns::{Family, Resolver};
use super::meter::Metered;
use super::{Exit, via};
use crate::base::descriptors;
use crate::base::guard::Guard;
use crate::base::stream::Stream;
use crate::base::target::Target;
use crate::base::tls::{self, Trust};
use crate::egress::Failure;
use configuration::Host;
use configuration::{Protocol, Via};

/// What the configuration says about reaching anything.
pub struct Network {
    pub guard: Guard,
    pub trust: Trust,
    /// Addresses to use in place of DNS.
    pub resolve: HashMap<Host, Vec<IpAddr>>,
    pub resolver: Resolver,
}

/// One attempt to connect. Every step shares its deadline, and names who is at fault if that passes.
pub struct Dialer<'a> {
    pub network: &'a Network,
    pub exit: &'a Exit,
    pub target: &'a Target,
    pub deadline: Instant,
    /// Set to the address that answered: the site's, or that of the exit's proxy.
    pub dialled: OnceLock<SocketAddr>,
}

/// A stream to a site, and what its TLS handshake showed.
pub struct SiteStream {
    pub stream: Stream,
    pub is_http2: bool,
    pub asked_for_certificate: bool,
}

/// Tells within a minute of a connection that the other end has forgotten, and keeps a slow query's open across NAT.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(3);
/// RFC 8305's delay before the next address is tried beside the last.
const HEAD_START: Duration = Duration::from_millis(250);

impl SiteStream {
    pub fn plain(stream: Stream) -> Self {
        Self { stream, is_http2: false, asked_for_certificate: false }
    }
}

impl Dialer<'_> {
    /// A stream that carries bytes to the site as they are.
    pub async fn tunnel(&self) -> Result<Stream, Failure> {
        let Some(via) = &self.exit.settings.via else {
            let addresses = self.site_addresses(self.bound_family()).await?;
            return self.within(self.connect(addresses)).await.map_err(|error| match error.kind() {
                io::ErrorKind::AddrNotAvailable if self.exit.can_fail() => {
                    Failure::exit_down("its `bind` address", &error)
                }
                _ => unless_our_own(error, Failure::Connect),
            });
        };
        let host = match via.protocol {
            Protocol::Socks5 => {
                let addresses = self.site_addresses(Some(Family::V4)).await?;
                let best = addresses.iter().min_by_key(|address| address.is_ipv6());
                best.map_or_else(|| self.target.host.clone(), |address| Host::Address(address.ip()))
            }
            _ => self.target.host.clone(),
        };
        let tunnel = via::open_tunnel(self.exit_itself(via).await?, via, &host, self.target.port);
        let late = || Failure::exit_missed("it did not connect in time");
        timeout_at(self.deadline, tunnel).await.map_err(|_| late())?
    }

    /// A stream to the exit's own proxy.
    pub async fn exit_itself(&self, via: &Via) -> Result<Stream, Failure> {
        let connect = async {
            let addresses = self.resolve(&via.host, via.port, self.bound_family()).await?;
            if addresses.iter().any(|&address| self.network.guard.is_own(address)) {
                return Err(io::Error::other("it is one of curtsy's own ports, which would make a loop"));
            }
            if via.protocol == Protocol::Https {
                self.network.trust.load().await?;
            }
            let stream = self.connect(addresses).await?;
            match via.protocol {
                Protocol::Https => Ok(self.handshake(stream, &via.host, true, &[]).await?.0),
                _ => Ok(stream),
            }
        };
        let exit_down = |error| Failure::exit_down("connecting to it", &error);
        self.within(connect).await.map_err(|error| unless_our_own(error, exit_down))
    }

    pub async fn tls(&self, verify: bool, protocols: &[&[u8]]) -> Result<SiteStream, Failure> {
        if verify {
            self.network.trust.load().await.map_err(|error| unless_our_own(error, Failure::Tls))?;
        }
        let handshake = self.handshake(self.tunnel().await?, self.target.certified_host(), verify, protocols);
        match tls::watch_for_certificate_request(self.within(handshake)).await {
            (Ok((stream, is_http2)), asked_for_certificate) => {
                Ok(SiteStream { stream, is_http2, asked_for_certificate })
            }
            (Err(error), asked) => Err(Failure::of_handshake(error, asked)),
        }
    }

    /// Also says whether the other end chose HTTP/2.
    async fn handshake(&self, stream: Stream, host: &Host, verify: bool, alpn: &[&[u8]]) -> io::Result<(Stream, bool)> {
        let trust = &self.network.trust;
        let mut config = self.exit.tls_config(trust, verify).map_err(io::Error::other)?;
        let name = trust.server_name(host, verify, &mut config);
        let connector = TlsConnector::from(config);
        let connector = connector.with_alpn(alpn.iter().map(|protocol| protocol.to_vec()).collect());
        let stream = connector.connect(name, stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::H2);
        Ok((Stream::new(stream), is_http2))
    }

    /// Resolves once and checks every answer, so that the address that was checked is the one that is dialled.
    async fn site_addresses(&self, needed: Option<Family>) -> Result<Vec<SocketAddr>, Failure> {
        let addresses = self.resolve(&self.target.host, self.target.port, needed).await.map_err(Failure::Dns)?;
        addresses.iter().try_for_each(|&address| self.network.guard.check(address)).map_err(Failure::Local)?;
        Ok(addresses)
    }

    async fn resolve(&self, host: &Host, port: u16, needed: Option<Family>) -> io::Result<Vec<SocketAddr>> {
        let addresses = match (self.network.resolve.get(host), host) {
            (Some(addresses), _) => addresses.clone(),
            (None, Host::Address(address)) => vec![*address],
            (None, Host::Name(name)) => Box::pin(self.network.resolver.lookup(name, needed, self.deadline)).await?,
        };
        Ok(addresses.into_iter().map(|address| (address, port).into()).collect())
    }

    fn bound_family(&self) -> Option<Family> {
        self.exit.settings.bind.map(Family::of)
    }

    async fn connect(&self, addresses: Vec<SocketAddr>) -> io::Result<Stream> {
        let bind = self.exit.settings.bind;
        let mut untried = addresses.into_iter().filter(|to| bind.is_none_or(|from| from.is_ipv4() == to.is_ipv4()));
        let mut racing = FuturesUnordered::new();
        let mut error = io::Error::other("it has no address in the family of the exit's `bind`");
        loop {
            racing.extend(untried.next().map(|address| connect_from(bind, address)));
            match timeout(HEAD_START, racing.next()).await {
                Ok(Some(Ok(socket))) => {
                    if let Ok(address) = socket.peer_addr() {
                        let _ = self.dialled.set(address);
                    }
                    return Ok(Stream::new(Metered { socket, usage: self.exit.usage.clone() }));
                }
                // A refusal comes from the site, and so says more than a family that this machine lacks.
                Ok(Some(Err(next))) if error.kind() != io::ErrorKind::ConnectionRefused => error = next,
                Ok(None) => return Err(error),
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
    }

    async fn within<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        timeout_at(self.deadline, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    }
}

/// A lack of descriptors is nobody else's failure.
fn unless_our_own(error: io::Error, failure: impl FnOnce(io::Error) -> Failure) -> Failure {
    descriptors::shortage_reply(&error).map_or_else(|| failure(error), Failure::Local)
}

async fn connect_from(bind: Option<IpAddr>, address: SocketAddr) -> io::Result<TcpStream> {
    descriptors::refill_reserve()?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(source) = bind {
        socket.bind((source, 0).into())?;
    }
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    socket.connect(address).await
}
