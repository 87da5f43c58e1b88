//! What one process did binds the next.

use super::*;
use crate::samples::FORMAT_1;

#[test]
fn the_pace_holds_across_a_clean_restart() {
    assert_pace_holds(Curtsy::stop);
}

#[test]
fn the_pace_holds_across_a_crash() {
    assert_pace_holds(Curtsy::kill);
}

#[test]
fn robots_txt_is_fetched_once_across_restarts_and_still_applies() {
    let rules = "User-agent: *\nDisallow: /private\nCrawl-delay: 0.1\n";
    let site =
        Site::http(move |request, _| reply(200, &[], if request.target() == "/robots.txt" { rules } else { "" }));
    let mut curtsy = Curtsy::start("[defaults]\nrate = '50/s'\nrobots = true\nobey_disallow = true");
    for _ in 0..3 {
        curtsy.get(&site.url("/")).is_ok();
        assert_eq!(curtsy.get(&site.url("/private")).field("curtsy-outcome"), Some("disallowed"));
        assert_eq!(curtsy.explain(&site)["rate"], 10.0);
        curtsy = curtsy.stop().serve();
    }
    assert_eq!(site.targets(), ["/robots.txt", "/", "/", "/"]);
}

#[test]
fn a_budget_goes_by_todays_calendar_although_the_clock_was_once_ahead() {
    let (site, mut home) = (Site::healthy(), Home::unpaced("budget.requests = '1/year'"));
    std::fs::create_dir(home.path("state")).unwrap();
    // It was last used in March 2200.
    home.write("state/curtsy.db", FORMAT_1.read("clock.db"));
    for _ in 0..2 {
        let curtsy = home.serve();
        curtsy.get_with(&site.url("/"), &[IMPATIENT]);
        let wait = curtsy.get_with(&site.url("/"), &[IMPATIENT]).is(503, "budget-exhausted").retry_after();
        let error = jiff::Timestamp::now().as_second() + wait - next_new_year();
        assert!(error.abs() < 60, "it is renewed {error} s after New Year");
        home = curtsy.stop();
    }
    assert_eq!(site.seen().len(), 1);
}

fn assert_pace_holds(end: fn(Curtsy) -> Home) {
    let (site, curtsy) = (Site::healthy(), Curtsy::start("defaults.rate = '1/10s'"));
    let first = curtsy.get(&site.url("/")).is_ok();
    let answer = end(curtsy).serve().get_with(&site.url("/"), &["Curtsy-Max-Wait: 0"]);
    if let [earlier, later] = &site.seen()[..] {
        // Only a restart that outlasted the interval excuses a second request.
        assert_apart(earlier.at, later.at, 9500);
    } else {
        let passed = (answer.at - first.at).as_secs() as i64;
        let wait = answer.is(503, "wait-exceeded").retry_after();
        assert!((9 - passed..=11).contains(&wait), "a wait of {wait} s after {passed} s");
    }
}
