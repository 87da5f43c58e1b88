//! Many exits.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::pools::Counting;
use curtsy_sim::site::{RefusalStyle, Reply, Request, limited, per_exit, with_strays};
use pace::{ExitId, RequestInfo, Scope};

use super::*;

#[test]
fn five_hundred_addresses_give_five_hundred_allowances() {
    let (alone, pool) = (Counting::PerAddress.run(1, 1), Counting::PerAddress.run(500, 1));
    check(&pool.world, "share", pool.share, 0.5..=0.62);
    check(&pool.world, "refusals", pool.world.log.refusals() as f64, 1.0..=3.0 * alone.world.log.refusals() as f64);
}

#[test]
fn one_limit_for_all_is_found_out_for_few_refusals() {
    for (seed, exits) in seeds(20).map(|seed| (seed, 2)).chain(seeds(3).map(|seed| (seed, 500))) {
        let result = Counting::Together.run(exits, seed);
        assert!(result.found_shared, "{}", result.world.rule.event_log());
        check(&result.world, "share", result.share, 0.45..=0.7);
        check(&result.world, "refusals", result.world.log.refusals() as f64, 1.0..=30.0);
    }
}

#[test]
fn a_limit_for_all_above_the_limit_for_each_is_found_out() {
    for seed in seeds(2) {
        let result = Counting::Both.run(100, seed);
        check(&result.world, "share", result.share, 0.45..=0.7);
        check(&result.world, "refusals", result.world.log.refusals() as f64, 1.0..=30.0);
    }
}

#[test]
fn trouble_on_a_tenth_of_the_exits_leaves_the_rest_alone() {
    for counting in [Counting::TenthWeak, Counting::TenthWeakens, Counting::TenthDies] {
        let result = counting.run(100, 1);
        assert!(!result.found_shared);
        check(&result.world, counting.name(), result.share, 0.55..=0.64);
    }
}

#[test]
fn a_small_pool_reaches_its_total_soon_after_the_knee() {
    for seed in seeds(8) {
        let mut site = per_exit(vec![Limiter::token_bucket(15.0, 9); 4], RefusalStyle::Bare(429));
        let mut run = nearby(short(), 4, 16, seed);
        await_knee(&mut run, &mut site, 60);
        run.run(12.0, &mut site);
        cruises(&mut run, &mut site, 60.0, 0.48..=0.645, 0);
    }
}

#[test]
fn a_small_pool_under_one_limit_is_paced_as_one() {
    for (seed, scope) in seeds(8).flat_map(|seed| [(seed, Scope::Auto), (seed, Scope::Origin)]) {
        let mut site = limited(Limiter::token_bucket(30.0, 11), RefusalStyle::Bare(429));
        let mut run = nearby(Policy { scope, ..short() }, 6, 16, seed);
        run.run(90.0, &mut site);
        await_knee(&mut run, &mut site, 1);
        cruises(&mut run, &mut site, 30.0, 0.45..=0.68, 0);
        check(&run, "refusals", run.log.refusals() as f64, 1.0..=15.0);
    }
}

fn with_two_weak(first_weak: usize) -> impl FnMut(Request) -> Reply {
    let weak = first_weak..first_weak + 2;
    let limiter =
        |exit| if weak.contains(&exit) { Limiter::token_bucket(5.0, 3) } else { Limiter::token_bucket(20.0, 5) };
    per_exit((0..6).map(limiter).collect(), RefusalStyle::Bare(429))
}

#[test]
fn two_weak_exits_get_knees_of_their_own() {
    for (seed, first_weak) in seeds(6).flat_map(|seed| [(seed, 1), (seed, 2), (seed, 4)]) {
        let (mut run, mut site) = (nearby(short(), 6, 32, seed), with_two_weak(first_weak));
        run.run(70.0, &mut site);
        cruises(&mut run, &mut site, 90.0, 0.42..=0.7, 3);
        assert!(!run.rule.snapshot(run.now()).shared_limit);
    }
}

#[test]
fn a_weak_lead_does_not_set_the_pace_for_good() {
    for seed in seeds(8) {
        let (mut run, mut site) = (nearby(short(), 6, 32, seed), with_two_weak(0));
        run.run(400.0, &mut site);
        cruises(&mut run, &mut site, 90.0, 0.45..=0.68, 0);
        let slowest = (15..200).map(|n| sent(&run, 2.0 * f64::from(n), 2.0) / 2.0).fold(f64::MAX, f64::min);
        check(&run, "requests a second, at their fewest", slowest, 13.0..=60.0);
    }
}

