//! Which header fields cross the proxy, and the ones that it reads or adds.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::base::local_reply::LocalReply;
use crate::base::run::Run;

pub const OUTCOME: HeaderName = HeaderName::from_static("curtsy-outcome");
pub const EXIT: HeaderName = HeaderName::from_static("curtsy-exit");
pub const ATTEMPTS: HeaderName = HeaderName::from_static("curtsy-attempts");
pub const WAIT: HeaderName = HeaderName::from_static("curtsy-wait");
const OUR_PREFIX: &str = "curtsy-";
/// Room for the four that a response gains.
const ADDED: usize = 4;

/// What a request, or the CONNECT that carries it, asks of curtsy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives {
    pub max_wait: Option<Duration>,
    pub exit: Option<Box<str>>,
    pub session: Option<Box<str>>,
    /// A hash of who asks: a `curtsy run`, or else a proxy user, address and User-Agent. 0 for probes and controls.
    pub client: u64,
    /// The `curtsy run` that it is counted for.
    pub run: Option<Arc<Run>>,
}

impl Directives {
    /// For a request of curtsy's own that a run's traffic has caused.
    pub fn for_run(run: Option<Arc<Run>>) -> Self {
        Self { run, ..Self::default() }
    }

    /// These, with the request's own on top.
    pub fn overlaid(&self, fields: &HeaderMap) -> Result<Self, LocalReply> {
        let mut directives = self.clone();
        for (name, value) in fields {
            let Some(name) = name.as_str().strip_prefix(OUR_PREFIX) else { continue };
            let text = String::from_utf8_lossy(value.as_bytes());
            match name {
                "max-wait" => directives.max_wait = Some(max_wait(text.trim())?),
                "exit" => directives.exit = Some(text.trim().into()),
                "session" => directives.session = Some(text.trim().into()),
                _ => {}
            }
        }
        Ok(directives)
    }
}

fn max_wait(text: &str) -> Result<Duration, LocalReply> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| humantime::parse_duration(text).ok()).ok_or_else(|| {
        LocalReply::bad_request("Give Curtsy-Max-Wait a number of seconds or a duration, such as 30 or 2m.")
    })
}

/// The fields that go on to the next hop, in their order. Removing from a `HeaderMap` would reorder it.
///
/// An upgrade keeps the two fields that ask for it or grant it.
pub fn end_to_end(fields: HeaderMap, upgrade: bool) -> HeaderMap {
    let is_chunked = fields.contains_key(TRANSFER_ENCODING);
    if !is_chunked && !fields.keys().any(is_hop_by_hop) {
        return fields;
    }
    let is_usual = |token: &str| token.eq_ignore_ascii_case("keep-alive") || token.eq_ignore_ascii_case("close");
    let named: SmallVec<[HeaderName; 2]> =
        tokens(&fields, CONNECTION).filter(|token| !is_usual(token)).filter_map(|token| token.parse().ok()).collect();
    let mut kept = HeaderMap::try_with_capacity(fields.keys_len() + ADDED).unwrap_or_default();
    let mut current = None;
    for (name, value) in fields {
        current = name.or(current);
        let Some(name) = &current else { continue };
        let value = match *name {
            CONNECTION if upgrade && has_token(&value, "upgrade") => Some(HeaderValue::from_static("Upgrade")),
            UPGRADE => upgrade.then_some(value),
            TE => has_token(&value, "trailers").then(|| HeaderValue::from_static("trailers")),
            CONTENT_LENGTH => (!is_chunked).then_some(value),
            HOST | TRANSFER_ENCODING => Some(value),
            _ => (!is_hop_by_hop(name) && !named.contains(name)).then_some(value),
        };
        if let Some(value) = value {
            kept.append(name.clone(), value);
        }
    }
    kept
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    match name.as_str() {
        "connection" | "expect" | "keep-alive" | "te" | "upgrade" => true,
        "proxy-authenticate" | "proxy-authorization" | "proxy-connection" => true,
        name => name.starts_with(OUR_PREFIX),
    }
}

