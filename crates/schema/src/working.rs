//! A controller's work in progress. A later release may drop it, and then resumes no faster than the committed rate.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::history::Stage;
use crate::lenient::{is_default, readable_items};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Working {
    /// The state of the origin's random numbers.
    pub seed: u64,
    /// Where in a large pool the origin begins.
    pub pool_offset: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_debt: f32,
    /// By the ids in the commitments.
    pub exits: Vec<(u64, Bucket)>,
    #[serde(skip_serializing_if = "is_default")]
    pub shared: Option<Bucket>,
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<Pool>,
    #[serde(skip_serializing_if = "is_default")]
    pub routes: Vec<(String, Bucket)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bucket {
    #[serde(skip_serializing_if = "is_default")]
    pub staircase: Option<Box<Staircase>>,
    #[serde(skip_serializing_if = "is_default")]
    pub recovery: Option<Box<Recovery>>,
    /// Clean answers towards the next step back up after a cut.
    #[serde(skip_serializing_if = "is_default")]
    pub increase_progress: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: Failures,
    #[serde(skip_serializing_if = "is_default")]
    pub latency: Latency,
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Concurrency,
    /// Clean answers since the last pushback.
    pub clean_run: u32,
}

/// The evidence of a limit on requests in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Concurrency {
    pub accepted: u16,
    pub beyond: u8,
    pub refused: u16,
    pub limited: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failures {
    pub sum: f32,
    pub failures_in_a_row: u8,
    pub denials_in_a_row: u8,
}

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    pub baseline: f32,
    pub medians: u8,
    pub batch: [u16; 10],
    pub filled: u8,
    /// Answers have taken this long whatever the rate.
    #[serde(skip_serializing_if = "is_default")]
    pub tolerated: u16,
    /// One bit for each class of routes that has been quick.
    #[serde(skip_serializing_if = "is_default")]
    pub quick_routes: u16,
}

/// What a bucket remembers of pushback.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    #[serde(rename = "reacted_at")]
    pub started_at: Time,
    #[serde(rename = "incident")]
    pub episode: Option<Episode>,
    #[serde(rename = "noise")]
    pub random_refusals: Option<RandomRefusals>,
    #[serde(rename = "cycle")]
    pub long_window: LongWindow,
    pub doubt: u8,
    pub known_shut: Duration,
    pub cut_at: Option<Time>,
    pub excused: bool,
    /// When slow answers first led to a cut that may yet be taken back.
    #[serde(skip_serializing_if = "is_default")]
    pub slow_since: Option<Time>,
}

/// The time from a refusal to the next clean answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub signal: String,
    pub since: Time,
    pub last_refusal: Time,
    pub backoff: Duration,
    pub doubt: Option<u8>,
    pub began_cruising: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RandomRefusals {
    pub refusals: f32,
    pub held: f32,
    pub last: Time,
    pub gap: u32,
    pub regular: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LongWindow {
    pub opened_at: Option<Time>,
    pub accepted: u32,
    pub before: u32,
}

/// How far an origin has spread over its exits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub ramp: Ramp,
    pub suspicion: Suspicion,
    pub trial: Option<Trial>,
    pub prober: Option<u64>,
    pub examiner: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ramp {
    pub width: u32,
    pub since: Time,
    pub accepted: u32,
    pub wanted: bool,
}

/// The evidence of one limit for all exits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspicion {
    pub refused: Vec<(u64, Time)>,
    pub sum: f32,
    pub failures_in_a_row: u32,
}

/// One exit running alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub exit: u64,
    pub progress: u32,
}

/// A staircase under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staircase {
    pub trigger: String,
    pub started_at: Time,
    pub method: Method,
    pub stage: CurrentStage,
    pub tally: Tally,
    /// The running count of accepted requests.
    pub trace: Vec<(Time, u32)>,
    #[serde(deserialize_with = "readable_items")]
    pub done: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Search(Search),
    Textbook { untried: Vec<f64>, clean: Vec<f64>, top: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CurrentStage {
    pub step: Step,
    pub since: Time,
    pub progress: u32,
    /// The slots that demand was kept from using.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: Option<Lost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lost {
    pub seconds: f32,
    /// Clean answers in the same stage.
    pub answers: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub rate: f64,
    /// In answers.
    pub length: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub requests: u32,
    pub soft_blocks: u32,
    pub statuses: Vec<(u16, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub state: SearchState,
    pub clean: Option<f64>,
    pub allowance: u32,
    pub began_spent: bool,
    pub shut_for: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub banned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SearchState {
    Climb {
        from: f64,
        took: Duration,
    },
    #[serde(rename = "summit")]
    AtMaxRate {
        from: f64,
        took: Duration,
    },
    Rest {
        after: Refusal,
        candidate: f64,
        if_windowed: Option<Windowed>,
    },
    Confirm(Refusal),
    /// With the number of its stage.
    Creep(Refusal, u32),
    Prove {
        after: Refusal,
        /// The rate and the size of the token bucket to rule out.
        #[serde(rename = "rival")]
        alternative: Option<(f64, f32)>,
    },
}

/// The refused request that ended a stage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub sent: Time,
    pub rate: f64,
    pub opens_at: Option<Time>,
}

/// How a search goes on if the site turns out to count over a window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Windowed {
    pub candidate: f64,
    pub allowance: u32,
    pub rest: Step,
}
