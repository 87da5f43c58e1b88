//! Every form of "come back later". The clock stands at 08:48:00 on 18 February 2026.

use std::time::Duration;

use curtsy_signal::{Label, RetryAdvice};
use pace::{Outcome, Signal};

use crate::reply::{Origin, Reply, listing};

fn wait(fields: &str) -> Option<f64> {
    let verdict = Reply::new(429).with(fields).verdict();
    assert!(matches!(verdict.report.outcome, Outcome::Pushback(_)), "{fields}");
    verdict.report.retry_after.map(|wait| wait.as_secs_f64())
}

fn assert_waits(seconds: f64, values: &[&str]) {
    for value in values {
        assert_eq!(wait(&format!("Retry-After: {value}")), Some(seconds), "{value}");
    }
}

#[test]
fn seconds_are_never_rounded_down() {
    assert_waits(120.0, &["120", "+120", "\"120\"", "120.0", "120s", "120 seconds", "2m", "2m0s", "120;x=1", "1.2e2"]);
    assert_waits(0.503, &["0.503", ".503", "503ms"]);
    assert_waits(1e-9, &["0.0000000000001"]);
}

#[test]
fn a_date_gets_a_second_for_its_rounding() {
    let http = ["Wed, 18 Feb 2026 08:49:00 GMT", "Wednesday, 18-Feb-26 08:49:00 GMT", "Wed Feb 18 08:49:00 2026"];
    let loose = ["Wed, 18 Feb 2026 09:49:00 +0100", "Wed, 18 Feb 2026 08:49:00 UTC", "Mon, 18 Feb 2026 08:49:00 GMT"];
    let iso = ["2026-02-18T08:49:00Z", "2026-02-18T03:49:00-05:00", "2026-02-18T08:49:00.000Z", "2026-02-18 08:49:00"];
    assert_waits(61.0, &[&http[..], &loose, &iso].concat());
}

#[test]
fn a_date_counts_from_the_sites_clock() {
    for hour in ["07", "09"] {
        let fields = format!("Date: Wed, 18 Feb 2026 {hour}:00:00 GMT\nRetry-After: Wed, 18 Feb 2026 {hour}:00:04 GMT");
        assert_eq!(wait(&fields), Some(5.0));
    }
    assert_eq!(wait("Date: today\nRetry-After: Wed, 18 Feb 2026 08:48:04 GMT"), Some(5.0));
}

#[test]
fn of_several_the_largest_counts() {
    assert_waits(120.0, &["30,120", "120, 30", "soon, 120", "Wed, 18 Feb 2026 08:49:00 GMT, 120"]);
    assert_waits(
        61.0,
        &["5, Wed, 18 Feb 2026 08:49:00 GMT", "Wed, 18 Feb 2026 08:48:09 GMT, Wed, 18 Feb 2026 08:49:00 GMT"],
    );
    assert_eq!(wait("Retry-After: 120\nRetry-After: 30"), Some(120.0));
}

#[test]
fn a_number_near_now_is_an_epoch() {
    assert_waits(61.0, &["1771404540", "1771404540000"]);
}

#[test]
fn an_absurd_wait_saturates() {
    let numbers = ["9223372037", "99999999999999999999", "1e999", "2147483647", "99999999999999999999h"];
    let dates = [
        "Fri, 31 Dec 99999 23:59:59 GMT",
        "Fri, 31 Dec 9999 23:59:59 GMT",
        "9999-12-31T23:59:59Z",
        "99999-01-01T00:00:00Z",
    ];
    assert_waits(315_360_000.0, &[&numbers[..], &dates].concat());
}

#[test]
fn a_useless_value_is_pushback_without_a_hint() {
    for value in
        ["0", "-5", "soon", "", "NaN", "inf", "1771404000", "Tue, 17 Feb 2026 08:49:00 GMT", "1969-01-01T00:00:00Z"]
    {
        assert_eq!(wait(&format!("Retry-After: {value}")), None, "{value}");
        let outcome = Reply::new(503).with(&format!("Retry-After: {value}")).verdict().report.outcome;
        assert_eq!(outcome, Outcome::Pushback(Signal::RetryAfter));
    }
}

#[test]
fn milliseconds_have_fields_of_their_own() {
    assert_eq!(wait("retry-after-ms: 3500"), Some(3.5));
    assert_eq!(wait("x-ms-retry-after-ms: 250"), Some(0.25));
}