/// `h2c` is declined: once a connection switched to it, its requests would pass unpaced.
pub fn asks_for_upgrade(fields: &HeaderMap) -> bool {
    fields.get(UPGRADE).is_some_and(|protocols| !has_token(protocols, "h2c"))
        && tokens(fields, CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"))
}

/// About what a head takes on the wire in HTTP/1.1.
pub fn wire_size(fields: &HeaderMap) -> u64 {
    const FIRST_LINE: usize = 20;
    fields.iter().fold(FIRST_LINE, |sum, (name, value)| sum + name.as_str().len() + value.len() + 4) as u64
}

fn tokens(fields: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    fields
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|text| text.split(',').map(str::trim))
}

fn has_token(value: &HeaderValue, wanted: &str) -> bool {
    value.as_bytes().split(|&byte| byte == b',').any(|token| token.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(lines: &str) -> HeaderMap {
        let pairs = lines.split('|').map(|line| line.split_once(": ").unwrap());
        pairs
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse::<HeaderValue>().unwrap()))
            .collect()
    }

    fn passed(lines: &str, upgrade: bool) -> String {
        let kept = end_to_end(fields(lines), upgrade);
        kept.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn hop_by_hop_fields_go_and_the_rest_keep_their_order() {
        let sent =
            "z: 1|connection: X-Hop, close|x-hop: 2|curtsy-exit: a|b: 3|b: 4|proxy-authorization: s|te: gzip|a: 5";
        assert_eq!(passed(sent, false), "z: 1|b: 3|b: 4|a: 5");
    }

    #[test]
    fn connection_cannot_name_away_the_host_or_the_framing() {
        let sent = "host: a|connection: host, content-length|content-length: 2";
        assert_eq!(passed(sent, false), "host: a|content-length: 2");
    }

    #[test]
    fn a_message_is_never_framed_in_two_ways() {
        assert_eq!(passed("content-length: 2|transfer-encoding: chunked", false), "transfer-encoding: chunked");
    }

    #[test]
    fn upgrades_pass_except_to_h2c() {
        let websocket = "connection: keep-alive, Upgrade|upgrade: websocket";
        assert!(asks_for_upgrade(&fields(websocket)));
        assert_eq!(passed(websocket, true), "connection: Upgrade|upgrade: websocket");
        let h2c = "connection: Upgrade, HTTP2-Settings|http2-settings: AA|upgrade: h2c|a: 1";
        assert!(!asks_for_upgrade(&fields(h2c)));
        assert_eq!(passed(h2c, false), "a: 1");
    }

    #[test]
    fn the_manual_lists_the_fields_that_are_read_and_added() {
        let manual = include_str!("../../../../docs/protocol.md").to_lowercase();
        let rows = manual.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
        let listed: Vec<_> = rows.filter(|name| name.starts_with(OUR_PREFIX)).collect();
        let (read, added) = listed.split_at(listed.len() - ADDED);
        assert_eq!(added, [OUTCOME, EXIT, ATTEMPTS, WAIT].map(|name| name.to_string()));

        let sent = fields(&read.iter().map(|name| format!("{name}: 1")).collect::<Vec<_>>().join("|"));
        let (max_wait, one) = (Some(Duration::from_secs(1)), Some("1".into()));
        let all = Directives { max_wait, exit: one.clone(), session: one, ..Directives::default() };
        assert_eq!((Directives::default().overlaid(&sent).unwrap(), read.len()), (all, 3));
    }

    #[test]
    fn a_requests_directives_override_its_tunnels() {
        let tunnel = Directives::default().overlaid(&fields("curtsy-exit: a|curtsy-max-wait: 2m")).unwrap();
        let request = tunnel.overlaid(&fields("curtsy-max-wait: 0.5")).unwrap();
        assert_eq!((request.exit.as_deref(), request.max_wait), (Some("a"), Some(Duration::from_millis(500))));
        for wait in ["soon", "-1", "NaN", "1e400", ""] {
            assert!(tunnel.overlaid(&fields(&format!("curtsy-max-wait: {wait}"))).is_err(), "{wait}");
        }
    }
}
