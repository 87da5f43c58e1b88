//! `curtsy status`.

use std::time::Duration;

use anyhow::Result;
use configuration::{Config, Sources};
use proxy::report::{BucketRow, Buckets, FleetStatus, Origins, Status};
use serde_json::{Value, json};
use store::Folder;

use super::buckets::{add_origin, bucket_cells, bucket_table};
use crate::cli;
use crate::client::{Api, escaped};
use crate::output::{Canvas, Cell, Screen, Table, Tone, count, print, print_json, remark, words};

const MAX_ORIGINS: usize = 30;
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub async fn status(config: Config, all: bool, as_json: bool) -> Result<()> {
    let api = Api::for_report(config)?;
    if as_json {
        return Ok(print_json(&json_report(&api).await?)?);
    }
    Ok(print(report(&api, all, Screen::now()).await?)?)
}

/// Follows the state folder, so it carries on when a daemon starts, stops or restarts.
pub async fn watch(sources: &Sources, all: bool, as_json: bool) -> Result<()> {
    let config = cli::load(sources)?;
    let folder = config.state_dir.clone();
    let owner = || Folder::owner(&folder).map(|owner| (owner.pid, owner.admin));
    let (mut followed, mut api, mut canvas) = (owner(), Api::for_report(config)?, Canvas::default());
    loop {
        let screen = Screen::now();
        let frame = if as_json {
            json_report(&api).await.map(|report| report.to_string())
        } else {
            report(&api, all, screen).await
        };
        match frame {
            Ok(frame) if as_json => print(frame)?,
            Ok(frame) if screen.is_live => canvas.draw(screen, &frame)?,
            Ok(frame) => print(format_args!("{frame}\n"))?,
            Err(error) if owner() == followed => return Err(error),
            Err(_) => {}
        }
        tokio::time::sleep(REFRESH_INTERVAL).await;
        if owner() != followed {
            followed = owner();
            api = Api::for_reading(cli::load(sources)?)?;
            if api.is_stored() && (as_json || !screen.is_live) {
                remark("the daemon has stopped, so this is the stored state");
            }
        }
    }
}

async fn json_report(api: &Api) -> Result<Value> {
    let Status { fleet, .. } = api.get("/v1/status").await?;
    Ok(json!({ "buckets": every_bucket(api).await?, "fleet": fleet }))
}

async fn every_bucket(api: &Api) -> Result<Vec<BucketRow>> {
    let (mut buckets, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page: Buckets = api.get(&format!("/v1/buckets?limit=5000&after={}", escaped(&cursor))).await?;
        buckets.extend(page.buckets);
        after = page.next;
    }
    Ok(buckets)
}

async fn report(api: &Api, all: bool, screen: Screen) -> Result<String> {
    let Origins { origins, total } = api.get(&format!("/v1/origins?limit={MAX_ORIGINS}")).await?;
    let mut table = bucket_table();
    if all {
        for bucket in every_bucket(api).await? {
            table.row(bucket_cells(&bucket, &bucket.origin, &bucket.exit));
        }
    } else {
        let is_direct = origins.iter().flat_map(|origin| &origin.buckets).all(|bucket| bucket.exit == "direct");
        for origin in &origins {
            add_origin(&mut table, origin, &origin.origin, !is_direct);
        }
    }
    let mut parts = if api.is_stored() {
        vec![Table::paragraph(format!("Stored: {}.", count(total, "origin")))]
    } else {
        vec![headline(&api.get("/v1/status").await?, total)]
    };
    if total == 0 {
        parts.push(Table::paragraph(
            "No site has been asked for yet. Send a scraper through with `curtsy run -- COMMAND`.",
        ));
    }
    if !table.is_empty() {
        parts.push(table);
    }
    if total > origins.len() && !all {
        let rest = count(total - origins.len(), "more origin");
        parts.push(Table::paragraph(format!("And {rest}. These were used last; --all lists them all.")));
    }
    Ok(parts.iter().map(|part| part.render(screen)).collect::<Vec<_>>().join("\n\n"))
}

fn headline(status: &Status, origins: usize) -> Table {
    let mut lines = Table::paragraph(format!(
        "Up for {}: {}, {}, {}, {} queued.",
        words::span(jiff::Timestamp::now().duration_since(status.started_at).as_secs_f64()),
        count(origins, "origin"),
        count(status.requests.values().sum::<u64>(), "request"),
        count(status.pushbacks, "pushback"),
        words::number(status.queued),
    ));
    if let Some(FleetStatus { mode, instances }) = &status.fleet {
        lines.row([match mode.as_str() {
            "shared" => format!("A fleet of {instances}, sharing through Redis.").into(),
            _ => Cell::toned(
                format!("Redis is away: keeping to a 1/{instances} share of the last known rates."),
                Tone::Warning,
            ),
        }]);
    }
    if !status.saving {
        lines.row([Cell::toned("The state cannot be saved; the log says why.", Tone::Warning)]);
    }
    lines
}
