//! Finding out whether an exit works, without sending a request to any site.

use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::{Dialer, Failure, via};
use crate::base::tls;
use configuration::{SitePolicy, Via};

/// What came of asking an exit for a tunnel. One that opens carries no request.
pub enum Check {
    Reached,
    /// Many HTTP proxies give tunnels only to port 443, and still forward plain requests.
    Declined,
    /// With the status of the exit's answer, if it gave one to a check for plain HTTP.
    Failed(Failure, Option<StatusCode>),
}

pub async fn check(dialer: &Dialer<'_>, policy: &SitePolicy) -> Check {
    let Some(via) = takes_whole_urls(dialer) else {
        // Some dead proxies grant every tunnel, and only a handshake shows that it leads nowhere.
        let opened = if dialer.target.tls && policy.intercept {
            dialer.tls(policy.verify_tls, &[tls::HTTP1]).await.map(drop)
        } else {
            dialer.tunnel().await.map(drop)
        };
        return match opened {
            Ok(()) | Err(Failure::NoClientCertificate) => Check::Reached,
            Err(failure) if failure.is_incompatible_tls() => Check::Reached,
            Err(Failure::Tls(error)) => {
                Check::Failed(Failure::exit_missed(format!("the handshake through it failed: {error}")), None)
            }
            Err(failure) => Check::Failed(failure, None),
        };
    };
    let stream = match dialer.exit_itself(via).await {
        Ok(stream) => stream,
        Err(failure) => return Check::Failed(failure, None),
    };
    let asking = via::connect(stream, via, &dialer.target.host, dialer.target.port);
    let refusal = match timeout_at(dialer.deadline, asking).await {
        Ok(Ok(Ok(_))) => return Check::Reached,
        Ok(Ok(Err(refusal))) => refusal,
        Ok(Err(failure)) => return Check::Failed(failure, None),
        Err(_) => return Check::Failed(Failure::exit_missed("it did not connect in time"), None),
    };
    match via::failure_by_status(refusal.status(), refusal.headers(), "CONNECT") {
        Failure::ExitRefused { site_may_be_down: false, .. } => Check::Declined,
        failure => Check::Failed(failure, Some(refusal.status())),
    }
}

/// Whether an HTTP exit leaves a request about itself unanswered until the deadline. Any reply will do, even a close.
pub async fn is_silent(dialer: &Dialer<'_>) -> bool {
    let Some(via) = takes_whole_urls(dialer) else { return false };
    let Ok(mut stream) = dialer.exit_itself(via).await else { return Instant::now() >= dialer.deadline };
    let exchange = async {
        // It names no host, so there is nowhere to forward it to.
        stream.write_all(b"OPTIONS * HTTP/1.0\r\nMax-Forwards: 0\r\n\r\n").await?;
        stream.read_u8().await
    };
    timeout_at(dialer.deadline, exchange).await.is_err()
}

/// The exit's proxy, if requests for this site go to it in the clear and not through a tunnel.
pub fn takes_whole_urls<'a>(dialer: &Dialer<'a>) -> Option<&'a Via> {
    dialer.exit.settings.via.as_ref().filter(|via| via::speaks_http(via) && !dialer.target.tls)
}
