//! `curtsy run`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use configuration::{Config, Sources};
use proxy::report::Status;
use proxy::{Notice, spoken};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::cli::Usage;
use crate::client::{Api, Lease};
use crate::environment::{self, Environment};
use crate::output::{count, remark};

/// Repeats what the daemon has to say, from the moment that the command started.
struct Narrator<'a> {
    api: &'a Api,
    heard: u64,
}

#[derive(Deserialize)]
struct Events {
    events: Vec<Notice>,
}

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A broad crawl has more to tell than a terminal can show.
const MAX_LINES_AT_ONCE: usize = 8;

pub async fn run(config: Config, sources: Sources, command: &[OsString]) -> Result<ExitCode> {
    config.warnings.iter().for_each(remark);
    let (environment, flag) = (Environment::prepare(&config)?, sources.flags.first().map(|flag| flag.name));
    let lease = Lease::take(config, sources).await?;
    if let Some(flag) = flag.filter(|_| !lease.is_own()) {
        return Err(Usage(format!(
            "{flag} cannot change the daemon that is running; change its configuration instead"
        ))
        .into());
    }
    if let Some(name) = environment::displaced_proxy(lease.proxy_address) {
        remark(format_args!("replacing the proxy in ${name}; to keep using it, list it under [[exits]]"));
    }
    let mut signals = signals_to_forward()?;
    let status = supervise(&lease, &environment, command, &mut signals).await;
    tokio::select! {
        () = lease.end() => {}
        _ = signals.recv() => {}
    }
    status
}

async fn supervise(
    lease: &Lease,
    environment: &Environment,
    command: &[OsString],
    signals: &mut mpsc::UnboundedReceiver<Option<Signal>>,
) -> Result<ExitCode> {
    let Some((program, arguments)) = command.split_first() else {
        return Err(Usage("name a program to run".into()).into());
    };
    // Without the daemon's admin token there is no story to tell, but the traffic can still go through it.
    let before =
        lease.api.get::<Status>("/v1/status").await.inspect_err(|error| remark(format_args!("no reports: {error}")));
    let mut narrator = Narrator { api: &lease.api, heard: 0 };
    if !lease.is_own() {
        narrator.news().await;
    }
    let start = Instant::now();
    let mut child = match Command::new(program).args(arguments).envs(environment.variables(lease.proxy_address)).spawn()
    {
        Ok(child) => child,
        Err(error) => {
            remark(format_args!("cannot run {}: {error}", program.display()));
            // As shells have it.
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let forward = async {
        while let Some(signal) = signals.recv().await {
            let _ = pid.zip(signal).map(|(pid, signal)| kill_process(pid, signal));
        }
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        never = forward => never,
        never = narrator.keep_telling() => never,
    };
    narrator.tell().await;
    if let (Ok(before), Ok(after)) = (before, lease.api.get("/v1/status").await) {
        remark(summary(&before, &after, start.elapsed(), lease.is_own()));
    }
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

/// `None` for a signal from the terminal. The program gets those itself, and many take a second one as "stop now".
fn signals_to_forward() -> io::Result<mpsc::UnboundedReceiver<Option<Signal>>> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || {
        for origin in &mut signals {
            let is_from_a_key = origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
            let _ = sender.send(Signal::from_named_raw(origin.signal).filter(|_| !is_from_a_key));
        }
    })?;
    Ok(receiver)
}

impl Narrator<'_> {
    async fn keep_telling<T>(&mut self) -> T {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.tell().await;
        }
    }

    async fn tell(&mut self) {
        let news = self.news().await;
        for Notice { origin, exit, text, .. } in news.iter().take(MAX_LINES_AT_ONCE) {
            let subject = [origin.clone(), exit.as_ref().map(|exit| format!("exit {exit}"))];
            let subject = subject.into_iter().flatten().collect::<Vec<_>>().join(", ");
            remark(format_args!("{subject}{}{text}", if subject.is_empty() { "" } else { ": " }));
        }
        if news.len() > MAX_LINES_AT_ONCE {
            remark(format_args!(
                "and {}; `curtsy status` shows the state of each origin",
                count(news.len() - MAX_LINES_AT_ONCE, "more event")
            ));
        }
    }

    async fn news(&mut self) -> Vec<Notice> {
        let news = self
            .api
            .get(&format!("/v1/events?after={}", self.heard))
            .await
            .map_or_else(|_| Vec::new(), |Events { events }| events);
        self.heard = news.last().map_or(self.heard, |last| last.id);
        news
    }
}

fn summary(before: &Status, after: &Status, took: Duration, is_own: bool) -> String {
    let new = |(outcome, total): (&String, &u64)| {
        (total.saturating_sub(before.requests.get(outcome).copied().unwrap_or(0)), outcome.clone())
    };
    let mut outcomes: Vec<_> = after.requests.iter().map(new).filter(|(requests, _)| *requests > 0).collect();
    outcomes.sort_by(|a, b| b.cmp(a));
    let total: u64 = outcomes.iter().map(|(requests, _)| requests).sum();
    if total == 0 {
        return "warning: no request came through the proxy, so nothing was paced. The program may ignore http_proxy and \
                https_proxy, or skip the proxy for this host (no_proxy, localhost); docs/clients.md has a recipe for each client"
            .to_owned();
    }
    let outcomes =
        outcomes.iter().map(|(requests, outcome)| format!("{requests} {outcome}")).collect::<Vec<_>>().join(", ");
    let pushbacks = count(after.pushbacks.saturating_sub(before.pushbacks), "pushback");
    let whose = if is_own { "" } else { ", counting all of the daemon's clients" };
    format!("{} in {} ({outcomes}), {pushbacks}{whose}", count(total, "request"), spoken(took))
}
