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
    /// By the routes in the commitments.
    #[serde(skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
    #[serde(skip_serializing_if = "is_default")]
    pub route_watch: RouteWatch,
    #[serde(skip_serializing_if = "is_default")]
    pub counted_assets: Option<CountedAssets>,
}

/// The site has refused a browser's assets, which are paced as pages are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountedAssets {
    pub until: Time,
    /// A hash of the URL, while only one has been refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_refusal: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    pub route: String,
    pub bucket: Bucket,
    /// How many refusals in a row fell on it, and how likely that was under a limit on the whole origin.
    pub refusals: u16,
    pub chance: f32,
    #[serde(skip_serializing_if = "is_default")]
    pub trial: Option<RouteTrial>,
    /// The origin's knee before the route had a bucket, and after.
    #[serde(skip_serializing_if = "is_default")]
    pub gain: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteTrial {
    pub since: Time,
    /// The origin's knee and the route's share of the traffic when it began.
    pub knee: Knee,
    pub share: f32,
    pub answers: u32,
}

/// Where the origin's own refusals have fallen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteWatch {
    #[serde(skip_serializing_if = "is_default")]
    pub suspect: Option<Suspect>,
    /// Whether all since the last knee fell on the suspect. Absent if there were none.
    #[serde(skip_serializing_if = "is_default")]
    pub is_sole: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub share_at_knee: Option<f32>,
    #[serde(skip_serializing_if = "is_default")]
    pub tried_at_share: Option<f32>,
    #[serde(skip_serializing_if = "is_default")]
    pub closed_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub may_ban: bool,
}

/// The route that the latest refusals have all fallen on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub route: String,
    pub since: Time,
    pub refusals: u16,
    pub chance: f32,
    /// Fading counts of all answers, and of those under each of the route's prefixes.
    pub answers: f32,
    pub under: Vec<f32>,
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
