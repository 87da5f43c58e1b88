//! Replies that come from the exit, not from the site behind it.

use http::header::SERVER;
use http::{HeaderMap, StatusCode};

/// The name of the mark that shows this reply to be the exit's own.
pub fn exit_error(status: StatusCode, headers: &HeaderMap) -> Option<&'static str> {
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Some("407");
    }
    // tinyproxy names itself only in the replies that it makes up, and refuses a wrong password with 401.
    if status.as_u16() >= 400 && headers.get(SERVER).is_some_and(|server| server.as_bytes().starts_with(b"tinyproxy")) {
        return Some("tinyproxy");
    }
    headers.iter().find_map(|(name, value)| {
        let mark = MARKS.into_iter().find(|&mark| mark == name.as_str())?;
        // Zyte passes on the site's ban under its own field.
        let is_ban = matches!(mark, "x-crawlera-error" | "zyte-error-type")
            && value.to_str().is_ok_and(|kind| {
                kind.trim().eq_ignore_ascii_case("banned") || kind.trim().ends_with("/download/website-ban")
            });
        (!is_ban).then_some(mark)
    })
}

const MARKS: [&str; 6] =
    ["x-brd-err-code", "x-crawlera-error", "zyte-error-type", "x-webshare-error", "x-soax-error", "x-squid-error"];
