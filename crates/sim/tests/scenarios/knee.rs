//! The staircase on a short clock.

use std::time::Duration;

use curtsy_sim::limiter::Limiter;
use curtsy_sim::rule::Curtsy;
use curtsy_sim::site::{RefusalStyle, Reply, Request, limited, with_strays};
use curtsy_sim::world::{Scraper, World};
use pace::{EventKind, Plan, Policy, Rate, StageResult, Trigger};

use super::*;

fn thirty_a_second() -> impl FnMut(Request) -> Reply {
    limited(Limiter::token_bucket(30.0, 11), RefusalStyle::Bare(429))
}

#[track_caller]
fn settles(policy: Policy, limiter: Limiter, refusal: RefusalStyle, share: RangeInclusive<f64>) {
    for seed in seeds(8) {
        let (mut run, mut site) = (nearby(policy.clone(), 1, 8, seed), limited(limiter.clone(), refusal));
        await_knee(&mut run, &mut site, 80);
        cruises(&mut run, &mut site, limiter.limit(), share.clone(), 0);
        check(&run, "refusals", run.log.refusals() as f64, 1.0..=24.0);
        check(&run, "pages lost", run.log.lost as f64, 0.0..=1.0);
    }
}

#[test]
fn a_token_bucket_is_measured_whatever_its_refusals_look_like() {
    for refusal in [RefusalStyle::Bare(429), RefusalStyle::Bare(503), RefusalStyle::RetryAfter] {
        settles(short(), Limiter::token_bucket(30.0, 11), refusal, 0.48..=0.645);
    }
}

#[test]
fn a_burst_larger_than_a_stage_hides_nothing() {
    for seconds in [2, 5] {
        let policy = Policy { window: Duration::from_secs(seconds), ..short() };
        settles(policy, Limiter::token_bucket(30.0, 101), RefusalStyle::Bare(429), 0.48..=0.68);
    }
}

#[test]
fn a_limiter_that_counts_its_refusals_is_measured() {
    settles(short(), Limiter::sliding_counter(60, 2.0, true), RefusalStyle::Bare(429), 0.44..=0.645);
}

#[test]
fn a_site_slower_than_the_first_stage_is_measured() {
    let policy = Policy { start_rate: Rate::per_second(20.0), ..short() };
    settles(policy, Limiter::token_bucket(6.0, 3), RefusalStyle::Bare(429), 0.44..=0.65);
}

#[test]
fn a_thin_margin_uses_most_of_the_limit() {
    settles(Policy { margin: 0.9, ..short() }, Limiter::token_bucket(30.0, 11), RefusalStyle::Bare(429), 0.77..=0.97);
}

#[test]
fn late_refusals_do_not_move_the_knee() {
    for seed in seeds(8) {
        let mut limiter = thirty_a_second();
        let mut site = |request| limiter(request).delayed(0.4);
        let mut run = nearby(Policy { concurrency: 64, ..short() }, 1, 64, seed);
        await_knee(&mut run, &mut site, 60);
        cruises(&mut run, &mut site, 30.0, 0.47..=0.645, 0);
    }
}

#[test]
fn stray_errors_are_not_a_knee() {
    for seed in seeds(20) {
        let (mut run, mut site) =
            (nearby(short(), 1, 8, seed), with_strays(thirty_a_second(), Reply::status(503), 0.01, seed));
        await_knee(&mut run, &mut site, 60);
        cruises(&mut run, &mut site, 30.0, 0.45..=0.645, 6);
    }
}

#[test]
fn a_few_broken_pages_are_not_a_knee() {
    for seed in seeds(8) {
        let mut limiter = thirty_a_second();
        let mut site = |request: Request| if request.url % 50 == 15 { Reply::status(502) } else { limiter(request) };
        let mut run = nearby(short(), 1, 8, seed);
        await_knee(&mut run, &mut site, 60);
        cruises(&mut run, &mut site, 30.0, 0.47..=0.645, 12);
    }
}

