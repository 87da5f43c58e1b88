//! Judges a reply that nothing else has settled by the origin's other replies.

use pace::{Outcome, Signal};

use super::sizes::Sizes;
use crate::experiment::{Class, Controls, Doubt, Finding, Kinds, Observation, Recent};
use crate::limits::MAX_COMPARED_BYTES;
use crate::outline::Media;
use crate::sample::kib;
use crate::{Head, Label, RetryAdvice, Role, Sample, Verdict};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    pub sizes: Sizes,
    pub kinds: Kinds,
    recent: Recent,
}

impl Comparison {
    /// The greatest weight at which this reply's body is worth reading. Its own `weight` is `None` if not stated.
    pub fn read_up_to(&mut self, head: &Head, weight: Option<u64>, is_page: bool) -> u64 {
        if matches!(head.role, Role::Control(_) | Role::Repeat(_)) {
            return MAX_COMPARED_BYTES;
        }
        let (is_worth_it, if_affordable) = match weight {
            _ if !head.status.is_success() => (0, Some(weight.unwrap_or(0).min(MAX_ERROR_BYTES))),
            Some(weight) => {
                let is_wanted = is_page && weight < self.sizes.small_under() || self.kinds.watches(weight);
                let is_suspected =
                    self.recent.has_near(head.url, weight) || self.kinds.real_up_to(Some(weight)).is_some();
                (if is_wanted { weight.max(1) } else { 0 }, (is_suspected && !is_wanted).then_some(weight.max(1)))
            }
            None => {
                let small = if is_page { self.sizes.small_under() } else { 0 };
                (small.max(self.kinds.watched_up_to()), self.recent.shared_up_to().max(self.kinds.real_up_to(None)))
            }
        };
        match if_affordable.filter(|&weight| weight <= MAX_COMPARED_BYTES && self.recent.may_read(weight, head.now)) {
            Some(_) if !head.status.is_success() => MAX_ERROR_BYTES,
            affordable => is_worth_it.max(affordable.unwrap_or(0)),
        }
    }

    /// Takes the size of a good reply that was still arriving at its verdict.
    pub fn saw_size(&mut self, sample: Sample, wire_bytes: u64) {
        let weight = sample.weigh(wire_bytes);
        // A small page that was too slow to be read may have been a block page.
        if !sample.is_page || weight >= self.sizes.small_under() {
            self.kinds.count_unread(weight);
            self.count_good(sample, weight);
        }
    }

    /// Amends the `verdict` that the reply's status gave.
    pub fn judge<C: Clone>(&mut self, reply: &Observation, controls: &mut Controls<C>, verdict: &mut Verdict) {
        let (head, sample) = (reply.head, reply.sample);
        let finding = self.kinds.judge(reply, &self.recent, controls);
        if matches!(verdict.report.outcome, Outcome::Denial(_)) && self.can_tell_denials_apart(reply, controls) {
            verdict.report.outcome = Outcome::Doubtful;
        }
        if verdict.label == Label::Ok && reply.is_small && !self.sizes.is_tentative() && finding.class != Class::Real {
            let weight = kib(reply.weight.unwrap_or(0));
            verdict.label = Label::Suspect;
            verdict.evidence = Some(format!("a page of {weight} where {} is usual", self.sizes.usual()));
        }
        apply(finding, head, verdict);
        verdict.report.provisional = self.kinds.is_undecided();
        if finding.class != Class::Ordinary || !head.status.is_success() {
            return;
        }
        match reply.weight {
            Some(weight) if reply.is_small => self.sizes.add(weight),
            Some(weight) => self.count_good(sample, weight),
            None => verdict.sample = Some(sample),
        }
        if head.status == 200 && !reply.is_small && reply.is_storable {
            verdict.control = controls.offer(head, sample, reply.is_cached || reply.media == Media::Other);
        }
    }

    fn count_good(&mut self, sample: Sample, weight: u64) {
        self.recent.add(sample.url, sample.folder, weight);
        if sample.is_page {
            self.sizes.add(weight);
        }
    }

    /// Without a control, only a run of denials can show a ban, and only where the site has been answering well.
    fn can_tell_denials_apart<C: Clone>(&self, reply: &Observation, controls: &Controls<C>) -> bool {
        let has_answered = |folder| self.recent.count(folder, None) > 0;
        controls.has_any_from(reply.head.sender) || has_answered(None) && !has_answered(Some(reply.sample.folder))
    }
}

fn apply(finding: Finding, head: &Head, verdict: &mut Verdict) {
    let status = head.status.as_u16();
    // A firewall's own page keeps its name, and is never retried.
    let is_named = verdict.label == Label::Denied;
    match finding.class {
        Class::Ordinary | Class::Real => {}
        Class::Doubtful { is_marked } => {
            if verdict.report.outcome == Outcome::Clean {
                verdict.report.outcome = Outcome::Doubtful;
            }
            if is_marked && status < 400 && !is_named {
                verdict.label = Label::Suspect;
                verdict.evidence.get_or_insert_with(|| "several URLs have had this same reply".to_owned());
            }
        }
        Class::Shut => {
            verdict.report.outcome = Outcome::Pushback(signal_of(status));
            if !is_named {
                verdict.label = Label::Suspect;
                verdict.evidence = Some(format!("status {status}, even for a request that had been answered well"));
            }
        }
        Class::Refusal { proved } => {
            verdict.report.outcome = Outcome::Pushback(signal_of(status));
            if !is_named {
                verdict.retry = RetryAdvice::Yes;
                verdict.evidence = Some(format!("status {status}, like a reply that a test showed to be a refusal"));
                verdict.label = match status {
                    400.. => Label::Throttled,
                    _ if proved => Label::SoftBlock,
                    _ => Label::Suspect,
                };
            }
        }
    }
    // The refusals that led to the test were reported as doubtful, so this reply has to bring the cut.
    if let Some(status) = finding.convicts {
        verdict.report.outcome = Outcome::Pushback(signal_of(status));
        verdict.evidence = Some(format!("a test showed a reply with status {status} to be a refusal"));
    }
    verdict.report.retracts = finding.retracts.map(|since| head.now.since(since));
    verdict.doubt = finding.doubt.map(|kind| Doubt::new(kind, head));
}

fn signal_of(status: u16) -> Signal {
    match status {
        403 => Signal::Forbidden,
        500..=599 => Signal::ServerError,
        _ => Signal::BlockPage,
    }
}

/// Of a larger error only the status is compared.
const MAX_ERROR_BYTES: u64 = 128 << 10;
