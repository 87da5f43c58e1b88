//! When the next probe is due.

use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use schema::learned;

use crate::ClockOffset;
use crate::moment::scale;
use crate::rng::Rng;
use crate::{Hours, Moment, Policy};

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

    /// Due at once, within the hours.
    pub fn overdue(self) -> Self {
        Self { last_probe: Some(Moment::EPOCH), ..self }
    }

    /// The first moment from `now` on at which a probe is due. `None` if there has been none.
    pub fn next(&self, now: Moment, policy: &Policy) -> Option<Moment> {
        let due = now.max(self.last_probe? + scale(policy.probe_every, 0.9 + 0.1 * f64::from(self.jitter)));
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
    if if from < to { from <= time && time < to } else { from <= time || time < to } {
        return Some(due);
    }
    let day = if time < from { local.date() } else { local.date().checked_add(1.day()).ok()? };
    let opens = hours.zone.to_timestamp(day.to_datetime(from)).ok()?;
    let length = Duration::from_secs(from.duration_until(to).as_secs().rem_euclid(86_400).unsigned_abs());
    Some(due.max(Moment::from_unix(opens.as_duration().try_into().ok()?) + scale(length, jitter / 2.0)))
}
