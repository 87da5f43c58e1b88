//! What reaches a site, and what comes back, in HTTP/1.1.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn fields_keep_their_order_and_case_into_a_retry() {
    let site = Site::https(|_, n| match n {
        0 => reply(429, &["Retry-After: 0.1"], ""),
        _ => reply(200, &["z-LAST: 1", "Curtsy-Outcome: forged", "Keep-Alive: timeout=5", "A-first: 2"], "hello"),
    });
    let curtsy = Curtsy::unpaced("");
    let fields = ["zEBRA: 1", "Connection: x-hop", "X-Hop: 1", "Curtsy-Max-Wait: 60", "accept: */*", "X-API-key: k"];
    let answer = curtsy.get_with(&site.url("/"), &fields).is_ok().says("hello");
    assert_eq!((answer.attempts(), answer.exit()), (2, "direct"));
    assert_eq!(answer.names()[..3], ["z-LAST", "A-first", "Content-Length"]);
    assert_eq!(answer.line, "HTTP/1.1 200 Scripted");
    for request in site.seen() {
        assert_eq!(request.names(), ["Host", "zEBRA", "accept", "X-API-key"]);
    }
}

#[test]
fn path_and_query_pass_byte_for_byte() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let paths = ["//a/../b/./%2e%2F?", "/a;b=c?q=%zz&&q=+", "/{a}|^[b]?x={y:`1`}\\", "/caf\u{e9}?q=\u{e9}", "/?a=//b"];
    for path in paths {
        curtsy.get(&site.url(path)).is_ok();
    }
    assert_eq!(site.targets(), paths);
}

#[test]
fn a_url_without_a_path_asks_for_the_root() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    for rest in ["", "?next=http://b//c"] {
        curtsy.connect().ask(request("GET", &site.url(rest), &site.origin(), &[], "")).is_ok();
    }
    assert_eq!(site.targets(), ["/", "/?next=http://b//c"]);
}

#[test]
fn connections_to_a_site_are_kept_across_clients() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "hello")), Curtsy::unpaced(""));
    for _ in 0..3 {
        curtsy.get_with(&site.url("/"), &["Connection: close"]).is_ok();
    }
    assert!(site.seen().windows(2).all(|pair| pair[0].peer == pair[1].peer));
}

#[test]
fn characters_that_no_url_may_have_are_escaped_and_not_refused() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let mut client = curtsy.connect();
    for path in ["/a`b?q={\"x\":\"<1>\"}", "/\"kept\"?`kept`"] {
        client.ask(request("POST", &site.url(path), "site.test", &["If-Match: \"<a>\""], "\"<body>\"")).is_ok();
    }
    assert_eq!(site.targets(), ["/a%60b?q={%22x%22:%22%3C1%3E%22}", "/\"kept\"?`kept`"]);
    assert_eq!((site.seen()[0].field("if-match"), &*site.seen()[0].text()), (Some("\"<a>\""), "\"<body>\""));
}

#[test]
fn the_url_beats_the_host_field_and_connection_cannot_name_either_away() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let fields = ["Connection: host, content-length"];
    curtsy.connect().ask(request("GET", &site.url("/"), "a.site.test", &fields, "body")).is_ok();
    assert_eq!((site.seen()[0].field("host"), &*site.seen()[0].text()), (Some(&*site.origin()), "body"));
}

#[test]
fn a_get_keeps_a_body_of_unknown_length() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let head = request("GET", &site.url("/"), "site.test", &["Transfer-Encoding: chunked"], "");
    curtsy.connect().ask(head + "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n").is_ok();
    assert_eq!(site.seen()[0].text(), "abc");
}

#[test]
fn replies_without_a_body_leave_both_connections_usable() {
    let site = Site::http(|request, _| match request.target() {
        "/last" => reply(200, &[], "hello"),
        "/204" => "HTTP/1.1 204 No Content\r\n\r\n".into(),
        status => format!("HTTP/1.1 {} X\r\nContent-Type: text/html\r\nContent-Length: 77\r\n\r\n", &status[1..]),
    });
    let curtsy = Curtsy::unpaced("defaults.soft_block.sentinel = 'listing'");
    let mut client = curtsy.connect();
    let mut ask = |method, path| client.ask(request(method, &site.url(path), "site.test", &[], ""));
    assert_eq!(ask("HEAD", "/200").is_ok().field("content-length"), Some("77"));
    ask("GET", "/204").is(204, "ok");
    ask("GET", "/304").is(304, "ok");
    ask("GET", "/last").is_ok().says("hello");
    assert_eq!(site.seen()[0].peer, site.seen()[3].peer);
}

#[test]
fn sloppy_replies_get_through() {
    let many: String = (0..300).map(|n| format!("Set-Cookie: c{n}={}\r\n", "v".repeat(200))).collect();
    let replies = [
        "HTTP/1.1 200 OK\r\nSpaced : 1\r\nFolded: a\r\n b\r\nno colon\r\nContent-Length: 5\r\n\r\nhello".to_owned(),
        "HTTP/1.1 200\nContent-Length: 5\nContent-Length: 5\n\nhello".to_owned(),
        "HTTP/1.1 200 OK\r\nName: caf\u{e9}\r\nContent-Length: 5\r\n\r\nhello and more than it said".to_owned(),
        "HTTP/1.0 200 OK\r\nConnection: close\r\n\r\nhello".to_owned(),
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\nConnection: close\r\n\r\nhello".to_owned(),
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n5 \r\nhello\r\n0\r\n\r\n".to_owned(),
        format!(
            "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n{}",
            reply(200, &[], "hello")
        ),
        format!("HTTP/1.1 200 OK\r\n{many}Content-Length: 5\r\n\r\nhello"),
    ];
    let count = replies.len();
    let site = Site::https(move |request, _| replies[request.target()[1..].parse::<usize>().unwrap()].clone());
    let curtsy = Curtsy::unpaced("");
    for n in 0..count {
        assert_eq!(curtsy.get(&site.url(&format!("/{n}"))).is_ok().text(), "hello", "reply {n}");
    }
}

