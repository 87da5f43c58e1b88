//! How a client's request ended. One name serves the `Curtsy-Outcome` field, the log and the metric label.

use http::StatusCode;
use signal::Label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum RequestOutcome {
    Ok,
    Throttled,
    SoftBlock,
    Suspect,
    Challenge,
    Denied,
    WaitExceeded,
    QueueFull,
    Paused,
    BudgetExhausted,
    ShuttingDown,
    Disallowed,
    ForbiddenTarget,
    ExitError,
    UpstreamError,
    BadRequest,
    Unauthorized,
    /// The client hung up before the answer.
    Abandoned,
}

impl RequestOutcome {
    pub const COUNT: usize = Self::Abandoned as usize + 1;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The status and the RFC 9209 error type of curtsy's own reply, unless the cause has more exact ones.
    pub fn own_reply(self) -> (StatusCode, &'static str) {
        match self {
            Self::Disallowed => (StatusCode::FORBIDDEN, "http_request_denied"),
            Self::ForbiddenTarget => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
            Self::ExitError | Self::UpstreamError => (StatusCode::BAD_GATEWAY, "destination_unavailable"),
            Self::BadRequest => (StatusCode::BAD_REQUEST, "http_request_error"),
            Self::Unauthorized => (StatusCode::PROXY_AUTHENTICATION_REQUIRED, "http_request_denied"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_response"),
        }
    }

    /// Whether the site's reply is a refusal of some kind, whatever its status says.
    pub fn is_pushback(self) -> bool {
        matches!(self, Self::Throttled | Self::SoftBlock | Self::Challenge | Self::Denied)
    }
}

impl From<Label> for RequestOutcome {
    fn from(label: Label) -> Self {
        match label {
            Label::Ok => Self::Ok,
            Label::Throttled => Self::Throttled,
            Label::SoftBlock => Self::SoftBlock,
            Label::Suspect => Self::Suspect,
            Label::Challenge => Self::Challenge,
            Label::Denied => Self::Denied,
        }
    }
}
