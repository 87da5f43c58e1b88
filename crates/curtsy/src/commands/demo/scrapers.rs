//! The demo's scrapers. None of them looks at a status, like many a first script.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use http::Request;
use http::header::HOST;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::MissedTickBehavior;

/// Enough to keep the proxy's queue from running dry.
pub const CONNECTIONS: usize = 4;

/// Asks the proxy for the next page as soon as it has the last.
pub async fn flat_out(proxy: SocketAddr, site: SocketAddr) -> Result<()> {
    let mut connection = connect(proxy).await?;
    for page in 1u64.. {
        fetch(&mut connection, site, format!("http://{site}/page/{page}")).await?;
    }
    Ok(())
}

pub async fn at_fixed_rate(rate: f64, site: SocketAddr) -> Result<()> {
    let mut connection = connect(site).await?;
    let mut ticks = tokio::time::interval(Duration::from_secs_f64(1.0 / rate));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for page in 1u64.. {
        ticks.tick().await;
        fetch(&mut connection, site, format!("/page/{page}")).await?;
    }
    Ok(())
}

async fn connect(address: SocketAddr) -> Result<SendRequest<String>> {
    let (sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn fetch(connection: &mut SendRequest<String>, site: SocketAddr, target: String) -> Result<()> {
    connection.ready().await?;
    let request = Request::get(target).header(HOST, site.to_string()).body(String::new())?;
    connection.send_request(request).await?.into_body().collect().await?;
    Ok(())
}
