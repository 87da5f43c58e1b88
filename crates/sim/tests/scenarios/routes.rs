//! Routes with limits of their own.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, limited};
use fastrand::Rng;
use pace::{ClockOffset, Forget, Origin, Plan, RequestInfo, Route, RouteLimit};

use super::*;

const BARE: RefusalStyle = RefusalStyle::Bare(429);

/// Whether a URL is one of the `percent` that are searches.
fn is_search(url: u64, percent: u64) -> bool {
    Rng::with_seed(url.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..100) < percent
}

fn mixture<const PERCENT: u64>(url: u64) -> RequestInfo {
    let path = if is_search(url, PERCENT) { "/search?q=lamp" } else { "/item/77" };
    RequestInfo { url, template: Route::of(false, path), ..RequestInfo::default() }
}

fn crawl(request_for: fn(u64) -> RequestInfo, seed: u64) -> Run {
    let mut rule = Curtsy::new(Policy::default(), 1, seed);
    rule.request_for = request_for;
    let mut run = World::new(rule, Scraper { clients: 8, ..Scraper::BUSY }, seed);
    run.skip_urls(seed * 100_000);
    run
}

/// Searches are limited to 20 a minute, and the rest to 5 a second.
fn two_limits(percent: u64) -> impl FnMut(Request) -> Reply {
    let mut searches = limited(Limiter::sliding_log(20, 60.0), BARE);
    let mut others = limited(Limiter::token_bucket(5.0, 10), BARE);
    move |request| if is_search(request.url, percent) { searches(request) } else { others(request) }
}

fn routes(run: &Run) -> Vec<RouteLimit> {
    run.rule.snapshot(run.now()).routes().collect()
}

fn last_rate(run: &Run, seconds: f64) -> f64 {
    run.log.rate(run.now() - seconds..run.now())
}

fn check_refusals(run: &Run) {
    check(run, "refusals", run.log.refusals() as f64, 0.0..=(run.log.hits.len() as f64 / 100.0).max(8.0));
}

#[test]
fn a_rare_strict_route_runs_under_its_own_limit() {
    for seed in seeds(3) {
        let mut run = crawl(mixture::<10>, seed);
        run.run(2400.0, &mut two_limits(10));
        check(&run, "share of the searches' limit", last_rate(&run, 600.0) / (10.0 / 3.0), 0.4..=0.72);
        check_refusals(&run);
    }
}

#[test]
fn the_rest_of_a_site_is_measured_again_when_the_searches_end() {
    // With the last two, the first search is still creeping up from a low rate when they end.
    for seed in seeds(3).chain([15, 198]) {
        let mut run = crawl(mixture::<50>, seed);
        run.run(720.0, &mut two_limits(50));
        run.rule.request_for = mixture::<0>;
        let mut site = two_limits(0);
        run.run(720.0, &mut site);
        check(&run, "share of the limit in the last third", last_rate(&run, 480.0) / 5.0, 0.4..=0.85);
        check_refusals(&run);
        run.run(900.0, &mut site);
        check(&run, "share of the limit", last_rate(&run, 300.0) / 5.0, 0.45..=0.7);
    }
}

#[test]
fn a_knee_met_on_one_route_alone_does_not_bind_the_next() {
    for seed in seeds(4) {
        let mut run = crawl(mixture::<100>, seed);
        await_knee(&mut run, &mut two_limits(100), 1800);
        run.rule.request_for = mixture::<0>;
        run.run(1200.0, &mut two_limits(0));
        check(&run, "share of the limit", last_rate(&run, 300.0) / 5.0, 0.45..=0.7);
        let found = routes(&run)[0];
        assert_eq!((found.route.to_string().as_str(), found.is_on_trial), ("GET /search/*", false));
    }
}

#[test]
fn a_requested_probe_on_a_route_measures_that_route_and_leaves_the_origins_knee() {
    let mut run = crawl(mixture::<100>, 0);
    await_knee(&mut run, &mut two_limits(100), 1800);
    run.rule.request_for = mixture::<0>;
    run.run(1200.0, &mut two_limits(0));
    let (origins_knee, rules) = (knee(&run), run.rule.rules.clone());
    let stages = [0.1, 0.2, 2.0].map(Rate::per_second).to_vec();
    let plan = Plan { exit: None, template: mixture::<100>(0).template, stages, requests_per_stage: 30 };
    run.rule.origin.start_probe(Curtsy::moment(run.now()), &rules, plan).unwrap();
    run.rule.request_for = mixture::<100>;
    assert!(run.run_until(900.0, &mut two_limits(100), |run| !run.rule.origin.probing()));
    let found = run.rule.snapshot(run.now()).staircase.unwrap().knee;
    assert_eq!((found, routes(&run)[0].knee, knee(&run)), (Some(Rate::per_second(0.2)), found, origins_knee));
}

#[test]
fn a_route_that_always_refuses_costs_the_others_nothing_in_the_end() {
    for seed in seeds(4) {
        let mut run = crawl(mixture::<2>, seed);
        run.add_clients(200);
        let mut others = limited(Limiter::token_bucket(5.0, 10), BARE);
        run.run(1800.0, &mut |request| if is_search(request.url, 2) { Reply::status(429) } else { others(request) });
        check(&run, "share of the limit", last_rate(&run, 300.0) / 5.0, 0.45..=0.9);
    }
}

#[test]
fn one_limit_on_several_routes_is_not_split() {
    let mixtures: [fn(u64) -> RequestInfo; 3] = [mixture::<10>, mixture::<35>, mixture::<50>];
    for (seed, request_for) in seeds(3).flat_map(|seed| mixtures.map(|mixture| (seed, mixture))) {
        for limiter in [Limiter::token_bucket(3.0, 20), Limiter::sliding_log(180, 60.0)] {
            let mut run = crawl(request_for, seed);
            run.run(3000.0, &mut limited(limiter, BARE));
            assert_eq!(routes(&run), [], "{}", run.rule.event_log());
            check(&run, "share of the limit", last_rate(&run, 300.0) / 3.0, 0.45..=0.7);
            check_refusals(&run);
        }
    }
}

#[test]
fn a_proved_routes_wait_holds_only_itself_and_outlasts_a_restart_and_forget() {
    let mut run = crawl(mixture::<100>, 0);
    await_knee(&mut run, &mut two_limits(100), 1800);
    run.rule.request_for = mixture::<0>;
    run.run(1200.0, &mut two_limits(0));
    run.rule.request_for = mixture::<2>;
    run.run(10.0, &mut |_| Reply::ok());
    let closed = Reply { retry_after: Some(900.0), ..Reply::status(429) };
    run.run(60.0, &mut |request| if is_search(request.url, 2) { closed.clone() } else { Reply::ok() });
    assert!(last_rate(&run, 20.0) > 2.0, "{}", run.rule.event_log());

    let (now, rules) = (Curtsy::moment(run.now()), run.rule.rules.clone());
    let stored = run.rule.origin.save(now, &rules, ClockOffset::NONE);
    let before = routes(&run);
    run.rule.origin = Origin::restore(&stored, now, &rules, ClockOffset::NONE);
    assert_eq!(routes(&run), before);
    assert!(before[0].held_for > Duration::from_secs(800));

    run.rule.origin.forget(now, &rules, Forget::Learned);
    assert_eq!((routes(&run), run.rule.origin.summary(now, &rules).held_for), (vec![], before[0].held_for));
}
