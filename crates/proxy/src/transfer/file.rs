//! Reads an export, and refuses one that is damaged or newer.

use pace::{ClockOffset, Experiment, Measurements};
use schema::export::{Export, FORMAT, Origin, VERSION};
use serde::Deserialize;
use serde_json::Value;
use signal::ImportedVerdict;

use crate::setup::ServerName;

pub const MAX_EXPORT_BYTES: usize = 32 << 20;

/// What every version begins with.
#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    format: Value,
    #[serde(default)]
    version: Value,
}

/// The error continues a sentence that begins with the file's name.
pub fn parse_export(json: &[u8]) -> Result<Export, String> {
    let not_an_export = || "is not a file that `curtsy export` wrote".to_owned();
    match json.trim_ascii_start().first() {
        None => return Err("is empty".to_owned()),
        Some(b'{') => {}
        Some(_) => return Err(format!("{}: it does not begin with a JSON object", not_an_export())),
    }
    let damaged = |error: serde_json::Error| {
        if error.is_eof() { format!("is cut short: {error}") } else { format!("is damaged: {error}") }
    };
    let head: Head = serde_json::from_slice(json).map_err(damaged)?;
    if head.format != FORMAT {
        return Err(format!("{}: it lacks \"format\": \"{FORMAT}\"", not_an_export()));
    }
    match head.version.as_u64() {
        Some(1..=VERSION) => {}
        Some(newer @ 1..) => {
            return Err(format!(
                "has version {newer}, and this release reads up to {VERSION}; it needs a newer curtsy"
            ));
        }
        _ => return Err(format!("is damaged: its version is {}, and not a number from 1 up", head.version)),
    }
    let export: Export = serde_json::from_slice(json).map_err(damaged)?;
    for origin in &export.origins {
        check(origin).map_err(|error| format!("is damaged at the origin {:?}: {error}", origin.origin))?;
    }
    Ok(export)
}

fn check(origin: &Origin) -> Result<(), String> {
    Measurements::restore(origin, ClockOffset::NONE, |_| None)?;
    for verdict in &origin.verdicts {
        ImportedVerdict::new(verdict)?;
    }
    match (&origin.server, ServerName::parse(&origin.origin)) {
        (Some(server), Some(_)) => Experiment::import(&server.proof, ClockOffset::NONE).map(drop),
        (Some(_), None) => Err("it has a server's hosts, but not a name such as \"server:example.com\"".to_owned()),
        (None, Some(_)) => Err("it is a server, but lacks the key `server`".to_owned()),
        (None, None) => Ok(()),
    }
}
