//! What a verdict costs: `cargo bench -p curtsy-signal --bench classify`.
#![allow(clippy::unwrap_used, clippy::panic, clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/signal/reply.rs"]
mod reply;

use std::hint::black_box;
use std::time::{Duration, Instant};

use curtsy_signal::{Checks, Label, Robots, SoftBlock, decode};
use reply::{Origin, Reply, listing, now};

/// What a site behind a CDN sends with a page.
const FIELDS: &str = "date: Wed, 18 Feb 2026 08:48:00 GMT\nserver: cloudflare\ncf-ray: 8a1b2c3d4e5f-FRA\n\
    cf-cache-status: DYNAMIC\ncache-control: private, max-age=0\nvary: Accept-Encoding\nset-cookie: id=1; Path=/\n\
    strict-transport-security: max-age=31536000\nx-content-type-options: nosniff\nx-frame-options: DENY";

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let page = Reply::page(listing()).with(FIELDS);
    let none = SoftBlock::default;
    println!("a page of {} bytes, fed in chunks of 16 KiB", page.body.len());
    classify("plain", &page, &none());
    classify("plain, chunked", &page.clone().chunked(16_384), &none());
    for coding in ["gzip", "br", "zstd"] {
        let page = page.clone().encoded(coding);
        classify(coding, &page, &none());
        classify(&format!("{coding}, chunked"), &page.clone().chunked(16_384), &none());
        for kib in [4, 8, 64] {
            time(&format!("  (decoding up to {kib} KiB)"), || {
                black_box(decode(page.headers.get("content-encoding"), &page.body, kib << 10));
            });
        }
    }
    classify("plain, 20 KiB", &Reply::page(&page.body[..20 << 10]).with(FIELDS), &none());
    let quota = "x-ratelimit-limit: 60\nx-ratelimit-remaining: 59\nx-ratelimit-reset: 1771404540";
    classify("plain, with a quota", &page.clone().with(quota), &none());
    classify("sentinel at the end", &page, &SoftBlock { sentinel: Some("</html>".into()), ..none() });
    classify("selector at the end", &page, &SoftBlock { selector: Some("li:nth-child(840)".into()), ..none() });
    classify(
        "two markers",
        &page,
        &SoftBlock { markers: vec!["unusual traffic".into(), "try later".into()], ..none() },
    );

    let robots = Robots::parse(b"User-agent: *\nCrawl-delay: 2\n\nUser-agent: shopbot\nCrawl-delay: 1\n");
    time("robots.txt limit", || {
        black_box(robots.limit(black_box("Mozilla/5.0 (compatible; ShopBot/2.1)"), now()));
    });
}

fn classify(name: &str, reply: &Reply, spec: &SoftBlock) {
    let mut origin = Origin { checks: Checks::new(spec).unwrap(), ..Origin::default() };
    time(name, || assert_eq!(origin.judge(black_box(reply)).label, Label::Ok));
}

/// The quickest of many short batches, which is the one that other processes disturbed least.
fn time(name: &str, mut work: impl FnMut()) {
    const BATCH: u32 = 20;
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while start.elapsed() < Duration::from_millis(500) {
        let batch = Instant::now();
        (0..BATCH).for_each(|_| work());
        best = best.min(batch.elapsed() / BATCH);
    }
    println!("{name:<28}{:>8.2} µs", best.as_secs_f64() * 1e6);
}
