//! The JSON of every report.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::egress::Condition;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub listen: Option<std::net::SocketAddr>,
    pub started_at: Timestamp,
    pub queued: usize,
    /// Clients' requests since the start, by outcome.
    pub requests: BTreeMap<String, u64>,
    pub pushbacks: u64,
    /// `false` while the database cannot be written.
    pub saving: bool,
    /// `None` without `fleet.redis`.
    pub fleet: Option<FleetStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetStatus {
    /// `shared`, or `apart` while Redis is away.
    pub mode: String,
    pub instances: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Buckets {
    pub buckets: Vec<BucketRow>,
    /// Pass it as `after` for the next page.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketRow {
    pub origin: String,
    /// `*` is all exits together.
    pub exit: String,
    pub phase: String,
    pub rate: Option<f64>,
    pub knee: Option<f64>,
    pub lower_bound: bool,
    pub held_for: f64,
    /// Requests wait for their origin, not for an exit, so they count in the origin's first row.
    pub queued: usize,
    /// What most of them wait for.
    pub waiting_for: Option<String>,
    pub reason: String,
    pub set_by: String,
    pub measured_at: Option<Timestamp>,
    pub paused: bool,
    pub unseen: bool,
    /// The server whose rate and knee these are, for a host that takes turns with others.
    pub server: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origins {
    pub origins: Vec<OriginRow>,
    /// How many match, on all pages.
    pub total: usize,
}

/// An origin's buckets summed up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OriginRow {
    pub origin: String,
    pub phase: String,
    pub rate: Option<f64>,
    pub knee: Option<f64>,
    pub lower_bound: bool,
    pub held_for: f64,
    pub queued: usize,
    /// What most of them wait for.
    pub waiting_for: Option<String>,
    pub reason: String,
    pub set_by: String,
    pub paused: bool,
    pub unseen: bool,
    pub server: Option<String>,
    pub last_used: Timestamp,
    /// The cause that keeps every request from the site, whether or not one waits.
    pub stopped_by: Option<String>,
    /// Exits in use, and how many of them are on hold.
    pub exits: usize,
    pub exits_held: usize,
    /// At most eight: those on hold and the slowest. `/v1/buckets` has them all.
    pub buckets: Vec<BucketRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub now: OriginRow,
    /// Why this rate, in sentences that stand on their own.
    pub summary: String,
    pub shared_limit: bool,
    pub margin: f64,
    pub window: f64,
    pub latency_baseline_ms: Option<f64>,
    pub limits: Vec<LimitRow>,
    pub budgets: Vec<BudgetRow>,
    pub staircase: Option<Staircase>,
    pub next_probe: Option<Timestamp>,
    pub signals: Vec<SignalRow>,
    pub last_block_page: Option<BlockPageRow>,
    /// What was learned about telling good pages from block pages.
    pub pages: Vec<String>,
    /// Oldest first.
    pub events: Vec<EventRow>,
    pub advice: Vec<String>,
    /// For a server, and for each of its hosts.
    pub server_scope: Option<ServerScope>,
}

/// Hosts that take turns under one rate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerScope {
    pub name: String,
    pub hosts: Vec<String>,
    /// `false` while that is being tested.
    pub proved: bool,
    pub evidence: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitRow {
    pub source: String,
    pub rate: f64,
    pub binding: bool,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BudgetRow {
    /// `proxy`, `origin` or `exit`.
    pub scope: String,
    /// `requests` or `bytes`.
    pub kind: String,
    pub used: u64,
    pub limit: u64,
    pub period: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staircase {
    pub exit: String,
    pub trigger: String,
    pub started_at: Timestamp,
    pub running: bool,
    pub knee: Option<f64>,
    pub lower_bound: bool,
    pub stages: Vec<StageRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageRow {
    pub phase: String,
    pub rate: f64,
    pub requests: u32,
    pub statuses: BTreeMap<String, u32>,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub median_bytes: Option<u64>,
    pub soft_blocks: u32,
    /// `None` while the stage is under way.
    pub verdict: Option<String>,
    /// The signal that failed it.
    pub failed_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignalRow {
    pub signal: String,
    pub count: u64,
    pub last_at: Timestamp,
    pub evidence: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockPageRow {
    pub at: Timestamp,
    pub path: String,
    pub evidence: Option<String>,
    pub excerpt: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventRow {
    pub at: Timestamp,
    pub exit: Option<String>,
    pub kind: String,
    pub text: String,
    /// The origin's totals afterwards.
    pub rate: Option<f64>,
    pub knee: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeReport {
    pub id: u64,
    pub running: bool,
    pub origin: String,
    pub exit: String,
    pub knee: Option<f64>,
    pub lower_bound: bool,
    pub recommended: Option<f64>,
    /// How many allowances the pool has, and the rate to use for all of them together.
    pub exits: usize,
    pub total: Option<f64>,
    pub requests: u32,
    pub expected_requests: u32,
    pub expected_seconds: f64,
    /// `None` once it has ended.
    pub seconds_left: Option<f64>,
    pub held_for: f64,
    /// What else keeps it from sending, in words.
    pub reason: Option<String>,
    pub stages: Vec<StageRow>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exits {
    pub exits: Vec<ExitRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExitRow {
    pub name: String,
    /// `direct`, `http`, `https`, `socks5` or `socks5h`.
    pub kind: String,
    pub identity: String,
    pub health: Condition,
    pub last_error: Option<String>,
    pub requests: u64,
    pub bytes: u64,
    pub wasted_bytes: u64,
    pub cost: Option<f64>,
    pub wasted_cost: Option<f64>,
    pub budgets: Vec<BudgetRow>,
}

impl From<&pace::Stage> for StageRow {
    fn from(stage: &pace::Stage) -> Self {
        Self {
            phase: stage.phase.name().to_owned(),
            rate: stage.rate.get(),
            requests: stage.requests,
            statuses: stage.statuses.iter().map(|(status, count)| (status.to_string(), *count)).collect(),
            p50_ms: stage.p50.map(millis),
            p95_ms: stage.p95.map(millis),
            median_bytes: stage.median_bytes,
            soft_blocks: stage.soft_blocks,
            verdict: stage.verdict.map(|verdict| verdict.name().to_owned()),
            failed_by: stage.failed_by.map(|signal| signal.name().to_owned()),
        }
    }
}

pub(super) fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}
