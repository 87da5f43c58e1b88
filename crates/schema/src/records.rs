//! The state folder's records other than origins.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::commitments::Fingerprint;

/// Where the folder's clock stood at a save. Every other time in the folder is on that clock, unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockReading {
    pub at: Time,
    /// The wall clock at that moment. Format 1 lacks it, and its clock began at the wall clock's time.
    #[serde(default)]
    pub wall: Option<Time>,
    /// The kernel's id for this boot.
    pub boot: Option<String>,
    pub uptime: Duration,
}

/// One budget's account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub spending: Spending,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub used: u64,
    pub last_spent: Time,
    /// The calendar period that `used` counts in, such as `day`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    /// Format 1 has the end of that period in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    pub traffic: Traffic,
    pub disabled: bool,
    pub fingerprint: Fingerprint,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub requests: u64,
    pub bytes: u64,
    pub wasted_bytes: u64,
}

/// A site's robots.txt. The text is empty where it has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Robots {
    pub base64: String,
    pub expires: Time,
}

/// Which hosts went by a group's name when the folder was last used, and the groups that have changed since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Groups {
    pub rules: Vec<GroupRule>,
    pub former: Vec<FormerGroup>,
}

/// One pattern of an `[[origins]]` entry. Those without a group matter too, since they can take a host out of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRule {
    pub pattern: String,
    pub group: Option<String>,
}

/// A group as it was when it lost some of its hosts. It is kept until they have no more to take over from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormerGroup {
    pub name: String,
    /// The rules of that time.
    pub rules: Vec<GroupRule>,
    pub changed_at: Time,
    /// Its document of that time.
    pub document: String,
    /// What it had spent of its budgets of requests and of bytes.
    pub spending: [Option<Spending>; 2],
}

/// Hosts that are paced as one server, or were. The controller's own state is an origin's document of the same name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    /// Counts the steps of the test. Of two copies, the higher has the latest.
    pub serial: u64,
    /// Empty while each host is paced by itself.
    pub members: Vec<String>,
    /// Hosts that were served all through the test, and were not refused with the others.
    pub bystanders: Vec<String>,
    /// Hosts that were refused alone.
    pub own_limits: Vec<String>,
    pub suspect: Option<Suspect>,
    pub trial: Option<ServerTrial>,
    pub proof: Option<ServerTrial>,
    pub tested_knee: Option<f64>,
    pub settles_at: Time,
    /// Tests in a row that proved nothing.
    pub failures: u32,
    pub quiet_until: Time,
}

/// The member that was last refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub host: String,
    /// Its part of the server's traffic at the time.
    pub share: f64,
    pub at: Time,
    /// Counts the members' refusals.
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerTrial {
    pub host: String,
    pub refused_at_rate: f64,
    pub rate: f64,
    pub others_rate: f64,
    pub takes_turns: bool,
    pub memory: Duration,
    pub started_at: Time,
}
