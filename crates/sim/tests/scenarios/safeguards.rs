//! Rules for situations that the published tables do not contain. Each test fails without its rule.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, limited, per_exit};
use pace::{EventKind, ExitId, Note, Plan, RequestInfo, Trigger};

use super::*;

fn count(run: &Run, kind: EventKind) -> f64 {
    run.rule.count(|seen| *seen == kind) as f64
}

fn outages(run: &Run) -> f64 {
    run.rule.count(|kind| matches!(kind, EventKind::OutageOver { .. })) as f64
}

fn cuts(run: &Run) -> f64 {
    run.rule.count(|kind| matches!(kind, EventKind::Cut { .. })) as f64
}

#[test]
fn a_site_that_keeps_answering_403_gets_one_request_after_each_hold() {
    let mut run = nearby(fixed(20.0), 1, 8, 0);
    run.run(1.0, &mut |_| Reply::ok());
    run.run(60.0, &mut |_| Reply::status(403));
    check(&run, "requests in the second after the first hold", sent(&run, 2.2, 1.0), 1.0..=1.0);
}

#[test]
fn a_queue_that_grows_after_a_cut_is_cut_again() {
    let mut run = nearby(Policy { concurrency: 1000, ..fixed(40.0) }, 1, 1000, 0);
    run.run(2.0, &mut |_| Reply::ok());
    let mut free_at = 0.0f64;
    run.run(30.0, &mut |request| {
        free_at = (free_at + 1.0 / 12.0).max(request.at);
        Reply::ok().delayed(free_at - request.at)
    });
    check(&run, "seconds of work queued at the site", free_at - run.now(), -1.0..=3.0);
}

#[test]
fn a_ban_that_looks_like_an_outage_restarts_the_search_only_once() {
    let mut site = limited(Limiter::token_bucket(30.0, 11).with_ban(10.0), RefusalStyle::Bare(503));
    let mut run = nearby(short(), 1, 8, 0);
    await_knee(&mut run, &mut site, 300);
    check(&run, "outages", outages(&run), 1.0..=1.0);
}

#[test]
fn a_small_hourly_limit_is_learned_from_its_second_closure() {
    let mut run = World::new(Curtsy::new(Policy::default(), 1, 0), Scraper::BUSY, 0);
    await_knee(&mut run, &mut limited(Limiter::token_bucket(1.0, 20), RefusalStyle::RetryAfter), 3600);
    let before = run.log.refusals();
    run.run(16.0 * 3600.0, &mut limited(Limiter::fixed_window(500, 3600.0, 0.0), RefusalStyle::RetryAfter));
    check(&run, "refusals", (run.log.refusals() - before) as f64, 2.0..=4.0);
    check(&run, "knee", knee(&run) * 3600.0 / 500.0, 0.8..=1.15);
}

#[test]
fn a_textbook_stage_that_was_never_filled_shows_only_the_rate_reached() {
    let mut run = nearby(short(), 1, 1, 0);
    let plan = Plan { stages: vec![Rate::per_second(50.0)], requests_per_stage: 40, ..Plan::default() };
    run.rule.origin.start_probe(Curtsy::moment(0.0), &run.rule.rules, plan).unwrap();
    await_knee(&mut run, &mut |_| Reply::ok().delayed(0.5), 30);
    check(&run, "knee", knee(&run), 1.9..=2.1);
}

#[test]
fn refusals_before_the_first_answer_cut_nothing() {
    let mut run = nearby(fixed(20.0), 1, 8, 0);
    run.run(10.0, &mut |request| Reply::status(if request.at < 3.0 { 429 } else { 200 }));
    check(&run, "cuts", cuts(&run), 0.0..=0.0);
    check(&run, "requests in the last second", sent(&run, 9.0, 1.0), 19.0..=21.0);
}

