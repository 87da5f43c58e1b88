//! Past a limit, one client is refused and the others go on.

use crate::harness::frames::*;
use crate::harness::*;

#[test]
fn a_head_may_have_64_kib_and_256_fields() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let large = |size| curtsy.get_with(&site.url("/"), &[&format!("Cookie: {}", "x".repeat(size))]);
    large(65_000).is_ok();
    large(66_000).is(431, "bad-request").says("64 KiB");
    curtsy.get_with(&site.url("/"), &["X: y"; 255]).is_ok();
    curtsy.get_with(&site.url("/"), &["X: y"; 256]).is(431, "bad-request");
}

#[test]
fn endless_headers_end_the_connection() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "")), Curtsy::unpaced(""));
    let is_cut_off =
        |mut wire: Wire, start: &[u8], more: &[u8]| wire.send(start) && !(0..20_000).all(|_| wire.send(more));
    assert!(is_cut_off(curtsy.connect(), b"GET http://site.test/ HTTP/1.1\r\nX: ", &[b'x'; 1 << 20]));
    let fields = b"\x00\x01x\x01y".repeat(3000);
    let start = frame(HEADERS, END_STREAM, 1, GET);
    assert!(is_cut_off(bare_http2(&curtsy, &site), &start, &frame(CONTINUATION, 0, 1, &fields)));
    curtsy.get(&site.url("/")).is_ok();
    curtsy.assert_memory_stayed_under(100);
}

#[test]
fn a_flood_of_http2_resets_reaches_no_site_and_leaves_nothing_queued() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "")), Curtsy::unpaced(""));
    curtsy.order(&site, "pause");
    let cancelled = |stream| {
        [frame(HEADERS, END_STREAM | END_HEADERS, stream, GET), frame(RST_STREAM, 0, stream, &[0, 0, 0, 8])].concat()
    };
    for _ in 0..20 {
        let mut wire = bare_http2(&curtsy, &site);
        let _ = (0..2000).all(|n| wire.send(cancelled(2 * n + 1)));
    }
    curtsy.get(&Site::healthy().url("/")).is_ok();
    curtsy.until_queued(0);
    assert!(site.seen().is_empty());
    curtsy.assert_memory_stayed_under(100);
}

#[test]
fn an_origins_queue_holds_ten_thousand() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "")), Curtsy::unpaced(""));
    curtsy.hold(&site, 600);
    let streams: Vec<_> = (0..250).flat_map(|n| frame(HEADERS, END_STREAM | END_HEADERS, 2 * n + 1, GET)).collect();
    let mut clients = [(); 40].map(|()| bare_http2(&curtsy, &site));
    assert!(clients.iter_mut().all(|client| client.send(&streams)));
    curtsy.until_queued(10_000);
    assert!(curtsy.get(&site.url("/")).is(503, "queue-full").field("retry-after").is_some());
    curtsy.get(&Site::healthy().url("/")).is_ok();
    drop(clients);
    curtsy.until_queued(0);
}

#[test]
fn running_out_of_descriptors_turns_new_clients_away_and_serves_the_others() {
    let (site, curtsy) = (Site::healthy(), Home::unpaced("").serve_limited("-n 100"));
    let (mut first, get) = (curtsy.connect(), request("GET", &site.url("/"), "site.test", &[], ""));
    let mut crowd: Vec<_> = (0..120).map(|_| curtsy.connect()).collect();
    curtsy.until_logged("ulimit");
    first.ask(&get).is_ok();
    crowd[30].reply().is(503, "queue-full").says("open files");
    assert_eq!(curtsy.admin_get("/readyz").status(), 200);
    drop(crowd);
    until("there is room again", || {
        let mut client = curtsy.connect();
        client.send(&get) && client.message().is_some_and(|answer| answer.status() == 200)
    });
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_descriptor_left_the_log_says_so_once_nobody_is_blamed_and_readyz_answers() {
    let (site, exit) = (Site::https(|_, _| reply(200, &[], "")), Exit::new("http"));
    let curtsy = Curtsy::unpaced(&format!("{}\n[[exits]]\nname = 'direct'", exit.listed_as("paid")));
    let mut client = curtsy.intercepted(&site.origin());
    let mut ask = |exit: &str| client.ask(request("GET", "/", &site.origin(), &[&format!("Curtsy-Exit: {exit}")], ""));
    ask("none").is(400, "bad-request");
    curtsy.limit_descriptors(0);
    // These take any that is closed later.
    let _crowd: Vec<_> = (0..20).map(|_| curtsy.connect()).collect();
    curtsy.until_logged("open files");

    for exit in ["direct", "paid"].repeat(6) {
        ask(exit).is(503, "queue-full").says("out of open files");
    }
    // More than the reserve has.
    for _ in 0..10 {
        assert_eq!(curtsy.admin_get("/readyz").status(), 200);
        ask("direct").is(503, "queue-full");
    }
    let (explanation, exits) = (curtsy.explain(&site), curtsy.admin_get("/v1/exits").json());
    assert_eq!((&explanation["signals"], &explanation["held_for"]), (&serde_json::json!([]), &0.0.into()));
    assert!(exits["exits"].as_array().unwrap().iter().all(|exit| exit["last_error"].is_null()), "{exits}");

    curtsy.limit_descriptors(100);
    for exit in ["direct", "paid"] {
        ask(exit).is_ok();
    }
    assert_eq!(curtsy.log().matches("WARN").count(), 1, "{}", curtsy.log());
}

#[test]
fn idle_connections_to_many_sites_do_not_use_up_the_descriptors() {
    let site = Site::healthy();
    let names: Vec<_> = (0..150).map(|n| format!("h{n}.test")).collect();
    let pairs: Vec<_> = names.iter().map(|name| format!("{name}=127.0.0.1")).collect();
    let curtsy = Home::unpaced(&format!("resolve = {pairs:?}\nmetrics.max_origins = 5")).serve_limited("-n 100");
    let mut client = curtsy.connect();
    for name in &names {
        client.ask(request("GET", &site.url_as(name, "/"), name, &[], "")).is_ok();
    }
    assert_eq!(curtsy.metric("curtsy_requests_total", "origin=\"other\""), 145.0);
}

#[test]
fn origins_without_a_label_are_added_up_in_the_gauges() {
    let site = Site::healthy();
    let config = "resolve = ['a.test=127.0.0.1', 'b.test=127.0.0.1', 'c.test=127.0.0.1']\nmetrics.max_origins = 1";
    let curtsy = Home::new(config).with("CURTSY_DEFAULTS__RATE", "50/s").serve();
    for name in ["a.test", "b.test", "c.test"] {
        curtsy.connect().ask(request("GET", &site.url_as(name, "/"), name, &[], "")).is_ok();
    }
    let rate = |label| curtsy.metric("curtsy_rate_per_second", label);
    assert_eq!((rate("a.test"), rate("other"), rate("")), (50.0, 100.0, 150.0));
}

#[test]
fn idle_clients_and_tunnels_are_closed() {
    let site = Site::raw(|_, mut wire| assert!(wire.ends()));
    let curtsy = Curtsy::unpaced("defaults.timeout.idle = '500ms'");
    let mut tunnel = curtsy.tunnel(&site.origin(), &[]);
    tunnel.send([0]);
    for mut wire in [curtsy.connect(), bare_http2(&curtsy, &site), tunnel] {
        assert!(wire.ends());
    }
}
