//! What instances say to each other, and how it is written down.
//!
//! Every text starts with a line that gives the writer's time. The reader moves all times in it onto its own clock,
//! so clocks need not agree.

use std::sync::Arc;

use pace::{Moment, Origin, Outcome, Policy, Rate, Report, Ticket, Want};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use store::InstanceId;

use crate::site::{Order, Story};

#[derive(Serialize, Deserialize)]
pub struct Letter {
    pub site: Arc<str>,
    pub message: Message,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Message {
    // To the leader.
    /// Brings what the sender knew, so that no hold is lost.
    Join {
        policy: Box<Policy>,
        known: Box<Origin>,
    },
    Leave,
    Ask {
        id: u64,
        want: Want,
        robots: Option<Rate>,
    },
    Report {
        id: Option<u64>,
        ticket: Ticket,
        report: Box<Report>,
    },
    /// The request is over, or no longer wants a ticket.
    Done {
        id: u64,
    },
    Order(Order),
    // To a follower.
    Grant {
        id: u64,
        ticket: Ticket,
    },
    /// `heard` counts the follower's messages that changed the state, so that it can tell a copy that lacks one.
    State {
        heard: u64,
        copy: Arc<Copy>,
    },
    NotMine,
    // To all.
    News(Arc<Copy>),
}

/// The leader's state at one moment.
#[derive(Serialize, Deserialize)]
pub struct Copy {
    pub origin: Origin,
    /// Left out when it has not changed.
    pub story: Option<Story>,
    /// The strictest of the instances' policies.
    pub policy: Policy,
    pub policies_differ: bool,
    pub queued: usize,
}

impl Message {
    /// Whether the follower has already applied it to its own copy.
    pub fn changes_state(&self) -> bool {
        match self {
            Self::Join { .. } | Self::Order(_) => true,
            Self::Report { report, .. } => is_news(report),
            _ => false,
        }
    }

    /// The end of an ordinary request can wait a moment and travel with the next one's start.
    pub fn can_wait(&self) -> bool {
        matches!(self, Self::Done { .. } | Self::Report { .. }) && !self.changes_state()
    }
}

/// Whether a report may lead to a hold, or to a verdict that its request is waiting for.
pub fn is_news(report: &Report) -> bool {
    !matches!(report.outcome, Outcome::Clean | Outcome::Unknown) || report.retry_after.is_some()
}

/// A first line with the writer and its time, and then a line for each item.
pub fn write<T: Serialize>(from: InstanceId, now: Moment, items: impl IntoIterator<Item = T>) -> String {
    let lines = items.into_iter().filter_map(|item| serde_json::to_string(&item).ok());
    lines.fold(format!("{from} {}", now.to_unix().as_nanos()), |text, line| text + "\n" + &line)
}

/// `written_at` is when the text was written, on the reader's clock. An item that cannot be read spoils no other.
pub fn read<T: DeserializeOwned>(text: &str, written_at: Moment) -> Option<(InstanceId, Vec<Option<T>>)> {
    let mut lines = text.lines();
    let (from, time) = lines.next()?.split_once(' ')?;
    let theirs = Moment::from_unix(std::time::Duration::from_nanos(time.parse().ok()?));
    let items =
        Moment::read_shifted(theirs, written_at, || lines.map(|line| serde_json::from_str(line).ok()).collect());
    Some((from.parse().ok()?, items))
}

/// The item of an older text, by the clock of a later one that was written at `written_at`.
pub fn read_as_of<T: DeserializeOwned>(older: &str, later: &str, written_at: Moment) -> Option<T> {
    let text = format!("{}\n{}", later.lines().next()?, older.lines().nth(1)?);
    read(&text, written_at)?.1.pop()?
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pace::{ExitId, Pool, PoolExit, Rules};

    use super::*;

    #[test]
    fn a_hold_keeps_its_length_between_clocks_that_differ_by_minutes() {
        let pool = Pool::new(vec![PoolExit { id: ExitId(1), name: "a".into(), address: 0 }]);
        let rules = Rules { policy: Arc::default(), pool: Arc::new(pool) };
        let theirs = Moment::from_unix(Duration::from_secs(1_800_000_000));
        let mut origin = Origin::new(theirs, &rules, 1);
        origin.feedback(theirs, &rules, None, Some(Duration::from_secs(60)));
        let (text, held_for) = (write(7, theirs, [&origin]), origin.summary(theirs, &rules).held_for);
        assert!(held_for >= Duration::from_secs(60));

        for ours in [theirs + Duration::from_secs(600), theirs - Duration::from_secs(600)] {
            let (from, mut copies) = read::<Origin>(&text, ours).unwrap();
            let mut copy = copies.remove(0).unwrap();
            copy.reconfigure(ours, &rules);
            assert_eq!((from, copy.summary(ours, &rules).held_for), (7, held_for));
        }
    }

    #[test]
    fn a_message_from_a_later_release_does_not_spoil_the_others() {
        let text =
            "7 1\n{\"site\":\"a\",\"message\":{\"new-idea\":1}}\n{\"site\":\"a\",\"message\":\"leave\",\"more\":2}";
        let (_, letters) = read::<Letter>(text, Moment::EPOCH).unwrap();
        assert!(matches!(letters[..], [None, Some(Letter { message: Message::Leave, .. })]));
        assert!(read::<Letter>("junk", Moment::EPOCH).is_none());
    }
}
