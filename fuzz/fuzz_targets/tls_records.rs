//! Both directions of a tunnel whose requests are counted.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(bool, &[u8])>)| {
    let (offers_http2, reads) = input;
    let (mut whole, mut bytewise) =
        (proxy::RequestCounter::new(offers_http2), proxy::RequestCounter::new(offers_http2));
    for (is_from_site, mut bytes) in reads {
        if is_from_site {
            whole.on_site_bytes(bytes);
            bytes.chunks(1).for_each(|byte| bytewise.on_site_bytes(byte));
        } else {
            let expected: Vec<_> = bytes.chunks(1).filter_map(|mut byte| bytewise.find_request(&mut byte)).collect();
            let found: Vec<_> = std::iter::from_fn(|| whole.find_request(&mut bytes)).collect();
            assert_eq!(found, expected, "the count depends on how the bytes are split");
        }
    }
});
