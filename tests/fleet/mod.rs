//! Several instances on a real Redis. `scripts/check-fleet` installs one and runs these.

mod commitments;
mod faults;
mod layouts;
mod redis;
mod samples;
mod servers;
mod sharing;
mod transfer;
mod upgrade;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::harness::{Curtsy, Home, Site, keep_asking, until};
use redis::Redis;

fn home(url: &str, config: &str) -> Home {
    Home::new(config).with("CURTSY_FLEET__REDIS", url)
}

fn fleet<const N: usize>(redis: &Redis, config: &str) -> [Curtsy; N] {
    let fleet = std::array::from_fn(|_| home(&redis.url(), config).serve());
    until_shared(&fleet);
    fleet
}

#[track_caller]
fn until_shared(fleet: &[Curtsy]) {
    let is_whole = |one: &Curtsy| {
        one.metric("curtsy_fleet_shared", "") == 1.0 && one.metric("curtsy_fleet_instances", "") == fleet.len() as f64
    };
    until("the fleet shares", || fleet.iter().all(is_whole));
}

/// Keeps three clients on each instance asking for pages while `meanwhile` runs. A page's path names its instance.
fn crawl<T>(fleet: &[Curtsy], site: &Site, meanwhile: impl FnOnce() -> T) -> T {
    let ask = |&(n, one): &(usize, &Curtsy), page| {
        let reply = one.get(&site.url(&format!("/{n}/{page}")));
        assert_ne!(reply.field("curtsy-attempts"), Some("0"), "a request was not sent");
    };
    keep_asking(fleet.iter().enumerate().flat_map(|pair| [pair; 3]), ask, meanwhile)
}

#[track_caller]
fn until_each_sends(site: &Site, instances: usize, more: usize) {
    let before = site.seen().len();
    let sent_by = |n| site.targets()[before..].iter().filter(|path| path.starts_with(&format!("/{n}/"))).count();
    until(&format!("each instance has sent {more} more"), || (0..instances).all(|n| sent_by(n) >= more));
}

/// A tenth more is allowed, for requests that the machine's load delivers together.
#[track_caller]
fn assert_never_faster(site: &Site, rate: usize) {
    let most = most_within(site, Duration::from_secs(3));
    assert!(most <= rate * 3 * 11 / 10 + 1, "{most} requests in 3 s, at {rate}/s");
}

/// The most requests that the site saw in any span of this length.
fn most_within(site: &Site, span: Duration) -> usize {
    let times: Vec<Instant> = site.seen().iter().map(|request| request.at).collect();
    let within = |start: &Instant| times.iter().filter(|at| (*start..*start + span).contains(*at)).count();
    times.iter().map(within).max().unwrap()
}
