//! Sites that announce their limits.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, Reply, Request, limited};
use curtsy_sim::steady::unbounded;
use pace::{Quota, RequestForm, RequestInfo, Route, Scope};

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

fn on_path(url: u64, path: &str) -> RequestInfo {
    RequestInfo { url, template: Route::of(false, path), ..RequestInfo::default() }
}

/// One URL in `n`, in no regular order.
fn one_in(n: u64, url: u64) -> bool {
    fastrand::Rng::with_seed(url).u64(..n) == 0
}

/// `limit` a minute from the first request, as express-rate-limit, Fastify and Flask-Limiter count.
fn from_first_request(limit: u64, reset: fn(f64, f64) -> f64) -> impl FnMut(Request) -> Reply {
    let (mut end, mut used) = (0.0, 0);
    move |request| {
        if request.at >= end {
            (end, used) = (request.at + 60.0, 0);
        }
        used += 1;
        let reply = if used > limit { refusal().retry_after((end - request.at).ceil()) } else { Reply::ok() };
        showing(reply, limit, limit.saturating_sub(used), Some(reset(request.at, end)))
    }
}

/// `limit` in any minute. The reset is when the oldest request expires.
fn moving_window(limit: u64) -> impl FnMut(Request) -> Reply {
    let mut hits: Vec<f64> = Vec::new();
    move |request| {
        hits.retain(|hit| hit + 60.0 > request.at);
        let has_room = (hits.len() as u64) < limit;
        if has_room {
            hits.push(request.at);
        }
        let reset = as_epoch(request.at, hits[0] + 60.0);
        showing(if has_room { Reply::ok() } else { refusal() }, limit, limit - hits.len() as u64, Some(reset))
    }
}

/// A reset in whole seconds, as the classifier reads it.
fn as_epoch(now: f64, end: f64) -> f64 {
    end.ceil() + 1.0 - now
}

fn as_span(now: f64, end: f64) -> f64 {
    (end - now).ceil() + 1.0
}

fn refusal() -> Reply {
    Reply { limited: true, ..Reply::status(429) }
}

fn showing(reply: Reply, limit: u64, remaining: u64, reset: Option<f64>) -> Reply {
    let reset = reset.map(Duration::from_secs_f64);
    Reply { quotas: vec![Quota { limit: Some(limit), remaining: Some(remaining), reset, window: None }], ..reply }
}

/// Eight clients with no configuration.
fn unconfigured(exits: usize, seed: u64) -> Run {
    World::new(Curtsy::new(Policy::default(), exits, seed), Scraper { clients: 8, ..Scraper::BUSY }, seed)
}

/// Runs for 24 minutes, and judges the last third against a `limit` a second.
#[track_caller]
fn settles(run: &mut Run, site: &mut impl FnMut(Request) -> Reply, limit: f64, least: f64, refusals: u32) {
    run.run(1440.0, site);
    let share = run.log.rate(960.0..1440.0) / limit;
    check(run, "refusals", run.log.refusals() as f64, 0.0..=refusals.into());
    check(run, "share of the limit", share, least..=1.1);
}

#[test]
fn the_quotas_of_express_fastify_and_flask_are_used() {
    for seed in seeds(3) {
        settles(&mut unconfigured(1, seed), &mut from_first_request(120, as_epoch), 2.0, 0.85, 0);
        settles(&mut unconfigured(1, seed), &mut from_first_request(240, as_span), 4.0, 0.85, 0);
        let mut flask = from_first_request(120, |now, end| as_epoch(now, end.floor() + 1.0));
        settles(&mut unconfigured(1, seed), &mut flask, 2.0, 0.85, 0);
        settles(&mut unconfigured(1, seed), &mut moving_window(120), 2.0, 0.4, 8);
    }
}

#[test]
fn nested_quotas_are_kept_though_a_reply_shows_only_one() {
    fn crawl<const N: u64>(seed: u64, limit: f64) {
        let (mut all, mut search) = (from_first_request(300, as_epoch), from_first_request(20, as_epoch));
        let mut site = |request: Request| match all(request) {
            reply if reply.status == 200 && one_in(N, request.url) => search(request),
            reply => reply,
        };
        let mut run = unconfigured(1, seed);
        run.rule.request_for = |url| on_path(url, if one_in(N, url) { "/search/1" } else { "/item/1" });
        settles(&mut run, &mut site, limit, 0.7, 8);
    }
    for seed in seeds(3) {
        crawl::<10>(seed, 10.0 / 3.0);
        crawl::<30>(seed, 5.0);
    }
}

#[test]
fn routes_with_equal_limits_have_one_quota_only_if_their_counts_run_together() {
    for (seed, quotas) in seeds(3).flat_map(|seed| [(seed, 1), (seed, 3)]) {
        let mut run = unconfigured(1, seed);
        run.rule.request_for = |url| on_path(url, ["/users/1", "/posts/1", "/tags/1"][url as usize % 3]);
        let mut apis: Vec<_> = (0..quotas).map(|_| api(&[(60, 60.0)], 0.0, 1.0)).collect();
        settles(&mut run, &mut |request| apis[request.url as usize % quotas](request), quotas as f64, 0.85, 0);
    }
}

