//! Seeded runs with numeric bounds.
#![cfg(test)]

mod assets;
mod changes;
mod exits;
mod holds;
mod knee;
mod quotas;
mod refusals;
mod routes;
mod safeguards;
mod servers;
mod shapes;
mod signals;
mod steady;

use std::ops::RangeInclusive;
use std::time::Duration;

use curtsy_sim::rule::Curtsy;
use curtsy_sim::site::{Reply, Request};
use curtsy_sim::world::{Scraper, World};
use pace::{Phase, Policy, Rate, RateMode};

type Run = World<Curtsy>;

/// Set `SEEDS` for a wider sweep.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").ok().and_then(|seeds| seeds.parse().ok()).unwrap_or(usual)
}

/// A two-second window, as in tests on the real clock.
fn short() -> Policy {
    let (start_rate, max_rate, total) = (Rate::per_second(5.0), Rate::per_second(200.0), Rate::per_second(1000.0));
    Policy { window: Duration::from_secs(2), start_rate, max_rate, max_total_rate: Some(total), ..Policy::default() }
}

fn fixed(per_second: f64) -> Policy {
    Policy { rate: RateMode::Fixed(Rate::per_second(per_second)), ..short() }
}

/// A site on the same machine.
fn nearby(policy: Policy, exits: usize, clients: usize, seed: u64) -> Run {
    World::new(Curtsy::new(policy, exits, seed), Scraper { clients, latency: 0.004, ..Scraper::BUSY }, seed)
}

#[track_caller]
fn check(run: &Run, what: &str, value: f64, wanted: RangeInclusive<f64>) {
    assert!(wanted.contains(&value), "{what}: {value:.3}, wanted {wanted:?}\n{}", run.rule.event_log());
}

#[track_caller]
fn await_knee(run: &mut Run, site: &mut impl FnMut(Request) -> Reply, seconds: u32) {
    for _ in 0..10 * seconds {
        run.run(0.1, site);
        let rows = run.rule.snapshot(run.now()).buckets;
        if !rows.is_empty() && rows.iter().all(|row| row.phase == Phase::Cruise && row.knee.is_some()) {
            return;
        }
    }
    panic!("no knee in {seconds} s\n{}", run.rule.event_log());
}

/// Lets the rate settle, and then expects this share of the limit and no more than so many bad replies.
#[track_caller]
fn cruises(run: &mut Run, site: &mut impl FnMut(Request) -> Reply, limit: f64, share: RangeInclusive<f64>, bad: u32) {
    run.run(14.0, site);
    let hits = run.log.during(run.now() - 8.0..run.now());
    let good = hits.iter().filter(|hit| hit.status == 200).count();
    check(run, "share of the limit", good as f64 / 8.0 / limit, share);
    check(run, "bad replies while cruising", (hits.len() - good) as f64, 0.0..=bad.into());
}

fn sent(run: &Run, from: f64, seconds: f64) -> f64 {
    run.log.during(from..from + seconds).len() as f64
}

fn knee(run: &Run) -> f64 {
    run.rule.snapshot(run.now()).buckets.first().and_then(|row| row.knee).map_or(0.0, Rate::get)
}
