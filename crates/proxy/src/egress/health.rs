//! Whether an exit works, and when to try it again.

use std::time::Duration;

use pace::Moment;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub disabled: bool,
    pub last_error: Option<String>,
    /// Whether a request has ever got to a site through it.
    pub has_worked: bool,
    latest: Evidence,
    /// Since a request last got through.
    failures: u32,
    retry_at: Moment,
    checked_at: Option<Moment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Evidence {
    #[default]
    None,
    Worked,
    Checked,
    Missed,
    Failed,
}

/// How likely an exit is to get a request to its site, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumCount)]
pub enum Standing {
    Worked,
    /// It has passed a check, and has carried no request since.
    Checked,
    Untried,
    /// It worked once, then failed, and its rest is over.
    Recovering,
    /// It was slow to connect or did not reach a site, which may be the site's fault.
    Missed,
    /// It has only ever failed, and its rest is over.
    Dead,
    Resting,
    /// Disabled, or over its budget.
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Up,
    /// Its last attempt failed.
    Down,
    Disabled,
    BudgetSpent,
}

/// What a failure costs an exit.
#[derive(Clone, Copy, Debug)]
pub enum Penalty {
    /// It is out of use for a backoff, plus the time that the failed attempt took.
    Rest { took: Duration },
    /// Other exits are preferred, but no request waits on its account.
    Demotion,
}

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// So that a site which keeps answering 503 does not get a check's connection with each request.
const CHECK_HOLDS_FOR: Duration = Duration::from_secs(5);

impl Health {
    pub fn disabled(disabled: bool) -> Self {
        Self { disabled, ..Self::default() }
    }

    /// Returns for how long the exit is out of use. Attempts that fail together count as one failure.
    pub fn failed(&mut self, now: Moment, error: &str, penalty: Penalty) -> Option<Duration> {
        if now < self.retry_at {
            return None;
        }
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures)).min(MAX_BACKOFF);
        let rest = match penalty {
            Penalty::Rest { took } => backoff + took,
            Penalty::Demotion => Duration::ZERO,
        };
        self.latest = Evidence::Failed;
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + rest;
        self.checked_at = None;
        self.last_error = Some(error.to_owned());
        Some(rest)
    }

    /// An exit that works keeps its standing, since a broad crawl meets many dead sites.
    pub fn missed(&mut self) {
        if matches!(self.latest, Evidence::None | Evidence::Checked) {
            self.latest = Evidence::Missed;
        }
    }

    pub fn forget_miss(&mut self) {
        if self.latest == Evidence::Missed {
            self.latest = if self.checked_at.is_some() { Evidence::Checked } else { Evidence::None };
        }
    }

    /// The backoff is kept, since an exit can pass every check and fail every request.
    pub fn passed_check(&mut self, now: Moment) {
        self.checked_at = Some(now);
        if self.latest != Evidence::Worked && now >= self.retry_at {
            self.latest = Evidence::Checked;
        }
    }

    /// `true` if the exit had been down.
    pub fn worked(&mut self) -> bool {
        let Self { disabled, checked_at, failures, .. } = *self;
        *self = Self { has_worked: true, latest: Evidence::Worked, checked_at, ..Self::disabled(disabled) };
        failures > 0
    }

    /// Whether it has not failed since a request last got through.
    pub fn is_unblemished(&self) -> bool {
        self.failures == 0
    }

    pub fn was_just_checked(&self, now: Moment) -> bool {
        self.checked_at.is_some_and(|at| now < at + CHECK_HOLDS_FOR)
    }

    pub fn unusable_until(&self, now: Moment) -> Option<Moment> {
        if self.disabled { Some(Moment::NEVER) } else { (now < self.retry_at).then_some(self.retry_at) }
    }

    pub fn standing(&self, now: Moment) -> Standing {
        match self.latest {
            _ if self.disabled => Standing::Off,
            _ if now < self.retry_at => Standing::Resting,
            Evidence::Worked => Standing::Worked,
            Evidence::Checked => Standing::Checked,
            Evidence::None => Standing::Untried,
            Evidence::Missed => Standing::Missed,
            Evidence::Failed if self.has_worked => Standing::Recovering,
            Evidence::Failed => Standing::Dead,
        }
    }

    pub fn condition(&self) -> Condition {
        match self {
            Self { disabled: true, .. } => Condition::Disabled,
            Self { latest: Evidence::Failed, .. } => Condition::Down,
            _ => Condition::Up,
        }
    }

    pub(super) fn is_working(&self) -> bool {
        self.latest == Evidence::Worked && !self.disabled
    }
}

impl Condition {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Penalty = Penalty::Rest { took: Duration::ZERO };

    #[test]
    fn the_backoff_doubles_up_to_a_cap_and_one_success_clears_it() {
        let (mut health, mut now) = (Health::default(), Moment::EPOCH);
        let mut backoffs = Vec::new();
        for _ in 0..40 {
            let backoff = health.failed(now, "refused", AT_ONCE).unwrap();
            assert_eq!(health.failed(now, "refused", AT_ONCE), None, "one wave is one failure");
            now = now + backoff;
            assert_eq!((health.unusable_until(now), health.condition()), (None, Condition::Down));
            backoffs.push(backoff.as_secs());
        }
        assert_eq!((&backoffs[..4], backoffs[39]), (&[1, 2, 4, 8][..], 60));
        assert!(health.worked());
        assert_eq!(health.failed(now, "refused", AT_ONCE), Some(FIRST_BACKOFF));
    }

    #[test]
    fn a_rest_is_longer_than_the_connect_that_failed() {
        let took = Duration::from_secs(10);
        let rest = Health::default().failed(Moment::EPOCH, "timed out", Penalty::Rest { took });
        assert_eq!(rest, Some(Duration::from_secs(11)));
    }

    #[test]
    fn a_miss_lowers_only_an_exit_that_has_carried_no_request() {
        let mut health = Health::default();
        health.missed();
        assert_eq!((health.standing(Moment::EPOCH), health.condition()), (Standing::Missed, Condition::Up));
        health.worked();
        health.missed();
        assert_eq!(health.standing(Moment::EPOCH), Standing::Worked);
    }

    #[test]
    fn a_check_brings_an_exit_back_and_keeps_its_backoff() {
        let mut health = Health::default();
        let now = Moment::EPOCH + health.failed(Moment::EPOCH, "refused", AT_ONCE).unwrap();
        assert_eq!(health.standing(now), Standing::Dead);
        health.passed_check(now);
        assert_eq!((health.standing(now), health.condition()), (Standing::Checked, Condition::Up));
        assert_eq!(health.failed(now, "refused", AT_ONCE), Some(2 * FIRST_BACKOFF));
    }
}
