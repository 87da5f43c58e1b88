//! The textbook method: given rates, a fixed number of requests at each, and the last clean one is the knee.

use std::time::Duration;

use schema::working;

use super::curve::Refusal;
use super::{Next, StagePlan};
use crate::knee::{Basis, Knee};
use crate::{Moment, Rate};

#[derive(Clone, Debug)]
pub(super) struct Textbook {
    /// Slowest first.
    untried: Vec<Rate>,
    clean: Vec<Rate>,
    top: Rate,
}

impl Textbook {
    pub fn start(rates: &[Rate], requests: u32, top: Rate) -> Option<(Self, StagePlan)> {
        let mut textbook = Self { untried: rates.to_vec(), clean: Vec::new(), top };
        textbook.untried.sort_by(|a, b| a.get().total_cmp(&b.get()));
        let step = textbook.next(requests.max(1))?;
        Some((textbook, step))
    }

    pub fn pass(&mut self, step: StagePlan, took: Duration, now: Moment) -> Next {
        // Slow answers can keep a stage from reaching its rate. Only what was reached has been shown.
        let reached = Rate::of(step.length.into(), took);
        self.clean.push(if reached < step.rate.times(0.7) { reached } else { step.rate });
        self.next(step.length).map_or_else(|| Next::Finish(self.knee(Basis::Stopped, now)), Next::Stage)
    }

    pub fn fail(&mut self, trip: Refusal, now: Moment) -> Next {
        // A refusal can arrive after its own stage has passed.
        self.clean.retain(|&rate| rate < trip.rate);
        Next::Finish(self.knee(Basis::Pushback, now))
    }

    pub fn knee(&self, basis: Basis, now: Moment) -> Option<Knee> {
        let rate = self.clean.iter().copied().reduce(Rate::max)?;
        Some(Knee { rate, basis, measured_at: now, allowance: 0 })
    }

    pub fn untried(&self) -> &[Rate] {
        &self.untried
    }

    pub fn save(&self) -> working::Method {
        let save = |rates: &[Rate]| rates.iter().map(|rate| rate.get()).collect();
        working::Method::Textbook { untried: save(&self.untried), clean: save(&self.clean), top: self.top.get() }
    }

    pub fn restore(untried: &[f64], clean: &[f64], top: f64) -> Self {
        let restore = |rates: &[f64]| rates.iter().map(|&rate| rate.into()).collect();
        Self { untried: restore(untried), clean: restore(clean), top: top.into() }
    }

    fn next(&mut self, length: u32) -> Option<StagePlan> {
        (*self.untried.first()? <= self.top).then(|| StagePlan { rate: self.untried.remove(0), length })
    }
}
