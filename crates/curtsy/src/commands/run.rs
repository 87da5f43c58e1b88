//! `curtsy run`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use configuration::{Config, Sources};
use proxy::report::Status;
use proxy::{Notice, RunReport, spoken};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::process::Command;
use tokio::sync::mpsc;

use super::run_port::RunPort;
use crate::cli::Usage;
use crate::client::Api;
use crate::daemon;
use crate::environment::{self, Environment};
use crate::lease::Lease;
use crate::output::{count, remark};

/// Prints the proxy's events, from the moment that the command started.
struct EventPrinter<'a> {
    api: &'a Api,
    last_id: u64,
}

#[derive(Deserialize)]
struct Events {
    events: Vec<Notice>,
}

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const WARN_OF_SILENCE_AFTER: Duration = Duration::from_secs(10);
/// A broad crawl has more events than a terminal can show.
const MAX_LINES_AT_ONCE: usize = 8;

pub async fn run(config: Config, sources: &Sources, command: &[OsString]) -> Result<ExitCode> {
    config.warnings.iter().for_each(remark);
    let lease = Lease::take(&config, sources).await?;
    // Before signals are caught, so that a Ctrl-C meanwhile still ends this command.
    let environment = match Environment::prepare(&config, lease.fingerprint.as_ref()) {
        Ok(environment) => environment,
        Err(error) => {
            lease.end().await;
            return Err(error);
        }
    };
    let port = RunPort::claim(&lease.api).await;
    let mut signals = signals_to_forward()?;
    let status = supervise(&lease, port.as_ref(), &environment, command, &mut signals).await;
    if let Some(port) = port {
        let _ = tokio::time::timeout(POLL_INTERVAL, port.release()).await;
    }
    // The signal that ended the program may still be queued. Only a further one skips the wait for the proxy.
    while signals.try_recv().is_ok() {}
    tokio::select! {
        () = lease.end() => {}
        _ = signals.recv() => {}
    }
    status
}

async fn supervise(
    lease: &Lease,
    port: Option<&RunPort<'_>>,
    environment: &Environment,
    command: &[OsString],
    signals: &mut mpsc::UnboundedReceiver<Option<Signal>>,
) -> Result<ExitCode> {
    if let Some(name) = environment::displaced_proxy(lease.owner) {
        remark(format_args!("replacing the proxy in ${name}; to keep using it, list it under [[exits]]"));
    }
    if lease.owner.is_shared {
        // The program inherits the limit, and needs a descriptor for each request that waits in the proxy.
        daemon::raise_file_limit();
    }
    let Some((program, arguments)) = command.split_first() else {
        return Err(Usage("name a program to run".into()).into());
    };
    // Without the daemon's admin token there are no reports, but the traffic can still go through it.
    let before =
        lease.api.get::<Status>("/v1/status").await.inspect_err(|error| remark(format_args!("no reports: {error}")));
    let mut events = EventPrinter { api: &lease.api, last_id: 0 };
    if !lease.started_proxy() {
        events.fetch_new().await;
    }
    let start = Instant::now();
    let variables = environment.variables(port.map_or(lease.owner.proxy, |port| port.address), lease.owner.admin);
    let mut child = match Command::new(program).args(arguments).envs(variables).spawn() {
        Ok(child) => child,
        Err(error) => {
            remark(format_args!("cannot run {}: {error}", program.display()));
            // The statuses that shells use.
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let forward = async {
        while let Some(signal) = signals.recv().await {
            if let (Some(pid), Some(signal)) = (pid, signal) {
                let _ = kill_process(pid, signal);
            }
        }
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        never = forward => never,
        never = events.keep_printing() => never,
        never = keep_port(port) => never,
    };
    events.print_new().await;
    if let Ok(before) = before {
        match lease.api.get::<Status>("/v1/status").await {
            Ok(after) => {
                let run = match port {
                    Some(port) => port.renew().await,
                    None => None,
                };
                let summary = summary(&before, &after, start.elapsed(), lease.started_proxy());
                if run.map_or(summary.is_none(), |run| run.requests == 0) {
                    remark(format_args!("warning: no request came through the proxy{}", why_silent(run)));
                }
                if let Some(summary) = summary {
                    remark(summary);
                }
                // The command that started the proxy has its log, which says why.
                if !after.saving && !lease.started_proxy() {
                    remark("warning: the proxy cannot save to its state folder, so a restart would forget");
                }
            }
            Err(error) => remark(format_args!("warning: the proxy may have stopped before the program did: {error}")),
        }
    }
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

/// Also warns, once, if the program sends nothing to it.
async fn keep_port<T>(port: Option<&RunPort<'_>>) -> T {
    let Some(port) = port else { return std::future::pending().await };
    let mut warn_at = Some(Instant::now() + WARN_OF_SILENCE_AFTER);
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(run) = port.renew().await else { continue };
        if run.requests == 0 && warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            let span = spoken(WARN_OF_SILENCE_AFTER);
            remark(format_args!("warning: no request has come through the proxy in {span}{}", why_silent(Some(run))));
        }
    }
}

/// The rest of a sentence that says that no request came.
fn why_silent(run: Option<RunReport>) -> &'static str {
    // Some clients check a certificate only after the handshake, so one that succeeded proves no trust.
    if run.is_some_and(|run| run.handshakes > 0) {
        ". The program connected and left after seeing curtsy's certificate, so it probably has its own list of CAs. \
         Have it trust the file in $SSL_CERT_FILE; docs/clients.md has a recipe for each client"
    } else {
        ", so nothing was paced. The program may ignore http_proxy and https_proxy, name a proxy of its own, or skip \
         the proxy for this host (no_proxy, localhost); docs/clients.md has a recipe for each client"
    }
}

