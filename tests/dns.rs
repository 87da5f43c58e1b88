//! Names that a request's path looks up, against a name server on loopback.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::harness::name_server::*;
use crate::harness::*;

const LOOPBACK: Answer = Answer::Addresses("127.0.0.1", 60);

fn asking(server: &NameServer, config: &str) -> Curtsy {
    Curtsy::unpaced(&format!("nameservers = ['{}']\n{config}", server.address))
}

#[test]
fn a_temporary_failure_is_retried_and_a_name_that_does_not_exist_is_not() {
    static HAS_RECOVERED: AtomicBool = AtomicBool::new(false);
    let server = NameServer::start(|question| match &*question.name {
        "shaky.test" if HAS_RECOVERED.load(Relaxed) => LOOPBACK,
        "shaky.test" => SERVFAIL,
        _ => NXDOMAIN,
    });
    let (site, curtsy) = (Site::healthy(), asking(&server, "defaults.retries = 9"));
    let mut waiting = curtsy.begin("POST", &site.url_as("shaky.test", "/"), &[], "order");
    until("both families have been asked for in both rounds", || server.asked().len() >= 4);
    HAS_RECOVERED.store(true, Relaxed);
    waiting.reply().is_ok();
    assert_eq!(curtsy.get(&site.url_as("gone.test", "/")).is(502, "upstream-error").says("spelling").attempts(), 1);
    assert_eq!(curtsy.metric("curtsy_pushbacks_total", ""), 0.0);
}

#[test]
fn a_temporary_failure_is_named_as_one() {
    let server = NameServer::start(|question| match &*question.name {
        "broken.test" => SERVFAIL,
        "refused.test" => REFUSED,
        _ => Answer::Silence,
    });
    let curtsy =
        asking(&server, "[defaults]\nretries = 0\n[[origins]]\nmatch = 'mute.test'\ntimeout.connect = '300ms'");
    for (name, status, error, cause) in [
        ("broken.test", 502, "dns_error", "Server Failure"),
        ("refused.test", 502, "dns_error", "Refused"),
        ("mute.test", 504, "dns_timeout", "no name server answered"),
    ] {
        let reply = curtsy.get(&format!("http://{name}/")).is(status, "upstream-error").says("for now").says(cause);
        assert_has(reply.field("proxy-status").unwrap(), error);
    }
}

#[test]
fn names_that_get_no_answer_take_few_sockets_and_hold_up_nobody() {
    let server = NameServer::start(|it| if it.name == "live.test" { LOOPBACK } else { Answer::Silence });
    let (site, curtsy) = (Site::healthy(), asking(&server, "defaults.timeout.connect = '1h'"));
    let _waiting: Vec<_> = (0..300).map(|n| curtsy.begin("GET", &format!("http://dead-{n}.test/"), &[], "")).collect();
    until("they are being looked up", || server.asked().len() >= 600);
    let ports: std::collections::HashSet<_> = server.asked()[..600].iter().map(|it| it.udp_port).collect();
    assert!((10..60).contains(&ports.len()), "{} ports", ports.len());
    curtsy.get(&site.url_as("live.test", "/")).is_ok();
    assert_eq!(curtsy.admin_get("/metrics").status(), 200);
}

#[test]
fn the_guard_checks_what_a_name_server_answers() {
    let (server, site) = (NameServer::start(|_| LOOPBACK), Site::healthy());
    let curtsy = asking(&server, "access.private_targets = false");
    curtsy.get(&site.url_as("public.test", "/")).is(403, "forbidden-target");
    assert!(site.seen().is_empty());
}

#[test]
fn the_name_of_an_exit_is_looked_up_in_the_same_way() {
    let (server, exit) = (NameServer::start(|_| LOOPBACK), Site::healthy());
    let curtsy = asking(&server, &format!("[[exits]]\nurl = 'http://gateway.test:{}'", exit.address.port()));
    curtsy.get("http://shop.test/").is_ok();
    assert_eq!((server.names(), exit.targets()), (vec!["gateway.test".into()], vec!["http://shop.test/".into()]));
}
