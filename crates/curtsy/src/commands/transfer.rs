//! `curtsy export` and `curtsy import`.

use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use configuration::{Config, Sources};
use proxy::report::Status;
use proxy::transfer::{Export, ImportItem, ImportReport, ImportResult, MAX_EXPORT_BYTES, parse_export};
use store::Folder;

use crate::cli::Usage;
use crate::client::{Api, escaped};
use crate::lease::Lease;
use crate::output::{print, printable, remark};

pub async fn export(config: Config, sources: &Sources, origins: &[String]) -> Result<()> {
    let query: Vec<_> = origins.iter().map(|origin| format!("origin={}", escaped(origin))).collect();
    let path = format!("/v1/export?{}", query.join("&"));
    let fetch = async |api: &Api| {
        let export: Export = api.get(&path).await?;
        if api.get::<Status>("/v1/status").await?.fleet.is_some_and(|fleet| fleet.mode == "apart") {
            remark("Redis is away, so this is only what this instance knows");
        }
        Ok(export)
    };
    let export = with_api(config, sources, Api::for_report, fetch).await?;
    let json = serde_json::to_string_pretty(&export)?;
    if export.origins.is_empty() {
        remark("nothing has been learned yet, so the export has no origins");
    }
    if json.len() >= MAX_EXPORT_BYTES {
        remark(format_args!("import takes at most {} MiB, so export fewer origins at a time", MAX_EXPORT_BYTES >> 20));
    }
    Ok(print(json)?)
}

pub async fn import(config: Config, sources: &Sources, file: &Path) -> Result<()> {
    let export = read(file).map_err(|reason| Usage(format!("nothing was imported: {reason}")))?;
    let send = async |api: &Api| {
        let report: ImportReport = api.post("/v1/import", &export).await?;
        if api.is_stored() {
            if !api.get::<Status>("/v1/status").await?.saving {
                bail!("nothing was imported: the state folder's database cannot be written");
            }
            remark("no daemon is running, so this went to the stored state");
        }
        Ok(report)
    };
    let ImportReport { items, pending } = with_api(config, sources, Api::for_writing, send).await?;
    for item in &items {
        print(printable(&line(item)))?;
    }
    let count = |result| items.iter().filter(|item| item.result == result).count();
    let [taken, hints, skipped] = [ImportResult::Taken, ImportResult::Hint, ImportResult::Skipped].map(count);
    print(format_args!("Took {taken}, kept {hints} only as a hint, and skipped {skipped}."))?;
    if pending {
        remark("the fleet has not confirmed the import; a daemon passes it on when it can, or else import again");
    }
    Ok(())
}

/// What a fleet knows is in Redis, which only a running proxy reaches. So one is started if need be, as for a probe.
async fn with_api<T>(
    config: Config,
    sources: &Sources,
    open: fn(Config) -> Result<Api>,
    work: impl AsyncFnOnce(&Api) -> Result<T>,
) -> Result<T> {
    if config.fleet.is_none() || Folder::owner(&config.state_dir).is_some() {
        return work(&open(config)?).await;
    }
    let lease = Lease::take(&config, sources).await?;
    let result = work(&lease.api).await;
    lease.end().await;
    result
}

fn read(file: &Path) -> Result<Export, String> {
    let (name, text) = if file == Path::new("-") {
        ("standard input".to_owned(), configuration::read_text(io::stdin(), "standard input")?)
    } else {
        (file.display().to_string(), configuration::read_text_file(file)?)
    };
    let export = configuration::intact(&text).and_then(|text| parse_export(text.as_bytes()));
    export.map_err(|reason| format!("{name} {reason}"))
}

fn line(ImportItem { origin, what, result, reason }: &ImportItem) -> String {
    let verb = match result {
        ImportResult::Taken => "took",
        ImportResult::Hint => "kept as a hint",
        ImportResult::Skipped => "skipped",
    };
    let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("{origin}: {verb} {what}{reason}")
}
