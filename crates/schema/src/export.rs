//! The file that `curtsy export` writes and `curtsy import` reads. docs/state.md describes it for users.
//!
//! It has no key, credential or path of a page, and no hash of one. An unknown key is refused, since it may be a
//! damaged known one. So any addition needs a new [`VERSION`], and every release reads the earlier ones.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::lenient::is_default;

pub const FORMAT: &str = "curtsy-export";
pub const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub format: String,
    pub version: u64,
    pub origins: Vec<Origin>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// A host, a group or a server.
    pub origin: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub knees: Vec<Knee>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
    /// Until then a browser's assets are paced with the pages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assets_counted_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: Option<Server>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Knee {
    /// The name of the exit that it was measured through.
    pub exit: String,
    pub scope: Scope,
    pub rate: f64,
    pub basis: Basis,
    pub measured_at: Timestamp,
    /// How many requests the site let through before it first pushed back.
    pub allowance: u32,
    /// Set if the site refuses more requests at once than this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_in_flight: Option<u16>,
}

/// What a knee applies to, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Exit,
    /// Every exit that has no knee of its own, each by itself.
    EachExit,
    /// All exits together.
    AllExits,
}

/// Why a measurement ended. Any but `Pushback` makes its knee a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Pushback,
    MaxRate,
    Capped,
    Stopped,
}

/// A route with a limit of its own, and its knee.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// As reports show it, such as `GET /search/*`.
    pub route: String,
    pub rate: f64,
    pub measured_at: Timestamp,
    pub allowance: u32,
    /// How many refusals in a row fell on it.
    pub refusals: u16,
}

/// Hosts that have proved to share one limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub hosts: Vec<String>,
    /// Hosts that were seen there, and are outside the limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_hosts: Vec<String>,
    pub proof: Proof,
}

/// One host was served at well over the rate at which it had been refused in company.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub host: String,
    pub refused_at_rate: f64,
    pub served_at_rate: f64,
    /// How long the site was taken to remember requests, in seconds.
    pub window: u32,
    pub tested_at: Timestamp,
}

/// What experiments have shown one kind of reply to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    pub verdict: Finding,
    pub status: u16,
    pub bytes: u32,
    /// It is a page that is unusually small for its site.
    #[serde(default, skip_serializing_if = "is_default")]
    pub small: bool,
    pub seen_at: Timestamp,
    /// When a real reply is tested again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retest_at: Option<Timestamp>,
    /// Absent if the status alone tells the kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: Option<Sketch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finding {
    Refusal,
    LikelyRefusal,
    Chance,
    Real,
}

/// Hashes of a body's words, in hexadecimal, by which a like body is recognised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sketch {
    /// The share of words, in percent, that a body must have in common with it.
    pub similarity: u8,
    /// Four digits for each of the lowest hashes.
    pub sample: String,
    pub digest: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbers: Option<String>,
}
