//! What a waiting client is sent, byte for byte. Real clients are in `interop`.

use std::io::Read;
use std::time::{Duration, Instant};

use crate::harness::*;

const UNDICI: &str = "host: a\r\nconnection: keep-alive\r\nuser-agent: Mozilla/5.0\r\n\r\n";

/// Asks for a wait of 3 s, and then answers.
fn held_once(_: &Message, n: usize) -> String {
    if n == 0 { reply(429, &["Retry-After: 3"], "") } else { reply(200, &[], "hello") }
}

#[track_caller]
fn assert_kept_alive(client: &mut Wire) {
    let interim = client.head().unwrap();
    assert_eq!(interim.line.trim_end_matches('.'), "HTTP/1.1 100 Continue");
    assert!(interim.line.ends_with('.') && interim.names().is_empty(), "{}", interim.line);
    assert_eq!(client.message().unwrap().status(), 200);
}

#[test]
fn a_hold_brings_one_slow_100_after_two_seconds_and_leaves_the_connection_clean() {
    let (sites, curtsy) = ([Site::http(held_once), Site::https(held_once)], Curtsy::unpaced(""));
    together(sites.len(), |n| {
        let (site, start) = (&sites[n], Instant::now());
        let mut client = curtsy.begin("GET", &site.url("/"), &[], "");
        std::io::BufRead::fill_buf(&mut client.io).unwrap();
        assert_apart(start, Instant::now(), 1990);
        assert_kept_alive(&mut client);
        client.send(request("GET", &site.url("/"), &site.origin(), &[], ""));
        assert_eq!(client.head().unwrap().line, "HTTP/1.1 200 Scripted");
    });
}

#[test]
fn the_pace_robots_txt_a_delayed_retry_and_a_control_keep_a_client_alive() {
    let paced = Site::healthy();
    let with_robots = Site::healthy();
    let delayed = Site::http(|_, n| if n == 0 { reply(502, &["Retry-After: 3"], "") } else { reply(200, &[], "") });
    let tested = Site::http(|request, _| {
        if request.target() == "/item/11" {
            pause(2100);
        }
        let n: usize = request.target()["/item/".len()..].parse().unwrap();
        if n < 10 {
            page(&format!("<li><a href=/item>Lamp {n}</a>").repeat(300 + 37 * n))
        } else {
            reply(404, &[], "Gone")
        }
    });
    let curtsy = Curtsy::unpaced(&format!(
        "defaults.robots = false\n[[origins]]\nmatch = '{}'\nrate = '1/3s'\n\
         [[origins]]\nmatch = '{}'\nrobots = true\nobey_disallow = true",
        paced.origin(),
        with_robots.origin()
    ));
    for n in 0..10 {
        curtsy.get(&tested.url(&format!("/item/{n}"))).is_ok();
    }
    assert_eq!(curtsy.get(&tested.url("/item/10")).status(), 404);
    curtsy.get(&paced.url("/")).is_ok();
    curtsy.hold(&with_robots, 3);
    let mut clients = [&paced, &with_robots, &delayed].map(|site| curtsy.begin("GET", &site.url("/"), &[], ""));
    // The site takes 2 s over the second odd reply, and then a control is due.
    assert_eq!(curtsy.begin("GET", &tested.url("/item/11"), &[], "").head().unwrap().status(), 100);
    clients.iter_mut().for_each(assert_kept_alive);
}

#[test]
fn undici_gets_102s_and_what_may_not_be_undici_gets_nothing() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    curtsy.hold(&site, 3);
    let (mut plain, mut tunnelled, mut other) =
        (curtsy.connect(), curtsy.connect(), curtsy.tunnel(&site.origin(), &[]));
    tunnelled.send(format!("CONNECT {} HTTP/1.1\r\n{UNDICI}", site.origin()));
    assert_eq!(tunnelled.head().unwrap().status(), 200);
    // Its second line comes in a later read.
    plain.send(format!("GET {} HTTP/1.1\r\n{UNDICI}", site.url(&"/long".repeat(4000))));
    for client in [&mut tunnelled, &mut other] {
        client.send(format!("GET / HTTP/1.1\r\n{UNDICI}"));
    }
    for mut client in [plain, tunnelled] {
        let statuses = std::iter::repeat_with(|| client.message().unwrap().status());
        let interim: Vec<_> = statuses.take_while(|&status| status != 200).collect();
        assert!(interim.len() >= 2 && interim.iter().all(|&status| status == 102), "{interim:?}");
    }
    assert_eq!(other.head().unwrap().status(), 200);
}

