//! Names that do not resolve: what they cost, and what healthy hosts and the admin port notice of them.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http::{Request, StatusCode};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::{CLOSE, Connection, Instance, NameServer, Server, Table, flood, median_ms, page};

#[derive(clap::Args)]
pub struct Options {
    /// Requests at once for names whose servers do not answer
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    names: Vec<u32>,
}

struct Figures {
    usual: Sample,
    beside_mute: Sample,
    memory_per_mute: f64,
    cpu_per_mute: f64,
    cpu_per_expired: f64,
    memory_per_expired: f64,
}

/// Times are medians, in ms.
struct Sample {
    page: f64,
    metrics: f64,
    descriptors: usize,
}

const CONFIG: &str = "log.level = 'warn'\n[defaults]\nstart_rate = '1000/s'\nmax_rate = '10000/s'";
/// Visited first, so that `/metrics` has as many series before as after.
const WARM_HOSTS: u32 = 2000;
const EXPIRED_PER_MUTE: u32 = 5;
const SAMPLES: u32 = 100;
/// So that the samples span a whole lookup, with its repeated queries.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

pub async fn run(binary: &Path, options: Options) -> Result<()> {
    let mut runs = Vec::new();
    for &names in &options.names {
        runs.push(measure(binary, names).await?);
    }
    let mut table = Table::new("Names without an answer", options.names.iter().map(u32::to_string));
    let mut row =
        |name: &str, cell: &dyn Fn(&Figures) -> String, target| table.row(name, runs.iter().map(cell), target);
    let against = |value: f64, usual: f64| format!("{value:.2} ({:.2} x)", value / usual);
    row("A new healthy host's page, ms", &|run| against(run.beside_mute.page, run.usual.page), "1.2 x");
    row("`/metrics`, ms", &|run| against(run.beside_mute.metrics, run.usual.metrics), "1.2 x");
    row("Descriptors, with one for each client", &|run| run.beside_mute.descriptors.to_string(), "");
    row("Peak memory per request, KiB", &|run| format!("{:.0}", run.memory_per_mute), "flat");
    row("CPU per request with its retries, µs", &|run| format!("{:.0}", run.cpu_per_mute), "flat");
    row("Five times as many expired names: CPU for each, µs", &|run| format!("{:.0}", run.cpu_per_expired), "flat");
    row("... memory for each, KiB", &|run| format!("{:.1}", run.memory_per_expired), "flat");
    println!("{table}\nThe factors compare with the same process before the dead names were asked for.");
    Ok(())
}

async fn measure(binary: &Path, names: u32) -> Result<Figures> {
    let (name_server, server) = (NameServer::start().await?, Server::start(|_| page(&[CLOSE]))?);
    let config = name_server.setting() + CONFIG;
    let (port, visited) = (server.site(0).port(), Cell::new(0));
    let new_host = || format!("http://live-{}.test:{port}/", visited.replace(visited.get() + 1));
    let warm = async || {
        let curtsy = Instance::start(binary, &config).await?;
        flood(&curtsy, WARM_HOSTS, StatusCode::OK, |_| Request::get(new_host()), |_| ()).await?;
        anyhow::Ok((curtsy.process.memory("VmRSS")?, curtsy))
    };
    let growth = |curtsy: &Instance, before: f64, requests: u32| {
        anyhow::Ok((curtsy.process.memory("VmHWM")? - before) * 1024.0 / f64::from(requests))
    };

    let (memory, curtsy) = warm().await?;
    let start = curtsy.process.cpu()?;
    let usual = sample(&curtsy, new_host).await?;
    let (between, mut mute) = (curtsy.process.cpu()?, JoinSet::new());
    for number in 0..names {
        mute.spawn(ask_in_vain(Connection::open(curtsy.proxy).await?, number));
    }
    let beside_mute = sample(&curtsy, new_host).await?;
    ensure!(mute.try_join_next().is_none(), "a request for a dead name ended before the last sample");
    mute.join_all().await.into_iter().collect::<Result<()>>()?;
    // The second sample is taken to cost what the first did.
    let cpu = (curtsy.process.cpu()? - between).saturating_sub(between - start);
    let memory_per_mute = growth(&curtsy, memory, names)?;
    drop(curtsy);

    let ((memory, curtsy), expired) = (warm().await?, names * EXPIRED_PER_MUTE);
    let request = |number| Request::get(format!("http://expired-{number}.test/"));
    Ok(Figures {
        usual,
        beside_mute,
        memory_per_mute,
        cpu_per_mute: cpu.as_secs_f64() * 1e6 / f64::from(names),
        cpu_per_expired: flood(&curtsy, expired, StatusCode::BAD_GATEWAY, request, |_| ()).await?,
        memory_per_expired: growth(&curtsy, memory, expired)?,
    })
}

async fn ask_in_vain(mut connection: Connection, number: u32) -> Result<()> {
    let response = connection.get(&format!("http://mute-{number}.test/")).await?;
    ensure!(response.status() == StatusCode::GATEWAY_TIMEOUT, "a name without an answer got {response:?}");
    Ok(())
}

/// Each page takes a lookup, its host's robots.txt and new connections.
async fn sample(curtsy: &Instance, new_host: impl Fn() -> String) -> Result<Sample> {
    let (mut pages, mut scrapes) = (Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        sleep(BETWEEN_SAMPLES).await;
        pages.push(time(curtsy.proxy, &new_host()).await.context("a healthy host")?);
        scrapes.push(time(curtsy.admin, "/metrics").await?);
    }
    Ok(Sample { page: median_ms(pages), metrics: median_ms(scrapes), descriptors: curtsy.process.descriptors()? })
}

async fn time(address: SocketAddr, url: &str) -> Result<Duration> {
    let start = Instant::now();
    let response = Connection::open(address).await?.get(url).await?;
    ensure!(response.status().is_success(), "{url} got {response:?}");
    Ok(start.elapsed())
}
