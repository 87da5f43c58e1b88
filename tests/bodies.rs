//! Uploads and downloads: large, slow, broken and endless.

use std::io::Read;

use crate::harness::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";
const MIB: usize = 1 << 20;

#[test]
fn a_body_that_the_site_cuts_short_reaches_the_client_cut_short() {
    let site = Site::https(|request, _| match request.target() {
        "/length" => "HTTP/1.1 200 OK\r\nContent-Length: 99\r\nConnection: close\r\n\r\nhello".into(),
        _ => format!("{CHUNKED}Content-Type: text/html\r\nConnection: close\r\n\r\n5\r\nhello\r\n"),
    });
    let curtsy = Curtsy::unpaced("");
    for path in ["/length", "/chunks"] {
        assert!(!curtsy.get(&site.url(path)).says("hello").is_whole, "{path}");
        assert!(!http2::Client::new(&curtsy, &site).get(path).reply().is_whole, "{path} in HTTP/2");
    }
}

#[test]
fn expect_is_answered_here_and_not_passed_on() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    for size in [4, 2 * MIB] {
        let mut client =
            curtsy.begin("PUT", &site.url("/"), &["Expect: 100-continue", &format!("Content-Length: {size}")], "");
        assert_eq!(client.head().unwrap().status(), 100);
        client.ask(vec![b'x'; size]).is_ok();
        let request = site.seen().pop().unwrap();
        assert_eq!((request.field("expect"), request.body.len()), (None, size));
    }
}

