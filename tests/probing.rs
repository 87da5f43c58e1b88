//! `probe` and `demo`.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Curtsy, Home, Site, assert_has, page, reply};

fn verdicts(report: &Value) -> Value {
    report["stages"].as_array().unwrap().iter().map(|stage| stage["verdict"].clone()).collect()
}

#[test]
fn a_probe_with_no_daemon_reports_its_stages_and_stores_the_knee() {
    let exits = "exits = [{ name = \"a\" }, { name = \"b\", bind = \"127.0.0.2\" }]";
    let (home, site) = (Home::new(exits), Site::http(|_, n| reply(if n < 6 { 200 } else { 429 }, &[], "text")));
    let run = home.run(&["probe", &site.url("/list"), "--stages", "2/s,240/m,8/s", "--requests", "4"]).succeeds();
    assert_has(&run.stderr, "about 12 requests in 4s");
    let words = run.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "2/s 4×200",
        "4 B 0 ok",
        "fail: too-many-requests",
        "skipped",
        "Knee 2/s",
        "Rate to use 1.2/s",
        "Pool total 2.4/s",
    ] {
        assert_has(&words, part);
    }
    let explanation = home.run(&["explain", &site.origin()]).succeeds().stdout;
    assert_has(&explanation, "its limit at about 2 requests a second");
    assert_has(&explanation, ": it pushed back at 4/s.");
    assert_has(&explanation, "fail: too-many-requests");
}

#[test]
fn a_pools_total_is_not_capped_below_max_rate() {
    let exits = "exits = [{ name = 'a' }, { name = 'b', bind = '127.0.0.2' }, { name = 'c', bind = '127.0.0.3' }]";
    let (home, site) = (Home::new(&format!("{exits}\ndefaults.max_rate = '500/s'")), Site::healthy());
    let run = home.run(&["probe", &site.url("/"), "--stages", "80/s", "--requests", "40"]).succeeds();
    assert_has(&run.stdout, "Pool total");
    assert!(!run.stdout.contains("capped"), "{}", run.stdout);
}

#[test]
fn a_higher_max_rate_is_advised_only_if_the_site_took_all_of_it() {
    for (stages, advice) in [("5/s,10/s", "took everything up to `max_rate`"), ("4/s,8/s", "ended before it found")] {
        let (home, site) = (Home::new(""), Site::healthy());
        home.run(&["probe", &site.url("/"), "--stages", stages, "--requests", "4"]).succeeds();
        let explanation = home.run(&["explain", &site.origin(), "--json"]).succeeds().stdout;
        assert_has(&explanation, advice);
        assert_eq!(explanation.contains("took everything"), stages.ends_with("10/s"));
    }
}

#[test]
fn a_probe_without_a_knee_fails_but_still_reports() {
    let (curtsy, site) = (Curtsy::start(""), Site::http(|_, _| page("Please wait")));
    let run = curtsy.home.run(&["probe", &site.url("/"), "--stages", "5/s,10/s", "--sentinel", "listing", "--json"]);
    let report: Value = serde_json::from_str(&run.fails(1, "no stage was clean").stdout).unwrap();
    assert!(report["knee"].is_null() && report["recommended"].is_null());
    assert!(report["stages"][0]["soft_blocks"].as_u64() >= Some(1));
    assert_eq!(report["stages"][0]["failed_by"], "block-page");
}

#[test]
fn a_probe_of_a_cached_url_stops_and_says_so() {
    let site = Site::http(|_, _| reply(200, &["Age: 300", "X-Cache: HIT"], "text"));
    Home::new("").run(&["probe", &site.url("/list"), "--stages", "8/s,10/s"]).fails(1, "A cache answers that URL");
    assert!(site.seen().len() < 20);
}

#[test]
fn ctrl_c_keeps_the_stages_done() {
    let (home, site) = (Home::new(""), Site::healthy());
    let mut command = home.command(&["probe", &site.url("/"), "--stages", "4/s,5/s", "--requests", "8", "--json"]);
    let probe = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    site.until_seen(10);
    kill_process(Pid::from_child(&probe), Signal::INT).unwrap();
    let output = probe.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success());
    assert_eq!((verdicts(&report), &report["lower_bound"]), (json!(["ok", "skipped"]), &json!(true)));
    assert_has(&home.run(&["explain", &site.origin()]).succeeds().stdout, "ended before it found the limit");
}

#[test]
fn a_probe_that_cannot_run_says_why_and_sends_nothing() {
    let (home, site) = (Home::new(""), Site::healthy());
    let url = site.url("/");
    home.run(&["probe", &url, "--stages", "2"]).fails(2, "a bare number is ambiguous");
    home.run(&["probe", &url, "--stages", "2/s,1/s"]).fails(2, "each higher than the last");
    home.run(&["probe", &url, "--stages", "50/s"]).fails(2, "max_rate");
    home.run(&["probe", &url, "--exit", "nonesuch"]).fails(2, "no exit named");
    home.run(&["pause", &url]).succeeds();
    home.run(&["probe", &url]).fails(1, "is paused");
    assert!(site.seen().is_empty());
}

#[test]
fn a_probe_stops_at_the_limit_in_robots_txt_and_does_not_lower_the_rate() {
    let site = Site::http(|request, _| {
        reply(200, &[], if request.target() == "/robots.txt" { "User-agent: *\nCrawl-delay: 0.1\n" } else { "" })
    });
    let curtsy = Curtsy::start("[defaults]\nrobots = true\nstart_rate = \"6/s\"\nmax_rate = \"50/s\"\nwindow = \"2s\"");
    curtsy.home.run(&["probe", &site.url("/")]).fails(1, "10/s");
    let bucket = curtsy.bucket(&site.origin());
    assert_eq!((&bucket["rate"], &bucket["knee"]), (&json!(10.0), &Value::Null));
}

#[test]
fn the_demo_finds_the_knee_without_a_home_and_leaves_nothing_behind() {
    let (home, temporary) = (Home::new("not a configuration"), tempfile::tempdir().unwrap());
    let output = home.command(&["demo"]).env_remove("HOME").env("TMPDIR", temporary.path()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(!text.contains('\x1b') && text.contains('█') && text.contains("\nKnee "), "{text}");
    let refused = |scraper: &str| {
        let row = text.lines().find(|line| line.starts_with(scraper)).unwrap();
        row.split(['(', '%']).nth(1).unwrap().parse::<f64>().unwrap()
    };
    assert!(refused("through curtsy") < 5.0 && refused("a bold guess") > refused("through curtsy"), "{text}");
    assert!(temporary.path().read_dir().unwrap().next().is_none() && !home.path("state").exists());
}