#[test]
fn a_second_cut_within_a_thousand_answers_starts_a_search() {
    let (mut run, mut site) =
        (nearby(short(), 1, 8, 0), limited(Limiter::token_bucket(10.0, 5), RefusalStyle::Bare(429)));
    await_knee(&mut run, &mut site, 60);
    // The Retry-After is too long for a random refusal, and the gap is more than ten windows.
    let first = run.log.hits.len() + 10;
    run.run(100.0, &mut |request| {
        if [first, first + 300].contains(&request.serial) { Reply::status(429).retry_after(2.1) } else { site(request) }
    });
    check(&run, "searches", count(&run, EventKind::ProbeStarted { trigger: Trigger::Failures }), 1.0..=1.0);
}

#[test]
fn an_outage_holds_a_whole_pool_before_each_exit_has_failed() {
    let mut run = nearby(Policy { scope: pace::Scope::Exit, ..fixed(1.0) }, 200, 8, 0);
    run.run(2.0, &mut |_| Reply::ok());
    run.run(20.0, &mut |_| Reply::status(503));
    check(&run, "requests during the outage", sent(&run, 2.0, 20.0), 12.0..=40.0);
}

#[test]
fn the_first_probe_moves_to_the_exit_that_the_scraper_uses() {
    let mut run = nearby(short(), 3, 8, 0);
    run.run(0.3, &mut |_| Reply::ok());
    run.rule.request_for = |url| RequestInfo { url, exit: Some(ExitId(2)), ..RequestInfo::default() };
    let mut site = per_exit(vec![Limiter::token_bucket(30.0, 11); 3], RefusalStyle::Bare(429));
    run.run(60.0, &mut site);
    cruises(&mut run, &mut site, 30.0, 0.48..=0.645, 0);
}

#[test]
fn an_outage_of_a_small_pool_is_not_a_shared_limit() {
    let mut site = per_exit(vec![Limiter::token_bucket(15.0, 9); 2], RefusalStyle::Bare(429));
    let mut run = nearby(short(), 2, 8, 0);
    run.run(60.0, &mut site);
    run.run(0.3, &mut |_| Reply::status(429));
    run.run(12.0, &mut |_| Reply::status(503));
    run.run(30.0, &mut site);
    check(&run, "suspicions", count(&run, EventKind::LimitShared), 1.0..=1.0);
    check(&run, "suspicions dropped", count(&run, EventKind::LimitNotShared), 1.0..=1.0);
    assert!(!run.rule.snapshot(run.now()).shared_limit);
}

#[test]
fn an_exits_own_knee_lapses_at_a_later_probe() {
    let limiters = |weak| (0..6).map(|exit| Limiter::token_bucket(if exit == 1 { weak } else { 20.0 }, 5)).collect();
    let mut run = nearby(Policy { probe_every: Duration::from_secs(100), ..short() }, 6, 32, 0);
    let knee_of_the_weak_exit = |run: &Run| {
        let rows = run.rule.snapshot(run.now()).buckets;
        rows.iter().find(|row| row.exit == Some(ExitId(1))).and_then(|row| row.knee).map_or(0.0, Rate::get)
    };
    run.run(90.0, &mut per_exit(limiters(5.0), RefusalStyle::Bare(429)));
    check(&run, "knee while weak", knee_of_the_weak_exit(&run), 3.5..=6.0);
    run.run(200.0, &mut per_exit(limiters(20.0), RefusalStyle::Bare(429)));
    check(&run, "knee afterwards", knee_of_the_weak_exit(&run), 16.0..=23.0);
}

#[test]
fn a_scheduled_probe_tries_the_configured_concurrency_again() {
    let mut run = nearby(Policy { probe_every: Duration::from_secs(100), ..short() }, 1, 8, 0);
    run.run(1.0, &mut |_| Reply::ok());
    let is_lowered = |run: &Run| {
        run.rule.snapshot(run.now()).notes.iter().any(|note| matches!(note, Note::ConcurrencyLowered { .. }))
    };
    run.run(60.0, &mut |request| if request.overlapping < 2 { Reply::ok().delayed(0.09) } else { Reply::status(429) });
    assert!(is_lowered(&run), "{}", run.rule.event_log());
    run.rule.origin.stop_probe(Curtsy::moment(run.now()), &run.rule.rules);
    run.run(101.0, &mut |_| Reply::ok());
    assert!(!is_lowered(&run), "{}", run.rule.event_log());
}
