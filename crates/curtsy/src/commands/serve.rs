//! `curtsy serve`.

use anyhow::Result;
use configuration::{Config, Sources};
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::{Daemon, Ports};
use crate::logging;

pub async fn serve(config: Config, sources: Sources) -> Result<()> {
    // Before the ports open, so that a signal to a daemon that says it is ready is never fatal.
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    logging::start(config.log_level, config.log_format);
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    let (state, listen) = (config.state_dir.clone(), config.listen);

    let daemon = Daemon::start(config, sources, Ports::Configured).await?;
    let (proxy, admin) = (daemon.owner.proxy, daemon.owner.admin);
    let curtsy = &daemon.invocation.prefix;
    let listen = std::net::SocketAddr::new(listen.ip(), proxy.port());
    tracing::info!("curtsy {} is listening on {listen}, with its state in {}", proxy::VERSION, state.display());
    tracing::info!("Point a scraper at it with `{curtsy} run -- COMMAND`, or `eval \"$({curtsy} env)\"`");
    tracing::info!("By hand: set http_proxy and https_proxy to http://{proxy}, and trust http://{admin}/ca.pem");
    tracing::info!("Watch it at http://{admin}/ or with `{curtsy} status`");

    loop {
        tokio::select! {
            _ = hangup.recv() => drop(daemon.reloader.reload().await),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tracing::info!("Stopping: finishing what is in flight, and refusing what is queued.");
    let proxy = daemon.proxy.clone();
    tokio::select! {
        () = daemon.stop() => {}
        // A second Ctrl-C skips the drain.
        _ = interrupt.recv() => proxy.save().await,
    }
    Ok(())
}
