//! What a status means by itself, and whose it is.

use curtsy_signal::{Label, RetryAdvice, Verdict, exit_error, may_be_exit_error};
use pace::{Outcome, Signal};

use crate::reply::{Reply, now};

pub fn gist(verdict: &Verdict) -> (Outcome, Label, RetryAdvice) {
    (verdict.report.outcome, verdict.label, verdict.retry)
}

#[test]
fn each_status_has_its_meaning() {
    for status in 100..=998 {
        let expected = match status {
            418 | 420 | 429 | 430 | 509 | 529 => {
                (Outcome::Pushback(Signal::TooManyRequests), Label::Throttled, RetryAdvice::Yes)
            }
            403 => (Outcome::Denial(Signal::Forbidden), Label::Ok, RetryAdvice::No),
            503 => (Outcome::Failure(Signal::ServerError), Label::Throttled, RetryAdvice::Yes),
            502 | 504 | 520..=524 => (Outcome::Failure(Signal::ServerError), Label::Ok, RetryAdvice::Yes),
            _ => (Outcome::Clean, Label::Ok, RetryAdvice::No),
        };
        let verdict = Reply::new(status).html("<p>Hello").verdict();
        assert_eq!(gist(&verdict), expected, "{status}");
        assert_eq!((verdict.report.status, verdict.report.body_bytes), (Some(status), Some(8)));
    }
}

#[test]
fn any_4xx_or_503_with_a_retry_after_is_pushback() {
    for status in [400, 401, 403, 404, 413, 503] {
        let verdict = Reply::new(status).with("Retry-After: 7").verdict();
        assert_eq!(gist(&verdict), (Outcome::Pushback(Signal::RetryAfter), Label::Throttled, RetryAdvice::Yes));
        assert_eq!(verdict.report.retry_after.unwrap().as_secs(), 7);
    }
}

#[test]
fn an_excerpt_is_short_and_safe_to_print() {
    let page = format!(
        "<style>p{{}}</style><title>Slow\x1b[2J\u{202e} down</title><!-- x --><SCRIPT>a<b</SCRIPT>\n{}",
        "é ".repeat(900)
    );
    let excerpt = Reply::new(429).html(page).verdict().excerpt.unwrap();
    assert!(excerpt.starts_with("Slow[2J down é é") && excerpt.ends_with('…'), "{excerpt}");
    assert_eq!(excerpt.chars().count(), 121);
}

fn exit_mark(status: u16, fields: &str) -> Option<String> {
    let reply = Reply::new(status).with(fields);
    exit_error(reply.head(now()).status, &reply.headers).map(str::to_owned)
}

fn is_doubtful(status: u16, fields: &str) -> bool {
    let reply = Reply::new(status).with(fields);
    exit_mark(status, fields).is_none() && may_be_exit_error(reply.head(now()).status, &reply.headers)
}

#[test]
fn an_exits_own_reply_is_named() {
    assert_eq!(exit_mark(407, "").unwrap(), "407");
    assert_eq!(exit_mark(401, "Server: tinyproxy/1.11.1").unwrap(), "tinyproxy");
    assert_eq!(exit_mark(200, "Server: tinyproxy/1.11.1"), None);
    let marks = "x-brd-err-code x-brd-error X-Luminati-Error X-Crawlera-Error Zyte-Error-Type X-Webshare-Error \
        X-SOAX-Error X-Squid-Error X-Smokescreen-Error X-Error-Description";
    for mark in marks.split_whitespace() {
        assert_eq!(exit_mark(502, &format!("{mark}: no_peers")), Some(mark.to_lowercase()));
    }
}

#[test]
fn only_the_nearest_intermediarys_proxy_status_is_the_exits() {
    let mark = |status, value: &str| exit_mark(status, &format!("Proxy-Status: {value}"));
    let vendors = r#"gateway.example; received-status=400; error=destination_ip_unroutable; details="no, not; this""#;
    assert_eq!(mark(400, vendors).unwrap(), "destination_ip_unroutable");
    assert_eq!(mark(504, "cdn, gateway; error=dns_timeout").unwrap(), "dns_timeout");
    assert_eq!(mark(504, "cdn; error=connection_timeout, gateway; received-status=504"), None);
    assert_eq!(mark(200, "gateway; error=dns_timeout"), None);
    assert_eq!(mark(502, r#"gateway; error="user:s3cr3t""#), None);
}

#[test]
fn an_error_that_a_site_could_have_sent_is_only_doubtful() {
    assert!(is_doubtful(503, "") && is_doubtful(403, "X-Error-Description: restricted target"));
    assert!(is_doubtful(403, "Proxy-Status: edge; error=http_request_denied"));
    assert!(is_doubtful(429, "Proxy-Status: edge; error=connection_limit_reached"));
    assert!(!is_doubtful(429, "") && !is_doubtful(404, "") && !is_doubtful(503, "X-Crawlera-Error: banned"));
}

#[test]
fn a_ban_or_an_unmarked_failure_is_the_sites() {
    for fields in
        ["X-Crawlera-Error: banned", "Zyte-Error-Type: banned", "Zyte-Error-Type: /download/website-ban", "Via: squid"]
    {
        assert_eq!(exit_mark(503, fields), None, "{fields}");
    }
}