#[test]
fn a_large_pool_starts_as_gently_as_one_exit() {
    let mut run = nearby(Policy { start_rate: Rate::per_second(2.0), ..short() }, 200, 64, 0);
    run.run(4.0, &mut |_| Reply::ok());
    check(&run, "requests", run.log.hits.len() as f64, 8.0..=9.0);
}

#[test]
fn sessions_on_many_exits_start_gently_too_and_then_speed_up() {
    let mut run = nearby(Policy { start_rate: Rate::per_second(2.0), ..short() }, 200, 400, 0);
    run.rule.request_for = |url| RequestInfo { url, exit: Some(ExitId(url % 200)), ..RequestInfo::default() };
    run.run(200.0, &mut |_| Reply::ok());
    check(&run, "requests in the first 4 s", sent(&run, 0.0, 4.0), 8.0..=22.0);
    check(&run, "requests a second later on", sent(&run, 190.0, 10.0) / 10.0, 200.0..=1000.0);
}

#[test]
fn a_refused_request_stays_on_its_exit_and_the_others_keep_their_pace() {
    let (mut run, mut seen) = (nearby(Policy { scope: Scope::Exit, ..fixed(5.0) }, 3, 12, 0), Vec::new());
    run.run(9.0, &mut |request| {
        seen.push(request);
        if request.serial == 20 { Reply::status(429).retry_after(3.0) } else { Reply::ok() }
    });
    let refused = seen[20];
    let attempts: Vec<_> =
        seen.iter().filter(|request| request.url == refused.url).map(|request| request.exit).collect();
    assert_eq!((attempts, run.log.inside_retry_after), (vec![refused.exit; 2], 0));
    check(&run, "requests on the other two meanwhile", sent(&run, refused.at + 0.15, 2.85), 26.0..=30.0);
}

#[test]
fn the_probe_moves_on_when_its_exit_goes_down() {
    let mut site = per_exit(vec![Limiter::token_bucket(15.0, 9); 3], RefusalStyle::Bare(429));
    let mut run = nearby(short(), 3, 16, 0);
    run.run(2.0, &mut site);
    run.rule.rules.pool.set_up(ExitId(0), false);
    run.run(50.0, &mut site);
    assert!(run.log.during(2.1..52.0).iter().all(|hit| hit.exit != 0));
    cruises(&mut run, &mut site, 30.0, 0.48..=0.645, 0);
}

#[test]
fn a_search_goes_on_from_where_it_was_when_its_exit_goes_down() {
    for dies_at in [25.0, 50.0, 100.0, 200.0] {
        let mut site = per_exit(vec![Limiter::token_bucket(3.0, 20); 5], RefusalStyle::Bare(429));
        let mut run = World::new(Curtsy::new(Policy::default(), 5, 0), Scraper::BUSY, 0);
        run.run(dies_at, &mut site);
        let stage = |run: &Run| run.rule.snapshot(run.now()).staircase?.stages.pop().map(|row| (row.phase, row.rate));
        let before = stage(&run);
        run.rule.rules.pool.set_up(ExitId(0), false);
        run.run(2.0, &mut site);
        assert_eq!(stage(&run), before);
        run.run(900.0, &mut site);
        check(&run, "seconds to a knee", run.rule.first_knee().unwrap(), 0.0..=400.0);
        check(&run, "share", run.log.rate(600.0..900.0) / 12.0, 0.5..=0.7);
    }
}

#[test]
fn five_exits_are_all_in_use_three_windows_after_the_knee() {
    let mut run = World::new(Curtsy::new(Policy::default(), 5, 0), Scraper::BUSY, 0);
    run.run(900.0, &mut per_exit(vec![Limiter::token_bucket(3.0, 20); 5], RefusalStyle::Bare(429)));
    let fifth = run.log.hits.iter().find(|hit| hit.exit == 4).unwrap();
    check(&run, "seconds", fifth.at - run.rule.first_knee().unwrap(), 0.0..=185.0);
}

#[test]
fn random_refusals_do_not_pass_for_a_shared_limit_for_long() {
    for seed in seeds(2) {
        let site = per_exit(vec![Limiter::token_bucket(1.0, 20); 8], RefusalStyle::RetryAfter);
        let mut run = World::new(Curtsy::new(Policy::default(), 8, seed), Scraper::BUSY, seed);
        run.run(7200.0, &mut with_strays(site, Reply::status(429), 0.005, seed));
        check(&run, "share", run.log.rate(6000.0..7200.0) / 8.0, 0.4..=0.7);
    }
}
