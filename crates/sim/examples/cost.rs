//! What the pacing core costs in time and memory, without any sockets. Memory is read from Linux's /proc.

use std::time::{Duration, Instant};

use curtsy_sim::rule::Curtsy;
use pace::{Origin, Policy, Rate, RateMode, Report, RequestInfo, Rules};

fn main() {
    let fixed = Policy { rate: RateMode::Fixed(Rate::per_second(50.0)), ..Policy::default() };
    let mut kept = Vec::new();
    for (policy, origins, exits, requests) in [
        (Policy::default(), 200_000, 1, 3),
        (fixed.clone(), 1, 1, 1_000_000),
        (fixed.clone(), 1, 10_000, 1_000_000),
        (fixed, 100, 10_000, 10_000),
    ] {
        let (rules, before, started) = (Curtsy::new(policy, exits, 0).rules, resident_bytes(), Instant::now());
        kept.push((0..origins).map(|seed| crawl(&rules, requests, seed)).collect::<Vec<_>>());
        let nanos = started.elapsed().as_nanos() as u64 / (origins * requests);
        let bytes = resident_bytes().saturating_sub(before);
        let (mebibytes, each) = (bytes >> 20, bytes / (origins * exits as u64));
        println!("{origins} origins, {exits} exits: {nanos} ns a request, {mebibytes} MiB, {each} bytes a bucket");
    }
}

fn crawl(rules: &Rules, requests: u64, seed: u64) -> Origin {
    let mut now = Curtsy::moment(0.0);
    let mut origin = Origin::new(now, rules, seed);
    let latency = Some(Duration::from_millis(80));
    let report = Report { status: Some(200), latency, body_bytes: Some(45_000), ..Report::default() };
    for url in 0..requests {
        now = now + Duration::from_secs(1);
        if let Ok(mut ticket) = origin.admit(now, rules, &RequestInfo { url, ..RequestInfo::default() }) {
            origin.depart(now, rules, &mut ticket);
            origin.report(now, rules, &mut ticket, &report);
            origin.release(now, rules, ticket);
        }
        origin.take_events();
    }
    origin
}

fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    1024 * field.unwrap_or(0u64)
}
