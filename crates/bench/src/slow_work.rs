//! How long healthy requests take while curtsy does something slow.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, try_join_all};
use http::{Request, StatusCode};
use tokio::time::sleep;

use crate::rig::{Connection, Instance, Server, Table, flood, page, reply};

#[derive(clap::Args)]
pub struct Options {
    /// Stored origins. With more than 10,000, a new one is looked up in the database
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..))]
    origins: u32,
    /// Exits that the large origin has used
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(2..))]
    exits: u32,
    /// For each row, in seconds
    #[arg(long, default_value_t = 10)]
    duration: u64,
}

/// Each column's title, and its host. `{n}` makes a new one for each request.
const CLIENTS: [(&str, &str); 4] = [
    ("A known origin", "known.test"),
    ("A new one", "new-{n}.test"),
    ("With a budget", "budget.test"),
    ("The large origin", "large.test"),
];
const REPORTS: [&str; 4] = ["/metrics", "/v1/buckets?limit=5000", "/v1/exits", "/v1/export"];
const BETWEEN_REQUESTS: Duration = Duration::from_millis(5);
const BETWEEN_REPORTS: Duration = Duration::from_millis(50);

pub async fn run(binary: &Path, Options { origins, exits, duration }: Options) -> Result<()> {
    // One server is the gateway and all the sites behind it.
    let server = Server::start(|request| match request.uri().path() {
        "/busy" => reply(StatusCode::TOO_MANY_REQUESTS, &[("retry-after", "1")], Bytes::new()),
        _ => page(&[]),
    })?;
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("state/curtsy.db");
    let mut curtsy = Instance::start_in(folder, binary, &config(&server, exits)).await?;
    flood(&curtsy, exits, StatusCode::OK, |n| get("large.test", "/", n + 1), |_| ()).await?;
    flood(&curtsy, 1, StatusCode::TOO_MANY_REQUESTS, |_| get("stored.test", "/busy", 1), |_| ()).await?;
    flood(&curtsy, 1, StatusCode::TOO_MANY_REQUESTS, |_| get("large.test", "/busy", exits), |_| ()).await?;
    curtsy.stop().await?;
    rusqlite::Connection::open(&database)?.execute(
        "WITH RECURSIVE numbers(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1)
        INSERT INTO documents SELECT kind, 'copy-' || n || '.test', saved_at - 10, body
        FROM documents, numbers WHERE name = 'stored.test'",
        [origins],
    )?;
    curtsy.restart().await?;

    let title = format!("Median / 99th percentile / most, ms, with {origins} origins and {exits} exits");
    let mut table = Table::new(&title, CLIENTS.map(|(title, _)| title.to_owned()));
    let (span, numbers) = (Duration::from_secs(duration), Cell::new(0));
    let mut row = async |name: &str, curtsy: &Instance, slow: LocalBoxFuture<'_, Result<()>>| {
        table.row(name, measure(curtsy, span, &numbers, slow).await?, "");
        anyhow::Ok(())
    };
    row("Nothing else", &curtsy, Box::pin(std::future::pending())).await?;
    row("The large origin is saved", &curtsy, Box::pin(keep_refusing(&curtsy, exits))).await?;
    for path in REPORTS {
        row(&format!("`{path}`"), &curtsy, Box::pin(keep_reading(&curtsy, path))).await?;
    }
    curtsy.stop().await?;
    let sql = "UPDATE documents SET saved_at = saved_at - 100 * 86400 WHERE name GLOB 'copy-*'";
    rusqlite::Connection::open(&database)?.execute(sql, [])?;
    curtsy.restart().await?;
    row("Expired origins are deleted", &curtsy, Box::pin(std::future::pending())).await?;
    row("Another program locks the database", &curtsy, Box::pin(keep_locking(&database))).await?;
    println!("{table}");
    Ok(())
}

fn config(server: &Server, exits: u32) -> String {
    format!(
        "log.level = 'error'
        [defaults]
        rate = '1000/s'
        max_total_rate = '100000/s'
        scope = 'exit'
        retries = 0
        robots = false
        [[origins]]
        match = 'budget.test'
        budget.requests = '1000000000/year'
        [[exits]]
        name = 'exit-{{n}}'
        url = 'http://session-{{n}}:password@{}'
        count = {exits}",
        server.site(0)
    )
}

fn get(host: &str, path: &str, exit: u32) -> http::request::Builder {
    Request::get(format!("http://{host}{path}")).header("curtsy-exit", format!("exit-{exit}"))
}

/// A cell for each of the [`CLIENTS`]. `slow` ends only if it fails.
async fn measure(
    curtsy: &Instance,
    span: Duration,
    numbers: &Cell<u32>,
    slow: LocalBoxFuture<'_, Result<()>>,
) -> Result<Vec<String>> {
    let end = Instant::now() + span;
    let client = async |host: &str| {
        let (mut connection, mut spans) = (Connection::open(curtsy.proxy).await?, Vec::new());
        while spans.is_empty() || Instant::now() < end {
            let number = numbers.replace(numbers.get() + 1).to_string();
            let start = Instant::now();
            let response = connection.fetch(get(&host.replace("{n}", &number), "/", 1)).await?;
            spans.push(start.elapsed().as_secs_f64() * 1e3);
            ensure!(response.status().is_success(), "{response:?}");
            sleep(BETWEEN_REQUESTS).await;
        }
        spans.sort_by(f64::total_cmp);
        let [median, high, most] = [50, 99, 100].map(|percent| spans[(spans.len() - 1) * percent / 100]);
        Ok(format!("{median:.1} / {high:.1} / {most:.0}"))
    };
    tokio::select! {
        cells = try_join_all(CLIENTS.map(|(_, host)| client(host))) => cells,
        failed = slow => failed.map(|()| Vec::new()),
    }
}

/// Each refusal has the whole origin saved.
async fn keep_refusing(curtsy: &Instance, exits: u32) -> Result<()> {
    let mut connection = Connection::open(curtsy.proxy).await?;
    for exit in (2..=exits).cycle() {
        connection.fetch(get("large.test", "/busy", exit)).await?;
        sleep(BETWEEN_REPORTS).await;
    }
    Ok(())
}

async fn keep_reading(curtsy: &Instance, path: &str) -> Result<()> {
    loop {
        curtsy.ask(path).await?;
        sleep(BETWEEN_REPORTS).await;
    }
}

/// For half of each second, as a slow disk would.
async fn keep_locking(database: &Path) -> Result<()> {
    let connection = rusqlite::Connection::open(database)?;
    loop {
        for sql in ["BEGIN IMMEDIATE", "ROLLBACK"] {
            connection.execute_batch(sql)?;
            sleep(Duration::from_millis(500)).await;
        }
    }
}
