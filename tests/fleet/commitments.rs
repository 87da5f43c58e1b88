//! Pauses, holds, cuts, the rate and the retry budget bind a fleet while leaders die and Redis is slow.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{sleep, spawn};

use rustix::process::Signal;

use super::*;
use crate::harness::{Wire, pause, reply, together};

const IMPATIENT: &[&str] = &["Curtsy-Max-Wait: 30"];

#[test]
#[ignore = "needs redis-server"]
fn a_pause_given_to_a_follower_whose_leader_has_just_died_is_kept() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let [leader, follower, bystander] = led_by_the_first(&redis, "defaults.rate = '50/s'", &site);
    leader.kill();
    follower.order(&site, "pause");
    follower.get_with(&site.url("/"), IMPATIENT).is(503, "paused");
    // Once the order is answered, it must not depend on the instance that took it.
    follower.kill();
    until_shared(std::slice::from_ref(&bystander));
    bystander.get_with(&site.url("/"), IMPATIENT).is(503, "paused");
    assert_eq!(site.seen().len(), 3);
}

#[test]
#[ignore = "needs redis-server"]
fn a_leader_that_wakes_sends_nothing_inside_a_hold_that_began_while_it_was_frozen() {
    assert_wakes_into_a_hold(0, Freeze::UntilTakenForDead);
}

#[test]
#[ignore = "needs redis-server"]
fn a_follower_that_wakes_sends_nothing_inside_a_hold_that_began_while_it_was_frozen() {
    assert_wakes_into_a_hold(1, Freeze::UntilTakenForDead);
}

#[test]
#[ignore = "needs redis-server"]
fn a_follower_that_wakes_does_not_use_the_turns_that_it_was_given_before_a_hold() {
    assert_wakes_into_a_hold(1, Freeze::Brief);
}

#[test]
#[ignore = "needs redis-server"]
fn the_rate_holds_when_redis_takes_700_ms_to_answer() {
    assert_rate_holds_with_a_delay_each_way_of(350);
}

#[test]
#[ignore = "needs redis-server"]
fn the_rate_holds_when_redis_is_700_ms_away_in_each_direction() {
    assert_rate_holds_with_a_delay_each_way_of(700);
}

#[test]
#[ignore = "needs redis-server"]
fn a_follower_keeps_to_the_retry_budget() {
    const FAILURES: usize = 30;
    // All first attempts arrive before any fails, so none of them pays for a retry. The failures are then spread over
    // several of the leader's saves, each of which replaces the follower's copy.
    let all_arrived = Barrier::new(FAILURES);
    let site = Site::http(move |_, n| {
        if !(2..2 + FAILURES).contains(&n) {
            return reply(200, &[], "");
        }
        all_arrived.wait();
        pause(100 * n as u64);
        reply(502, &[], "")
    });
    let redis = Redis::start();
    let [_leader, follower] = led_by_the_first(&redis, "[defaults]\nrate = '200/s'\nconcurrency = 40", &site);
    let attempts = together(FAILURES, |n| follower.get(&site.url(&format!("/{n}"))).attempts() as usize);
    let retries = site.seen().len() - 2 - FAILURES;
    assert_eq!(attempts.iter().sum::<usize>(), FAILURES + retries);
    // A save that crosses a retry on its way to the leader does not count it yet.
    assert!((10..=12).contains(&retries), "{retries} retries on a budget of ten");
}

