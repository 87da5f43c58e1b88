//! Hosts, patterns for origins and Redis URLs.
#![no_main]

use configuration::{Endpoint, Host, Pattern};
use store::RedisAddress;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Two spellings of one host would get two paces.
    if let Ok(host) = text.parse::<Host>() {
        assert_eq!(host.to_string().parse(), Ok(host));
    }
    if let Ok(endpoint) = text.parse::<Endpoint>() {
        assert_eq!(endpoint.origin().parse().map(|again: Endpoint| again.origin()), Ok(endpoint.origin()));
    }
    if let Ok(pattern) = text.parse::<Pattern>() {
        assert_eq!(pattern.matches(&pattern.endpoint.host, pattern.endpoint.port.unwrap_or(80)), !pattern.subdomains);
    }
    if let Ok(redis) = text.parse::<RedisAddress>() {
        assert!(!redis.to_string().contains('@'));
    }
});
