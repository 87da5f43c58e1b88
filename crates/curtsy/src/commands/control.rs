//! `curtsy pause`, `resume` and `forget`.

use std::time::Duration;

use anyhow::Result;
use configuration::Config;
use proxy::report::{Explanation, OriginRow, Status};
use serde_json::{Value, json};

use crate::client::{Api, escaped};
use crate::output::{print, remark};

pub async fn pause(config: Config, origin: &str) -> Result<()> {
    let name = send(config, origin, "pause", json!({})).await?.origin;
    Ok(print(format_args!("{name} is paused. Its requests wait until `curtsy resume {name}`."))?)
}

pub async fn resume(config: Config, origin: &str) -> Result<()> {
    let row = send(config, origin, "resume", json!({})).await?;
    Ok(print(format_args!("{} is no longer paused.{}", row.origin, still_held(&row, "")))?)
}

pub async fn forget(config: Config, origin: &str, hold: bool) -> Result<()> {
    let row = send(config, origin, "forget", json!({ "hold": hold })).await?;
    Ok(print(format_args!(
        "Forgot what was learned about {}.{}",
        row.origin,
        still_held(&row, "; --hold ends that too")
    ))?)
}

async fn send(config: Config, origin: &str, action: &str, body: Value) -> Result<OriginRow> {
    let api = Api::for_writing(config)?;
    let after: Explanation = api.post(&format!("/v1/origins/{}/{action}", escaped(origin)), &body).await?;
    if api.is_stored() {
        remark("no daemon is running, so this changed the stored state");
    } else if api.get::<Status>("/v1/status").await.is_ok_and(|status| !status.saving) {
        remark("warning: the daemon cannot save to its state folder, so a restart would forget this");
    }
    Ok(after.now)
}

fn still_held(row: &OriginRow, remedy: &str) -> String {
    match Duration::try_from_secs_f64(row.held_for) {
        Ok(span) if !span.is_zero() => format!(" It is still on hold for {}{remedy}.", proxy::spoken(span)),
        _ => String::new(),
    }
}
