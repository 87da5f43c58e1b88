//! What was learned about telling a site's pages from its block pages. Times are on the wall clock.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::lenient::{is_default, readable_items};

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

/// One kind of reply, and the verdict on it.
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
    /// `None` from releases that had no controls, and judged only small pages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub experiment: Option<Experiment>,
}

/// The rest of a kind, and the counts of the tests that decided it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    pub status: u16,
    /// A hash of where a redirect leads.
    pub target: u64,
    pub has_words: bool,
    pub is_small: bool,
    pub displaces: bool,
    /// Qualifies [`Standing::Unjudged`].
    pub is_chance: bool,
    /// Qualifies [`Standing::Block`].
    pub is_unproved: bool,
    pub acquittals: u8,
    pub tests: u8,
    pub controls_passed: u8,
    pub controls_failed: u8,
    pub stayed: u8,
    pub changed: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Words {
    pub lowest: Vec<u16>,
    pub digest: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbers: Option<[u64; 2]>,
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
