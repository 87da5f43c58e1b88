//! Signs of trouble other than a plain refusal, and refusals that are not about the rate.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, Reply, Request, limited};
use fastrand::Rng;
use pace::{EventKind, LimitDetail, Note, Policy, Rate, Reason, RequestInfo};

use super::*;

fn notes(run: &Run) -> Vec<Note> {
    run.rule.snapshot(run.now()).notes
}

#[test]
fn a_site_that_queues_has_a_knee() {
    for (seed, usual) in seeds(8).flat_map(|seed| [(seed, 0.0), (seed, 0.15)]) {
        let mut free_at = 0.0f64;
        let mut site = |request: Request| {
            free_at = (free_at + 1.0 / 30.0).max(request.at);
            Reply::ok().delayed(usual + free_at - request.at)
        };
        let mut run = nearby(Policy { concurrency: 32, ..short() }, 1, 32, seed);
        await_knee(&mut run, &mut site, 90);
        cruises(&mut run, &mut site, 30.0, 0.42..=0.7, 0);
    }
}

#[test]
fn uneven_latency_cuts_nothing() {
    for seed in seeds(40) {
        let mut rng = Rng::with_seed(seed);
        let mut site = |_| Reply::ok().delayed(if rng.f64() < 0.03 { 1.2 } else { 0.02 + 0.23 * rng.f64() });
        let mut run = nearby(Policy { concurrency: 32, ..fixed(20.0) }, 1, 32, seed);
        run.run(20.0, &mut site);
        check(&run, "requests", run.log.hits.len() as f64, 399.0..=401.0);
    }
}

#[test]
fn a_slow_part_of_the_site_becomes_the_baseline() {
    for seed in seeds(8) {
        let mut run = nearby(Policy { concurrency: 32, ..fixed(20.0) }, 1, 32, seed);
        run.run(15.0, &mut |request| {
            Reply::ok().delayed(if request.serial as u64 > 60 + seed % 10 { 0.6 } else { 0.05 })
        });
        check(&run, "requests in 5 s", sent(&run, 10.0, 5.0), 99.0..=101.0);
    }
}

#[test]
fn a_run_of_403s_from_a_site_that_was_answering_is_a_knee() {
    for seed in seeds(8) {
        let (mut run, mut site) =
            (nearby(short(), 1, 8, seed), limited(Limiter::sliding_counter(60, 2.0, true), RefusalStyle::Bare(403)));
        await_knee(&mut run, &mut site, 80);
        cruises(&mut run, &mut site, 30.0, 0.42..=0.66, 0);
    }
}

#[test]
fn stray_403s_cut_nothing() {
    let mut run = nearby(fixed(20.0), 1, 8, 0);
    run.run(10.0, &mut |request| Reply::status(if request.url % 10 < 3 { 403 } else { 200 }));
    check(&run, "requests", run.log.hits.len() as f64, 199.0..=201.0);
}

#[test]
fn a_site_that_never_answers_teaches_no_knee() {
    let mut run = nearby(short(), 1, 8, 0);
    run.run(120.0, &mut |_| Reply::status(429));
    check(&run, "requests", run.log.hits.len() as f64, 10.0..=20.0);
    assert_eq!((knee(&run), notes(&run)), (0.0, vec![Note::NeverAnswered]));
}

#[test]
fn one_url_that_is_always_refused_stops_cutting() {
    let mut run = nearby(fixed(20.0), 1, 8, 0);
    run.rule.request_for = |url| RequestInfo { url: if url % 20 == 0 { 0 } else { url }, ..RequestInfo::default() };
    run.run(60.0, &mut |request| Reply::status(if request.url % 20 == 0 { 429 } else { 200 }));
    check(&run, "requests in 10 s", sent(&run, 50.0, 10.0), 199.0..=201.0);
    assert_eq!(notes(&run), [Note::UrlsAlwaysRefused { count: 1 }]);
}

#[test]
fn refusals_of_overlapping_requests_lower_the_concurrency_and_not_the_rate() {
    for seed in seeds(8) {
        let mut rng = Rng::with_seed(seed);
        let mut site = |request: Request| match request.overlapping {
            0 | 1 => Reply::ok().delayed(0.05 + 0.3 * rng.f64()),
            _ => Reply::status(429),
        };
        let mut run = nearby(short(), 1, 8, seed);
        run.run(120.0, &mut site);
        assert_eq!(notes(&run), [Note::ConcurrencyLowered { to: 2 }], "{}", run.rule.event_log());
        assert!(run.log.during(60.0..120.0).iter().all(|hit| hit.status == 200));
        check(&run, "requests a second, of a possible 10", sent(&run, 60.0, 60.0) / 60.0, 7.5..=10.5);
    }
}

#[test]
fn a_rate_limit_is_not_taken_for_a_limit_on_overlap() {
    for seed in seeds(20) {
        let mut site = limited(Limiter::token_bucket(20.0, 2 + seed as u32), RefusalStyle::Bare(429));
        let mut run = World::new(Curtsy::new(short(), 1, seed), Scraper::BUSY, seed);
        run.run(60.0, &mut site);
        assert_eq!(run.rule.count(|kind| matches!(kind, EventKind::ConcurrencyLowered { .. })), 0);
    }
}

#[test]
fn robots_txt_caps_all_exits_together_and_takes_no_margin() {
    for policy in [short(), fixed(20.0), Policy { start_rate: Rate::per_second(1.0), ..short() }] {
        let mut run = nearby(policy, 3, 8, 0);
        run.rule.origin.set_robots_limit(Curtsy::moment(0.0), &run.rule.rules, Some(Rate::per_second(2.0)));
        run.run(60.0, &mut |_| Reply::ok());
        check(&run, "requests in 30 s", sent(&run, 30.0, 30.0), 59.0..=61.0);
        check(&run, "requests in the busiest 5 s", run.log.busiest(5.0) as f64, 10.0..=11.0);
        let row = &run.rule.snapshot(60.0).buckets[0];
        assert_eq!((row.phase, row.knee, row.reason), (Phase::Cruise, None, Reason::OuterLimit(LimitDetail::Robots)));
    }
}
