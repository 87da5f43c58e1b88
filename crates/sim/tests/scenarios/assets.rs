//! A browser's pages, each with nineteen assets.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::site::{RefusalStyle, limited};
use pace::{ClockOffset, EventKind, Forget, Note, Origin, RequestInfo};

use super::*;

const BARE: RefusalStyle = RefusalStyle::Bare(429);

fn is_asset(url: u64) -> bool {
    !url.is_multiple_of(20)
}

fn browse(policy: Policy, seed: u64) -> Run {
    let mut rule = Curtsy::new(policy, 1, seed);
    rule.request_for = |url| RequestInfo { url, is_asset: is_asset(url), ..RequestInfo::default() };
    World::new(rule, Scraper { clients: 6, latency: 0.05, ..Scraper::BUSY }, seed)
}

fn are_counted(run: &Run) -> bool {
    run.rule.snapshot(run.now()).notes.contains(&Note::AssetsCounted)
}

#[test]
fn assets_that_the_site_does_not_count_stay_quick_while_the_pages_knee_is_found() {
    for seed in seeds(3) {
        let mut run = browse(Policy { max_rate: Rate::per_second(50.0), ..Policy::default() }, seed);
        let mut pages = limited(Limiter::sliding_log(60, 60.0), BARE);
        run.run(1800.0, &mut |request| if is_asset(request.url) { Reply::ok() } else { pages(request) });
        check(&run, "share of the pages' limit", run.log.rate(1500.0..1800.0) / 20.0, 0.45..=0.7);
        assert_eq!(run.rule.count(|event| *event == EventKind::AssetsCounted), 0);
    }
}

#[test]
fn assets_that_the_site_counts_join_the_pages_pace_for_good() {
    let limiters = [Limiter::token_bucket(3.0, 20), Limiter::sliding_log(180, 60.0)];
    for (seed, limiter) in seeds(2).flat_map(|seed| limiters.clone().map(|limiter| (seed, limiter))) {
        let mut run = browse(Policy::default(), seed);
        run.run(3600.0, &mut limited(limiter, [BARE, RefusalStyle::Bare(503)][seed as usize % 2]));
        check(&run, "share of the limit", run.log.rate(1800.0..3600.0) / 3.0, 0.45..=0.7);
        check(&run, "refusals", run.log.refusals() as f64, 1.0..=40.0);
        assert_eq!(run.rule.count(|event| *event == EventKind::AssetsCounted), 1, "{}", run.rule.event_log());

        let (now, rules) = (Curtsy::moment(run.now()), run.rule.rules.clone());
        let stored = run.rule.origin.save(now, &rules, ClockOffset::NONE);
        run.rule.origin = Origin::restore(&stored, now, &rules, ClockOffset::NONE);
        assert!(are_counted(&run));
        run.rule.origin.forget(now, &rules, Forget::Learned);
        assert!(!are_counted(&run));
    }
}

#[test]
fn one_refused_asset_slows_the_others_only_for_a_while_unless_it_brings_a_ban() {
    for (retry_after, stays_counted) in [(None, false), (Some(120.0), true)] {
        let mut run = browse(Policy::default(), 0);
        let refusal = Reply { retry_after, ..Reply::status(429) };
        let mut site = |request: Request| if request.serial == 30 { refusal.clone() } else { Reply::ok() };
        run.run(60.0, &mut site);
        assert!(are_counted(&run), "{}", run.rule.event_log());
        run.run(1200.0, &mut site);
        assert_eq!((are_counted(&run), run.log.inside_retry_after), (stays_counted, 0));
    }
}

#[test]
fn max_rate_binds_pages_and_assets_together() {
    let mut run = browse(Policy { max_rate: Rate::per_second(4.0), ..Policy::default() }, 0);
    run.run(100.0, &mut |_| Reply::ok());
    check(&run, "requests", sent(&run, 0.0, 100.0), 380.0..=402.0);
}
