//! What a status means when no vendor and no rule of the user's has claimed the reply.

use std::time::Duration;

use http::Method;
use pace::{Outcome, Signal};

use crate::{Head, Label, RetryAdvice, Verdict};

/// What else the reply said.
pub struct Hints {
    /// It named a wait. On a 429 or a 503, even one that is not usable counts.
    pub has_retry_after: bool,
    pub wait: Option<Duration>,
    pub is_quota_spent: bool,
}

pub fn judge(status: u16, hints: &Hints) -> Verdict {
    let throttled = |signal, more: &str| {
        Verdict::new(Outcome::Pushback(signal), Label::Throttled, RetryAdvice::Yes, format!("status {status}{more}"))
    };
    let failed =
        |label, retry| Verdict::new(Outcome::Failure(Signal::ServerError), label, retry, format!("status {status}"));
    match status {
        403 | 429 if hints.is_quota_spent => throttled(Signal::QuotaSpent, " with no quota remaining"),
        418 | 420 | 429 | 430 | 509 | 529 => throttled(Signal::TooManyRequests, ""),
        400..=499 | 503 if hints.has_retry_after => throttled(Signal::RetryAfter, " with a Retry-After"),
        403 => Verdict::new(Outcome::Denial(Signal::Forbidden), Label::Ok, RetryAdvice::No, "status 403"),
        503 => failed(Label::Throttled, RetryAdvice::Yes),
        500 if hints.wait.is_none() => Verdict::default(),
        // Cloudflare puts a Retry-After on these by itself, so it does not speak for the whole site.
        500 | 502 | 504 | 520..=524 => failed(Label::Ok, hints.wait.map_or(RetryAdvice::Yes, RetryAdvice::After)),
        _ => Verdict::default(),
    }
}

/// Whether the body may say that it is a refusal. A missing page's never does.
pub fn may_be_refusal(status: u16) -> bool {
    matches!(status, 202 | 400..=403 | 405..=409 | 411..=500 | 503 | 509 | 529)
}

/// Whether a site could refuse with this reply and give no other sign of it.
pub fn may_be_compared(head: &Head) -> bool {
    let has_body = head.method != Method::HEAD && head.method != Method::OPTIONS;
    has_body && matches!(head.status.as_u16(), 200 | 202..=204 | 300..=303 | 305..)
}
