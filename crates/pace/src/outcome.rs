//! What became of one attempt, with the HTTP taken out.

use std::time::Duration;

use schema::message;

/// Everything that the controller learns from one attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub outcome: Outcome,
    /// For the stage tables only: decisions rest on `outcome`.
    pub status: Option<u16>,
    /// For the stage tables only.
    pub body_bytes: Option<u64>,
    /// How long the site asked us to stay away, from now. Never zero. On a clean answer it holds without a cut.
    pub retry_after: Option<Duration>,
    /// Time to first byte, without queue, connect or upload time.
    pub latency: Option<Duration>,
    /// Each limit that the answer announced. All of them bind.
    pub quotas: Vec<Quota>,
    /// A hash of the quota's resource, where the site names one (`x-ratelimit-resource`); otherwise 0.
    pub resource: u64,
    /// Other replies may yet turn out to be refusals, so no stage passes on this one.
    pub provisional: bool,
    /// What was reported as pushback in this last span was not about the rate.
    pub retracts: Option<Duration>,
    /// A cache answered, so the site's limiter may not have seen the request.
    pub cached: bool,
    /// The request went into a tunnel, and nobody will tell how it was answered.
    pub unread: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// The site answered and did not push back. A 404 or a 500 is clean too, once it is known to be real.
    #[default]
    Clean,
    /// The site said to slow down: a 429, a block page, a refusal with a Retry-After.
    Pushback(Signal),
    /// Overload or chance: a bare 502, 503 or 504, a timeout, a reset. Several are pushback, and many an outage.
    Failure(Signal),
    /// A refused connection, or a 403 that no control can test. Only an unbroken run, from a site that was answering, is pushback.
    Denial(Signal),
    /// A refusal that going slower will not cure, such as spent credit. Back off, but learn no knee.
    Unrelated(Signal),
    /// The site answered, and it is not known yet whether that was a refusal.
    Doubtful,
    /// The attempt says nothing about the site's limit: the exit failed, or the site could not be verified.
    Unknown,
}

/// The evidence behind an outcome. Its name is a log field and a metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Signal {
    /// 429, or another status that means the same.
    TooManyRequests,
    RetryAfter,
    QuotaSpent,
    BlockPage,
    Challenge,
    Forbidden,
    CreditSpent,
    ServerError,
    Timeout,
    Reset,
    ConnectionRefused,
    Latency,
    /// The scraper reported it.
    Feedback,
}

impl Report {
    /// Whether the answer names a wait, or says that a quota is spent.
    pub fn asks_to_wait(&self) -> bool {
        self.retry_after.is_some() || self.quotas.iter().any(|quota| quota.remaining == Some(0))
    }
}

impl Signal {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A signal that only a later release knows is taken for a plain refusal.
    pub(crate) fn from_name(name: &str) -> Self {
        name.parse().unwrap_or(Self::TooManyRequests)
    }

    /// Whether a site that is simply down looks like this.
    pub fn suggests_outage(self) -> bool {
        matches!(self, Self::ServerError | Self::Timeout | Self::Reset | Self::ConnectionRefused)
    }
}

impl Report {
    pub fn save(&self) -> message::Report {
        let name = |signal: Signal| signal.name().to_owned();
        let outcome = match self.outcome {
            Outcome::Clean => message::Outcome::Clean,
            Outcome::Pushback(signal) => message::Outcome::Pushback(name(signal)),
            Outcome::Failure(signal) => message::Outcome::Failure(name(signal)),
            Outcome::Denial(signal) => message::Outcome::Denial(name(signal)),
            Outcome::Unrelated(signal) => message::Outcome::Unrelated(name(signal)),
            Outcome::Doubtful | Outcome::Unknown => message::Outcome::Unknown,
        };
        let quota = |&Quota { limit, remaining, reset, window }| message::Quota { limit, remaining, reset, window };
        let Self { status, body_bytes, retry_after, latency, resource, provisional, retracts, cached, .. } = *self;
        message::Report {
            outcome,
            status,
            body_bytes,
            retry_after,
            latency,
            quotas: self.quotas.iter().map(quota).collect(),
            resource,
            provisional,
            retracts,
            cached,
            unread: self.unread,
        }
    }

    pub fn restore(stored: &message::Report) -> Self {
        let outcome = match &stored.outcome {
            message::Outcome::Clean => Outcome::Clean,
            message::Outcome::Pushback(name) => Outcome::Pushback(Signal::from_name(name)),
            message::Outcome::Failure(name) => Outcome::Failure(Signal::from_name(name)),
            message::Outcome::Denial(name) => Outcome::Denial(Signal::from_name(name)),
            message::Outcome::Unrelated(name) => Outcome::Unrelated(Signal::from_name(name)),
            message::Outcome::SecondLook => Outcome::Unrelated(Signal::BlockPage),
            message::Outcome::Unknown => Outcome::Unknown,
        };
        let quota = |&message::Quota { limit, remaining, reset, window }| Quota { limit, remaining, reset, window };
        let message::Report {
            status, body_bytes, retry_after, latency, resource, provisional, retracts, cached, ..
        } = *stored;
        Self {
            outcome,
            status,
            body_bytes,
            retry_after,
            latency,
            quotas: stored.quotas.iter().map(quota).collect(),
            resource,
            provisional,
            retracts,
            cached,
            unread: stored.unread,
        }
    }
}

/// One announced limit. Dialects differ in which parts they give.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quota {
    /// Requests per window.
    pub limit: Option<u64>,
    /// Requests left, after the one that this answers.
    pub remaining: Option<u64>,
    /// From now until the reset has surely passed: the site's rounding is already added.
    pub reset: Option<Duration>,
    pub window: Option<Duration>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_from_a_later_release_is_still_a_refusal() {
        let mut stored = Report { outcome: Outcome::Pushback(Signal::BlockPage), ..Report::default() }.save();
        assert_eq!(Report::restore(&stored).outcome, Outcome::Pushback(Signal::BlockPage));
        stored.outcome = message::Outcome::Pushback("not-invented-yet".into());
        assert_eq!(Report::restore(&stored).outcome, Outcome::Pushback(Signal::TooManyRequests));
    }
}
