//! `status`, `explain` and `exits`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::harness::{Curtsy, Home, Site, assert_has, page, reply, until};

const POOL: &str = "[[exits]]\nname = \"p{n}\"\nbind = \"127.0.0.{n}\"\ncost_per_gb = 3\ncount = 40\n";

fn printed(home: &Home, arguments: &[&str]) -> String {
    home.run(arguments).succeeds().stdout
}

fn json(home: &Home, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(home, &[arguments, &["--json"]].concat())).unwrap()
}

fn hold(curtsy: &Curtsy, origin: &str) {
    let body = format!(r#"{{"origin": "{origin}", "outcome": "throttled", "retry_after": 900}}"#);
    assert_eq!(curtsy.admin_post("/v1/feedback", &body).status(), 200);
}

#[track_caller]
fn row<'a>(table: &'a str, name: &str) -> &'a str {
    table.lines().find(|line| line.starts_with(name)).unwrap_or_else(|| panic!("no {name} in:\n{table}"))
}

#[test]
fn status_shows_holds_and_pauses_with_or_without_a_daemon() {
    let curtsy = Curtsy::start("");
    assert_has(&printed(&curtsy.home, &["status"]), "curtsy run");
    hold(&curtsy, "held.test");
    printed(&curtsy.home, &["pause", "paused.test"]);
    let live = curtsy.home.run(&["status"]).succeeds();
    assert_eq!(live.stderr, "");

    let home = curtsy.stop();
    let stored = home.run(&["status"]).succeeds();
    for table in [&live.stdout, &stored.stdout] {
        assert_has(row(table, "held.test"), "held, as the site asked; 1");
        assert!(row(table, "paused.test").ends_with("paused"));
        assert!(!table.contains('\x1b'));
    }
    for report in [stored, home.run(&["explain", "held.test"]), home.run(&["exits"])] {
        assert_has(&report.succeeds().stderr, "stored state");
    }
}

#[test]
fn status_cuts_a_long_list_unless_asked_for_all() {
    let curtsy = Curtsy::start("");
    (0..35).for_each(|n| hold(&curtsy, &format!("site{n}.test")));
    let table = printed(&curtsy.home, &["status"]);
    assert_eq!(table.matches(".test").count(), 30);
    assert_has(&table, "5 more origins");
    assert_eq!(printed(&curtsy.home, &["status", "--all"]).matches(".test").count(), 35);
    assert_eq!(json(&curtsy.home, &["status"])["buckets"].as_array().unwrap().len(), 35);
}

#[test]
fn a_large_pool_is_summed_up() {
    let (curtsy, site) = (Curtsy::unpaced(POOL), Site::healthy());
    (1..=12).for_each(|n| drop(curtsy.get_with(&site.url("/"), &[&format!("Curtsy-Exit: p{n}")]).is_ok()));
    let status = printed(&curtsy.home, &["status"]);
    assert_has(row(&status, &site.origin()), "all 12");
    assert_has(&status, "9 more");

    assert_has(&printed(&curtsy.home, &["exits", "disable", "p33"]), "disabled");
    let exits = printed(&curtsy.home, &["exits"]);
    assert_has(exits.lines().nth(1).unwrap(), "p33");
    assert_has(&exits, "40 exits: 39 up, 1 disabled. 12 requests");
    assert!(exits.lines().count() < 15);
    assert!(printed(&curtsy.home, &["exits", "--all"]).lines().count() > 40);
}

#[test]
fn an_exit_that_is_disabled_with_no_daemon_stays_so_until_enabled() {
    let home = Home::unpaced("");
    home.run(&["exits", "disable", "nonesuch"]).fails(1, "no exit named");
    assert_has(&home.run(&["exits", "disable", "direct"]).succeeds().stderr, "every exit is disabled");
    let curtsy = home.serve();
    assert_eq!(json(&curtsy.home, &["exits"])["exits"][0]["health"], "disabled");
    assert_eq!(json(&curtsy.home, &["exits", "enable", "direct"])["disabled"], false);
    curtsy.get(&Site::healthy().url("/")).is_ok();
}

