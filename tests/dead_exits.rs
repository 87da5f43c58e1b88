//! Lists in which most exits are dead, and sites that are dead behind exits that work.

use serde_json::json;

use crate::harness::*;

fn sites() -> [Site; 2] {
    [Site::healthy(), Site::https(|_, _| reply(200, &[], "hello"))]
}

fn exit_that(scheme: &'static str, mood: Mood) -> Exit {
    let exit = Exit::new(scheme);
    exit.turns(mood);
    exit
}

/// So many entries for one test exit.
fn copies(exit: &Exit, name: &str, count: usize) -> String {
    (1..=count).map(|n| exit.listed_as(&format!("{name}{n}"))).collect()
}

fn health(curtsy: &Curtsy, exit: &str) -> String {
    let rows = curtsy.admin_get("/v1/exits").json();
    let row = rows["exits"].as_array().unwrap().iter().find(|row| row["name"] == exit).unwrap();
    row["health"].as_str().unwrap().to_owned()
}

#[test]
fn no_kind_of_dead_exit_reaches_the_scraper_or_counts_against_the_site() {
    let http = [Mood::HangsUp, Mood::StaysSilent, Mood::AnswersUnmarked(503), Mood::Answers502(usize::MAX)];
    let socks = (1..=9).map(Mood::Replies).chain([Mood::GrantsFalsely]);
    let dead = http.into_iter().map(|mood| exit_that("http", mood)).chain(socks.map(|mood| exit_that("socks5h", mood)));
    let dead: String = dead.enumerate().map(|(n, exit)| exit.listed_as(&format!("dead{n}"))).collect();
    let policies = ["rate = '50/s'\nscope = 'exit'", "rate = '50/s'\nscope = 'origin'", "start_rate = '10/s'"];
    together(policies.len() * 2, |case| {
        let (policy, site, good) = (policies[case / 2], &sites()[case % 2], Exit::new("http"));
        let defaults = format!("[defaults]\n{policy}\nretries = 0\nrobots = true\n");
        let curtsy = Curtsy::start(&format!("{defaults}{dead}{}", good.listed_as("good")));
        together(4, |n| {
            let answer = curtsy.get(&site.url(&format!("/{n}"))).is_ok();
            assert_eq!((answer.exit(), answer.attempts()), ("good", 1), "{policy}");
        });
        site.until_seen(5);
        assert_eq!(site.seen().len(), 5, "the pages and robots.txt, once each");
        assert_eq!(curtsy.explain(site)["signals"], json!([]), "{policy}");
        let asked = good.server.seen();
        assert!(asked.iter().all(|request| request.target().contains(&site.origin()) || request.target() == "*"));
    });
}

#[test]
fn the_live_exits_of_a_list_are_all_found() {
    let (dead, good) = (exit_that("http", Mood::AnswersUnmarked(503)), Exit::new("http"));
    let config = format!("defaults.rate = '20/s'\n{}{}", copies(&dead, "dead", 27), copies(&good, "good", 3));
    let ([_, site], curtsy) = (sites(), Curtsy::start(&config));
    let mut used = std::collections::BTreeSet::new();
    until("each live exit is used, and each dead one is down", || {
        used.insert(curtsy.get(&site.url("/")).is_ok().exit().to_owned());
        used.len() == 3 && curtsy.metric("curtsy_exit_up", "") == 3.0
    });
    assert_eq!(curtsy.log().matches("the exit is down").count(), 10);
}

#[test]
fn a_plain_post_is_not_handed_to_an_exit_that_fails_a_check() {
    let (site, dead, good) = (Site::healthy(), exit_that("http", Mood::AnswersUnmarked(502)), Exit::new("http"));
    let curtsy = Curtsy::unpaced(&(copies(&dead, "dead", 4) + &good.listed_as("good")));
    curtsy.begin("POST", &site.url("/"), &[], "order").reply().is_ok();
    assert!(dead.server.seen().iter().all(|request| request.method() == "CONNECT"));
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn a_sites_own_error_stays_its_own_and_on_its_exit() {
    let cdns = "Proxy-Status: cdn; error=connection_timeout";
    let sites = [
        Site::http(|_, _| reply(503, &[], "busy")),
        Site::http(|_, _| reply(403, &["Proxy-Status: cdn; error=http_request_denied"], "busy")),
        Site::https(move |_, _| reply(504, &[cdns], "busy")),
    ];
    let curtsy = Curtsy::unpaced(&format!("defaults.retries = 0\n{}", copies(&Exit::new("http"), "e", 3)));
    for site in &sites {
        assert_eq!(curtsy.get(&site.url("/")).says("busy").attempts(), 1);
        assert_eq!(site.seen().len(), 1);
    }
    assert_eq!(curtsy.metric("curtsy_exit_up", ""), 3.0);
}

#[test]
fn dead_sites_do_not_count_against_a_gateway() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(&Exit::new("http").listed_as("gateway")));
    for port in [(); 12].map(|()| DeadPort::new()) {
        curtsy.get(&format!("http://{}/", port.address)).is(502, "exit-error");
        assert_eq!(health(&curtsy, "gateway"), "up");
    }
    curtsy.get_with(&site.url("/"), &["Curtsy-Max-Wait: 0"]).is_ok();
}