#[test]
fn a_reply_that_comes_before_the_end_of_an_upload_says_that_the_connection_closes() {
    let early = Site::raw(|_, mut wire| {
        wire.head();
        wire.send(reply(413, &[], ""));
        wire.ends();
    });
    let (patient, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let refused = curtsy.begin("PUT", &early.url("/"), &[&format!("Content-Length: {}", 2 * MIB)], "").reply();
    assert_eq!((refused.status(), refused.field("connection")), (413, Some("close")));
    let taken = curtsy.begin("PUT", &patient.url("/"), &[], &"x".repeat(2 * MIB)).reply();
    assert_eq!(taken.is_ok().field("connection"), None);
}

#[test]
fn a_body_is_sent_again_only_up_to_a_mebibyte() {
    let site = Site::http(|_, n| reply(if n == 1 { 200 } else { 429 }, &["Retry-After: 0.1"], ""));
    let curtsy = Curtsy::unpaced("defaults.retry_methods = ['PUT']");
    let put = |size| curtsy.begin("PUT", &site.url("/"), &[], &"x".repeat(size)).reply();
    assert_eq!(put(MIB).is_ok().attempts(), 2);
    assert_eq!(put(MIB + 1).is(429, "throttled").attempts(), 1);
    assert_eq!(site.seen().iter().map(|request| request.body.len()).collect::<Vec<_>>(), [MIB, MIB, MIB + 1]);
}

#[test]
fn large_uploads_and_downloads_take_little_memory() {
    const SIZE: usize = 256 * MIB;
    let skip = |wire: &mut Wire| std::io::copy(&mut (&mut wire.io).take(SIZE as u64), &mut std::io::sink()).unwrap();
    let fill = |wire: &mut Wire| std::iter::repeat_n(vec![0; MIB], SIZE / MIB).all(|part| wire.send(part));
    let site = Site::raw(move |_, mut wire| {
        wire.head();
        let uploaded = skip(&mut wire);
        wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {uploaded}\r\n\r\n"));
        fill(&mut wire);
    });
    let curtsy = Curtsy::unpaced("");
    let mut client = curtsy.begin("PUT", &site.url("/"), &[&format!("Content-Length: {SIZE}")], "");
    assert!(fill(&mut client));
    client.head().unwrap().is_ok();
    pause(300);
    assert_eq!(skip(&mut client), SIZE as u64);
    curtsy.assert_memory_stayed_under(100);
}

#[test]
fn trailers_pass_both_ways() {
    let site = Site::http(|_, _| format!("{CHUNKED}Trailer: Digest\r\n\r\n2\r\nhi\r\n0\r\nDigest: down\r\n\r\n"));
    let curtsy = Curtsy::unpaced("");
    let fields = ["TE: trailers", "Transfer-Encoding: chunked", "Trailer: Digest"];
    let answer = curtsy.begin("POST", &site.url("/"), &fields, "").ask("2\r\nhi\r\n0\r\nDigest: up\r\n\r\n").is_ok();
    assert_eq!((&*site.seen()[0].trailers[0].1, &*answer.trailers[0].1), ("up", "down"));
}

#[test]
fn events_arrive_as_they_happen_and_their_stream_leaves_room_for_requests() {
    let site = Site::raw(|_, mut wire| {
        wire.head();
        wire.send(format!("{CHUNKED}Content-Type: text/Event-Stream\r\n\r\n8\r\ndata: 1\n\r\n"));
        wire.ends();
    });
    let curtsy = Curtsy::unpaced("defaults.concurrency = 1");
    let mut clients = [(); 3].map(|()| curtsy.begin("GET", &site.url("/"), &[], ""));
    for client in &mut clients {
        client.head().unwrap().is_ok();
        assert_eq!([client.line(), client.line()].map(Option::unwrap), ["8", "data: 1"]);
    }
}

#[test]
fn a_client_that_hangs_up_on_a_silent_download_frees_its_turn_at_once() {
    let site = Site::raw(|_, mut wire| {
        wire.head();
        wire.send(format!("{CHUNKED}Content-Type: image/png\r\n\r\n1\r\nx\r\n"));
        wire.ends();
    });
    let curtsy = Curtsy::unpaced("[defaults]\nconcurrency = 1\nmax_wait = '3s'");
    for _ in 0..2 {
        curtsy.begin("GET", &site.url("/"), &[], "").head().unwrap().is_ok();
    }
}

#[test]
fn a_client_that_stops_reading_loses_its_turn() {
    let site = Site::listening("127.0.0.1:0", true, |site, wire| {
        let mut wire = tls::accept(wire);
        let request = wire.head().unwrap();
        site.record(request.clone());
        wire.send(format!("{CHUNKED}Connection: close\r\n\r\n"));
        while request.target() == "/endless" && wire.send(format!("10000\r\n{}\r\n", "x".repeat(0x10000))) {}
        wire.send("0\r\n\r\n");
    });
    let curtsy = Curtsy::unpaced("[defaults]\nconcurrency = 1\ntimeout.idle = '1s'");
    let _stalled = curtsy.begin("GET", &site.url("/endless"), &[], "");
    site.until_seen(1);
    let client = http2::Client::new(&curtsy, &site);
    let _also_stalled = client.get("/endless");
    site.until_seen(2);
    curtsy.get(&site.url("/")).is_ok();
}

#[test]
fn a_site_that_falls_silent_is_given_up_on() {
    let site = Site::raw(|_, mut wire| {
        if wire.head().unwrap().target() == "/body" {
            wire.send(format!("{CHUNKED}\r\n2\r\nhi\r\n"));
        }
        wire.ends();
    });
    let curtsy = Curtsy::unpaced("[defaults]\nretries = 0\ntimeout = { header = '1s', idle = '1s' }");
    let (mut head, mut body) =
        (curtsy.begin("GET", &site.url("/head"), &[], ""), curtsy.begin("GET", &site.url("/body"), &[], ""));
    head.reply().is(504, "upstream-error").says("timeout.header");
    assert!(!body.reply().says("hi").is_whole);
}

#[test]
fn an_upload_that_its_client_stalls_is_not_blamed_on_the_site() {
    let site = Site::healthy();
    let curtsy = Curtsy::unpaced("defaults.timeout = { header = '1s', idle = '1s' }");
    let mut client = curtsy.begin("PUT", &site.url("/"), &["Content-Length: 5000000"], "");
    client.ask("only this").is(408, "bad-request");
    assert_eq!(curtsy.admin_get(&format!("/v1/origins/{}", site.origin())).json()["signals"], serde_json::json!([]));
}

#[test]
fn a_page_in_countless_tiny_chunks_passes_whole() {
    const COUNT: usize = 100_000;
    let site = Site::http(|_, _| {
        format!("{CHUNKED}Content-Type: text/html\r\n\r\n{}7\r\nlisting\r\n0\r\n\r\n", "1\r\nx\r\n".repeat(COUNT))
    });
    let curtsy = Curtsy::unpaced("defaults.soft_block.sentinel = 'listing'");
    assert_eq!(curtsy.get(&site.url("/")).is_ok().body.len(), COUNT + 7);
}
