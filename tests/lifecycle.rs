//! Reloading and stopping.

use std::sync::{Arc, Barrier};

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_reload_applies_to_those_already_queued() {
    let (site, curtsy) = (Site::healthy(), Curtsy::start("defaults.rate = '1/hour'"));
    curtsy.get(&site.url("/")).is_ok();
    let mut waiting = curtsy.begin("GET", &site.url("/"), &[], "");
    curtsy.until_queued(1);
    curtsy.home.write("curtsy.toml", "defaults.rate = '10/s'\n[[exits]]\nname = 'new'");
    curtsy.signal(Signal::HUP);
    assert_eq!(waiting.reply().is_ok().exit(), "new");
}

#[test]
fn a_reload_keeps_holds_even_for_a_host_that_joins_a_group() {
    let (site, curtsy) = (Site::http(|_, _| reply(429, &["Retry-After: 600"], "")), Curtsy::unpaced(""));
    let get = || curtsy.get_with(&site.url("/"), &["Curtsy-Max-Wait: 60"]);
    get().is(429, "throttled");
    for config in ["defaults.concurrency = 2", "[[origins]]\nmatch = '127.0.0.1'\ngroup = 'shop'"] {
        assert_eq!(curtsy.reload(config).status(), 200);
        get().is(503, "wait-exceeded");
    }
}

#[test]
fn a_reload_is_all_or_nothing_and_names_what_needs_a_restart() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let refusal = curtsy.reload("access.users = ['ann:007']\ndefaults.margin = 7").says("curtsy.toml:2");
    assert_eq!(refusal.status(), 400);
    curtsy.signal(Signal::HUP);
    until("both are refused", || curtsy.log().matches("Not reloaded").count() == 2);
    curtsy.get(&site.url("/")).is_ok();
    assert_eq!(curtsy.reload("log.format = 'json'").json()["needs_restart"][0], "log.format");
}

#[test]
fn a_reload_that_catches_the_file_empty_changes_nothing() {
    let (site, exit) = (Site::healthy(), Exit::new("http"));
    let curtsy = Curtsy::unpaced(&exit.listed_as("paid"));
    for caught in ["", " \n", "# Our exits.\n[defaults]\n"] {
        assert_eq!(curtsy.reload(caught).says("write `exits = []`").status(), 400);
        assert_eq!(curtsy.get(&site.url("/")).is_ok().exit(), "paid");
    }
    assert_eq!(curtsy.reload("exits = []").status(), 200);
    assert_eq!(curtsy.get(&site.url("/")).is_ok().exit(), "direct");

    assert_eq!(curtsy.reload("").says("write a comment").status(), 400);
    for meant in ["# The defaults.", ""] {
        assert_eq!(curtsy.reload(meant).status(), 200);
    }
}

#[test]
fn a_reload_stops_trusting_a_root_that_it_removes_even_on_a_kept_connection() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let curtsy = Curtsy::unpaced("tls.extra_roots = ['sites.pem']");
    curtsy.get(&site.url("/")).is_ok();
    assert_eq!(curtsy.reload("tls.extra_roots = []").status(), 200);
    curtsy.get(&site.url("/")).is(502, "upstream-error").says("verify_tls");
    assert_eq!(site.seen().len(), 1);
    assert_eq!(curtsy.reload("tls.extra_roots = ['sites.pem']").status(), 200);
    curtsy.get(&site.url("/")).is_ok();
}

#[test]
fn sigterm_finishes_what_is_in_flight_and_refuses_what_is_queued() {
    let meeting = Arc::new(Barrier::new(3));
    let at_the_site = meeting.clone();
    let site = Site::https(move |_, _| {
        at_the_site.wait();
        reply(200, &[], &"x".repeat(500_000))
    });
    let curtsy = Curtsy::unpaced("drain = '1h'\ndefaults.concurrency = 2");
    let client = http2::Client::new(&curtsy, &site);
    let (mut flying, flying_stream) = (curtsy.begin("GET", &site.url("/"), &[], ""), client.get("/"));
    site.until_seen(2);
    let (mut queued, queued_stream) = (curtsy.begin("GET", &site.url("/"), &[], ""), client.get("/"));
    let _idle = curtsy.connect();
    curtsy.until_queued(2);

    curtsy.signal(Signal::TERM);
    for refusal in [queued.reply(), queued_stream.reply()] {
        assert!(refusal.is(503, "shutting-down").field("retry-after").is_some());
    }
    assert_eq!(curtsy.admin_get("/readyz").status(), 503);
    meeting.wait();
    assert_eq!([flying.reply(), flying_stream.reply()].map(|answer| answer.is_ok().body.len()), [500_000; 2]);
    curtsy.until_ended();
}

#[test]
fn what_outlasts_the_drain_is_cut_off() {
    let site = Site::raw(|site, mut wire| {
        site.record(wire.head().unwrap());
        wire.ends();
    });
    let curtsy = Curtsy::unpaced("drain = '200ms'");
    let mut client = curtsy.begin("GET", &site.url("/"), &[], "");
    site.until_seen(1);
    curtsy.stop();
    assert!(client.message().is_none());
}

#[test]
fn a_tunnel_that_a_hold_stalls_does_not_delay_the_end() {
    let site = Site::raw(|site, mut wire| while wire.head().map(|head| site.record(head)).is_some() {});
    let curtsy = Curtsy::unpaced("drain = '1h'");
    let mut tunnel = curtsy.tunnel(&site.origin(), &[]);
    tunnel.send("first\n\n");
    site.until_seen(1);
    curtsy.hold(&site, 600);
    tunnel.send("second\n\n");
    pause(200);
    curtsy.stop();
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn run_gives_its_program_the_proxy_and_trust_and_says_when_nothing_came_through() {
    let home = Home::new("access.users = ['ann:p@ss']").with("NO_PROXY", "intranet");
    home.write(".wgetrc", b"# caf\xe9\ntries = 7\n");
    let script = r#"echo "$https_proxy $HTTP_PROXY $NO_PROXY"; cat "$WGETRC" "$SSL_CERT_FILE"; exit 3"#;
    let run = home.run(&["run", "--", "sh", "-c", script]).fails(3, "no request came through");
    assert_eq!(run.stdout.matches("http://ann:p%40ss@127.0.0.1:").count(), 2);
    for part in [" intranet\n", "tries = 7", "ca_certificate = ", home.run(&["ca"]).stdout.trim()] {
        assert_has(&run.stdout, part);
    }
    assert_eq!(run.stdout.matches("BEGIN CERTIFICATE").count(), 3, "our CA, the system's root and the extra one");
}
