//! A file for `curtsy import`: any bytes, and a good file with a part of it replaced.
#![no_main]

const GOOD: &[u8] = br#"{"format":"curtsy-export","version":1,"origins":[{"origin":"shop.test","knees":[{"exit":"a",
"scope":"exit","rate":29.3,"basis":"pushback","measured_at":"2026-12-25T09:30:00Z","allowance":23}],"routes":[{"route":
"GET /search/*","rate":2,"measured_at":"2026-12-25T09:30:00Z","allowance":3,"refusals":4}]}]}"#;

libfuzzer_sys::fuzz_target!(init: assert!(proxy::transfer::parse_export(GOOD).is_ok()), |input: (u16, u8, &[u8])| {
    let (at, removed, inserted) = input;
    let at = usize::from(at) % GOOD.len();
    let edited = [&GOOD[..at], inserted, GOOD.get(at + usize::from(removed)..).unwrap_or_default()].concat();
    for file in [inserted, &edited] {
        if let Err(reason) = proxy::transfer::parse_export(file) {
            assert!(!reason.is_empty());
        }
    }
});
