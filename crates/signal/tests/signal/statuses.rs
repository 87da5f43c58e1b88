//! What a status means by itself, and whose it is.

use curtsy_signal::{Label, RetryAdvice, Verdict, exit_error};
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

fn exit_mark(status: u16, fields: &str) -> Option<&'static str> {
    let reply = Reply::new(status).with(fields);
    exit_error(reply.head(now()).status, &reply.headers)
}

#[test]
fn an_exits_own_reply_is_named() {
    assert_eq!(exit_mark(407, ""), Some("407"));
    assert_eq!([401, 200].map(|status| exit_mark(status, "Server: tinyproxy/1.11.1")), [Some("tinyproxy"), None]);
    for mark in
        ["x-brd-err-code", "X-Crawlera-Error", "Zyte-Error-Type", "X-Webshare-Error", "X-SOAX-Error", "X-Squid-Error"]
    {
        assert_eq!(exit_mark(502, &format!("{mark}: no_peers")), Some(&*mark.to_lowercase()));
    }
}

#[test]
fn a_ban_or_an_unmarked_failure_is_the_sites() {
    for fields in
        ["X-Crawlera-Error: banned", "Zyte-Error-Type: banned", "Zyte-Error-Type: /download/website-ban", "Via: squid"]
    {
        assert_eq!(exit_mark(503, fields), None, "{fields}");
    }
}
