//! What every part of an origin writes to: its events, its need to be saved, and its random numbers.

use crate::rng::Rng;
use crate::{Event, EventKind, ExitId, Moment, Rate, Route};

#[derive(Clone, Debug, Default)]
pub(crate) struct Journal {
    pub rng: Rng,
    /// Something worth saving has changed.
    pub dirty: bool,
    events: Vec<Event>,
    /// How many of the events have the origin's totals filled in.
    totalled: u32,
}

impl Journal {
    pub fn new(rng: Rng) -> Self {
        Self { rng, ..Self::default() }
    }

    pub fn record(&mut self, at: Moment, exit: Option<ExitId>, kind: EventKind) {
        // An origin whose first probe has only begun has learned nothing, and is not worth a row on disk.
        if !matches!(kind, EventKind::ProbeStarted { .. } | EventKind::Pushback { .. }) {
            self.dirty = true;
        }
        self.events.push(Event { at, exit, route: None, kind, rate: None, knee: None });
    }

    pub fn record_about(&mut self, at: Moment, route: Route, kind: EventKind) {
        self.about(route, |journal| journal.record(at, None, kind));
    }

    /// Marks the events that `work` records as those of one route.
    pub fn about<T>(&mut self, route: Route, work: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.events.len();
        let result = work(self);
        for event in self.events.iter_mut().skip(known) {
            event.route = Some(route);
        }
        result
    }

    pub fn needs_totals(&self) -> bool {
        (self.totalled as usize) < self.events.len()
    }

    /// Gives the events recorded since the last call the origin's total rate and knee.
    pub fn fill_totals(&mut self, rate: Option<Rate>, knee: Option<Rate>) {
        for event in self.events.iter_mut().skip(self.totalled as usize) {
            event.rate = rate;
            event.knee = knee;
        }
        self.totalled = self.events.len() as u32;
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.totalled = 0;
        std::mem::take(&mut self.events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trigger;
    use crate::fixtures::{at, rate};

    #[test]
    fn the_start_of_a_probe_is_not_worth_saving() {
        let mut journal = Journal::default();
        journal.record(at(0.0), None, EventKind::ProbeStarted { trigger: Trigger::First });
        assert!(!journal.dirty);
        journal.record(at(0.0), None, EventKind::Paused);
        assert!(journal.dirty);
    }

    #[test]
    fn an_event_keeps_the_first_totals_that_it_is_given() {
        let mut journal = Journal::default();
        for total in [1.0, 2.0] {
            journal.record(at(0.0), None, EventKind::Paused);
            journal.fill_totals(Some(rate(total)), None);
        }
        let totals: Vec<_> = journal.take_events().iter().map(|event| event.rate).collect();
        assert_eq!(totals, [Some(rate(1.0)), Some(rate(2.0))]);
    }
}