#[test]
fn a_collapse_is_measured_again() {
    for seed in seeds(8) {
        let (mut run, mut site) =
            (nearby(short(), 1, 8, seed), limited(Limiter::token_bucket(40.0, 5), RefusalStyle::Bare(429)));
        await_knee(&mut run, &mut site, 60);
        run.run(seed as f64, &mut site);
        let mut site = limited(Limiter::token_bucket(12.0, 5), RefusalStyle::Bare(429));
        let again = |kind: &EventKind| *kind == EventKind::ProbeStarted { trigger: Trigger::Failures };
        assert!(run.run_until(30.0, &mut site, |run| run.rule.count(again) > 0), "{}", run.rule.event_log());
        await_knee(&mut run, &mut site, 70);
        cruises(&mut run, &mut site, 12.0, 0.43..=0.65, 0);
    }
}

#[test]
fn a_scheduled_probe_finds_a_raised_limit() {
    for seed in seeds(8) {
        let mut run = nearby(Policy { probe_every: Duration::from_secs(15), ..short() }, 1, 8, seed);
        await_knee(&mut run, &mut limited(Limiter::token_bucket(15.0, 5), RefusalStyle::Bare(429)), 60);
        run.run(45.0, &mut limited(Limiter::token_bucket(45.0, 5), RefusalStyle::Bare(429)));
        check(&run, "knee", knee(&run), 36.0..=48.0);
    }
}

#[test]
fn an_outage_leaves_the_knee_as_it_was() {
    for seed in seeds(8) {
        let (mut run, mut site) = (nearby(short(), 1, 8, seed), thirty_a_second());
        await_knee(&mut run, &mut site, 60);
        run.run(3.0, &mut site);
        let before = knee(&run);
        run.run(12.0, &mut |_| Reply::status(503));
        run.run(16.0, &mut site);
        check(&run, "knee", knee(&run), before..=before);
        cruises(&mut run, &mut site, 30.0, 0.48..=0.645, 0);
    }
}

#[test]
fn an_outage_during_the_staircase_is_not_a_knee() {
    for seed in seeds(8) {
        let mut limiter = thirty_a_second();
        let mut site =
            |request: Request| if (1.0..9.0).contains(&request.at) { Reply::status(503) } else { limiter(request) };
        let mut run = nearby(short(), 1, 8, seed);
        run.run(20.0, &mut site);
        await_knee(&mut run, &mut site, 60);
        cruises(&mut run, &mut site, 30.0, 0.48..=0.645, 0);
    }
}

#[test]
fn light_demand_earns_no_speed() {
    let scraper = Scraper { clients: 1, think: 0.4, shifts: None, latency: 0.004 };
    let mut run = World::new(Curtsy::new(short(), 1, 0), scraper, 0);
    run.run(600.0, &mut |_| Reply::ok());
    run.add_clients(32);
    run.run(1.0, &mut |_| Reply::ok());
    check(&run, "requests in the first busy second", sent(&run, 600.0, 1.0), 4.0..=7.0);
}

#[test]
fn max_rate_is_never_passed_and_gives_a_lower_bound() {
    let mut run = nearby(Policy { max_rate: Rate::per_second(25.0), ..short() }, 1, 8, 0);
    await_knee(&mut run, &mut |_| Reply::ok(), 20);
    check(&run, "requests in the busiest 2 s", run.log.busiest(2.0) as f64, 48.0..=51.0);
    let row = &run.rule.snapshot(run.now()).buckets[0];
    assert_eq!((row.lower_bound, row.rate), (true, Some(Rate::per_second(15.0))));
}

#[test]
fn a_stored_knee_is_not_measured_again() {
    let (mut run, mut site) = (nearby(short(), 1, 8, 0), thirty_a_second());
    await_knee(&mut run, &mut site, 60);
    let (before, refusals) = (knee(&run), run.log.refusals());
    let (now, rules, clock) = (Curtsy::moment(run.now()), &run.rule.rules, pace::ClockOffset::NONE);
    run.rule.origin = pace::Origin::restore(&run.rule.origin.save(now, rules, clock), now, rules, clock);
    run.rule.origin.restarted(now, rules);
    run.run(60.0, &mut site);
    assert_eq!((knee(&run), run.log.refusals()), (before, refusals));
}

