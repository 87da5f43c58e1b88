//! What was learned about telling a site's pages from its block pages. Times are on the wall clock.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::lenient::readable_items;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pages {
    pub sizes: Sizes,
    pub lookalikes: Lookalikes,
    pub expectations: Expectations,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sizes {
    pub latest: Vec<u32>,
    pub median: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lookalikes {
    #[serde(deserialize_with = "readable_items")]
    pub families: Vec<Family>,
    pub next_id: u32,
}

/// Small pages that are alike, and the verdict on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    pub id: u32,
    pub words: Words,
    pub bar: u8,
    pub weight: u64,
    pub first_url: u64,
    pub excerpt: Option<String>,
    pub seen: Time,
    pub standing: Standing,
    pub proofs: u8,
    pub doubts: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Words {
    pub lowest: Vec<u16>,
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Unjudged,
    Real { until: Time },
    Block,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expectations {
    #[serde(deserialize_with = "readable_items")]
    pub each: Vec<Expectation>,
}

/// A configured sentinel or selector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub id: u64,
    /// Its description, until a page has had it.
    pub unseen: Option<String>,
    pub misses: u32,
}
