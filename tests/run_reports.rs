//! What `curtsy run` says of its own requests.

use serde_json::{Value, json};

use crate::harness::*;

/// Runs a shell script, and returns the remarks and the report.
#[track_caller]
fn run(home: &Home, flags: &[&str], script: &str) -> (String, Value) {
    let run = home.run(&[&["run", "--report", "report.json"], flags, &["--", "sh", "-c", script]].concat());
    let report = std::fs::read(home.path("report.json")).expect(&run.stderr);
    (run.stderr, serde_json::from_slice(&report).unwrap())
}

fn fetch(site: &Site, paths: &str) -> String {
    format!("curl -s '{}' >/dev/null;", site.url(paths))
}

#[test]
fn the_programs_requests_are_counted_apart_from_what_curtsy_added() {
    let site = Site::http(|request, earlier| match request.target() {
        "/robots.txt" => reply(404, &[], ""),
        _ if earlier == 2 => reply(429, &["Retry-After: 1"], "later"),
        "/4" => reply(404, &[], "gone"),
        _ => reply(200, &[], &"x".repeat(1000)),
    });
    let home = Home::new("[defaults]\nrate = '50/s'\nrobots = true\n[[exits]]\nname = 'a'\ncost_per_gb = 1000");
    let (remarks, report) = run(&home, &[], &(fetch(&site, "/[1-4]") + "exit 3"));
    assert_has(&remarks, "3×200 1×404");
    assert_has(&remarks, "curtsy added 1 retry, 1 request for robots.txt");
    for counts in [&report, &report["origins"][0]] {
        assert_eq!((&counts["requests"], &counts["statuses"]), (&json!(4), &json!({"200": 3, "404": 1})));
        assert_eq!((&counts["outcomes"], &counts["refusals"]), (&json!({"ok": 4}), &json!(1)));
        let (bytes, cost) = (counts["bytes"].as_f64().unwrap(), counts["cost"].as_f64().unwrap());
        assert!((3000.0..5000.0).contains(&bytes) && (cost - bytes / 1e6).abs() < 1e-9, "{counts}");
    }
    let added: u64 = report["added"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
    assert_eq!(4 + added, site.seen().len() as u64);
    assert_eq!((&report["exit_status"], &report["origins"][0]["origin"]), (&json!(3), &json!(site.origin())));
}

#[test]
fn a_run_that_got_only_403_does_not_say_that_all_is_well() {
    let site = Site::http(|_, _| reply(403, &[], "no"));
    let (remarks, report) = run(&Home::unpaced(""), &[], &fetch(&site, "/[1-2]"));
    assert_has(&remarks, "2×403");
    assert_has(&remarks, "got refusals and no page");
    assert!(!remarks.contains(" ok") && !remarks.contains("send more"), "{remarks}");
    assert_eq!(report["statuses"], json!({"403": 2}));
}

#[test]
fn a_run_beside_other_clients_counts_only_its_own_requests() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let others = format!("curl -s --proxy {} '{}' >/dev/null;", curtsy.proxy, site.url("/other/[1-5]"));
    let (remarks, report) = run(&curtsy.home, &[], &(others + &fetch(&site, "/[1-10]")));
    assert_eq!((site.seen().len(), &report["requests"], &report["limited_by"]), (15, &json!(10), &Value::Null));
    assert_has(&remarks, "limited by the program");
}

#[test]
fn a_request_lost_to_the_programs_timeout_is_named() {
    let site = Site::healthy();
    let script = format!("curl -s -m 0.5 '{}'", site.url("/[1-2]"));
    let (remarks, report) = run(&Home::new(""), &["--rate", "1/min"], &script);
    assert_has(&remarks, "hung up on 1 request");
    assert_eq!((&report["requests"], &report["outcomes"]), (&json!(2), &json!({"ok": 1, "abandoned": 1})));
}

#[test]
fn what_limited_a_run_is_named_with_the_setting_that_changes_it() {
    let cases = [
        ("defaults.rate = '2/s'", "pace", "the configured rate, at 2/s; --rate changes that"),
        ("[[origins]]\nmatch = 'localhost'\nrate = '2/s'", "pace", "`rate` under [[origins]] changes that"),
        ("[defaults]\nrate = '50/s'\nmax_total_rate = '2/s'", "pace", "`defaults.max_total_rate` changes that"),
        ("defaults.max_rate = '1/s'", "pace", "--max-rate changes that"),
        ("[defaults]\nrate = '50/s'\nbudget.requests = '1/year'", "budget", "budget"),
        ("", "pace", "looking for the knee"),
    ];
    together(cases.len(), |n| {
        let ((config, cause, words), site) = (cases[n], Site::healthy());
        let script = format!("curl -s -H 'Curtsy-Max-Wait: 5' '{}'", site.url_as("localhost", "/[1-3]"));
        let (remarks, report) = run(&Home::new(config), &[], &script);
        let line = remarks.lines().find(|line| line.contains("limited at localhost")).expect(&remarks);
        assert_has(line, words);
        assert_eq!(report["limited_by"]["cause"], cause, "{config}");
    });
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_the_program_starts() {
    let run = Home::new("").run(&["run", "--report", "missing/report.json", "--", "echo", "started"]);
    assert_eq!(run.fails(2, "--report: cannot write missing/report.json").stdout, "");
}

#[test]
fn a_terminal_gets_a_live_line_with_the_wait() {
    let (site, home) = (Site::http(|_, _| reply(429, &["Retry-After: 60"], "")), Home::unpaced(""));
    let curtsy = env!("CARGO_BIN_EXE_curtsy");
    let command = format!("stty rows 24 cols 200; '{curtsy}' run -- curl -s -m 3 {}", site.url("/"));
    let mut script = home.program("script");
    let screen = script.args(["-qc", &command, "/dev/null"]).env("TERM", "xterm").stdin(std::process::Stdio::piped());
    let child = screen.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let screen = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert_has(&screen, &format!("0 pages; 1 waiting, {}: the site is on hold for another", site.origin()));
}

#[test]
fn a_paths_rate_is_named_whatever_was_fetched_last() {
    let site = Site::healthy();
    let config = "[[origins]]\nmatch = '127.0.0.1'\nrate = '20/s'\npaths = [{ match = '/search*', rate = '2/s' }]";
    let script = fetch(&site, "/search/[1-4]") + &fetch(&site, "/page/[1-2]");
    assert_has(&run(&Home::new(config), &[], &script).0, "the configured rate for /search*; `paths` under");
}

#[test]
fn a_quick_robots_txt_is_not_blamed_for_the_pace() {
    let site = Site::http(|request, _| reply(if request.target() == "/robots.txt" { 404 } else { 200 }, &[], ""));
    let script = format!("curl -s -Z --parallel-immediate '{}'", site.url("/[1-10]"));
    let (remarks, report) = run(&Home::new("defaults.robots = true"), &["--rate", "10/s"], &script);
    assert_eq!(report["limited_by"]["setting"], "defaults.rate", "{remarks}");
}

#[test]
fn a_run_beside_a_daemon_prints_no_event_of_another_clients_site() {
    let refusing = || Site::http(|_, _| reply(429, &["Retry-After: 60"], ""));
    let (own, other, curtsy) = (refusing(), refusing(), Curtsy::unpaced("defaults.retries = 0"));
    let script = format!("curl -s --proxy {} {};", curtsy.proxy, other.url("/")) + &fetch(&own, "/");
    let (remarks, _) = run(&curtsy.home, &[], &script);
    assert!(remarks.contains(&own.origin()) && !remarks.contains(&other.origin()), "{remarks}");
}
