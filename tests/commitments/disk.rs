//! A disk that stalls or is full, and a database that is copied without its log.

use std::fs;
use std::sync::{Arc, Barrier};

use super::*;

#[test]
fn requests_that_wait_for_a_stalled_disk_keep_to_a_hold_that_begins_meanwhile() {
    let stalled = Arc::new(Barrier::new(2));
    let at_the_site = stalled.clone();
    let site = Site::http(move |request, _| {
        if request.target() != "/hold" {
            return reply(200, &[], "");
        }
        at_the_site.wait();
        ten_minute_hold()
    });
    let curtsy = Curtsy::unpaced("[defaults]\nconcurrency = 8\nbudget.requests = '100/year'");
    let begin = |path| curtsy.begin("GET", &site.url(path), &[IMPATIENT], "");
    let spent = || curtsy.explain(&site)["budgets"][0]["used"].as_u64().unwrap();
    begin("/").reply().is_ok();
    let mut refused = begin("/hold");
    site.until_seen(2);

    let other_writer = rusqlite::Connection::open(curtsy.home.path("state/curtsy.db")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let waiting = ["/waiting"; 4].map(begin);
    until("all have been charged", || spent() == 6);
    pause(200);
    assert_eq!(site.targets(), ["/", "/hold"], "a request left before its charge was on disk");
    stalled.wait();
    until("the hold has begun", || curtsy.explain(&site)["held_for"].as_f64() > Some(0.0));
    other_writer.execute_batch("ROLLBACK").unwrap();

    refused.reply().is(429, "throttled");
    for mut client in waiting {
        assert_held(client.reply());
    }
    assert_eq!(site.targets(), ["/", "/hold"]);
    assert_eq!(spent(), 2, "what was not sent is not paid for");
}

#[test]
fn a_stalled_disk_does_not_keep_a_request_past_its_deadline() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced("defaults.budget.requests = '100/year'"));
    curtsy.get(&site.url("/")).is_ok();
    let other_writer = rusqlite::Connection::open(curtsy.home.path("state/curtsy.db")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let answer = curtsy.get_with(&site.url("/late"), &["Curtsy-Max-Wait: 1"]).is(503, "wait-exceeded");
    assert_has(&answer.text(), "not saved in time");
    other_writer.execute_batch("ROLLBACK").unwrap();
    assert_eq!(site.targets(), ["/"]);
    assert_eq!(curtsy.explain(&site)["budgets"][0]["used"], 1);
}

#[test]
fn a_database_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let (site, curtsy) = (moody_site(), Curtsy::unpaced(""));
    curtsy.get_with(&site.url("/hold"), &[IMPATIENT]).is(429, "throttled");
    // Once a group has taken an origin out of memory, new names are looked up in the database.
    let curtsy = Way::Reload.apply(curtsy, &format!("[[origins]]\nmatch = '{}'\ngroup = 'shop'", site.origin()));
    let database = rusqlite::Connection::open(curtsy.home.path("state/curtsy.db")).unwrap();
    database.execute_batch("ALTER TABLE documents RENAME TO hidden").unwrap();
    let other = Site::healthy();
    assert_has(&curtsy.get(&other.url("/")).is(503, "wait-exceeded").text(), "cannot read its database");

    let home = curtsy.kill();
    home.run(&["serve"]).fails(1, "no such table");
    database.execute_batch("ALTER TABLE hidden RENAME TO documents").unwrap();
    assert_held(home.serve().get_with(&site.url("/"), &[IMPATIENT]));
    assert_eq!((site.seen().len(), other.seen().len()), (1, 0));
}

#[test]
fn a_start_on_a_full_disk_keeps_to_a_stored_hold() {
    for end in [Curtsy::stop, Curtsy::kill] {
        let (site, curtsy) = (moody_site(), Curtsy::unpaced(""));
        curtsy.get_with(&site.url("/hold"), &[IMPATIENT]).is(429, "throttled");
        // No file can grow.
        let curtsy = end(curtsy).serve_limited("-f 0");
        assert_held(curtsy.get_with(&site.url("/"), &[IMPATIENT]));
        curtsy.get(&Site::healthy().url("/")).is_ok();
        assert_held(curtsy.kill().serve().get_with(&site.url("/"), &[IMPATIENT]));
        assert_eq!(site.seen().len(), 1);
    }
}

#[test]
fn after_a_clean_stop_the_database_file_alone_has_everything() {
    let config = "defaults.budget.requests = '2/year'";
    let [held, paused, spent] = [(); 3].map(|()| moody_site());
    let curtsy = Curtsy::unpaced(config);
    curtsy.order(&paused, "pause");
    curtsy.get_with(&held.url("/hold"), &[IMPATIENT]).is(429, "throttled");
    for _ in 0..2 {
        curtsy.get(&spent.url("/")).is_ok();
    }
    // SQLite itself empties the log only when the last connection closes.
    let reader = rusqlite::Connection::open(curtsy.home.path("state/curtsy.db")).unwrap();
    reader.query_row("SELECT count(*) FROM documents", [], |_| Ok(())).unwrap();
    let (original, copy) = (curtsy.stop(), Home::unpaced(config));
    fs::create_dir(copy.path("state")).unwrap();
    fs::copy(original.path("state/curtsy.db"), copy.path("state/curtsy.db")).unwrap();

    let curtsy = copy.serve();
    assert_held(curtsy.get_with(&held.url("/"), &[IMPATIENT]));
    curtsy.get_with(&paused.url("/"), &[IMPATIENT]).is(503, "paused");
    curtsy.get_with(&spent.url("/"), &[IMPATIENT]).is(503, "budget-exhausted");
    assert_eq!(curtsy.admin_get("/v1/exits").json()["exits"][0]["requests"], 3);
}
