//! What an instance can ask of Redis, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use super::InstanceId;

pub enum Step {
    /// Says that this instance is alive. The first one joins the fleet, in place of `replaces` after a break.
    Beat {
        joining: bool,
        replaces: Option<InstanceId>,
        is_slow: bool,
        roster_version: String,
    },
    Expel(InstanceId),
    Claim {
        origin: Arc<str>,
    },
    Resign {
        origin: Arc<str>,
    },
    /// With an empty story, the stored one stays.
    Save {
        origin: Arc<str>,
        stored: Stored,
        keep_for: Duration,
    },
    Load {
        origin: Arc<str>,
    },
    /// The origins that were saved last.
    Recent {
        count: usize,
    },
    /// Stores these records of servers by name, and drops those that are empty. Gives the version of all the records,
    /// and then each one's name and text unless that version is `known`.
    Servers {
        known: String,
        changes: Vec<(String, String)>,
    },
    /// To one instance, or to all.
    Send {
        to: Option<InstanceId>,
        message: String,
    },
    Spend {
        account: String,
        amount: u64,
        known: u64,
        keep_for: Duration,
    },
    /// Asks for a file that only one instance should fetch.
    Borrow {
        name: String,
    },
    /// Hands in a file that was fetched. `None` lets another instance try.
    Lend {
        name: String,
        file: Option<Vec<u8>>,
        keep_for: Duration,
    },
}

#[derive(Debug, PartialEq)]
pub enum StepReply {
    /// `members` is there when the roster has changed.
    Alive {
        quiet_for: Duration,
        slow_for: Duration,
        roster_version: String,
        members: Option<Vec<InstanceId>>,
    },
    /// The fleet has taken this instance for dead, or Redis has lost its data.
    Forgotten,
    Leader {
        leader: InstanceId,
        stored: Stored,
    },
    Stored(Stored),
    Names(Vec<String>),
    Total(u64),
    File(Vec<u8>),
    /// Whether a save was allowed, a message was heard, or the caller should fetch a file.
    Done(bool),
}

/// An origin's texts. One that is not there is empty.
#[derive(Debug, PartialEq)]
pub struct Stored {
    pub state: String,
    pub document: String,
    pub story: String,
    /// By Redis's clock.
    pub age: Duration,
}

impl Step {
    /// Reads the number and the texts that the step gave.
    pub(super) fn reply(&self, number: i64, texts: Vec<Vec<u8>>) -> StepReply {
        let text = |position: usize| {
            texts.get(position).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default()
        };
        let millis = |position: usize| Duration::from_millis(text(position).parse().unwrap_or(0));
        let stored = || Stored { state: text(0), story: text(1), age: millis(2), document: text(3) };
        match (self, u64::try_from(number)) {
            (_, Err(_)) => StepReply::Forgotten,
            (Self::Beat { .. }, Ok(quiet_for)) => StepReply::Alive {
                quiet_for: Duration::from_millis(quiet_for),
                roster_version: text(0),
                slow_for: millis(1),
                members: (texts.len() > 2).then(|| (2..texts.len()).filter_map(|n| text(n).parse().ok()).collect()),
            },
            (Self::Claim { .. }, _) => match text(4).parse() {
                Ok(leader) => StepReply::Leader { leader, stored: stored() },
                Err(_) => StepReply::Forgotten,
            },
            (Self::Load { .. }, _) => StepReply::Stored(stored()),
            (Self::Recent { .. } | Self::Servers { .. }, _) => StepReply::Names((0..texts.len()).map(text).collect()),
            (Self::Spend { .. }, Ok(total)) => StepReply::Total(total),
            _ => texts.into_iter().next().map_or(StepReply::Done(number > 0), StepReply::File),
        }
    }
}