#[test]
#[ignore = "needs redis-server"]
fn a_cut_survives_a_leader_that_stops_just_after_its_own_refusal() {
    let redis = Redis::start();
    let site = Site::http(|_, n| reply(if n == 2 { 429 } else { 200 }, &[], ""));
    let [leader, follower] = led_by_the_first(&redis, CUT_FROM_40, &site);
    leader.get(&site.url("/refused")).is(429, "throttled");
    leader.stop();
    assert_leads_at_half_the_rate(&follower, &site);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cut_survives_a_leader_that_stops_dies_or_hangs_before_it_hears_of_a_followers_refusal() {
    for signal in [Signal::TERM, Signal::KILL, Signal::STOP] {
        let leader_is_gone = Arc::new(Barrier::new(2));
        let at_the_site = leader_is_gone.clone();
        let site = Site::http(move |_, n| {
            if n != 2 {
                return reply(200, &[], "");
            }
            at_the_site.wait();
            reply(429, &[], "")
        });
        let redis = Redis::start();
        let [leader, follower] = led_by_the_first(&redis, CUT_FROM_40, &site);
        let mut refused = follower.begin("GET", &site.url("/refused"), &[], "");
        site.until_seen(3);
        leader.signal(signal);
        leader_is_gone.wait();
        refused.reply().is(429, "throttled");
        assert_leads_at_half_the_rate(&follower, &site);
    }
}

/// A leader and followers of `site`, which has seen one request from each.
fn led_by_the_first<const N: usize>(redis: &Redis, config: &str, site: &Site) -> [Curtsy; N] {
    let fleet = fleet(redis, config);
    for one in &fleet {
        one.get(&site.url("/")).is_ok();
    }
    fleet
}

enum Freeze {
    /// Shorter than a lease.
    Brief,
    UntilTakenForDead,
}

/// Instance 0 leads. The `sleeper` is frozen with requests in its queue, and more arrive on its sockets meanwhile.
fn assert_wakes_into_a_hold(sleeper: usize, freeze: Freeze) {
    let (redis, site) = (Redis::start(), Site::healthy());
    let fleet = led_by_the_first::<2>(&redis, "[defaults]\nrate = '4/s'\nconcurrency = 30", &site);
    let (sleeper, other) = (&fleet[sleeper], &fleet[1 - sleeper]);
    let begin = |_| sleeper.begin("GET", &site.url("/"), IMPATIENT, "");
    let mut clients: Vec<_> = (0..12).map(begin).collect();
    // Just after a request, so that it is not frozen between its last look at holds and the next write.
    site.until_seen(site.seen().len() + 2);
    sleeper.signal(Signal::STOP);
    clients.extend((0..4).map(begin));
    match freeze {
        Freeze::Brief => pause(600),
        Freeze::UntilTakenForDead => until_shared(std::slice::from_ref(other)),
    }
    other.hold(&site, 600);
    let key = format!("{{curtsy}}:1:origin:{}", site.origin());
    until("Redis has the hold", || redis.ask(&["HVALS", &key]).iter().any(|line| line.contains("\"held\"")));

    let before = site.seen().len();
    sleeper.signal(Signal::CONT);
    let refused = clients.iter_mut().map(Wire::reply).filter(|answer| answer.status() == 503).count();
    assert_eq!(site.seen().len() - before, 0, "requests were sent inside the hold");
    assert_eq!(refused, clients.len() - (before - 2));
}

fn assert_rate_holds_with_a_delay_each_way_of(millis: u64) {
    let (redis, site) = (Redis::start(), Site::healthy());
    let (url, delay) = slow_link(&redis);
    let fleet = [(); 3].map(|()| home(&url, "[defaults]\nrate = '10/s'\nconcurrency = 30").serve());
    until_shared(&fleet);
    crawl(&fleet, &site, || {
        until_each_sends(&site, 3, 2);
        delay.store(millis, Relaxed);
        site.until_seen(site.seen().len() + 50);
        delay.store(0, Relaxed);
        until_each_sends(&site, 3, 6);
    });
    // A follower uses a turn one round trip late, so a span can also have the turns of the 0.7 s before it.
    let most = most_within(&site, Duration::from_secs(5));
    assert!(most <= 50 + 7 + 1, "{most} requests in 5 s, at 10/s");
}

/// A URL for `redis`, and the milliseconds by which all that passes through it is delayed in each direction.
fn slow_link(redis: &Redis) -> (String, Arc<AtomicU64>) {
    let (port, delay) = (redis.port, Arc::new(AtomicU64::new(0)));
    let shared = delay.clone();
    let relay = Site::raw(move |_, client| {
        let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
        server.set_nodelay(true).unwrap();
        copy_late(&client.socket, &server, shared.clone());
        copy_late(&server, &client.socket, shared.clone());
    });
    (format!("redis://{}", relay.address), delay)
}

fn copy_late(from: &TcpStream, to: &TcpStream, delay: Arc<AtomicU64>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let (sender, chunks) = mpsc::channel();
    spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let due = Instant::now() + Duration::from_millis(delay.load(Relaxed));
            let _ = sender.send((due, buffer[..count].to_vec()));
        }
    });
    spawn(move || {
        for (due, chunk) in chunks {
            sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&chunk);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// For the last instance of a fleet that runs on [`CUT_FROM_40`].
#[track_caller]
fn assert_leads_at_half_the_rate(survivor: &Curtsy, site: &Site) {
    until_shared(std::slice::from_ref(survivor));
    survivor.get(&site.url("/")).is_ok();
    assert_eq!(survivor.explain(site)["rate"], 20.0);
}

const CUT_FROM_40: &str = "[defaults]\nrate = '40/s'\nretries = 0";
