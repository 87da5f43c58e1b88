//! What instances share while Redis works.

use std::sync::Mutex;
use std::time::Instant;

use super::*;
use crate::harness::{assert_has, reply, together};

const IMPATIENT: &[&str] = &["Curtsy-Max-Wait: 2"];

/// A token bucket of 20 a second.
pub fn limited_site() -> Site {
    let bucket = Mutex::new((5.0, Instant::now()));
    Site::http(move |request, _| {
        let (tokens, last) = &mut *bucket.lock().unwrap();
        *tokens = f64::min(5.0, *tokens + request.at.saturating_duration_since(*last).as_secs_f64() * 20.0);
        *last = request.at.max(*last);
        let is_allowed = *tokens >= 1.0;
        *tokens -= f64::from(is_allowed);
        reply(if is_allowed { 200 } else { 429 }, &[], "hello")
    })
}

pub const MEASURING: &str = "[defaults]\nwindow = '1s'\nstart_rate = '8/s'\nmax_rate = '100/s'";

#[test]
#[ignore = "needs redis-server"]
fn three_instances_keep_one_pace_and_each_gets_turns() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let fleet = fleet::<3>(&redis, "defaults.rate = '20/s'");
    crawl(&fleet, &site, || until_each_sends(&site, 3, 30));
    assert_never_faster(&site, 20);
    assert!(site.seen().len() < 150, "one instance got far more turns than another");
}

#[test]
#[ignore = "needs redis-server"]
fn a_followers_clients_take_turns() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let [leader, follower] = fleet(&redis, "[defaults]\nrate = 'unlimited'\nconcurrency = 1");
    leader.get(&site.url("/")).is_ok();
    leader.order(&site, "pause");
    let mut clients = Vec::new();
    for (agent, path) in [("bulk", "/a"), ("bulk", "/b"), ("bulk", "/c"), ("curl", "/x")] {
        clients.push(follower.begin("GET", &site.url(path), &[&format!("User-Agent: {agent}")], ""));
        until("the leader has queued it", || leader.bucket(&site.origin())["queued"] == clients.len());
    }
    leader.order(&site, "resume");
    clients.iter_mut().for_each(|client| drop(client.reply().is_ok()));
    assert_eq!(site.targets(), ["/", "/a", "/x", "/b", "/c"]);
}

#[test]
#[ignore = "needs redis-server"]
fn one_knee_is_measured_on_everyones_traffic_and_shown_by_an_idle_instance() {
    let (redis, site) = (Redis::start(), limited_site());
    let fleet = fleet::<3>(&redis, MEASURING);
    let knee = |one: &Curtsy| one.bucket(&site.origin())["knee"].as_f64();
    crawl(&fleet[..2], &site, || until("the knee is found", || knee(&fleet[0]).is_some() && knee(&fleet[1]).is_some()));
    assert_eq!(fleet.iter().map(|one| one.metric("curtsy_probes_total", "first")).sum::<f64>(), 1.0);

    let newcomer = home(&redis.url(), MEASURING).serve();
    until("the newcomer lists the origin", || {
        newcomer.admin_get("/v1/buckets").json()["buckets"][0]["knee"].is_number()
    });
    assert_has(&newcomer.home.run(&["explain", &site.origin()]).succeeds().stdout, "knee found");
}

