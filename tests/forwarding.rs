//! What reaches a site, and what comes back, in HTTP/1.1.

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
