//! Caps, bans, delays and caches.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::shapes::{Shape, ShapeRun};
use curtsy_sim::site::{RefusalStyle, limited};
use fastrand::Rng;
use pace::{EventKind, Plan, RequestInfo, RequestKind};

use super::*;

fn runs(prefix: &str) -> impl Iterator<Item = ShapeRun> {
    let shape = Shape::named(prefix).unwrap();
    seeds(8).map(move |seed| shape.run(seed))
}

fn has_met_a_knee(run: &Run) -> bool {
    run.rule.snapshot(run.now()).buckets.iter().any(|row| row.knee.is_some() && !row.lower_bound)
}

fn default_run(exits: usize, seed: u64) -> Run {
    nearby(Policy::default(), exits, 8, seed)
}

/// How many times the site went from accepting requests to refusing them.
fn closures(run: &Run) -> f64 {
    run.log.hits.array_windows().filter(|[before, after]| !before.limited && after.limited).count() as f64
}

#[test]
fn every_shape_ends_its_search_and_settles_with_few_refusals() {
    for shape in Shape::all() {
        for ShapeRun { share, world } in seeds(2).map(|seed| shape.run(seed)) {
            let most = if has_met_a_knee(&world) { 0.7 } else { 1.0 };
            let allowed = (world.log.hits.len() as f64 / 100.0).max(8.0);
            check(&world, shape.name, share, 0.4..=most);
            check(&world, shape.name, world.log.refusals() as f64, 0.0..=allowed);
            assert!(world.rule.first_knee().is_some(), "{}\n{}", shape.name, world.rule.event_log());
        }
    }
}

#[test]
fn one_stall_neither_sets_a_knee_nor_takes_one_back() {
    let refusing = ["Token bucket, 3/s", "Token bucket, 6/s", "Fixed window, 120", "Shedding"];
    for name in refusing.into_iter().chain(["Queued", "Delayed 1 s past 120", "Delayed 2 s"]) {
        for start in (120..480).step_by(56).map(f64::from) {
            let ShapeRun { share, world } = Shape::named(name).unwrap().run_with_stall(0, start..start + 6.0);
            check(&world, &format!("{name}, stalled at {start} s"), share, 0.45..=0.7);
        }
    }
}

#[test]
fn a_search_under_a_cap_ends_with_a_lower_bound_and_takes_no_margin() {
    for run in runs("Two at once").chain(runs("No limit; every page")) {
        assert!(!has_met_a_knee(&run.world), "{}", run.world.rule.event_log());
        check(&run.world, "share", run.share, 0.8..=1.0);
    }
}

#[test]
fn a_capped_search_goes_on_once_pages_are_quick() {
    let mut run = default_run(1, 0);
    run.run(600.0, &mut |_| Reply::ok().delayed(4.0));
    check(&run, "knee", knee(&run), 1.8..=2.1);
    run.run(600.0, &mut |_| Reply::ok());
    check(&run, "requests in the first quick minute", sent(&run, 600.0, 60.0), 110.0..=130.0);
    check(&run, "knee", knee(&run), 10.0..=10.0);
}

#[test]
fn light_demand_earns_no_speed_at_a_concurrency_of_one() {
    let scraper = Scraper { clients: 1, think: 0.6, shifts: None, latency: 0.3 };
    let mut run = World::new(Curtsy::new(Policy { concurrency: 1, ..short() }, 1, 0), scraper, 0);
    run.run(600.0, &mut |_| Reply::ok());
    assert_eq!(run.rule.count(|kind| matches!(kind, EventKind::StageStarted { .. })), 0);
}

#[test]
fn refusals_that_are_slow_to_come_are_not_a_cap_on_concurrency() {
    for run in runs("Dropped past 180").chain(runs("Dropped past 3").chain(runs("Tarpit"))) {
        assert_eq!(run.world.rule.count(|kind| matches!(kind, EventKind::ConcurrencyLowered { .. })), 0);
    }
}

#[test]
fn refusals_seconds_apart_do_not_collapse_the_candidate() {
    for run in runs("A neighbour").chain(runs("Three back ends")) {
        check(&run.world, "knee", knee(&run.world), 2.0..=3.2);
    }
}

