//! A path on the first line, then a robots.txt.
#![no_main]

use pace::{Moment, Rate};
use signal::Robots;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (path, file) = data.split_at(data.iter().position(|&b| b == b'\n').unwrap_or(0));
    let path = String::from_utf8_lossy(path);
    let robots = Robots::parse(file.get(1..).unwrap_or_default());
    let stored = Robots::parse(&Robots::essentials(file.get(1..).unwrap_or_default()));
    assert_eq!(stored.allows(&path, &path), robots.allows(&path, &path), "the stored file has other rules");
    robots.limit(&path, Moment::NEVER);

    let robots = Robots::parse(&[b"User-agent: bot\nCrawl-delay: 2\n", file].concat());
    assert!(robots.limit("bot/1", Moment::EPOCH).is_some_and(|rate| rate <= Rate::per_second(0.5)));
});
