//! Seeded properties: nothing that a site sends causes a panic, a hang or a faster pace.

use std::fmt::Debug;
use std::time::Duration;

use curtsy_signal::{Checks, Glob, Label, Robots, SoftBlock, decode};
use http::HeaderValue;
use pace::Outcome;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::checks::{origin, with_sentinel};
use crate::reply::{CODINGS, Reply, encode, now};

fn check<T: Debug>(cases: u32, inputs: impl Strategy<Value = T>, property: impl Fn(T)) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(429), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&inputs, |input| {
        property(input);
        Ok(())
    });
    result.unwrap();
}

/// Text glued together from a format's own pieces, which gets far deeper into a parser than random bytes do.
fn soup(pieces: &'static str, most: usize) -> impl Strategy<Value = String> {
    let piece = prop_oneof![6 => select(pieces.split('|').collect::<Vec<_>>()).prop_map(String::from), 1 => "[0-9]{1,22}", 1 => "[ -~é]"];
    vec(piece, 0..most).prop_map(|pieces| pieces.concat())
}

const VALUES: &str = "0|1|60|-|.|,|, |;|=|\"|:|/|e|s|ms|m|h|w=|r=|t=|q=|limit=|remaining=|reset=|\"a\"|1771404540|\
                      Wed, 18 Feb 2026 08:49:00 GMT|2026-02-18T08:49|Z|+01:00|9999| ";
const FIELDS: &str = "retry-after|retry-after-ms|date|age|location|content-type|content-length|content-encoding|ratelimit|\
                      ratelimit-policy|x-ratelimit-limit|x-ratelimit-remaining|x-ratelimit-reset|x-ratelimit-reset-after|\
                      x-ratelimit-usage|x-a-requestsremaining-1m|x-ratelimit-reset-ms|\
                      x-ratelimit-interval|x-app-rate-limit|x-app-rate-limit-count|x-shopify-shop-api-call-limit";
const MARKUP: &str = "<|>|</|<p>|<script>|</script>|<!--|-->|<ul>|<svg>|<select>|<style|word |\u{1b}|\u{202e}|{|}|[|]|\"|:|\
                      \"retry_after\"|\"error\"|\"THROTTLED\"|px-captcha|<input |<a |type=|<meta http-equiv=refresh content=|&#|too many requests|wait |charset=|utf-16";
const ROBOTS: &str =
    "\n|\n|\r|User-agent: |*|bot|Disallow: |Allow: |Crawl-delay: |Request-rate: |/|1|0|.|,|-|$|%|%2|#|m| |0800-0900";

#[test]
fn any_fields_give_a_sane_report_and_leave_a_429_pushback() {
    let fields = vec((select(FIELDS.split('|').collect::<Vec<_>>()), soup(VALUES, 7)), 0..7);
    check(3000, (select(&[200, 302, 403, 429, 502][..]), fields), |(status, fields)| {
        let lines: String = fields.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        let report = Reply::new(status).with(&lines).verdict().report;
        assert!(status != 429 || matches!(report.outcome, Outcome::Pushback(_)));
        assert_ne!(report.retry_after, Some(Duration::ZERO));
        for quota in report.quotas {
            assert!(quota.limit != Some(0) && quota.window != Some(Duration::ZERO), "{quota:?}");
        }
    });
}

#[test]
fn a_wait_is_never_shorter_than_asked_whatever_stands_beside_it() {
    check(2000, (1..999_999_999_u64, soup(VALUES, 6), 0..3), |(millis, noise, place)| {
        let asked = format!("{}.{:03}", millis / 1000, millis % 1000);
        let fields = match place {
            0 => format!("Retry-After: {asked}, {noise}"),
            1 => format!("Retry-After: {noise}, {asked}"),
            _ => format!("Retry-After: {noise}\nretry-after-ms: {millis}"),
        };
        assert!(Reply::new(429).with(&fields).verdict().report.retry_after >= Some(Duration::from_millis(millis)));
    });
}

#[test]
fn a_second_value_never_loosens_a_quota() {
    check(2000, (0..5000_u64, 0..100_000_u64, soup(VALUES, 5)), |(left, reset, noise)| {
        let fields =
            format!("RateLimit-Remaining: {left}, {noise}\nRateLimit-Reset: {reset}\nRateLimit-Reset: {noise}");
        let quota = Reply::new(200).with(&fields).verdict().report.quotas[0];
        assert!(quota.remaining.unwrap() <= left && quota.reset > Some(Duration::from_secs(reset)));
    });
}