#[test]
fn an_http_1_0_client_gets_no_chunks() {
    let site = Site::http(|_, _| "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n".into());
    let answer = Curtsy::unpaced("").connect().ask(format!("GET {} HTTP/1.0\r\n\r\n", site.url("/"))).is_ok();
    assert_eq!((answer.field("transfer-encoding"), &*answer.text()), (None, "hello"));
    assert_eq!(site.seen()[0].field("host"), Some(&*site.origin()));
}

#[test]
fn pipelined_requests_and_those_after_a_lull_are_answered_in_order() {
    let (site, curtsy) = (Site::http(|request, _| reply(200, &[], request.target())), Curtsy::unpaced(""));
    let [a, b, c] = ["/a", "/b", "/c"].map(|path| request("POST", &site.url(path), "site.test", &[], "body"));
    let mut client = curtsy.connect();
    client.ask(format!("{a}{b}\r\n{}", &c[..20])).says("/a");
    client.reply().says("/b");
    pause(300);
    client.ask(&c[20..]).says("/c");
    pause(300);
    client.ask(a).says("/a");
}

#[test]
fn a_kept_connection_that_closes_under_a_request_costs_no_attempt() {
    let site = Site::http(|_, n| if n % 2 == 1 { String::new() } else { reply(200, &[], "hello") });
    let curtsy = Curtsy::unpaced("");
    curtsy.get(&site.url("/")).is_ok();
    assert_eq!(curtsy.get(&site.url("/")).is_ok().attempts(), 1);
    assert_eq!(curtsy.metric("curtsy_pushbacks_total", ""), 0.0);

    curtsy.begin("POST", &site.url("/"), &[], "order").reply().is(502, "upstream-error");
    assert_eq!(site.seen().len(), 4, "the site may have acted on the POST");
}

#[test]
fn a_connection_that_logged_in_with_ntlm_is_kept_for_its_client_alone() {
    let site = Site::healthy();
    let curtsy = Curtsy::unpaced(&direct_exits("a b c", "identity = 'here'"));
    let mut client = curtsy.connect();
    let mut ask = |fields| client.ask(request("GET", &site.url("/own"), "site.test", fields, "")).is_ok();
    ask(&["Authorization: NTLM TlRMTVNTUAAB"]);
    for _ in 0..3 {
        curtsy.get(&site.url("/other")).is_ok();
        ask(&[]);
    }
    let seen = site.seen();
    assert!(seen.iter().all(|request| (request.peer == seen[0].peer) == (request.target() == "/own")));
}

#[test]
fn spellings_of_a_host_share_one_origin() {
    let site = Site::healthy();
    let curtsy = Curtsy::unpaced("resolve = ['b\u{fc}cher.test=127.0.0.1']");
    for host in ["xn--bcher-kva.test", "XN--BCHER-KVA.test."] {
        curtsy.get(&site.url_as(host, "/")).is_ok();
    }
    assert_eq!(curtsy.metric("curtsy_requests_total", &format!("\"xn--bcher-kva.test:{}\"", site.address.port())), 2.0);
}

#[test]
fn ipv6_sites_are_reached_and_certified() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    }
    let curtsy = Curtsy::unpaced("");
    for is_secure in [false, true] {
        let site = Site::answering("[::1]:0", is_secure, |request, _| reply(200, &[], request.field("host").unwrap()));
        curtsy.get(&site.url("/")).is_ok().says(&site.origin());
    }
}

#[test]
fn a_busy_proxy_writes_each_reply_before_it_closes_or_opens_a_tunnel() {
    let (site, curtsy) = (Site::http(|_, _| reply(200, &[], "hello")), Curtsy::unpaced(""));
    let (url, upgrade) = (site.url("/"), "Connection: Upgrade, close\r\nUpgrade: h2c");
    let requests = [
        (200, format!("GET {url} HTTP/1.1\r\nConnection: close\r\n\r\n")),
        (200, format!("POST {url} HTTP/1.1\r\n{upgrade}\r\nContent-Length: 2\r\n\r\nhi")),
        // Refused before its body has come.
        (400, format!("POST {url} HTTP/1.1\r\n{upgrade}\r\nCurtsy-Max-Wait: soon\r\nContent-Length: 2\r\n\r\n")),
        (200, format!("CONNECT {} HTTP/1.1\r\n\r\n", site.origin())),
        (200, format!("CONNECT {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", site.origin())),
    ];
    let mut clients: Vec<_> = requests.iter().cycle().take(150).map(|request| (request, curtsy.connect())).collect();
    // They are all ready at once when it goes on.
    curtsy.signal(Signal::STOP);
    for ((_, request), client) in &mut clients {
        client.send(request);
    }
    curtsy.signal(Signal::CONT);
    for ((status, request), mut client) in clients {
        assert_eq!(client.head().map(|head| head.status()), Some(*status), "{request}");
    }
}
