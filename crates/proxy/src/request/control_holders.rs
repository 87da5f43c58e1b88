//! Bounds the memory that controls take in a broad crawl.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use signal::ControlSlot;

use crate::base::kept_request::KeptRequest;
use crate::origin::OriginHandle;

/// The origins that have controls, in the order in which they got their first.
#[derive(Default)]
pub struct ControlHolders(Mutex<VecDeque<Weak<OriginHandle>>>);

impl ControlHolders {
    /// When there are too many, the first loses its controls. If it is still in use, it soon has new ones.
    pub fn keep(&self, origin: &Arc<OriginHandle>, slot: ControlSlot, reply_bytes: u64, request: Arc<KeptRequest>) {
        let is_first = origin.keep_control(slot, reply_bytes, request);
        if !is_first {
            return;
        }
        let mut holders = self.0.lock();
        holders.push_back(Arc::downgrade(origin));
        let oldest = if holders.len() > MAX_HOLDERS { holders.pop_front() } else { None };
        drop(holders);
        if let Some(oldest) = oldest.and_then(|oldest| oldest.upgrade()) {
            oldest.drop_controls();
        }
    }
}

/// A control keeps the buffer that its head was read into, which is 8 KiB as a rule.
const MAX_HOLDERS: usize = 1024;
