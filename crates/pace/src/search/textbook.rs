//! The textbook method: given rates, a fixed number of requests at each, and the last clean one is the knee.

use schema::working;

use super::curve::Refusal;
use super::stage_plan::{CurrentStage, Next, StagePlan};
use crate::knee::{Basis, Knee};
use crate::tuning::TUNING;
use crate::{Moment, Rate};

#[derive(Clone, Debug)]
pub(crate) struct Textbook {
    /// Slowest first.
    untried: Vec<Rate>,
    clean: Vec<Rate>,
    max_rate: Rate,
}

impl Textbook {
    pub fn start(rates: &[Rate], requests: u32, max_rate: Rate) -> Option<(Self, StagePlan)> {
        let mut textbook = Self { untried: rates.to_vec(), clean: Vec::new(), max_rate };
        textbook.untried.sort_by(|a, b| a.get().total_cmp(&b.get()));
        let first = textbook.next_stage(requests.max(1))?;
        Some((textbook, first))
    }

    pub(super) fn on_stage_passed(&mut self, stage: &CurrentStage, now: Moment) -> Next {
        let StagePlan { rate, length } = stage.plan;
        // Slow answers can keep a stage from reaching its rate. Only what was reached has been shown.
        let reached = Rate::of(length.into(), now.since(stage.since));
        self.clean.push(if reached < rate.times(TUNING.textbook_reached_share) { reached } else { rate });
        match self.next_stage(length) {
            Some(plan) => Next::Stage(plan),
            None => Next::Finish(self.knee(Basis::Stopped, now)),
        }
    }

    pub(super) fn on_refusal(&mut self, refusal: Refusal, now: Moment) -> Next {
        // A refusal can arrive after its own stage has passed.
        self.clean.retain(|&rate| rate < refusal.rate);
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
        working::Method::Textbook { untried: save(&self.untried), clean: save(&self.clean), top: self.max_rate.get() }
    }

    pub fn restore(untried: &[f64], clean: &[f64], max_rate: f64) -> Self {
        let restore = |rates: &[f64]| rates.iter().map(|&rate| rate.into()).collect();
        Self { untried: restore(untried), clean: restore(clean), max_rate: max_rate.into() }
    }

    fn next_stage(&mut self, length: u32) -> Option<StagePlan> {
        if *self.untried.first()? > self.max_rate {
            return None;
        }
        Some(StagePlan { rate: self.untried.remove(0), length })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate};

    #[test]
    fn stages_run_slowest_first_and_stop_at_max_rate() {
        let (mut textbook, first) = Textbook::start(&[9.0, 1.0, 2.0].map(rate), 10, rate(5.0)).unwrap();
        assert_eq!(first.rate, rate(1.0));
        assert_eq!(textbook.next_stage(10).map(|plan| plan.rate), Some(rate(2.0)));
        assert!(textbook.next_stage(10).is_none() && textbook.untried() == [rate(9.0)]);
    }

    #[test]
    fn a_late_refusal_takes_back_the_stage_that_it_belongs_to() {
        let (mut textbook, first) = Textbook::start(&[1.0, 2.0].map(rate), 10, rate(5.0)).unwrap();
        textbook.on_stage_passed(&CurrentStage::new(first, at(0.0)), at(10.0));
        let late = Refusal { sent: at(9.0), rate: rate(1.0), opens_at: None };
        assert!(matches!(textbook.on_refusal(late, at(11.0)), Next::Finish(None)));
    }
}
