//! Making each request in a tunnel that curtsy does not read wait for its turn.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Uri};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::client::{Client, Tunnel};
use super::detect::Offer;
use super::record::Record;
use super::tls_requests::{Found, HEADER, RequestCounter};
use super::tunnel::{self, BUFFER, Flow};
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::egress::Exit;
use crate::request;

pub struct TunnelTurns<'a> {
    client: &'a Client,
    tunnel: &'a Tunnel,
    exit: Arc<Exit>,
    offer: Offer,
    counter: Mutex<RequestCounter>,
}

/// A client sends its TLS alert straight after its GOAWAY.
const ALERT_WITHIN: Duration = Duration::from_millis(20);

impl<'a> TunnelTurns<'a> {
    pub fn new(client: &'a Client, tunnel: &'a Tunnel, exit: Arc<Exit>, offer: Offer) -> Self {
        Self { client, tunnel, exit, offer, counter: Mutex::new(RequestCounter::new(offer == Offer::Http2)) }
    }

    /// Call before the client gets them.
    pub fn on_site_bytes(&self, bytes: &[u8]) {
        self.counter.lock().on_site_bytes(bytes);
    }

    /// Passes on all that the client sends, and stops before each request until it may leave.
    pub async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        flow: &Flow<'_>,
    ) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(BUFFER);
        // The start of `buffer` that the counter has read: the header of the record that waited.
        let mut counted = 0;
        while !buffer.is_empty() || from.read_buf(&mut buffer).await? > 0 {
            let mut rest = &buffer[counted..];
            let found = self.counter.lock().find_request(&mut rest);
            let end = buffer.len() - rest.len();
            counted = if found.is_some() { end.min(HEADER) } else { 0 };
            flow.obey_limits().await?;
            flow.write(&mut to, &buffer[..end - counted]).await?;
            buffer.drain(..end - counted);
            let Some(found) = found else { continue };
            if found == Found::RequestOrGoaway && self.is_closing(&mut from, &mut buffer, counted).await {
                continue;
            }
            tokio::select! {
                biased;
                // A client that offers no protocol may not speak HTTP, and may leave once it has had its say.
                () = until_hang_up(&mut from, &mut buffer), if self.offer != Offer::Nothing => {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                turn = flow.stalled(self.take_turn()) => turn?,
            }
        }
        to.shutdown().await
    }

    async fn is_closing(&self, from: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>, counted: usize) -> bool {
        let look = async {
            loop {
                let next = self.counter.lock().is_alert_next(&buffer[counted..]);
                if let Some(is_alert) = next {
                    return is_alert;
                }
                if !matches!(from.read_buf(buffer).await, Ok(1..)) {
                    return true;
                }
            }
        };
        timeout(ALERT_WITHIN, look).await.unwrap_or(false)
    }

    async fn take_turn(&self) -> io::Result<()> {
        let mut record = Record::new(self.client, &Method::CONNECT, &Uri::default());
        let turn = async {
            let context = tunnel::begin(self.client, self.tunnel, &mut record.context).await?;
            request::take_turn_in_tunnel(context, self.exit.clone()).await
        };
        let result: Result<(), LocalReply> = Box::pin(turn).await;
        let Err(reply) = result else {
            record.end(RequestOutcome::Ok);
            return Ok(());
        };
        record.end(reply.outcome);
        if reply.outcome == RequestOutcome::ShuttingDown {
            // What the site is still sending may finish.
            drop(record);
            return std::future::pending().await;
        }
        tracing::info!(origin = self.tunnel.target.origin(), "Closing a tunnel: {reply}");
        Err(io::Error::other(reply.to_string()))
    }
}

/// Reads ahead into `buffer`, for as long as that has room.
async fn until_hang_up(from: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) {
    while buffer.len() < BUFFER {
        if !matches!(from.read_buf(buffer).await, Ok(1..)) {
            return;
        }
    }
    std::future::pending().await
}
