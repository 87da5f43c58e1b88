//! A broad crawl: what the number of origins costs.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, StatusCode};

use crate::rig::{CLOSE, Instance, Server, Table, flood, median_ms, page, reply};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "1000,100000,1000000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=8_000_000))]
    origins: Vec<u32>,
    /// A crawl of fewer origins goes round them until it has sent this many
    #[arg(long, default_value_t = 100_000)]
    requests: u32,
}

struct Figures {
    cpu: f64,
    cpu_per_connection: f64,
    peak: f64,
    reports: Vec<f64>,
    ready: Duration,
    peak_when_refused: f64,
    ready_when_stored: Duration,
    reports_when_stored: Vec<f64>,
}

/// The defaults, but too fast to make anyone wait, and with each refusal passed straight on.
const CONFIG: &str = "log.level = 'warn'\n[defaults]\nstart_rate = '1000/s'\nmax_rate = '10000/s'\nretries = 0";
const REPORTS: [&str; 3] = ["/metrics", "/v1/buckets", "/v1/origins"];

pub async fn run(binary: &Path, options: Options) -> Result<()> {
    let mut runs = Vec::new();
    for &origins in &options.origins {
        runs.push(measure(binary, origins, origins.max(options.requests)).await?);
    }
    let baseline = runs.first().context("no sizes")?;
    let mut table = Table::new("Origins", options.origins.iter().map(u32::to_string));
    let mut row =
        |name: &str, cell: &dyn Fn(&Figures) -> String, target| table.row(name, runs.iter().map(cell), target);
    let against = |value: f64, baseline: f64| format!("{value:.0} ({:.2} x)", value / baseline);
    row("Peak memory, MiB", &|run| format!("{:.0}", run.peak), "500");
    row("CPU per client's request, µs", &|run| against(run.cpu, baseline.cpu), "");
    row("CPU per request sent, µs", &|run| against(run.cpu_per_connection, baseline.cpu_per_connection), "1.5 x");
    for (index, path) in REPORTS.iter().enumerate() {
        row(&format!("`{path}`, ms"), &|run| format!("{:.1}", run.reports[index]), "100");
    }
    row("Ready after a restart, ms", &|run| run.ready.as_millis().to_string(), "2000");
    row("After a 429 from each: peak memory, MiB", &|run| format!("{:.0}", run.peak_when_refused), "500");
    for (index, path) in REPORTS.iter().enumerate() {
        row(&format!("... `{path}`, ms"), &|run| format!("{:.1}", run.reports_when_stored[index]), "100");
    }
    row("... ready after a restart, ms", &|run| run.ready_when_stored.as_millis().to_string(), "2000");
    println!(
        "{table}\nEvery request sent has a connection of its own. A first visit sends two, since it fetches robots.txt."
    );
    Ok(())
}

async fn measure(binary: &Path, origins: u32, requests: u32) -> Result<Figures> {
    let seen = Arc::new(AtomicU64::new(0));
    let counted = seen.clone();
    // The site closes first, so that TIME_WAIT ties up none of curtsy's ports.
    let server = Server::start(move |request| {
        counted.fetch_add(1, Relaxed);
        match request.uri().path() {
            "/robots.txt" => reply(StatusCode::OK, &[CLOSE], Bytes::from_static(b"User-agent: *\nDisallow: /cart\n")),
            "/busy" => reply(StatusCode::TOO_MANY_REQUESTS, &[CLOSE, ("retry-after", "1")], Bytes::new()),
            _ => page(&[CLOSE]),
        }
    })?;
    let mut curtsy = Instance::start(binary, CONFIG).await?;
    let visit = |number: u32, path: &str| Request::get(format!("http://{}/{path}", server.site(number % origins)));

    let cpu = flood(&curtsy, requests, StatusCode::OK, |number| visit(number, &number.to_string()), |_| ()).await?;
    let cpu_per_connection = cpu * f64::from(requests) / seen.load(Relaxed) as f64;
    let (reports, peak) = (time_reports(&curtsy).await?, curtsy.process.memory("VmHWM")?);
    curtsy.stop().await?;
    let ready = curtsy.restart().await?;

    flood(&curtsy, origins, StatusCode::TOO_MANY_REQUESTS, |number| visit(number, "busy"), |_| ()).await?;
    let (reports_when_stored, peak_when_refused) = (time_reports(&curtsy).await?, curtsy.process.memory("VmHWM")?);
    curtsy.stop().await?;
    let ready_when_stored = curtsy.restart().await?;
    for number in [0, origins / 2, origins - 1] {
        curtsy.ask(&format!("/v1/origins/{}", server.site(number))).await.context("an origin was not stored")?;
    }
    Ok(Figures {
        cpu,
        cpu_per_connection,
        peak,
        reports,
        ready,
        peak_when_refused,
        ready_when_stored,
        reports_when_stored,
    })
}

/// The median of five, for each.
async fn time_reports(curtsy: &Instance) -> Result<Vec<f64>> {
    let mut medians = Vec::new();
    for path in REPORTS {
        let mut spans = Vec::new();
        for _ in 0..5 {
            let start = Instant::now();
            curtsy.ask(path).await?;
            spans.push(start.elapsed());
        }
        medians.push(median_ms(spans));
    }
    Ok(medians)
}
