//! Following a run's traffic while its program works, and summing it up afterwards.

use std::time::{Duration, Instant};

use proxy::report::{RunOrigins, Status};
use proxy::{RunCounts, spoken};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::events::EventPrinter;
use super::port::RunPort;
use super::progress::Progress;
use super::report::Report;
use super::{limit, summary};
use crate::lease::Lease;
use crate::output::{remark, words};

pub struct Watcher<'a> {
    lease: &'a Lease,
    /// Without one, the traffic goes to the common port and is not counted.
    pub port: Option<RunPort<'a>>,
    events: EventPrinter<'a>,
    start: Instant,
}

/// Where the progress goes.
pub enum ProgressTo {
    Nowhere,
    Log,
    LiveLine(watch::Sender<String>),
}

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const WARN_OF_SILENCE_AFTER: Duration = Duration::from_secs(10);
/// The proxy notices a hang-up a moment after the program has ended. A child of the program may go on for ever.
const SETTLE_WITHIN: Duration = Duration::from_secs(1);
const SETTLE_INTERVAL: Duration = Duration::from_millis(10);

impl<'a> Watcher<'a> {
    pub async fn begin(lease: &'a Lease) -> Self {
        let port = RunPort::claim(&lease.api).await.inspect_err(|error| remark(format_args!("no reports: {error}")));
        let mut events = EventPrinter::new(&lease.api);
        if !lease.started_proxy() {
            events.keep_to(port.as_ref().ok().map(|port| port.id)).await;
        }
        Self { lease, port: port.ok(), events, start: Instant::now() }
    }

    /// Keeps the port, prints events and progress, and warns once if the program sends nothing.
    pub async fn follow<T>(&mut self, to: ProgressTo) -> T {
        let mut progress = Progress::new(matches!(to, ProgressTo::LiveLine(_)));
        let mut warn_at = Some(WARN_OF_SILENCE_AFTER);
        loop {
            sleep(POLL_INTERVAL).await;
            self.events.print_new().await;
            let Some(port) = &mut self.port else { continue };
            port.renew().await;
            let (age, counts) = (self.start.elapsed(), port.counts());
            if counts.requests == 0 && !port.is_silent() && warn_at.take_if(|at| *at <= age).is_some() {
                let span = spoken(WARN_OF_SILENCE_AFTER);
                remark(format_args!("warning: no request has come through the proxy in {span}{}", why_silent(port)));
            }
            if counts.requests == 0 || !port.is_detailed() {
                continue;
            }
            let mut line = progress.describe(age, &counts);
            if port.is_silent() {
                line += "; the proxy does not answer";
            } else if port.latest.queued > 0 {
                line += &format!("; {} waiting", words::number(port.latest.queued));
                line.extend(port.latest.reason.iter().map(|reason| format!(", {reason}")));
            }
            match &to {
                ProgressTo::LiveLine(sender) => drop(sender.send_replace(format!("curtsy: {line}"))),
                ProgressTo::Log if progress.take_due(age) => remark(line),
                ProgressTo::Log | ProgressTo::Nowhere => {}
            }
        }
    }

    /// Call when the program has ended.
    pub async fn report(&mut self, exit_status: u8) -> Report {
        let seconds = self.start.elapsed().as_secs_f64();
        let (mut counts, mut waiting_seconds, mut complete) = (RunCounts::default(), 0.0, false);
        let mut origins = RunOrigins { origins_cut: true, ..RunOrigins::default() };
        if let Some(port) = &mut self.port {
            settle(port).await;
            (counts, waiting_seconds, complete) = (port.counts(), port.waiting_seconds(), port.is_complete());
            origins = port.origins().await;
        }
        Report {
            exit_status,
            seconds,
            rate: (counts.requests - counts.turned_away()) as f64 / seconds,
            waiting_seconds,
            complete,
            counts,
            origins,
        }
    }

    pub async fn sum_up(&mut self, report: &Report, was_signalled: bool) {
        self.events.print_new().await;
        let Some(port) = &self.port else { return };
        if report.counts.requests == 0 {
            if !port.is_silent() {
                remark(format_args!("warning: no request came through the proxy{}", why_silent(port)));
            }
        } else if port.is_detailed() {
            summary::lines(report, was_signalled).into_iter().for_each(remark);
            limit::line(report, !self.lease.owner.is_shared).into_iter().for_each(remark);
        } else {
            remark(format_args!(
                "{}; restart the daemon for more, it is an earlier release",
                summary::headline(report)
            ));
        }
        match self.lease.api.get::<Status>("/v1/status").await {
            // The command that started the proxy has its log, which says why.
            Ok(status) if !status.saving && !self.lease.started_proxy() => {
                remark("warning: the proxy cannot save to its state folder, so a restart would forget");
            }
            Ok(_) => {}
            Err(error) => remark(format_args!("warning: the proxy may have stopped before the program did: {error}")),
        }
    }

    pub async fn end(self) {
        if let Some(port) = self.port {
            let _ = timeout(POLL_INTERVAL, port.release()).await;
        }
    }
}

async fn settle(port: &mut RunPort<'_>) {
    port.renew().await;
    let start = Instant::now();
    while port.latest.pending > 0 && !port.is_silent() && start.elapsed() < SETTLE_WITHIN {
        sleep(SETTLE_INTERVAL).await;
        port.renew().await;
    }
}

/// The rest of a sentence that says that no request came.
fn why_silent(port: &RunPort<'_>) -> &'static str {
    // Some clients check a certificate only after the handshake, so one that succeeded proves no trust.
    if port.latest.handshakes > 0 {
        ". The program connected and left after seeing curtsy's certificate, so it probably has its own list of CAs. \
         Have it trust the file in $SSL_CERT_FILE; docs/clients.md has a recipe for each client"
    } else {
        ", so nothing was paced. The program may ignore http_proxy and https_proxy, name a proxy of its own, or skip \
         the proxy for this host (no_proxy, localhost); docs/clients.md has a recipe for each client"
    }
}
