//! A change of groups gives a site another name, and what was promised to the site goes with it.

use std::sync::{Arc, Barrier};

use super::*;

#[test]
fn a_new_group_takes_over_from_its_hosts() {
    assert_all_is_kept(None, Some("shop"));
}

#[test]
fn hosts_take_over_from_a_group_that_is_removed() {
    assert_all_is_kept(Some("shop"), None);
}

#[test]
fn a_renamed_group_takes_over_from_its_former_name() {
    assert_all_is_kept(Some("shop"), Some("store"));
}

#[test]
fn a_request_queued_before_an_edit_keeps_to_a_hold_that_begins_after_it() {
    for (before, after) in EDITS {
        let site = Site::healthy();
        let curtsy = Curtsy::start(&one_site("1/10s", before));
        curtsy.get(&site.url("/")).is_ok();
        let mut queued = curtsy.begin("GET", &site.url("/queued"), &[IMPATIENT], "");
        curtsy.until_queued(1);
        let curtsy = Way::Reload.apply(curtsy, &one_site("1/10s", after));
        curtsy.hold(&site, 600);
        assert_held(queued.reply());
        assert_eq!(site.targets(), ["/"]);
    }
}

#[test]
fn a_refusal_that_was_in_flight_during_an_edit_holds_the_site_under_its_new_name() {
    for (before, after) in EDITS {
        let edited = Arc::new(Barrier::new(2));
        let at_the_site = edited.clone();
        let site = Site::http(move |_, n| {
            if n == 0 {
                at_the_site.wait();
            }
            ten_minute_hold()
        });
        let curtsy = Curtsy::start(&one_site("50/s", before));
        let mut flying = curtsy.begin("GET", &site.url("/"), &[IMPATIENT], "");
        site.until_seen(1);
        let curtsy = Way::Reload.apply(curtsy, &one_site("50/s", after));
        edited.wait();
        flying.reply().is(429, "throttled");
        assert_held(curtsy.get_with(&site.url("/"), &[IMPATIENT]));
        assert_eq!(site.seen().len(), 1);
    }
}

/// Each of [`HOSTS`] gets the commitment that it is named after, and then its group is edited.
fn assert_all_is_kept(before: Option<&str>, after: Option<&str>) {
    for way in Way::BOTH {
        let site = moody_site();
        let origin = |host: &str| format!("{host}.test:{}", site.address.port());
        let get = |curtsy: &Curtsy, host: &str, path: &str| {
            curtsy.get_with(&site.url_as(&format!("{host}.test"), path), &[IMPATIENT])
        };
        let explain = |curtsy: &Curtsy, host: &str| curtsy.admin_get(&format!("/v1/origins/{}", origin(host))).json();

        let curtsy = Curtsy::start(&each_in_a_group(before));
        for host in HOSTS {
            get(&curtsy, host, "/").is_ok();
        }
        get(&curtsy, "held", "/hold").is(429, "throttled");
        get(&curtsy, "cut", "/cut").is(429, "throttled");
        assert_eq!(curtsy.admin_post(&format!("/v1/origins/{}/pause", origin("paused")), "").status(), 200);
        let sent = site.seen().len();

        let mut curtsy = way.apply(curtsy, &each_in_a_group(after));
        // What was carried over must be stored under the new name too.
        for _ in 0..2 {
            assert_held(get(&curtsy, "held", "/"));
            assert_eq!(explain(&curtsy, "cut")["rate"], 20.0, "{way:?}");
            get(&curtsy, "paused", "/").is(503, "paused");
            get(&curtsy, "spent", "/").is(503, "budget-exhausted");
            curtsy = curtsy.stop().serve();
        }
        assert_eq!(site.seen().len(), sent, "{way:?}");

        for (host, what) in
            [("held", "a wait of up to"), ("cut", "a rate that pushback had lowered"), ("paused", "a pause")]
        {
            let from = before.map_or(origin(host), |prefix| format!("the group {prefix}-{host}"));
            let explanation = explain(&curtsy, host);
            assert_eq!(explanation["origin"], after.map_or(origin(host), |prefix| format!("{prefix}-{host}")));
            let [event] = carried_over(&explanation)[..] else { panic!("{way:?}: {}", explanation["events"]) };
            let text = event["text"].as_str().unwrap();
            assert_has(text, &format!("the groups have changed; carried over from {from}: "));
            assert_has(text, what);
            assert_has(&curtsy.home.run(&["explain", &origin(host)]).succeeds().stdout, "the groups have changed");
        }
        get(&curtsy, "free", "/").is_ok();
        assert!(carried_over(&explain(&curtsy, "free")).is_empty(), "{way:?}");
    }
}

/// With a `prefix`, each of [`HOSTS`] is alone in a group named `PREFIX-HOST`.
fn each_in_a_group(prefix: Option<&str>) -> String {
    let resolve = HOSTS.map(|host| format!("{host}.test=127.0.0.1"));
    let mut config = format!("resolve = {resolve:?}\n[defaults]\nrate = '40/s'\nretries = 0\n");
    for host in HOSTS {
        config += &format!("[[origins]]\nmatch = '{host}.test'\n");
        if let Some(prefix) = prefix {
            config += &format!("group = '{prefix}-{host}'\n");
        }
        if host == "spent" {
            config += "budget.requests = '1/year'\n";
        }
    }
    config
}

fn one_site(rate: &str, group: Option<&str>) -> String {
    let group = group.map(|name| format!("group = '{name}'")).unwrap_or_default();
    format!("[[origins]]\nmatch = '127.0.0.1'\nrate = '{rate}'\n{group}")
}

const HOSTS: [&str; 5] = ["held", "cut", "paused", "spent", "free"];
/// A group is added, removed and renamed.
const EDITS: [(Option<&str>, Option<&str>); 3] =
    [(None, Some("shop")), (Some("shop"), None), (Some("shop"), Some("store"))];
