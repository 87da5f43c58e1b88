//! Drives a curtsy binary from outside, against sites on loopback, and prints what it cost. Needs Linux.

mod crawl;
mod dead_exits;
mod dead_hosts;
mod docs_crawl;
mod exits;
mod fleet;
mod held;
mod pacing;
mod peers;
mod rest;
mod rig;
mod robots;
mod slow_work;
mod soak;
mod unread;

use std::path::PathBuf;
use std::process::ExitCode;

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
    /// The cost of a request beside Squid, Traffic Server, nginx and HAProxy
    Peers(peers::Options),
    /// A broad crawl: memory, cost per request, reports and restarts
    Crawl(crawl::Options),
    /// Healthy hosts and the admin port beside names that do not resolve
    DeadHosts(dead_hosts::Options),
    /// Fetches of robots.txt in two rounds over many hosts
    Robots(robots::Options),
    /// A page beside HTTP/2 downloads that another client does not read
    Unread(unread::Options),
    /// Many requests behind one hold
    Held(held::Options),
    /// The rate at a site against the rate that was set
    Pacing(pacing::Options),
    /// Memory and wake-ups at rest, and the first HTTPS request to a host
    Rest(rest::Options),
    /// A large pool of exits
    Exits(exits::Options),
    /// Healthy requests beside saves, scrapes, exports and a busy database
    SlowWork(slow_work::Options),
    /// A list of mostly dead exits, and expired domains through a gateway
    DeadExits(dead_exits::Options),
    /// Several instances on one redis-server
    Fleet(fleet::Options),
    /// False alarms on real pages
    DocsCrawl(docs_crawl::Options),
    /// Mixes every kind of fault, and exits with 1 if curtsy breaks a promise
    Soak(soak::Options),
}

/// One thread, so that the driver never takes more than one core from what it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Arguments::parse()).await.inspect_err(|error| eprintln!("curtsy-bench: {error:#}"));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(Arguments { curtsy, benchmark }: Arguments) -> Result<()> {
    let curtsy = curtsy.unwrap_or(std::env::current_exe()?.with_file_name("curtsy"));
    let curtsy =
        curtsy.canonicalize().with_context(|| format!("no {}; build it, or pass --curtsy", curtsy.display()))?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let run = async {
        match benchmark {
            Benchmark::Peers(options) => peers::run(&curtsy, options).await,
            Benchmark::Crawl(options) => crawl::run(&curtsy, options).await,
            Benchmark::DeadHosts(options) => dead_hosts::run(&curtsy, options).await,
            Benchmark::Robots(options) => robots::run(&curtsy, options).await,
            Benchmark::Unread(options) => unread::run(&curtsy, options).await,
            Benchmark::Held(options) => held::run(&curtsy, options).await,
            Benchmark::Fleet(options) => fleet::run(&curtsy, options).await,
            Benchmark::Pacing(options) => pacing::run(&curtsy, options).await,
            Benchmark::Rest(options) => rest::run(&curtsy, options).await,
            Benchmark::Exits(options) => exits::run(&curtsy, options).await,
            Benchmark::SlowWork(options) => slow_work::run(&curtsy, options).await,
            Benchmark::DeadExits(options) => dead_exits::run(&curtsy, options).await,
            Benchmark::DocsCrawl(options) => docs_crawl::run(&curtsy, options).await,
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
