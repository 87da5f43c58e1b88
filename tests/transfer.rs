//! `curtsy export` and `curtsy import`. What an origin takes is tested in the `pace` and `signal` crates.

use std::fs::File;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::harness::{Curtsy, Home, Site, assert_has, direct_exits, page, reply};

const VERSION_1: &str = include_str!("fixtures/export-1.json");

/// One exit, `a`, by default, and a second for two hosts.
pub fn config() -> String {
    let pools = "[[origins]]\nmatch = ['pool.test', 'shared.test']\nexits = ['a', 'b']\n";
    format!("{}[[origins]]\nmatch = ['site.test', '*.shop.test']\nexits = ['a']\n{pools}", direct_exits("a b", ""))
}

/// The sample, as if it had just been written under [`config`].
pub fn sample() -> String {
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let dated = VERSION_1.replace("2026-12-25T09:30:00.25Z", &(now - 1.hour()).to_string());
    let dated = dated.replace("2026-12-26T09:30:00Z", &(now + 1.hour()).to_string());
    dated.replace("server:shop.test", "server:shop.test+site.test")
}

/// An export with one knee that was measured a minute ago.
pub fn knee(origin: &str, exit: &str, rate: f64) -> String {
    let at = Timestamp::now() - 1.minute();
    let knee =
        json!({ "exit": exit, "scope": "exit", "rate": rate, "basis": "pushback", "measured_at": at, "allowance": 9 });
    json!({ "format": "curtsy-export", "version": 1, "origins": [{ "origin": origin, "knees": [knee] }] }).to_string()
}

/// With dates to the nearest second, since they pass through two clocks.
fn comparable(json: &str) -> Value {
    fn round(value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Ok(date) = text.parse::<Timestamp>() {
                    *text = date.round(jiff::Unit::Second).unwrap().to_string();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(round),
            Value::Object(members) => members.values_mut().for_each(round),
            _ => {}
        }
    }
    let mut value = serde_json::from_str(json).unwrap();
    round(&mut value);
    value
}

#[test]
fn all_of_version_1_is_stored_without_a_daemon_and_exported_again() {
    let (home, sample) = (Home::new(&config()), sample());
    home.write("learned.json", &sample);
    let said = home.run(&["import", "learned.json"]).succeeds().stdout;
    assert_has(&said, "site.test: took a knee of 15/s for exit a\n");
    assert_has(&said, "Took 12, kept 0 only as a hint, and skipped 0.");
    assert_eq!(comparable(&home.run(&["export"]).succeeds().stdout), comparable(&sample));

    let curtsy = home.serve();
    assert_has(&curtsy.home.run(&["import", "learned.json"]).succeeds().stdout, "Took 0,");
    assert_eq!(curtsy.bucket("site.test")["rate"], 9.0);
    let member = curtsy.admin_get("/v1/origins/a.shop.test").json();
    assert_eq!((&member["rate"], &member["server_scope"]["proved"]), (&7.5.into(), &true.into()));
    let some = comparable(&curtsy.home.run(&["export", "https://a.shop.test/x", "pool.test"]).succeeds().stdout);
    assert_eq!(some["origins"].as_array().unwrap()[..], comparable(&sample)["origins"].as_array().unwrap()[..2]);
    curtsy.home.run(&["export", "other.test"]).fails(1, "nothing is known about other.test");
}

