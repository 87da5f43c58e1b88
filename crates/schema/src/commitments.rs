//! What curtsy owes a site. Losing any of it would send a request too early.
//!
//! Every release reads every version of this section, so a later version may only add fields.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::lenient::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commitments {
    pub paused: bool,
    /// The limit in robots.txt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub robots: Option<f64>,
    /// The last slot of all exits together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slot: Slot,
    /// The last slot of each path rule, by position.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path_slots: Vec<Slot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quotas: Option<Quotas>,
    /// The bucket for all exits together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: Option<Bucket>,
    /// The exit that probes is first.
    pub exits: Vec<Exit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
}

/// A route with a limit of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// `read` or `write`, a space, and a path template.
    pub route: String,
    pub bucket: Bucket,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// A hash of the exit's identity.
    pub id: u64,
    pub fingerprint: Fingerprint,
    pub bucket: Bucket,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quotas: Option<Quotas>,
}

/// Where an exit leads, whatever it is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A hash of the proxy's address, the source address and the user name. 0 if unknown.
    pub account: u32,
    /// A hash of those and the password, too short to confirm a guess at it.
    pub login: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub slot: Slot,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
    /// The part of the ceiling that cuts have left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_to: Option<f32>,
    /// The rate in force, where it was measured and not configured. It binds if the measurement cannot be restored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate: Option<f64>,
    /// Set if the site refuses more requests in flight than this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_in_flight: Option<u16>,
}

/// The last turn that a pace gave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    #[serde(rename = "slot")]
    pub at: Time,
    /// Slots that a burst took ahead of their time.
    pub borrowed: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub until: Time,
    /// The site asked for it.
    pub asked: bool,
    /// No request has been answered since it ended.
    pub untested: bool,
    /// When the first request after it left, or was answered.
    #[serde(rename = "scout")]
    pub first_request: Time,
}

/// The limits that a site announces in its headers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quotas {
    pub accounts: Vec<QuotaAccount>,
    /// A hash of each route, and of the resource that it was last charged to.
    pub routes: Vec<(u64, Option<u64>)>,
    /// The same by template. It replaces `routes` where it is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub templates: Vec<QuotaRoute>,
    /// These are some of the quotas of one exit, and the origin keeps the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QuotaRoute {
    /// A hash of the first path segment.
    pub segment: u64,
    pub template: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub form: Option<String>,
    pub resource: Option<u64>,
    /// A second resource that it draws on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nested: Option<u64>,
    /// The evidence that its requests are not counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncounted: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QuotaAccount {
    pub credential: u64,
    pub resource: u64,
    pub windows: Vec<QuotaWindow>,
    #[serde(rename = "pacer")]
    pub slot: Slot,
    pub charged: u32,
    pub last_sent: Time,
    pub as_of: Time,
    /// Other credentials that draw on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sharers: Vec<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub excludes_new_keys: bool,
    /// The evidence that each exit has a count of its own, which it has if this is above zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exits_apart: Option<i8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QuotaWindow {
    pub limit: u64,
    pub remaining: Option<u64>,
    pub resets_at: Time,
    pub length: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unstated: Option<UnstatedWindow>,
}

/// What is known of a window whose length and reset the site does not give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnstatedWindow {
    /// When the remainder last came back.
    pub run_began: Time,
    pub length: Option<Duration>,
    pub at_most: Option<Duration>,
}
