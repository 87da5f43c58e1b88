//! A reply's fields. Each line's first byte picks the name.
#![no_main]

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pace::{Moment, Outcome};
use signal::{Checks, Head, Inspection, Memory, Role, Sender};

const NAMES: &str = "retry-after retry-after-ms date age location content-type content-length content-encoding \
    ratelimit ratelimit-policy x-ratelimit-limit x-ratelimit-remaining x-ratelimit-reset x-ratelimit-reset-after \
    x-a-requestsremaining-1m x-ratelimit-reset-ms x-ratelimit-reset-tokens x-ratelimit-bucket \
    x-ratelimit-usage x-ratelimit-interval x-app-rate-limit x-app-rate-limit-count x-shopify-shop-api-call-limit \
    proxy-status zyte-error-type";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut headers = HeaderMap::new();
    for (&pick, value) in data.split(|&b| b == b'\n').filter_map(<[u8]>::split_first) {
        if let Some((name, value)) = NAMES.split(' ').cycle().nth(pick.into()).zip(HeaderValue::from_bytes(value).ok())
        {
            headers.append(name, value);
        }
    }
    signal::exit_error(StatusCode::BAD_GATEWAY, &headers);
    for status in [StatusCode::OK, StatusCode::FOUND, StatusCode::TOO_MANY_REQUESTS] {
        let head = Head {
            method: &Method::GET,
            host: "shop.test",
            path_and_query: "/a/b?c",
            url: 1,
            status,
            headers: &headers,
            now: Moment::from_unix(Duration::from_secs(1_771_404_480)),
            sender: Sender::default(),
            role: Role::Request,
        };
        let (checks, mut memory) = (Checks::default(), Memory::<()>::default());
        let report = Inspection::start(&head, &checks, &mut memory).end(&head, false).judge(&head, &mut memory).report;
        assert!(status != StatusCode::TOO_MANY_REQUESTS || matches!(report.outcome, Outcome::Pushback(_)));
        assert_ne!(report.retry_after, Some(Duration::ZERO));
        assert!(report.quotas.iter().all(|quota| quota.limit != Some(0) && quota.window != Some(Duration::ZERO)));
    }
});
