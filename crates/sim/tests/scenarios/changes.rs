//! Sites that change or mislead, with the default window.

use curtsy_sim::hazards::{self, Hazard};
use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, limited};
use pace::{EventKind, Trigger};

use super::*;

#[test]
fn no_hazard_leaves_the_rate_far_from_its_margin() {
    for (hazard, seed) in Hazard::ALL.into_iter().flat_map(|hazard| seeds(2).map(move |seed| (hazard, seed))) {
        let result = hazard.run(120.0, seed);
        check(&result.world, hazard.name(), result.share, 0.45..=0.7);
    }
}

#[test]
fn random_refusals_are_seen_through_at_any_rate() {
    for (per_minute, seed) in [6.0, 600.0].into_iter().flat_map(|rate| seeds(2).map(move |seed| (rate, seed))) {
        let result = Hazard::RandomRefusals.run(per_minute, seed);
        check(&result.world, "share", result.share, 0.4..=0.72);
    }
}

#[test]
fn a_year_of_monthly_probes_follows_the_limit() {
    let (months, run) = hazards::year(1);
    let scheduled = run.rule.count(|kind| *kind == EventKind::ProbeStarted { trigger: Trigger::Schedule });
    check(&run, "scheduled probes", scheduled as f64, 11.0..=13.0);
    check(&run, "refusals", run.log.refusals() as f64, 12.0..=80.0);
    // A limit that has doubled goes unnoticed until the next probe.
    for (month, share) in months.into_iter().enumerate().filter(|&(month, _)| month != 3) {
        check(&run, &format!("share in month {month}"), share, 0.45..=0.7);
    }
}

#[test]
fn an_hourly_limit_that_the_staircase_never_met_is_learned() {
    for refusal in [RefusalStyle::RetryAfter, RefusalStyle::Bare(429), RefusalStyle::Bare(503)] {
        let mut run = World::new(Curtsy::new(Policy::default(), 1, 0), Scraper::BUSY, 0);
        run.run(16.0 * 3600.0, &mut limited(Limiter::fixed_window(3000, 3600.0, 900.0), refusal));
        let late = run.log.during(12.0 * 3600.0..run.now());
        check(&run, "share", late.len() as f64 / 12_000.0, 0.5..=0.7);
        check(&run, "window in minutes", run.rule.snapshot(run.now()).window.as_secs_f64() / 60.0, 45.0..=75.0);
        assert!(late.iter().all(|hit| !hit.limited));
    }
}

#[test]
fn a_bucket_that_fills_during_a_long_ban_does_not_inflate_the_knee() {
    for rate in [0.25, 1.0] {
        let mut run = World::new(Curtsy::new(Policy::default(), 1, 0), Scraper::BUSY, 0);
        run.run(36_000.0, &mut limited(Limiter::token_bucket(rate, 30).with_ban(3600.0), RefusalStyle::RetryAfter));
        check(&run, "knee", knee(&run) / rate, 0.8..=1.16);
    }
}

#[test]
fn repeated_outages_are_still_no_knee() {
    let mut limiter = limited(Limiter::token_bucket(2.0, 20), RefusalStyle::RetryAfter);
    let mut run = World::new(Curtsy::new(Policy::default(), 1, 0), Scraper::BUSY, 0);
    run.run(1000.0, &mut limiter);
    let before = knee(&run);
    for (down, up) in [(600.0, 900.0), (300.0, 400.0), (900.0, 1500.0), (600.0, 600.0)] {
        run.run(down, &mut |_| Reply::status(503));
        run.run(up, &mut limiter);
    }
    check(&run, "knee", knee(&run), before..=before);
}
