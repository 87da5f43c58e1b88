//! CONNECT, upgrades, and the certificates on both sides.

use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use crate::harness::*;

const UPGRADE: [&str; 2] = ["Connection: keep-alive, Upgrade", "Upgrade: websocket"];

fn echo_lines(mut wire: Wire) {
    while wire.line().is_some_and(|line| wire.send(format!("echo {line}\n"))) {}
}

fn websocket_site(is_secure: bool) -> Site {
    Site::listening("127.0.0.1:0", is_secure, move |_, wire| {
        let mut wire = if is_secure { tls::accept(wire) } else { wire };
        if wire.head().unwrap().field("upgrade") == Some("websocket") {
            wire.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nfirst\n");
            echo_lines(wire);
        }
    })
}

/// TLS with the site itself, which works only if curtsy stays out of it.
fn unintercepted(curtsy: &Curtsy, site: &Site, protocols: &[&str]) -> Wire {
    tls::connect(
        curtsy.tunnel(&site.origin(), &[]),
        "site.test",
        tls::client(&curtsy.home.path("sites.pem"), protocols),
    )
}

#[test]
fn websockets_pass_directly_and_through_an_http_exit() {
    let exit = Exit::new("http");
    let curtsy = Curtsy::unpaced(&(exit.listed_as("proxy") + "[[exits]]\nname = 'direct'"));
    for (is_secure, exit) in [(false, "direct"), (true, "direct"), (false, "proxy"), (true, "proxy")] {
        let fields = [UPGRADE[0], UPGRADE[1], &format!("Curtsy-Exit: {exit}")];
        let mut client = curtsy.begin("GET", &websocket_site(is_secure).url("/"), &fields, "");
        assert_eq!(client.reply().is(101, "ok").field("upgrade"), Some("websocket"));
        client.send("ping\n");
        assert_eq!([client.line(), client.line()].map(Option::unwrap), ["first", "echo ping"]);
    }
}

#[test]
fn an_upgrade_that_is_declined_or_to_h2c_leaves_plain_http() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let mut client = curtsy.connect();
    for fields in [&UPGRADE[..], &["Connection: Upgrade", "Upgrade: h2c"], &[]] {
        client.ask(request("GET", &site.url("/"), "site.test", fields, "")).is_ok();
    }
    let seen = site.seen();
    assert_eq!([0, 1, 2].map(|n| seen[n].field("upgrade")), [Some("websocket"), None, None]);
}

#[test]
fn a_site_cannot_switch_protocols_unasked() {
    let site = Site::http(|_, _| "HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n".into());
    Curtsy::unpaced("").get(&site.url("/")).is(502, "upstream-error");
}

#[test]
fn an_https_url_needs_no_connect() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "hello")), Curtsy::unpaced(""));
    curtsy.connect().ask(request("GET", &site.url("/a"), &site.origin(), &[], "")).is_ok();
    assert_eq!(site.targets(), ["/a"]);
}

#[test]
fn plain_http_after_connect_is_paced_as_the_host_that_was_dialled() {
    let (site, curtsy) = (Site::healthy(), Curtsy::start("defaults.rate = '10/s'"));
    let (mut client, start) = (curtsy.connect(), Instant::now());
    let get = |host| request("GET", "/", host, &[], "");
    client.send(format!("CONNECT {} HTTP/1.0\r\n\r\n{}", site.origin(), get("site.test")));
    assert_eq!(client.head().unwrap().status(), 200);
    client.reply().is_ok();
    client.ask(get("a.site.test")).is_ok();
    assert_apart(start, client.ask(get("b.site.test")).is_ok().at, 190);
    assert_eq!(site.seen()[2].field("host"), Some("b.site.test"));
    assert_eq!(curtsy.metric("curtsy_requests_total", &site.origin()), 3.0);
}

#[test]
fn directives_on_a_connect_apply_to_the_requests_inside() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(&direct_exits("e1 e2 e3", "")));
    let mut client = curtsy.tunnel(&site.origin(), &["Curtsy-Exit: e2"]);
    assert_eq!(client.ask(request("GET", "/", "site.test", &[], "")).exit(), "e2");
    assert_eq!(client.ask(request("GET", "/", "site.test", &["Curtsy-Exit: e3"], "")).exit(), "e3");
}

