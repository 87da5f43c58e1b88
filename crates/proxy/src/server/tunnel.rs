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
use crate::budget::Accounts;
use crate::ending::Ending;
use crate::exchange::report_failure;
use crate::failure::Failure;
use crate::journey::{Journey, Turn};
use crate::receipt::Receipt;
use crate::refusal::Refusal;
use crate::robots;
use crate::stream::Stream;

/// An open connection to a site, which took one turn at its gate.
pub struct Passage {
    site: Stream,
    receipt: Receipt,
    brakes: Brakes,
}

/// What stops a client's bytes in a tunnel that may carry requests.
pub struct Brakes {
    /// Its holds stall them.
    exit: ExitId,
    /// The budgets of bytes. One that is spent ends the tunnel.
    budgets: Vec<Accounts>,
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
                let brakes = Brakes::new(journey, &turn);
                return Ok(Passage { site, brakes, receipt: Receipt::new(journey, turn.exit, 0) });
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
        Box::pin(splice(client, self.site, self.receipt, Some(self.brakes))).await;
        None
    }

    fn mark_unseen(&self) {
        self.receipt.site.lock().history.unseen = true;
    }
}

impl Brakes {
    fn new(journey: &Journey, turn: &Turn) -> Self {
        let holders = [&journey.setup.accounts, &journey.accounts, &turn.exit.accounts];
        let binding = holders.into_iter().filter(|holder| holder.bytes.is_some() && !journey.is_observing());
        Self {
            exit: turn.exit.id,
            budgets: binding.map(|holder| Accounts { requests: None, ..holder.clone() }).collect(),
        }
    }
}

/// Copies both ways until both end, one fails, or neither moves.
pub async fn splice(client: Stream, site: Stream, receipt: Receipt, brakes: Option<Brakes>) {
    let (proxy, gate, idle) = (receipt.proxy.clone(), receipt.site.clone(), receipt.idle);
    let _working = proxy.working.clone();
    // When bytes last moved; `None` during a hold, which is no fault of either side's.
    let (moved, receipt) = (Mutex::new(Some(Instant::now())), Mutex::new(receipt));
    let count = |bytes: usize| {
        receipt.lock().add(bytes as u64);
        moved.lock().iter_mut().for_each(|moved| *moved = Instant::now());
    };
    let brake = || async {
        let Some(Brakes { exit, budgets }) = &brakes else { return Ok(()) };
        *moved.lock() = None;
        let is_free = tokio::select! {
            biased;
            () = gate.until_unheld(*exit) => true,
            () = proxy.services.until_stopping() => false,
        };
        *moved.lock() = Some(Instant::now());
        if !is_free {
            // What the site is still sending may finish.
            std::future::pending::<()>().await;
        }
        if !budgets.is_empty() {
            receipt.lock().settle();
        }
        let is_spent = budgets.iter().any(|budget| budget.spent(proxy.services.clock.now()).is_some());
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
    let up = copy(from_client, to_site, count, brake);
    let down = copy(from_site, to_client, count, || async { Ok(()) });
    tokio::select! {
        _ = async { tokio::try_join!(up, down) } => {}
        () = until_silent_for(idle) => {}
        () = async { proxy.services.until_stopping().await; until_silent_for(IDLE_WHEN_STOPPING).await } => {}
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