fn probe_is_over(run: &Run) -> bool {
    run.rule.snapshot(run.now()).staircase.is_some_and(|view| view.trigger == Trigger::Manual && !view.running)
}

fn textbook(site: &mut impl FnMut(Request) -> Reply, rates: &[f64]) -> pace::StaircaseView {
    let mut run = nearby(short(), 1, 0, 0);
    let plan = Plan {
        stages: rates.iter().map(|&rate| Rate::per_second(rate)).collect(),
        requests_per_stage: 40,
        ..Plan::default()
    };
    run.rule.origin.start_probe(Curtsy::moment(0.0), &run.rule.rules, plan).unwrap();
    run.rule.request_for = |_| pace::RequestInfo { kind: pace::RequestKind::Probe, ..Default::default() };
    run.add_clients(4);
    assert!(run.run_until(60.0, site, probe_is_over));
    run.rule.snapshot(run.now()).staircase.unwrap()
}

#[test]
fn the_textbook_knee_is_the_last_clean_stage() {
    let view =
        textbook(&mut limited(Limiter::token_bucket(14.0, 4), RefusalStyle::Bare(429)), &[5.0, 10.0, 20.0, 40.0]);
    let verdicts: Vec<_> = view.stages.iter().filter_map(|stage| stage.verdict).collect();
    assert_eq!(verdicts, [StageResult::Ok, StageResult::Ok, StageResult::Fail, StageResult::Skipped]);
    assert_eq!((view.knee, view.lower_bound), (Some(Rate::per_second(10.0)), false));
    assert_eq!(view.stages[0].statuses, [(200, 40)]);
}

#[test]
fn textbook_stages_over_max_rate_are_skipped() {
    let view = textbook(&mut |_| Reply::ok(), &[100.0, 500.0]);
    assert_eq!((view.knee, view.lower_bound), (Some(Rate::per_second(100.0)), true));
    assert_eq!(view.stages[1].verdict, Some(StageResult::Skipped));
}

#[test]
fn no_clean_stage_gives_no_knee() {
    for status in [429, 403, 503] {
        assert_eq!(textbook(&mut |_| Reply::status(status), &[5.0, 10.0]).knee, None);
    }
}

#[test]
fn a_requested_probe_gives_up_on_a_site_that_never_answers() {
    for status in [429, 403, 503] {
        let mut run = nearby(short(), 1, 0, 0);
        run.rule.origin.start_probe(Curtsy::moment(0.0), &run.rule.rules, Plan::default()).unwrap();
        run.rule.request_for = |_| pace::RequestInfo { kind: pace::RequestKind::Probe, ..Default::default() };
        run.add_clients(1);
        assert!(run.run_until(60.0, &mut |_| Reply::status(status), probe_is_over), "{status}");
        check(&run, "requests", run.log.hits.len() as f64, 1.0..=12.0);
    }
}

#[test]
fn a_probe_that_is_stopped_early_does_not_outbid_a_measured_knee() {
    for tenths in 20..50 {
        let (mut run, mut site) =
            (nearby(short(), 1, 8, 0), limited(Limiter::token_bucket(30.0, 30), RefusalStyle::Bare(429)));
        await_knee(&mut run, &mut site, 60);
        run.run(5.0, &mut site);
        let before = knee(&run);
        run.rule.origin.start_probe(Curtsy::moment(run.now()), &run.rule.rules, Plan::default()).unwrap();
        run.run(f64::from(tenths) / 10.0, &mut site);
        run.rule.origin.stop_probe(Curtsy::moment(run.now()), &run.rule.rules);
        check(&run, "knee", knee(&run), 15.0..=before);
    }
}