#[test]
fn a_damaged_or_newer_file_is_refused_whole_with_the_reason() {
    let (home, sample) = (Home::new(&config()), sample());
    for (text, reason) in [
        (String::new(), "is empty"),
        (sample[..sample.len() - 40].to_owned(), "is cut short"),
        (r#"{"buckets": []}"#.to_owned(), "is not a file that `curtsy export` wrote"),
        (sample.replace("\"version\": 1", "\"version\": 2, \"more\": 1"), "has version 2"),
        (sample.replace("\"routes\"", "\"rootes\""), "unknown field `rootes`"),
        (sample.replace("\"rate\": 0.5", "\"rate\": -1"), "\"site.test\": the rate -1 is not"),
        (sample.replace("GET /search/*", "/search?q=1"), "is not a route"),
        (sample.replace("\"78e9\"", "\"78é\""), "the sample of a verdict's body"),
        (sample.replace("\"status\": 500", "\"status\": 200"), "needs a body"),
        (sample.clone() + &" ".repeat(32 << 20), "larger than the limit of 32 MiB"),
    ] {
        home.write("bad.json", text);
        assert_has(&home.run(&["import", "bad.json"]).fails(2, reason).stderr, "nothing was imported: bad.json");
    }
    let curtsy = home.serve();
    assert_eq!(curtsy.admin_post("/v1/import", &sample.replace("\"rate\": 0.5", "\"rate\": 0")).status(), 400);
    assert_eq!(curtsy.admin_get("/v1/export").json()["origins"], json!([]));
    assert_eq!(curtsy.admin_post("/v1/import", &(sample + &" ".repeat(100_000))).status(), 200);
}

#[test]
fn an_import_from_standard_input_keeps_a_hold_and_a_pause_and_outlasts_a_crash() {
    let (site, curtsy) = (Site::http(|_, _| page("hello")), Curtsy::start(""));
    curtsy.hold(&site, 600);
    curtsy.order(&site, "pause");
    let before = curtsy.bucket(&site.origin());
    for origin in [&*site.origin(), "calm.test"] {
        let utf16 = format!("\u{feff}{}\r\n", knee(origin, "direct", 15.0));
        curtsy.home.write("learned.json", Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)));
        let file = File::open(curtsy.home.path("learned.json")).unwrap();
        assert!(curtsy.home.command(&["import", "-"]).stdin(file).output().unwrap().status.success());
    }
    let curtsy = curtsy.kill().serve();
    let after = curtsy.bucket(&site.origin());
    assert!(after["held_for"].as_f64() > Some(500.0) && after["paused"] == true, "{after}");
    assert!(after["rate"].as_f64().unwrap() <= before["rate"].as_f64().unwrap() * 1.001, "{after}");
    assert_eq!(curtsy.bucket("calm.test")["knee"], 15.0);
}

#[test]
fn a_knee_goes_by_its_exits_name_which_gives_no_password_away() {
    let home = Home::new("[[exits]]\nurl = 'http://me:hunter2@127.0.0.1:9'\n");
    let listed: Value = serde_json::from_str(&home.run(&["exits", "--json"]).succeeds().stdout).unwrap();
    let name = listed["exits"][0]["name"].as_str().unwrap();
    home.write("learned.json", knee("site.test", name, 15.0));
    home.run(&["import", "learned.json"]).succeeds();
    let export = home.run(&["export"]).succeeds().stdout;
    assert_eq!(comparable(&export)["origins"][0]["knees"][0]["exit"], name[..name.len() - 8]);

    for (config, said) in [
        ("[[exits]]\nurl = 'http://me:hunter2@127.0.0.1:9'\n", "site.test: took a knee of 15/s"),
        ("", "site.test: kept as a hint a knee of 15/s"),
        ("[[origins]]\nmatch = ['site.test']\ngroup = 'shops'\n", "(the host is paced as part of a group here)"),
    ] {
        let there = Home::new(config);
        there.write("learned.json", &export);
        assert_has(&there.run(&["import", "learned.json"]).succeeds().stdout, said);
    }
}

#[test]
fn a_verdict_travels_without_the_words_or_the_paths_of_pages() {
    let site = Site::http(|request, n| {
        if (10..15).contains(&n) || request.target() == "/shut" {
            return reply(403, &["Content-Type: text/html"], "<h1>Forbidden to alice</h1>");
        }
        page(&format!("<li><a href=/item>Lamp {n}</a>").repeat(300 + 37 * (n % 20)))
    });
    let here = Curtsy::unpaced("[defaults]\nwindow = '1s'\n");
    for n in 0..16 {
        here.get_with(&site.url(&format!("/private/{n}")), &["Cookie: id=sesame"]);
    }
    let export = here.admin_get("/v1/export").text();
    assert!(["alice", "private", "sesame"].iter().all(|word| !export.contains(word)), "{export}");

    let there = Curtsy::unpaced("[defaults]\nretries = 0\n");
    assert_eq!(there.admin_post("/v1/import", &export).json()["items"][0]["result"], "taken");
    there.get(&site.url("/shut")).is(403, "throttled");
}

#[test]
fn a_margin_is_claimed_only_for_a_knee_that_has_one() {
    for (basis, has_margin) in [("pushback", true), ("capped", false)] {
        let home = Home::new("");
        home.write("knee.json", knee("site.test", "direct", 4.0).replace("pushback", basis));
        home.run(&["import", "knee.json"]).succeeds();
        let explanation = home.run(&["explain", "site.test", "--json"]).succeeds().stdout;
        assert_has(&explanation, "4 requests a second");
        assert_eq!(explanation.contains("no more than 60%"), has_margin, "{explanation}");
    }
}
