//! What was measured about a site's limit. Losing it costs a new measurement.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::lenient::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    /// By the ids in the commitments.
    #[serde(skip_serializing_if = "is_default")]
    pub exits: Vec<(u64, Bucket)>,
    #[serde(skip_serializing_if = "is_default")]
    pub shared: Option<Shared>,
    /// The knee of exits that have none of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub pool_knee: Option<Knee>,
    /// A knee that can no longer be relied on.
    #[serde(skip_serializing_if = "is_default")]
    pub hint: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Schedule,
    #[serde(skip_serializing_if = "is_default")]
    pub refused_urls: Vec<RefusedUrl>,
    #[serde(skip_serializing_if = "is_default")]
    pub never_answered: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bucket {
    #[serde(skip_serializing_if = "is_default")]
    pub knee: Option<Knee>,
    /// The site has accepted a request.
    pub answered: bool,
}

/// The bucket for all exits together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shared {
    pub why: WhyShared,
    pub bucket: Bucket,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhyShared {
    Configured,
    Suspected,
    Found,
    /// Only a hold on all exits, and no shared limit.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Knee {
    pub rate: f64,
    pub basis: Basis,
    pub measured_at: Time,
    /// How many requests the site let through before it first pushed back.
    pub allowance: u32,
    /// The search stopped because it could send no faster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Pushback,
    Top,
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub last_probe: Option<Time>,
    pub jitter: f32,
}

/// A URL that has been refused, and not accepted since.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedUrl {
    /// A hash.
    pub url: u64,
    pub refusals: u8,
    pub singled_out: bool,
    pub proven: bool,
}
