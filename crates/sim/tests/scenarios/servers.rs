//! Hosts on one server, under one limit or each under its own. Run with `--nocapture` for the figures.

use curtsy_sim::limiter::Limiter;
use curtsy_sim::servers::Platform;
use pace::{Finding, Policy, Role};

use super::{seeds, short};

const KINDS: [&str; 6] = ["bucket", "small bucket", "deep bucket", "fixed", "sliding", "counter"];

fn limiter(kind: &str, rate: f64, seed: u64) -> Limiter {
    let per_minute = (rate * 60.0) as u32;
    match kind {
        "bucket" => Limiter::token_bucket(rate, (5.0 * rate) as u32 + 2),
        "small bucket" => Limiter::token_bucket(rate, 3),
        "deep bucket" => Limiter::token_bucket(rate, per_minute / 2),
        "fixed" => Limiter::fixed_window(per_minute, 60.0, (seed * 17 % 60) as f64),
        "sliding" => Limiter::sliding_log(per_minute, 60.0),
        _ => Limiter::sliding_counter(per_minute, 60.0, false),
    }
}

/// One limiter counts all hosts, and several count one each. Sites of odd seeds send Retry-After.
fn crawl(platform: &mut Platform, limiters: &mut [Limiter], seconds: f64, seed: u64) {
    platform.run(seconds, &mut |now, host| {
        limiters[host % limiters.len()].admit(now).map_err(|wait| (seed % 2 == 1).then_some(wait))
    });
}

/// Each host's good replies a second, over the last so many seconds.
fn served(platform: &Platform, seconds: f64) -> Vec<f64> {
    let mut rates = vec![0.0; platform.hosts.len()];
    for hit in platform.hits.iter().filter(|hit| hit.is_good && hit.at > platform.now() - seconds) {
        rates[hit.host] += 1.0 / seconds;
    }
    rates
}

fn total(platform: &Platform, seconds: f64) -> f64 {
    served(platform, seconds).iter().sum()
}

/// The least served host, against the mean.
fn fairness(platform: &Platform, seconds: f64) -> f64 {
    let rates = served(platform, seconds);
    rates.iter().copied().fold(f64::MAX, f64::min) * rates.len() as f64 / total(platform, seconds)
}

fn refused_share(platform: &Platform) -> f64 {
    platform.hits.iter().filter(|hit| !hit.is_good).count() as f64 / platform.hits.len() as f64
}

fn was_ever_proved(platform: &Platform) -> bool {
    platform.findings.iter().any(|(_, finding)| matches!(finding, Finding::Shared(_)))
}

#[track_caller]
fn check(platform: &Platform, what: &str, value: f64, wanted: std::ops::RangeInclusive<f64>) {
    assert!(wanted.contains(&value), "{what}: {value:.3}, wanted {wanted:?}\n{:#?}", platform.findings);
}

fn proved(hosts: usize, seed: u64) -> (Platform, [Limiter; 1]) {
    let (mut platform, mut limiter) =
        (Platform::new(&Policy::default(), hosts + 1, 4, seed), [limiter("bucket", 8.0, 0)]);
    platform.hosts[hosts].clients = 0;
    crawl(&mut platform, &mut limiter, 1800.0, 0);
    assert!(platform.server.proof().is_some(), "{:#?}", platform.findings);
    (platform, limiter)
}

#[test]
fn twenty_hosts_settle_within_sixteen_minutes_and_lose_nothing() {
    for seed in seeds(10) {
        let mut platform = Platform::new(&Policy::default(), 20, 4, seed);
        crawl(&mut platform, &mut [Limiter::token_bucket(8.0, 40)], 1440.0, seed);
        let (share, refused) = (total(&platform, 480.0) / 8.0, refused_share(&platform));
        println!("share {share:.2}, refused {:.2}%, fairness {:.2}", 100.0 * refused, fairness(&platform, 480.0));
        check(&platform, "share of the limit", share, 0.45..=0.7);
        check(&platform, "share refused", refused, 0.0..=0.01);
        check(&platform, "fairness", fairness(&platform, 480.0), 0.8..=1.01);
        check(&platform, "pages lost", platform.lost.into(), 0.0..=0.0);
    }
}

#[test]
fn hosts_under_one_limit_settle_under_it_with_fair_shares() {
    let (mut runs, mut misses) = (0, 0);
    for kind in KINDS {
        for (hosts, rate) in [(2, 2.0), (2, 8.0), (3, 5.0), (5, 1.0), (8, 20.0), (20, 8.0)] {
            for seed in seeds(2) {
                let mut platform = Platform::new(&Policy::default(), hosts, 4, seed);
                crawl(&mut platform, &mut [limiter(kind, rate, seed)], 2700.0, seed);
                let (share, fairness) = (total(&platform, 600.0) / rate, fairness(&platform, 600.0));
                let refused = refused_share(&platform);
                runs += 1;
                if !(0.45..=0.7).contains(&share) || fairness < 0.8 || refused > 0.015 {
                    misses += 1;
                    let proved = platform.server.proof().is_some();
                    println!(
                        "{kind}, {hosts} hosts, {rate}/s, seed {seed}: {share:.2} {fairness:.2} {refused:.3} {proved}"
                    );
                }
            }
        }
    }
    println!("{misses} of {runs} runs missed");
    assert!(misses * 20 <= runs);
}

