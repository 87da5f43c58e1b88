//! What a request does after a doubtful reply: test it, wait for another's test, or hand it over.

use std::time::Duration;

use pace::Moment;

use super::controls::Controls;
use super::kinds::Kinds;
use super::record::Standing;
use super::words::SAME;
use crate::hash::hash;
use crate::{Head, KindId, Sender};

/// A reply whose kind has to be tested before the client gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub kind: KindId,
    url: u64,
    folder: u64,
    sender: Sender,
}

/// One request's way from a doubtful reply to the one that its client gets.
///
/// Ask the origin's memory for the next step until it says to deliver, or else abandon it there. The answers reach
/// the memory through their inspections.
#[derive(Debug)]
pub struct Experiment<C> {
    doubt: Doubt,
    began: Moment,
    may_use_controls: bool,
    /// The rest of its own test, last step first. `None` unless it is running one.
    plan: Option<Vec<Step<C>>>,
    has_tested: bool,
    repeats: u8,
    /// Controls sent to a site that was shut.
    checks: u8,
    was_shut: bool,
    has_rechecked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step<C> {
    /// Send this through the same exit, in the role of a control for the doubtful kind.
    Control(C),
    /// Send the request itself again, after a pause that is its own.
    Repeat(Duration),
    /// Another request is testing this kind. Ask again when a test has ended, and at this time.
    Wait(Moment),
    /// Hand the latest reply to the client.
    Deliver,
}

impl Doubt {
    pub(crate) fn new(kind: KindId, head: &Head) -> Self {
        Self { kind, url: head.url, folder: head.folder(), sender: head.sender }
    }
}

impl<C: Clone> Experiment<C> {
    pub fn new(doubt: Doubt, may_use_controls: bool, now: Moment) -> Self {
        Self {
            doubt,
            began: now,
            may_use_controls,
            plan: None,
            has_tested: false,
            repeats: 0,
            checks: 0,
            was_shut: false,
            has_rechecked: false,
        }
    }

    pub(crate) fn next(&mut self, kinds: &mut Kinds, controls: &Controls<C>, may_repeat: bool, now: Moment) -> Step<C> {
        let step = self.choose(kinds, controls, may_repeat, now);
        match step {
            Step::Repeat(_) => self.repeats += 1,
            Step::Deliver => self.end_test(kinds, now),
            Step::Control(_) | Step::Wait(_) => {}
        }
        step
    }

    /// Whether others may be waiting for it.
    pub fn is_testing(&self) -> bool {
        self.plan.is_some()
    }

    fn choose(&mut self, kinds: &mut Kinds, controls: &Controls<C>, may_repeat: bool, now: Moment) -> Step<C> {
        let position = kinds.position;
        let Some(record) = kinds.get_mut(self.doubt.kind) else { return Step::Deliver };
        let is_tested_by_another = record.test.is_some() && self.plan.is_none();
        let failed_control = record.failed_url().and_then(|url| controls.get(self.doubt.sender, url));
        let failed_control = failed_control.filter(|_| self.may_use_controls);
        let may_wait = may_repeat && now < self.began + PATIENCE;
        match record.standing {
            // The scraper has to see it, to log in again.
            Standing::Shut { session: Some(_), .. } => Step::Deliver,
            Standing::Shut { .. } => {
                self.was_shut = true;
                if !may_wait || self.checks >= MAX_CHECKS {
                    return Step::Deliver;
                }
                if is_tested_by_another {
                    return Step::Wait(self.began + PATIENCE);
                }
                let Some(control) = failed_control else { return Step::Deliver };
                record.test.get_or_insert_default();
                self.plan = Some(Vec::new());
                self.checks += 1;
                Step::Control(control)
            }
            Standing::Refusal { proved } => {
                if let Some(control) = failed_control
                    && !proved
                    && self.is_testing()
                    && !std::mem::replace(&mut self.has_rechecked, true)
                {
                    return Step::Control(control);
                }
                self.retry(kinds, may_repeat, now)
            }
            // The site was shut and has reopened, though this kind is not always a refusal.
            Standing::Undecided if self.was_shut => self.retry(kinds, may_repeat, now),
            Standing::Undecided if self.is_testing() => self.next_planned(may_repeat),
            _ if self.has_tested || self.repeats > 0 => Step::Deliver,
            _ if is_tested_by_another && may_wait => Step::Wait(self.began + PATIENCE),
            _ if is_tested_by_another => Step::Deliver,
            standing => {
                let weight = record.telling_weight();
                let mut usable = controls.for_test(self.doubt.sender, self.doubt.folder, weight);
                usable.retain(|_| self.may_use_controls);
                if record.is_due(now, position, !usable.is_empty()) && self.begin_test(kinds, usable, may_repeat, now) {
                    self.next_planned(may_repeat)
                } else if standing == Standing::Chance && may_repeat {
                    Step::Repeat(Duration::ZERO)
                } else {
                    Step::Deliver
                }
            }
        }
    }

    /// Plans the controls and the repeat in random order. In a fixed order the repeat falls in step with a token
    /// bucket's refusals, and the controls never meet one. Returns whether the origin could afford the test.
    fn begin_test(&mut self, kinds: &mut Kinds, usable: Vec<C>, may_repeat: bool, now: Moment) -> bool {
        let position = kinds.position;
        let Some(record) = kinds.get_mut(self.doubt.kind) else { return false };
        let is_dense = record.is_dense(position);
        let is_urgent = is_dense && record.bar == SAME;
        let count = match usable.len() {
            0 => 0,
            _ if is_urgent => DENSE_CONTROLS,
            _ => 1,
        };
        if !kinds.afford(count + u8::from(may_repeat), is_urgent) {
            return false;
        }
        let Some(record) = kinds.get_mut(self.doubt.kind) else { return false };
        let pause = record.begin_test(count, may_repeat, now);
        let mut plan: Vec<_> = usable.iter().cycle().take(count.into()).cloned().map(Step::Control).collect();
        plan.reverse();
        if may_repeat {
            let random = hash(&(self.doubt.url ^ position).to_le_bytes());
            plan.insert(random as usize % (plan.len() + 1), Step::Repeat(pause));
        }
        self.plan = Some(plan);
        true
    }

    fn next_planned(&mut self, may_repeat: bool) -> Step<C> {
        match self.plan.as_mut().and_then(Vec::pop) {
            Some(Step::Repeat(_)) if !may_repeat => self.next_planned(may_repeat),
            step => step.unwrap_or(Step::Deliver),
        }
    }

    /// From here on it is retried like any refused request.
    fn retry(&mut self, kinds: &mut Kinds, may_repeat: bool, now: Moment) -> Step<C> {
        self.end_test(kinds, now);
        if may_repeat && self.repeats < MAX_REPEATS { Step::Repeat(Duration::ZERO) } else { Step::Deliver }
    }

    pub(crate) fn end_test(&mut self, kinds: &mut Kinds, now: Moment) {
        if self.plan.take().is_some() {
            self.has_tested = true;
            kinds.end_test(self.doubt.kind, now);
        }
    }
}

/// With the repeat, they span a whole period of a token bucket that refuses one request in four.
const DENSE_CONTROLS: u8 = 3;
/// One in the test, and one after it.
const MAX_REPEATS: u8 = 2;
/// With the default window, the holds before so many controls add up to 106 s.
const MAX_CHECKS: u8 = 4;
/// How long a request waits for a verdict. It outlasts a closed window of two minutes.
const PATIENCE: Duration = Duration::from_secs(150);
