//! Waiting: the pace, the queue, holds and retries.

use std::sync::{Arc, Barrier};
use std::time::Instant;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn requests_from_many_clients_leave_evenly_spaced() {
    let (site, curtsy, start) = (Site::healthy(), Curtsy::start("defaults.rate = '20/s'"), Instant::now());
    together(10, |_| curtsy.get(&site.url("/")).is_ok());
    for (n, request) in site.seen().iter().enumerate() {
        assert_apart(start, request.at, n as u64 * 49);
    }
}

#[test]
fn a_slow_connection_does_not_bunch_requests() {
    let opens_at = Instant::now() + std::time::Duration::from_millis(1500);
    let site = Site::listening("127.0.0.1:0", true, move |site, wire| {
        until("the handshakes may go on", || Instant::now() >= opens_at);
        let mut wire = tls::accept(wire);
        while wire.message().map(|request| site.record(request)).is_some() && wire.send(reply(200, &[], "")) {}
    });
    let curtsy = Curtsy::start("defaults.rate = '4/s'");
    together(3, |_| curtsy.get(&site.url("/")).is_ok());
    assert_apart(opens_at, site.seen()[2].at, 400);
}

#[test]
fn the_queue_is_first_in_first_out_and_drops_those_who_left() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced("defaults.concurrency = 1"));
    curtsy.order(&site, "pause");
    let mut clients = Vec::new();
    for n in 0..5 {
        clients.push(curtsy.begin("POST", &site.url(&format!("/{n}")), &[], &"x".repeat(200_000)));
        curtsy.until_queued(n + 1);
    }
    clients.drain(1..3).for_each(drop);
    curtsy.until_queued(3);
    curtsy.order(&site, "resume");
    clients.iter_mut().for_each(|client| drop(client.reply().is_ok()));
    assert_eq!(site.targets(), ["/0", "/3", "/4"]);
    assert_eq!(curtsy.metric("curtsy_requests_total", "abandoned"), 2.0);
}

#[test]
fn clients_take_turns_and_a_request_that_is_asked_again_keeps_its_place() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced("defaults.concurrency = 1"));
    curtsy.order(&site, "pause");
    let ask = |agent, path, queued| {
        let client = curtsy.begin("GET", &site.url(path), &[agent], "");
        curtsy.until_queued(queued);
        client
    };
    let (bulk, curl) = ("User-Agent: bulk/1", "User-Agent: curl/8");
    let given_up = ask(bulk, "/a", 1);
    let mut clients = vec![ask(bulk, "/b", 2), ask(bulk, "/c", 3), ask(curl, "/x", 4)];
    drop(given_up);
    curtsy.until_queued(3);
    clients.push(ask(bulk, "/a", 4));
    curtsy.order(&site, "resume");
    clients.iter_mut().for_each(|client| drop(client.reply().is_ok()));
    assert_eq!(site.targets(), ["/a", "/x", "/b", "/c"]);
}

#[test]
fn a_pages_assets_do_not_wait_for_its_pace_until_the_site_refuses_one() {
    let site = Site::http(|request, _| match request.target() {
        "/refused.png" => reply(429, &["Retry-After: 0.1"], ""),
        _ => reply(200, &[], "hello"),
    });
    let curtsy = Curtsy::start("[defaults]\nstart_rate = '1/m'\nretries = 0");
    let get = |path, destination| curtsy.get_with(&site.url(path), &["Curtsy-Max-Wait: 5", destination]);
    let (page, image) = ("Sec-Fetch-Dest: document", "Sec-Fetch-Dest: image");
    get("/", page).is_ok();
    get("/1.png", image).is_ok();
    get("/next", page).is(503, "wait-exceeded");
    get("/refused.png", image).is(429, "throttled");
    get("/2.png", image).is(503, "wait-exceeded");
    assert_has(&curtsy.stop().run(&["explain", &site.origin()]).succeeds().stdout, "paced with the pages");
}

#[test]
fn a_request_whose_client_left_before_it_was_read_is_not_sent() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let mut client = curtsy.begin("GET", &site.url("/first"), &[], "");
    client.reply().is_ok();
    curtsy.signal(Signal::STOP);
    pause(50);
    client.send(request("GET", &site.url("/left"), &site.origin(), &[], ""));
    drop(client);
    curtsy.signal(Signal::CONT);
    curtsy.get(&site.url("/last")).is_ok();
    assert_eq!(site.targets(), ["/first", "/last"]);
}

#[test]
fn no_more_than_concurrency_are_in_flight() {
    let site = Site::http(|_, _| {
        pause(200);
        reply(200, &[], "")
    });
    let curtsy = Curtsy::unpaced("defaults.concurrency = 2");
    together(6, |_| curtsy.get(&site.url("/")).is_ok());
    site.seen().windows(3).for_each(|three| assert_apart(three[0].at, three[2].at, 200));
}

