//! curtsy's own replies.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, PROXY_AUTHENTICATE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};

use crate::base::headers;
use crate::base::outcome::RequestOutcome;

/// Why a request gets no answer from its site.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{sentence}")]
pub struct LocalReply {
    pub outcome: RequestOutcome,
    status: StatusCode,
    error_type: &'static str,
    /// Says what to do.
    sentence: Cow<'static, str>,
    retry_after: Option<Duration>,
    closes: bool,
}

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

impl LocalReply {
    pub fn new(outcome: RequestOutcome, sentence: impl Into<Cow<'static, str>>) -> Self {
        let (status, error_type) = outcome.own_reply();
        Self { outcome, status, error_type, sentence: sentence.into(), retry_after: None, closes: false }
    }

    pub fn bad_request(sentence: impl Into<Cow<'static, str>>) -> Self {
        Self::new(RequestOutcome::BadRequest, sentence)
    }

    pub fn shutting_down() -> Self {
        Self::new(
            RequestOutcome::ShuttingDown,
            "curtsy is shutting down and did not send this; ask again once it is back.",
        )
        .retry_after(Duration::from_secs(5))
        .closing()
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn error_type(self, error_type: &'static str) -> Self {
        Self { error_type, ..self }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// No later request on this connection would fare better.
    pub fn closing(self) -> Self {
        Self { closes: true, ..self }
    }

    pub fn into_response(self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::from(format!("curtsy: {}\n", self.sentence)));
        *response.status_mut() = self.status;
        let fields = response.headers_mut();
        fields.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        fields.insert(headers::OUTCOME, HeaderValue::from_static(self.outcome.name()));
        if let Ok(value) = format!("curtsy; error={}; details=\"{}\"", self.error_type, self.outcome.name()).try_into()
        {
            fields.insert(PROXY_STATUS, value);
        }
        if let Some(wait) = self.retry_after {
            fields.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        }
        if self.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            fields.insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"curtsy\""));
        }
        if self.closes {
            fields.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// A span to the second, or to the millisecond when it is shorter.
pub fn spoken(span: Duration) -> humantime::FormattedDuration {
    let millis = Duration::from_millis(span.subsec_millis().into());
    humantime::format_duration(if span.as_secs() == 0 { millis } else { Duration::from_secs(span.as_secs()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_outcome_with_its_status() {
        use RequestOutcome::*;
        let sites = [Ok, Throttled, SoftBlock, Suspect, Challenge, Denied, Abandoned];
        let waits = [WaitExceeded, QueueFull, Paused, BudgetExhausted, ShuttingDown];
        let faults = [Disallowed, ForbiddenTarget, ExitError, UpstreamError, BadRequest, Unauthorized];
        let (_, section) = include_str!("../../../../docs/protocol.md").split_once("## Outcomes").unwrap();
        let lines = section.lines().take_while(|line| !line.starts_with('#'));
        let rows: Vec<_> = lines.filter_map(|line| line.strip_prefix("| `")?.split_once("` | ")).collect();
        let row =
            |outcome: RequestOutcome| rows.iter().find(|(name, _)| *name == outcome.name()).map(|(_, rest)| *rest);

        assert_eq!([rows.len(), sites.len() + waits.len() + faults.len()], [RequestOutcome::COUNT; 2]);
        assert!(sites.into_iter().all(|outcome| row(outcome).is_some()));
        for outcome in waits.into_iter().chain(faults) {
            assert!(row(outcome).unwrap().starts_with(LocalReply::new(outcome, "").status.as_str()), "{outcome:?}");
        }
    }
}
