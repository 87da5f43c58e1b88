//! A list in which one exit in twenty works, and dead sites behind a gateway that works.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::{sleep, sleep_until};

use crate::rig::{Authority, Behaviour, Connection, Instance, Protocol, Proxy, Server, Table, Trust, page};

#[derive(clap::Args)]
pub struct Options {
    /// The lengths of the lists
    #[arg(long, value_delimiter = ',', default_value = "1000,10000", value_parser = clap::value_parser!(u32).range(20..))]
    exits: Vec<u32>,
    /// For each length. CPU time is taken over the last sixth of it
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// For how long expired domains are asked for
    #[arg(long, default_value = "70s", value_parser = humantime::parse_duration)]
    expired: Duration,
}

struct Figures {
    first_page: Option<Duration>,
    /// When a window first had most of the good exits' rate.
    at_speed: Option<Duration>,
    final_share: f64,
    errors: u32,
    pushbacks: f64,
    cpu: f64,
    peak: f64,
}

/// A curtsy, and an HTTPS site behind its exits.
struct Stand {
    curtsy: Instance,
    trust: Trust,
    site: SocketAddr,
    _server: Server,
}

const LISTS: [(&str, Option<Behaviour>); 3] = [
    ("good ones alone", None),
    ("the rest drop SYNs", Some(Behaviour::DropsSyns)),
    ("the rest answer 503", Some(Behaviour::Answers503)),
];
const ONE_GOOD_IN: u32 = 20;
const CLIENTS: usize = 16;
const WINDOW: Duration = Duration::from_secs(5);
const MOST_OF_THE_RATE: f64 = 0.75;

pub async fn run(binary: &Path, options: Options) -> Result<()> {
    for &exits in &options.exits {
        let runs = try_join_all(LISTS.map(|(_, dead)| measure_list(binary, exits, dead, options.duration))).await?;
        let title = format!("{} good exits of {exits}", exits / ONE_GOOD_IN);
        let mut table = Table::new(&title, LISTS.map(|(name, _)| name.to_owned()));
        let seconds = |span: Option<Duration>| span.map_or("never".into(), |span| format!("{:.1}", span.as_secs_f64()));
        table.row("First page, s", runs.iter().map(|run| seconds(run.first_page)), "15");
        table.row("75% of the good exits' rate, s", runs.iter().map(|run| seconds(run.at_speed)), "120");
        table.row("Share of it at the end", runs.iter().map(|run| format!("{:.0}%", run.final_share * 100.0)), "75%");
        table.row("Errors given to clients", runs.iter().map(|run| run.errors.to_string()), "0");
        table.row("Pushbacks put down to the site", runs.iter().map(|run| run.pushbacks.to_string()), "0");
        table.row("CPU per request, µs", runs.iter().map(|run| format!("{:.0}", run.cpu)), "");
        table.row("Peak memory, MiB", runs.iter().map(|run| format!("{:.0}", run.peak)), "");
        println!("{table}");
    }
    measure_gateway(binary, options.expired).await
}

/// Each good exit may send one request a second.
async fn measure_list(binary: &Path, exits: u32, dead: Option<Behaviour>, duration: Duration) -> Result<Figures> {
    let (good, live, dead) =
        (exits / ONE_GOOD_IN, Proxy::start(Behaviour::Works)?, dead.map(Proxy::start).transpose()?);
    let list =
        dead.as_ref().map(|dead| dead.listed("dead", exits - good)).unwrap_or_default() + &live.listed("good", good);
    let stand =
        Stand::new(binary, &format!("rate = '1/s'\nmax_total_rate = '100000/s'\nscope = 'exit'\n{list}")).await?;
    let (start, pages, errors) = (Instant::now(), RefCell::new(Vec::new()), Cell::new(0));
    let client = async || -> Result<Infallible> {
        let mut connection = stand.connect().await?;
        loop {
            match connection.get(&stand.url()).await?.status().is_success() {
                true => pages.borrow_mut().push(start.elapsed()),
                false => errors.set(errors.get() + 1),
            }
        }
    };
    let last_part = duration / 6;
    let gauge = async {
        sleep_until((start + duration - last_part).into()).await;
        let before = (stand.curtsy.process.cpu()?, pages.borrow().len());
        sleep(last_part).await;
        anyhow::Ok((stand.curtsy.process.cpu()? - before.0, pages.borrow().len() - before.1))
    };
    let (cpu, last_pages) = tokio::select! {
        Err(error) = try_join_all((0..CLIENTS).map(|_| client())) => return Err(error),
        gauged = gauge => gauged?,
    };
    let pages = pages.take();
    let enough = (f64::from(good) * WINDOW.as_secs_f64() * MOST_OF_THE_RATE).ceil() as usize;
    Ok(Figures {
        first_page: pages.first().copied(),
        at_speed: pages.windows(enough).find(|run| run[enough - 1] - run[0] < WINDOW).map(|run| run[enough - 1]),
        final_share: last_pages as f64 / last_part.as_secs_f64() / f64::from(good),
        errors: errors.get(),
        pushbacks: stand.curtsy.metric("curtsy_pushbacks_total").await?,
        cpu: cpu.as_secs_f64() * 1e6 / last_pages as f64,
        peak: stand.curtsy.process.memory("VmHWM")?,
    })
}

async fn measure_gateway(binary: &Path, duration: Duration) -> Result<()> {
    let gateway = Proxy::start(Behaviour::Works)?;
    let stand = Stand::new(binary, &gateway.listed("gateway", 1)).await?;
    let before = stand.time_a_page().await?;
    let (end, domains) = (Instant::now() + duration, Cell::new(0));
    let wander = async || {
        let mut connection = Connection::open(stand.curtsy.proxy).await?;
        while Instant::now() < end {
            connection.get(&format!("https://expired-{}.test/", domains.replace(domains.get() + 1))).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CLIENTS).map(|_| wander())).await?;
    let (up, after) = (stand.curtsy.metric("curtsy_exit_up").await?, stand.time_a_page().await?);
    let mut table =
        Table::new(&format!("{} expired domains through one gateway", domains.get()), ["Measured".to_owned()]);
    table.row("A healthy site's page before, ms", [before.as_millis().to_string()], "");
    table.row("... and after", [after.as_millis().to_string()], "no longer");
    table.row("The gateway is", [if up > 0.0 { "up" } else { "down" }.to_owned()], "up");
    println!("{table}");
    Ok(())
}

impl Stand {
    /// `config` goes on from `[defaults]`.
    async fn new(binary: &Path, config: &str) -> Result<Self> {
        let authority = Authority::new()?;
        let server = Server::with_tls(Some((&authority, 1)), |_, _| std::future::ready(Ok(page(&[]))))?;
        let curtsy = Instance::start(binary, &format!("{}[defaults]\n{config}", authority.setting())).await?;
        Ok(Self { trust: curtsy.trust().await?, curtsy, site: server.site(0), _server: server })
    }

    fn url(&self) -> String {
        format!("https://{}/", self.site)
    }

    async fn connect(&self) -> Result<Connection> {
        Connection::through(self.curtsy.proxy, self.site, Protocol::Https, &self.trust).await
    }

    async fn time_a_page(&self) -> Result<Duration> {
        let (mut connection, start) = (self.connect().await?, Instant::now());
        let response = connection.get(&self.url()).await?;
        ensure!(response.status().is_success(), "the healthy site's page was not served: {response:?}");
        Ok(start.elapsed())
    }
}