#[test]
fn any_body_gives_printable_words() {
    let kinds = select(&["text/html", "application/json"][..]);
    check(
        1500,
        (select(&[200, 429][..]), kinds, vec(soup(MARKUP, 30), 1..4), 1..40_usize),
        |(status, kind, bodies, chunk)| {
            let selecting = origin(|spec| spec.selector = Some("ul > li".into()));
            for mut origin in [origin(|_| ()), selecting] {
                (0..3).for_each(|_| {
                    drop(origin.judge(&Reply::new(200).with("content-type: text/html\ncontent-length: 45000")))
                });
                for (n, body) in bodies.iter().enumerate() {
                    let verdict = origin.judge(&Reply::new(status).body(kind, body).chunked(chunk).at(n));
                    for text in verdict.evidence.iter().chain(&verdict.excerpt).chain(&origin.memory.notes(origin.now))
                    {
                        assert!(
                            text.chars().count() < 200 && !text.contains(|c: char| c.is_control() || c == '\u{202e}')
                        );
                    }
                }
            }
        },
    );
}

#[test]
fn a_sentinel_is_found_exactly_when_it_is_there() {
    check(
        300,
        ("[ab]{0,3000}", "[ab]{9,13}", select(&CODINGS[..]), 1..600_usize),
        |(page, sentinel, coding, chunk)| {
            let verdict = with_sentinel(&sentinel).judge(&Reply::page(&page).encoded(coding).chunked(chunk));
            assert_eq!(verdict.label == Label::Ok, page.contains(&sentinel));
        },
    );
}

#[test]
fn a_damaged_stream_decodes_within_its_cap() {
    let streams =
        CODINGS.map(|coding| (coding.trim_start_matches("raw-"), encode(coding, MARKUP.repeat(40).as_bytes())));
    check(1500, (select(streams.to_vec()), vec(any::<(Index, u8)>(), 1..4)), |((coding, mut wire), damage)| {
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut wire) = *byte);
        assert!(decode(Some(&HeaderValue::from_static(coding)), &wire, 5000).len() <= 5000);
    });
}

#[test]
fn further_lines_never_loosen_a_robots_limit() {
    check(3000, (1..1000_u32, soup(ROBOTS, 30), soup(ROBOTS, 6)), |(delay, noise, path)| {
        let robots = Robots::parse(format!("User-agent: bot\nCrawl-delay: {delay}\n{noise}").as_bytes());
        assert!(robots.limit("bot/1", now()).unwrap().get() <= 1.0 / f64::from(delay));
        let closed = Robots::parse(format!("User-agent: *\nDisallow: /\n{}", noise.replace("Allow", "")).as_bytes());
        assert!(!closed.allows("curl", &format!("/{path}")));
    });
}

#[test]
fn the_essentials_of_a_robots_file_say_what_the_file_does() {
    check(3000, (soup(ROBOTS, 40), soup(MARKUP, 3), soup(ROBOTS, 40)), |(before, markup, after)| {
        let file = format!("{before}{markup}\nSitemap: /pages.xml\n{after}");
        assert_eq!(Robots::parse(&Robots::essentials(file.as_bytes())), Robots::parse(file.as_bytes()));
    });
    assert_eq!(
        *Robots::essentials(b"# Hello\nUser-Agent: *\nSitemap: /a\nDisallow: /b # c\n"),
        *b"useragent:*\ndisallow:/b\n"
    );
    assert_eq!(*Robots::essentials(b"<html>\nUser-agent: *\nDisallow: /"), *b"");
}

#[test]
fn a_glob_agrees_with_exhaustive_search() {
    fn slowly(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'*', rest)) => (0..=text.len()).any(|skip| slowly(rest, &text[skip..])),
            Some((first, rest)) => text.first() == Some(first) && slowly(rest, &text[1..]),
        }
    }
    check(3000, ("[aé*]{0,6}", "[aé]{0,7}"), |(pattern, text)| {
        assert_eq!(Glob::new(&pattern).matches(&text), slowly(pattern.as_bytes(), text.as_bytes()));
    });
}

#[test]
fn any_selector_is_refused_by_name_or_can_be_run() {
    let pieces = "ul|.a|#b|*| |>|,|+|[|]|=|^=|\"|:not(|)|:nth-child(|2n|-|:first-child|:is(|::|\\";
    check(2000, soup(pieces, 7), |selector| {
        match Checks::new(&SoftBlock { selector: Some(selector), ..SoftBlock::default() }) {
            Ok(checks) => {
                let mut origin = crate::reply::Origin { checks, ..Default::default() };
                let label = origin.judge(&Reply::page("<ul class=a id=b><li x=''>")).label;
                assert!(matches!(label, Label::Ok | Label::SoftBlock));
            }
            Err(error) => assert_eq!(error.key(), "selector"),
        }
    });
}
