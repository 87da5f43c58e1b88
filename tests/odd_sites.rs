//! What works without curtsy works through it, or the user is told what would.

use std::sync::Arc;

use h2::Reason;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};

use crate::harness::http2::{Act, Client};
use crate::harness::*;

fn site_with(config: ServerConfig) -> Site {
    let config = Arc::new(config);
    Site::listening("127.0.0.1:0", true, move |site, wire| {
        let mut wire = tls::accept_as(wire, config.clone());
        while let Some(request) = wire.message() {
            site.record(request);
            wire.send(reply(200, &[], "hello"));
        }
    })
}

/// It never answers a request that `is_silent`, given the number of those before it.
fn silent_site(is_silent: impl Fn(&Message, usize) -> bool + Send + Sync + 'static) -> Site {
    Site::raw(move |site, mut wire| {
        while let Some(request) = wire.message() {
            if !is_silent(&request, site.record(request.clone())) {
                wire.send(page(&"An ordinary page. ".repeat(100)));
            }
        }
    })
}

#[test]
fn a_long_url_in_latin1_is_escaped_on_a_connection_that_was_idle() {
    let (site, curtsy, padding) = (Site::healthy(), Curtsy::unpaced(""), "x".repeat(3000));
    let mut client = curtsy.connect();
    client.ask(request("GET", &site.url("/"), "site.test", &[], "")).is_ok();
    pause(200);
    client.ask([format!("GET {}?{padding}", site.url("/")).as_bytes(), b"caf\xe9 HTTP/1.1\r\n\r\n"].concat()).is_ok();
    assert_eq!(site.targets()[1], format!("/?{padding}caf%E9"));
}

#[test]
fn a_refusal_in_a_malformed_head_is_understood_on_a_kept_connection() {
    let site = Site::http(|_, n| match n {
        0 => reply(200, &[], "hello"),
        _ => "http/1.1  429Slow\r\nRetry-After: 900\r\r\nContent-Length: 2 bytes\r\n\r\nno".to_owned(),
    });
    let curtsy = Curtsy::unpaced("defaults.retries = 0");
    curtsy.get(&site.url("/a")).is_ok();
    assert_eq!(curtsy.get(&site.url("/b")).is(429, "throttled").says("no").retry_after(), 900);
    assert_eq!(site.seen()[0].peer, site.seen()[1].peer);
}

#[test]
fn a_name_that_rustls_refuses_is_still_checked_against_the_certificate() {
    let site = Site::https(|_, _| reply(200, &[], "hello"));
    let curtsy = Curtsy::unpaced("resolve = ['a-.site.test=127.0.0.1', 'a-.other.test=127.0.0.1']");
    let get = |host| curtsy.connect().ask(request("GET", &site.url_as(host, "/"), host, &[], ""));
    get("a-.site.test").is_ok();
    get("a-.other.test").is(502, "upstream-error").says("cannot be verified");
}

#[test]
fn a_listed_self_signed_certificate_is_trusted_only_with_its_key() {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let [own_key, other_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let certificate = params.self_signed(&own_key).unwrap();
    let home = Home::unpaced("");
    home.write("sites.pem", certificate.pem());
    let curtsy = home.serve();
    for (version, key, status) in
        [(&TLS12, &own_key, 200), (&TLS13, &own_key, 200), (&TLS12, &other_key, 502), (&TLS13, &other_key, 502)]
    {
        let provider = Arc::new(default_provider());
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
        let shown = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.der().clone()], key));
        let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
        let site = site_with(builder.with_no_client_auth().with_cert_resolver(Arc::new(shown)));
        assert_eq!(curtsy.get(&site.url("/")).status(), status, "{version:?}");
    }
}

#[test]
fn a_demand_for_a_client_certificate_is_named_once_and_is_not_pushback() {
    let (curtsy, provider, mut roots) = (Curtsy::unpaced(""), Arc::new(default_provider()), RootCertStore::empty());
    roots.add(tls::SITES_CA.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    for version in [&TLS12, &TLS13] {
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]).unwrap();
        let shown = tls::server(&[]).cert_resolver.clone();
        let site = site_with(builder.with_client_cert_verifier(clients.clone()).with_cert_resolver(shown));
        for _ in 0..4 {
            assert_eq!(curtsy.get(&site.url("/")).says("client certificate").says("intercept").attempts(), 1);
        }
        assert_has(&curtsy.explain(&site)["advice"].to_string(), "client certificate");
    }
    assert_eq!(curtsy.metric("curtsy_pushbacks_total", ""), 0.0);
    until("both are logged", || curtsy.log().matches("only the scraper can show").count() == 2);
}

#[test]
fn the_advice_for_a_site_that_only_refuses_ends_with_its_first_page() {
    let site = Site::https(|_, n| if n < 3 { reply(403, &[], "no") } else { page("hello") });
    let curtsy = Curtsy::unpaced("defaults.retries = 0");
    let is_advised = ["/a", "/b", "/c", "/d"].map(|path| {
        curtsy.get(&site.url(path));
        curtsy.explain(&site)["advice"].to_string().contains("`intercept = false`")
    });
    assert_eq!(is_advised, [false, false, true, false]);
}

#[test]
fn a_demand_for_http1_is_remembered() {
    let site = http2::site(&["h2", "http/1.1"], |request, _| {
        if request.line.ends_with("HTTP/2") { Act::Reset(Reason::HTTP_1_1_REQUIRED) } else { Act::Answer(200, "") }
    });
    let curtsy = Curtsy::unpaced("");
    for _ in 0..3 {
        Client::new(&curtsy, &site).get("/").reply().is_ok();
    }
    assert_eq!(site.seen().len(), 4);
}

#[test]
fn a_query_that_times_out_is_not_sent_again_while_the_site_answers_a_control() {
    let site = silent_site(|request, _| request.target() == "/heavy");
    let curtsy = Curtsy::unpaced("defaults.timeout.header = '4s'");
    curtsy.get(&site.url("/light")).is_ok();
    curtsy.get(&site.url("/heavy")).is(504, "upstream-error");
    assert_eq!(site.targets(), ["/light", "/heavy", "/light"]);
}

#[test]
fn a_request_is_sent_again_if_its_control_is_dropped_too() {
    let site = silent_site(|_, n| n == 1 || n == 2);
    let curtsy = Curtsy::unpaced("defaults.timeout.header = '4s'");
    curtsy.get(&site.url("/first")).is_ok();
    assert_eq!(curtsy.get(&site.url("/second")).is_ok().attempts(), 2);
}

#[test]
fn pages_that_are_dropped_together_are_pushback_and_are_sent_again() {
    let site = silent_site(|_, n| (3..11).contains(&n));
    let curtsy = Curtsy::unpaced("[defaults]\ntimeout.header = '2s'\nsoft_block.controls = false");
    for n in 0..3 {
        curtsy.get(&site.url(&format!("/page/{n}"))).is_ok();
    }
    together(8, |n| curtsy.get(&site.url(&format!("/page/1{n}"))).is_ok());
    assert!(curtsy.metric("curtsy_pushbacks_total", "timeout") >= 1.0);
}
