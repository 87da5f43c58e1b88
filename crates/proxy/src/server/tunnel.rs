//! Bytes that curtsy passes on without reading them.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::Method;
use pace::{ExitId, RequestInfo, RequestKind, Route};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::client::{Client, Server, Tunnel};
use super::record::Record;
use super::tunnel_turns::TunnelTurns;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::stream::Stream;
use crate::base::wait_cause::WaitCause;
use crate::budget::Accounts;
use crate::origin::{self, Budgets, OriginHandle, Waiting};
use crate::request::{ByteMeter, RequestContext, SiteTunnel, TunnelRequest, forward};
use crate::services::Services;

/// What stops a client's bytes in a tunnel that may carry requests.
pub struct TunnelLimits<'a> {
    /// Its holds stall them.
    exit: ExitId,
    /// One that is spent ends the tunnel.
    budgets: Vec<Accounts>,
    turns: Option<TunnelTurns<'a>>,
}

/// What both directions of a tunnel share.
pub struct Flow<'a> {
    services: &'a Services,
    budgets: &'a Budgets,
    origin: Arc<OriginHandle>,
    limits: Option<&'a TunnelLimits<'a>>,
    /// When bytes last moved; `None` during a wait, which is no fault of either side's.
    moved: Mutex<Option<Instant>>,
    meter: Mutex<ByteMeter>,
}

pub const BUFFER: usize = 32 << 10;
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
    let mut context = None;
    let mut site = connect(client, tunnel, &mut context).await.ok()?;
    if !site.stream.look_ahead().await.ok()? {
        return None;
    }
    // Only now, since this is cancelled if the client speaks first.
    let mut record = Record::new(client, &Method::CONNECT, &http::Uri::default());
    record.context = context;
    record.end(RequestOutcome::Ok);
    Some(site)
}

async fn connect(
    client: &Client,
    tunnel: &Tunnel,
    context: &mut Option<RequestContext>,
) -> Result<SiteTunnel, LocalReply> {
    forward(begin(client, tunnel, context).await?, TunnelRequest).await
}

/// Prepares the opening of a tunnel, or a request in it, to wait for its turn.
pub async fn begin<'c>(
    client: &Client,
    tunnel: &Tunnel,
    context: &'c mut Option<RequestContext>,
) -> Result<&'c mut RequestContext, LocalReply> {
    let (server, target) = (&client.server, tunnel.target.clone());
    let context = context
        .insert(RequestContext::begin(&server.forwarder, target, tunnel.directives.clone(), RequestKind::First).await?);
    if tunnel.target.tls {
        server.robots.consult(context, None, None).await?;
    }
    Ok(context)
}

/// `turns` is for a tunnel whose requests can be counted.
pub async fn carry(server: &Server, client: Stream, site: SiteTunnel, turns: Option<TunnelTurns<'_>>) {
    site.meter.origin.note_tunnel();
    let limits = TunnelLimits { exit: site.exit.id, budgets: site.budgets, turns };
    splice(server, client, site.stream, site.meter, Some(limits)).await;
}

/// Copies both ways until both end, one fails, or neither moves.
pub async fn splice(server: &Server, client: Stream, site: Stream, meter: ByteMeter, limits: Option<TunnelLimits<'_>>) {
    let (services, origin, idle) = (server.services(), meter.origin.clone(), meter.idle);
    let _working = server.working.token();
    let (limits, moved) = (limits.as_ref(), Mutex::new(Some(Instant::now())));
    let turns = limits.and_then(|limits| limits.turns.as_ref());
    let flow = Flow { services, budgets: &server.forwarder.budgets, origin, limits, moved, meter: Mutex::new(meter) };
    let ((mut from_client, mut to_client), (mut from_site, mut to_site)) =
        (tokio::io::split(client), tokio::io::split(site));
    let up = async {
        if let Some(turns) = turns {
            return Box::pin(turns.copy(from_client, to_site, &flow)).await;
        }
        let mut buffer = Vec::with_capacity(BUFFER);
        while from_client.read_buf(&mut buffer).await? > 0 {
            flow.obey_limits().await?;
            flow.write(&mut to_site, &buffer).await?;
            buffer.clear();
        }
        to_site.shutdown().await
    };
    let down = async {
        let mut buffer = Vec::with_capacity(BUFFER);
        while from_site.read_buf(&mut buffer).await? > 0 {
            if let Some(turns) = turns {
                turns.on_site_bytes(&buffer);
            }
            flow.write(&mut to_client, &buffer).await?;
            buffer.clear();
        }
        to_client.shutdown().await
    };
    tokio::select! {
        _ = async { tokio::try_join!(up, down) } => {}
        () = flow.until_silent_for(idle) => {}
        () = async { services.shutdown.cancelled().await; flow.until_silent_for(IDLE_WHEN_STOPPING).await } => {}
    }
}

impl Flow<'_> {
    pub async fn write(&self, to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
        self.meter.lock().add(bytes.len() as u64);
        if let Some(moved) = &mut *self.moved.lock() {
            *moved = Instant::now();
        }
        to.write_all(bytes).await?;
        to.flush().await
    }

    /// Call before passing on the client's bytes.
    pub async fn obey_limits(&self) -> io::Result<()> {
        let Some(TunnelLimits { exit, budgets, .. }) = self.limits else { return Ok(()) };
        if origin::is_held(&self.origin, *exit, Route::default()) {
            let request = RequestInfo { exit: Some(*exit), ..RequestInfo::default() };
            let run = self.meter.lock().run.clone();
            let _waiting = Box::new(Waiting::begin(&self.origin, self.budgets, request, WaitCause::Hold, run));
            self.stalled(origin::until_unheld(&self.origin, *exit)).await;
        }
        if !budgets.is_empty() {
            self.meter.lock().settle();
        }
        let is_spent = budgets.iter().any(|budget| budget.exhausted(self.services.clock.now()).is_some());
        if is_spent { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    }

    /// Waits without that counting as silence. A shutdown makes the wait endless, so that what the site is still sending
    /// may finish.
    pub async fn stalled<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let Poll::Ready(result) = poll_fn(|cx| Poll::Ready(wait.as_mut().poll(cx))).await {
            return result;
        }
        *self.moved.lock() = None;
        let result = tokio::select! {
            biased;
            () = self.services.shutdown.cancelled() => None,
            result = wait => Some(result),
        };
        *self.moved.lock() = Some(Instant::now());
        match result {
            Some(result) => result,
            None => std::future::pending().await,
        }
    }

    async fn until_silent_for(&self, span: Duration) {
        loop {
            let due = self.moved.lock().unwrap_or_else(Instant::now) + span;
            if due <= Instant::now() {
                return;
            }
            sleep_until(due).await;
        }
    }
}
