//! Drives a curtsy binary from outside, against sites on loopback, and prints what it cost. Needs Linux.

mod rig;
mod soak;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The binary to measure [default: the curtsy beside this program]
    #[arg(long, global = true)]
    curtsy: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Mixes every kind of fault, and exits with 1 if curtsy breaks a promise
    Soak(soak::Options),
}

/// One thread, so that the driver never takes more than one core from what it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { curtsy, benchmark } = Arguments::parse();
    let curtsy = curtsy.unwrap_or(std::env::current_exe()?.with_file_name("curtsy"));
    let curtsy =
        curtsy.canonicalize().with_context(|| format!("no {}; build it, or pass --curtsy", curtsy.display()))?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let run = async {
        match benchmark {
            Benchmark::Soak(options) => soak::run(&curtsy, options).await,
        }
    };
    // Dropping a benchmark stops its processes and removes its files.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = run => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
