//! What curtsy costs when it has nothing to do, and what it adds to a first HTTPS request.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::rig::{Authority, Connection, Instance, Protocol, Server, Table, median_ms, page};

#[derive(clap::Args)]
pub struct Options {
    /// Numbers of new hosts to visit
    #[arg(long, value_delimiter = ',', default_value = "50,500")]
    hosts: Vec<u32>,
    /// How long to count wake-ups for
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

struct Figures {
    fresh: Rest,
    used: Rest,
    direct_ms: f64,
    proxied_ms: f64,
    with_robots_ms: f64,
}

struct Rest {
    memory: f64,
    own_memory: f64,
    wake_ups_a_minute: f64,
}

/// For start-up's and the last request's work to end.
const SETTLING: Duration = Duration::from_secs(2);
/// Each of these visits may wait a turn behind robots.txt, so a few must do.
const VISITS_WITH_ROBOTS: u32 = 9;

pub async fn run(binary: &Path, Options { hosts, duration }: Options) -> Result<()> {
    let mut runs = Vec::new();
    for &count in &hosts {
        runs.push(measure(binary, count, duration).await?);
    }
    let mut table = Table::new("New hosts", hosts.iter().map(u32::to_string));
    let mut row = |name, figure: fn(&Figures) -> f64, target| {
        table.row(name, runs.iter().map(|run| format!("{:.2}", figure(run))), target);
    };
    row("At rest: memory, MiB", |run| run.fresh.memory, "15");
    row("... without mapped files, MiB", |run| run.fresh.own_memory, "");
    row("... wake-ups a minute", |run| run.fresh.wake_ups_a_minute, "no busy timers");
    row("First HTTPS request without a proxy, median ms", |run| run.direct_ms, "");
    row("... added by curtsy with `robots = false`", |run| run.proxied_ms - run.direct_ms, "2");
    row("... added with the fetch of robots.txt", |run| run.with_robots_ms - run.direct_ms, "");
    row("At rest afterwards: memory, MiB", |run| run.used.memory, "");
    row("... wake-ups a minute", |run| run.used.wake_ups_a_minute, "no busy timers");
    println!("{table}");
    Ok(())
}

async fn measure(binary: &Path, hosts: u32, duration: Duration) -> Result<Figures> {
    let authority = Authority::new()?;
    let server = Server::with_tls(Some((&authority, hosts)), |_, _| std::future::ready(Ok(page(&[]))))?;
    let curtsy = Instance::start(binary, &format!("{}defaults.robots = false", authority.setting())).await?;
    let fresh = watch(&curtsy, duration).await?;

    let (sites_trust, trust) = (authority.trust()?, curtsy.trust().await?);
    let (mut direct, mut proxied, mut with_robots) = (Vec::new(), Vec::new(), Vec::new());
    for site in (0..hosts).map(|number| server.site(number)) {
        direct.push(time_visit(site, Connection::direct(site, &sites_trust)).await?);
        proxied.push(time_visit(site, Connection::through(curtsy.proxy, site, Protocol::Https, &trust)).await?);
    }
    let used = watch(&curtsy, duration).await?;

    let curtsy = Instance::start(binary, &authority.setting()).await?;
    let trust = curtsy.trust().await?;
    for site in (0..hosts.min(VISITS_WITH_ROBOTS)).map(|number| server.site(number)) {
        with_robots.push(time_visit(site, Connection::through(curtsy.proxy, site, Protocol::Https, &trust)).await?);
    }
    let [direct_ms, proxied_ms, with_robots_ms] = [direct, proxied, with_robots].map(median_ms);
    Ok(Figures { fresh, used, direct_ms, proxied_ms, with_robots_ms })
}

async fn watch(curtsy: &Instance, duration: Duration) -> Result<Rest> {
    sleep(SETTLING).await;
    let (process, before) = (&curtsy.process, curtsy.process.switches()?);
    sleep(duration).await;
    let wake_ups = process.switches()?.into_iter().map(|(thread, count)| count - before.get(&thread).unwrap_or(&0));
    Ok(Rest {
        memory: process.memory("VmRSS")?,
        own_memory: process.memory("RssAnon")?,
        wake_ups_a_minute: wake_ups.sum::<u64>() as f64 * 60.0 / duration.as_secs_f64(),
    })
}

async fn time_visit(site: SocketAddr, connect: impl Future<Output = Result<Connection>>) -> Result<Duration> {
    let start = Instant::now();
    let response = connect.await?.get(&format!("https://{site}/")).await?;
    ensure!(response.status().is_success(), "{response:?}");
    Ok(start.elapsed())
}
