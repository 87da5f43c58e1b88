//! What the instances of a fleet say to each other. Every release understands these; a new field is optional.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Time;
use crate::commitments::Fingerprint;
use crate::format1::Story;
use crate::lenient::is_default;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "site")]
    pub origin: String,
    pub message: Message,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Message {
    // From a follower to its leader.
    Join(Box<Join>),
    Leave,
    Ask {
        id: u64,
        #[serde(rename = "want")]
        request: Request,
        robots: Option<f64>,
    },
    Report {
        id: Option<u64>,
        ticket: Ticket,
        report: Box<Report>,
    },
    /// The sender has spent one retry of the origin's retry budget.
    Retry,
    Done {
        id: u64,
    },
    Order(Order),
    // From a leader to a follower.
    Grant {
        id: u64,
        ticket: Ticket,
    },
    State {
        /// How many of the follower's state-changing messages the copy reflects.
        heard: u64,
        /// The `term` of the follower's Join.
        #[serde(default)]
        term: Option<u64>,
        copy: Box<LeaderState>,
    },
    NotMine,
    // From a leader to all.
    News(Box<LeaderState>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub policy: Policy,
    /// The sender's state, as a `format1::Origin`.
    pub known: Box<RawValue>,
    /// The same as a `Document`, from a sender that reads those.
    #[serde(default)]
    pub document: Option<Box<RawValue>>,
    /// The sender has been refused, and no leader has confirmed that it knows.
    #[serde(default)]
    pub has_pending_pushback: bool,
    /// Tells this Join from the sender's earlier ones.
    #[serde(default)]
    pub term: Option<u64>,
}

/// A leader's state at one moment, as a `format1::Origin`, as a `Document`, or both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaderState {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<Box<RawValue>>,
    pub story: Option<Story>,
    pub policy: Policy,
    pub policies_differ: bool,
    pub queued: usize,
    /// Its requests in flight are at the limit of `concurrency`, which no document shows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_full: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Pause,
    Resume,
    Forget {
        also_holds: bool,
    },
    Feedback {
        exit: Option<u64>,
        retry_after: Option<Duration>,
    },
    StartProbe {
        exit: Option<u64>,
        #[serde(default, skip_serializing_if = "is_default")]
        template: Option<String>,
        stages: Vec<f64>,
        requests_per_stage: u32,
    },
    StopProbe,
    AbandonProbe,
    /// Exits go by their ids, and dates are on the sender's clock.
    Import(Box<crate::export::Origin>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub rate: RateMode,
    pub start_rate: f64,
    pub min_rate: f64,
    pub max_rate: f64,
    pub max_total_rate: Option<f64>,
    pub margin: f64,
    pub window: Duration,
    pub burst: u32,
    pub concurrency: u32,
    pub scope: String,
    pub max_hold: Duration,
    pub observe: bool,
    pub probe_every: Duration,
    pub path_rates: Vec<Option<f64>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RateMode {
    Auto,
    Fixed(f64),
    Unlimited,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub exit: Option<u64>,
    pub path: Option<usize>,
    pub credential: u64,
    pub route: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub template: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub form: Option<String>,
    pub url: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_asset: bool,
    pub kind: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub exit: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fingerprint: Option<Fingerprint>,
    #[serde(rename = "want")]
    pub request: Request,
    pub sent: Time,
    pub rate: Option<f64>,
    pub missed: u32,
    #[serde(rename = "overlap")]
    pub in_flight: u32,
    #[serde(rename = "scout")]
    pub is_first_after_hold: bool,
    pub quota_serial: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub route: Option<RouteSlot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_quick: bool,
    pub retry: Retry,
}

/// What the bucket of a ticket's route has noted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteSlot {
    pub rate: Option<f64>,
    pub unused_slots: u32,
    pub half_open: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Retry {
    AfterHold,
    Charged { not_before: Time },
    Pointless,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub body_bytes: Option<u64>,
    pub retry_after: Option<Duration>,
    pub latency: Option<Duration>,
    pub quotas: Vec<Quota>,
    pub resource: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provisional: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retracts: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cached: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unread: bool,
}

/// Each with the name of its signal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Clean,
    Pushback(String),
    Failure(String),
    Denial(String),
    Unrelated(String),
    /// Only older releases send it. It asks for a hold without a cut.
    SecondLook,
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Quota {
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    pub reset: Option<Duration>,
    pub window: Option<Duration>,
}
