//! What earlier releases stored must open whole. `fixtures/` has a sample of each format, which never changes.

use serde_json::Value;

use crate::harness::*;

pub const CONFIG: &str = include_str!("fixtures/curtsy.toml");

/// The three origins that every sample holds.
pub fn assert_origins_are_whole(explain: impl Fn(&str) -> Value) {
    let count = |list: &Value| list.as_array().unwrap().len();
    let measured = explain("measured");
    assert_eq!(measured["knee"], 20.42803039478627);
    assert_eq!((count(&measured["staircase"]["stages"]), count(&measured["events"])), (14, 24));

    let held = explain("held");
    assert!(held["held_for"].as_f64().unwrap() > 7200.0, "{held}");
    assert_has(&held["limits"].to_string(), "quota");

    let measuring = explain("measuring");
    assert_eq!(measuring["paused"], true);
    assert_eq!((&measuring["phase"], count(&measuring["staircase"]["stages"])), (&"climb".into(), 2));
}

#[test]
fn a_state_folder_of_format_1_opens_whole() {
    let home = Home::new(CONFIG);
    std::fs::create_dir(home.path("state")).unwrap();
    home.write("state/curtsy.db", include_bytes!("fixtures/state-1/curtsy.db"));
    let curtsy = home.serve();
    let explain = |origin: &str| curtsy.admin_get(&format!("/v1/origins/{origin}")).json();
    assert_origins_are_whole(explain);

    let (measured, exits) = (explain("measured"), curtsy.admin_get("/v1/exits").json());
    assert_eq!((&measured["budgets"][0]["used"], &measured["budgets"][1]["used"]), (&984_641.into(), &196.into()));
    assert_has(&measured["pages"].to_string(), "4 KiB");
    assert_eq!(explain("held")["last_block_page"]["excerpt"], "Just a moment");
    assert_eq!((&exits["exits"][0]["requests"], &exits["exits"][1]["health"]), (&214.into(), &"disabled".into()));
    assert!(!curtsy.log().contains("WARN"), "{}", curtsy.log());
}
