//! The two clocks of a state folder: one for the times inside documents, and one for the age of a document.

use std::time::Duration;

use pace::{ClockOffset, Moment};
use schema::records::ClockReading;
use store::Stamp;

use crate::base::clock::{Clock, elapsed_between};

#[derive(Clone, Copy)]
pub struct Clocks {
    pub process: Clock,
    pub folder: ClockOffset,
    /// Counts the time that curtsy runs, and at most [`MAX_COUNTED_STOP`] for each stop. So a wrong date, which can
    /// move the folder's clock by years, cannot make everything look old enough to delete.
    age: ClockOffset,
}

impl Clocks {
    /// `last` is the stored reading, and `saved_at` its stamp.
    pub fn resume(last: Option<&ClockReading>, saved_at: Option<Stamp>) -> Self {
        let process = Clock::start();
        let stopped_for = last.map(|last| elapsed_between(last, &process.reading(ClockOffset::NONE)));
        let age = saved_at.map_or(ClockOffset::NONE, |stamp| {
            let stamped = Moment::from_unix(Duration::from_secs(stamp.try_into().unwrap_or(0)));
            let resumed = stamped + stopped_for.unwrap_or_default().min(MAX_COUNTED_STOP);
            ClockOffset::new(process.now(), ClockOffset::NONE.time(resumed))
        });
        Self { process, folder: process.folder_offset(last), age }
    }

    pub fn reading(&self) -> ClockReading {
        self.process.reading(self.folder)
    }

    /// For a document that is saved now.
    pub fn stamp(&self) -> Stamp {
        Duration::from_nanos(self.age.time(self.process.now()).0).as_secs() as Stamp
    }
}

/// The name of the stored reading.
pub const CLOCK: &str = "clock";
const MAX_COUNTED_STOP: Duration = Duration::from_secs(86_400);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::wall;

    #[test]
    fn a_stop_ages_documents_by_its_length_and_by_a_day_at_most() {
        for (stopped_at, counted) in [
            (wall() - Duration::from_secs(3600), 3600),
            (wall() - Duration::from_secs(20 * 365 * 86_400), 86_400),
            (wall() + Duration::from_secs(20 * 365 * 86_400), 0),
        ] {
            let time = ClockOffset::NONE.time(stopped_at);
            let last = ClockReading { at: time, wall: Some(time), boot: None, uptime: Duration::ZERO };
            let aged = Clocks::resume(Some(&last), Some(1000)).stamp() - 1000;
            assert!((counted..counted + 60).contains(&aged), "{aged} s, not {counted}");
        }
    }
}