#[test]
fn an_exit_that_loses_a_site_is_down_and_keeps_no_other_site_waiting() {
    let ([site, other], exit) = (sites(), Exit::new("http"));
    let curtsy = Curtsy::unpaced(&exit.listed_as("gateway"));
    curtsy.get(&site.url("/")).is_ok();
    exit.turns(Mood::AnswersUnmarked(503));
    curtsy.get(&site.url("/")).is(502, "exit-error");
    assert_eq!((health(&curtsy, "gateway"), &curtsy.explain(&site)["signals"]), ("down".into(), &json!([])));
    exit.turns(Mood::Works);
    curtsy.get_with(&other.url("/"), &["Curtsy-Max-Wait: 0"]).is_ok();
}

#[test]
fn many_exits_that_die_at_once_are_not_taken_for_an_outage() {
    let (site, dying, good) = (Site::healthy(), Exit::new("socks5h"), Exit::new("socks5h"));
    let curtsy = Curtsy::unpaced(&(copies(&dying, "dying", 7) + &good.listed_as("good")));
    for n in 1..=7 {
        let field = format!("Curtsy-Exit: dying{n}");
        curtsy.get_with(&site.url("/"), &[&field]).is_ok();
    }
    dying.turns(Mood::Replies(4));
    // Kept connections would still work.
    curtsy.reload(&(copies(&dying, "dying", 7) + &good.listed_as("good")));
    assert_eq!(curtsy.get(&site.url("/")).is_ok().exit(), "good");
}

#[test]
fn a_session_leaves_an_exit_that_never_worked() {
    let (dead, good) = (exit_that("http", Mood::Answers502(usize::MAX)), Exit::new("http"));
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(&(copies(&dead, "dead", 8) + &copies(&good, "good", 2))));
    for session in 0..4 {
        let field = format!("Curtsy-Session: {session}");
        let exits = [(); 3].map(|()| curtsy.get_with(&site.url("/"), &[&field]).is_ok().exit().to_owned());
        assert!(exits.iter().all(|exit| *exit == exits[0]), "{exits:?}");
    }
}

#[test]
fn a_session_outlasts_a_stray_failure_and_not_its_exits_death() {
    let (site, exits) = (Site::healthy(), [Exit::new("http"), Exit::new("http")]);
    let curtsy = Curtsy::unpaced(&(exits[0].listed_as("0") + &exits[1].listed_as("1")));
    let exit_used = || curtsy.get_with(&site.url("/"), &["Curtsy-Session: cart"]).is_ok().exit().parse().unwrap();
    let first: usize = exit_used();
    exits[first].turns(Mood::Answers502(1));
    assert_eq!(exit_used(), first);
    exits[first].turns(Mood::Answers502(usize::MAX));
    assert_eq!([exit_used(), exit_used()], [1 - first; 2]);
}

#[test]
fn a_silent_exit_is_told_from_a_silent_site() {
    let (site, exit) = (Site::healthy(), exit_that("http", Mood::StaysSilent));
    let defaults = "[defaults]\ntimeout.connect = '500ms'\nmax_wait = '1s'\n";
    let curtsy = Curtsy::unpaced(&format!("{defaults}{}", exit.listed_as("a")));
    curtsy.get(&site.url("/")).is(502, "exit-error").says("does not answer");
    assert_eq!(curtsy.explain(&site)["signals"], json!([]));
}

#[test]
fn a_sites_refusal_is_not_taken_to_other_exits_that_give_no_tunnel() {
    let cases = [(502, 503, "Retry-After: 120"), (403, 403, "X-Amzn-ErrorType: Denied")];
    for (to_connect, status, field) in cases {
        let site = Site::http(move |_, _| reply(status, &[field], "the site's"));
        let exit = exit_that("http", Mood::RefusesTunnels(to_connect));
        let curtsy = Curtsy::unpaced(&format!("defaults.retries = 0\n{}", copies(&exit, "e", 10)));
        assert_eq!(curtsy.get(&site.url("/")).says("the site's").status(), status);
        assert_eq!(site.seen().len(), 1);
    }
}

#[test]
fn a_request_that_breaks_the_sites_answer_is_sent_three_times_at_most() {
    let site = Site::raw(|site, mut wire| {
        if let Some(request) = wire.message() {
            site.record(request);
        }
    });
    let curtsy = Curtsy::unpaced(&copies(&Exit::new("http"), "e", 30));
    assert_eq!(curtsy.get(&site.url("/")).status(), 502);
    assert_eq!(site.seen().len(), 3);
}

#[test]
fn a_dead_site_does_not_crowd_sessions_on_one_exit() {
    let (site, dead) = (Site::healthy(), DeadPort::new());
    let curtsy = Curtsy::unpaced(&copies(&Exit::new("http"), "e", 100));
    curtsy.get(&site.url("/")).is_ok();
    curtsy.get(&format!("http://{}/", dead.address)).is(502, "upstream-error");
    let exit_of = |n| curtsy.get_with(&site.url("/"), &[&format!("Curtsy-Session: {n}")]).is_ok().exit().to_owned();
    assert!(std::collections::BTreeSet::from_iter((0..30).map(exit_of)).len() > 20);
    assert_eq!(curtsy.admin_get(&format!("/v1/origins/{}", dead.address)).json()["stopped_by"], "outage");
}

#[test]
fn an_exit_that_has_worked_and_is_full_keeps_its_slow_request() {
    let site = Site::http(|request, _| {
        pause(if request.target() == "/slow" { 1500 } else { 0 });
        reply(200, &[], "")
    });
    let exit = exit_that("http", Mood::IgnoresOptions);
    let curtsy = Curtsy::unpaced(&format!("defaults.timeout.connect = '500ms'\n{}", exit.listed_as("a")));
    for path in ["/", "/slow"] {
        curtsy.get(&site.url(path)).is_ok();
    }
    assert_eq!(site.targets(), ["/", "/slow"]);
}
