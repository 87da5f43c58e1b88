//! Several instances on one real Redis: the total rate, and what sharing costs.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::rig::{Connection, Instance, Process, Stopwatch, Table, busiest, free_address, host};
use crate::rig::{keep_asking, mean_rate, median_ms};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "1,3,10", value_parser = clap::value_parser!(u32).range(1..))]
    instances: Vec<u32>,
    /// In requests a second
    #[arg(long, value_delimiter = ',', default_value = "10,100,1000", value_parser = clap::value_parser!(u32).range(1..))]
    rates: Vec<u32>,
    /// Of each measurement
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

struct Fleet {
    members: Vec<Instance>,
    redis: Process,
    _folder: tempfile::TempDir,
}

/// One rate, with a backlog at every instance.
struct Pass {
    share_of_rate: f64,
    busiest_second: usize,
    round_trips: f64,
    redis_cpu: Duration,
}

const CLIENTS: u32 = 60;
const JOINS_WITHIN: Duration = Duration::from_secs(30);
/// For the origin to find its leader.
const WARM_UP: Duration = Duration::from_secs(1);
/// The rate of this site is far above what is asked of it, so that its requests never wait for a turn.
const ROOMY_SITE: u32 = 0;
const LATENCY_SAMPLES: usize = 1000;

pub async fn run(binary: &Path, Options { instances, rates, duration }: Options) -> Result<()> {
    let stopwatch = Stopwatch::start()?;
    let mut policy = format!("[defaults]\nrobots = false\nrate = '10000/s'\nconcurrency = {CLIENTS}\n");
    for (site, rate) in (1..).zip(&rates) {
        policy += &format!("[[origins]]\nmatch = '{}'\nrate = '{rate}/s'\n", host(site));
    }
    let alone = Instance::start(binary, &policy).await?;
    let (mut latencies, mut passes) = (Vec::new(), Vec::new());
    for &size in &instances {
        let fleet = Fleet::start(binary, size, &policy).await?;
        latencies.push(fleet.added_latency(&alone, &stopwatch).await?);
        let mut column = Vec::new();
        for (site, &rate) in (1..).zip(&rates) {
            column.push(fleet.saturate(&stopwatch, site, rate, duration).await?);
        }
        passes.push(column);
    }

    let mut table = Table::new("Instances", instances.iter().map(u32::to_string));
    table.row("Added to the median request, ms", latencies.iter().map(|added| format!("{added:.2}")), "1");
    for (index, rate) in rates.iter().enumerate() {
        let mut row = |name: &str, cell: fn(&Pass) -> String, target: &str| {
            table.row(name, passes.iter().map(|column| cell(&column[index])), target);
        };
        row(&format!("At {rate}/s: total"), |pass| format!("{:.1}%", pass.share_of_rate * 100.0), "95 to 100%");
        row("... busiest second", |pass| pass.busiest_second.to_string(), &format!("{rate}, and jitter on the way"));
        row("... round trips per request", |pass| format!("{:.2}", pass.round_trips), "2, fewer at high rates");
        row("... Redis's CPU per request, µs", |pass| pass.redis_cpu.as_micros().to_string(), "");
    }
    println!("{table}\nRound trips and CPU include the fleet's upkeep, which does not depend on the rate.");
    Ok(())
}

impl Fleet {
    async fn start(binary: &Path, size: u32, policy: &str) -> Result<Self> {
        let (address, folder, start) = (free_address()?, tempfile::tempdir()?, Instant::now());
        let (ip, port) = (address.ip().to_string(), address.port().to_string());
        let arguments = ["--bind", &ip, "--port", &port, "--save", ""];
        let redis = Process::spawn(Command::new("redis-server").args(arguments).current_dir(&folder))?;
        while tokio::net::TcpStream::connect(address).await.is_err() {
            ensure!(start.elapsed() < JOINS_WITHIN, "redis-server does not listen on {address}");
            sleep(Duration::from_millis(20)).await;
        }
        let config = format!("fleet.redis = 'redis://{address}'\n{policy}");
        let members = try_join_all((0..size).map(|_| Instance::start(binary, &config))).await?;
        let (fleet, size) = (Self { members, redis, _folder: folder }, f64::from(size));
        while fleet.sum("curtsy_fleet_shared").await? < size || fleet.sum("curtsy_fleet_instances").await? < size * size
        {
            ensure!(start.elapsed() < JOINS_WITHIN, "the instances did not find each other");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(fleet)
    }

    /// Requests go to each member in turn, and in between to an instance without Redis.
    async fn added_latency(&self, alone: &Instance, stopwatch: &Stopwatch) -> Result<f64> {
        let url = format!("http://{}/", stopwatch.server.site(ROOMY_SITE));
        let time = async |connection: &mut Connection| {
            sleep(Duration::from_millis(1)).await;
            let start = Instant::now();
            let response = connection.get(&url).await?;
            ensure!(response.status().is_success(), "{response:?}");
            Ok(start.elapsed())
        };
        let mut to_members = try_join_all(self.members.iter().map(|member| Connection::open(member.proxy))).await?;
        let (mut to_alone, mut with, mut without) = (Connection::open(alone.proxy).await?, Vec::new(), Vec::new());
        for member in (0..self.members.len()).cycle().take(LATENCY_SAMPLES) {
            with.push(time(&mut to_members[member]).await?);
            without.push(time(&mut to_alone).await?);
        }
        Ok(median_ms(with) - median_ms(without))
    }

    async fn saturate(&self, stopwatch: &Stopwatch, site: u32, rate: u32, duration: Duration) -> Result<Pass> {
        let clients = self.members.iter().cycle().take(self.members.len().max(CLIENTS as usize));
        let demand = try_join_all(clients.map(|member| keep_asking(member.proxy, stopwatch.server.site(site))));
        let mut demand = std::pin::pin!(demand);
        timeout(WARM_UP, &mut demand).await.ok().transpose()?;
        let round_trips = || self.sum("curtsy_fleet_round_trips_total");
        let (trips_before, cpu_before, start) = (round_trips().await?, self.redis.main_thread_cpu()?, Instant::now());
        timeout(duration, &mut demand).await.ok().transpose()?;
        let (all, cpu) = (stopwatch.take(site), self.redis.main_thread_cpu()? - cpu_before);
        let measured = &all[all.partition_point(|at| *at < start)..];
        Ok(Pass {
            share_of_rate: mean_rate(measured).context("too few requests arrived")? / f64::from(rate),
            busiest_second: busiest(&all, Duration::from_secs(1)),
            round_trips: (round_trips().await? - trips_before) / measured.len() as f64,
            redis_cpu: cpu.div_f64(measured.len() as f64),
        })
    }

    async fn sum(&self, metric: &str) -> Result<f64> {
        Ok(try_join_all(self.members.iter().map(|member| member.metric(metric))).await?.into_iter().sum())
    }
}
