//! Controls on the wire. What they show is tested in the `signal` crate and in the simulator.

use crate::harness::*;

const SHORT_HOLDS: &str = "[defaults]\nwindow = '2s'\n";

fn number(request: &Message) -> usize {
    request.target().rsplit('/').next().unwrap().parse().unwrap()
}

fn listing(request: &Message) -> String {
    let n = number(request);
    page(&format!("<li><a href=/item>Lamp {n}</a>").repeat(300 + 37 * (n % 20)))
}

fn no_entry() -> String {
    reply(403, &["Content-Type: text/html"], "<h1>Forbidden</h1>")
}

/// Gives `odd` to its requests from the tenth up to `end`, whatever they ask for.
fn shut_until(end: usize, odd: fn() -> String) -> Site {
    Site::http(move |request, n| if (10..end).contains(&n) { odd() } else { listing(request) })
}

fn crawl(curtsy: &Curtsy, site: &Site, urls: std::ops::Range<usize>, fields: &[&str]) -> Vec<Message> {
    urls.map(|n| curtsy.get_with(&site.url(&format!("/item/{n}")), fields)).collect()
}

/// The requests for a URL that had been answered well before.
fn controls(site: &Site) -> Vec<Message> {
    site.seen().into_iter().skip(10).filter(|request| number(request) < 10).collect()
}

#[test]
fn a_control_is_the_clients_own_request_and_a_block_page_never_passes_for_good() {
    let (site, curtsy) = (shut_until(15, || page("<p>Nothing to show.")), Curtsy::unpaced(SHORT_HOLDS));
    for reply in crawl(&curtsy, &site, 0..16, &["Accept-Language: eo"]) {
        assert_eq!(reply.text().contains("Lamp"), reply.field("curtsy-outcome") == Some("ok"));
    }
    assert_eq!(controls(&site)[0].field("accept-language"), Some("eo"));
    let notes = curtsy.explain(&site)["pages"].to_string();
    assert!(notes.contains("confirmed block page"), "{notes}");
}

#[test]
fn a_bare_403_that_controls_get_too_is_a_rate_limit_even_after_a_restart() {
    let (site, curtsy) = (shut_until(15, no_entry), Curtsy::unpaced(SHORT_HOLDS));
    let statuses: Vec<u16> = crawl(&curtsy, &site, 0..16, &[]).iter().map(Message::status).collect();
    assert_eq!(statuses[12..], [200; 4], "{statuses:?}");
    assert!(curtsy.metric("curtsy_pushbacks_total", "") >= 1.0);
    let curtsy = curtsy.stop().serve();
    let notes = curtsy.explain(&site)["pages"].to_string();
    assert!(notes.contains("refusal (status 403)") && notes.contains("got it too"), "{notes}");
    assert_eq!(curtsy.metric("curtsy_learned_refusals", ""), 1.0);
}

#[test]
fn a_private_section_is_passed_on_and_slows_nothing() {
    let site = Site::http(|request, _| if number(request) < 10 { listing(request) } else { no_entry() });
    let curtsy = Curtsy::unpaced("");
    assert!(crawl(&curtsy, &site, 0..40, &[])[10..].iter().all(|reply| reply.status() == 403));
    assert!(!controls(&site).is_empty());
    assert_eq!(curtsy.metric("curtsy_pushbacks_total", ""), 0.0);
}

#[test]
fn no_control_is_sent_with_a_credential_or_against_the_users_wish() {
    let cases: [(&str, &[&str]); 4] = [
        ("", &["Authorization: Bearer k"]),
        ("", &["Client-Id: k"]),
        ("defaults.soft_block.controls = false", &[]),
        ("defaults.retries = 0", &[]),
    ];
    for (config, fields) in cases {
        let site = shut_until(usize::MAX, || reply(404, &[], "Gone"));
        crawl(&Curtsy::unpaced(config), &site, 0..12, fields);
        assert_eq!((controls(&site).len(), site.seen().len()), (0, 13), "{config} {fields:?}");
    }
}

#[test]
fn a_scraper_whose_session_ended_sees_the_redirect_and_loses_no_rate() {
    let site = Site::http(|request, n| match request.field("cookie") {
        Some("id=old") if n >= 10 => reply(302, &["Location: /login"], ""),
        _ => listing(request),
    });
    let curtsy = Curtsy::unpaced(SHORT_HOLDS);
    assert!(crawl(&curtsy, &site, 0..13, &["Cookie: id=old"])[10..].iter().all(|reply| reply.status() == 302));
    assert!(crawl(&curtsy, &site, 13..15, &["Cookie: id=new"]).iter().all(|reply| reply.status() == 200));
    let events = curtsy.explain(&site)["events"].to_string();
    assert!(events.contains("retracted"), "{events}");
}

#[test]
fn a_ban_that_outlasts_the_retries_loses_no_url() {
    let site = shut_until(14, || reply(429, &[], ""));
    let curtsy = Curtsy::unpaced(SHORT_HOLDS);
    assert_eq!(crawl(&curtsy, &site, 0..11, &[]).pop().unwrap().is_ok().attempts(), 3);
    assert_eq!(controls(&site).len(), 3);
}

#[test]
fn a_client_that_hangs_up_during_its_test_leaves_nobody_waiting() {
    let site = Site::http(|request, n| {
        if n == 12 {
            std::thread::sleep(std::time::Duration::from_secs(2));
        }
        if number(request) < 10 { listing(request) } else { reply(404, &[], "Gone") }
    });
    let curtsy = Curtsy::unpaced("");
    crawl(&curtsy, &site, 0..11, &[]);
    let tester = curtsy.begin("GET", &site.url("/item/11"), &[], "");
    site.until_seen(13);
    drop(tester);
    assert_eq!(curtsy.get(&site.url("/item/12")).status(), 404);
}
