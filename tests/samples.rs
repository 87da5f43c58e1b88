//! Every kind of stored state, as each format has it, against what the release that wrote it reported.
//!
//! `fixtures/README.md` says how a sample is made. `fleet/samples.rs` puts the same questions to Redis.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use serde_json::Value;

use crate::harness::*;

/// One for each format.
pub const SAMPLES: &[Sample] = &[Sample("every-kind-1"), Sample("every-kind-2")];
pub const FORMAT_1: Sample = SAMPLES[0];

#[test]
fn a_state_folder_opens_whole_and_is_whole_again_after_a_save() {
    for sample in SAMPLES {
        let mut opened = sample.open_sqlite(sample.read("curtsy.db"));
        opened.assert_reports_are(&sample.reports("sqlite"));
        opened.save_each_origin(&sample.reports("sqlite"));
        opened.assert_no_warning();
        opened.curtsy = opened.curtsy.stop().serve();
        opened.assert_reports_are(&before_the_save(sample.reports("sqlite")));
        opened.assert_no_warning();
    }
}

#[test]
fn what_a_state_folder_holds_back_is_not_sent() {
    for sample in SAMPLES {
        let opened = sample.open_sqlite(sample.read("curtsy.db"));
        opened.assert_commitments_bind();
        opened.assert_no_warning();
    }
}

#[test]
fn a_state_folder_keeps_the_verdicts_on_pages() {
    for sample in SAMPLES {
        let opened = sample.open_sqlite(sample.read("curtsy.db")).with_room_in_the_budget();
        opened.ask("block-page.fixed.test", "/sorry", &[]).is(503, "soft-block");
        // The proof that a page is real lasts for a minute at first.
        if opened.since.elapsed().as_secs() < 20 {
            opened.ask("small-page.fixed.test", "/no-results", &[]).is_ok();
        }
    }
}

#[test]
fn a_state_folder_keeps_what_was_learned_about_refusals() {
    for sample in SAMPLES {
        sample.open_sqlite(sample.read("curtsy.db")).with_room_in_the_budget().assert_lessons_apply();
    }
}

#[test]
fn an_unknown_signal_in_a_history_costs_only_its_own_entry() {
    let opened = FORMAT_1.open_sqlite(with_unknown_signal(&FORMAT_1.read("curtsy.db")));
    opened.assert_only_refusals_are_missing(FORMAT_1.reports("sqlite"));
}

#[test]
fn an_unreadable_search_costs_only_itself() {
    let opened = FORMAT_1.open_sqlite(with_unreadable_search(&FORMAT_1.read("curtsy.db")));
    opened.assert_only_searches_are_missing(FORMAT_1.reports("sqlite"));
}