#[test]
fn a_json_refusal_may_name_the_wait() {
    let bodies =
        [r#"{"retry_after": 3.5}"#, r#"{"parameters": {"retry_after": "3.5"}}"#, r#"{"retry_after_ms": 3500}"#];
    for (body, status) in bodies.into_iter().zip([429, 400, 503]) {
        for reply in [Reply::new(status).json(body), Reply::new(status).json(body).encoded("gzip").chunked(5)] {
            let verdict = reply.verdict();
            assert_eq!(
                (verdict.label, verdict.report.retry_after),
                (Label::Throttled, Some(Duration::from_millis(3500)))
            );
        }
    }
}

#[test]
fn a_value_is_milliseconds_only_when_the_quota_agrees() {
    let beside =
        |value, reset| wait(&format!("Retry-After: {value}\nRateLimit-Remaining: 0\nRateLimit-Reset: {reset}"));
    assert_eq!(beside(60_000, 58), Some(60.0));
    assert_eq!(beside(60_000, 5), Some(60_000.0));
    assert_eq!(beside(3600, 3), Some(3600.0));
}

#[test]
fn on_a_200_it_holds_without_a_cut() {
    let page = Reply::page(listing()).with("Retry-After: 4");
    let verdict = page.verdict();
    assert_eq!((verdict.report.outcome, verdict.label, verdict.retry), (Outcome::Clean, Label::Ok, RetryAdvice::No));
    assert_eq!(verdict.report.retry_after, Some(Duration::from_secs(4)));
    assert_eq!(page.with("Age: 9").verdict().report.retry_after, None);
}

#[test]
fn on_a_202_or_a_redirect_it_is_only_passed_on() {
    for status in [202, 301, 303] {
        let verdict = Reply::new(status).with("Retry-After: 30\nLocation: /job/1").verdict();
        assert_eq!(
            (verdict.report.outcome, verdict.report.retry_after, verdict.retry),
            (Outcome::Clean, None, RetryAdvice::No)
        );
    }
}

#[test]
fn on_a_server_error_it_delays_only_that_request() {
    for status in [500, 502, 504, 520, 521, 522, 523, 524] {
        let verdict = Reply::new(status).with("Retry-After: 60").verdict();
        assert_eq!(verdict.retry, RetryAdvice::After(Duration::from_secs(60)));
        assert_eq!((verdict.report.outcome, verdict.report.retry_after), (Outcome::Failure(Signal::ServerError), None));
    }
}

fn held(reply: Reply) -> Option<f64> {
    reply.verdict().report.retry_after.map(|wait| wait.as_secs_f64())
}

/// As Flask-Limiter sends them on every reply: the reset rounded up, and the wait for it rounded down.
fn limiter_fields(remaining: u32, wait: u32) -> String {
    format!(
        "X-RateLimit-Limit: 120\nX-RateLimit-Remaining: {remaining}\nX-RateLimit-Reset: 1771404541\nRetry-After: {wait}"
    )
}

#[test]
fn a_wait_that_repeats_the_reset_of_an_unspent_quota_is_a_countdown() {
    for status in [200, 403, 404] {
        let verdict = Reply::new(status).with(&limiter_fields(7, 60)).verdict();
        assert_eq!((verdict.label, verdict.retry, verdict.report.retry_after), (Label::Ok, RetryAdvice::No, None));
    }
    for status in [429, 503] {
        assert_eq!(held(Reply::new(status).with(&limiter_fields(7, 60))), Some(60.0));
    }
    assert_eq!(held(Reply::new(403).with(&limiter_fields(0, 60))), Some(60.0));
    assert_eq!(held(Reply::new(200).with(&limiter_fields(0, 60))), None, "the spent quota holds");
}

#[test]
fn a_wait_that_names_another_time_than_the_reset_is_meant() {
    for (status, wait) in [(200, 30), (403, 30), (403, 90)] {
        assert_eq!(held(Reply::new(status).with(&limiter_fields(7, wait))), Some(wait.into()));
    }
}

#[test]
fn a_wait_of_zero_does_not_make_an_error_pushback() {
    for status in [404, 414] {
        assert_eq!(Reply::new(status).with("Retry-After: 0").verdict().report.outcome, Outcome::Clean);
    }
}

/// Which of these 200s hold the origin. Each is the seconds since the last, and its `Retry-After`.
fn holds<const N: usize>(replies: [(f64, u32); N]) -> [bool; N] {
    let mut origin = Origin::default();
    replies.map(|(gap, wait)| {
        origin.wait(gap);
        origin.judge(&Reply::new(200).with(&format!("Retry-After: {wait}"))).report.retry_after.is_some()
    })
}

#[test]
fn a_bare_wait_on_a_200_holds_until_it_proves_to_count_down() {
    assert_eq!(holds([(0.0, 40), (0.3, 40), (1.7, 38), (39.0, 59)]), [true, true, false, false]);
    assert_eq!(holds([(0.0, 4), (0.5, 4), (2.0, 4), (5.0, 4)]), [true; 4]);
    assert_eq!(holds([(0.0, 40), (2.0, 38), (2.0, 300)]), [true, false, true]);
}

#[test]
fn an_archived_reply_is_a_document_whatever_it_says() {
    for status in [200, 403, 429, 503] {
        let fields = "Memento-Datetime: Mon, 02 Mar 2020 10:00:00 GMT\nRetry-After: 9\nX-Orig-RateLimit-Remaining: 0";
        let verdict = Reply::new(status).html("<h1>Too many requests</h1>").with(fields).verdict();
        assert_eq!(
            (verdict.report.outcome, verdict.label, verdict.retry),
            (Outcome::Clean, Label::Ok, RetryAdvice::No)
        );
        assert_eq!((verdict.report.retry_after, verdict.report.quotas.len()), (None, 0));
    }
}

#[test]
fn a_refusal_may_name_its_wait_in_any_json_member() {
    for (body, seconds) in [
        (r#"{"error":{"details":[{"retryDelay":"7.5s"}]}}"#, 7.5),
        (r#"{"wait_ms":1500,"retry_count":9}"#, 1.5),
        (r#"{"retryAfterMinutes":2}"#, 120.0),
        (r#"{"retry_at":"2026-02-18T08:49:00Z"}"#, 61.0),
        (r#"{"rate":{"reset":1771404490}}"#, 11.0),
        (r#"{"detail":"Throttled. Expected available in 12 seconds."}"#, 12.0),
    ] {
        assert_eq!(held(Reply::new(429).json(body)), Some(seconds), "{body}");
    }
}

#[test]
fn a_refusal_may_name_its_wait_in_a_sentence() {
    for (sentence, seconds) in [
        ("Please try again in <b>5</b> minutes.", Some(300.0)),
        ("Wait 4 second(s) and try again.", Some(4.0)),
        ("Come back in about an hour!", Some(3600.0)),
        ("Retry in 1 minute and 30 seconds", Some(90.0)),
        ("Blocked until 2026-02-18T08:49:00Z.", Some(61.0)),
        ("Banned until 1771404540000. Use the stream.", Some(61.0)),
        ("Try again after Wed, 18 Feb 2026 08:49:00 GMT", Some(61.0)),
        ("The limit resets at 09:00 UTC.", Some(721.0)),
        ("Réessayez dans 2 minutes.", Some(120.0)),
        ("You may send 100 requests in 24 hours. Try again later.", None),
    ] {
        assert_eq!(held(Reply::new(429).html(sentence)), seconds, "{sentence}");
    }
}

#[test]
fn a_sentence_with_a_wait_does_not_make_an_error_a_refusal() {
    let verdict = Reply::new(409).json(r#"{"message":"The export is running. Try again in 5 minutes."}"#).verdict();
    assert_eq!((verdict.report.outcome, verdict.report.retry_after), (Outcome::Clean, None));
}

#[test]
fn in_a_good_reply_only_a_top_level_backoff_counts() {
    let on_200 = |body| held(Reply::new(200).json(body));
    assert_eq!([r#"{"items":[1],"backoff":6}"#, r#"{"retry_after":6}"#].map(on_200), [Some(6.0); 2]);
    for data in [r#"{"job":{"retry_after":6}}"#, r#"{"delay":6}"#, r#"{"id":1,"backoff":6}"#, r#"{"note":"wait 6s"}"#] {
        assert_eq!(on_200(data), None, "{data}");
    }
}

#[test]
fn a_refusal_waits_for_a_token_quota_unless_some_is_left() {
    assert_eq!(wait("x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6s"), Some(7.0));
    assert_eq!(wait("x-rate-limit-reset-tokens: 6"), Some(7.0));
    assert_eq!(wait("x-ratelimit-remaining-tokens: 900\nx-ratelimit-reset-tokens: 6h"), None);
    assert_eq!(held(Reply::new(200).with("x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6s")), None);
}
