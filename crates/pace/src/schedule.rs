//! When the next probe is due.

use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use schema::learned;

use crate::moment::scale;
use crate::rng::Rng;
use crate::tuning::TUNING;
use crate::{ClockOffset, Hours, Moment, Policy};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    last_probe: Option<Moment>,
    /// From 0 to 1. It keeps origins that were measured together from being measured together again.
    jitter: f32,
}

impl Schedule {
    pub fn after_probe(now: Moment, rng: &mut Rng) -> Self {
        Self { last_probe: Some(now), jitter: rng.fraction() as f32 }
    }

    pub fn after(probe: Moment) -> Self {
        Self { last_probe: Some(probe), jitter: 0.0 }
    }

    /// Due at once, within the hours.
    pub fn overdue(self) -> Self {
        Self { last_probe: Some(Moment::EPOCH), ..self }
    }

    /// The first moment from `now` on at which a probe is due. `None` if there has been none.
    pub fn next(&self, now: Moment, policy: &Policy) -> Option<Moment> {
        let share = 1.0 - TUNING.schedule_jitter + TUNING.schedule_jitter * f64::from(self.jitter);
        let due = now.max(self.last_probe? + scale(policy.probe_every, share));
        Some(policy.probe_hours.as_ref().and_then(|hours| within(hours, due, self.jitter.into())).unwrap_or(due))
    }

    pub fn save(&self, clock: ClockOffset) -> learned::Schedule {
        learned::Schedule { last_probe: self.last_probe.map(|at| clock.time(at)), jitter: self.jitter }
    }

    pub fn restore(stored: &learned::Schedule, clock: ClockOffset) -> Self {
        Self { last_probe: stored.last_probe.map(|at| clock.moment(at)), jitter: stored.jitter }
    }
}

/// `due` if it is inside the hours, or else a moment in the first half of the next such hours.
fn within(hours: &Hours, due: Moment, jitter: f64) -> Option<Moment> {
    let local = hours.zone.to_datetime(Timestamp::from_second(due.to_unix().as_secs().try_into().ok()?).ok()?);
    let (time, from, to) = (local.time(), hours.from, hours.to);
    let spans_midnight = to <= from;
    let is_inside = if spans_midnight { from <= time || time < to } else { from <= time && time < to };
    if is_inside {
        return Some(due);
    }
    let day = if time < from { local.date() } else { local.date().checked_add(1.day()).ok()? };
    let opens = hours.zone.to_timestamp(day.to_datetime(from)).ok()?;
    let length = Duration::from_secs(from.duration_until(to).as_secs().rem_euclid(86_400).unsigned_abs());
    Some(due.max(
        Moment::from_unix(opens.as_duration().try_into().ok()?) + scale(length, jitter * TUNING.schedule_hours_share),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hours: f64) -> Moment {
        Moment::from_unix(Duration::from_secs_f64(hours * 3600.0))
    }

    #[test]
    fn a_probe_is_due_in_the_last_tenth_of_its_interval() {
        let policy = Policy { probe_every: Duration::from_secs(100 * 3600), ..Policy::default() };
        let due = |jitter| Schedule { last_probe: Some(hour(1.0)), jitter }.next(hour(2.0), &policy);
        assert_eq!([0.0, 1.0].map(due), [Some(hour(91.0)), Some(hour(101.0))]);
        assert_eq!(Schedule::default().next(hour(2.0), &policy), None);
    }

    #[test]
    fn a_probe_outside_its_hours_waits_for_their_first_half() {
        let [from, to] = [22, 2].map(|hour| jiff::civil::time(hour, 0, 0, 0));
        let hours = Hours { from, to, zone: jiff::tz::TimeZone::UTC };
        assert_eq!(
            [1.0, 3.0, 23.0].map(|due| within(&hours, hour(due), 0.5)),
            [1.0, 23.0, 23.0].map(|due| Some(hour(due)))
        );
    }
}
