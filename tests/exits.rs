//! Going out through other proxies and other addresses.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::*;

/// Only the test exits can resolve it.
const HIDDEN: &str = "hidden.site.test";

fn secure_site() -> Site {
    Site::https(|_, _| reply(200, &[], "hello"))
}

fn dead_exit(name: &str, port: &DeadPort) -> String {
    format!("[[exits]]\nname = '{name}'\nurl = 'http://account-77:s3cr3t@{}'\n", port.address)
}

fn row(curtsy: &Curtsy, exit: &str) -> Value {
    let rows = curtsy.admin_get("/v1/exits").json();
    rows["exits"].as_array().unwrap().iter().find(|row| row["name"] == exit).unwrap().clone()
}

#[test]
fn every_kind_carries_plain_and_intercepted_requests() {
    let kinds = ["http", "https", "socks5", "socks5h"].map(|kind| (kind, Exit::new(kind)));
    let curtsy = Curtsy::unpaced(&kinds.iter().map(|(kind, exit)| exit.listed_as(kind)).collect::<String>());
    let (plain, secure) = (Site::healthy(), secure_site());
    for (kind, exit) in &kinds {
        let (host, told) = if *kind == "socks5" { ("site.test", "127.0.0.1") } else { (HIDDEN, HIDDEN) };
        for site in [&plain, &secure] {
            let answer = curtsy.get_with(&site.url_as(host, "/a?b"), &[&format!("Curtsy-Exit: {kind}")]);
            assert_eq!(answer.is_ok().says("hello").exit(), *kind);
        }
        let tunnel = |site: &Site| format!("{told}:{}", site.address.port());
        let first = if kind.starts_with("http") { plain.url_as(told, "/a?b") } else { tunnel(&plain) };
        assert_eq!(exit.server.targets(), [first, tunnel(&secure)]);
    }
    assert!([plain.seen(), secure.seen()].concat().iter().all(|request| request.names() == ["Host"]));
}

#[test]
#[cfg(target_os = "linux")]
fn bind_sets_the_address_that_the_site_sees() {
    let (site, curtsy) =
        (Site::healthy(), Curtsy::unpaced("[[exits]]\nname = 'e{n}'\nbind = '127.0.0.1{n}'\ncount = 2"));
    for exit in ["e1", "e2", "e1"] {
        curtsy.get_with(&site.url("/"), &[&format!("Curtsy-Exit: {exit}")]).is_ok();
    }
    let sources: Vec<_> = site.seen().iter().map(|request| request.peer.ip().to_string()).collect();
    assert_eq!(sources, ["127.0.0.11", "127.0.0.12", "127.0.0.11"]);
}

#[test]
fn no_exit_resumes_anothers_tls_session() {
    let server = tls::server(&[]);
    let site = Site::listening("127.0.0.1:0", true, move |_, mut wire| {
        let mut connection = rustls::ServerConnection::new(server.clone()).unwrap();
        connection.complete_io(&mut wire.socket).unwrap();
        let kind = format!("{:?}", connection.handshake_kind().unwrap());
        let mut wire = wire.wrapped(|io| rustls::StreamOwned::new(connection, io));
        wire.message();
        wire.send(reply(200, &["Connection: close"], &kind));
    });
    let curtsy = Curtsy::unpaced(&direct_exits("a b", ""));
    let handshake = |exit| curtsy.get_with(&site.url("/"), &[&format!("Curtsy-Exit: {exit}")]).is_ok().text();
    assert_eq!(["a", "b", "a"].map(handshake), ["Full", "Full", "Resumed"]);
}

#[test]
fn each_identity_has_one_allowance_and_an_origin_keeps_to_its_own_exits() {
    let exits = direct_exits("twin1 twin2", "identity = 'office'") + &direct_exits("lone", "");
    let origins = "[[origins]]\nmatch = 'site.test'\nexits = ['lone']";
    let (site, curtsy) = (Site::healthy(), Curtsy::start(&format!("defaults.rate = '1/hour'\n{exits}{origins}")));
    let get = |url: &str, exit| curtsy.get_with(url, &["Curtsy-Max-Wait: 60", &format!("Curtsy-Exit: {exit}")]);
    get(&site.url("/"), "twin1").is_ok();
    get(&site.url("/"), "twin2").is(503, "wait-exceeded");
    get(&site.url_as("site.test", "/"), "twin1").is(400, "bad-request");
    assert_eq!(curtsy.get(&site.url_as("site.test", "/")).is_ok().exit(), "lone");
}

