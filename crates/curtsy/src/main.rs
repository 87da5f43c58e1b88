//! The `curtsy` command.

mod admin;
mod cli;
mod client;
mod commands;
mod daemon;
mod environment;
mod fingerprint;
mod invocation;
mod java;
mod lease;
mod logging;
mod output;
mod reload;
mod shared_proxy;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use crate::cli::{Cli, Usage};

/// With the system's allocator, allocation takes an eighth of a request's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    // On one core, a second thread would only add switches between the two.
    let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let mut builder = if has_cores { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    builder.on_thread_park(proxy::on_worker_park);
    let result = builder.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(commands::dispatch(cli));
        // Blocking work, such as the shared proxy's wait for its clients, may never end.
        runtime.shutdown_background();
        result
    });
    logging::flush();
    match result {
        Ok(status) => status,
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "curtsy: {}", output::printable(&format!("{error:#}")));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}
