//! A client's HEADERS frame, whose path may need escaping.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (flags, block) = input;
    let frame = [&(block.len() as u32).to_be_bytes()[1..], &[1, flags, 0, 0, 0, 1], block].concat();
    if let Some(escaped) = proxy::escape_headers(&frame, flags) {
        assert_eq!(escaped[..3], (escaped.len() as u32 - 9).to_be_bytes()[1..]);
        assert_eq!(proxy::escape_headers(&escaped, flags), None, "it needs escaping again");
    }
});