#[test]
fn a_session_keeps_its_exit_until_that_is_out_of_use() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(&direct_exits("a b c d e f g h", "")));
    let exit_for = |field: &str| curtsy.get_with(&site.url("/"), &[field]).is_ok().exit().to_owned();
    let by_name = format!("Proxy-Authorization: {}", basic("me-session-cart:"));
    let first = exit_for("Curtsy-Session: cart");
    let others: BTreeSet<_> = (0..12).map(|n| exit_for(&format!("Curtsy-Session: {n}"))).collect();
    assert!(others.len() > 2 && exit_for(&by_name) == first);

    curtsy.admin_post(&format!("/v1/exits/{first}/disable"), "");
    let second = exit_for(&by_name);
    curtsy.admin_post(&format!("/v1/exits/{first}/enable"), "");
    assert!(second != first && exit_for(&by_name) == second);
}

#[test]
fn a_refused_request_stays_on_its_exit() {
    let site = Site::http(|_, n| if n == 0 { reply(429, &["Retry-After: 1"], "") } else { reply(200, &[], "") });
    let exits = [Exit::new("http"), Exit::new("http")];
    Curtsy::unpaced(&(exits[0].listed_as("a") + &exits[1].listed_as("b"))).get(&site.url("/")).is_ok();
    assert!(exits.iter().any(|exit| exit.server.seen().len() == 2));
    assert_apart(site.seen()[0].at, site.seen()[1].at, 1000);
}

#[test]
fn a_broken_exit_is_passed_over_and_the_site_is_not_blamed() {
    let (port, [good, rude, locked, lost]) = (DeadPort::new(), [(); 4].map(|()| Exit::new("http")));
    rude.turns(Mood::HangsUp);
    lost.turns(Mood::Answers502(usize::MAX));
    let locked = locked.listed_as("bad").replace("s3cr3t", "wrong");
    for bad in [dead_exit("bad", &port), rude.listed_as("bad"), locked, lost.listed_as("bad")] {
        for site in [Site::healthy(), secure_site()] {
            let config = format!("[defaults]\nrate = '200/s'\nretries = 0\n{bad}{}", good.listed_as("good"));
            let curtsy = Curtsy::start(&config);
            until("the bad exit has been tried", || {
                let answer = curtsy.get(&site.url("/")).is_ok();
                assert_eq!((answer.exit(), answer.attempts()), ("good", 1), "{bad}");
                row(&curtsy, "bad")["health"] == "down"
            });
            assert_eq!(curtsy.explain(&site)["signals"], serde_json::json!([]), "{bad}");
        }
    }
}

#[test]
fn an_exit_that_comes_back_serves_those_who_waited() {
    let (site, exit) = (secure_site(), Exit::new("http"));
    exit.turns(Mood::HangsUp);
    let curtsy = Curtsy::unpaced(&exit.listed_as("a"));
    let mut client = curtsy.begin("POST", &site.url("/"), &[], "order");
    until("the exit is down", || curtsy.metric("curtsy_exit_up", "") == 0.0);
    exit.turns(Mood::Works);
    client.reply().is_ok();
    assert_eq!((site.seen().len(), curtsy.metric("curtsy_exit_up", "")), (1, 1.0));
}

#[test]
fn a_lone_gateways_stray_failure_does_not_lose_the_request() {
    let (site, exit) = (secure_site(), Exit::new("http"));
    exit.turns(Mood::Answers502(1));
    let curtsy = Curtsy::unpaced(&exit.listed_as("gateway"));
    curtsy.begin("POST", &site.url("/"), &[], "order").reply().is_ok();
    assert_eq!(row(&curtsy, "gateway")["health"], "up");

    exit.turns(Mood::Answers502(usize::MAX));
    curtsy.get(&secure_site().url("/")).is(502, "exit-error").says("502");
}

