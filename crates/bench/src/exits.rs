//! What a large pool of exits costs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode};

use crate::rig::{CLOSE, Instance, Server, Table, flood, page};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "1,1000,10000", value_parser = clap::value_parser!(u32).range(1..))]
    exits: Vec<u32>,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    origins: u32,
    /// For each measurement, at the least
    #[arg(long, default_value_t = 100_000)]
    requests: u32,
}

struct Figures {
    chosen: Pass,
    named: Pass,
}

struct Pass {
    exits_used: usize,
    cpu: f64,
    peak: f64,
}

pub async fn run(binary: &Path, options: Options) -> Result<()> {
    let mut runs = Vec::new();
    for &exits in &options.exits {
        runs.push(measure(binary, exits, &options).await?);
    }
    let mut table =
        Table::new(&format!("Exits, with {} origins", options.origins), options.exits.iter().map(u32::to_string));
    let chosen: Vec<_> = runs.iter().map(|run| &run.chosen).collect();
    let named = runs.iter().map(|run| &run.named).collect();
    for (how, passes) in [("curtsy chooses", chosen), ("Every exit named for every origin", named)] {
        let baseline = passes.first().context("no sizes")?.cpu;
        table.row(&format!("{how}: exits used"), passes.iter().map(|pass| pass.exits_used.to_string()), "");
        let cpu = passes.iter().map(|pass| format!("{:.0} ({:.2} x)", pass.cpu, pass.cpu / baseline));
        table.row("... CPU per request, µs", cpu, "1.5 x");
        table.row("... peak memory, MiB", passes.iter().map(|pass| format!("{:.0}", pass.peak)), "300");
    }
    println!("{table}\nEvery request has a connection of its own, however many exits there are.");
    Ok(())
}

async fn measure(binary: &Path, exits: u32, &Options { origins, requests, .. }: &Options) -> Result<Figures> {
    // One server is the gateway and, since it answers for any URL, all the sites behind it.
    let server = Server::start(|_| page(&[CLOSE]))?;
    let config = format!(
        "log.level = 'warn'
        [defaults]
        rate = '1000/s'
        max_total_rate = '100000/s'
        robots = false
        [[exits]]
        name = 'exit-{{n}}'
        url = 'http://session-{{n}}:password@{}'
        count = {exits}",
        server.site(0)
    );
    let curtsy = Instance::start(binary, &config).await?;
    let visit = |number: u32| Request::get(format!("http://{}/{number}", server.site(number % origins)));
    let chosen = pass(&curtsy, requests, visit).await?;
    let by_name = |number| visit(number).header("curtsy-exit", format!("exit-{}", number / origins % exits + 1));
    Ok(Figures { chosen, named: pass(&curtsy, requests.max(exits.saturating_mul(origins)), by_name).await? })
}

async fn pass(curtsy: &Instance, count: u32, request: impl Fn(u32) -> http::request::Builder) -> Result<Pass> {
    let used = RefCell::new(HashSet::new());
    let note = |response: &Response<_>| {
        used.borrow_mut().extend(response.headers().get("curtsy-exit").map(|name| name.as_bytes().to_vec()));
    };
    let cpu = flood(curtsy, count, StatusCode::OK, request, note).await?;
    Ok(Pass { exits_used: used.into_inner().len(), cpu, peak: curtsy.process.memory("VmHWM")? })
}
