//! An HTTP proxy that can die and come back. Sites tell exits apart by their source addresses.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::rig::{free_address, listen, read_head};

pub struct Exit {
    pub address: SocketAddr,
    pub source: IpAddr,
    /// Everything goes here, since one server plays all the sites.
    server_port: u16,
    accepting: JoinSet<()>,
}

impl Exit {
    pub fn start(source: IpAddr, server_port: u16) -> Result<Self> {
        let mut exit = Self { address: free_address()?, source, server_port, accepting: JoinSet::new() };
        exit.revive()?;
        Ok(exit)
    }

    pub async fn die(&mut self) {
        self.accepting.shutdown().await;
    }

    pub fn revive(&mut self) -> Result<()> {
        let (listener, source, port) = (listen(self.address)?, self.source, self.server_port);
        self.accepting.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                if let Ok((socket, _)) = listener.accept().await {
                    connections.spawn(relay(socket, source, port));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(())
    }
}

async fn relay(mut client: TcpStream, source: IpAddr, server_port: u16) -> Result<()> {
    let head = read_head(&mut client).await?;
    let tunnel_to = head.strip_prefix(b"CONNECT ").and_then(|rest| str::from_utf8(rest).ok()?.split(':').next());
    let host = tunnel_to.map_or(Ok(source), str::parse)?;
    ensure!(host.is_loopback(), "{host} is not a site of the soak");
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::new(source, 0))?;
    let mut site = socket.connect(SocketAddr::new(host, server_port)).await?;
    client.set_nodelay(true)?;
    site.set_nodelay(true)?;
    match tunnel_to {
        Some(_) => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
        None => site.write_all(&head).await?,
    }
    tokio::io::copy_bidirectional(&mut client, &mut site).await?;
    Ok(())
}
