//! Losing Redis, and losing instances.

use rustix::process::Signal;

use super::sharing::{MEASURING, limited_site};
use super::*;
use crate::harness::{DeadPort, assert_has, reply};

/// Traffic goes on through `fault` and `repair`, never faster, and a hold from before is still in force after.
fn survives(fault: impl Fn(&mut Redis), repair: impl Fn(&mut Redis)) {
    let (mut redis, site) = (Redis::start(), Site::healthy());
    let held = Site::http(|_, _| reply(429, &["Retry-After: 600"], ""));
    let fleet = fleet::<3>(&redis, "[defaults]\nrate = '18/s'\nretries = 0");
    fleet[0].get(&held.url("/")).is(429, "throttled");
    let is_held = |one: &Curtsy| drop(one.get_with(&held.url("/"), &["Curtsy-Max-Wait: 5"]).is(503, "wait-exceeded"));
    crawl(&fleet, &site, || {
        until_each_sends(&site, 3, 10);
        fault(&mut redis);
        fleet.iter().for_each(|one| one.until_logged("keeping to 1/3"));
        until_each_sends(&site, 3, 15);
        is_held(&fleet[1]);
        repair(&mut redis);
        until_shared(&fleet);
        until_each_sends(&site, 3, 15);
    });
    fleet.iter().rev().for_each(is_held);
    assert_eq!(held.seen().len(), 1);
    assert_never_faster(&site, 18);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_dies_and_comes_back_empty() {
    survives(Redis::kill, Redis::start_again);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_freezes_and_thaws() {
    survives(|redis| redis.signal(Signal::STOP), |redis| redis.signal(Signal::CONT));
}

#[test]
#[ignore = "needs redis-server"]
fn redis_is_emptied() {
    survives(|redis| drop(redis.ask(&["FLUSHALL"])), |_| {});
}

#[test]
#[ignore = "needs redis-server"]
fn every_key_is_overwritten_with_nonsense() {
    let spoil = |redis: &mut Redis| {
        let script = "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('SET', key, 'nonsense') end";
        redis.ask(&["EVAL", script, "0"]);
        redis.ask(&["SPUBLISH", "{curtsy}:1:all", "nonsense"]);
    };
    survives(spoil, |_| {});
}

#[test]
#[ignore = "needs redis-server"]
fn an_unreadable_document_is_reported_and_replaced() {
    let (redis, site) = (Redis::start(), Site::healthy());
    redis.ask(&[
        "HSET",
        &format!("{{curtsy}}:1:origin:{}", site.origin()),
        "state",
        "1 1\n{\"roster\":7}",
        "leader",
        "x",
    ]);
    let [one] = fleet(&redis, "");
    one.get(&site.url("/")).is_ok();
    one.until_logged("cannot be read");
}

#[test]
#[ignore = "needs redis-server"]
fn a_staircase_is_finished_by_another_instance_when_its_leader_dies_or_hangs() {
    for signal in [Signal::KILL, Signal::STOP] {
        let (redis, site) = (Redis::start(), limited_site());
        let fleet = fleet::<2>(&redis, MEASURING);
        fleet[0].get(&site.url("/")).is_ok();
        crawl(&fleet[1..], &site, || {
            site.until_seen(25);
            fleet[0].signal(signal);
            until("the knee is found", || fleet[1].bucket(&site.origin())["knee"].is_number());
        });
        assert_eq!(fleet[1].metric("curtsy_probes_total", "first"), 0.0, "the staircase began again");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_leader_that_stops_hands_over_its_pace_and_every_key_expires() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let [leader, follower] = fleet(&redis, "[defaults]\nrate = '1/min'\nbudget.requests = '9/day'");
    leader.get(&site.url("/")).is_ok();
    leader.stop();
    follower.get_with(&site.url("/"), &["Curtsy-Max-Wait: 10"]).is(503, "wait-exceeded");
    let keys = redis.ask(&["KEYS", "*"]);
    assert!(keys.len() >= 4, "{keys:?}");
    keys.iter().for_each(|key| assert_ne!(redis.ask(&["PTTL", key]), [":-1"], "{key} never expires"));
}

#[test]
fn an_instance_that_starts_without_redis_is_ready_and_cautious() {
    let (nothing, site) = (DeadPort::new(), Site::healthy());
    let one = home(&format!("redis://:hunter2@{}", nothing.address), "defaults.rate = '50/s'").serve();
    one.home.run(&["health"]).succeeds();
    crawl(std::slice::from_ref(&one), &site, || site.until_seen(18));
    assert_never_faster(&site, 5);
    assert_has(&one.admin_get("/metrics").text(), "curtsy_fleet_shared 0");
    let status = one.home.run(&["status"]).succeeds();
    assert_has(&(status.stdout + &status.stderr), "Redis is away");
    assert!(!one.log().contains("hunter2"));
}
