//! Plain requests as fast as the proxy takes them.

use std::cell::Cell;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{Request, Response, StatusCode};

use super::{Connection, Instance};

/// Enough to keep curtsy busy while replies are on their way.
const CONNECTIONS: usize = 32;

/// Sends `count` requests, which must all get `status`, and returns curtsy's CPU time for each in microseconds.
pub async fn flood(
    curtsy: &Instance,
    count: u32,
    status: StatusCode,
    request: impl Fn(u32) -> http::request::Builder,
    see: impl Fn(&Response<Bytes>),
) -> Result<f64> {
    let (next, before) = (Cell::new(0), curtsy.process.cpu()?);
    let client = async || {
        let mut connection = Connection::open(curtsy.proxy).await?;
        while next.get() < count {
            let response = connection.fetch(request(next.replace(next.get() + 1))).await?;
            ensure!(response.status() == status, "expected {status}, got {response:?}");
            see(&response);
        }
        Ok(())
    };
    try_join_all((0..CONNECTIONS).map(|_| client())).await?;
    Ok((curtsy.process.cpu()? - before).as_secs_f64() * 1e6 / f64::from(count))
}

/// Keeps one request waiting at the proxy, for as long as it is polled.
pub async fn keep_asking(proxy: SocketAddr, site: SocketAddr) -> Result<()> {
    let (mut connection, url) = (Connection::open(proxy).await?, format!("http://{site}/"));
    loop {
        let response = connection.fetch(Request::get(&url)).await?;
        ensure!(response.status().is_success(), "{response:?}");
    }
}
