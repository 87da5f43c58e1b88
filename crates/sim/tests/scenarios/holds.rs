//! Pacing, cuts and holds under a fixed rate.

use curtsy_sim::site::{Reply, Request};
use pace::{EventKind, Policy, Rate, RequestInfo};

use super::*;

#[test]
fn the_pace_is_within_a_percent_at_any_rate() {
    for rate in [1.0 / 60.0, 1.0, 7.0, 150.0, 900.0, 5000.0] {
        let mut run = nearby(Policy { concurrency: 128, max_total_rate: None, ..fixed(rate) }, 1, 128, 0);
        run.run(3000.0 / rate, &mut |_| Reply::ok());
        check(&run, &format!("requests at {rate}/s"), run.log.hits.len() as f64, 2970.0..=3002.0);
    }
}

#[test]
fn a_retry_after_holds_everyone_and_then_traffic_resumes() {
    for seed in seeds(8) {
        let mut run = nearby(fixed(10.0), 1, 8, seed);
        run.run(7.0, &mut |request| {
            if request.serial == 5 { Reply::status(429).retry_after(3.0) } else { Reply::ok() }
        });
        check(&run, "seconds held", run.log.hits[6].at - run.log.hits[5].at, 3.0..=3.32);
        assert_eq!((run.log.inside_retry_after, run.log.lost), (0, 0));
    }
}

#[test]
fn a_retry_after_on_a_good_reply_holds_without_a_cut() {
    let mut run = nearby(fixed(10.0), 1, 8, 0);
    run.run(7.0, &mut |request| if request.serial == 5 { Reply::ok().retry_after(3.0) } else { Reply::ok() });
    check(&run, "seconds held", run.log.hits[6].at - run.log.hits[5].at, 3.0..=3.32);
    check(&run, "requests in the next second", sent(&run, run.log.hits[6].at, 1.0), 10.0..=11.0);
}

#[test]
fn one_wave_of_refusals_cuts_once_and_recovers() {
    for seed in seeds(8) {
        let mut site = |request: Request| match request.serial {
            20..28 => Reply::status(429).retry_after(1.0).delayed(0.4),
            _ => Reply::ok(),
        };
        let mut run = nearby(Policy { concurrency: 32, ..fixed(40.0) }, 1, 32, seed);
        run.run(14.0, &mut site);
        let resumed = run.log.during(run.log.hits[27].at + 1.0..14.0)[0].at;
        assert_eq!(run.rule.count(|kind| matches!(kind, EventKind::Cut { .. })), 1);
        check(&run, "requests in the second after the hold", sent(&run, resumed, 1.0), 18.0..=24.0);
        check(&run, "requests in 2 s once recovered", sent(&run, resumed + 8.0, 2.0), 79.0..=81.0);
    }
}

#[test]
fn an_outage_slows_traffic_to_a_crawl() {
    for exits in [1, 200] {
        let mut run = nearby(fixed(20.0), exits, 8, 0);
        run.run(60.0, &mut |request| if request.at > 0.5 { Reply::status(503) } else { Reply::ok() });
        check(&run, "requests from the fourth second on", sent(&run, 3.5, 60.0), 4.0..=10.0);
        run.run(30.0, &mut |_| Reply::ok());
        check(&run, "requests a second afterwards", sent(&run, 89.0, 1.0), 19.0..=1001.0);
    }
}

#[test]
fn retries_add_at_most_a_fifth_to_the_traffic() {
    let mut run = nearby(Policy { rate: RateMode::Unlimited, ..short() }, 1, 8, 0);
    let mut urls = std::collections::HashSet::new();
    run.run(600.0, &mut |request| {
        urls.insert(request.url);
        if request.url % 2 == 0 { Reply::status(502) } else { Reply::ok() }
    });
    check(&run, "requests per page", run.log.hits.len() as f64 / urls.len() as f64, 1.05..=1.22);
}

#[test]
fn a_path_limit_does_not_hold_up_other_paths() {
    let mut run = nearby(Policy { path_rates: vec![Some(Rate::per_second(2.0))], ..fixed(20.0) }, 1, 100, 0);
    run.rule.request_for = |url| RequestInfo { url, path: (url <= 50).then_some(0), ..RequestInfo::default() };
    let mut searches = 0.0;
    run.run(5.0, &mut |request| {
        searches += f64::from(request.url <= 50);
        Reply::ok()
    });
    check(&run, "searches", searches, 9.0..=10.0);
    check(&run, "requests", run.log.hits.len() as f64, 98.0..=101.0);
}

#[test]
fn observing_delays_nothing_and_still_reports() {
    let mut run = nearby(Policy { observe: true, ..fixed(0.01) }, 1, 1, 0);
    run.run(1.0, &mut |_| Reply::status(429).retry_after(60.0));
    check(&run, "requests", run.log.hits.len() as f64, 200.0..=300.0);
    assert_eq!(run.rule.count(|kind| !matches!(kind, EventKind::Pushback { .. })), 0);
    check(&run, "pushbacks", run.rule.events.len() as f64, 199.0..=300.0);
}

#[test]
fn the_scrapers_word_holds_every_exit() {
    for exits in [1, 3] {
        let mut run = nearby(fixed(10.0), exits, 8, 0);
        run.run(1.0, &mut |_| Reply::ok());
        run.rule.origin.feedback(Curtsy::moment(1.0), &run.rule.rules, None, Some(Duration::from_secs(3)));
        run.run(5.0, &mut |_| Reply::ok());
        check(&run, "requests while held", sent(&run, 1.01, 2.99), 0.0..=0.0);
        check(&run, "requests afterwards", sent(&run, 5.0, 1.0), 5.0..=31.0);
    }
}
