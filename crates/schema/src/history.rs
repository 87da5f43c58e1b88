//! What happened lately, for reports. An item that cannot be read costs only itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::lenient::{is_default, or_default, readable_items};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    #[serde(deserialize_with = "readable_items", skip_serializing_if = "is_default")]
    pub events: Vec<Event>,
    /// How many events there have ever been.
    #[serde(rename = "told")]
    pub event_count: u64,
    #[serde(deserialize_with = "readable_items", skip_serializing_if = "is_default")]
    pub sightings: Vec<Sighting>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub last_block_page: Option<BlockPage>,
    /// Traffic went through a tunnel, where no status can be seen.
    #[serde(skip_serializing_if = "is_default")]
    pub unseen: bool,
    pub has_answered: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub refused_from_the_start: u8,
    /// Why the site seems to need `intercept = false`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    pub exit: Option<String>,
    pub kind: String,
    pub text: String,
    pub notable: bool,
    pub signal: Option<String>,
    pub rate: Option<f64>,
    pub knee: Option<f64>,
}

/// How often one signal was seen, and what it last looked like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub signal: String,
    pub count: u64,
    pub last_at: Time,
    pub evidence: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockPage {
    pub at: Time,
    pub path: String,
    pub evidence: Option<String>,
    pub excerpt: Option<String>,
}

/// A staircase that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staircase {
    pub exit: Option<u64>,
    pub trigger: String,
    pub started_at: Time,
    pub running: bool,
    pub knee: Option<f64>,
    pub lower_bound: bool,
    #[serde(deserialize_with = "readable_items")]
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub phase: String,
    pub rate: f64,
    pub requests: u32,
    pub statuses: Vec<(u16, u32)>,
    pub p50: Option<Duration>,
    pub p95: Option<Duration>,
    pub median_bytes: Option<u64>,
    pub soft_blocks: u32,
    pub verdict: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_by: Option<String>,
}
