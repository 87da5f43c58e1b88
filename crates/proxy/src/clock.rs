//! The one clock that every decision reads.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pace::Moment;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Starts at the wall clock's time and then only counts, sleep included, so that no step of it shortens a hold.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    at_boot: Moment,
}

/// Where the clock stood at a save. The next process carries on from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    at: Moment,
    boot: Option<String>,
    uptime: Duration,
}

/// Within one boot and this long, elapsed time is believed over the wall clock. The bound lets a clock that was wrong
/// at the start come right in the end.
const LONGEST_CARRY: Duration = Duration::from_secs(24 * 3600);

#[cfg(target_os = "linux")]
const COUNTS_SLEEP: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SLEEP: ClockId = ClockId::Monotonic;

impl Clock {
    pub fn start(last: Option<&Reading>) -> Self {
        let wall = Reading { at: wall(), boot: boot_id(), uptime: uptime() };
        Self { at_boot: last.map_or(wall.at, |last| last.carried_to(&wall)) - wall.uptime }
    }

    pub fn now(&self) -> Moment {
        self.at_boot + uptime()
    }

    pub fn reading(&self) -> Reading {
        let uptime = uptime();
        Reading { at: self.at_boot + uptime, boot: boot_id(), uptime }
    }

    pub async fn sleep_until(&self, moment: Moment) {
        tokio::time::sleep(moment.since(self.now())).await;
    }

    /// A moment as the wall clock would name it, to the millisecond.
    pub fn date(&self, moment: Moment) -> jiff::Timestamp {
        let now = self.now();
        let date = wall() + moment.since(now) - now.since(moment);
        jiff::Timestamp::from_millisecond(date.to_unix().as_millis() as i64).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Reading {
    fn carried_to(&self, wall: &Self) -> Moment {
        let same_boot = self.boot.is_some() && self.boot == wall.boot;
        match wall.uptime.checked_sub(self.uptime) {
            Some(elapsed) if same_boot && elapsed < LONGEST_CARRY => self.at + elapsed,
            _ => wall.at.max(self.at),
        }
    }
}

pub fn wall() -> Moment {
    Moment::from_unix(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn uptime() -> Duration {
    clock_gettime(COUNTS_SLEEP).try_into().unwrap_or_default()
}

fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(at: u64, boot: &str, uptime: u64) -> Reading {
        let (at, uptime) = (Moment::from_unix(Duration::from_secs(at)), Duration::from_secs(uptime));
        Reading { at, boot: Some(boot.into()), uptime }
    }

    fn resumes_at(wall: Reading) -> u64 {
        reading(1_000_000, "a", 50).carried_to(&wall).to_unix().as_secs()
    }

    #[test]
    fn a_step_of_the_wall_clock_across_a_restart_is_ignored() {
        assert_eq!(resumes_at(reading(1_003_600, "a", 53)), 1_000_003);
        assert_eq!(resumes_at(reading(996_400, "a", 53)), 1_000_003);
    }

    #[test]
    fn after_a_reboot_the_wall_clock_is_believed_but_time_never_runs_back() {
        assert_eq!(resumes_at(reading(1_003_600, "b", 53)), 1_003_600);
        assert_eq!(resumes_at(reading(5, "b", 5)), 1_000_000);
    }
}