#[test]
fn a_retry_after_holds_every_client_and_the_refused_request_is_retried() {
    let site = Site::http(|_, n| if n == 0 { reply(429, &["Retry-After: 1"], "") } else { reply(200, &[], "") });
    let curtsy = Curtsy::start("defaults.rate = '50/s'");
    let mut refused = curtsy.begin("GET", &site.url("/refused"), &[], "");
    until("the refusal is counted", || curtsy.metric("curtsy_pushbacks_total", "") == 1.0);
    curtsy.get(&site.url("/other")).is_ok();
    let answer = refused.reply().is_ok();
    assert!(answer.attempts() == 2 && answer.field("curtsy-wait").unwrap().parse::<f64>().unwrap() > 0.5);
    assert_apart(site.seen()[0].at, site.seen()[1].at, 1000);
}

#[test]
fn a_request_whose_kept_connection_closes_is_not_sent_again_inside_a_hold() {
    for concurrency in [1, 8] {
        let meeting = Arc::new(Barrier::new(2));
        let at_the_site = meeting.clone();
        let site = Site::http(move |_, n| {
            if n != 1 {
                return reply(200, &[], "");
            }
            at_the_site.wait();
            String::new()
        });
        let curtsy = Curtsy::unpaced(&format!("defaults.concurrency = {concurrency}"));
        curtsy.get(&site.url("/")).is_ok();
        let mut client = curtsy.begin("GET", &site.url("/"), &[], "");
        site.until_seen(2);
        let told = Instant::now();
        curtsy.hold(&site, 1);
        meeting.wait();
        client.reply().is_ok();
        assert_apart(told, site.seen()[2].at, 1000);
    }
}

#[test]
fn what_is_unsafe_to_repeat_gets_the_sites_own_refusal() {
    let (site, curtsy) = (Site::http(|_, _| reply(429, &["Retry-After: 0.1"], "slow down")), Curtsy::unpaced(""));
    curtsy.begin("POST", &site.url("/"), &[], "order").reply().is(429, "throttled").says("slow down");
    curtsy.get_with(&site.url("/signed"), &["Authorization: OAuth oauth_nonce=\"1\""]).is(429, "throttled");
    assert_eq!(site.seen().len(), 2);
}

#[test]
fn retries_run_out() {
    let site = Site::http(|_, _| reply(429, &["Retry-After: 0.1"], "slow down"));
    let answer = Curtsy::unpaced("defaults.retries = 1").get(&site.url("/")).is(429, "throttled").says("slow down");
    assert_eq!((answer.attempts(), site.seen().len()), (2, 2));
}

#[test]
fn a_request_waits_out_max_wait_unless_it_asks_to_be_told_at_once() {
    let site = Site::http(|_, _| reply(429, &["Retry-After: 600"], "slow down"));
    let curtsy = Curtsy::unpaced("[[origins]]\nmatch = 'site.test'\nmax_wait = '1s'");
    for url in [site.url("/"), site.url_as("site.test", "/")] {
        curtsy.get_with(&url, &["Curtsy-Max-Wait: 5m"]).is(429, "throttled").says("slow down");
    }
    let refusal = curtsy.get_with(&site.url("/"), &["Curtsy-Max-Wait: 5m"]).is(503, "wait-exceeded");
    assert!(refusal.field("retry-after").unwrap().parse::<u32>().unwrap() > 500);
    assert_has(refusal.field("proxy-status").unwrap(), "curtsy; error=");

    let start = Instant::now();
    assert_apart(start, curtsy.get(&site.url_as("site.test", "/")).is(503, "wait-exceeded").at, 1000);
    assert_eq!(site.seen().len(), 2);
}

#[test]
fn a_held_origin_delays_no_other() {
    let (held, free, curtsy) = (Site::healthy(), Site::healthy(), Curtsy::unpaced(""));
    curtsy.hold(&held, 600);
    let _waiting = curtsy.begin("GET", &held.url("/"), &[], "");
    curtsy.until_queued(1);
    curtsy.get(&free.url("/")).is_ok();
    assert!(held.seen().is_empty());
}

#[test]
fn clients_that_keep_timing_out_earn_a_hint() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    curtsy.hold(&site, 600);
    for _ in 0..3 {
        let client = curtsy.begin("GET", &site.url("/"), &[], "");
        curtsy.until_queued(1);
        pause(300);
        drop(client);
        curtsy.until_queued(0);
    }
    curtsy.until_logged("their timeout is too short");
}

#[test]
fn a_path_rule_slows_its_paths_alone() {
    let site = Site::healthy();
    let curtsy = Curtsy::unpaced("[[origins]]\nmatch = '127.0.0.1'\npaths = [{ match = '/search*', rate = '1/hour' }]");
    curtsy.get(&site.url("/search?q=1")).is_ok();
    let _waiting = curtsy.begin("GET", &site.url("/search?q=2"), &[], "");
    curtsy.until_queued(1);
    curtsy.get(&site.url("/item")).is_ok();
    assert_eq!(site.targets(), ["/search?q=1", "/item"]);
}

#[test]
fn the_hosts_of_a_group_share_one_pace() {
    let site = Site::healthy();
    let curtsy = Curtsy::unpaced("[[origins]]\nmatch = '*.site.test'\ngroup = 'shop'\nrate = '1/hour'");
    curtsy.get(&site.url_as("a.site.test", "/")).is_ok();
    curtsy.get_with(&site.url_as("b.site.test", "/"), &["Curtsy-Max-Wait: 60"]).is(503, "wait-exceeded").says("shop");
    curtsy.get(&site.url_as("site.test", "/")).is_ok();
}
