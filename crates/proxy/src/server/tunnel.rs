//! Bytes that curtsy passes on without reading them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use pace::{ExitId, Kind, Outcome, RateMode, Report, Signal};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::client::{Client, Tunnel};
use super::record::Record;
use crate::ending::Ending;
use crate::exchange::report_failure;
use crate::failure::Failure;
use crate::journey::Journey;
use crate::receipt::Receipt;
use crate::refusal::Refusal;
use crate::robots;
use crate::stream::Stream;

/// An open connection to a site, which took one turn at its gate.
pub struct Passage {
    site: Stream,
    receipt: Receipt,
    exit: ExitId,
}

const BUFFER: usize = 32 << 10;
/// During a shutdown, a tunnel that is silent for this long is taken to have nothing in flight.
const IDLE_WHEN_STOPPING: Duration = Duration::from_secs(3);

pub async fn dig(client: &Client, tunnel: &Tunnel) -> Option<Passage> {
    let mut record = Record::new(client, &Method::CONNECT, &http::Uri::default());
    let passage = connect(client, tunnel, &mut record.journey).await;
    record.end(passage.as_ref().map_or_else(|refusal| refusal.ending, |_| Ending::Ok));
    // The CONNECT has had its 200, so the log is the only place left to say why.
    let passage =
        passage.inspect_err(|refusal| tracing::info!(origin = tunnel.target.origin(), "Closing a tunnel: {refusal}"));
    passage.ok().inspect(Passage::mark_unseen)
}

/// Connects for a silent client, and waits for the site to speak first.
pub async fn await_greeting(client: &Client, tunnel: &Tunnel) -> Option<Passage> {
    let mut passage = connect(client, tunnel, &mut None).await.ok()?;
    passage.site.look_ahead().await.ok()?.then_some(passage).inspect(Passage::mark_unseen)
}

async fn connect(client: &Client, tunnel: &Tunnel, journey: &mut Option<Journey>) -> Result<Passage, Refusal> {
    let begun = Journey::begin(&client.proxy, tunnel.target.clone(), tunnel.directives.clone(), Kind::First).await?;
    let journey = journey.insert(begun);
    if tunnel.target.tls {
        robots::consult(journey, None, None).await?;
    }
    loop {
        let mut turn = journey.turn().await?;
        match journey.dialer(&turn.exit).tunnel().await {
            Ok(site) => {
                if !journey.depart(&mut turn).await {
                    continue;
                }
                journey.reached_site(&turn.exit);
                // A tunnel that opens proves nothing about the site's limit, unless the scraper reports what it sees.
                let is_blind = journey.rule.policy.pace.rate == RateMode::Auto
                    && !journey.site.lock().history.has_seen(Signal::Feedback);
                turn.permit.report(&Report {
                    outcome: if is_blind { Outcome::Unknown } else { Outcome::Clean },
                    ..Report::default()
                });
                return Ok(Passage { site, exit: turn.exit.id, receipt: Receipt::new(journey, turn.exit, 0) });
            }
            Err(failure @ (Failure::ExitDown(_) | Failure::ExitRefused { .. })) => {
                journey.exit_failed(&mut turn, failure)?
            }
            Err(failure) => {
                report_failure(journey, &mut turn, &failure);
                return Err(failure.refusal(&journey.target, &turn.exit.name));
            }
        }
    }
}

impl Passage {
    /// Nothing is left of the connection afterwards.
    pub async fn carry(self, client: Stream) -> Option<(Arc<Client>, Stream)> {
        Box::pin(splice(client, self.site, self.receipt, Some(self.exit))).await;
        None
    }

    fn mark_unseen(&self) {
        self.receipt.site.lock().history.unseen = true;
    }
}

/// Copies both ways until both end, one fails, or neither moves. A hold on `stalled_by` stops what the client sends.
pub async fn splice(client: Stream, site: Stream, receipt: Receipt, stalled_by: Option<ExitId>) {
    let (proxy, gate, idle) = (receipt.proxy.clone(), receipt.site.clone(), receipt.idle);
    let _working = proxy.working.clone();
    // When bytes last moved; `None` during a hold, which is no fault of either side's.
    let (moved, receipt) = (Mutex::new(Some(Instant::now())), Mutex::new(receipt));
    let count = |bytes: usize| {
        receipt.lock().add(bytes as u64);
        moved.lock().iter_mut().for_each(|moved| *moved = Instant::now());
    };
    let wait_out_holds = || async {
        if let Some(exit) = stalled_by {
            *moved.lock() = None;
            gate.until_unheld(exit).await;
            *moved.lock() = Some(Instant::now());
        }
    };
    let until_silent_for = async |span| loop {
        let due = moved.lock().unwrap_or_else(Instant::now) + span;
        if due <= Instant::now() {
            return;
        }
        sleep_until(due).await;
    };
    let ((from_client, to_client), (from_site, to_site)) = (tokio::io::split(client), tokio::io::split(site));
    let up = copy(from_client, to_site, count, wait_out_holds);
    let down = copy(from_site, to_client, count, || async {});
    tokio::select! {
        _ = async { tokio::try_join!(up, down) } => {}
        () = until_silent_for(idle) => {}
        () = async { proxy.services.until_stopping().await; until_silent_for(IDLE_WHEN_STOPPING).await } => {}
    }
}

async fn copy<F: Future<Output = ()>>(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: impl Fn(usize),
    before_writing: impl Fn() -> F,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        before_writing().await;
        to.write_all(&buffer).await?;
        to.flush().await?;
        count(buffer.len());
        buffer.clear();
    }
    to.shutdown().await
}
