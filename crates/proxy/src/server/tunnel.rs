//! Bytes that curtsy passes on without reading them.

use std::io;
use std::time::Duration;

use http::Method;
use pace::{ExitId, RequestKind};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::client::{Client, Server, Tunnel};
use super::record::Record;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::stream::Stream;
use crate::budget::Accounts;
use crate::origin;
use crate::request::{ByteMeter, RequestContext, SiteTunnel, TunnelRequest, forward};

/// What stops a client's bytes in a tunnel that may carry requests.
pub struct TunnelLimits {
    /// Its holds stall them.
    exit: ExitId,
    /// One that is spent ends the tunnel.
    budgets: Vec<Accounts>,
}

const BUFFER: usize = 32 << 10;
/// During a shutdown, a tunnel that is silent for this long is taken to have nothing in flight.
const IDLE_WHEN_STOPPING: Duration = Duration::from_secs(3);

pub async fn open(client: &Client, tunnel: &Tunnel) -> Option<SiteTunnel> {
    let mut record = Record::new(client, &Method::CONNECT, &http::Uri::default());
    match connect(client, tunnel, &mut record.context).await {
        Ok(site) => {
            record.end(RequestOutcome::Ok);
            Some(site)
        }
        Err(reply) => {
            record.end(reply.outcome);
            // The CONNECT has had its 200, so the log is the only place left to say why.
            tracing::info!(origin = tunnel.target.origin(), "Closing a tunnel: {reply}");
            None
        }
    }
}

/// Connects for a silent client, and waits for the site to speak first.
pub async fn await_greeting(client: &Client, tunnel: &Tunnel) -> Option<SiteTunnel> {
    let mut site = connect(client, tunnel, &mut None).await.ok()?;
    site.stream.look_ahead().await.ok()?.then_some(site)
}

async fn connect(
    client: &Client,
    tunnel: &Tunnel,
    context: &mut Option<RequestContext>,
) -> Result<SiteTunnel, LocalReply> {
    client.count_for_run();
    let (server, target) = (&client.server, tunnel.target.clone());
    let context = context
        .insert(RequestContext::begin(&server.forwarder, target, tunnel.directives.clone(), RequestKind::First).await?);
    if tunnel.target.tls {
        server.robots.consult(context, None, None).await?;
    }
    forward(context, TunnelRequest).await
}

pub async fn carry(server: &Server, client: Stream, site: SiteTunnel) {
    site.meter.origin.note_tunnel();
    splice(server, client, site.stream, site.meter, Some(TunnelLimits { exit: site.exit, budgets: site.budgets }))
        .await;
}

/// Copies both ways until both end, one fails, or neither moves.
pub async fn splice(server: &Server, client: Stream, site: Stream, meter: ByteMeter, limits: Option<TunnelLimits>) {
    let (services, origin, idle) = (server.services(), meter.origin.clone(), meter.idle);
    let _working = server.working.token();
    // When bytes last moved; `None` during a hold, which is no fault of either side's.
    let (moved, meter) = (Mutex::new(Some(Instant::now())), Mutex::new(meter));
    let count = |bytes: usize| {
        meter.lock().add(bytes as u64);
        if let Some(moved) = &mut *moved.lock() {
            *moved = Instant::now();
        }
    };
    let obey_limits = || async {
        let Some(TunnelLimits { exit, budgets }) = &limits else { return Ok(()) };
        *moved.lock() = None;
        let is_free = tokio::select! {
            biased;
            () = origin::until_unheld(&origin, *exit) => true,
            () = services.shutdown.cancelled() => false,
        };
        *moved.lock() = Some(Instant::now());
        if !is_free {
            // What the site is still sending may finish.
            std::future::pending::<()>().await;
        }
        if !budgets.is_empty() {
            meter.lock().settle();
        }
        let is_spent = budgets.iter().any(|budget| budget.exhausted(services.clock.now()).is_some());
        if is_spent { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    };
    let until_silent_for = async |span| loop {
        let due = moved.lock().unwrap_or_else(Instant::now) + span;
        if due <= Instant::now() {
            return;
        }
        sleep_until(due).await;
    };
    let ((from_client, to_client), (from_site, to_site)) = (tokio::io::split(client), tokio::io::split(site));
    let up = copy(from_client, to_site, count, obey_limits);
    let down = copy(from_site, to_client, count, || async { Ok(()) });
    tokio::select! {
        _ = async { tokio::try_join!(up, down) } => {}
        () = until_silent_for(idle) => {}
        () = async { services.shutdown.cancelled().await; until_silent_for(IDLE_WHEN_STOPPING).await } => {}
    }
}

async fn copy<F: Future<Output = io::Result<()>>>(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: impl Fn(usize),
    before_writing: impl Fn() -> F,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        before_writing().await?;
        count(buffer.len());
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}
