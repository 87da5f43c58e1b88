//! What is deleted from the state folder when it is old, and what never is.

use rusqlite::Connection;
use serde_json::json;

use super::*;
use crate::samples::SAMPLES;
use crate::transfer;

const DAY: i64 = 86_400;
const DELETED: &str = "Deleted what had expired";

fn database(home: &Home) -> Connection {
    Connection::open(home.path("state/curtsy.db")).unwrap()
}

/// As if curtsy had run for so many days since it saved the documents whose names match.
fn age(home: &Home, names: &str, days: i64) {
    let sql = "UPDATE documents SET saved_at = saved_at - ?1 WHERE kind != 'clock' AND name GLOB ?2";
    database(home).execute(sql, (days * DAY, names)).unwrap();
}

/// As if the next start came after a reboot, with a date so many seconds later.
fn reboot(home: &Home, seconds: i64) {
    let sql = "UPDATE documents SET body = json_set(body, '$.boot', NULL, '$.wall', (body ->> 'wall') - ?1)
        WHERE kind = 'clock'";
    database(home).execute(sql, [seconds * 1_000_000_000]).unwrap();
}

fn stored(home: &Home, kind: &str) -> Vec<String> {
    let database = database(home);
    let mut query = database.prepare("SELECT name FROM documents WHERE kind = ?1 ORDER BY name").unwrap();
    query.query_map([kind], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn refuse(curtsy: &Curtsy, origin: &str, seconds: u32) {
    let feedback = json!({ "origin": origin, "outcome": "throttled", "retry_after": seconds });
    assert_eq!(curtsy.admin_post("/v1/feedback", &feedback.to_string()).status(), 200);
}

fn import(curtsy: &Curtsy, export: &str) {
    let answer = curtsy.admin_post("/v1/import", export);
    assert_eq!(answer.status(), 200, "{}", answer.text());
}

fn after_a_sweep(home: Home) -> Curtsy {
    let curtsy = home.serve();
    curtsy.until_logged(DELETED);
    curtsy
}

#[test]
fn an_unused_origin_goes_after_a_month_a_knee_after_three_and_a_hold_or_a_pause_never() {
    let curtsy = Curtsy::start("");
    for (origin, seconds) in [("refused.test", 1), ("recent.test", 1), ("held.test", 80_000)] {
        refuse(&curtsy, origin, seconds);
    }
    assert_eq!(curtsy.admin_post("/v1/origins/paused.test/pause", "").status(), 200);
    import(&curtsy, &transfer::knee("knee.test", "direct", 5.0));
    let home = curtsy.stop();
    reboot(&home, 3600);
    age(&home, "*", 29);
    age(&home, "[^r]*", 60);
    age(&home, "refused.test", 2);

    let curtsy = after_a_sweep(home);
    assert_eq!(stored(&curtsy.home, "origin"), ["held.test", "knee.test", "paused.test", "recent.test"]);
    assert_eq!(curtsy.admin_get("/v1/origins/refused.test").status(), 404);

    let home = curtsy.stop();
    age(&home, "*", 2);
    let curtsy = after_a_sweep(home);
    assert_eq!(stored(&curtsy.home, "origin"), ["held.test", "paused.test"]);
}

#[test]
fn a_request_keeps_a_stored_origin_from_growing_old() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    curtsy.get(&site.url("/")).is_ok();
    curtsy.order(&site, "resume");
    refuse(&curtsy, "unused.test", 1);
    let home = curtsy.stop();
    reboot(&home, 3600);
    age(&home, "*", 20);
    let curtsy = home.serve();
    curtsy.get(&site.url("/")).is_ok();
    let home = curtsy.stop();
    age(&home, "*", 20);
    assert_eq!(stored(&after_a_sweep(home).home, "origin"), [site.origin()]);
}

#[test]
fn a_date_that_is_years_ahead_deletes_nothing_that_was_not_old_already() {
    let curtsy = Curtsy::start("");
    refuse(&curtsy, "old.test", 1);
    refuse(&curtsy, "refused.test", 1);
    import(&curtsy, &transfer::knee("knee.test", "direct", 5.0));
    let home = curtsy.stop();
    age(&home, "[ok]*.test", 40);
    reboot(&home, 20 * 365 * DAY);
    assert_eq!(stored(&after_a_sweep(home).home, "origin"), ["knee.test", "refused.test"]);
}

#[test]
fn a_removed_exit_goes_unless_it_is_disabled_or_its_budget_still_runs() {
    let exit = |name: &str, n: u8, more: &str| format!("[[exits]]\nname = '{name}'\nbind = '127.0.0.{n}'\n{more}\n");
    let others = [exit("gone", 2, ""), exit("off", 3, ""), exit("spent", 4, "budget.requests = '1/year'")].concat();
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(&(exit("listed", 1, "") + &others)));
    for name in ["listed", "gone", "off", "spent"] {
        curtsy.get_with(&site.url("/"), &[&format!("Curtsy-Exit: {name}")]).is_ok();
    }
    assert_eq!(curtsy.admin_post("/v1/exits/off/disable", "").status(), 200);
    let home = curtsy.stop();
    home.write("curtsy.toml", exit("listed", 1, ""));
    age(&home, "*", 31);
    assert_eq!(stored(&after_a_sweep(home).home, "exit"), ["listed", "off", "spent"]);
}

#[test]
fn a_server_lets_its_hosts_go_when_its_knee_is_deleted() {
    let curtsy = Curtsy::start(&transfer::config());
    import(&curtsy, &transfer::sample());
    let members = "SELECT json_array_length(body, '$.members') FROM documents WHERE kind = 'server'";
    let members = |home: &Home| database(home).query_row(members, [], |row| row.get::<_, i64>(0)).unwrap();
    let home = curtsy.stop();
    assert_eq!(members(&home), 2);
    age(&home, "*", 91);
    let home = after_a_sweep(home).stop();
    assert!(stored(&home, "origin").iter().all(|name| !name.starts_with("server:")));
    // Housekeeping deletes a server without members.
    assert_eq!(members(&home), 0);
}

#[test]
fn what_a_sample_of_each_format_holds_back_outlasts_any_age() {
    for sample in SAMPLES {
        let opened = sample.open(sample.read("curtsy.db"), |home| {
            age(&home, "*", 10_000);
            home
        });
        opened.until_logged(DELETED);
        opened.assert_commitments_bind();
        opened.assert_no_warning();
    }
}

#[test]
fn the_file_stops_growing_when_new_origins_take_the_place_of_expired_ones() {
    let (mut curtsy, mut sizes) = (Curtsy::start(""), Vec::new());
    for round in 0..3 {
        let mut export: Value = serde_json::from_str(&transfer::knee("", "direct", 5.0)).unwrap();
        let knees = export["origins"][0]["knees"].take();
        export["origins"] =
            (0..300).map(|n| json!({ "origin": format!("h{n}.r{round}.test"), "knees": knees })).collect();
        import(&curtsy, &export.to_string());
        let home = curtsy.stop();
        assert_eq!(stored(&home, "origin").len(), 300);
        sizes.push(std::fs::metadata(home.path("state/curtsy.db")).unwrap().len());
        age(&home, "*", 91);
        curtsy = after_a_sweep(home);
    }
    assert!(sizes[2] <= sizes[0] + sizes[0] / 20, "{sizes:?}");
}