/// A folder in `fixtures/`.
#[derive(Clone, Copy)]
pub struct Sample(&'static str);

/// A daemon on a sample, and one server for all of the sample's sites.
pub struct Opened {
    pub curtsy: Curtsy,
    sites: Site,
    /// From before the daemon's clock began to run.
    since: Instant,
}

/// A path of the API, and the lasting part of its answer.
type Reports = Vec<(String, Value)>;

impl Sample {
    pub fn read(self, file: &str) -> Vec<u8> {
        std::fs::read(format!("{}/../../tests/fixtures/{}/{file}", env!("CARGO_MANIFEST_DIR"), self.0)).unwrap()
    }

    pub fn reports(self, store: &str) -> Reports {
        let lines = String::from_utf8(self.read(&format!("{store}-reports.jsonl"))).unwrap();
        let recorded = lines.lines().map(|line| serde_json::from_str::<(String, Value)>(line).unwrap());
        let recorded = recorded.map(|(path, report)| (path, with_exit_shown(report)));
        recorded.map(|(path, report)| (path, if store == "sqlite" { corrected(report) } else { report })).collect()
    }

    /// Holds count as running from before `prepare` is called.
    pub fn open(self, database: Vec<u8>, prepare: impl FnOnce(Home) -> Home) -> Opened {
        let (since, sites) = (Instant::now(), start_sites());
        let reports = self.reports("sqlite");
        let hosts = reports.iter().filter_map(|(_, report)| report["origin"].as_str()?.split(':').next());
        let hosts = hosts.filter(|host| host.ends_with(".test")).chain(["two.group.test", "new.test"]);
        let resolve: Vec<_> = hosts.map(|host| format!("{host}={}", sites.address.ip())).collect();
        let home = Home::new(CONFIG).with("CURTSY_RESOLVE", resolve.join(","));
        std::fs::create_dir(home.path("state")).unwrap();
        home.write("state/curtsy.db", database);
        Opened { curtsy: prepare(home).serve(), sites, since }
    }

    fn open_sqlite(self, database: Vec<u8>) -> Opened {
        self.open(database, |home| home)
    }
}

impl Opened {
    #[track_caller]
    pub fn assert_reports_are(&self, reports: &Reports) {
        assert!(reports.len() > 30);
        let mut differences = Vec::new();
        for (path, recorded) in reports {
            self.compare(path, recorded, &self.admin_get(path).json(), &mut differences);
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }

    /// Has this release write each origin, by two orders that undo each other.
    pub fn save_each_origin(&self, reports: &Reports) {
        for (path, report) in reports.iter().filter(|(path, _)| path.starts_with("/v1/origins/")) {
            for order in if report["paused"] == true { ["resume", "pause"] } else { ["pause", "resume"] } {
                assert_eq!(self.admin_post(&format!("{path}/{order}"), "").status(), 200, "{path}");
            }
        }
    }

    /// Each request that must wait is refused unsent, and those beside it pass.
    pub fn assert_commitments_bind(&self) {
        self.ask("new.test", "/", &[]).is(503, "budget-exhausted");
        self.make_room_in_the_budget();
        let refusals = together(BOUND.len(), |n| {
            let (host, path, fields, _) = BOUND[n];
            self.ask(host, path, fields)
        });
        let sent = self.sites.seen().into_iter().filter(|request| request.target() != "/robots.txt");
        assert_eq!(Vec::from_iter(sent.map(|request| request.field("host").map(str::to_owned))), []);
        for ((host, .., outcome), refusal) in BOUND.iter().zip(refusals) {
            assert_eq!(refusal.field("curtsy-outcome"), Some(*outcome), "{host}: {}", refusal.text());
        }
        for (host, path, fields) in FREE {
            self.ask(host, path, fields).is_ok();
        }
    }

    pub fn assert_lessons_apply(&self) {
        // The site takes one request at a time.
        together(2, |n| self.ask("overlap.fixed.test", &format!("/slow/{n}"), &[]).is_ok());
        let seen = self.sites.seen();
        assert_apart(seen[0].at, seen[1].at, SLOW_MILLIS);

        // One URL's refusal says nothing about the rate.
        let path = format!("/v1/origins/refused-url.fixed.test:{PORT}");
        self.ask("refused-url.fixed.test", "/", &[]).is_ok();
        self.ask("refused-url.fixed.test", "/refused", &[]).is(429, "throttled");
        let events = self.admin_get(&path).json()["events"].as_array().unwrap().clone();
        assert_eq!(events.last().unwrap()["kind"], "pushback", "it was held or cut");
    }

    /// For a sample [`with_unknown_signal`].
    pub fn assert_only_refusals_are_missing(&self, mut reports: Reports) {
        for (path, report) in reports.iter_mut().filter(|(_, report)| report["events"].is_array()) {
            let others = |events: &Value| {
                let events = events.as_array().into_iter().flatten().filter(|event| event["kind"] != "pushback");
                Vec::from_iter(events.map(|event| event["text"].clone()))
            };
            assert_eq!(others(&self.admin_get(path).json()["events"]), others(&report["events"]), "{path}");
            remove(report, &["events", "signals"]);
        }
        self.assert_reports_are(&reports);
    }

    /// For a sample [`with_unreadable_search`]. What was searching goes no faster than it did.
    pub fn assert_only_searches_are_missing(&self, mut reports: Reports) {
        reports.retain(|(path, _)| path != "/v1/buckets");
        for (path, report) in reports.iter_mut().filter(|(_, report)| report["staircase"]["running"] == true) {
            let (rate, before) = (self.admin_get(path).json()["rate"].as_f64(), report["rate"].as_f64());
            assert!(
                rate.is_some_and(|rate| Some(rate * (1.0 - DRIFT)) <= before),
                "{path}: {before:?} became {rate:?}"
            );
            remove(report, &["events", "exits", "limits", "phase", "rate", "set_by", "staircase", "window"]);
            // The origin's working state is dropped as a whole, and the baseline is part of it.
            remove(report, &["latency_baseline_ms"]);
        }
        self.assert_reports_are(&reports);
    }

    #[track_caller]
    pub fn assert_no_warning(&self) {
        assert!(!self.log().contains("WARN"), "{}", self.log());
    }

    pub fn with_room_in_the_budget(self) -> Self {
        self.make_room_in_the_budget();
        self
    }

    /// The proxy's own budget is spent, which would hide every other reason not to send.
    fn make_room_in_the_budget(&self) {
        assert_eq!(self.reload(&CONFIG.replace("\"100/year\"", "\"1000000/year\"")).status(), 200);
    }

    fn ask(&self, host: &str, path: &str, fields: &[&str]) -> Message {
        self.get_with(&self.sites.url_as(host, path), &[fields, &["Curtsy-Max-Wait: 5"]].concat())
    }

    /// A report may have gained fields, and a hold has run on for as long as the sample has been open.
    fn compare(&self, place: &str, recorded: &Value, now: &Value, differences: &mut Vec<String>) {
        let is_kept = match (recorded, now) {
            (Value::Object(fields), Value::Object(_)) => {
                for (name, value) in fields {
                    self.compare(&format!("{place}.{name}"), value, &now[name], differences);
                }
                true
            }
            (Value::Array(items), Value::Array(items_now)) if items.len() == items_now.len() => {
                for (position, (item, item_now)) in items.iter().zip(items_now).enumerate() {
                    self.compare(&format!("{place}[{position}]"), item, item_now, differences);
                }
                true
            }
            (Value::Number(recorded), Value::Number(now)) if recorded.is_f64() => {
                let (recorded, now) = (recorded.as_f64().unwrap(), now.as_f64().unwrap());
                if place.ends_with(".held_for") {
                    (recorded - self.since.elapsed().as_secs_f64()..=recorded + RECORDED_WITHIN).contains(&now)
                } else {
                    (now - recorded).abs() <= recorded * DRIFT
                }
            }
            _ => recorded == now,
        };
        if !is_kept {
            differences.push(format!("{place} was {recorded}, and is {now}"));
        }
    }
}

impl Deref for Opened {
    type Target = Curtsy;

    fn deref(&self) -> &Curtsy {
        &self.curtsy
    }
}

/// The releases that made the samples took no account of spent budgets: the proxy's, and that of one origin's only exit.
fn corrected(mut report: Value) -> Value {
    if report["set_by"] == "demand" {
        report["set_by"] = "configuration".into();
    }
    if report["origin"] == format!("exit-budget.test:{PORT}") && report.get("exit").is_none() {
        report["rate"] = 0.0.into();
    }
    if let Some(Value::Array(buckets)) = report.get_mut("buckets") {
        *buckets = buckets.drain(..).map(corrected).collect();
    }
    report
}

/// Under a hold on all exits, those releases hid the exit's own rate and its search.
fn with_exit_shown(mut report: Value) -> Value {
    if report["origin"] == format!("feedback.pool.test:{PORT}") {
        report["rate"] = 5.0.into();
        remove(&mut report, &["staircase"]);
    }
    if let Some(Value::Array(buckets)) = report.get_mut("buckets") {
        *buckets = buckets.drain(..).map(with_exit_shown).collect();
    }
    report
}

/// Leaves out the events, to which [`Opened::save_each_origin`] adds.
pub fn before_the_save(mut reports: Reports) -> Reports {
    reports.iter_mut().for_each(|(_, report)| remove(report, &["events"]));
    reports
}

/// Format 1, with a signal that no release knows in place of each 429 in the events and the counts of signals.
pub fn with_unknown_signal(sample: &[u8]) -> Vec<u8> {
    replaced(
        sample,
        &[
            (r#""too-many-requests","rate""#, r#""from-a-later-time","rate""#),
            (r#""too-many-requests","count""#, r#""from-a-later-time","count""#),
        ],
    )
}

/// Format 1, with every search in a method that no release knows.
pub fn with_unreadable_search(sample: &[u8]) -> Vec<u8> {
    replaced(sample, &[(r#""method":{"search""#, r#""method":{"bisect""#)])
}

/// Each pair is of one length, so a database stays sound.
fn replaced(sample: &[u8], pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for (old, new) in pairs {
        for start in (0..sample.len()).filter(|&start| sample[start..].starts_with(old.as_bytes())) {
            bytes[start..start + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    assert!(bytes != sample, "the sample has nothing to spoil");
    bytes
}

fn remove(report: &mut Value, fields: &[&str]) {
    report.as_object_mut().unwrap().retain(|name, _| !fields.contains(&name.as_str()));
}

/// The port is part of each origin's name, so the server takes a loopback address that no other test has.
fn start_sites() -> Site {
    static STARTED: AtomicU32 = AtomicU32::new(0);
    let next = || 0x7F40_0000 + (std::process::id() % 0x3FFF) * 256 + STARTED.fetch_add(1, Relaxed);
    let mut addresses = std::iter::repeat_with(next).take(100).map(|bits| (Ipv4Addr::from_bits(bits), PORT));
    let (address, _) =
        addresses.find(|address| TcpListener::bind(address).is_ok()).expect("the samples' port is taken");
    Site::answering(&format!("{address}:{PORT}"), false, |request, _| match request.target() {
        "/robots.txt" => reply(200, &[], "User-agent: *\nCrawl-delay: 86400\n"),
        "/refused" => reply(429, &[], ""),
        "/sorry" => html("Sorry, we are very busy at the moment. Please come back later."),
        "/no-results" => html("There are no results for your search. Try other words."),
        path => {
            if path.starts_with("/slow/") {
                pause(SLOW_MILLIS);
            }
            reply(200, &[], "")
        }
    })
}

fn html(text: &str) -> String {
    reply(200, &["Content-Type: text/html"], &format!("<html><body>{text}"))
}

const CONFIG: &str = include_str!("fixtures/every-kind.toml");
const PORT: u16 = 14280;
const SLOW_MILLIS: u64 = 1500;
/// The most seconds that a sample had been running again when its reports were recorded.
const RECORDED_WITHIN: f64 = 10.0;
/// A quota's rate rises as its reset comes nearer, by this share in four minutes.
const DRIFT: f64 = 1e-4;

const VIA_A: &[&str] = &["Curtsy-Exit: a"];
const VIA_B: &[&str] = &["Curtsy-Exit: b"];
/// Requests that a sample keeps from being sent, each with its outcome.
const BOUND: [(&str, &str, &[&str], &str); 17] = [
    ("hold.each.test", "/", VIA_B, "wait-exceeded"),
    ("hold.all.test", "/", VIA_A, "wait-exceeded"),
    ("hold.all.test", "/", VIA_B, "wait-exceeded"),
    ("found.pool.test", "/", VIA_A, "wait-exceeded"),
    ("found.pool.test", "/", VIA_B, "wait-exceeded"),
    ("feedback.pool.test", "/", VIA_A, "wait-exceeded"),
    ("feedback.pool.test", "/", VIA_B, "wait-exceeded"),
    ("two.group.test", "/", &[], "wait-exceeded"),
    ("everything.test", "/", &[], "paused"),
    ("paused.fixed.test", "/", &[], "paused"),
    ("spent-quota.fixed.test", "/", &[], "wait-exceeded"),
    ("quota.each.test", "/", VIA_B, "wait-exceeded"),
    ("robots.test", "/", &[], "wait-exceeded"),
    ("slow.test", "/", &[], "wait-exceeded"),
    ("paths.test", "/search", &[], "wait-exceeded"),
    ("budget.test", "/", &[], "budget-exhausted"),
    ("exit-budget.test", "/", &[], "budget-exhausted"),
];
/// Requests that those commitments do not cover.
const FREE: [(&str, &str, &[&str]); 4] =
    [("new.test", "/", &[]), ("hold.each.test", "/", VIA_A), ("paths.test", "/news", &[]), ("knee.test", "/", &[])];