#[test]
fn a_request_that_could_be_disturbed_or_has_planned_its_wait_gets_only_its_reply() {
    let (site, off) = (Site::healthy(), Site::healthy());
    let curtsy = Curtsy::unpaced(&format!("[[origins]]\nmatch = '{}'\ninterim_responses = false", off.origin()));
    curtsy.hold(&site, 4);
    curtsy.hold(&off, 4);
    let url = site.url("/");
    let mut old = curtsy.connect();
    old.send(format!("GET {url} HTTP/1.0\r\n\r\n"));
    let mut expecting = curtsy.begin("PUT", &url, &["Expect: 100-continue", "Content-Length: 1"], "");
    assert_eq!(expecting.head().unwrap().line, "HTTP/1.1 100 Continue");
    expecting.send("x");
    let mut uploading = curtsy.begin("PUT", &url, &["Content-Length: 1"], "");
    let planned = curtsy.begin("GET", &url, &["Curtsy-Max-Wait: 30"], "");
    let upgrading = curtsy.begin("GET", &url, &["Connection: Upgrade", "Upgrade: websocket"], "");
    let unwanted = curtsy.begin("GET", &off.url("/"), &[], "");
    pause(3000);
    uploading.send("x");
    for (n, mut client) in [old, expecting, uploading, planned, upgrading, unwanted].into_iter().enumerate() {
        assert_eq!(client.head().unwrap().status(), 200, "client {n}");
    }
}

#[test]
fn a_timeout_still_runs_in_a_pause_a_long_hold_a_spent_budget_an_outage_and_at_the_site() {
    let [paused, held, spent] = [(); 3].map(|()| Site::healthy());
    let down = Site::http(|_, _| reply(503, &[], ""));
    let slow = Site::http(|_, _| {
        pause(10_000);
        String::new()
    });
    let curtsy = Curtsy::unpaced(&format!(
        "[[origins]]\nmatch = '{}'\nbudget.requests = '1/year'\n[[origins]]\nmatch = '{}'\nretries = 0",
        spent.origin(),
        down.origin()
    ));
    curtsy.order(&paused, "pause");
    curtsy.hold(&held, 700);
    curtsy.get(&spent.url("/")).is_ok();
    until("the site has failed after a hold", || {
        assert_eq!(curtsy.get(&down.url("/")).status(), 503);
        curtsy.metric("curtsy_pushbacks_total", "") >= 3.0
    });
    // All but the first of those to the site that is down wait for more than one hold.
    let sites = [&paused, &held, &spent, &slow, &down, &down, &down];
    together(sites.len(), |n| {
        let mut client = curtsy.begin("GET", &sites[n].url("/"), &[], "");
        client.socket.set_read_timeout(Some(Duration::from_millis(3200))).unwrap();
        let mut start = [0; 12];
        let _ = client.io.read(&mut start);
        assert!(start == [0; 12] || n >= 4 && start == *b"HTTP/1.1 503", "client {n} got {start:?}");
    });
}

#[test]
fn http2_gets_pings_between_its_frames_and_may_answer_them() {
    let (site, curtsy) = (Site::https(held_once), Curtsy::unpaced(""));
    let config = tls::client(&curtsy.home.path("state/ca.pem"), &["h2"]);
    let mut client = tls::connect(curtsy.tunnel(&site.origin(), &[]), "127.0.0.1", config);
    let (data, headers, settings, ping, ends_stream) = (0, 1, 4, 6, 1);
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    client.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    client.send(frame(settings, 0, 0, &[]));
    // GET, https, / and the authority `a`, in HPACK.
    client.send(frame(headers, 5, 1, b"\x82\x87\x84\x01\x01a"));
    let (mut pings, mut heads, mut body) = (0, 0, Vec::new());
    loop {
        let head = client.bytes(9).unwrap();
        let payload = client.bytes(usize::from(u16::from_be_bytes([head[1], head[2]]))).unwrap();
        if head[3] == ping {
            pings += 1;
            client.send(frame(ping, 1, 0, &payload));
        } else if head[3] == headers {
            heads += 1;
        } else if head[3] == data {
            body.extend(payload);
            if head[4] & ends_stream != 0 {
                break;
            }
        }
    }
    assert!(pings >= 1);
    assert_eq!((heads, &body[..]), (1, &b"hello"[..]));
}
