//! What is worth telling a person, as it happens.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pace::Moment;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The latest notices, for `curtsy run` to follow. Each also goes to the log.
#[derive(Default)]
pub struct Notices {
    notices: Mutex<VecDeque<Notice>>,
    hinted: AtomicU32,
    hang_ups: AtomicU32,
    last_hang_up: AtomicU64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    /// Counts up from 1.
    pub id: u64,
    pub origin: Option<String>,
    pub exit: Option<String>,
    pub text: String,
}

/// Mistakes that are pointed out once per process.
#[derive(Clone, Copy)]
pub enum Hint {
    CertificateRejected,
    ClientsGiveUp,
    OutOfFiles,
    UnreadableFleetData,
}

/// The log target of every notice.
pub const NOTICES: &str = "curtsy::story";
const MAX_NOTICES: usize = 256;
/// A scraper that is stopped hangs up all at once. One that times out does so again and again.
const WAVES_OF_HANG_UPS: u32 = 3;

impl Notices {
    pub fn tell(&self, origin: Option<&str>, exit: Option<&str>, text: String) {
        tracing::info!(target: NOTICES, origin, exit, "{text}");
        self.keep(origin, exit, text);
    }

    pub fn warn(&self, origin: Option<&str>, exit: Option<&str>, text: String) {
        tracing::warn!(target: NOTICES, origin, exit, "{text}");
        self.keep(origin, exit, text);
    }

    pub fn hint(&self, hint: Hint, origin: Option<&str>, text: impl FnOnce() -> String) {
        let bit = 1 << hint as u32;
        if self.hinted.fetch_or(bit, Relaxed) & bit == 0 {
            self.warn(origin, None, text());
        }
    }

    pub fn hint_unreadable_fleet_data(&self) {
        self.hint(Hint::UnreadableFleetData, None, || {
            "Some of the fleet's data in Redis cannot be read, and is ignored. Does something else write under `fleet.prefix`?".into()
        });
    }

    pub fn client_gave_up(&self, origin: &str, waited: Duration, now: Moment) {
        let millis = now.to_unix().as_millis() as u64;
        let is_new_wave = millis.saturating_sub(self.last_hang_up.load(Relaxed)) > 250;
        if waited < Duration::from_millis(250) || !is_new_wave {
            return;
        }
        self.last_hang_up.store(millis, Relaxed);
        if self.hang_ups.fetch_add(1, Relaxed) >= WAVES_OF_HANG_UPS - 1 {
            self.hint(Hint::ClientsGiveUp, Some(origin), || {
                format!(
                    "Clients keep hanging up while queued, the last after {}: their timeout is too short. Raise it, \
                     or send fewer requests at once.",
                    crate::base::local_reply::spoken(waited)
                )
            });
        }
    }

    pub fn after(&self, id: u64) -> Vec<Notice> {
        self.notices.lock().iter().filter(|notice| notice.id > id).cloned().collect()
    }

    fn keep(&self, origin: Option<&str>, exit: Option<&str>, text: String) {
        let mut notices = self.notices.lock();
        let id = notices.back().map_or(1, |last| last.id + 1);
        if notices.len() == MAX_NOTICES {
            notices.pop_front();
        }
        notices.push_back(Notice { id, origin: origin.map(Into::into), exit: exit.map(Into::into), text });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopped_scraper_earns_no_hint_and_a_short_timeout_earns_one() {
        let (notices, waited) = (Notices::default(), Duration::from_secs(5));
        let hang_up = |second| notices.client_gave_up("a", waited, Moment::from_unix(Duration::from_secs(second)));
        (0..100).for_each(|_| hang_up(1));
        assert!(notices.after(0).is_empty());
        (2..100).for_each(hang_up);
        assert_eq!(notices.after(0).len(), 1);
    }
}
