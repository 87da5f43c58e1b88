//! Several instances on a real Redis. `scripts/check-fleet` installs one and runs these.

mod commitments;
mod faults;
mod layouts;
mod redis;
mod samples;
mod servers;
mod sharing;
mod upgrade;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::harness::{Curtsy, Home, Site, until};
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
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, pages) = (&AtomicBool::new(false), &AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for (n, one) in fleet.iter().enumerate().flat_map(|pair| [pair; 3]) {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    let url = site.url(&format!("/{n}/{}", pages.fetch_add(1, Relaxed)));
                    assert_ne!(one.get(&url).field("curtsy-attempts"), Some("0"), "a request was not sent");
                }
            });
        }
        let _stop = Stop(is_over);
        meanwhile()
    })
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