#[test]
fn a_shared_limit_with_no_burst_is_proved() {
    for (hosts, seed) in [4, 10].into_iter().flat_map(|hosts| seeds(2).map(move |seed| (hosts, seed))) {
        let mut platform = Platform::new(&Policy::default(), hosts, 4, seed);
        crawl(&mut platform, &mut [Limiter::token_bucket(5.0, 1)], 2700.0, seed);
        check(&platform, "share of the limit", total(&platform, 600.0) / 5.0, 0.45..=0.7);
        check(&platform, "fairness", fairness(&platform, 600.0), 0.8..=1.01);
    }
}

#[test]
fn hosts_with_equal_limits_of_their_own_keep_them() {
    let (mut runs, mut merged, mut misses) = (0, 0, 0);
    for kind in KINDS {
        for (hosts, rate) in [(2, 1.0), (2, 4.0), (2, 8.0), (3, 2.0), (10, 1.5)] {
            for seed in seeds(2) {
                let mut platform = Platform::new(&Policy::default(), hosts, 4, seed);
                crawl(&mut platform, &mut vec![limiter(kind, rate, seed); hosts], 2700.0, seed);
                let share = total(&platform, 600.0) / rate / hosts as f64;
                let is_merged = was_ever_proved(&platform) || platform.server.has_members();
                runs += 1;
                merged += u32::from(is_merged);
                misses += u32::from(!(0.45..=0.7).contains(&share));
                if is_merged || !(0.45..=0.7).contains(&share) {
                    println!("{kind}, {hosts} hosts, {rate}/s, seed {seed}: share {share:.2}, merged {is_merged}");
                }
            }
        }
    }
    println!("of {runs} runs, {merged} merged and {misses} missed");
    assert!(merged * 100 <= runs && misses * 20 <= runs);
}

#[test]
fn a_strict_host_does_not_hold_its_neighbour_back() {
    for (kind, seed) in KINDS.into_iter().flat_map(|kind| seeds(2).map(move |seed| (kind, seed))) {
        let mut platform = Platform::new(&Policy::default(), 2, 4, seed);
        crawl(&mut platform, &mut [limiter(kind, 0.5, seed), limiter(kind, 6.0, seed)], 1440.0, seed);
        check(&platform, kind, served(&platform, 480.0)[1] / 6.0, 0.42..=0.8);
    }
}

#[test]
fn both_cases_are_settled_in_forty_short_windows() {
    for seed in seeds(10) {
        let mut platform = Platform::new(&short(), 12, 3, seed);
        crawl(&mut platform, &mut [Limiter::token_bucket(30.0, 20)], 80.0, 0);
        check(&platform, "share of one limit", total(&platform, 10.0) / 30.0, 0.45..=0.7);
        let mut platform = Platform::new(&short(), 5, 3, seed);
        crawl(&mut platform, &mut vec![Limiter::token_bucket(12.0, 6); 5], 80.0, 0);
        check(&platform, "share of five limits", total(&platform, 10.0) / 60.0, 0.45..=0.7);
    }
}

#[test]
fn a_host_that_comes_later_gets_its_share() {
    let (mut runs, mut misses) = (0, 0);
    for (kind, seed) in KINDS.into_iter().flat_map(|kind| seeds(2).map(move |seed| (kind, seed))) {
        let (mut platform, mut limiter) = (Platform::new(&Policy::default(), 3, 4, seed), [limiter(kind, 6.0, seed)]);
        for host in &mut platform.hosts {
            host.clients = 0;
        }
        for host in 0..3 {
            platform.hosts[host].clients = 4;
            crawl(&mut platform, &mut limiter, 900.0, seed);
        }
        crawl(&mut platform, &mut limiter, 1800.0, seed);
        let (share, fairness) = (total(&platform, 600.0) / 6.0, fairness(&platform, 600.0));
        runs += 1;
        if !(0.45..=0.7).contains(&share) || fairness < 0.8 {
            misses += 1;
            println!("{kind}, seed {seed}: share {share:.2}, fairness {fairness:.2}");
        }
    }
    println!("{misses} of {runs} runs missed");
    assert!(misses * 5 <= runs);
}

#[test]
fn a_new_host_on_a_proved_server_joins_without_a_refusal() {
    let (mut platform, mut limiter) = proved(4, 0);
    platform.hits.clear();
    platform.hosts[4].clients = 40;
    crawl(&mut platform, &mut limiter, 300.0, 0);
    check(&platform, "share refused", refused_share(&platform), 0.0..=0.0);
    check(&platform, "fairness", fairness(&platform, 300.0), 0.95..=1.01);
}

#[test]
fn a_member_with_a_stricter_limit_of_its_own_is_found_out() {
    for seed in seeds(2) {
        let (mut platform, [mut shared]) = proved(4, seed);
        let mut own = Limiter::token_bucket(0.5, 5);
        platform.hosts[4].clients = 4;
        platform
            .run(5400.0, &mut |now, host| if host == 4 { own.admit(now) } else { shared.admit(now) }.map_err(|_| None));
        assert_eq!([platform.server.role("h0"), platform.server.role("h4")], [Some(Role::TakesTurns), None]);
        check(&platform, "share of the limit", served(&platform, 600.0)[..4].iter().sum::<f64>() / 8.0, 0.45..=0.7);
    }
}

#[test]
fn a_wrong_merge_is_found_out_when_one_host_gets_more_turns() {
    for seed in seeds(2) {
        let (mut platform, _) = proved(4, seed);
        platform.hosts[2].clients = 0;
        platform.hosts[3].clients = 0;
        crawl(&mut platform, &mut vec![Limiter::token_bucket(2.0, 10); 4], 5400.0, 0);
        assert!(!platform.server.has_members(), "{:#?}", platform.findings);
        check(&platform, "share of two limits", total(&platform, 600.0) / 4.0, 0.45..=0.7);
    }
}
