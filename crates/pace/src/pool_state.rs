//! How an origin takes more exits into use, and finds out whether the site counts them together.

use std::time::Duration;

use schema::working;

use crate::ClockOffset;
use crate::knee::Knee;
use crate::saturated_run::SaturatedRun;
use crate::{ExitId, Moment, Rate};

#[derive(Clone, Debug, Default)]
pub(crate) struct PoolState {
    /// What an exit without a knee of its own goes by.
    pub knee: Option<Knee>,
    pub ramp: Ramp,
    pub suspicion: SharedLimitDetector,
    pub trial: Option<SoloTrial>,
    /// An exit other than the lead that is being probed on request.
    pub prober: Option<ExitId>,
    /// An exit that checks the lead's knee, in case the site treats the lead worse than the rest.
    pub examiner: Option<ExitId>,
}

/// Doubles the number of exits in use, each time that they have been busy for a stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ramp {
    width: u32,
    since: Moment,
    accepted: u32,
    /// A request has had to wait for the pace in this stage.
    wanted: bool,
}

/// The evidence that the site has one limit for all exits.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedLimitDetector {
    /// The exits lately refused under their own knees, oldest first.
    refused: Vec<(ExitId, Moment)>,
    /// A CUSUM of those exits against clean answers.
    sum: f32,
    failures_in_a_row: u32,
}

/// One exit runs alone. If it is refused only in company, the limit is shared.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SoloTrial {
    pub exit: ExitId,
    progress: SaturatedRun,
}

impl PoolState {
    pub fn may_try_alone(&self, open: usize) -> bool {
        open <= FEW && self.knee.is_some() && self.trial.is_none()
    }

    pub fn wants_examiner(&self, now: Moment, window: Duration) -> bool {
        let settled = |knee: Knee| !knee.is_lower_bound() && knee.measured_at + window.saturating_mul(SETTLING) < now;
        self.examiner.is_none() && self.knee.is_some_and(settled)
    }

    /// The knee is stored apart, with what was learned.
    pub fn save(&self, clock: ClockOffset) -> working::Pool {
        let (Ramp { width, since, accepted, wanted }, suspicion) = (self.ramp, &self.suspicion);
        working::Pool {
            ramp: working::Ramp { width, since: clock.time(since), accepted, wanted },
            suspicion: working::Suspicion {
                refused: suspicion.refused.iter().map(|&(exit, at)| (exit.0, clock.time(at))).collect(),
                sum: suspicion.sum,
                failures_in_a_row: suspicion.failures_in_a_row,
            },
            trial: self.trial.map(|trial| working::Trial { exit: trial.exit.0, progress: trial.progress.answers() }),
            prober: self.prober.map(|exit| exit.0),
            examiner: self.examiner.map(|exit| exit.0),
        }
    }

    pub fn restore(stored: &working::Pool, knee: Option<Knee>, clock: ClockOffset) -> Self {
        let (working::Ramp { width, since, accepted, wanted }, suspicion) = (stored.ramp, &stored.suspicion);
        Self {
            knee,
            ramp: Ramp { width: width.max(Ramp::default().width), since: clock.moment(since), accepted, wanted },
            suspicion: SharedLimitDetector {
                refused: suspicion.refused.iter().map(|&(exit, at)| (ExitId(exit), clock.moment(at))).collect(),
                sum: suspicion.sum,
                failures_in_a_row: suspicion.failures_in_a_row,
            },
            trial: stored
                .trial
                .map(|trial| SoloTrial { exit: ExitId(trial.exit), progress: SaturatedRun::of(trial.progress) }),
            prober: stored.prober.map(ExitId),
            examiner: stored.examiner.map(ExitId),
        }
    }
}

impl SoloTrial {
    pub fn new(exit: ExitId) -> Self {
        Self { exit, progress: SaturatedRun::default() }
    }

    /// Counts a clean answer, and returns whether the exit has now done well by itself.
    pub fn passes(&mut self, unused_slots: u32, rate: Rate, window: Duration) -> bool {
        self.progress.advance(unused_slots, SaturatedRun::length(rate, window.saturating_mul(3), STAGE_ANSWERS))
    }
}

impl Ramp {
    pub fn new(now: Moment) -> Self {
        Self { since: now, ..Self::default() }
    }

    pub fn width(&self) -> usize {
        self.width as usize
    }

    pub fn want_more(&mut self) {
        self.wanted = true;
    }

    /// Counts a clean answer, and returns whether the pool widened. `each` is the rate of one exit.
    pub fn accept(&mut self, now: Moment, each: Rate, window: Duration) -> bool {
        self.accepted = self.accepted.saturating_add(1);
        let took = now.since(self.since);
        // The first few exits are the ones that meet a shared limit, and only just.
        let windows = if self.width() <= FEW { 2 } else { 1 };
        if took < window.saturating_mul(windows).max(each.interval().saturating_mul(STAGE_ANSWERS)) {
            return false;
        }
        let capacity = each.get() * f64::from(self.width) * took.as_secs_f64();
        let widen = self.wanted && f64::from(self.accepted) >= BUSY * capacity;
        *self = Self { width: self.width.saturating_mul(1 + u32::from(widen)), ..Self::new(now) };
        widen
    }

    /// Keeps the total of up to `exits` from jumping when the knee of each goes from `before` to `after`.
    pub fn narrow(&mut self, now: Moment, exits: usize, before: Rate, after: Rate) {
        if after > before {
            let width = self.width().min(exits) as f64 * before.get() / after.get();
            *self = Self { width: (width as u32).max(2), ..Self::new(now) };
        }
    }

    /// Starts the stage again.
    pub fn restart(&mut self, now: Moment) {
        *self = Self { width: self.width, ..Self::new(now) };
    }
}

impl Default for Ramp {
    fn default() -> Self {
        Self { width: 2, since: Moment::EPOCH, accepted: 0, wanted: false }
    }
}

impl SharedLimitDetector {
    pub fn clean(&mut self) {
        self.sum = (self.sum - DRAIN).max(0.0);
        self.failures_in_a_row = 0;
    }

    /// Counts a refusal, and returns whether the limit is shared by the `open` exits.
    pub fn refuse(&mut self, now: Moment, exit: ExitId, open: usize, window: Duration) -> bool {
        let memory = window.saturating_mul(10);
        let known = self.refused.iter().any(|&(known, at)| known == exit && now.since(at) <= memory);
        self.refused.retain(|&(known, at)| known != exit && now.since(at) <= memory);
        self.refused.push((exit, now));
        self.sum += f32::from(!known);
        self.sum >= TRIP || self.refused.len() > (open / 2).max(1)
    }

    /// Counts a failure, and returns whether the whole site seems to be down.
    pub fn fail(&mut self) -> bool {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.failures_in_a_row >= OUTAGE_RUN
    }
}

/// Up to this many exits, the total is still near the lead's knee, and stopping the others for a trial costs little.
pub(crate) const FEW: usize = 4;
/// Windows between the lead's knee and its check: time for the pool to widen and show a shared limit.
const SETTLING: u32 = 45;
const STAGE_ANSWERS: u32 = 20;
/// Under a half, so that one bad exit of two does not stop the pool from growing.
const BUSY: f64 = 0.4;
/// A tenth of a pool can be weak or banned, and be refused all at once.
const DRAIN: f32 = 0.25;
const TRIP: f32 = 8.0;
const OUTAGE_RUN: u32 = 12;
