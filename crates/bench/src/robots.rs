//! Two rounds over many hosts, each with a robots.txt of its own: how often that is fetched, and what keeping it costs.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use http::header::HOST;
use http::{Request, StatusCode};

use crate::rig::{CLOSE, Instance, Server, Table, flood, page, reply};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "40000,400000,1000000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=8_000_000))]
    hosts: Vec<u32>,
}

struct Figures {
    fetches_per_host: f64,
    cpu: [f64; 2],
    peak: f64,
    disk_per_host: f64,
}

const CONFIG: &str =
    "log.level = 'warn'\n[defaults]\nstart_rate = '1000/s'\nmax_rate = '10000/s'\nobey_disallow = true";
const RULES: usize = 30;
const HOSTS_CHECKED: u32 = 1000;

pub async fn run(binary: &Path, options: Options) -> Result<()> {
    let mut runs = Vec::new();
    for &hosts in &options.hosts {
        runs.push(measure(binary, hosts).await?);
    }
    let mut table = Table::new("Hosts", options.hosts.iter().map(u32::to_string));
    let mut row =
        |name: &str, cell: &dyn Fn(&Figures) -> String, target| table.row(name, runs.iter().map(cell), target);
    row("Fetches of robots.txt per host", &|run| format!("{:.4}", run.fetches_per_host), "1");
    row("CPU per first visit, µs", &|run| format!("{:.0}", run.cpu[0]), "flat");
    row("CPU per second visit, µs", &|run| format!("{:.0}", run.cpu[1]), "flat");
    row("Peak memory, MiB", &|run| format!("{:.0}", run.peak), "500");
    row("Database per host, KiB", &|run| format!("{:.1}", run.disk_per_host), "");
    println!("{table}\nEach file has {RULES} rules and about {} bytes.", file_of("127.1.100.100:40000").len());
    Ok(())
}

async fn measure(binary: &Path, hosts: u32) -> Result<Figures> {
    let fetches = Arc::new(AtomicU64::new(0));
    let counted = fetches.clone();
    let server = Server::start(move |request| {
        if request.uri().path() != "/robots.txt" {
            return page(&[CLOSE]);
        }
        counted.fetch_add(1, Relaxed);
        let site = request.headers().get(HOST).and_then(|site| site.to_str().ok()).unwrap_or_default();
        reply(StatusCode::OK, &[CLOSE], file_of(site).into())
    })?;
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("state/curtsy.db");
    let mut curtsy = Instance::start_in(folder, binary, CONFIG).await?;
    let mut cpu = [0.0; 2];
    for (round, cpu) in cpu.iter_mut().enumerate() {
        let visit = |number| Request::get(format!("http://{}/{round}", server.site(number)));
        *cpu = flood(&curtsy, hosts, StatusCode::OK, visit, |_| ()).await?;
    }
    // Only a host's own file forbids this path.
    let forbidden = |number| {
        let site = server.site(number * (hosts / HOSTS_CHECKED) % hosts);
        Request::get(format!("http://{site}/{site}/0/"))
    };
    flood(&curtsy, HOSTS_CHECKED, StatusCode::FORBIDDEN, forbidden, |_| ()).await?;
    let peak = curtsy.process.memory("VmHWM")?;
    curtsy.stop().await?;
    Ok(Figures {
        fetches_per_host: fetches.load(Relaxed) as f64 / f64::from(hosts),
        cpu,
        peak,
        disk_per_host: std::fs::metadata(database)?.len() as f64 / 1024.0 / f64::from(hosts),
    })
}

fn file_of(site: &str) -> String {
    let mut file = format!("# The robots.txt of {site}\nUser-agent: BadBot\nDisallow: /\n\nUser-agent: *\n");
    for rule in 0..RULES - 1 {
        let _ = writeln!(file, "Disallow: /{site}/{rule}/");
    }
    file + &format!("\nSitemap: http://{site}/sitemap.xml\n")
}
