//! Sites that announce their limits.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, Reply, Request, limited};
use curtsy_sim::steady::unbounded;
use pace::{Quota, RequestInfo, Scope};

use super::*;

/// Fixed windows of `(limit, seconds)`, announced with a reset that is up to `rounding` late.
fn api(windows: &[(u64, f64)], offset: f64, rounding: f64) -> impl FnMut(Request) -> Reply + use<> {
    let mut windows: Vec<_> = windows.iter().map(|&(limit, length)| (limit, length, 0.0, 0)).collect();
    move |request| {
        let (at, mut reply) = (request.at + offset, Reply::ok());
        for (limit, length, end, used) in &mut windows {
            if at >= *end {
                (*end, *used) = ((at / *length + 1.0).floor() * *length, 0);
            }
            *used += 1;
            if used > limit {
                (reply.status, reply.limited) = (429, true);
            }
            let reset = Some(Duration::from_secs_f64(*end - at + rounding * at.fract()));
            reply.quotas.push(Quota {
                limit: Some(*limit),
                remaining: Some(limit.saturating_sub(*used)),
                reset,
                window: None,
            });
        }
        reply
    }
}

fn remote(policy: Policy, exits: usize, seed: u64) -> Run {
    World::new(Curtsy::new(policy, exits, seed), Scraper::BUSY, seed)
}

#[test]
fn nine_tenths_of_a_quota_are_used_without_one_refusal() {
    let quotas: [&[(u64, f64)]; 6] = [
        &[(10, 60.0)],
        &[(60, 60.0)],
        &[(1200, 60.0)],
        &[(60, 3600.0)],
        &[(5000, 3600.0)],
        &[(100, 120.0), (20, 10.0)],
    ];
    for (seed, windows) in seeds(3).flat_map(|seed| quotas.map(|windows| (seed, windows))) {
        let (limit, length) = (windows[0].0 as f64, windows[0].1);
        let (offset, mut run) = (length * (seed as f64 * 0.37).fract(), remote(unbounded(), 1, seed));
        run.run(8.0 * length, &mut api(windows, offset, 1.0));
        check(&run, &format!("refusals by {windows:?}"), run.log.refusals() as f64, 0.0..=0.0);
        check(
            &run,
            &format!("share of {windows:?}"),
            sent(&run, 3.0 * length - offset, 4.0 * length) / 4.0 / limit,
            0.9..=1.0,
        );
        assert_eq!(knee(&run), 0.0);
    }
}

#[test]
fn a_short_quota_is_used_despite_a_rounded_reset() {
    for (seed, rounding) in seeds(12).flat_map(|seed| [(seed, 0.0), (seed, 1.0), (seed, 2.0)]) {
        let (offset, mut run) = ((seed as f64 * 0.53) % 6.0, nearby(short(), 1, 4, seed));
        run.run(32.0, &mut api(&[(30, 6.0)], offset, rounding));
        check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
        check(&run, "share", sent(&run, 6.0 - offset, 24.0) / 120.0, 0.79..=1.0);
    }
}

#[test]
fn a_small_job_is_not_slowed() {
    let mut run = nearby(fixed(10.0), 1, 1, 0);
    run.run(60.0, &mut api(&[(60, 3600.0)], 0.0, 0.0));
    check(&run, "requests in 3 s", sent(&run, 0.0, 3.0), 29.0..=30.0);
    check(&run, "requests in the next 57 s", sent(&run, 3.0, 57.0), 0.0..=1.0);
}

#[test]
fn a_rate_announced_without_a_count_is_kept() {
    let mut limiter = limited(Limiter::sliding_log(50, 1.0), RefusalStyle::Bare(429));
    let quota = Quota { limit: Some(50), window: Some(Duration::from_secs(1)), ..Quota::default() };
    let mut run = nearby(short(), 1, 8, 0);
    run.run(60.0, &mut |request| Reply { quotas: vec![quota], ..limiter(request) });
    check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
    check(&run, "requests a second", run.log.rate(30.0..60.0), 45.0..=50.0);
}

#[test]
fn a_spent_quota_holds_only_its_credential() {
    let mut run = nearby(fixed(10.0), 1, 400, 0);
    run.rule.request_for = |url| RequestInfo { url, credential: 1 + url % 2, ..RequestInfo::default() };
    let mut apis = [api(&[(4, 3600.0)], 0.0, 0.0), api(&[(5000, 3600.0)], 0.0, 0.0)];
    run.run(10.0, &mut |request| apis[request.url as usize % 2](request));
    check(&run, "requests", run.log.hits.len() as f64, 99.0..=101.0);
    check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
}

#[test]
fn a_quota_is_for_all_exits_unless_the_scope_says_otherwise() {
    for (scope, accounts) in [(Scope::Auto, 1), (Scope::Exit, 3)] {
        let mut run = remote(Policy { scope, ..unbounded() }, 3, 0);
        let mut apis: Vec<_> = (0..accounts).map(|_| api(&[(100, 60.0)], 0.0, 1.0)).collect();
        run.run(1200.0, &mut |request| apis[request.exit % accounts](request));
        check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
        check(&run, "share", sent(&run, 900.0, 300.0) / 500.0 / accounts as f64, 0.9..=1.0);
    }
}

#[test]
fn a_quota_that_someone_else_spent_holds_until_its_reset_and_cuts_nothing() {
    let (mut run, mut site) = (nearby(fixed(10.0), 1, 8, 0), api(&[(1000, 30.0)], 0.0, 1.0));
    run.run(1.0, &mut site);
    (0..1000).for_each(|_| _ = site(Request { at: 1.0, exit: 0, url: 0, serial: 0, overlapping: 0 }));
    run.run(32.0, &mut site);
    check(&run, "requests until the reset", sent(&run, 1.0, 29.0), 1.0..=1.0);
    check(&run, "requests a second after it", sent(&run, 32.0, 1.0), 10.0..=11.0);
}

#[test]
fn a_quota_on_one_route_leaves_the_rest_of_the_site_free() {
    fn is_search(url: u64) -> bool {
        url < 40 && url % 2 == 1
    }
    let (mut run, mut search) = (nearby(short(), 1, 40, 0), api(&[(10, 600.0)], 0.0, 0.0));
    run.rule.request_for = |url| RequestInfo { url, route: u64::from(is_search(url)), ..RequestInfo::default() };
    run.run(60.0, &mut |request| if is_search(request.url) { search(request) } else { Reply::ok() });
    check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
    check(&run, "requests a second", run.log.rate(50.0..60.0), 119.0..=121.0);
}
