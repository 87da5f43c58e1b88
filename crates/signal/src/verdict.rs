//! What one reply means.

use std::time::Duration;

use pace::{Outcome, Report};

use crate::{ControlSlot, Doubt, Sample};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// For the controller. The caller adds the latency.
    pub report: Report,
    pub label: Label,
    pub retry: RetryAdvice,
    /// What gave it away, in plain words. Bounded and printable, with no query string or cookie.
    pub evidence: Option<String>,
    /// A block page's title and first words. Bounded and printable.
    pub excerpt: Option<String>,
    /// Set when the page's size is not known yet: give it to `Memory::saw_size` once the body has ended.
    pub sample: Option<Sample>,
    /// Set if the request may serve as a control: give it to `Memory::keep_control` once the body has ended.
    pub control: Option<ControlSlot>,
    /// Set if an `Experiment` should follow.
    pub doubt: Option<Doubt>,
}

/// The reply's `Curtsy-Outcome`, if it is the one handed to the client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Label {
    #[default]
    Ok,
    Throttled,
    SoftBlock,
    Suspect,
    Challenge,
    Denied,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetryAdvice {
    #[default]
    No,
    /// If the method, the retries left and the time allow.
    Yes,
    /// The same, after a delay that is this request's alone.
    After(Duration),
}

impl Verdict {
    pub(crate) fn new(outcome: Outcome, label: Label, retry: RetryAdvice, evidence: impl Into<String>) -> Self {
        let report = Report { outcome, ..Report::default() };
        Self { report, label, retry, evidence: Some(evidence.into()), ..Self::default() }
    }

    pub(crate) fn block_page(evidence: impl Into<String>) -> Self {
        Self::new(Outcome::Pushback(pace::Signal::BlockPage), Label::SoftBlock, RetryAdvice::Yes, evidence)
    }
}
