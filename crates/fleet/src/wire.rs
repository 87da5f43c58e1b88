//! How messages and stored states are written down.
//!
//! Every text starts with a line that gives the writer and its time, and has a line of JSON for each item. The reader
//! translates all times onto its own clock, so clocks need not agree.

use std::time::Duration;

use pace::{ClockOffset, Moment};
use schema::Time;
use schema::format1::Story;
use schema::message::Envelope;
use serde::Serialize;

use crate::effect::InstanceId;

/// One instance's messages to another, or to all.
pub struct Delivery {
    pub from: InstanceId,
    pub clock: ClockOffset,
    /// `None` for each that cannot be read.
    pub envelopes: Vec<Option<Envelope>>,
}

/// An origin as Redis has it. A text that is not there is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// In format 1, which every release reads and writes.
    pub state: String,
    /// In format 2. A release that knows only format 1 leaves it behind when it saves.
    pub document: String,
    pub story: String,
    /// Since `state` was saved, by Redis's clock.
    pub age: Duration,
}

/// The items of a [`Stored`] that are current.
pub(crate) struct StoredItems<'a> {
    pub format1: &'a str,
    pub document: Option<&'a str>,
    pub story: Option<Story>,
    pub clock: ClockOffset,
}

pub fn write<T: Serialize>(from: InstanceId, now: Moment, items: impl IntoIterator<Item = T>) -> String {
    let mut text = format!("{from} {}", ClockOffset::NONE.time(now).0);
    for line in items.into_iter().filter_map(|item| serde_json::to_string(&item).ok()) {
        text.push('\n');
        text.push_str(&line);
    }
    text
}

/// The time on the way is not known, and is taken to be none. That makes holds end later, and never earlier.
pub fn read(text: &str, now: Moment) -> Option<Delivery> {
    let mut lines = text.lines();
    let (from, written_at) = read_header(lines.next()?)?;
    let envelopes = lines.map(|line| serde_json::from_str(line).ok()).collect();
    Some(Delivery { from, clock: ClockOffset::new(now, written_at), envelopes })
}

impl Stored {
    pub(crate) fn items(&self, now: Moment) -> Option<StoredItems<'_>> {
        let (header, format1) = self.state.split_once('\n')?;
        let (_, written_at) = read_header(header)?;
        let document = self.document.split_once('\n').filter(|(same_save, _)| *same_save == header);
        // A story is saved less often than the state, but by the same clock.
        let story = self.story.split_once('\n').and_then(|(_, json)| serde_json::from_str(json).ok());
        let clock = ClockOffset::new(now - self.age, written_at);
        Some(StoredItems { format1, document: document.map(|(_, json)| json), story, clock })
    }
}

fn read_header(line: &str) -> Option<(InstanceId, Time)> {
    let (from, time) = line.split_once(' ')?;
    Some((from.parse().ok()?, Time(time.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use schema::message::Message;

    use super::*;

    #[test]
    fn a_message_from_a_later_release_does_not_spoil_the_others() {
        let text =
            "7 1\n{\"site\":\"a\",\"message\":{\"new-idea\":1}}\n{\"site\":\"a\",\"message\":\"leave\",\"more\":2}";
        let envelopes = read(text, Moment::EPOCH).unwrap().envelopes;
        assert!(matches!(envelopes[..], [None, Some(Envelope { message: Message::Leave, .. })]));
        assert!(read("junk", Moment::EPOCH).is_none());
    }

    #[test]
    fn a_document_that_an_older_release_has_saved_over_is_ignored() {
        let stored = |state: &str| Stored { state: state.into(), document: "7 100\nnew".into(), ..Stored::default() };
        assert_eq!(stored("7 100\nold").items(Moment::EPOCH).unwrap().document, Some("new"));
        assert_eq!(stored("8 200\nold").items(Moment::EPOCH).unwrap().document, None);
    }
}
