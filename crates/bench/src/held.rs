//! Many requests behind one hold: what waiting costs, and how they leave.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Request, StatusCode};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::{Authority, Connection, Instance, Protocol, Server, Table, Trust, busiest, mean_rate, page, reply};

#[derive(clap::Args)]
pub struct Options {
    /// Numbers of requests to hold as HTTP/2 streams
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    streams: Vec<usize>,
    /// Numbers of requests to hold on a plain connection each. `ulimit -Hn` must be that, plus 5,200
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    connections: Vec<usize>,
    /// Numbers of requests to hold in an intercepted tunnel each
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    tunnels: Vec<usize>,
    /// The site's Retry-After, in seconds. The requests must be queued in the first half of it
    #[arg(long, default_value_t = 40)]
    hold: u64,
}

struct Figures {
    memory: f64,
    share_of_a_core: f64,
    before_the_end: usize,
    places_gained: usize,
    mean: f64,
    busiest: usize,
}

/// The ceiling. The refusal halves it, and the default window keeps it from growing much during the release.
const RATE: usize = 1000;
const STRETCH: Duration = Duration::from_millis(100);
/// Requests join the queue so many at a time. Their order is known between batches, but not within one.
const BATCH: usize = 25;
const STREAMS_PER_CONNECTION: usize = 250;

pub async fn run(binary: &Path, Options { streams, connections, tunnels, hold }: Options) -> Result<()> {
    let kinds = [
        (streams, Protocol::Http2, "streams"),
        (connections, Protocol::Plain, "connections"),
        (tunnels, Protocol::Https, "tunnels"),
    ];
    let (mut titles, mut runs) = (Vec::new(), Vec::new());
    for (counts, protocol, unit) in kinds {
        for count in counts {
            titles.push(format!("{count} {unit}"));
            runs.push(measure(binary, count, protocol, Duration::from_secs(hold)).await?);
        }
    }
    let mut table = Table::new("Held requests", titles);
    let mut row = |name, cell: fn(&Figures) -> String, target: &str| table.row(name, runs.iter().map(cell), target);
    row("Peak memory, MiB", |run| format!("{:.0}", run.memory), "200");
    row("CPU while they wait, % of a core", |run| format!("{:.1}", run.share_of_a_core * 100.0), "1");
    row("Sent before the hold ended", |run| run.before_the_end.to_string(), "0");
    row("Most places that one jumped", |run| run.places_gained.to_string(), "under 8, the number in flight");
    row("Released in 100 ms, on average", |run| format!("{:.0}", run.mean * STRETCH.as_secs_f64()), "");
    row("Released in 100 ms, at most", |run| run.busiest.to_string(), &format!("{}, the ceiling", RATE / 10));
    println!("{table}");
    Ok(())
}

async fn measure(binary: &Path, count: usize, protocol: Protocol, hold: Duration) -> Result<Figures> {
    let (authority, arrivals) = (Authority::new()?, Arc::new(Mutex::new(Vec::new())));
    let noted = arrivals.clone();
    let server = Server::with_tls(Some((&authority, 1)), move |request, _| {
        let mut answer = page(&[]);
        match request.uri().path().trim_start_matches('/').parse::<usize>() {
            Ok(number) => noted.lock().push((Instant::now(), number)),
            Err(_) if request.uri().path() == "/busy" => {
                answer = reply(StatusCode::TOO_MANY_REQUESTS, &[], Bytes::new());
                answer.headers_mut().insert(RETRY_AFTER, hold.as_secs().into());
            }
            Err(_) => {}
        }
        std::future::ready(Ok(answer))
    })?;
    let config = format!("{}[defaults]\nrate = '{RATE}/s'\nretries = 0\nrobots = false", authority.setting());
    let (curtsy, site) = (Instance::start(binary, &config).await?, server.site(0));
    let mut first = Connection::open(curtsy.proxy).await?;
    first.get(&format!("http://{site}/")).await?;
    let start = Instant::now();
    first.get(&format!("http://{site}/busy")).await?;

    let waiting = enqueue(&curtsy, site, count, protocol, start + hold / 2).await?;
    let (queued, cpu) = (Instant::now(), curtsy.process.cpu()?);
    tokio::time::sleep_until((start + hold.mul_f64(0.95)).into()).await;
    let share_of_a_core = (curtsy.process.cpu()? - cpu).div_duration_f64(queued.elapsed());
    waiting.join_all().await.into_iter().collect::<Result<()>>()?;

    let (times, order): (Vec<_>, Vec<_>) = arrivals.lock().iter().copied().unzip();
    ensure!(order.len() == count, "{} of {count} requests arrived", order.len());
    let gains = order.iter().enumerate().map(|(place, number)| (number / BATCH * BATCH).saturating_sub(place));
    Ok(Figures {
        memory: curtsy.process.memory("VmHWM")?,
        share_of_a_core,
        before_the_end: times.partition_point(|at| *at < start + hold),
        places_gained: gains.max().unwrap_or(0),
        mean: mean_rate(&times).context("too few requests")?,
        busiest: busiest(&times, STRETCH),
    })
}

async fn enqueue(
    curtsy: &Instance,
    site: SocketAddr,
    count: usize,
    protocol: Protocol,
    deadline: Instant,
) -> Result<JoinSet<Result<()>>> {
    let (trust, mut waiting, mut shared): (Trust, _, Option<Connection>) =
        (curtsy.trust().await?, JoinSet::new(), None);
    for number in 0..count {
        let mut connection = match shared.as_ref().and_then(Connection::share) {
            Some(stream) if number % STREAMS_PER_CONNECTION > 0 => stream,
            _ => Connection::through(curtsy.proxy, site, protocol, &trust).await?,
        };
        shared = connection.share();
        let request = Request::get(format!("{}://{site}/{number}", protocol.scheme()));
        waiting.spawn(async move {
            let response = connection.fetch(request).await?;
            ensure!(response.status().is_success(), "{response:?}");
            Ok(())
        });
        let sent = number + 1;
        while (sent % BATCH == 0 || sent == count) && curtsy.metric("curtsy_queue_depth").await? < sent as f64 {
            waiting.try_join_next().transpose()?.transpose()?;
            ensure!(Instant::now() < deadline, "only {sent} requests were queued in time; raise --hold");
            sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(waiting)
}
