//! The process that `run` and `probe` start when no proxy is running, and that later ones share.
//!
//! It has a session of its own and none of the command's descriptors, so it outlives the command that started it. It
//! stops when no command holds the state folder's [`ClientLock`]. Three pipes connect it to its starter: stdin brings
//! the configuration's files, stdout returns one [`Startup`] line, and stderr carries the log.

use std::io::{self, BufRead, PipeReader, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use configuration::{Config, FileTexts, Sources};
use serde::{Deserialize, Serialize};
use store::{ClientLock, FolderError, Owner};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::cli::Usage;
use crate::daemon::{Daemon, Ports};
use crate::logging;

/// The starter's handle. Dropping it leaves the process running.
pub struct SharedProxy {
    pub owner: Owner,
    child: Child,
    log_ended: oneshot::Receiver<()>,
}

/// Another process claimed the state folder first.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FolderInUse(String);

#[derive(Serialize, Deserialize)]
enum Startup {
    Ready(Owner),
    FolderInUse(String),
    Usage(String),
    Failed(String),
}

impl SharedProxy {
    /// The caller must hold the [`ClientLock`], or the proxy stops at once.
    pub async fn start(config: &Config, sources: &Sources) -> Result<Self> {
        let (log, log_writer) = io::pipe()?;
        let mut command = Command::new(std::env::current_exe().context("cannot find curtsy's own executable")?);
        command.arg("shared-proxy");
        // An empty value overrides CURTSY_CONFIG, as it did for this command.
        command.env("CURTSY_CONFIG", sources.file.clone().unwrap_or_default());
        command.args(sources.flags.iter().map(|flag| format!("{}={}", flag.name, flag.value)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log_writer);
        let mut child = command.spawn().context("cannot start the proxy's process")?;
        // The command holds a write end of the log's pipe, which would keep the reader from reaching its end.
        drop(command);
        let log_ended = copy_to_stderr(log)?;

        if let Some(mut stdin) = child.stdin.take() {
            // If this fails, the process has ended, which is reported below.
            let _ = stdin.write_all(&serde_json::to_vec(&config.file_texts)?).await;
        }
        let mut line = String::new();
        if let Some(stdout) = child.stdout.take() {
            BufReader::new(stdout).read_line(&mut line).await?;
        }
        let error = match serde_json::from_str(&line) {
            Ok(Startup::Ready(owner)) => return Ok(Self { owner, child, log_ended }),
            Ok(Startup::FolderInUse(message)) => FolderInUse(message).into(),
            Ok(Startup::Usage(message)) => Usage(message).into(),
            Ok(Startup::Failed(message)) => anyhow!(message),
            Err(_) => anyhow!("the proxy's process ended before it was ready ({})", child.wait().await?),
        };
        child.wait().await?;
        let _ = log_ended.await;
        Err(error)
    }

    /// Returns once the process has ended and its last log line is printed.
    pub async fn wait(mut self) {
        let _ = self.child.wait().await;
        let _ = self.log_ended.await;
    }
}

/// On a thread, since a write blocks if nothing reads stderr. The receiver wakes when the log has ended.
fn copy_to_stderr(log: PipeReader) -> io::Result<oneshot::Receiver<()>> {
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        // By whole lines, so that they do not mix with the program's output.
        for mut line in io::BufReader::new(log).split(b'\n').map_while(Result::ok) {
            line.push(b'\n');
            let _ = io::stderr().write_all(&line);
        }
        let _ = sender.send(());
    })?;
    Ok(receiver)
}

/// Leaves the command's session, so that its Ctrl-C does not reach the proxy, and drops inherited descriptors such as
/// a shell's `3>&1` or the lock of `flock`. Closing those takes `unsafe` code, so this marks them and executes itself.
pub fn detach() -> Result<()> {
    rustix::process::setsid().context("cannot start a session; this command is only for curtsy's own use")?;
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let arguments = std::env::args_os().skip(1);
    let error = std::process::Command::new(std::env::current_exe()?).args(arguments).arg("--detached").exec();
    bail!("cannot start the proxy's process: {error}")
}

pub async fn serve(sources: Sources) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (daemon, clients) = match start_daemon(sources).await {
        Ok(started) => started,
        Err(error) => {
            let message = format!("{error:#}");
            report(&match error.downcast_ref() {
                Some(FolderError::Owned(..)) => Startup::FolderInUse(message),
                _ if error.is::<Usage>() => Startup::Usage(message),
                _ => Startup::Failed(message),
            });
            return Ok(());
        }
    };
    report(&Startup::Ready(daemon.owner));

    let mut unused = tokio::task::spawn_blocking(move || {
        let result = clients.wait_until_unused();
        // The lock lasts until the process exits, which is what the last command waits for.
        std::mem::forget(clients);
        result
    });
    loop {
        tokio::select! {
            _ = hangup.recv() => drop(daemon.reloader.reload().await),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            result = &mut unused => {
                if let Ok(Err(error)) = result {
                    tracing::error!("Stopping, since the proxy cannot tell whether it is in use: {error}");
                }
                break;
            }
        }
    }
    daemon.stop().await;
    Ok(())
}

async fn start_daemon(sources: Sources) -> Result<(Daemon, ClientLock)> {
    let texts: FileTexts = serde_json::from_reader(io::stdin().lock()).context("cannot read the configuration")?;
    let config = configuration::load_with(&sources, texts).map_err(|error| Usage(error.to_string()))?;
    logging::start_quietly(config.log_level);
    let clients = ClientLock::open(&config.state_dir)
        .map_err(|error| FolderError::Unwritable(config.state_dir.clone(), error))?;
    Ok((Daemon::start(config, sources, Ports::AnyFree).await?, clients))
}

/// The starter may have been killed, and other commands may still need the proxy, so a failure is ignored.
fn report(startup: &Startup) {
    if let Ok(line) = serde_json::to_string(startup) {
        let _ = writeln!(io::stdout(), "{line}");
    }
}
