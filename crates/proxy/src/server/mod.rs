//! The proxy's port: clients' connections, and the requests and tunnels on them.

mod auth;
mod client;
mod connect;
mod detect;
mod escape;
mod escape_http2;
mod http1;
mod http2;
mod hyper_io;
mod interim;
mod local;
mod ping;
mod record;
mod relay;
mod tls_requests;
mod tunnel;
mod tunnel_turns;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

pub use auth::same_secret;
pub use client::Server;
use client::{Client, Handover};
pub use detect::{TunnelProtocol, detect_protocol};
pub use escape::escape_target;
pub use escape_http2::escape_headers;
pub use record::ACCESS;
pub use tls_requests::RequestCounter;

use crate::base::descriptors;
use crate::base::local_reply::LocalReply;
use crate::base::notices::Hint;
use crate::base::run::Run;
use crate::base::stream::Stream;
use crate::ca::Ca;
use crate::run_ports::RunPort;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Where this machine reaches a listener.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

/// Serves until the proxy shuts down.
pub async fn serve(server: Arc<Server>, listener: TcpListener, ca: Arc<Ca>) {
    accept(server, listener, ca, None).await;
}

/// Serves a `curtsy run` on a port of its own at `address`, which is any port if that has 0.
pub fn serve_run(
    server: &Arc<Server>,
    id: u64,
    address: SocketAddr,
    ca: Arc<Ca>,
) -> io::Result<(Arc<Run>, SocketAddr)> {
    let wanted = Some(address.port()).filter(|&port| port != 0);
    server.services().run_ports.claim(id, wanted, Instant::now(), || {
        // The listener takes a descriptor, as a client does.
        let place = server.room.clone().try_acquire_owned().map_err(io::Error::other)?;
        let listener = listen(address)?;
        let port = RunPort::new(listener.local_addr()?);
        server.setup().network.guard.add_own(listener.local_addr()?);
        let accepting = accept(server.clone(), listener, ca, Some(port.clone()));
        tokio::spawn(async move { (accepting.await, place) });
        Ok(port)
    })
}

async fn accept(server: Arc<Server>, listener: TcpListener, ca: Arc<Ca>, run_port: Option<Arc<RunPort>>) {
    let services = server.services();
    let _watch = services.watchdog.watch("accepts clients");
    let being_rejected = Arc::new(Semaphore::new(MAX_BEING_REJECTED));
    while let Some((socket, peer)) = services.shutdown.run_until_cancelled(descriptors::accept(&listener)).await {
        let allowed = auth::check_client(&server.setup().access, peer.ip());
        match allowed.and_then(|()| server.room.clone().try_acquire_owned().map_err(|_| too_many_clients(&server))) {
            Ok(place) => {
                let run = run_port.as_ref().and_then(|port| port.run());
                tokio::spawn(serve_client(Client::new(server.clone(), peer, run, None), socket, ca.clone(), place));
            }
            Err(reply) => {
                services.metrics.other.count_request(reply.outcome, Duration::ZERO);
                if let Ok(place) = being_rejected.clone().try_acquire_owned() {
                    tokio::spawn(async move { (http1::reject(Stream::new(socket), reply).await, place) });
                }
            }
        }
    }
}

fn too_many_clients(server: &Server) -> LocalReply {
    let sentence = format!(
        "{} clients are connected, the most that the limit on open files allows; use fewer, or raise `ulimit -Hn`.",
        server.max_clients
    );
    server.services().notices.hint(Hint::OutOfFiles, None, || sentence.clone());
    descriptors::limit_reached(sentence)
}

/// What is rare is boxed, since this future is all that an idle connection costs.
async fn serve_client(client: Arc<Client>, socket: TcpStream, ca: Arc<Ca>, _place: OwnedSemaphorePermit) {
    let _ = socket.set_nodelay(true);
    let mut next = Some((client, Stream::new(socket)));
    while let Some((client, stream)) = next.take() {
        match http1::serve(&client, stream).await {
            Some((stream, Handover::Connect(connect))) => {
                next = Box::pin(connect::open(&client, stream, *connect, &ca)).await
            }
            Some((stream, Handover::Upgrade(site))) => {
                Box::pin(tunnel::splice(&client.server, stream, site.0, site.1, None)).await
            }
            None => {}
        }
    }
}

const BACKLOG: u32 = 4096;
/// Past this many, connections that are not let in are closed without a reply.
const MAX_BEING_REJECTED: usize = 16;
