//! The kinds of refusal that a vendor's mark or a reply's wording can show, and the verdict for each.

use std::time::Duration;

use pace::{Outcome, Signal};

use crate::{Label, RetryAdvice, Verdict};

#[derive(Clone, Copy)]
pub enum Meaning {
    /// A rate limit.
    Slower,
    /// A rate limit that lasts this many seconds unless the reply says otherwise.
    Wait(u64),
    /// A test for browsers, which a retry would fail too.
    Challenge,
    /// A firewall's rule. It may be about one URL, so it is tested like any other 403.
    Denied,
    CreditSpent,
    /// Looks like a refusal, but is an ordinary answer.
    Ordinary,
}

impl Meaning {
    pub fn verdict(self, status: u16, evidence: impl Into<String>) -> Verdict {
        let (outcome, label, retry) = match self {
            Self::Slower | Self::Wait(_) if status < 400 => {
                (Outcome::Pushback(Signal::BlockPage), Label::SoftBlock, RetryAdvice::Yes)
            }
            Self::Slower | Self::Wait(_) => {
                (Outcome::Pushback(Signal::TooManyRequests), Label::Throttled, RetryAdvice::Yes)
            }
            Self::Challenge => (Outcome::Pushback(Signal::Challenge), Label::Challenge, RetryAdvice::No),
            Self::Denied if status == 429 => {
                (Outcome::Pushback(Signal::TooManyRequests), Label::Denied, RetryAdvice::No)
            }
            Self::Denied => (Outcome::Denial(Signal::Forbidden), Label::Denied, RetryAdvice::No),
            Self::CreditSpent => (Outcome::Unrelated(Signal::CreditSpent), Label::Throttled, RetryAdvice::No),
            Self::Ordinary => (Outcome::Clean, Label::Ok, RetryAdvice::No),
        };
        let mut verdict = Verdict::new(outcome, label, retry, evidence);
        if let Self::Wait(seconds) = self {
            verdict.report.retry_after = Some(Duration::from_secs(seconds));
        }
        verdict
    }
}