#[test]
fn other_protocols_pass_whoever_speaks_first() {
    let curtsy = Curtsy::unpaced("");
    let mut client = curtsy.tunnel(&Site::raw(|_, wire| echo_lines(wire)).origin(), &[]);
    client.send("GET key\r\n");
    client.socket.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!([client.line(), client.line()], [Some("echo GET key".into()), None]);

    let greeter = Site::raw(|_, mut wire| assert!(wire.send("220 ready\r\n")));
    assert_eq!(curtsy.tunnel(&greeter.origin(), &[]).line().unwrap(), "220 ready");

    let mut client = unintercepted(&curtsy, &Site::raw(|_, wire| echo_lines(tls::accept(wire))), &["imap"]);
    client.send("a login\n");
    assert_eq!(client.line().unwrap(), "echo a login");
}

#[test]
fn without_interception_connections_are_paced_and_feedback_stalls_them() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let curtsy = Curtsy::start("[defaults]\nintercept = false\nrate = '5/s'");
    let (get, start) = (request("GET", "/", "site.test", &[], ""), Instant::now());
    let mut clients = [(); 3].map(|()| unintercepted(&curtsy, &site, &["http/1.1"]));
    for client in &mut clients {
        assert_eq!(client.ask(&get).says("hello").field("curtsy-outcome"), None);
    }
    assert_apart(start, site.seen()[2].at, 390);
    assert_eq!(curtsy.bucket(&site.origin())["unseen"], true);

    let told = Instant::now();
    curtsy.hold(&site, 1);
    clients[0].ask(&get).says("hello");
    assert_apart(told, site.seen()[3].at, 1000);
}

#[test]
fn without_interception_each_request_waits_and_one_whose_client_left_is_not_sent() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let curtsy = Curtsy::start("[defaults]\nintercept = false\nrate = '5/s'");
    let (get, start) = (request("GET", "/", "site.test", &[], ""), Instant::now());
    let mut client = unintercepted(&curtsy, &site, &["http/1.1"]);
    for _ in 0..3 {
        client.ask(&get).says("hello");
    }
    client.ask(request("POST", "/", "site.test", &[], &"x".repeat(500_000))).says("hello");
    assert_apart(start, site.seen()[3].at, 590);
    assert_eq!(curtsy.metric("curtsy_requests_total", &site.origin()), 4.0);

    curtsy.hold(&site, 1);
    client.send(&get);
    drop(client);
    unintercepted(&curtsy, &site, &["http/1.1"]).ask(&get).says("hello");
    assert_eq!(site.seen().len(), 5);
}

#[test]
fn without_interception_or_a_known_limit_only_max_rate_binds() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let curtsy = Curtsy::start(
        "[defaults]\nintercept = false\nrate = 'auto'\nstart_rate = '1/h'\nmin_rate = '1/h'\nmax_rate = '10/s'",
    );
    let (mut client, start) = (unintercepted(&curtsy, &site, &["http/1.1"]), Instant::now());
    for _ in 0..4 {
        client.ask(request("GET", "/", "site.test", &[], "")).says("hello");
    }
    assert_apart(start, site.seen()[3].at, 200);
    assert_eq!(curtsy.bucket(&site.origin())["rate"], 10.0);
}

#[test]
fn a_tunnel_ends_with_its_budget_of_bytes() {
    let site = Site::https(|_, _| reply(200, &[], &"x".repeat(30_000)));
    let curtsy = Curtsy::unpaced("[defaults]\nintercept = false\nbudget.bytes = '100kB/year'");
    let mut client = unintercepted(&curtsy, &site, &[]);
    for _ in 0..10 {
        client.send(request("GET", "/", "site.test", &[], ""));
        client.message();
    }
    assert_eq!(site.seen().len(), 4);
}

#[test]
fn a_site_that_cannot_be_verified_gets_no_request_and_the_reply_names_the_remedies() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let rule = "[[origins]]\nmatch = 'a.site.test'\nverify_tls = false";
    let curtsy = Curtsy::unpaced(&format!("tls.extra_roots = []\n{rule}"));
    curtsy.get(&site.url("/")).is(502, "upstream-error").says("verify_tls").says("intercept");
    assert!(site.seen().is_empty());
    curtsy.get(&site.url_as("a.site.test", "/")).is_ok();
    curtsy.get(&site.url_as("b.site.test", "/")).is(502, "upstream-error");
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let curtsy = Curtsy::unpaced("resolve = ['other.test=127.0.0.1']");
    curtsy.get(&site.url_as("other.test", "/")).is(502, "upstream-error").says("cannot be verified");
}

