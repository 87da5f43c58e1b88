//! What outlives the process.

use std::fs;

use serde_json::Value;

use crate::harness::*;

const IMPATIENT: [&str; 1] = ["Curtsy-Max-Wait: 60"];

/// Probes itself to a knee within a second or two, since `max_rate` is where it starts.
fn probing(site: &Site, extra: &str) -> String {
    let policy = "start_rate = '50/s'\nmax_rate = '50/s'\nwindow = '200ms'";
    format!("[[origins]]\nmatch = '127.0.0.1'\n{policy}\nprobe.url = '{}'\n{extra}", site.url("/cheap"))
}

fn until_knee(curtsy: &Curtsy, site: &Site) -> Value {
    let bucket = || curtsy.bucket(&site.origin());
    until("there is a knee", || bucket()["knee"].is_number() && bucket()["phase"] == "cruise");
    bucket()
}

/// An order is on disk before it is confirmed, and so is all that came before it.
fn crash_once_saved(curtsy: Curtsy) -> Home {
    curtsy.order(&Site::healthy(), "pause");
    curtsy.kill()
}

#[test]
fn a_probe_url_is_measured_at_the_start_and_its_knee_survives_a_crash() {
    let site = Site::healthy();
    let curtsy = Curtsy::start(&probing(&site, ""));
    let before = until_knee(&curtsy, &site);
    assert!(site.targets().len() >= 20 && site.targets().iter().all(|target| target == "/cheap"));

    let curtsy = crash_once_saved(curtsy).serve();
    curtsy.get(&site.url("/")).is_ok();
    let after = curtsy.bucket(&site.origin());
    assert_eq!(["knee", "rate", "phase"].map(|key| &after[key]), ["knee", "rate", "phase"].map(|key| &before[key]));
    assert_eq!(curtsy.metric("curtsy_probes_total", ""), 0.0);
}

#[test]
fn a_probe_keeps_to_its_cap() {
    let site = Site::healthy();
    let curtsy = Curtsy::start(&probing(&site, "probe.max_requests = 15"));
    assert_eq!(until_knee(&curtsy, &site)["lower_bound"], true);
    pause(300);
    assert!(site.seen().len() <= 15, "{} requests", site.seen().len());
}

#[test]
fn a_knee_is_measured_again_on_schedule() {
    let site = Site::healthy();
    let curtsy = Curtsy::start(&probing(&site, "probe.every = '1s'"));
    until("a scheduled probe starts", || curtsy.metric("curtsy_probes_total", "schedule") >= 1.0);
}

#[test]
fn holds_and_pauses_survive_a_crash() {
    let (held, paused) = (Site::http(|_, _| reply(429, &["Retry-After: 600"], "")), Site::healthy());
    let curtsy = Curtsy::unpaced("");
    curtsy.get_with(&held.url("/"), &IMPATIENT).is(429, "throttled");
    curtsy.order(&paused, "pause");
    let curtsy = curtsy.kill().serve();
    curtsy.get_with(&held.url("/"), &IMPATIENT).is(503, "wait-exceeded");
    curtsy.get_with(&paused.url("/"), &IMPATIENT).is(503, "paused");
}

#[test]
fn a_budget_is_not_overspent_across_a_crash_in_the_middle_of_traffic() {
    let site = Site::healthy();
    let curtsy = Curtsy::start("[defaults]\nrate = '100/s'\nbudget.requests = '30/year'");
    let _clients = [(); 20].map(|()| curtsy.begin("GET", &site.url("/"), &[], ""));
    site.until_seen(10);
    let curtsy = curtsy.kill().serve();
    together(30, |_| curtsy.get_with(&site.url("/"), &IMPATIENT));
    curtsy.get_with(&site.url("/"), &IMPATIENT).is(503, "budget-exhausted");
    // Up to `concurrency` may have been paid for and not yet sent.
    assert!((22..=30).contains(&site.seen().len()), "{} requests", site.seen().len());
}

#[test]
fn a_damaged_database_is_set_aside() {
    let (site, home) = (Site::healthy(), Curtsy::unpaced("").stop());
    let nonsense = "not a database ".repeat(500);
    for log in ["state/curtsy.db-wal", "state/curtsy.db-shm"] {
        let _ = fs::remove_file(home.path(log));
    }
    home.write("state/curtsy.db", &nonsense);
    let curtsy = home.serve();
    curtsy.until_logged("curtsy.db.damaged-1");
    assert_eq!(fs::read_to_string(curtsy.home.path("state/curtsy.db.damaged-1")).unwrap(), nonsense);
    curtsy.order(&site, "pause");
    curtsy.kill().serve().get_with(&site.url("/"), &IMPATIENT).is(503, "paused");
}

#[test]
fn a_database_from_a_newer_release_is_refused_untouched() {
    // SQLite's header has the `user_version` at this offset.
    const VERSION: usize = 60;
    let home = Curtsy::unpaced("").stop();
    drop(store::Database::open(&home.path("state")).unwrap());
    let mut bytes = fs::read(home.path("state/curtsy.db")).unwrap();
    bytes[VERSION..][..4].copy_from_slice(&99u32.to_be_bytes());
    home.write("state/curtsy.db", &bytes);
    home.run(&["serve"]).fails(1, "upgrade curtsy");
    assert!(fs::read(home.path("state/curtsy.db")).unwrap() == bytes);
}

#[test]
fn a_second_daemon_is_told_who_owns_the_folder() {
    let curtsy = Curtsy::unpaced("");
    curtsy.home.run(&["serve"]).fails(1, &format!("listening on {}", curtsy.proxy));
    assert_eq!(curtsy.admin_get("/readyz").status(), 200);
}

#[test]
fn a_disk_that_refuses_writes_costs_a_warning_and_no_traffic() {
    let site = Site::healthy();
    let curtsy = Home::unpaced("budget.requests = '1000/year'").serve_limited("-f 200");
    until("saving fails", || {
        curtsy.get(&site.url("/")).is_ok();
        curtsy.admin_get("/v1/status").json()["saving"] == false
    });
    curtsy.until_logged("Traffic goes on");
    curtsy.get(&site.url("/")).is_ok();
    until("a pause says that it is not saved", || {
        curtsy.home.run(&["pause", "a.test"]).succeeds().stderr.contains("a restart would forget")
    });
    curtsy.stop().serve_limited("-f 0").get(&site.url("/")).is_ok();
}
