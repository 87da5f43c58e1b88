//! Hosts on one server take turns if they share its limit, and only then.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use serde_json::Value;

use crate::harness::{Curtsy, Message, Site, assert_has, keep_asking, pause, reply, until};

pub const SERVER: &str = "server:shop.test";
pub const HOSTS: [&str; 3] = ["a.shop.test", "b.shop.test", "c.shop.test"];
const IMPATIENT: &[&str] = &["Curtsy-Max-Wait: 2"];

#[test]
fn a_shared_limit_is_explained_outlasts_a_restart_and_ends_with_forget() {
    let (site, curtsy) = (limited_by(|_| "all"), Curtsy::start(&config("")));
    let [a, b, _] = HOSTS.map(|host| origin(&site, host));
    crawl(&[&curtsy], &site, &HOSTS, || until("the limit has proved shared", || is_proved(&curtsy, &a)));

    let bucket = curtsy.bucket(&a);
    assert_eq!((&bucket["origin"], &bucket["server"]), (&a.as_str().into(), &SERVER.into()));
    assert_eq!(bucket["knee"], curtsy.bucket(SERVER)["knee"]);
    assert!(bucket["knee"].is_number() && bucket["rate"].as_f64() < Some(LIMIT), "{bucket}");
    assert_eq!(curtsy.metric("curtsy_scopes", &format!("{a}\",scope=\"server\"")), 1.0);

    let home = curtsy.stop();
    assert_has(&home.run(&["status"]).succeeds().stdout, "takes turns on server:shop.test");
    let explanation = home.run(&["explain", &b]).succeeds().stdout;
    for part in ["Hosts on one server", SERVER, &a, "refused together"] {
        assert_has(&explanation, part);
    }

    let probe = ["probe", "--json", "--stages", "8/s", "--requests", "3", &site.url_as(HOSTS[1], "/")];
    let report: Value = serde_json::from_str(&home.run(&probe).succeeds().stdout).unwrap();
    assert_eq!((&report["origin"], &report["stages"][0]["rate"]), (&b.as_str().into(), &8.0.into()), "{report}");

    let curtsy = home.serve();
    assert!(is_proved(&curtsy, &a));
    curtsy.get(&site.url_as("new.shop.test", "/")).is_ok();
    assert_eq!(curtsy.bucket(&origin(&site, "new.shop.test"))["server"], SERVER);

    // A pause is one host's, and a wait that the site asks for is everyone's.
    assert_eq!(curtsy.admin_post(&format!("/v1/origins/{b}/pause"), "{}").status(), 200);
    curtsy.get_with(&site.url_as(HOSTS[1], "/"), IMPATIENT).is(503, "paused");
    curtsy.get_with(&site.url_as(HOSTS[0], "/stay-away"), IMPATIENT).is(429, "throttled");
    curtsy.get_with(&site.url_as(HOSTS[2], "/"), IMPATIENT).is(503, "wait-exceeded");

    assert_eq!(curtsy.admin_post(&format!("/v1/origins/{a}/forget"), "{}").status(), 200);
    let curtsy = curtsy.kill().serve();
    assert!(!curtsy.admin_get("/v1/origins").text().contains(SERVER));
    for host in HOSTS {
        let bucket = curtsy.bucket(&origin(&site, host));
        assert!(bucket["server"].is_null() && bucket["held_for"].as_f64() > Some(500.0), "{bucket}");
    }
    assert_eq!(curtsy.bucket(&b)["paused"], true);
}

#[test]
fn hosts_with_equal_limits_of_their_own_are_let_go() {
    let (site, curtsy) = (limited_by(|request| request.field("host").unwrap()), Curtsy::start(&config("")));
    crawl(&[&curtsy], &site, &HOSTS, || curtsy.until_logged("each host is paced by itself again"));
    assert!(!curtsy.log().contains("share one limit"));
    assert!(HOSTS.iter().all(|host| curtsy.bucket(&origin(&site, host))["server"].is_null()));
}

