//! Asking another proxy for a tunnel.

use base64::Engine;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, StatusCode};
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
    if speaks_http(via) { connect(stream, via, host, port).await } else { socks(stream, via, host, port).await }
}

async fn connect(stream: Stream, via: &Via, host: &Host, port: u16) -> Result<Stream, Failure> {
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
    let status = response.map_err(broken)?.status();
    if !status.is_success() {
        return Err(failure_by_status(status, "CONNECT"));
    }
    if !ended {
        (&mut connection).await.map_err(broken)?;
    }
    let parts = connection.into_parts();
    let mut stream = parts.io.into_inner().into_inner();
    stream.put_back(&parts.read_buf);
    Ok(stream)
}

/// An exit's own refusal of `what`.
pub fn failure_by_status(status: StatusCode, what: &str) -> Failure {
    match status.as_u16() {
        401 | 402 | 407 => Failure::ExitDown(format!("it answered {status}; check its name, password and account")),
        _ => Failure::ExitRefused {
            why: format!("it answered {what} with {status}"),
            site_may_be_down: status.is_server_error(),
        },
    }
}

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