/// `None` for a signal from the terminal. The program gets those itself, and many take a second one as "stop now".
fn signals_to_forward() -> io::Result<mpsc::UnboundedReceiver<Option<Signal>>> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || {
        for origin in &mut signals {
            let is_from_terminal = origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
            let _ = sender.send(if is_from_terminal { None } else { Signal::from_named_raw(origin.signal) });
        }
    })?;
    Ok(receiver)
}

impl EventPrinter<'_> {
    async fn keep_printing<T>(&mut self) -> T {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.print_new().await;
        }
    }

    async fn print_new(&mut self) {
        let events = self.fetch_new().await;
        for Notice { origin, exit, text, .. } in events.iter().take(MAX_LINES_AT_ONCE) {
            let subject = [origin.clone(), exit.as_ref().map(|exit| format!("exit {exit}"))];
            let subject = subject.into_iter().flatten().collect::<Vec<_>>().join(", ");
            remark(format_args!("{subject}{}{text}", if subject.is_empty() { "" } else { ": " }));
        }
        if events.len() > MAX_LINES_AT_ONCE {
            remark(format_args!(
                "and {}; `curtsy status` shows the state of each origin",
                count(events.len() - MAX_LINES_AT_ONCE, "more event")
            ));
        }
    }

    async fn fetch_new(&mut self) -> Vec<Notice> {
        let Ok(Events { events }) = self.api.get(&format!("/v1/events?after={}", self.last_id)).await else {
            return Vec::new();
        };
        if let Some(last) = events.last() {
            self.last_id = last.id;
        }
        events
    }
}

/// `None` if there was no request.
fn summary(before: &Status, after: &Status, took: Duration, started_proxy: bool) -> Option<String> {
    let new = |(outcome, total): (&String, &u64)| {
        (total.saturating_sub(before.requests.get(outcome).copied().unwrap_or(0)), outcome.clone())
    };
    let mut outcomes: Vec<_> = after.requests.iter().map(new).filter(|(requests, _)| *requests > 0).collect();
    outcomes.sort_by(|a, b| b.cmp(a));
    let total: u64 = outcomes.iter().map(|(requests, _)| requests).sum();
    if total == 0 {
        return None;
    }
    let outcomes =
        outcomes.iter().map(|(requests, outcome)| format!("{requests} {outcome}")).collect::<Vec<_>>().join(", ");
    let pushbacks = count(after.pushbacks.saturating_sub(before.pushbacks), "pushback");
    let whose = if started_proxy { "" } else { ", counting all of the daemon's clients" };
    Some(format!("{} in {} ({outcomes}), {pushbacks}{whose}", count(total, "request"), spoken(took)))
}
