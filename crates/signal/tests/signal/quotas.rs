//! Every dialect of quota fields. The clock stands at 1771404480.

use pace::{Outcome, Signal};

use crate::reply::{Origin, Reply};

/// Each quota as `remaining/limit reset window`, in seconds, with `-` for what is not given.
fn quotas(fields: &str) -> Vec<String> {
    fn show(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    let seconds = |span: Option<std::time::Duration>| show(span.map(|span| span.as_micros() as f64 / 1e6));
    let quotas = Reply::new(200).with(fields).verdict().report.quotas;
    quotas
        .iter()
        .map(|q| format!("{}/{} {} {}", show(q.remaining), show(q.limit), seconds(q.reset), seconds(q.window)))
        .collect()
}

macro_rules! dialects {
    ($($name:ident: $fields:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            let expected: &[&str] = &$expected;
            assert_eq!(quotas($fields), expected);
        }
    )*};
}

dialects! {
    reads_the_early_ietf_form: "RateLimit-Limit: 100, 100;w=10\nRateLimit-Remaining: 50\nRateLimit-Reset: 50" => ["50/100 51 10"];
    reads_stacked_early_policies: "RateLimit-Limit: 10, 10;w=1, 50;w=60\nRateLimit-Remaining: 9" => ["9/10 - 1", "-/50 - 60"];
    reads_a_policy_beside_separate_fields: "RateLimit-Limit: 100\nRateLimit-Remaining: 5\nRateLimit-Policy: 100;w=900" => ["5/100 - 900"];
    reads_ietf_draft_7: "RateLimit: limit=100, remaining=50, reset=5\nRateLimit-Policy: 100;w=60" => ["50/100 6 60"];
    reads_ietf_draft_8_and_every_policy_binds:
        "RateLimit: \"default\";r=50;t=30\nRateLimit-Policy: \"a\";q=10;w=1, \"b\";q=100;w=60" => ["50/- 31 -", "-/10 - 1", "-/100 - 60"];
    joins_a_state_to_its_policy:
        "RateLimit: \"a,1\"; r=9; t=1, \"b\";r=70;t=40;pk=:YQ==:\nRateLimit-Policy: \"b\";q=100;w=60\nRateLimit-Policy: \"a,1\";q=10;w=1"
        => ["9/10 2 1", "70/100 41 60"];
    a_quota_of_bytes_is_not_a_rate: "RateLimit: \"up\";r=0;t=9\nRateLimit-Policy: \"up\";q=65535;qu=\"content-bytes\";w=10" => [];
    reads_the_editors_copy: "RateLimit: default;a=50;w=30" => ["50/- 31 -"];
    reads_github: "X-RateLimit-Limit: 60\nX-RateLimit-Remaining: 59\nX-RateLimit-Used: 1\nX-RateLimit-Reset: 1771404540" => ["59/60 61 -"];
    reads_gitlab: "RateLimit-Limit: 600\nRateLimit-Remaining: 3\nRateLimit-Reset: 1771404540\nRateLimit-ResetTime: x" => ["3/600 61 -"];
    reads_x: "x-rate-limit-limit: 15\nx-rate-limit-remaining: 14\nx-rate-limit-reset: 1771405380" => ["14/15 901 -"];
    reads_reddit: "x-ratelimit-remaining: 0.0\nx-ratelimit-used: 100\nx-ratelimit-reset: 212" => ["0/- 213 -"];
    reads_discord: "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 1771404544.57\nX-RateLimit-Reset-After: 64.57" => ["1/- 64.58 -"];
    reads_mastodon: "X-RateLimit-Remaining: -2\nX-RateLimit-Limit: 300\nX-RateLimit-Reset: 2026-02-18T08:50:00.250000Z" => ["0/300 121.25 -"];
    reads_atlassian_to_the_end_of_its_minute: "X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 2026-02-18T08:50Z" => ["7/- 180 -"];
    reads_openai: "x-ratelimit-remaining-requests: 59\nx-ratelimit-reset-requests: 6m0s\nx-ratelimit-remaining-tokens: 0" => ["59/- 361 -"];
    reads_openais_milliseconds: "x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 9\nx-ratelimit-reset-requests: 17ms" => ["9/60 0.018 -"];
    reads_anthropic: "anthropic-ratelimit-requests-remaining: 4\nanthropic-ratelimit-requests-reset: 2026-02-18T08:48:09Z" => ["4/- 10 -"];
    reads_crossref: "X-Rate-Limit-Limit: 50\nX-Rate-Limit-Interval: 1s" => ["-/50 - 1"];
    reads_docker_hub: "ratelimit-limit: 100;w=21600\nratelimit-remaining: 76;w=21600" => ["76/100 - 21600"];
    reads_shopify: "X-Shopify-Shop-Api-Call-Limit: 32/40" => ["8/40 - 20"];
    reads_riot: "X-App-Rate-Limit: 20:1,100:120\nX-App-Rate-Limit-Count: 60:120,3:1" => ["17/20 - 1", "40/100 - 120"];
    reads_strava: "X-RateLimit-Limit: 200,2000\nX-RateLimit-Usage: 20,1999" => ["180/200 721 900", "1/2000 54721 86400"];
    reads_hugging_face: "ratelimit: \"api\";r=499;t=81\nratelimit-policy: \"fixed window\";\"api\";q=500;w=300" => ["499/500 82 300"];
    reads_kong: "X-RateLimit-Limit-Minute: 10\nX-RateLimit-Remaining-Minute: 9\nX-RateLimit-Remaining-Day: 3" => ["9/10 - 60", "3/- - 86400"];
    reads_a_reset_in_epoch_milliseconds: "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 1771404540500" => ["1/- 61.5 -"];
    reads_a_reset_as_an_http_date: "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: Wed, 18 Feb 2026 08:49:00 GMT" => ["1/- 61 -"];
    a_past_reset_is_no_wait: "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1771400000" => ["0/- 0 -"];
    a_reset_counts_from_the_sites_clock: "Date: Wed, 18 Feb 2026 07:48:00 GMT\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1771400890" => ["0/- 11 -"];
    doubled_values_take_the_stricter: "X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 91, 8\nX-RateLimit-Reset: 5\nX-RateLimit-Reset: 9" => ["8/100 10 -"];
    lists_of_equal_length_are_windows_by_position:
        "X-RateLimit-Limit: 2, 900\nX-RateLimit-Remaining: 0, 800\nX-RateLimit-Reset: 1, 5000" => ["0/2 2 -", "800/900 5001 -"];
    reads_any_prefix_and_order: "X-Shop-RateLimit-Hour-Limit: 90\nX-Shop-RateLimit-Remaining-Hourly: 7" => ["7/90 - 3600"];
    reads_words_that_are_written_as_one: "X-Dns-RequestLimit: 90\nX-Dns-RequestsRemaining: 7" => ["7/90 - -"];
    reads_a_limit_that_is_not_named: "X-Rate-Limit: 50\nX-Rate-Limit-Interval: 1s" => ["-/50 - 1"];
    reads_an_interval_in_milliseconds:
        "X-Crm-RateLimit-Max: 90\nX-Crm-RateLimit-Remaining: 7\nX-Crm-RateLimit-Interval-Milliseconds: 10000" => ["7/90 - 10"];
    reads_a_quota_as_json: r#"X-RateLimit: {"period":300,"limit":90,"remaining":7,"until":"2026-02-18T08:49:00Z"}"# => ["7/90 61 300"];
    a_lone_decimal_limit_is_a_rate: "X-Shop-RateLimit-Limit: 0.5" => ["-/1 - 2"];
    a_stated_reset_beats_the_length_of_the_window:
        "RateLimit-Limit: 10\nRateLimit-Remaining: 0\nRateLimit-Reset: 5\nX-RateLimit-Limit-Minute: 10\nX-RateLimit-Remaining-Minute: 0" => ["0/10 6 60"];
    a_lone_reset_is_that_of_the_spent_window:
        "X-RateLimit-Reset: 5\nX-RateLimit-Remaining-Hour: 0\nX-RateLimit-Remaining-Day: 9" => ["0/- 6 3600", "9/- - 86400"];
    pages_and_balances_are_not_quotas:
        "X-Page-Limit: 50\nX-Page-Remaining: 0\nX-RateLimit-Prepaid-Remaining: 0\nX-Storage-Quota-Remaining: 0" => [];
    an_age_of_one_may_be_rounding: "Age: 1\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 60" => ["0/- 61 -"];
    a_negative_limit_is_unknown: "X-RateLimit-Limit: -1\nX-RateLimit-Remaining: -1\nX-RateLimit-Reset: 0" => [];
    a_cached_reply_has_no_quota: "Age: 3\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 60" => [];
    an_age_of_zero_is_fresh: "Age: 0\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 60" => ["0/- 61 -"];
    a_limit_alone_says_nothing: "X-RateLimit-Limit: 60\nX-RateLimit-Remaining: many" => [];
}

