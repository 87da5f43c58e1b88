//! Asking another proxy for a tunnel.

use base64::Engine;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio_socks::tcp::Socks5Stream;
use tokio_socks::{Error as Socks, TargetAddr};

use super::lenient::LenientStream;
use crate::base::stream::Stream;
use crate::egress::Failure;
use configuration::Host;
use configuration::{Protocol, Via};

/// Whether plain HTTP goes to this exit in absolute form, with no tunnel.
pub fn speaks_http(via: &Via) -> bool {
    matches!(via.protocol, Protocol::Http | Protocol::Https)
}

pub fn authorization(via: &Via) -> Option<HeaderValue> {
    let given = via.credentials.as_ref()?;
    let token = base64::engine::general_purpose::STANDARD.encode(format!("{}:{}", given.user, given.password));
    let mut value = HeaderValue::try_from(format!("Basic {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub async fn open_tunnel(stream: Stream, via: &Via, host: &Host, port: u16) -> Result<Stream, Failure> {
    if !speaks_http(via) {
        return socks(stream, via, host, port).await;
    }
    let answer = connect(stream, via, host, port).await?;
    answer.map_err(|refusal| failure_by_status(refusal.status(), refusal.headers(), "CONNECT"))
}

/// The tunnel, or the head of the exit's refusal.
pub async fn connect(
    stream: Stream,
    via: &Via,
    host: &Host,
    port: u16,
) -> Result<Result<Stream, Response<()>>, Failure> {
    let broken = |error: hyper::Error| Failure::exit_down("asking it for a tunnel", &error);
    let authority = format!("{host}:{port}");
    let mut request = Request::connect(&authority).header(HOST, &authority);
    if let Some(value) = authorization(via) {
        request = request.header(PROXY_AUTHORIZATION, value);
    }
    let request = request.body(String::new()).map_err(|error| Failure::exit_down("naming the site to it", &error))?;
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (stream, next_head) = LenientStream::new(stream);
    next_head.expect();
    let (mut sender, mut connection) =
        builder.title_case_headers(true).handshake(TokioIo::new(stream)).await.map_err(broken)?;
    let mut response = std::pin::pin!(sender.send_request(request));
    let (response, ended) = tokio::select! {
        response = &mut response => (response, false),
        ended = &mut connection => (ended.map_err(broken).map(|()| response)?.await, true),
    };
    let response = response.map_err(broken)?.map(drop);
    if !response.status().is_success() {
        return Ok(Err(response));
    }
    if !ended {
        (&mut connection).await.map_err(broken)?;
    }
    let parts = connection.into_parts();
    let mut stream = parts.io.into_inner().into_inner();
    stream.put_back(&parts.read_buf);
    Ok(Ok(stream))
}

/// An exit's own refusal of `what`.
pub fn failure_by_status(status: StatusCode, headers: &HeaderMap, what: &str) -> Failure {
    if matches!(status.as_u16(), 401 | 402 | 407) {
        return Failure::ExitDown(format!("it answered {status}; check its name, password and account"));
    }
    let mark = signal::proxy_error(headers).or_else(|| signal::exit_error(status, headers));
    let is_about_the_site = mark.is_some_and(|mark| UNREACHABLE.iter().any(|kind| mark.starts_with(kind)));
    let marked = mark.map(|mark| format!(", marked {mark}")).unwrap_or_default();
    Failure::ExitRefused {
        why: format!("it answered {what} with {status}{marked}"),
        site_may_be_down: is_about_the_site || status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED,
    }
}

/// How RFC 9209's error types for a site that was not reached begin. Vendors send them with any status.
const UNREACHABLE: [&str; 5] =
    ["dns_", "destination_not_found", "destination_unavailable", "connection_refused", "connection_timeout"];

async fn socks(stream: Stream, via: &Via, host: &Host, port: u16) -> Result<Stream, Failure> {
    let site = match host {
        Host::Address(address) => TargetAddr::Ip((*address, port).into()),
        Host::Name(name) => TargetAddr::Domain((&**name).into(), port),
    };
    let tunnel = match &via.credentials {
        Some(given) => Socks5Stream::connect_with_password_and_socket(stream, site, &given.user, &given.password).await,
        None => Socks5Stream::connect_with_socket(stream, site).await,
    };
    let refused = |error: &Socks, site_may_be_down| Failure::ExitRefused {
        why: format!("it said \"{error}\""),
        site_may_be_down,
    };
    tunnel.map(Socks5Stream::into_inner).map_err(|error| match error {
        Socks::ConnectionRefused
        | Socks::HostUnreachable
        | Socks::NetworkUnreachable
        | Socks::TtlExpired
        | Socks::GeneralSocksServerFailure => refused(&error, true),
        Socks::ConnectionNotAllowedByRuleset | Socks::AddressTypeNotSupported => refused(&error, false),
        _ => Failure::exit_down("its SOCKS handshake", &error),
    })
}
