//! What a client sends first, on the port and in a tunnel.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u16, &[u8])| {
    let (cut, bytes) = input;
    if let Some(early) = proxy::detect_protocol(bytes.get(..cut.into()).unwrap_or(bytes)) {
        assert_eq!(proxy::detect_protocol(bytes), Some(early), "more bytes changed the decision");
    }
    if let Some(escaped) = proxy::escape_target(bytes) {
        assert!(escaped.len() > bytes.len() && proxy::escape_target(&escaped).is_none());
    }
});