#[test]
#[ignore = "needs redis-server"]
fn a_hold_stops_the_others_whichever_instance_was_refused_and_whatever_their_clocks_say() {
    let redis = Redis::start();
    let ahead = home(&redis.url(), "defaults.rate = '50/s'");
    std::fs::create_dir(ahead.path("state")).unwrap();
    let in_an_hour = (std::time::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(3600)).as_nanos();
    let reading = format!(r#"{{"at":{in_an_hour},"boot":null,"uptime":{{"secs":0,"nanos":0}}}}"#);
    let change = store::Change { kind: store::Kind::Clock, name: "clock".into(), body: Some(reading) };
    store::Database::open(&ahead.path("state")).unwrap().write(&[change], 0).unwrap();
    let fleet = [ahead.serve(), home(&redis.url(), "defaults.rate = '50/s'").serve()];
    until_shared(&fleet);

    for (leader, refused) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let site = Site::http(|_, n| if n == 2 { reply(429, &["Retry-After: 600"], "") } else { reply(200, &[], "") });
        fleet[leader].get(&site.url("/lead")).is_ok();
        fleet[1 - leader].get(&site.url("/follow")).is_ok();
        fleet[refused].get_with(&site.url("/refused"), IMPATIENT).is(429, "throttled");
        let other = &fleet[1 - refused];
        until("the other instance knows", || other.bucket(&site.origin())["held_for"].as_f64() > Some(0.0));
        let held = other.get_with(&site.url("/held"), IMPATIENT).is(503, "wait-exceeded");
        assert!((550..=661).contains(&held.field("retry-after").unwrap().parse().unwrap()), "{held:?}");
        assert_eq!(site.seen().len(), 3);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_pause_and_a_resume_reach_every_instance() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let fleet = fleet::<3>(&redis, "defaults.rate = '50/s'");
    fleet[0].get(&site.url("/")).is_ok();
    fleet[1].home.run(&["pause", &site.origin()]).succeeds();
    for one in &fleet {
        until("it is paused", || one.bucket(&site.origin())["paused"] == true);
        one.get_with(&site.url("/"), IMPATIENT).is(503, "paused");
    }
    let mut waiting = fleet[1].begin("GET", &site.url("/"), &[], "");
    fleet[2].home.run(&["resume", &site.origin()]).succeeds();
    waiting.reply().is_ok();
    assert_eq!(site.seen().len(), 2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_budget_is_spent_once_also_if_redis_forgets_it() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let fleet = fleet::<3>(&redis, "[defaults]\nrate = '200/s'\nbudget.requests = '30/year'");
    let spend = |each| {
        together(9, |n| (0..each).for_each(|_| drop(fleet[n % 3].get_with(&site.url("/"), &["Curtsy-Max-Wait: 20"]))))
    };
    spend(2);
    fleet.iter().for_each(|one| drop(one.get(&site.url("/")).is_ok()));
    redis.ask(&["FLUSHALL"]);
    fleet.iter().for_each(|one| one.until_logged("is away"));
    until_shared(&fleet);
    fleet[2].get(&site.url("/")).is_ok();
    spend(4);
    assert_eq!(site.seen().len(), 30);
    fleet[0].get_with(&site.url("/"), IMPATIENT).is(503, "budget-exhausted");
}

#[test]
#[ignore = "needs redis-server"]
fn robots_txt_is_fetched_once_and_binds_them_all() {
    let redis = Redis::start();
    let site = Site::http(|request, _| {
        reply(200, &[], if request.target() == "/robots.txt" { "User-agent: *\nCrawl-delay: 0.2" } else { "" })
    });
    let fleet = fleet::<3>(&redis, "[defaults]\nrate = '50/s'\nrobots = true");
    crawl(&fleet, &site, || until_each_sends(&site, 3, 6));
    assert_eq!(site.targets().iter().filter(|path| *path == "/robots.txt").count(), 1);
    assert_never_faster(&site, 5);
}

#[test]
#[ignore = "needs redis-server"]
fn of_two_policies_the_stricter_wins_and_both_instances_say_so() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let fleet = ["100/s", "10/s"].map(|rate| home(&redis.url(), &format!("defaults.rate = '{rate}'")).serve());
    until_shared(&fleet);
    fleet.iter().for_each(|one| drop(one.get(&site.url("/")).is_ok()));
    crawl(&fleet, &site, || until_each_sends(&site, 2, 18));
    assert_never_faster(&site, 10);
    fleet.iter().for_each(|one| one.until_logged("different policies"));
}

#[test]
#[ignore = "needs redis-server"]
fn an_instance_uses_its_own_exits_when_the_leader_has_others() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let config = |n| format!("defaults.rate = '50/s'\n[[exits]]\nname = 'e{n}'\nbind = '127.0.0.{n}'");
    let fleet = [2, 3].map(|n| home(&redis.url(), &config(n)).serve());
    until_shared(&fleet);
    assert_eq!(fleet.each_ref().map(|one| one.get(&site.url("/")).is_ok().exit().to_owned()), ["e2", "e3"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_probe_can_be_asked_of_a_follower() {
    let (redis, site) = (Redis::start(), Site::healthy());
    let fleet = fleet::<2>(&redis, MEASURING);
    fleet[0].get(&site.url("/")).is_ok();
    let report =
        fleet[1].home.run(&["probe", &site.url("/"), "--stages", "10/s,20/s", "--requests", "8", "--json"]).succeeds();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&report.stdout).unwrap()["knee"], 20.0);
    assert_eq!(fleet[0].bucket(&site.origin())["knee"], 20.0);
}

#[test]
#[ignore = "needs redis-server"]
fn full_concurrency_is_named_by_the_leader_and_by_the_follower_whose_requests_wait() {
    let (redis, site) =
        (Redis::start(), Site::raw(|site, mut wire| while wire.message().map(|it| site.record(it)).is_some() {}));
    let fleet = fleet::<2>(&redis, "[defaults]\nrate = '5/s'\nconcurrency = 1");
    let _slow = fleet[0].begin("GET", &site.url("/"), &[], "");
    site.until_seen(1);
    let _waiting = fleet[1].begin("GET", &site.url("/"), &[], "");
    for instance in &fleet {
        until("concurrency is named", || instance.explain(&site)["waiting_for"] == "concurrency");
    }
}
