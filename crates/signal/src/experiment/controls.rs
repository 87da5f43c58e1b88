//! Requests that the site has answered well, kept to be sent again. They live only in memory.

use std::time::Duration;

use pace::Moment;

use super::recent::is_near;
use crate::{Head, Sample, Sender};

/// `C` is the caller's copy of a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Controls<C> {
    /// Oldest first.
    kept: Vec<Control<C>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Control<C> {
    slot: ControlSlot,
    weight: u64,
    request: C,
}

/// An offer to keep a request as a control, once the length of its reply is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControlSlot {
    sample: Sample,
    sender: Sender,
    answered_at: Moment,
    is_weak: bool,
}

impl<C: Clone> Controls<C> {
    pub fn keep(&mut self, slot: ControlSlot, wire_bytes: u64, request: C) {
        if wire_bytes > MAX_REPLY_BYTES {
            return;
        }
        let weight = slot.sample.weigh(wire_bytes);
        // A block page that was not read can pass for good, and a run of them must not push out all the real ones.
        self.kept.retain(|old| {
            let is_alike = old.slot.sample.folder == slot.sample.folder && is_near(old.weight, weight);
            let is_replaced = is_alike || old.slot.sample.url == slot.sample.url || old.slot.is_weak && !slot.is_weak;
            old.slot.sender != slot.sender || !is_replaced
        });
        self.kept.push(Control { slot, weight, request });
        let own: Vec<usize> = (0..self.kept.len()).filter(|&at| self.is_from(at, slot.sender)).collect();
        if own.len() > PER_SENDER {
            // A limit may be on one part of a site, so each folder keeps a control for as long as there is room.
            let folder = |at: usize| self.kept.get(at).map(|control| control.slot.sample.folder);
            let has_later = |&&at: &&usize| own.iter().any(|&later| later > at && folder(later) == folder(at));
            if let Some(&at) = own.iter().find(has_later).or(own.first()) {
                self.kept.remove(at);
            }
        }
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT));
    }

    pub fn has_any_from(&self, sender: Sender) -> bool {
        self.kept.iter().any(|control| control.slot.sender == sender)
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// `None` if this sender's controls are fresh enough, which spares a fast crawl the copying.
    ///
    /// Pictures and cached pages often bypass a limiter. Such a `weak` control is kept only for want of a better.
    pub(crate) fn offer(&self, head: &Head, sample: Sample, is_weak: bool) -> Option<ControlSlot> {
        let mut own = self.kept.iter().map(|control| control.slot).filter(|slot| slot.sender == head.sender);
        let is_needless = own.any(|slot| {
            let is_fresh = slot.sample.folder == sample.folder && head.now < slot.answered_at + FRESH_FOR;
            is_fresh || is_weak && !slot.is_weak
        });
        (!is_needless).then_some(ControlSlot { sample, sender: head.sender, answered_at: head.now, is_weak })
    }

    /// Those that can test a reply of this `weight`, the latest first. If its folder has any, only those.
    pub(crate) fn for_test(&self, sender: Sender, folder: u64, weight: Option<u64>) -> Vec<C> {
        // One of the same weight may have had the doubtful reply from the start.
        let fits = |control: &&Control<C>| {
            control.slot.sender == sender && weight.is_none_or(|weight| !is_near(control.weight, weight))
        };
        let is_nearby = |control: &&Control<C>| control.slot.sample.folder == folder;
        let has_nearby = self.kept.iter().filter(fits).any(|control| is_nearby(&control));
        let chosen = self.kept.iter().rev().filter(fits).filter(|control| !has_nearby || is_nearby(control));
        chosen.map(|control| control.request.clone()).collect()
    }

    pub(crate) fn get(&self, sender: Sender, url: u64) -> Option<C> {
        let found = self.kept.iter().find(|control| control.slot.sender == sender && control.slot.sample.url == url);
        found.map(|control| control.request.clone())
    }

    pub(crate) fn remove(&mut self, url: u64) {
        self.kept.retain(|control| control.slot.sample.url != url);
    }

    /// Drops those whose reply may have been of a kind that is now in doubt.
    pub(crate) fn remove_near(&mut self, weight: u64) {
        self.kept.retain(|control| !is_near(control.weight, weight));
    }

    fn is_from(&self, at: usize, sender: Sender) -> bool {
        self.kept.get(at).is_some_and(|control| control.slot.sender == sender)
    }
}

impl<C> Default for Controls<C> {
    fn default() -> Self {
        Self { kept: Vec::new() }
    }
}

const PER_SENDER: usize = 3;
const MAX_KEPT: usize = 12;
const MAX_REPLY_BYTES: u64 = 1 << 20;
const FRESH_FOR: Duration = Duration::from_millis(20);