#[test]
fn keys_have_one_quota_only_if_their_counts_run_together() {
    for (seed, quotas) in seeds(3).flat_map(|seed| [(seed, 1), (seed, 3)]) {
        let mut run = unconfigured(1, seed);
        run.rule.request_for = |url| RequestInfo { url, credential: 1 + url % 3, ..RequestInfo::default() };
        let mut apis: Vec<_> = (0..quotas).map(|_| api(&[(60, 60.0)], 0.0, 1.0)).collect();
        settles(&mut run, &mut |request| apis[request.url as usize % quotas](request), quotas as f64, 0.85, 0);
    }
}

#[test]
fn a_key_that_changes_with_each_request_does_not_escape_the_quota() {
    for seed in seeds(3) {
        let mut run = unconfigured(1, seed);
        run.rule.request_for = |url| RequestInfo { url, credential: url, ..RequestInfo::default() };
        settles(&mut run, &mut api(&[(60, 60.0)], 0.0, 1.0), 1.0, 0.85, 0);
    }
}

#[test]
fn exits_whose_counts_run_apart_have_a_quota_each_unless_the_scope_says_otherwise() {
    for (seed, (scope, usable)) in seeds(3).flat_map(|seed| [(seed, (Scope::Auto, 3.0)), (seed, (Scope::Origin, 1.0))])
    {
        let mut run = remote(Policy { scope, ..fixed(5.0) }, 3, seed);
        let mut apis: Vec<_> = (0..3).map(|_| api(&[(60, 60.0)], 0.0, 1.0)).collect();
        run.run(1440.0, &mut |request| apis[request.exit](request));
        check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
        let rows = run.rule.snapshot(run.now()).limits;
        let is_split = rows.iter().any(|row| wording::limit(&row.detail).contains("each exit"));
        assert_eq!(is_split, scope == Scope::Auto);
        check(&run, "requests a second", run.log.rate(960.0..1440.0), 0.85 * usable..=3.0);
    }
}

#[test]
fn an_unconfigured_pool_uses_the_quota_of_more_than_one_exit() {
    for seed in seeds(3) {
        let mut apis: Vec<_> = (0..3).map(|_| api(&[(60, 60.0)], 0.0, 1.0)).collect();
        settles(&mut unconfigured(3, seed), &mut |request| apis[request.exit](request), 3.0, 0.55, 0);
    }
}

#[test]
fn requests_that_are_not_counted_do_not_wait_until_they_are() {
    let mut run = remote(fixed(10.0), 1, 0);
    run.rule.request_for = |url| RequestInfo { form: RequestForm::Head, ..on_path(url, "/manifests/1") };
    run.run(60.0, &mut |request| showing(Reply::ok(), 100, 60, Some(3600.0 - request.at)));
    let mut left = 60;
    check(&run, "free requests a second", run.log.rate(30.0..60.0), 9.9..=10.1);
    run.run(60.0, &mut |request| {
        left -= 1;
        showing(Reply::ok(), 100, left, Some(3600.0 - request.at))
    });
    check(&run, "counted requests", sent(&run, 60.0, 60.0), 10.0..=13.0);
}

#[test]
fn a_window_that_is_not_stated_is_learned() {
    let quotas = [(6, 1.0), (3, 1.0), (30, 10.0), (10, 60.0), (100, 60.0), (300, 900.0), (1000, 3600.0)];
    for (seed, (limit, length)) in seeds(3).flat_map(|seed| quotas.map(|quota| (seed, quota))) {
        let mut site = api(&[(limit, length)], length * (seed as f64 * 0.37).fract(), 0.0);
        let policy = Policy { window: Policy::default().window, ..fixed(10.0) };
        let (mut run, span) = (nearby(policy, 1, 2, seed), (20.0 * length).max(40.0));
        run.run(span, &mut |request| {
            let mut reply = site(request);
            reply.quotas[0].reset = None;
            reply
        });
        let share = run.log.rate(span / 2.0..span) * length / limit as f64;
        check(&run, &format!("refusals by {limit} in {length} s"), run.log.refusals() as f64, 0.0..=0.0);
        check(&run, &format!("share of {limit} in {length} s"), share, 0.55..=1.05);
    }
}

#[test]
fn a_token_bucket_that_states_no_times_is_not_overdrawn() {
    for (size, per_second) in [(10.0, 0.2), (40.0, 2.0), (100.0, 0.05)] {
        let (mut tokens, mut filled): (f64, f64) = (size, 0.0);
        let mut site = |request: Request| {
            tokens = (tokens + (request.at - filled) * per_second).min(size);
            filled = request.at;
            let reply = if tokens >= 1.0 { Reply::ok() } else { refusal() };
            tokens -= f64::from(reply.status == 200);
            showing(reply, size as u64, tokens as u64, None)
        };
        let mut run = remote(fixed(10.0), 1, 0);
        run.run(3600.0, &mut site);
        let share = run.log.rate(1800.0..3600.0) / per_second;
        check(&run, "refusals", run.log.refusals() as f64, 0.0..=2.0);
        check(&run, "share of the limit", share, 0.7..=1.2);
    }
}

#[test]
fn the_free_half_of_a_long_quota_goes_quickly_and_teaches_no_knee() {
    let (mut run, mut site) = (unconfigured(1, 0), api(&[(5000, 3600.0)], 0.0, 1.0));
    run.run_until(600.0, &mut site, |run| run.log.hits.len() >= 1000);
    check(&run, "seconds for 1,000 calls", run.now(), 100.0..=150.0);
    run.run(3.0 * 3600.0, &mut site);
    check(&run, "refusals", run.log.refusals() as f64, 0.0..=0.0);
    assert_eq!(knee(&run), 0.0);
}
