//! One server for any number of sites: each loopback address is a host, and HTTP and HTTPS share the port.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Authority;

/// Dropping it closes its port and its connections.
pub struct Server {
    port: u16,
    _accepting: JoinSet<()>,
}

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub const CLOSE: (&str, &str) = ("connection", "close");
pub const HTML: (&str, &str) = ("content-type", "text/html");
const TLS_HANDSHAKE: u8 = 0x16;

impl Server {
    pub fn start(answer: impl Fn(Request<Incoming>) -> Reply + Clone + Send + Sync + 'static) -> Result<Self> {
        Self::with_tls(None, move |request, _| std::future::ready(Ok(answer(request))))
    }

    /// `answer` also gets the caller's address; its error resets the connection, or the stream in HTTP/2.
    /// The first `secured` hosts have certificates.
    pub fn with_tls<A, F>(tls: Option<(&Authority, u32)>, answer: A) -> Result<Self>
    where
        A: Fn(Request<Incoming>, IpAddr) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = io::Result<Reply>> + Send + 'static,
    {
        let mut acceptors = HashMap::new();
        if let Some((authority, secured)) = tls {
            for host in (0..secured).map(host) {
                acceptors.insert(host, authority.acceptor(host)?);
            }
        }
        let (acceptors, listener) = (Arc::new(acceptors), listen((Ipv4Addr::UNSPECIFIED, 0).into())?);
        let (port, mut accepting) = (listener.local_addr()?.port(), JoinSet::new());
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                if let Ok((socket, _)) = listener.accept().await {
                    connections.spawn(serve(socket, acceptors.clone(), answer.clone()));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { port, _accepting: accepting })
    }

    pub fn site(&self, number: u32) -> SocketAddr {
        SocketAddr::new(host(number), self.port)
    }
}

pub fn host(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + number).into()
}

/// About 1 KiB of HTML.
pub fn page(fields: &[(&'static str, &'static str)]) -> Reply {
    static PAGE: LazyLock<Bytes> = LazyLock::new(|| {
        let items = "<li><a href='/item'>A thing for sale</a></li>".repeat(21);
        format!("<!doctype html><html><title>Catalogue</title><body><ul>{items}</ul></body></html>").into()
    });
    reply(StatusCode::OK, &[fields, &[HTML]].concat(), PAGE.clone())
}

pub fn reply(status: StatusCode, fields: &[(&'static str, &'static str)], body: Bytes) -> Reply {
    let mut reply = Response::new(Full::new(body).map_err(|never| match never {}).boxed_unsync());
    *reply.status_mut() = status;
    for (name, value) in fields {
        reply.headers_mut().insert(*name, HeaderValue::from_static(value));
    }
    reply
}

/// Tied to the loopback device, so that even the unspecified address is closed to other machines.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    #[cfg(target_os = "linux")]
    socket.bind_device(Some(b"lo"))?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(4096)?)
}

async fn serve<A, F>(mut socket: TcpStream, acceptors: Arc<HashMap<IpAddr, TlsAcceptor>>, answer: A) -> Result<()>
where
    A: Fn(Request<Incoming>, IpAddr) -> F,
    F: Future<Output = io::Result<Reply>> + Send + 'static,
{
    socket.set_nodelay(true)?;
    let (host, caller, mut first) = (socket.local_addr()?.ip(), socket.peer_addr()?.ip(), [0]);
    let service = service_fn(move |request| answer(request, caller));
    socket.peek(&mut first).await?;
    let served = if first == [TLS_HANDSHAKE] {
        let stream = acceptors.get(&host).context("no certificate")?.accept(&mut socket).await?;
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await
        } else {
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
        }
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(&mut socket), service).await
    };
    if served.is_err() {
        socket.set_zero_linger()?;
    }
    Ok(())
}
