//! How near the rate at a site is to the one that was set. All rates run at once, on an origin each.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::rig::{Instance, Stopwatch, Table, busiest, host, keep_asking, mean_rate};

#[derive(clap::Args)]
pub struct Options {
    /// In requests a minute
    #[arg(long, value_delimiter = ',', default_value = "1,10,60,600,6000,30000,300000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rates: Vec<u32>,
    #[arg(long, default_value = "125s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

const MAX_CLIENTS: u32 = 128;

pub async fn run(binary: &Path, Options { rates, duration }: Options) -> Result<()> {
    let stopwatch = Stopwatch::start()?;
    let mut config = format!("[defaults]\nrobots = false\nconcurrency = {MAX_CLIENTS}\n");
    for (site, rate) in (0..).zip(&rates) {
        config += &format!("[[origins]]\nmatch = '{}'\nrate = '{rate}/min'\n", host(site));
    }
    let curtsy = Instance::start(binary, &config).await?;
    // A backlog of a twentieth of a second, so that the queue does not run dry when the clients are slow.
    let clients = (0..).zip(&rates).flat_map(|(site, rate)| (0..(2 + rate / 1200).min(MAX_CLIENTS)).map(move |_| site));
    let demand = try_join_all(clients.map(|site| keep_asking(curtsy.proxy, stopwatch.server.site(site))));
    if let Ok(ended) = tokio::time::timeout(duration, demand).await {
        ended?;
    }

    let mut table = Table::new("Set rate", ["Requests", "Busiest second", "Error of the mean"].map(String::from));
    for (site, rate) in (0..).zip(rates) {
        let arrivals = stopwatch.take(site);
        let error = mean_rate(&arrivals).map(|mean| format!("{:+.2}%", (mean * 60.0 / f64::from(rate) - 1.0) * 100.0));
        let name = if rate % 60 == 0 { format!("{}/s", rate / 60) } else { format!("{rate}/min") };
        let counts = [arrivals.len(), busiest(&arrivals, Duration::from_secs(1))].map(|count| count.to_string());
        table.row(&name, counts.into_iter().chain([error.unwrap_or("too short a run".into())]), "within 1%");
    }
    println!("{table}");
    Ok(())
}