#[test]
fn a_long_ban_is_the_last() {
    for run in runs("A ban of 5 min") {
        check(&run.world, "bans", closures(&run.world), 1.0..=1.0);
    }
    // The first of these is no longer than a window, so it looks like any limiter.
    for run in runs("Bans of 1, 5 and 30") {
        check(&run.world, "bans", closures(&run.world), 1.0..=2.0);
    }
}

#[test]
fn a_site_that_delays_requests_past_its_limit_has_a_knee() {
    for prefix in ["Delayed 1 s more", "Delayed 1 s past 120", "Delayed 2 s", "Delayed 1 s past 5"] {
        for run in runs(prefix) {
            assert!(has_met_a_knee(&run.world), "{prefix}\n{}", run.world.rule.event_log());
        }
    }
}

#[test]
fn slow_pages_on_a_route_of_their_own_are_no_pushback() {
    for run in runs("No limit; runs of 2 s pages on their own") {
        assert_eq!(run.world.rule.count(|kind| matches!(kind, EventKind::Pushback { .. })), 0);
    }
}

#[test]
fn runs_of_slow_pages_of_any_length_leave_no_knee() {
    for (slow, every) in [(8, 60), (12, 100), (12, 400), (20, 300), (50, 100), (200, 1000), (400, 800)] {
        for (seed, exits) in seeds(2).zip([1, 3].into_iter().cycle()) {
            let mut run = default_run(exits, seed);
            let is_slow = |url: u64| (url + 7 * seed) % every >= every - slow;
            run.run(3600.0, &mut |request| Reply::ok().delayed(if is_slow(request.url) { 2.0 } else { 0.05 }));
            assert!(!has_met_a_knee(&run), "{slow} in {every}\n{}", run.rule.event_log());
            check(&run, "requests a second", run.log.rate(3000.0..3600.0), 4.0..=30.0);
        }
    }
}

#[test]
fn a_long_tail_of_response_times_is_no_knee() {
    for (seed, spread) in seeds(20).flat_map(|seed| [(seed, 0.3), (seed, 0.6)]) {
        let (mut run, mut rng) = (default_run(1, seed), Rng::with_seed(seed));
        run.run(900.0, &mut |_| Reply::ok().delayed((0.1 / rng.f64().powf(spread)).min(10.0)));
        assert!(!has_met_a_knee(&run), "{}", run.rule.event_log());
    }
}

#[test]
fn cache_hits_do_not_inflate_the_knee() {
    for (seed, hit_share) in seeds(8).flat_map(|seed| [(seed, 0.67), (seed, 0.8)]) {
        let (mut run, mut rng) = (nearby(short(), 1, 12, seed), Rng::with_seed(seed));
        let mut misses = limited(Limiter::token_bucket(15.0, 6), RefusalStyle::Bare(429));
        let mut site = |request| if rng.f64() < hit_share { Reply::hit() } else { misses(request) };
        await_knee(&mut run, &mut site, 120);
        run.run(3.0, &mut site);
        let refusals = run.log.refusals() as f64;
        check(&run, "requests in the busiest second", run.log.busiest(1.0) as f64, 0.0..=201.0);
        cruises(&mut run, &mut misses, 15.0, 0.4..=0.72, 0);
        check(&run, "refusals", run.log.refusals() as f64, refusals..=refusals);
    }
}

#[test]
fn cache_hits_alone_keep_to_max_rate_or_a_fixed_rate_and_prove_nothing() {
    for (policy, rate) in [(Policy::default(), 10.0), (fixed(3.0), 3.0)] {
        let mut run = nearby(policy, 1, 8, 0);
        run.run(600.0, &mut |_| Reply::hit());
        check(&run, "requests a second", run.log.rate(0.0..600.0), 0.9 * rate..=1.001 * rate);
        assert_eq!(run.rule.count(|kind| matches!(kind, EventKind::StageStarted { .. })), 0);
    }
}

#[test]
fn a_requested_probe_gives_up_on_a_cached_url() {
    let mut run = nearby(short(), 1, 0, 0);
    run.rule.origin.start_probe(Curtsy::moment(0.0), &run.rule.rules, Plan::default()).unwrap();
    run.rule.request_for = |_| RequestInfo { kind: RequestKind::Probe, ..RequestInfo::default() };
    run.add_clients(1);
    run.run(5.0, &mut |request| if request.serial == 0 { Reply::ok() } else { Reply::hit() });
    assert_eq!(run.rule.count(|kind| *kind == EventKind::NoKnee), 1);
}