#[test]
fn asking_an_exit_again_and_retrying_a_refusal_share_the_retries() {
    for hangs_up_on in [0, 1] {
        let exit = Site::http(move |_, n| match n == hangs_up_on {
            true => String::new(),
            false => reply(429, &["Retry-After: 0.1", "Connection: close"], ""),
        });
        let curtsy = Curtsy::unpaced(&format!("defaults.retries = 1\n[[exits]]\nurl = '{}'", exit.url("")));
        curtsy.get(&format!("http://{HIDDEN}/")).is(429, "throttled");
        assert_eq!(exit.seen().len(), 2, "when it hangs up on request {hangs_up_on}");
    }
}

#[test]
fn a_site_that_no_exit_reaches_is_the_one_that_is_down() {
    let (port, [a, b]) = (DeadPort::new(), [Exit::new("http"), Exit::new("socks5h")]);
    let curtsy = Curtsy::unpaced(&(a.listed_as("a") + &b.listed_as("b")));
    for scheme in ["http", "https"] {
        curtsy.get(&format!("{scheme}://{}/", port.address)).is(502, "upstream-error").says("None of 2 exits");
    }
    assert_eq!(curtsy.metric("curtsy_exit_up", ""), 2.0);
}

#[test]
fn with_no_exit_left_nothing_goes_out_and_no_password_shows() {
    let (port, socks) = (DeadPort::new(), Exit::new("socks5h"));
    let site = Site::raw(|site, mut wire| {
        site.record(Message::new("a connection".into(), Vec::new(), site.address));
        wire.ends();
    });
    let exits = dead_exit("a", &port).replace("name = 'a'", "") + &socks.listed_as("b").replace("s3cr3t", "s3cr3t2");
    let settings = "log = { level = 'trace', access = true }\n[defaults]\nrobots = true\nmax_wait = '1s'\n";
    let curtsy = Curtsy::unpaced(&format!("{settings}{exits}"));
    let refusal = curtsy.get(&site.url("/")).is(502, "exit-error");
    assert_eq!(curtsy.admin_get("/readyz").status(), 200);
    let mut tunnel = curtsy.tunnel(&site.origin(), &[]);
    assert!(tunnel.send("SSH-2.0-test\r\n") && tunnel.ends() && site.seen().is_empty());

    let paths = ["/metrics", "/v1/exits", "/v1/events", "/v1/buckets", &format!("/v1/origins/{}", site.origin())];
    let mut said = format!("{refusal:?}{}{}", refusal.text(), curtsy.log());
    said.extend(paths.map(|path| curtsy.admin_get(path).text()));
    for file in curtsy.stop().path("state").read_dir().unwrap() {
        said += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap());
    }
    for secret in ["s3cr3t", "account-77", &basic("account-77:s3cr3t")[6..26]] {
        assert!(!said.contains(secret), "{secret} shows");
    }
}

#[test]
fn an_exit_that_is_curtsy_itself_is_refused_as_a_loop() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    curtsy.reload(&format!("defaults.max_wait = '1s'\n[[exits]]\nurl = 'http://{}'", curtsy.proxy));
    curtsy.get(&site.url("/")).is(502, "exit-error").says("curtsy's own ports");
}

#[test]
fn bytes_waste_and_cost_are_counted_and_a_spent_budget_stops_the_exit() {
    let site = Site::https(|_, n| reply(if n == 0 { 200 } else { 429 }, &["Retry-After: 0.1"], &"x".repeat(50_000)));
    let exit = Exit::new("http");
    let config = format!("defaults.retries = 0\n{}cost_per_gb = 1000\nbudget.bytes = '80kB/year'", exit.listed_as("a"));
    let curtsy = Curtsy::unpaced(&config);
    curtsy.get(&site.url("/")).is_ok();
    curtsy.get(&site.url("/")).is(429, "throttled");
    curtsy.get_with(&site.url("/"), &["Curtsy-Max-Wait: 60"]).is(503, "budget-exhausted");

    let row = row(&curtsy.stop().serve(), "a");
    let [bytes, wasted, cost] = ["bytes", "wasted_bytes", "cost"].map(|key| row[key].as_f64().unwrap());
    assert!((100_500.0..110_000.0).contains(&bytes) && (50_000.0..51_000.0).contains(&wasted), "{row}");
    assert!((cost - bytes / 1e6).abs() < 1e-6 && row["health"] == "budget-spent", "{row}");
}
