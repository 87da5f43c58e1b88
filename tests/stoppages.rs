//! Reports, the log and the metrics name what really stops requests.

use std::sync::{Arc, RwLock};

use serde_json::Value;

use crate::harness::{Curtsy, DeadPort, Exit, Site, Wire, assert_has, pause, reply, together, until};

/// Sends `count` requests, and returns the origin's row once they all wait for `cause`.
#[track_caller]
fn stop(curtsy: &Curtsy, site: &Site, path: &str, count: usize, cause: &str) -> (Vec<Wire>, Value) {
    let clients = Vec::from_iter((0..count).map(|_| curtsy.begin("GET", &site.url(path), &[], "")));
    until(&format!("{count} requests wait for {cause}"), || {
        curtsy.metric("curtsy_waiting_requests", &format!("cause=\"{cause}\"")) == count as f64
    });
    let row = curtsy.explain(site);
    assert_eq!((row["waiting_for"].as_str(), &row["queued"]), (Some(cause), &count.into()));
    assert_eq!(curtsy.admin_get("/v1/status").json()["queued"], count);
    assert_eq!(curtsy.metric("curtsy_queue_depth", ""), count as f64);
    assert_ne!(row["set_by"], "demand");
    let explanation = curtsy.home.run(&["explain", &site.origin()]).succeeds().stdout;
    assert!(!explanation.contains("send more"), "{explanation}");
    (clients, row)
}

fn reason(row: &Value) -> &str {
    row["reason"].as_str().unwrap()
}

/// Answers `/slow` only while nobody has the lock.
fn site_with_a_slow_page() -> (Site, Arc<RwLock<()>>) {
    let lock = Arc::new(RwLock::new(()));
    let shared = lock.clone();
    let site = Site::http(move |request, _| {
        if request.target() == "/slow" {
            drop(shared.read());
        }
        reply(200, &[], "hello")
    });
    (site, lock)
}

#[test]
fn a_spent_budget_is_named_and_logged_once_at_each_end() {
    let (curtsy, site) = (Curtsy::start("[defaults]\nrate = \"50/s\"\nbudget.requests = \"1/year\""), Site::healthy());
    curtsy.get(&site.url("/")).is_ok();
    let idle = curtsy.explain(&site);
    assert_eq!((&idle["waiting_for"], idle["set_by"].as_str()), (&Value::Null, Some("configuration")));

    let (clients, row) = stop(&curtsy, &site, "/", 4, "budget");
    assert_has(reason(&row), "the budget of requests for the origin");
    assert_has(&row["advice"][0].to_string(), "raise `budget.requests`");
    assert_has(&curtsy.home.run(&["status"]).succeeds().stdout, "budget of requests");
    curtsy.until_logged("requests wait: the budget");

    assert_eq!(curtsy.reload("defaults.rate = \"50/s\"").status(), 200);
    clients.into_iter().for_each(|mut client| drop(client.reply().is_ok()));
    curtsy.until_logged("no longer wait for a budget");
    assert_eq!(curtsy.log().matches("budget").count(), 3, "twice in the first line, and once in the last");
}

#[test]
fn full_concurrency_is_named() {
    let (curtsy, (site, lock)) = (Curtsy::unpaced("defaults.concurrency = 2"), site_with_a_slow_page());
    let _locked = lock.write().unwrap();
    let _slow = [(); 2].map(|()| curtsy.begin("GET", &site.url("/slow"), &[], ""));
    site.until_seen(2);
    let (_clients, row) = stop(&curtsy, &site, "/", 3, "concurrency");
    assert_has(reason(&row), "concurrency is at its limit of 2");
    assert_has(&row["advice"][0].to_string(), "raise `concurrency`");
}