#[test]
fn a_clock_that_agrees_with_the_date_is_used_for_its_fraction() {
    let mut origin = Origin::default();
    origin.wait(0.75);
    let fields = "Date: Wed, 18 Feb 2026 08:48:00 GMT\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1771404490";
    assert_eq!(origin.judge(&Reply::new(200).with(fields)).report.quotas[0].reset.unwrap().as_millis(), 10_250);
}

#[test]
fn each_named_resource_has_its_own_quota() {
    let resource =
        |more: &str| Reply::new(200).with(&format!("x-ratelimit-remaining: 1\n{more}")).verdict().report.resource;
    let [search, core] = ["x-ratelimit-resource: search", "x-ratelimit-resource: core"].map(resource);
    assert!(search != core && search != 0 && core != 0);
    assert_eq!(resource(""), 0);
    assert_eq!(resource("x-ratelimit-scope: user\nx-ratelimit-bucket: core"), core);
    assert_eq!(resource("x-shop-rate-limit-group: search"), search);
}

#[test]
fn a_403_is_pushback_only_when_nothing_remains() {
    let outcome =
        |status, left| Reply::new(status).with(&format!("X-RateLimit-Remaining: {left}")).verdict().report.outcome;
    assert_eq!(outcome(403, 0), Outcome::Pushback(Signal::QuotaSpent));
    assert_eq!(outcome(403, 5), Outcome::Denial(Signal::Forbidden));
    assert_eq!(outcome(200, 0), Outcome::Clean);
}