#[test]
fn a_client_that_rejects_our_certificate_earns_one_hint() {
    let (site, curtsy) = (Site::https(|_, _| reply(200, &[], "")), Curtsy::unpaced(""));
    for _ in 0..3 {
        assert!(!unintercepted(&curtsy, &site, &[]).send("GET"));
    }
    curtsy.until_logged("does not trust curtsy's certificate");
    curtsy.get(&site.url("/")).is_ok();
    assert_eq!(curtsy.log().matches("does not trust").count(), 1);
}

#[test]
fn a_site_that_refuses_every_intercepted_request_earns_a_hint() {
    let (site, curtsy) = (Site::https(|_, _| reply(403, &[], "no")), Curtsy::unpaced(""));
    for path in ["/a", "/b", "/c"] {
        assert_eq!(curtsy.get(&site.url(path)).status(), 403);
    }
    curtsy.until_logged("`intercept = false`");
}

#[test]
fn the_ca_is_made_once_and_its_key_stays_private() {
    let curtsy = Curtsy::unpaced("");
    let served = curtsy.admin_get("/ca.pem").text();
    assert!(served.contains("CERTIFICATE") && !served.contains("KEY"));
    assert_eq!(curtsy.home.path("state/ca.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(curtsy.stop().serve().admin_get("/ca.pem").text(), served);
}

#[test]
fn a_ca_of_the_users_own_signs_instead() {
    let (site, ca) = (Site::https(|_, _| reply(200, &[], "")), tls::authority("Own"));
    let home = Home::unpaced("tls = { ca_cert = 'own.pem', ca_key = 'own.key' }");
    home.write("own.pem", ca.pem());
    home.write("own.key", ca.key().serialize_pem());
    let curtsy = home.serve();
    let trust = tls::client(&curtsy.home.path("own.pem"), &[]);
    tls::connect(curtsy.tunnel(&site.origin(), &[]), "site.test", trust)
        .ask(request("GET", "/", "site.test", &[], ""))
        .is_ok();
}

#[test]
fn a_ca_that_has_expired_or_is_not_yet_valid_is_named_at_the_start_and_by_check() {
    let with_ca = |config: &str, from: i32, until: i32| {
        let (home, mut params) = (Home::new(config), rcgen::CertificateParams::default());
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (rcgen::date_time_ymd(from, 1, 2), rcgen::date_time_ymd(until, 1, 2));
        let key = rcgen::KeyPair::generate().unwrap();
        std::fs::create_dir(home.path("state")).unwrap();
        home.write("state/ca.pem", params.self_signed(&key).unwrap().pem());
        home.write("state/ca.key", key.serialize_pem());
        home
    };
    for (config, code) in [("", 1), ("tls = { ca_cert = 'state/ca.pem', ca_key = 'state/ca.key' }", 2)] {
        let expired = with_ca(config, 2000, 2001);
        for command in ["check", "serve"] {
            expired.run(&[command]).fails(code, "ca.pem: has expired, on 2001-01-02");
        }
        let (early, warning) =
            (with_ca(config, 2200, 2201), "ca.pem: the CA's certificate is not valid until 2200-01-02");
        assert_has(&early.run(&["check"]).succeeds().stderr, warning);
        assert_has(&early.run(&["check", "--json"]).succeeds().stdout, warning);
        assert_has(&early.serve().log(), warning);
    }
}

#[test]
fn the_daemon_ignores_variables_that_point_at_itself() {
    let (site, dead) = (Site::https(|_, _| reply(200, &[], "")), DeadPort::new());
    let home = Home::unpaced("tls.extra_roots = []").with("SSL_CERT_FILE", "sites.pem");
    home.run(&["ca", "--bundle", "--out", "bundle.pem"]).succeeds();
    let proxy = format!("http://{}", dead.address);
    let home = home.with("SSL_CERT_FILE", "bundle.pem").with("https_proxy", &proxy).with("HTTPS_PROXY", &proxy);
    home.serve().get(&site.url("/")).is_ok();
}
