//! Fetching robots.txt, and what it does to requests.

use std::time::Instant;

use crate::harness::*;

const HEEDING: &str = "defaults.robots = true";
const OBEYING: &str = "[defaults]\nrobots = true\nobey_disallow = true";

/// `file` gets the number of requests before this one.
fn site_with(file: impl Fn(usize) -> String + Send + Sync + 'static) -> Site {
    Site::http(move |request, n| if request.target() == "/robots.txt" { file(n) } else { reply(200, &[], "hello") })
}

fn rules(text: &str) -> String {
    reply(200, &["Content-Type: text/plain"], text)
}

#[test]
fn it_is_fetched_once_and_first_as_the_scraper_and_its_delay_is_kept() {
    let site = site_with(|_| rules("User-agent: *\nCrawl-delay: 600\n\nUser-agent: ShopBot\nCrawl-delay: 0.2"));
    let (curtsy, start) = (Curtsy::start(&format!("{HEEDING}\ndefaults.rate = '100/s'")), Instant::now());
    together(4, |_| curtsy.get_with(&site.url("/"), &["User-Agent: shopbot/2", "Cookie: a=1"]).is_ok());
    assert_eq!(site.targets(), ["/robots.txt", "/", "/", "/", "/"]);
    assert_eq!([site.seen()[0].field("user-agent"), site.seen()[0].field("cookie")], [Some("shopbot/2"), None]);
    assert_apart(start, site.seen()[4].at, 590);
}

#[test]
fn disallow_is_obeyed_through_a_redirect_and_only_on_request() {
    let elsewhere = site_with(|_| rules("User-agent: *\nDisallow: /cart"));
    let site = site_with(move |_| reply(301, &[&format!("Location: {}", elsewhere.url("/robots.txt"))], ""));
    let curtsy = Curtsy::unpaced(&format!("{OBEYING}\n[[origins]]\nmatch = 'site.test'\nobey_disallow = false"));
    curtsy.get(&site.url("/cart/1")).is(403, "disallowed");
    curtsy.get(&site.url("/item")).is_ok();
    curtsy.get(&site.url_as("site.test", "/cart/1")).is_ok();
}

#[test]
fn a_redirect_that_the_guard_stops_is_not_asked_for_again_with_every_request() {
    let curtsy = Curtsy::unpaced(HEEDING);
    let location = format!("Location: http://{}/v1/status", curtsy.admin);
    let site = site_with(move |_| reply(302, &[&location], ""));
    (0..8).for_each(|_| drop(curtsy.get(&site.url("/")).is_ok()));
    assert!(site.targets().iter().filter(|target| *target == "/robots.txt").count() <= 2);
}

#[test]
fn one_that_never_comes_delays_only_the_first_requests() {
    let site = site_with(|_| {
        std::thread::park();
        String::new()
    });
    let curtsy = Curtsy::unpaced(HEEDING);
    curtsy.get(&site.url("/")).is_ok();
    let wait = curtsy.get(&site.url("/")).is_ok().field("curtsy-wait").unwrap().parse::<f64>().unwrap();
    assert!(wait < 3.0, "it waited for robots.txt again");
}

#[test]
fn a_server_error_disallows_only_if_disallow_is_obeyed() {
    let site = site_with(|_| reply(500, &[], ""));
    let curtsy = Curtsy::unpaced(&format!("{OBEYING}\n[[origins]]\nmatch = 'site.test'\nobey_disallow = false"));
    curtsy.get(&site.url("/")).is(403, "disallowed").says("500");
    curtsy.get(&site.url_as("site.test", "/")).is_ok();
}

#[test]
fn a_429_for_it_is_waited_out_and_disallows_nothing() {
    let site = site_with(|n| if n == 0 { reply(429, &["Retry-After: 1"], "") } else { rules("") });
    Curtsy::unpaced(OBEYING).get(&site.url("/")).is_ok();
    assert_eq!(site.targets(), ["/robots.txt", "/robots.txt", "/"]);
    assert_apart(site.seen()[0].at, site.seen()[1].at, 1000);
}

#[test]
fn a_request_that_waits_for_a_held_one_keeps_its_own_deadline() {
    let (site, curtsy) = (site_with(|_| rules("")), Curtsy::unpaced(&format!("{OBEYING}\nmax_wait = '500ms'")));
    curtsy.hold(&site, 600);
    curtsy.get(&site.url("/")).is(503, "wait-exceeded");
    assert!(site.seen().is_empty());
}

#[test]
fn one_clients_mistake_in_fetching_it_is_not_anothers() {
    let (site, curtsy) = (site_with(|_| rules("")), Curtsy::unpaced(OBEYING));
    curtsy.get_with(&site.url("/"), &["Curtsy-Exit: misspelt"]).is(400, "bad-request");
    curtsy.get(&site.url("/")).is_ok();
}

#[test]
fn one_that_has_left_memory_is_read_from_the_database() {
    // Each takes about 9 MiB once it is parsed, so they do not all fit.
    let agents: String = (0..55_000).map(|n| format!(",{n:x}")).collect();
    let file = |n| rules(&format!("User-agent: *{agents}\nDisallow: /{n}/"));
    let sites: Vec<_> = (0..4).map(file).map(|file| site_with(move |_| file.clone())).collect();
    let curtsy = Curtsy::unpaced(OBEYING);
    for site in &sites {
        curtsy.get(&site.url("/")).is_ok();
    }
    // A reload returns once everything is saved.
    assert_eq!(curtsy.reload(OBEYING).status(), 200);
    for (n, site) in sites.iter().enumerate() {
        curtsy.get(&site.url(&format!("/{n}/"))).is(403, "disallowed");
        assert_eq!(site.targets(), ["/robots.txt", "/"]);
    }
}