#[test]
fn exits_that_are_out_of_use_are_named_and_add_nothing_to_the_rate() {
    let exits = "[[exits]]\nname = \"a\"\n[[exits]]\nname = \"b\"\nbind = \"127.0.0.2\"\nbudget.requests = \"1/year\"";
    let (curtsy, site) = (Curtsy::start(&format!("defaults.rate = \"10/s\"\n{exits}")), Site::healthy());
    curtsy.get_with(&site.url("/"), &["Curtsy-Exit: a"]).is_ok();
    curtsy.get_with(&site.url("/"), &["Curtsy-Exit: b"]).is_ok();
    let row = curtsy.explain(&site);
    assert_eq!(row["rate"], 10.0);
    let spent = row["buckets"].as_array().unwrap().iter().find(|bucket| bucket["exit"] == "b").unwrap();
    assert_has(reason(spent), "for the exit b is spent");

    curtsy.admin_post("/v1/exits/a/disable", "{}");
    let (clients, row) = stop(&curtsy, &site, "/", 2, "budget");
    assert_has(reason(&row), "for the exit b is spent");
    drop(clients);
    curtsy.until_queued(0);

    curtsy.admin_post("/v1/exits/b/disable", "{}");
    let (_clients, row) = stop(&curtsy, &site, "/", 3, "exit");
    assert_eq!((reason(&row), &row["rate"]), ("no exit works: 0 down, 2 disabled", &0.0.into()));
    assert_eq!(curtsy.metric("curtsy_rate_per_second", ""), 0.0);
    curtsy.until_logged("requests wait: no exit works");
}

#[test]
fn the_limit_of_a_path_is_named_while_the_rate_is_not_filled() {
    let config =
        "[[origins]]\nmatch = \"127.0.0.1\"\nrate = \"50/s\"\npaths = [{ match = \"/search*\", rate = \"1/hour\" }]";
    let (curtsy, site) = (Curtsy::start(config), Site::healthy());
    curtsy.get(&site.url("/search")).is_ok();
    let (_clients, row) = stop(&curtsy, &site, "/search", 2, "pace");
    assert_eq!(reason(&row), "the configured rate for /search*");
    assert_eq!((&row["limits"][1]["source"], &row["limits"][1]["binding"]), (&"path".into(), &true.into()));
}

#[test]
fn a_spent_quota_is_named_in_the_total_of_several_exits() {
    let site = Site::http(|request, _| match request.target() {
        "/last" => reply(200, &["RateLimit-Limit: 60", "RateLimit-Remaining: 0", "RateLimit-Reset: 200"], ""),
        _ => reply(200, &[], ""),
    });
    let curtsy = Curtsy::unpaced("exits = [{ name = 'a' }, { name = 'b', bind = '127.0.0.2' }]");
    for (path, exit) in [("/", "a"), ("/", "b"), ("/last", "a"), ("/last", "b")] {
        drop(curtsy.get_with(&site.url(path), &[&format!("Curtsy-Exit: {exit}"), "Curtsy-Max-Wait: 0"]));
    }
    let _waiting = stop(&curtsy, &site, "/last", 2, "quota");
    let status = curtsy.home.run(&["status"]).succeeds().stdout;
    assert_has(status.lines().find(|line| line.contains("all 2")).unwrap(), "quota");
}

#[test]
fn requests_outside_the_queue_are_counted() {
    let site = Site::http(|request, _| match request.target() {
        "/robots.txt" => reply(404, &[], ""),
        _ => reply(500, &["Retry-After: 30"], ""),
    });
    let curtsy = Curtsy::unpaced("");
    stop(&curtsy, &site, "/", 1, "retry");

    let silent = Site::raw(|_, mut wire| while wire.message().is_some() {});
    let curtsy = Curtsy::unpaced("defaults.obey_disallow = true");
    stop(&curtsy, &silent, "/", 3, "robots");
}

#[test]
fn a_site_that_is_down_says_so_until_it_answers() {
    let (curtsy, port) = (Curtsy::start("defaults.retries = 0\ndefaults.start_rate = \"9/s\""), DeadPort::new());
    let (address, url) = (port.address.to_string(), format!("http://{}/", port.address));
    curtsy.get(&url).is(502, "upstream-error");
    let row = curtsy.bucket(&address);
    assert_has(reason(&row), &format!("down or unreachable: connecting to {address} failed"));
    assert_eq!(row["set_by"], "site");

    drop(port);
    let _site = Site::answering(&address, false, |_, _| reply(200, &[], "hello"));
    curtsy.get(&url).is_ok();
    assert_has(reason(&curtsy.bucket(&address)), "looking for the knee");
}

