//! What an instance can ask of Redis, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use super::InstanceId;

pub enum Step {
    /// Says that this instance is alive. The first one joins the fleet, in place of `replaces` after a break.
    Beat {
        joining: bool,
        replaces: Option<InstanceId>,
        roster_version: String,
    },
    Expel(InstanceId),
    Claim {
        origin: Arc<str>,
    },
    Resign {
        origin: Arc<str>,
    },
    /// Without a story, the stored one stays.
    Save {
        origin: Arc<str>,
        state: String,
        story: Option<String>,
        keep_for: Duration,
    },
    Load {
        origin: Arc<str>,
    },
    /// The origins that were saved last.
    Recent {
        count: usize,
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
pub enum Answer {
    /// `members` is there when the roster has changed.
    Alive {
        quiet_for: Duration,
        roster_version: String,
        members: Option<Vec<InstanceId>>,
    },
    /// The fleet has taken this instance for dead, or Redis has lost its data.
    Forgotten,
    Leader {
        leader: InstanceId,
        was_mine: bool,
        stored: Option<Stored>,
    },
    Stored(Option<Stored>),
    Names(Vec<String>),
    Total(u64),
    File(Vec<u8>),
    /// Whether a save was allowed, a message was heard, or the caller should fetch a file.
    Done(bool),
}

#[derive(Debug, PartialEq)]
pub struct Stored {
    pub state: String,
    pub story: String,
    /// By Redis's clock.
    pub age: Duration,
}

impl Step {
    /// Reads the number and the texts that the step gave.
    pub(super) fn answer(&self, number: i64, texts: Vec<Vec<u8>>) -> Answer {
        let text = |position: usize| {
            texts.get(position).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default()
        };
        let stored = || {
            let age = Duration::from_millis(text(2).parse().unwrap_or(0));
            Some(Stored { state: text(0), story: text(1), age }).filter(|stored| !stored.state.is_empty())
        };
        match (self, u64::try_from(number)) {
            (_, Err(_)) => Answer::Forgotten,
            (Self::Beat { .. }, Ok(millis)) => Answer::Alive {
                quiet_for: Duration::from_millis(millis),
                roster_version: text(0),
                members: (texts.len() > 1).then(|| (1..texts.len()).filter_map(|n| text(n).parse().ok()).collect()),
            },
            (Self::Claim { .. }, _) => text(3).parse().map_or(Answer::Forgotten, |leader| Answer::Leader {
                leader,
                was_mine: number == 1,
                stored: stored(),
            }),
            (Self::Load { .. }, _) => Answer::Stored(stored()),
            (Self::Recent { .. }, _) => Answer::Names((0..texts.len()).map(text).collect()),
            (Self::Spend { .. }, Ok(total)) => Answer::Total(total),
            _ => texts.into_iter().next().map_or(Answer::Done(number > 0), Answer::File),
        }
    }
}
