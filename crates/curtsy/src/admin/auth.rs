//! Authorises requests to the admin port.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use configuration::{Endpoint, Host};
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, HOST, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::{Admin, Rejection, page};

const PUBLIC_PATHS: [&str; 4] = ["/healthz", "/readyz", "/metrics", "/ca.pem"];

pub async fn check(
    State(admin): State<Admin>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let verdict = match &admin.live {
        Some((reloader, _)) if !PUBLIC_PATHS.contains(&request.uri().path()) => {
            let token = reloader.admin_token().await;
            authorise(request.method(), request.headers(), peer, token.as_deref())
        }
        _ => Ok(()),
    };
    let mut response = match verdict {
        Ok(()) => next.run(request).await,
        // A browser cannot send the token until the page has asked for it. The page itself holds no state.
        Err(Rejection(status @ StatusCode::UNAUTHORIZED, _)) if request.uri().path() == "/" => {
            (status, page::response()).into_response()
        }
        Err(rejection) => rejection.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn authorise(method: &Method, headers: &HeaderMap, peer: SocketAddr, token: Option<&str>) -> Result<(), Rejection> {
    let field = |name: HeaderName| {
        headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
    };
    let refuse = |status, why: &str| Err(Rejection(status, why.to_owned()));
    match token {
        Some(token) => {
            let (scheme, given) = field(AUTHORIZATION).split_once(' ').unwrap_or_default();
            if !(scheme.eq_ignore_ascii_case("bearer") && proxy::same_secret(given.trim(), token)) {
                return refuse(
                    StatusCode::UNAUTHORIZED,
                    "send the daemon's `admin.token` as `Authorization: Bearer TOKEN`",
                );
            }
        }
        None if !peer.ip().to_canonical().is_loopback() => {
            return refuse(StatusCode::FORBIDDEN, "set `admin.token` to use this from another machine");
        }
        // Against DNS rebinding: a web page can point its own host name at 127.0.0.1 and then read the answers.
        None if !names_this_machine(field(HOST)) => {
            return refuse(StatusCode::FORBIDDEN, "ask for localhost or an IP address, or set `admin.token`");
        }
        None => {}
    }
    // Against cross-site request forgery: this content type needs a CORS preflight, which is never granted.
    let is_json =
        field(CONTENT_TYPE).split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"));
    if !method.is_safe() && !is_json {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`");
    }
    Ok(())
}

fn names_this_machine(host: &str) -> bool {
    host.parse::<Endpoint>().is_ok_and(|endpoint| match endpoint.host {
        Host::Address(_) => true,
        Host::Name(name) => &*name == "localhost",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_needs_a_token_even_if_it_claims_to_be_local() {
        let peer = "192.0.2.1:5000".parse().unwrap();
        let mut headers = HeaderMap::from_iter([(HOST, HeaderValue::from_static("localhost"))]);
        let status = |headers: &HeaderMap, token| {
            authorise(&Method::GET, headers, peer, token).err().map(|rejection| rejection.0)
        };
        assert_eq!(status(&headers, None), Some(StatusCode::FORBIDDEN));
        assert_eq!(status(&headers, Some("007")), Some(StatusCode::UNAUTHORIZED));
        headers.insert(AUTHORIZATION, HeaderValue::from_static("Bearer 007"));
        assert_eq!(status(&headers, Some("007")), None);
    }
}
