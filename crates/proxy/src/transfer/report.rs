//! What an import took and what it skipped.

use pace::{Rate, Uptake};
use schema::export::{Basis, Finding, Origin, Scope};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct ImportReport {
    pub items: Vec<ImportItem>,
    /// The fleet has not confirmed all of it yet.
    pub pending: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ImportItem {
    pub origin: String,
    pub what: String,
    pub result: ImportResult,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImportResult {
    Taken,
    Hint,
    Skipped,
}

/// `uptakes` are those of the entry's server, knees, routes, assets and verdicts, in that order.
pub fn items(entry: &Origin, uptakes: impl Iterator<Item = Uptake>) -> Vec<ImportItem> {
    let item = |(what, uptake)| {
        let (result, reason) = match uptake {
            Uptake::Taken => (ImportResult::Taken, None),
            Uptake::Hint(reason) => (ImportResult::Hint, Some(reason.to_string())),
            Uptake::Skipped(reason) => (ImportResult::Skipped, Some(reason.to_string())),
        };
        ImportItem { origin: entry.origin.clone(), what, result, reason }
    };
    describe(entry).into_iter().zip(uptakes).map(item).collect()
}

fn describe(entry: &Origin) -> Vec<String> {
    let mut parts =
        Vec::from_iter(entry.server.iter().map(|server| format!("one limit for {} hosts", server.hosts.len())));
    for knee in &entry.knees {
        let (at_least, exit) = (if knee.basis == Basis::Pushback { "" } else { "at least " }, &knee.exit);
        let scope = match knee.scope {
            Scope::Exit => format!("for exit {exit}"),
            Scope::EachExit => format!("for each exit, measured through {exit}"),
            Scope::AllExits => format!("for all exits together, among them {exit}"),
        };
        parts.push(format!("a knee of {at_least}{} {scope}", Rate::from(knee.rate)));
    }
    for route in &entry.routes {
        parts.push(format!("a knee of {} for {}", Rate::from(route.rate), route.route));
    }
    if entry.assets_counted_until.is_some() {
        parts.push("that a browser's assets are counted".to_owned());
    }
    for verdict in &entry.verdicts {
        let finding = match verdict.verdict {
            Finding::Refusal => "is a refusal",
            Finding::LikelyRefusal => "is likely a refusal",
            Finding::Chance => "comes by chance",
            Finding::Real => "is real",
        };
        parts.push(format!("that a reply with status {} and {} bytes {finding}", verdict.status, verdict.bytes));
    }
    parts
}
