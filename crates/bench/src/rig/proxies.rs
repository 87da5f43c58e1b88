//! HTTP proxies to list as exits: one that works, and the ways in which those of a cheap list are dead.

use std::net::{SocketAddr, TcpStream as BlockingStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::{free_address, listen};

/// Dropping it closes its port and its connections.
pub struct Proxy {
    address: SocketAddr,
    _serving: JoinSet<()>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    /// It gives tunnels to loopback addresses, and answers 503 for any name, as for an expired domain.
    Works,
    DropsSyns,
    Refuses,
    StaysSilent,
    HangsUp,
    Answers503,
    RejectsPassword,
}

const UNAVAILABLE: &str = "503 Service Unavailable";

impl Proxy {
    pub fn start(behaviour: Behaviour) -> Result<Self> {
        let (address, mut serving) = (free_address()?, JoinSet::new());
        match behaviour {
            Behaviour::Refuses => {}
            Behaviour::DropsSyns => {
                let socket = TcpSocket::new_v4()?;
                socket.bind(address)?;
                let listener = socket.listen(0)?;
                // The kernel drops SYNs while the accept queue is full.
                let connect = || BlockingStream::connect_timeout(&address, Duration::from_millis(100)).ok();
                let queued: Vec<_> = std::iter::from_fn(connect).take(16).collect();
                ensure!(queued.len() < 16, "this kernel accepts connections beyond a listener's backlog");
                serving.spawn(async move {
                    let _kept = (listener, queued);
                    std::future::pending().await
                });
            }
            _ => {
                let listener = listen(address)?;
                serving.spawn(async move {
                    let mut connections = JoinSet::new();
                    loop {
                        if let Ok((socket, _)) = listener.accept().await {
                            connections.spawn(serve(socket, behaviour));
                        }
                        while connections.try_join_next().is_some() {}
                    }
                });
            }
        }
        Ok(Self { address, _serving: serving })
    }

    /// An `[[exits]]` entry that lists it so many times, as `NAME-1` and so on.
    pub fn listed(&self, name: &str, count: u32) -> String {
        format!(
            "[[exits]]\nname = '{name}-{{n}}'\nurl = 'http://user-{{n}}:password@{}'\ncount = {count}\n",
            self.address
        )
    }
}

/// What has come by the time that a request's head is whole.
pub async fn read_head(client: &mut TcpStream) -> Result<Vec<u8>> {
    let mut head = Vec::with_capacity(1024);
    while !head.windows(4).any(|end| end == b"\r\n\r\n") {
        ensure!(client.read_buf(&mut head).await? > 0, "no request");
    }
    Ok(head)
}

async fn serve(mut client: TcpStream, behaviour: Behaviour) -> Result<()> {
    if behaviour == Behaviour::HangsUp {
        return Ok(());
    }
    let head = read_head(&mut client).await?;
    let status = match (behaviour, tunnel_target(&head)) {
        (Behaviour::Works, Ok(site)) => return relay(client, site).await,
        (Behaviour::StaysSilent, _) => None,
        (Behaviour::RejectsPassword, _) => Some("407 Proxy Authentication Required"),
        _ => Some(UNAVAILABLE),
    };
    if let Some(status) = status {
        client
            .write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").as_bytes())
            .await?;
    }
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    Ok(())
}

fn tunnel_target(head: &[u8]) -> Result<SocketAddr> {
    let rest = str::from_utf8(head)?.strip_prefix("CONNECT ").context("not a CONNECT")?;
    let site: SocketAddr = rest.split(' ').next().unwrap_or_default().parse()?;
    ensure!(site.ip().is_loopback(), "{site} is not one of the benchmark's sites");
    Ok(site)
}

async fn relay(mut client: TcpStream, site: SocketAddr) -> Result<()> {
    let mut site = TcpStream::connect(site).await?;
    client.set_nodelay(true)?;
    site.set_nodelay(true)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut site).await?;
    Ok(())
}
