//! HTTP/2 downloads that one client does not read, and another client's page from the same site.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, StatusCode};
use tokio::time::{sleep, timeout};

use crate::rig::{Authority, Connection, Instance, Protocol, Server, Table, median_ms, page, reply};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "20,200,1000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    downloads: Vec<u32>,
}

struct Figures {
    usual_ms: f64,
    page_ms: f64,
    memory_per_download: f64,
}

/// At the default `concurrency` the downloads would take minutes to begin, eight every two seconds.
const CONFIG: &str = "log.level = 'warn'\n[defaults]\nrate = 'unlimited'\nconcurrency = 100000\ntimeout.idle = '1h'";
/// More than all windows and buffers on its way hold.
const FILE_BYTES: usize = 16 << 20;
/// Under curtsy's limit for one client connection.
const STREAMS: usize = 250;
const PAGES: usize = 200;
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn run(binary: &Path, options: Options) -> Result<()> {
    let mut runs = Vec::new();
    for &downloads in &options.downloads {
        runs.push(measure(binary, downloads).await?);
    }
    let mut table = Table::new("Unread downloads", options.downloads.iter().map(u32::to_string));
    let against = |run: &Figures| format!("{:.2} ({:.2} x)", run.page_ms, run.page_ms / run.usual_ms);
    table.row("Another client's page, ms", runs.iter().map(against), "1 x");
    table.row("Memory per download, MiB", runs.iter().map(|run| format!("{:.1}", run.memory_per_download)), "flat");
    println!("{table}\nThe factor compares with the same process before the downloads.");
    Ok(())
}

async fn measure(binary: &Path, downloads: u32) -> Result<Figures> {
    let (authority, file) = (Authority::new()?, Bytes::from(vec![0; FILE_BYTES]));
    let server = Server::with_tls(Some((&authority, 1)), move |request, _| {
        std::future::ready(Ok(match request.uri().path() {
            "/file" => reply(StatusCode::OK, &[("content-type", "application/octet-stream")], file.clone()),
            _ => page(&[]),
        }))
    })?;
    let curtsy = Instance::start(binary, &(authority.setting() + CONFIG)).await?;
    let (site, trust) = (server.site(0), curtsy.trust().await?);
    let connect = || Connection::through(curtsy.proxy, site, Protocol::Http2, &trust);
    let (mut reader, url) = (connect().await?, format!("https://{site}/"));
    let usual_ms = time_pages(&mut reader, &url).await?;

    let (memory, mut idler, mut unread) = (curtsy.process.memory("VmRSS")?, connect().await?, Vec::new());
    for _ in 0..downloads {
        let request = Request::get(format!("{url}file")).body(Bytes::new())?;
        let response = timeout(PATIENCE, idler.send(request)).await.context("a download did not begin")??;
        ensure!(response.status().is_success(), "a download got {response:?}");
        unread.push(response);
        if unread.len() % STREAMS == 0 {
            idler = connect().await?;
        }
    }
    until_quiet(&curtsy).await?;
    Ok(Figures {
        usual_ms,
        page_ms: time_pages(&mut reader, &url).await?,
        memory_per_download: (curtsy.process.memory("VmRSS")? - memory) / f64::from(downloads),
    })
}

/// The windows are full once curtsy has nothing left to do.
async fn until_quiet(curtsy: &Instance) -> Result<()> {
    loop {
        let before = curtsy.process.cpu()?;
        sleep(Duration::from_millis(500)).await;
        if curtsy.process.cpu()? == before {
            return Ok(());
        }
    }
}

async fn time_pages(connection: &mut Connection, url: &str) -> Result<f64> {
    let mut spans = Vec::new();
    for _ in 0..PAGES {
        let start = Instant::now();
        let response = timeout(PATIENCE, connection.get(url)).await.context("the page hangs")??;
        ensure!(response.status().is_success(), "the page got {response:?}");
        spans.push(start.elapsed());
    }
    Ok(median_ms(spans))
}
