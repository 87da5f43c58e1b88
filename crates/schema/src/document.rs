//! All that is stored about one origin, whichever format it came from.

use serde::Deserialize;

use crate::Time;
use crate::commitments::Commitments;
use crate::history::{History, Staircase};
use crate::learned::Learned;
use crate::pages::Pages;
use crate::working::Working;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub pacing: Pacing,
    pub pages: Option<Pages>,
    pub history: History,
    /// The scheme and host last used.
    pub url: Option<String>,
    /// The last change of groups whose commitments the origin has taken over.
    pub regrouped_at: Time,
    /// How many pauses and resumes the fleet's leaders have carried out. Of two copies, the higher has the latest.
    pub pause_serial: u64,
    /// A pause was ordered here, and the fleet has not confirmed it.
    pub pause_is_pending: bool,
}

/// The part of a document that the pacing core reads and writes. A section is `None` if it could not be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pacing {
    pub commitments: Commitments,
    pub learned: Option<Learned>,
    pub working: Option<Working>,
    pub last_staircase: Option<Staircase>,
}

/// A part of a document that was left out, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub section: &'static str,
    pub cause: String,
}

impl Unreadable {
    /// Parses one section, or adds the reason why it cannot to `lost`.
    pub(crate) fn catch<'a, T: Deserialize<'a>>(
        section: &'static str,
        json: &'a str,
        lost: &mut Vec<Self>,
    ) -> Option<T> {
        match serde_json::from_str(json) {
            Ok(value) => Some(value),
            Err(error) => {
                lost.push(Self { section, cause: error.to_string() });
                None
            }
        }
    }
}
