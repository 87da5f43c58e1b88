//! A body that claims each coding.
#![no_main]

use http::HeaderValue;

libfuzzer_sys::fuzz_target!(|wire: &[u8]| {
    for coding in ["gzip", "deflate", "br", "zstd"] {
        assert!(signal::decode(Some(&HeaderValue::from_static(coding)), wire, 10_000).len() <= 10_000);
    }
});
