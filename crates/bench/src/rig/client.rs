//! A scraper's connection.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Trust;

pub enum Connection {
    /// To a proxy, or to a server if the URLs are paths.
    Plain(http1::SendRequest<Full<Bytes>>),
    Https(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Plain,
    Https,
    Http2,
}

/// So wide that streams which are not being read never block the others.
const CONNECTION_WINDOW: u32 = 64 << 20;

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        Ok(Self::Plain(speak_http1(dial(address).await?).await?))
    }

    pub async fn through(proxy: SocketAddr, site: SocketAddr, protocol: Protocol, trust: &Trust) -> Result<Self> {
        if protocol == Protocol::Plain {
            return Self::open(proxy).await;
        }
        let mut socket = dial(proxy).await?;
        socket.write_all(format!("CONNECT {site} HTTP/1.1\r\nHost: {site}\r\n\r\n").as_bytes()).await?;
        let mut head = Vec::with_capacity(512);
        while !head.windows(4).any(|end| end == b"\r\n\r\n") {
            ensure!(socket.read_buf(&mut head).await? > 0, "the proxy hung up on a CONNECT");
        }
        ensure!(head.starts_with(b"HTTP/1.1 200"), "CONNECT was refused: {}", String::from_utf8_lossy(&head));
        Self::secure(socket, site, protocol, trust).await
    }

    pub async fn direct(site: SocketAddr, trust: &Trust) -> Result<Self> {
        Self::secure(dial(site).await?, site, Protocol::Https, trust).await
    }

    async fn secure(socket: TcpStream, site: SocketAddr, protocol: Protocol, trust: &Trust) -> Result<Self> {
        if protocol != Protocol::Http2 {
            return Ok(Self::Https(speak_http1(trust.connect(socket, site.ip(), "http/1.1").await?).await?));
        }
        let io = TokioIo::new(trust.connect(socket, site.ip(), "h2").await?);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) = builder.initial_connection_window_size(CONNECTION_WINDOW).handshake(io).await?;
        tokio::spawn(connection);
        Ok(Self::Http2(sender))
    }

    /// Another handle for requests at the same time, if the protocol allows them.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http2(sender) => Some(Self::Http2(sender.clone())),
            Self::Plain(_) | Self::Https(_) => None,
        }
    }

    pub async fn get(&mut self, url: &str) -> Result<Response<Bytes>> {
        self.fetch(Request::get(url)).await
    }

    pub async fn fetch(&mut self, request: http::request::Builder) -> Result<Response<Bytes>> {
        let (head, body) = self.send(request.body(Bytes::new())?).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    pub async fn send(&mut self, request: Request<Bytes>) -> Result<Response<Incoming>> {
        let is_tunnel = matches!(self, Self::Https(_));
        let mut request = request.map(Full::new);
        match self {
            Self::Http2(sender) => Ok(sender.send_request(request).await?),
            Self::Plain(sender) | Self::Https(sender) => {
                let uri = request.uri().clone();
                let host = uri.authority().map_or("localhost", |authority| authority.as_str());
                request.headers_mut().insert(HOST, host.try_into()?);
                if let Some(path) = uri.path_and_query().filter(|_| is_tunnel) {
                    *request.uri_mut() = path.clone().into();
                }
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
        }
    }
}

impl Protocol {
    pub fn scheme(self) -> &'static str {
        if self == Self::Plain { "http" } else { "https" }
    }
}

async fn dial(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn speak_http1(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<http1::SendRequest<Full<Bytes>>> {
    let (sender, connection) = http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
