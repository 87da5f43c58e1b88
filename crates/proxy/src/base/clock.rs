//! The one clock that every decision reads, and how it stands to the wall clock and to the state folder's.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pace::{ClockOffset, Moment};
use rustix::time::{ClockId, clock_gettime};
use schema::Time;
use schema::records::ClockReading;

/// Starts at the wall clock's time and then only counts, sleep included, so that no step of it shortens a hold.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    at_boot: Moment,
}

impl Clock {
    pub fn start() -> Self {
        Self { at_boot: wall() - uptime() }
    }

    pub fn now(&self) -> Moment {
        self.at_boot + uptime()
    }

    pub async fn sleep_until(&self, moment: Moment) {
        tokio::time::sleep(moment.since(self.now())).await;
    }

    /// How the wall clock stands now. Calendars go by it.
    pub fn wall_offset(&self) -> ClockOffset {
        ClockOffset::new(self.now(), ClockOffset::NONE.time(wall()))
    }

    /// A moment as the wall clock would name it, to the millisecond.
    pub fn date(&self, moment: Moment) -> jiff::Timestamp {
        let Time(nanos) = self.wall_offset().time(moment);
        jiff::Timestamp::from_millisecond((nanos / 1_000_000) as i64).unwrap_or(jiff::Timestamp::MAX)
    }

    /// The state folder's clock carries on from its `last` reading by the time that has passed since.
    pub fn folder_offset(&self, last: Option<&ClockReading>) -> ClockOffset {
        let Some(last) = last else { return ClockOffset::NONE };
        let elapsed = elapsed_between(last, &self.reading(ClockOffset::NONE));
        ClockOffset::new(self.now(), ClockOffset::NONE.time(ClockOffset::NONE.moment(last.at) + elapsed))
    }

    pub fn reading(&self, folder: ClockOffset) -> ClockReading {
        let uptime = uptime();
        let wall = Some(ClockOffset::NONE.time(wall()));
        ClockReading { at: folder.time(self.at_boot + uptime), wall, boot: BOOT_ID.clone(), uptime }
    }
}

pub fn wall() -> Moment {
    Moment::from_unix(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn elapsed_between(earlier: &ClockReading, later: &ClockReading) -> Duration {
    let is_same_boot = earlier.boot.is_some() && earlier.boot == later.boot;
    match later.uptime.checked_sub(earlier.uptime) {
        Some(elapsed) if is_same_boot && elapsed < UPTIME_TRUSTED_FOR => elapsed,
        _ => {
            let wall = |reading: &ClockReading| ClockOffset::NONE.moment(reading.wall.unwrap_or(reading.at));
            wall(later).since(wall(earlier))
        }
    }
}

fn uptime() -> Duration {
    clock_gettime(COUNTS_SLEEP).try_into().unwrap_or_default()
}

/// Read once, since a later read could fail for lack of a descriptor.
static BOOT_ID: LazyLock<Option<String>> =
    LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned()));

/// Uptime is immune to steps of the wall clock, but stands still while a virtual machine is suspended.
const UPTIME_TRUSTED_FOR: Duration = Duration::from_secs(24 * 3600);

#[cfg(target_os = "linux")]
const COUNTS_SLEEP: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SLEEP: ClockId = ClockId::Monotonic;

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(wall: u64, boot: &str, uptime: u64) -> ClockReading {
        // The folder's own clock is far ahead, as after a run under a wrong date.
        let (at, wall) = (Time(7_000_000_000_000_000_000), Some(Time(wall * 1_000_000_000)));
        ClockReading { at, wall, boot: Some(boot.into()), uptime: Duration::from_secs(uptime) }
    }

    fn seconds_until(later: ClockReading) -> u64 {
        elapsed_between(&reading(1_000_000, "a", 50), &later).as_secs()
    }

    #[test]
    fn a_step_of_the_wall_clock_across_a_restart_is_ignored() {
        assert_eq!(seconds_until(reading(1_003_600, "a", 53)), 3);
        assert_eq!(seconds_until(reading(996_400, "a", 53)), 3);
    }

    #[test]
    fn after_a_reboot_the_wall_clock_is_believed_but_time_never_runs_back() {
        assert_eq!(seconds_until(reading(1_003_600, "b", 53)), 3600);
        assert_eq!(seconds_until(reading(5, "b", 5)), 0);
    }
}
