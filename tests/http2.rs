//! HTTP/2, on either side or on both.

use std::time::Instant;

use h2::Reason;

use crate::harness::http2::{Act, Client, site, site_with_streams};
use crate::harness::*;

#[test]
fn each_stream_is_paced_and_they_share_connections() {
    let (site, curtsy) = (site(&["h2"], |_, _| Act::Answer(200, "hello")), Curtsy::start("defaults.rate = '10/s'"));
    let (client, start) = (Client::new(&curtsy, &site), Instant::now());
    client.get("/").reply().is_ok();
    for stream in [(); 5].map(|()| client.get("/a?b")) {
        stream.reply().is_ok().says("hello");
    }
    let seen = site.seen();
    assert_apart(start, seen[5].at, 490);
    assert_eq!((&seen[5].line, seen[5].peer), (&format!("GET {} HTTP/2", site.url("/a?b")), seen[0].peer));
}

#[test]
fn an_http1_site_gets_a_host_one_cookie_field_and_lengths() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &["Connection: keep-alive"], "hello")), Curtsy::unpaced(""));
    let (client, large) = (Client::new(&curtsy, &site), format!("b={}", "x".repeat(40_000)));
    client.send("GET", "/", &[("cookie", "a=1"), ("x", "y"), ("cookie", &large)], Some("query")).reply().is_ok();
    client.send("POST", "/", &[], Some("")).reply().is_ok();
    let seen = site.seen();
    assert_eq!(seen[0].names(), ["Host", "Cookie", "X", "Content-Length"]);
    assert_eq!(
        [seen[0].field("host"), seen[0].field("cookie")],
        [Some(&*site.origin()), Some(&format!("a=1; {large}"))]
    );
    assert_eq!((&*seen[0].text(), seen[1].field("content-length")), ("query", Some("0")));
}

#[test]
fn an_upload_of_unknown_length_streams() {
    let curtsy = Curtsy::unpaced("");
    let sites = [Site::https(|_, _| reply(200, &[], "")), site(&["h2"], |_, _| Act::Answer(200, ""))];
    for site in sites {
        let mut stream = Client::new(&curtsy, &site).send("POST", "/", &[], None);
        stream.upload.send_data(vec![0; 3 << 20].into(), true).unwrap();
        stream.reply().is_ok();
        assert_eq!(site.seen()[0].body.len(), 3 << 20);
    }
}

#[test]
fn trailers_reach_the_client() {
    let (site, curtsy) = (site(&["h2"], |_, _| Act::AnswerWithTrailer("grpc-status", "0")), Curtsy::unpaced(""));
    let answer = Client::new(&curtsy, &site).send("POST", "/", &[("te", "trailers")], Some("call")).reply().is_ok();
    assert_eq!(answer.trailers, [("grpc-status".into(), "0".into())]);
    assert_eq!(site.seen()[0].field("te"), Some("trailers"));
}

#[test]
fn a_post_that_the_site_did_not_act_on_is_sent_again() {
    let curtsy = Curtsy::unpaced("");
    for (reason, again) in [(Reason::REFUSED_STREAM, "HTTP/2"), (Reason::HTTP_1_1_REQUIRED, "HTTP/1.1")] {
        let site =
            site(&["h2", "http/1.1"], move |_, n| if n == 0 { Act::Reset(reason) } else { Act::Answer(200, "") });
        Client::new(&curtsy, &site).send("POST", "/", &[], Some("")).reply().is_ok();
        assert!(site.seen()[1].line.ends_with(again), "{reason}");
    }
    assert_eq!(curtsy.metric("curtsy_pushbacks_total", ""), 0.0);
}

#[test]
fn a_post_that_crosses_a_goaway_is_sent_on_a_new_connection() {
    use crate::harness::frames::*;
    const STATUS_200: u8 = 0x88;
    let site = Site::listening("127.0.0.1:0", true, |site, wire| {
        let mut wire = tls::accept_as(wire, tls::server(&["h2"]));
        wire.bytes(PREFACE.len());
        wire.send(frame(SETTINGS, 0, 0, &[]));
        skip_to(HEADERS, &mut wire);
        wire.send(match site.record(Message::new("POST".into(), Vec::new(), site.address)) {
            0 => frame(GOAWAY, 0, 0, &[0; 8]),
            _ => frame(HEADERS, END_STREAM | END_HEADERS, 1, &[STATUS_200]),
        });
        wire.ends();
    });
    let curtsy = Curtsy::unpaced("");
    assert_eq!(Client::new(&curtsy, &site).send("POST", "/", &[], Some("order")).reply().is_ok().attempts(), 1);
    assert_eq!(site.seen().len(), 2);
}

#[test]
fn a_post_that_the_site_may_have_acted_on_is_not() {
    let (site, curtsy) = (site(&["h2"], |_, _| Act::Reset(Reason::INTERNAL_ERROR)), Curtsy::unpaced(""));
    Client::new(&curtsy, &site).send("POST", "/", &[], Some("order")).reply().is(502, "upstream-error");
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn an_http1_client_keeps_its_protocol_unless_the_site_has_only_http2() {
    let curtsy = Curtsy::unpaced("");
    for (protocols, spoken) in [(&["h2", "http/1.1"][..], "HTTP/1.1"), (&["h2"], "HTTP/2")] {
        let site = site(protocols, |_, _| Act::Answer(200, "hello"));
        curtsy.get(&site.url("/")).is_ok().says("hello");
        assert!(site.seen()[0].line.ends_with(spoken));
    }
}

#[test]
fn a_stream_that_is_reset_while_it_waits_is_never_sent() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "")), Curtsy::unpaced(""));
    curtsy.order(&site, "pause");
    let client = Client::new(&curtsy, &site);
    let (mut cancelled, kept) = (client.get("/cancelled"), client.get("/kept"));
    curtsy.until_queued(2);
    cancelled.upload.send_reset(Reason::CANCEL);
    curtsy.until_queued(1);
    curtsy.order(&site, "resume");
    kept.reply().is_ok();
    assert_eq!(site.targets(), ["/kept"]);
}

#[test]
fn unread_downloads_take_no_window_stream_or_concurrency_that_another_client_needs() {
    for (streams, downloads, connections) in [(100, 20, 1), (3, 7, 3)] {
        let site = site_with_streams(streams, &["h2"], |request, _| {
            Act::Download(if request.target().ends_with("/page") { 2 << 20 } else { 4 << 20 })
        });
        let curtsy = Curtsy::unpaced("defaults.timeout.idle = '1h'");
        let idler = Client::new(&curtsy, &site);
        let _unread: Vec<_> = (0..downloads).map(|_| idler.get("/file").unread()).collect();
        assert_eq!(Client::new(&curtsy, &site).get("/page").reply().is_ok().body.len(), 2 << 20);
        let peers: std::collections::HashSet<_> = site.seen().iter().map(|request| request.peer).collect();
        assert_eq!(peers.len(), connections);
    }
}
