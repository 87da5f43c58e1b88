//! `curtsy run`.

mod events;
mod limit;
mod live_line;
mod port;
mod progress;
mod report;
mod summary;
mod watch;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use configuration::{Config, Sources};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;

use live_line::LiveLine;
use report::ReportFile;
use watch::{ProgressTo, Watcher};

use crate::cli::Usage;
use crate::daemon;
use crate::environment::{self, Environment};
use crate::lease::Lease;
use crate::output::{StatusLine, remark};

/// See [`signals_to_forward`].
type Signals = mpsc::UnboundedReceiver<Option<Signal>>;

pub async fn run(config: Config, sources: &Sources, command: &[OsString], report: Option<&Path>) -> Result<ExitCode> {
    let Some((program, arguments)) = command.split_first() else {
        return Err(Usage("name a program to run".into()).into());
    };
    config.warnings.iter().for_each(remark);
    let lease = Lease::take(&config, sources).await?;
    // Before signals are caught, so that a Ctrl-C meanwhile still ends this command.
    let (environment, report_file) = match prepare(&config, &lease, report) {
        Ok(prepared) => prepared,
        Err(error) => {
            lease.end().await;
            return Err(error);
        }
    };
    let mut watcher = Watcher::begin(&lease).await;
    let mut signals = signals_to_forward()?;
    let proxy = watcher.port.as_ref().map_or(lease.owner.proxy, |port| port.latest.listen);
    let variables = environment.variables(proxy, lease.owner.admin);
    let report = match Command::new(program).args(arguments).envs(variables).spawn() {
        Ok(child) => {
            let (status, was_signalled) = supervise(child, &mut watcher, &mut signals, config.log_level).await?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
            let report = watcher.report(code as u8).await;
            watcher.sum_up(&report, was_signalled || status.signal().is_some()).await;
            report
        }
        Err(error) => {
            remark(format_args!("cannot run {}: {error}", program.display()));
            // The statuses that shells use.
            watcher.report(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }).await
        }
    };
    let mut exit_status = report.exit_status;
    if let Some(file) = report_file
        && let Err(error) = file.write(&report)
    {
        remark(format_args!("{error:#}"));
        exit_status = exit_status.max(1);
    }
    watcher.end().await;
    // The signal that ended the program may still be queued. Only a further one skips the wait for the proxy.
    while signals.try_recv().is_ok() {}
    tokio::select! {
        () = lease.end() => {}
        _ = signals.recv() => {}
    }
    Ok(exit_status.into())
}

fn prepare(config: &Config, lease: &Lease, report: Option<&Path>) -> Result<(Environment, Option<ReportFile>)> {
    let environment = Environment::prepare(config, lease.fingerprint.as_ref())?;
    let report_file = report.map(ReportFile::create).transpose()?;
    if let Some(name) = environment::displaced_proxy(lease.owner) {
        remark(format_args!("replacing the proxy in ${name}; to keep using it, list it under [[exits]]"));
    }
    if lease.owner.is_shared {
        // The program inherits the limit, and needs a descriptor for each request that waits in the proxy.
        daemon::raise_file_limit();
    }
    Ok((environment, report_file))
}

/// Waits for the program. Also says whether it was sent a signal.
async fn supervise(
    mut child: Child,
    watcher: &mut Watcher<'_>,
    signals: &mut Signals,
    log_level: LevelFilter,
) -> io::Result<(ExitStatus, bool)> {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let mut was_signalled = false;
    let forward = async {
        while let Some(signal) = signals.recv().await {
            was_signalled = true;
            if let (Some(pid), Some(signal)) = (pid, signal) {
                let _ = kill_process(pid, signal);
            }
        }
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        never = forward => never,
        never = show_progress(watcher, log_level) => never,
    };
    Ok((status, was_signalled))
}

async fn show_progress<T>(watcher: &mut Watcher<'_>, log_level: LevelFilter) -> T {
    if log_level < LevelFilter::INFO {
        return watcher.follow(ProgressTo::Nowhere).await;
    }
    let Some(Ok((line, text))) = StatusLine::open().map(LiveLine::new) else {
        return watcher.follow(ProgressTo::Log).await;
    };
    tokio::select! {
        never = watcher.follow(ProgressTo::LiveLine(text)) => never,
        never = line.keep_showing() => never,
    }
}

/// `None` for a signal from the terminal. The program gets those itself, and many take a second one as "stop now".
fn signals_to_forward() -> io::Result<Signals> {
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
