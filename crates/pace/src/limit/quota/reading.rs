//! The count in one reply, and how it stands to the count in an earlier one.

use std::time::Duration;

use super::routes::Endpoint;
use crate::tuning::TUNING;
use crate::{ExitId, Moment, Outcome, Rate, Report, Ticket};

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub endpoint: Endpoint,
    pub credential: u64,
    pub exit: ExitId,
    /// Of the largest window, which is the least likely to reset between two replies.
    pub remaining: Option<u64>,
    reset: Option<Duration>,
    /// As first stated for this window, so that a reset which creeps is seen to move.
    resets_at: Moment,
    pub is_refusal: bool,
    pub sent: Moment,
    pub heard: Moment,
    /// Other requests in flight when it was heard.
    pub in_flight: u32,
    /// Its number among the origin's readings. It wraps.
    number: u32,
}

/// What became of a count between two readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trend {
    /// By no more than the origin's requests explain.
    Fell(u64),
    /// By more than that.
    Plunged(u64),
    /// And nothing can have come back meanwhile.
    Unchanged,
    /// Refused, with nothing left until the same reset.
    StillSpent,
    /// One count cannot have given both readings.
    Apart,
    OtherLimit,
    Unclear,
}

/// How a count gets its requests back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Refill {
    #[default]
    AtReset,
    /// As a token bucket or a moving window does.
    Gradual,
}

impl Reading {
    pub fn new(now: Moment, ticket: &Ticket, report: &Report, in_flight: u32, number: u32) -> Self {
        let counted = report.quotas.iter().filter(|quota| quota.remaining.is_some());
        let largest = counted.max_by_key(|quota| quota.limit.or(quota.remaining));
        let reset = largest.and_then(|quota| quota.reset);
        Self {
            endpoint: Endpoint::of(&ticket.request),
            credential: ticket.request.credential,
            exit: ticket.exit,
            remaining: largest.and_then(|quota| quota.remaining),
            reset,
            resets_at: now + reset.unwrap_or_default(),
            is_refusal: matches!(report.outcome, Outcome::Pushback(_)),
            sent: ticket.sent,
            heard: now,
            in_flight,
            number,
        }
    }

    /// Whether the site may have handled the two requests in either order.
    pub fn overlaps(&self, earlier: &Self) -> bool {
        self.sent < earlier.heard
    }

    /// The most requests that the site may have counted between the two, in either order.
    pub fn requests_since(&self, earlier: &Self) -> u64 {
        u64::from(self.number.wrapping_sub(earlier.number)) + u64::from(self.in_flight)
    }

    /// `limit` and `rate` are those of the largest window.
    pub fn trend_since(&self, earlier: &Self, limit: u64, rate: Rate, refill: Refill) -> Trend {
        let (Some(before), Some(after)) = (earlier.remaining, self.remaining) else { return Trend::Unclear };
        let has_same_reset = self.has_reset_of(earlier);
        if before == 0 && after == 0 && has_same_reset && self.is_refusal {
            return Trend::StillSpent;
        }
        if earlier.may_reset_by(self.heard) || self.may_reset_by(self.heard) {
            return Trend::Unclear;
        }
        // Some sites state the window's length as its reset.
        if !has_same_reset && self.reset != earlier.reset && refill == Refill::AtReset {
            return if before.checked_sub(after) == Some(1) { Trend::Unclear } else { Trend::Apart };
        }
        let between = self.requests_since(earlier);
        if after < before {
            let fall = before - after;
            return if fall <= between { Trend::Fell(fall) } else { Trend::Plunged(fall) };
        }
        let is_fixed_window = self.reset.is_some() && has_same_reset && refill == Refill::AtReset;
        let earned = rate.get() * self.heard.since(earlier.sent).as_secs_f64();
        let may_have_refilled = !is_fixed_window && earned >= 0.5;
        if after == before {
            return if may_have_refilled { Trend::Unclear } else { Trend::Unchanged };
        }
        let mut explained = if self.overlaps(earlier) { between as f64 } else { 0.0 };
        if may_have_refilled || refill == Refill::Gradual {
            explained += 1.0 + 2.0 * earned + limit as f64 * TUNING.quota_refill_noise;
        }
        if (after - before) as f64 > explained { Trend::Apart } else { Trend::Unclear }
    }

    /// This reading, to be kept in the place of `earlier`.
    pub fn following(self, earlier: &Self) -> Self {
        let is_same_window = earlier.reset.is_some() && self.has_reset_of(earlier);
        if is_same_window { Self { resets_at: earlier.resets_at, ..self } } else { self }
    }

    fn has_reset_of(&self, earlier: &Self) -> bool {
        let gap = self.resets_at.since(earlier.resets_at).max(earlier.resets_at.since(self.resets_at));
        let latency = self.heard.since(self.sent).max(earlier.heard.since(earlier.sent));
        self.reset.is_none() || earlier.reset.is_none() || gap <= TUNING.quota_reset_rounding.saturating_add(latency)
    }

    fn may_reset_by(&self, moment: Moment) -> bool {
        self.reset.is_some_and(|reset| self.sent + reset <= moment + TUNING.quota_reset_rounding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};
    use crate::{Quota, RequestInfo};

    fn reading(number: u32, sent: f64, remaining: u64, resets_at: f64) -> Reading {
        let heard = sent + 0.1;
        let quota = Quota { remaining: Some(remaining), reset: Some(secs(resets_at - heard)), ..Quota::default() };
        let report = Report { quotas: vec![quota], ..Report::default() };
        Reading::new(at(heard), &Ticket::new(at(sent), ExitId(0), RequestInfo::default()), &report, 0, number)
    }

    #[test]
    fn two_readings_are_apart_only_if_no_reset_or_overtaking_explains_them() {
        for (sent, remaining, resets_at, trend) in [
            (1.0, 49, 60.0, Trend::Fell(1)),
            (1.0, 40, 61.0, Trend::Plunged(10)),
            (1.0, 50, 60.0, Trend::Unchanged),
            (1.0, 51, 60.0, Trend::Apart),
            (1.0, 40, 90.0, Trend::Apart),
            (0.05, 51, 60.0, Trend::Unclear),
            (59.0, 99, 120.0, Trend::Unclear),
        ] {
            let (earlier, later) = (reading(1, 0.0, 50, 60.0), reading(2, sent, remaining, resets_at));
            assert_eq!(later.trend_since(&earlier, 100, rate(1.7), Refill::AtReset), trend);
        }
    }
}
