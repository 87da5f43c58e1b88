//! The head of an HTTP/1 reply, however malformed.
#![no_main]

use proxy::reply_head::{Scan, complete_at_close, scan};

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    for start in [&b"HTTP/"[..], b"HTTP/1.1 200 OK\r\n"] {
        let bytes = [start, rest].concat();
        complete_at_close(&bytes);
        let Scan::Head(head) = scan(&bytes) else { continue };
        assert!(head.length <= bytes.len());
        if let Some(repaired) = head.repaired {
            let Scan::Head(again) = scan(&repaired) else { panic!("a repaired head is no head") };
            assert_eq!(again.length, repaired.len(), "the repair would pass part of the head for body");
        }
    }
});