#[test]
fn a_host_that_is_given_a_rate_or_a_group_leaves_with_the_servers_hold() {
    let (site, curtsy) = (limited_by(|_| "all"), Curtsy::start(&config("")));
    let a = origin(&site, HOSTS[0]);
    crawl(&[&curtsy], &site, &HOSTS, || until("the limit has proved shared", || is_proved(&curtsy, &a)));
    curtsy.get_with(&site.url_as(HOSTS[0], "/stay-away"), IMPATIENT).is(429, "throttled");
    let edit = "[[origins]]\nmatch = 'b.shop.test'\nrate = '5/s'\n[[origins]]\nmatch = 'c.shop.test'\ngroup = 'c'";
    assert_eq!(curtsy.reload(&config(edit)).status(), 200);
    for name in [&origin(&site, HOSTS[1]), "c"] {
        let bucket = curtsy.bucket(name);
        assert!(bucket["server"].is_null() && bucket["held_for"].as_f64() > Some(500.0), "{bucket}");
    }
}

#[test]
fn a_stranger_at_the_address_of_two_hosts_that_share_a_limit_stays_outside() {
    let (site, curtsy) = (limited_by(|_| "all"), Curtsy::start(&config("")));
    let one = origin(&site, "one.test");
    crawl(&[&curtsy], &site, &["one.test", "two.test"], || until("they take turns", || is_proved(&curtsy, &one)));
    assert_eq!(curtsy.bucket(&one)["server"], format!("server:{}", site.address));
    curtsy.get(&site.url_as("new.shop.test", "/")).is_ok();
    assert!(curtsy.bucket(&origin(&site, "new.shop.test"))["server"].is_null());
}

pub fn config(more: &str) -> String {
    let names = HOSTS.iter().chain(&["new.shop.test", "one.test", "two.test"]);
    let resolve: Vec<_> = names.map(|name| format!("{name}=127.0.0.1")).collect();
    format!("resolve = {resolve:?}\n[defaults]\nwindow = '1s'\nstart_rate = '8/s'\nmax_rate = '100/s'\n{more}")
}

/// A token bucket for each key. It asks for ten minutes at `/stay-away`.
pub fn limited_by(key: fn(&Message) -> &str) -> Site {
    let buckets = Mutex::new(HashMap::<String, (f64, Instant)>::new());
    Site::http(move |request, _| {
        if request.target() == "/stay-away" {
            return reply(429, &["Retry-After: 600"], "later");
        }
        let mut buckets = buckets.lock().unwrap();
        let (tokens, last) = buckets.entry(key(request).to_owned()).or_insert((BURST, request.at));
        *tokens = BURST.min(*tokens + request.at.saturating_duration_since(*last).as_secs_f64() * LIMIT);
        *last = request.at.max(*last);
        let is_allowed = *tokens >= 1.0;
        *tokens -= f64::from(is_allowed);
        reply(if is_allowed { 200 } else { 429 }, &[], "hello")
    })
}

pub fn origin(site: &Site, host: &str) -> String {
    format!("{host}:{}", site.address.port())
}

pub fn is_proved(curtsy: &Curtsy, origin: &str) -> bool {
    server_scope(curtsy, origin)["proved"] == true
}

pub fn server_scope(curtsy: &Curtsy, origin: &str) -> Value {
    // Asking more often would take the time that the crawl needs to reach the limit.
    pause(100);
    curtsy.admin_get(&format!("/v1/origins/{origin}")).json()["server_scope"].clone()
}

/// Keeps two clients on each instance asking each host for pages while `meanwhile` runs.
pub fn crawl(instances: &[&Curtsy], site: &Site, hosts: &[&str], meanwhile: impl FnOnce()) {
    let clients = instances.iter().flat_map(|&curtsy| hosts.iter().flat_map(move |&host| [(curtsy, host); 2]));
    keep_asking(clients, |(curtsy, host), n| drop(curtsy.get(&site.url_as(host, &format!("/{n}")))), meanwhile);
}

pub const LIMIT: f64 = 30.0;
const BURST: f64 = 10.0;