#[test]
fn a_site_that_its_only_exit_does_not_reach_says_so() {
    let (port, exit) = (DeadPort::new(), Exit::new("socks5h"));
    let curtsy = Curtsy::start(&format!("defaults.retries = 0\n{}", exit.listed_as("p")));
    curtsy.get(&format!("http://{}/", port.address)).is(502, "exit-error");
    assert_has(reason(&curtsy.bucket(&port.address.to_string())), "down or unreachable: the exit p did not reach");
}

#[test]
fn a_pause_has_not_ended_when_its_clients_give_up() {
    let (curtsy, site) = (Curtsy::unpaced(""), Site::healthy());
    curtsy.order(&site, "pause");
    for _ in 0..3 {
        let waiting = stop(&curtsy, &site, "/", 1, "paused");
        assert_eq!(curtsy.admin_get("/v1/buckets").json()["buckets"][0]["queued"], 1);
        pause(1200);
        drop(waiting);
        curtsy.until_queued(0);
    }
    pause(2200);
    assert!(!curtsy.log().contains("no longer") && !curtsy.log().contains("too short"), "{}", curtsy.log());
}

#[test]
fn a_probe_says_what_stops_it() {
    let (curtsy, site) = (Curtsy::start("defaults.budget.requests = '1/year'"), Site::healthy());
    assert_eq!(curtsy.admin_post("/v1/probes", &format!(r#"{{"url": "{}"}}"#, site.url("/"))).status(), 202);
    until("the budget is named", || curtsy.admin_get("/v1/probes/1").json()["reason"].to_string().contains("budget"));
}

/// The pacing core has the same property on virtual time. This one adds budgets, exits and the reports.
#[test]
fn whatever_stops_a_request_at_once_only_true_causes_are_reported_until_it_leaves() {
    const CAUSES: [&str; 5] = ["concurrency", "hold", "paused", "exit", "budget"];
    together(6, |seed| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut causes = Vec::from_iter(CAUSES.into_iter().filter(|_| random.u8(0..3) > 0));
        let config = |has_budget| {
            format!("[defaults]\nconcurrency = 1\nbudget.requests = \"{}/year\"", if has_budget { 1 } else { 9 })
        };
        let (curtsy, (site, lock)) = (Curtsy::unpaced(&config(causes.contains(&"budget"))), site_with_a_slow_page());
        let mut locked = causes.contains(&"concurrency").then(|| lock.write().unwrap());
        let mut first = curtsy.begin("GET", &site.url("/slow"), &[], "");
        site.until_seen(1);
        if locked.is_none() {
            first.reply().is_ok();
        }
        for &cause in &causes {
            match cause {
                "hold" => curtsy.hold(&site, 900),
                "paused" => curtsy.order(&site, "pause"),
                "exit" => drop(curtsy.admin_post("/v1/exits/direct/disable", "{}")),
                _ => {}
            }
        }

        let mut client = curtsy.begin("GET", &site.url("/"), &[], "");
        while !causes.is_empty() {
            let mut reported = None;
            until(&format!("one of {causes:?} is reported"), || {
                let row = curtsy.explain(&site);
                reported = causes.iter().position(|&cause| row["waiting_for"] == cause);
                reported.is_some()
            });
            assert_eq!(site.seen().len(), 1, "it left despite {causes:?}");
            match causes.remove(reported.unwrap()) {
                "concurrency" => drop(locked.take()),
                "hold" => drop(curtsy.home.run(&["forget", "--hold", &site.origin()]).succeeds()),
                "paused" => curtsy.order(&site, "resume"),
                "exit" => drop(curtsy.admin_post("/v1/exits/direct/enable", "{}")),
                _ => drop(curtsy.reload(&config(false))),
            }
        }
        client.reply().is_ok();
    });
}
