//! Mistakes get a sentence that names the cause, and the daemon carries on.

use crate::harness::*;

#[test]
fn a_head_that_trickles_is_cut_off_after_thirty_seconds() {
    let (site, curtsy, start) = (Site::healthy(), Curtsy::unpaced(""), std::time::Instant::now());
    let (mut slow, mut silent) = (curtsy.connect(), curtsy.connect());
    slow.send(format!("GET {} HTTP/1.1\r\nX: ", site.url("/")));
    for _ in 0..25 {
        slow.send("x");
        pause(1000);
    }
    curtsy.get(&site.url("/")).is_ok();
    assert_apart(start, slow.reply().is(408, "bad-request").at, 30_000);
    assert!(silent.ends());
}

#[test]
fn a_wrong_key_or_value_names_its_file_line_and_key() {
    Home::new("[defaults]\nmax_rat = '5/s'").run(&["serve"]).fails(2, "curtsy.toml:2: defaults.max_rat");
    Home::new("\n[defaults]\nrate = 5").run(&["check"]).fails(2, "curtsy.toml:3: rate");
}

#[test]
fn variables_that_kubernetes_adds_are_harmless() {
    let home = Home::new("").with("CURTSY_PORT", "tcp://192.0.2.1:4290").with("CURTSY_SERVICE_PORT_ADMIN", "4291");
    home.run(&["check"]).succeeds();
}

#[test]
fn a_port_in_use_or_an_unwritable_folder_takes_one_line() {
    let taken = Site::healthy();
    let in_use = Home::new(&format!("listen = '{}'", taken.address)).run(&["serve"]).fails(1, "is in use");
    let unwritable = Home::new("state_dir = 'curtsy.toml/state'").run(&["serve"]).fails(1, "state_dir");
    assert_eq!([in_use, unwritable].map(|run| run.stderr.lines().count()), [1, 1]);
}

#[test]
fn malformed_requests_are_told_what_is_wrong() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let (url, origin) = (site.url("/"), site.origin());
    for (request, advice) in [
        ("nonsense\r\n\r\n".to_owned(), "not a valid request"),
        ("\x16\x03\x01\x02\x00\x01".to_owned(), "http:// proxy"),
        ("GET / HTTP/1.1\r\nHost: site.test\r\n\r\n".to_owned(), "This port is a proxy"),
        (format!("GET ftp://{origin}/ HTTP/1.1\r\n\r\n"), "Only http and https"),
        ("GET http://site.test:99999/ HTTP/1.1\r\n\r\n".to_owned(), "port"),
        ("CONNECT site.test HTTP/1.1\r\n\r\n".to_owned(), "port"),
        (format!("GET {url} HTTP/1.1\r\nCurtsy-Max-Wait: soon\r\n\r\n"), "Curtsy-Max-Wait"),
        (format!("GET {url} HTTP/1.1\r\nCurtsy-Exit: <b>\r\n\r\n"), "no exit named"),
        (format!("PUT {url} HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"), "not a valid request"),
        (format!("PUT {url} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"), "body could not be read"),
    ] {
        let refusal = curtsy.connect().ask(request).is(400, "bad-request").says(advice);
        assert_eq!(refusal.field("content-type"), Some("text/plain; charset=utf-8"));
    }
    assert!(site.seen().is_empty());
    curtsy.get(&url).is_ok();
}

#[test]
fn a_malformed_request_after_a_good_one_is_told_too() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let mut client = curtsy.connect();
    client.ask(request("GET", &site.url("/"), "site.test", &[], "") + "nonsense\r\n\r\n").is_ok();
    assert_eq!(client.reply().status(), 400);
}

#[test]
fn a_site_that_is_down_or_speaks_nonsense_gets_a_502() {
    let (dead, curtsy) = (DeadPort::new(), Curtsy::unpaced("defaults.retries = 0"));
    let babbler = Site::raw(|_, mut wire| {
        // Bytes that come before the request is written count as a broken connection, so wait for it.
        wire.bytes(1);
        assert!(wire.send("220 this is no web server\r\n\r\n") && wire.ends());
    });
    for (url, kind) in [
        (format!("http://{}/", dead.address), "connection_refused"),
        (babbler.url("/"), "http_protocol_error"),
        (format!("https://{}/", babbler.address), "tls_protocol_error"),
        (Site::http(|_, _| String::new()).url("/"), "connection_terminated"),
    ] {
        assert_has(curtsy.get(&url).is(502, "upstream-error").field("proxy-status").unwrap(), kind);
    }
}

#[test]
fn a_handshake_that_never_ends_gets_a_504() {
    let site = Site::listening("127.0.0.1:0", true, |_, mut wire| assert!(wire.ends()));
    let curtsy = Curtsy::unpaced("[defaults]\nretries = 0\ntimeout.connect = '200ms'");
    curtsy.get(&site.url("/")).is(504, "upstream-error").says("timeout.connect");
}
