//! Every form of "come back later". The clock stands at 08:48:00 on 18 February 2026.

use std::time::Duration;

use curtsy_signal::{Label, RetryAdvice};
use pace::{Outcome, Signal};

use crate::reply::{Reply, listing};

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
    assert_eq!(Reply::new(200).json(bodies[0]).verdict().report.retry_after, None, "on a 200 it is data");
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
