//! What a request costs curtsy and other proxies, each on one core.

mod programs;

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::StatusCode;

use crate::rig::{Authority, Connection, HTML, Instance, Process, Protocol, Server, Table, Trust, reply};
use programs::{Peer, Program};

#[derive(clap::Args)]
pub struct Options {
    /// The proxies to compare with, which must be installed
    #[arg(long, value_delimiter = ',', default_value = "squid,traffic-server,nginx,haproxy")]
    peers: Vec<Program>,
    /// The proxies take turns, and each figure is the median of so many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Of one proxy's turn
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

struct Workload {
    name: &'static str,
    protocol: Protocol,
    bytes: usize,
    connections: usize,
}

const WORKLOADS: [Workload; 4] = [
    Workload { name: "1 KiB page", protocol: Protocol::Plain, bytes: 1 << 10, connections: 32 },
    Workload { name: "45 KiB page", protocol: Protocol::Plain, bytes: 45 << 10, connections: 32 },
    Workload { name: "45 KiB page, TLS on both sides", protocol: Protocol::Https, bytes: 45 << 10, connections: 32 },
    Workload { name: "16 MiB download", protocol: Protocol::Plain, bytes: 16 << 20, connections: 1 },
];
const IDLE_CONNECTIONS: usize = 5000;

/// One of the proxies, as a client sees it.
struct Contestant<'a> {
    process: &'a Process,
    plain: SocketAddr,
    secure: Secure,
}

enum Secure {
    /// It can only tunnel HTTPS.
    No,
    Intercepts(Trust),
    Terminates(SocketAddr, Trust),
}

pub async fn run(binary: &Path, Options { peers, rounds, duration }: Options) -> Result<()> {
    let authority = Authority::new()?;
    let server = start_site(&authority)?;
    let site = server.site(0);
    // Children keep the core that they were started on.
    move_to_core(0)?;
    let curtsy = Instance::start(binary, &format!("{}defaults.rate = 'unlimited'", authority.setting())).await?;
    let started = try_join_all(peers.iter().map(|&program| Peer::start(program, site, &authority))).await?;
    move_to_core(1)?;

    let secure = Secure::Intercepts(curtsy.trust().await?);
    let mut contestants = vec![Contestant { process: &curtsy.process, plain: curtsy.proxy, secure }];
    for Peer { process, plain, secure, .. } in &started {
        let secure = match secure {
            Some(address) => Secure::Terminates(*address, authority.trust()?),
            None => Secure::No,
        };
        contestants.push(Contestant { process, plain: *plain, secure });
    }
    // First, since a process keeps what it once needed.
    let mut memory = Vec::new();
    for contestant in &contestants {
        memory.push(format!("{:.0}", contestant.memory_with_idle_clients(site).await?));
    }

    let names = peers.iter().map(|program| program.name().to_owned());
    let mut table = Table::new("CPU per request, µs", ["curtsy".to_owned()].into_iter().chain(names));
    for workload in &WORKLOADS {
        let mut costs = vec![Vec::new(); contestants.len()];
        for _ in 0..rounds {
            for (contestant, costs) in contestants.iter().zip(&mut costs) {
                costs.extend(contestant.cost(site, workload, duration).await?);
            }
        }
        table.row(workload.name, costs.into_iter().map(median_micros), "");
    }
    table.row(&format!("MiB with {IDLE_CONNECTIONS} idle connections"), memory, "");
    println!("{table}");
    Ok(())
}

impl Contestant<'_> {
    /// CPU time for each request. `None` if it cannot do this work.
    async fn cost(&self, site: SocketAddr, workload: &Workload, duration: Duration) -> Result<Option<Duration>> {
        let mut connections = Vec::new();
        for _ in 0..workload.connections {
            connections.push(match (workload.protocol, &self.secure) {
                (Protocol::Plain, _) => Connection::open(self.plain).await?,
                (_, Secure::No) => return Ok(None),
                (protocol, Secure::Intercepts(trust)) => Connection::through(self.plain, site, protocol, trust).await?,
                (_, Secure::Terminates(address, trust)) => Connection::direct(*address, trust).await?,
            });
        }
        let url = format!("{}://{site}/{}", workload.protocol.scheme(), workload.bytes);
        let (end, before) = (Instant::now() + duration, self.process.cpu()?);
        let client = async |mut connection: Connection| {
            let mut requests = 0;
            while requests == 0 || Instant::now() < end {
                fetch(&mut connection, &url, workload.bytes).await?;
                requests += 1;
            }
            anyhow::Ok(requests)
        };
        let requests: u32 = try_join_all(connections.into_iter().map(client)).await?.into_iter().sum();
        Ok(Some((self.process.cpu()? - before) / requests))
    }

    /// In MiB. Each client has had one page.
    async fn memory_with_idle_clients(&self, site: SocketAddr) -> Result<f64> {
        let (mut connections, bytes) = (Vec::new(), WORKLOADS[0].bytes);
        for _ in 0..IDLE_CONNECTIONS {
            let mut connection = Connection::open(self.plain).await?;
            fetch(&mut connection, &format!("http://{site}/{bytes}"), bytes).await?;
            connections.push(connection);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.process.memory("VmRSS")
    }
}

async fn fetch(connection: &mut Connection, url: &str, bytes: usize) -> Result<()> {
    let response = connection.get(url).await?;
    let (status, length) = (response.status(), response.body().len());
    ensure!(status == StatusCode::OK && length == bytes, "{url} gave {status} and {length} bytes");
    Ok(())
}

/// A page's path is its size.
fn start_site(authority: &Authority) -> Result<Server> {
    let items = (0..).map(|n| format!("<li><a href='/item/{n}'>Thing number {n}, which is for sale</a></li>\n"));
    let text = ["<!doctype html><title>Catalogue</title><ul>".to_owned()].into_iter().chain(items);
    let html: Bytes = text.flat_map(String::into_bytes).take(16 << 20).collect();
    Server::with_tls(Some((authority, 1)), move |request, _| {
        let size = request.uri().path().trim_start_matches('/').parse::<usize>();
        std::future::ready(Ok(match size {
            Ok(size) => reply(StatusCode::OK, &[HTML], html.slice(..size.min(html.len()))),
            Err(_) => reply(StatusCode::NOT_FOUND, &[], Bytes::new()),
        }))
    })
}

fn move_to_core(core: u32) -> Result<()> {
    let arguments = ["--pid", "--cpu-list", &core.to_string(), &std::process::id().to_string()];
    let status = Command::new("taskset").args(arguments).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "this benchmark needs cores 0 and 1");
    Ok(())
}

fn median_micros(costs: Vec<Duration>) -> String {
    if costs.is_empty() { String::new() } else { format!("{:.0}", crate::rig::median_ms(costs) * 1e3) }
}
