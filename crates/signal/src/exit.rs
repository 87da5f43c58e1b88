//! Replies that come from the exit, not from the site behind it.

use http::header::{RETRY_AFTER, SERVER};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::list::{Item, split};

/// The name of the mark that shows this reply to be the exit's own. Only for a reply that did not come through a tunnel.
pub fn exit_error(status: StatusCode, headers: &HeaderMap) -> Option<&str> {
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Some("407");
    }
    if let Some(field) = vendors_field(headers) {
        return Some(field);
    }
    if !is_error(status) {
        return None;
    }
    // tinyproxy names itself only in the replies that it makes up, and refuses a wrong password with 401.
    if headers.get(SERVER).is_some_and(|server| server.as_bytes().starts_with(b"tinyproxy")) {
        return Some("tinyproxy");
    }
    // The marks below can also come from a site's CDN, whose refusals must not be taken to another exit.
    if status == StatusCode::TOO_MANY_REQUESTS || headers.contains_key(RETRY_AFTER) {
        return None;
    }
    if let Some(kind) = proxy_error(headers).filter(|kind| !kind.starts_with("http_request_")) {
        return Some(kind);
    }
    let is_gateway_error = matches!(status.as_u16(), 502 | 504 | 522 | 525);
    GATEWAY_FIELDS.into_iter().find(|&field| is_gateway_error && headers.contains_key(field))
}

/// Whether a reply without a mark could still be an exit's own: a server error, or a client error with an error field.
pub fn may_be_exit_error(status: StatusCode, headers: &HeaderMap) -> bool {
    if !is_error(status) || reports_a_ban(headers) {
        return false;
    }
    status.is_server_error()
        || proxy_error(headers).is_some()
        || headers.keys().any(|name| name.as_str().contains("error"))
}

/// The error type in RFC 9209's `Proxy-Status`. Each intermediary appends to it, so the last member is the nearest.
pub fn proxy_error(headers: &HeaderMap) -> Option<&str> {
    let field = headers.get_all("proxy-status").iter().next_back()?;
    let kind = Item::parse(split(field.to_str().ok()?, ',').last()?).get("error")?;
    // It is shown to users, and an exit could put anything there.
    let is_a_type = (1..=40).contains(&kind.len()) && kind.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    is_a_type.then_some(kind)
}

/// A field that starts with a vendor's prefix, followed by `err`.
fn vendors_field(headers: &HeaderMap) -> Option<&str> {
    let is_vendors = |name: &&str| {
        VENDORS.iter().any(|vendor| name.strip_prefix(vendor).is_some_and(|rest| rest.starts_with("-err")))
    };
    headers.keys().map(HeaderName::as_str).find(is_vendors).filter(|_| !reports_a_ban(headers))
}

/// Zyte passes on the site's ban under its own field.
fn reports_a_ban(headers: &HeaderMap) -> bool {
    let mut kinds = ["x-crawlera-error", "zyte-error-type"].into_iter().filter_map(|name| headers.get(name));
    kinds.any(|kind| {
        let kind = kind.as_bytes().trim_ascii();
        kind.eq_ignore_ascii_case(b"banned") || kind.ends_with(b"/download/website-ban")
    })
}

fn is_error(status: StatusCode) -> bool {
    status.as_u16() >= 400
}

const VENDORS: [&str; 11] = [
    "bytio",
    "x-brd",
    "x-crawlera",
    "x-helodata",
    "x-luminati",
    "x-smokescreen",
    "x-soax",
    "x-squid",
    "x-thor",
    "x-webshare",
    "zyte",
];
/// Names that sites use too. Oxylabs sends the first.
const GATEWAY_FIELDS: [&str; 3] = ["x-error-description", "x-error-message", "x-proxy-error"];