#[test]
fn reports_fit_a_narrow_terminal_and_pass_on_no_control_codes() {
    let curtsy =
        Home::new("defaults.retries = 0\ndefaults.soft_block.markers = [\"robot\"]").with("COLUMNS", 44).serve();
    let site = Site::http(|_, _| page("Are you a robot? \x1b[2J\u{9b}31m\u{202e} 請稍後再試請稍後再試請稍後再試"));
    curtsy.get(&site.url("/list?key=hunter2")).is(503, "soft-block");
    let explanation = printed(&curtsy.home, &["explain", &site.url("/")]);
    assert_has(&explanation, "Are you a robot?");
    assert_has(&explanation, "/list\n");
    let all = explanation + &printed(&curtsy.home, &["status"]) + &printed(&curtsy.home, &["exits"]);
    assert!(!all.contains(['\x1b', '\u{9b}', '\u{202e}']), "{all:?}");
    assert!(all.lines().all(|line| line.chars().count() <= 44), "{all}");
}

#[test]
fn the_summary_names_what_sets_the_rate() {
    let site = Site::http(|request, _| match request.target() {
        "/robots.txt" => reply(200, &[], "User-agent: *\nCrawl-delay: 2\n"),
        "/quota" => reply(200, &["RateLimit-Limit: 60", "RateLimit-Remaining: 50", "RateLimit-Reset: 3000"], ""),
        "/spent" => reply(200, &["RateLimit-Limit: 60", "RateLimit-Remaining: 0", "RateLimit-Reset: 1800"], ""),
        "/refuse" => reply(429, &["Retry-After: 900"], ""),
        _ => reply(200, &[], ""),
    });
    let cases = [
        ("", "/", "For now we send", "We are measuring"),
        ("rate = \"8/s\"", "/", "8 requests a second, evenly spaced.", "a ceiling that we chose."),
        ("rate = \"8/s\"\nburst = 4", "/", "in bursts of up to 4.", "a ceiling that we chose."),
        ("rate = \"8/s\"\nretries = 0", "/ /refuse", "less than our usual 8 requests", "nothing for the next 1"),
        ("rate = \"8/s\"\nrobots = true", "/", "30 requests a minute", "what its robots.txt asks for."),
        ("rate = \"8/s\"", "/quota", "8 requests a second", "within the quota"),
        ("rate = \"8/s\"", "/spent", "2 requests a minute on average", "within the quota"),
        ("rate = \"unlimited\"", "/", "We set no limit", "requests to 127.0.0.1"),
        ("observe = true", "/", "are observed", "not paced"),
    ];
    for (policy, paths, pace, cause) in cases {
        let curtsy = Curtsy::start(&format!("[defaults]\n{policy}"));
        paths.split(' ').for_each(|path| drop(curtsy.get(&site.url(path))));
        let summary = json(&curtsy.home, &["explain", &site.origin()])["summary"].to_string();
        assert_has(&summary, pace);
        assert_has(&summary, cause);
    }
}

#[test]
fn explain_tells_an_unknown_origin_from_a_malformed_one() {
    let home = Home::new("");
    home.run(&["explain", "new.test"]).fails(1, "nothing is known about new.test");
    home.run(&["explain", "not a host"]).fails(2, "is not an origin");
    printed(&home, &["pause", "new.test"]);
    home.run(&["explain", "www.new.test"]).fails(1, "Did you mean new.test?");
    assert!(printed(&home, &["explain", "NEW.test."]).starts_with("Requests to new.test are paused.\n"));
}

#[test]
fn watching_follows_a_daemon_that_starts_later_and_ends_with_its_pipe() {
    let home = Home::new("");
    let mut command = home.command(&["status", "--watch", "--json"]);
    let mut watcher = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut next = move || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    assert!(next()["buckets"][0].is_null());
    let curtsy = home.serve();
    hold(&curtsy, "late.test");
    until("the new origin shows", move || next()["buckets"][0]["origin"] == "late.test");
    until("the watcher ends", || watcher.try_wait().unwrap().is_some());
    assert!(watcher.wait().unwrap().success());
}

#[test]
fn every_refusal_of_the_api_is_json() {
    let curtsy = Curtsy::start("");
    let refusals = [
        (curtsy.admin_get("/v1/probes/first"), 400),
        (curtsy.admin_get("/v1/origins?sort=colour"), 400),
        (curtsy.admin_get("/v1/reload"), 405),
        (curtsy.admin_post("/v1/feedback", &" ".repeat(66_000)), 413),
    ];
    for (answer, status) in refusals {
        assert_eq!(answer.status(), status);
        assert!(answer.json()["error"].as_str().is_some_and(|why| !why.is_empty()));
    }
}
