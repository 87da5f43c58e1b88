//! The ways in which an attempt gets no answer, and whose fault each is.

use std::error::Error;
use std::io::{self, ErrorKind};

use http::StatusCode;
use pace::{Outcome, Signal};
use rustls::AlertDescription;

use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;

#[derive(Debug)]
pub enum Failure {
    /// curtsy itself stopped the attempt.
    Local(LocalReply),
    /// The exit cannot be used for any site.
    ExitDown(String),
    /// The exit answered, but did not reach this site.
    ExitRefused {
        why: String,
        site_may_be_down: bool,
    },
    Dns(io::Error),
    Connect(io::Error),
    Tls(io::Error),
    /// The site asked for a client certificate, and broke off when it got none.
    NoClientCertificate,
    /// The request was written, and no head came in time.
    Timeout,
    /// The connection broke, or what came was not HTTP.
    Broken(hyper::Error),
}

impl Failure {
    pub fn exit_down(step: &str, error: &dyn Error) -> Self {
        Self::ExitDown(format!("{step} failed: {}", root_cause(error)))
    }

    /// The exit did not reach the site, which may be down.
    pub fn exit_missed(why: impl Into<String>) -> Self {
        Self::ExitRefused { why: why.into(), site_may_be_down: true }
    }

    pub fn of_handshake(error: io::Error, asked_for_certificate: bool) -> Self {
        let failure = Self::Tls(error);
        let is_alert = matches!(failure.tls_error(), Some(rustls::Error::AlertReceived(_)));
        if asked_for_certificate && is_alert { Self::NoClientCertificate } else { failure }
    }

    /// Whether the two ends have no version or cipher in common, or the site turned our handshake down.
    pub fn is_incompatible_tls(&self) -> bool {
        matches!(self.tls_error(), Some(rustls::Error::AlertReceived(_) | rustls::Error::PeerIncompatible(_)))
    }

    /// What the failure says about the site's limit. Any but `Unknown` is worth a retry.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Connect(error) | Self::Tls(error) => match error.kind() {
                ErrorKind::ConnectionRefused => Outcome::Denial(Signal::ConnectionRefused),
                ErrorKind::TimedOut => Outcome::Failure(Signal::Timeout),
                ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe => {
                    Outcome::Failure(Signal::Reset)
                }
                _ => Outcome::Unknown,
            },
            Self::Timeout => Outcome::Failure(Signal::Timeout),
            Self::Broken(error) if !error.is_parse() && !error.is_user() => Outcome::Failure(Signal::Reset),
            _ => Outcome::Unknown,
        }
    }

    /// Whether a lookup failed in a way that may pass. It says nothing of the site, but is worth a retry.
    pub fn is_temporary_dns(&self) -> bool {
        matches!(self, Self::Dns(error) if error.kind() != ErrorKind::NotFound)
    }

    /// Whether the site would not speak any of the protocols that the handshake offered.
    pub fn wants_another_protocol(&self) -> bool {
        matches!(self.tls_error(), Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)))
    }

    fn tls_error(&self) -> Option<&rustls::Error> {
        let Self::Tls(error) = self else { return None };
        error.get_ref()?.downcast_ref()
    }

    pub fn reply(&self, target: &Target, exit: &str) -> LocalReply {
        let site = target.origin();
        let upstream =
            |kind, sentence: String| LocalReply::new(RequestOutcome::UpstreamError, sentence).error_type(kind);
        let late = |kind, sentence| upstream(kind, sentence).status(StatusCode::GATEWAY_TIMEOUT);
        if let Some(rustls::Error::InvalidCertificate(why)) = self.tls_error() {
            let why = match why {
                rustls::CertificateError::Other(other)
                    if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
                {
                    "it is self-signed, or a CA's own".to_owned()
                }
                why => why.to_string(),
            };
            let fix = "add its CA to `tls.extra_roots`, or set `verify_tls = false` or `intercept = false` for it";
            return upstream(
                "tls_certificate_error",
                format!("The certificate of {site} cannot be verified ({why}); {fix}."),
            );
        }
        match self {
            Self::Local(reply) => reply.clone(),
            Self::ExitDown(why) | Self::ExitRefused { why, .. } => LocalReply::new(
                RequestOutcome::ExitError,
                format!("The exit {exit} did not reach {site} ({why}); `curtsy exits` shows each exit's health."),
            ),
            Self::Dns(error) if self.is_temporary_dns() => {
                let sentence = format!("Looking up {} failed for now ({error}); ask again later.", target.host);
                match error.kind() {
                    ErrorKind::TimedOut => late("dns_timeout", sentence),
                    _ => upstream("dns_error", sentence),
                }
            }
            Self::Dns(_) => upstream("dns_error", format!("{} has no address; check its spelling.", target.host)),
            Self::Connect(error) | Self::Tls(error) if error.kind() == ErrorKind::TimedOut => late(
                "connection_timeout",
                format!("Connecting to {site} took too long; check that it is up, or raise `timeout.connect`."),
            ),
            Self::Connect(error) => upstream(
                if error.kind() == ErrorKind::ConnectionRefused {
                    "connection_refused"
                } else {
                    "destination_unavailable"
                },
                format!("Connecting to {site} failed ({error}); check the address, and that the site is up."),
            ),
            Self::Tls(error) => upstream(
                "tls_protocol_error",
                format!(
                    "The TLS handshake with {site} failed ({error}); if it works without curtsy, set `intercept = false` for it."
                ),
            ),
            Self::NoClientCertificate => upstream(
                "tls_protocol_error",
                format!(
                    "{site} wants a client certificate, which curtsy cannot pass on; set `intercept = false` for it."
                ),
            ),
            Self::Timeout => late(
                "http_response_timeout",
                format!("{site} did not answer in time; ask again later, or raise `timeout.header`."),
            ),
            Self::Broken(error) if error.is_user() => LocalReply::bad_request(format!(
                "The request could not be passed on ({}); send it again.",
                root_cause(error)
            )),
            Self::Broken(error) => upstream(
                if error.is_parse() { "http_protocol_error" } else { "connection_terminated" },
                format!("{site} sent no whole answer ({}); ask again later.", root_cause(error)),
            ),
        }
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_self_signed_certificate_is_named_in_words() {
        let why = rustls::CertificateError::Other(rustls::OtherError(Arc::new(webpki::Error::CaUsedAsEndEntity)));
        let failure = Failure::Tls(std::io::Error::other(rustls::Error::InvalidCertificate(why)));
        let target = Target::of(&"https://shop.test/".parse().unwrap()).unwrap();
        assert!(failure.reply(&target, "direct").to_string().contains("(it is self-signed, or a CA's own)"));
    }
}
