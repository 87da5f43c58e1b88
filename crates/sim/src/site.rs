//! A site is any function from a request to a reply.

use std::time::Duration;

use pace::{Outcome, Quota, Report, Signal};

use crate::limiter::Limiter;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub at: f64,
    pub exit: usize,
    pub url: u64,
    /// How many requests the site saw before it.
    pub serial: usize,
    /// Other requests that the site is working on.
    pub overlapping: usize,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<f64>,
    pub quotas: Vec<Quota>,
    /// Seconds on top of the usual response time.
    pub delay: f64,
    /// A limiter refused it, as opposed to chance or an outage.
    pub limited: bool,
    /// How much of the limit it used. A cache hit uses none.
    pub cost: f64,
}

impl Reply {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, retry_after: None, quotas: Vec::new(), delay: 0.0, limited: false, cost: 1.0 }
    }

    /// A cache answered, and says so.
    pub fn hit() -> Self {
        Self { cost: 0.0, ..Self::ok() }
    }

    /// No answer, until the client gives up after `seconds`.
    pub fn timeout(seconds: f64) -> Self {
        Self::status(0).delayed(seconds)
    }

    pub fn retry_after(self, seconds: f64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    pub fn delayed(self, delay: f64) -> Self {
        Self { delay, ..self }
    }

    /// What the proxy's classifier makes of it.
    pub fn report(&self, latency: f64) -> Report {
        let outcome = match (self.status, self.retry_after) {
            (0, _) => Outcome::Failure(Signal::Timeout),
            (429, _) => Outcome::Pushback(Signal::TooManyRequests),
            (400.., Some(_)) => Outcome::Pushback(Signal::RetryAfter),
            (500, _) if self.limited => Outcome::Pushback(Signal::ServerError),
            (403, _) => Outcome::Denial(Signal::Forbidden),
            (502..=504, _) => Outcome::Failure(Signal::ServerError),
            _ => Outcome::Clean,
        };
        Report {
            outcome,
            status: Some(self.status),
            retry_after: self.retry_after.map(Duration::from_secs_f64),
            latency: Some(Duration::from_secs_f64(latency)),
            quotas: self.quotas.clone(),
            cached: self.cost == 0.0,
            ..Report::default()
        }
    }
}

/// How a limiter words its refusals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalStyle {
    Bare(u16),
    /// A 429 with the true wait, rounded up to a second.
    RetryAfter,
}

impl RefusalStyle {
    pub fn answer(self, limiter: &mut Limiter, request: Request) -> Reply {
        let Err(wait) = limiter.admit(request.at) else { return Reply::ok() };
        let reply = match self {
            Self::Bare(status) => Reply::status(status),
            Self::RetryAfter => Reply::status(429).retry_after(wait.ceil().max(1.0)),
        };
        Reply { limited: true, ..reply }
    }
}

/// One limiter for all exits together.
pub fn limited(mut limiter: Limiter, refusal: RefusalStyle) -> impl FnMut(Request) -> Reply {
    move |request| refusal.answer(&mut limiter, request)
}

/// A limiter for each exit.
pub fn per_exit(mut limiters: Vec<Limiter>, refusal: RefusalStyle) -> impl FnMut(Request) -> Reply {
    move |request| refusal.answer(&mut limiters[request.exit], request)
}

/// Puts `stray` in the place of a `share` of a site's good replies.
pub fn with_strays(
    mut site: impl FnMut(Request) -> Reply,
    stray: Reply,
    share: f64,
    seed: u64,
) -> impl FnMut(Request) -> Reply {
    let mut rng = fastrand::Rng::with_seed(seed);
    move |request| match site(request) {
        reply if reply.status == 200 && rng.f64() < share => stray.clone(),
        reply => reply,
    }
}
