//! What is remembered about one origin's replies.

mod comparison;
mod countdown;
mod expectations;
mod sizes;

use std::time::Duration;

use pace::{Moment, NotTaken};
use schema::{export, pages};

use crate::experiment::{ControlSlot, Controls, Experiment, ImportedVerdict, Kinds, Observation, Step};
use crate::{Head, KindId, Sample, Sender, Verdict};
use comparison::Comparison;
use countdown::Countdown;
use expectations::Expectations;
use sizes::Sizes;

/// One pointer until the origin has answered, and a few KiB at most after that. `C` is the caller's copy of a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Memory<C> {
    learned: Option<Box<Learned<C>>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Learned<C> {
    comparison: Comparison,
    controls: Controls<C>,
    expectations: Expectations,
    countdown: Option<Box<Countdown>>,
}

/// Reporting and storing.
impl<C: Clone> Memory<C> {
    /// Sentences for `explain`.
    pub fn notes(&self, now: Moment) -> Vec<String> {
        let Some(Learned { comparison, expectations, .. }) = self.learned.as_deref() else { return Vec::new() };
        comparison.sizes.note().into_iter().chain(comparison.kinds.notes(now)).chain(expectations.notes()).collect()
    }

    /// How many kinds of reply were found to be refusals.
    pub fn learned_refusals(&self) -> usize {
        self.kinds().map_or(0, Kinds::refusals)
    }

    /// A likely mistake in the configuration. Each is given once.
    pub fn take_warning(&mut self) -> Option<String> {
        self.learned.as_mut()?.expectations.take_warning()
    }

    /// Whether something worth saving was learned since the last call.
    pub fn take_dirty(&mut self) -> bool {
        self.learned.as_mut().is_some_and(|learned| {
            std::mem::take(&mut learned.comparison.kinds.dirty) | std::mem::take(&mut learned.expectations.dirty)
        })
    }

    pub fn save(&self) -> Option<pages::Pages> {
        let Learned { comparison, expectations, .. } = self.learned.as_deref()?;
        let (sizes, lookalikes) = (comparison.sizes.save(), comparison.kinds.save());
        Some(pages::Pages { sizes, lookalikes, expectations: expectations.save() })
            .filter(|pages| *pages != pages::Pages::default())
    }

    pub fn export(&self) -> Vec<export::Verdict> {
        self.kinds().map(Kinds::export).unwrap_or_default()
    }

    pub fn import(&mut self, verdict: &ImportedVerdict, now: Moment) -> Result<(), NotTaken> {
        self.learned().comparison.kinds.import(verdict, now)
    }

    pub fn restore(stored: Option<pages::Pages>) -> Self {
        let mut memory = Self::default();
        if let Some(stored) = stored {
            let learned = memory.learned();
            learned.comparison.sizes = Sizes::restore(stored.sizes);
            learned.comparison.kinds = Kinds::restore(stored.lookalikes);
            learned.expectations = Expectations::restore(stored.expectations);
        }
        memory
    }
}

/// Controls and experiments.
impl<C: Clone> Memory<C> {
    /// Takes up the offer in a verdict, for a request that does no harm if it is sent again. Returns whether it is the
    /// origin's first control.
    pub fn keep_control(&mut self, slot: ControlSlot, wire_bytes: u64, request: C) -> bool {
        let controls = &mut self.learned().controls;
        let had_none = controls.is_empty();
        controls.keep(slot, wire_bytes, request);
        had_none && !controls.is_empty()
    }

    pub fn drop_controls(&mut self) {
        if let Some(learned) = &mut self.learned {
            learned.controls = Controls::default();
        }
    }

    /// A request with which to find out whether the site has reopened for this path.
    pub fn health_check(&self, sender: Sender, path_and_query: &str) -> Option<C> {
        self.learned.as_ref()?.controls.for_test(sender, Head::folder_of(path_and_query), None).into_iter().next()
    }

    /// `may_repeat` says that the request can be sent again, and that its latest reply is still of the doubtful kind.
    pub fn next_step(&mut self, experiment: &mut Experiment<C>, may_repeat: bool, now: Moment) -> Step<C> {
        let Learned { comparison, controls, .. } = self.learned();
        experiment.next(&mut comparison.kinds, controls, may_repeat, now)
    }

    /// For an experiment that is given up before its last step.
    pub fn abandon(&mut self, experiment: &mut Experiment<C>, now: Moment) {
        experiment.end_test(&mut self.learned().comparison.kinds, now);
    }

    pub fn is_testing(&self, kind: KindId) -> bool {
        self.kinds().is_some_and(|kinds| kinds.is_testing(kind))
    }

    /// Whether a control has got this kind too, or it has been found to be a refusal.
    pub fn may_be_refusal(&self, kind: KindId) -> bool {
        self.kinds().is_some_and(|kinds| kinds.may_be_refusal(kind))
    }

    /// Whether a request may be part of a login, while the end of a session could explain the site's replies.
    pub fn may_renew_session(&self, host: &str, path: &str, cookies: u64, is_write: bool) -> bool {
        self.kinds().is_some_and(|kinds| kinds.may_renew_session(host, path, cookies, is_write))
    }

    fn kinds(&self) -> Option<&Kinds> {
        Some(&self.learned.as_ref()?.comparison.kinds)
    }
}

/// Inspections.
impl<C: Clone> Memory<C> {
    /// Takes the size of a reply that was still arriving at its verdict.
    pub fn saw_size(&mut self, sample: Sample, wire_bytes: u64) {
        self.learned().comparison.saw_size(sample, wire_bytes);
    }

    /// The greatest weight at which a body is worth reading, to compare it with others.
    pub(crate) fn read_up_to(&mut self, head: &Head, weight: Option<u64>, is_page: bool) -> u64 {
        self.learned().comparison.read_up_to(head, weight, is_page)
    }

    pub(crate) fn is_small(&mut self, weight: u64, text_bytes: usize) -> bool {
        self.learned().comparison.sizes.is_small(weight, text_bytes)
    }

    pub(crate) fn compare(&mut self, reply: &Observation, verdict: &mut Verdict) {
        let Learned { comparison, controls, .. } = self.learned();
        comparison.judge(reply, controls, verdict);
    }

    /// Takes the `Retry-After` of a 200, and says whether this origin's have proved to be a countdown.
    pub(crate) fn is_countdown(&mut self, wait: Duration, now: Moment) -> bool {
        self.learned().countdown.get_or_insert_default().observe(wait, now)
    }

    /// Notes whether a page had the sentinel or the selector.
    pub(crate) fn expected(&mut self, key: &str, text: &str, is_there: bool) {
        self.learned().expectations.record(key, text, is_there);
    }

    fn learned(&mut self) -> &mut Learned<C> {
        self.learned.get_or_insert_with(|| {
            let (comparison, controls, expectations, countdown) = Default::default();
            Box::new(Learned { comparison, controls, expectations, countdown })
        })
    }
}

impl<C> Default for Memory<C> {
    fn default() -> Self {
        Self { learned: None }
    }
}
