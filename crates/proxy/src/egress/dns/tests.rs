#[path = "../../../../../tests/harness/name_server.rs"]
mod name_server;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use name_server::{Answer, NXDOMAIN, NameServer, REFUSED, SERVFAIL};

/// A resolver with system files of its own, and a C library that knows every name with `nss` in it.
struct Machine {
    resolver: Resolver,
    etc: tempfile::TempDir,
}

const FOUND: Answer = Answer::Addresses("127.0.0.2", 0);
const BY_DNS: &str = "127.0.0.2";
const BY_SYSTEM: &str = "127.0.0.3";

impl Machine {
    fn new(server: &NameServer, resolv_conf: &str) -> Self {
        let etc = tempfile::tempdir().unwrap();
        let mut files = Files::new(etc.path().into(), Vec::new());
        files.port = server.address.port();
        let ask_system = |name: &str| Ok(Vec::from_iter(name.contains("nss").then(|| BY_SYSTEM.parse().unwrap())));
        let machine = Self { resolver: Resolver { files, ask_system }, etc };
        machine.write("resolv.conf", &format!("nameserver 127.0.0.1\nsearch .\n{resolv_conf}\n"));
        machine
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.etc.path().join(name), text).unwrap();
    }

    async fn find(&self, name: &str) -> String {
        find(&self.resolver, name, None).await
    }
}

/// The addresses, or the kind of error.
async fn find(resolver: &Resolver, name: &str, needed: Option<Family>) -> String {
    match resolver.lookup(name, needed, Instant::now() + Duration::from_secs(30)).await {
        Ok(addresses) => addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "),
        Err(error) => format!("{:?}", error.kind()),
    }
}

#[tokio::test]
async fn the_hosts_file_and_localhost_need_no_server_and_an_edit_counts_at_once() {
    let server = NameServer::start(|_| FOUND);
    let machine = Machine::new(&server, "");
    assert_eq!(machine.find("shop.test").await, BY_DNS);
    machine.write("hosts", "nonsense here\n127.0.0.4 my_db SHOP.test. # old.test\n127.0.0.5\tshop.test\n");
    assert_eq!(machine.find("shop.test").await, "127.0.0.4 127.0.0.5");
    assert_eq!(machine.find("my_db").await, "127.0.0.4");
    for name in ["localhost", "app.localhost"] {
        assert!(machine.find(name).await.contains("127.0.0.1"));
    }
    assert_eq!(machine.find("old.test").await, BY_DNS);
    assert_eq!(server.names(), ["shop.test", "old.test"]);
}

#[tokio::test]
async fn search_domains_come_before_a_name_with_fewer_dots_than_ndots_and_after_any_other() {
    for (ndots, name, asked) in [
        (5, "db.shop", ["db.shop.ns.svc.test", "db.shop.svc.test", "db.shop"]),
        (1, "db.shop", ["db.shop", "db.shop.ns.svc.test", "db.shop.svc.test"]),
        (1, "db", ["db.ns.svc.test", "db.svc.test", "db"]),
        (0, "db", ["db", "db.ns.svc.test", "db.svc.test"]),
    ] {
        let server = NameServer::start(move |question| if question.name == asked[2] { FOUND } else { NXDOMAIN });
        let machine = Machine::new(&server, &format!("search ns.svc.test svc.test.\noptions ndots:{ndots} novel"));
        assert_eq!(machine.find(name).await, BY_DNS);
        assert_eq!(server.names(), asked);
    }
}

#[tokio::test]
async fn a_failure_is_not_hidden_by_a_search_domain_that_lacks_the_name() {
    let server = NameServer::start(|question| if question.name == "shop.test" { SERVFAIL } else { NXDOMAIN });
    let machine = Machine::new(&server, "search corp.test");
    assert_eq!([machine.find("shop.test").await, machine.find("gone.test").await], ["Other", "NotFound"]);
}

#[tokio::test]
async fn odd_names_are_asked_for_as_they_are() {
    let server = NameServer::start(|_| FOUND);
    let names = ["-a-.test", "a_b.test", "_a.test", "a~b.test", "r3---sn.test", "xn--a.test", "rack.12", "db.local"];
    let machine = Machine::new(&server, "");
    for name in names {
        assert_eq!(machine.find(name).await, BY_DNS);
    }
    assert_eq!(machine.find(&format!("{}.test", "a".repeat(64))).await, "NotFound");
    assert_eq!(server.names(), names);
}

#[tokio::test]
async fn without_a_resolv_conf_the_server_is_local_and_a_new_one_is_followed() {
    let server = NameServer::start(|question| if question.name.ends_with(".test") { FOUND } else { NXDOMAIN });
    let machine = Machine::new(&server, "");
    std::fs::remove_file(machine.etc.path().join("resolv.conf")).unwrap();
    assert_eq!(machine.find("shop.test").await, BY_DNS);
    machine.write("resolv.conf", "");
    assert_eq!(machine.find("shop.test").await, BY_DNS);
    machine.write("resolv.conf", "search corp.test\noptions use-vc no-aaaa\n");
    assert_eq!(machine.find("wiki").await, BY_DNS);
    let last = server.asked().pop().unwrap();
    assert_eq!((&*last.name, last.udp_port, last.is_for_ipv6), ("wiki.corp.test", None, false));
}

#[tokio::test]
async fn an_answer_is_kept_for_its_ttl_and_no_longer() {
    static HAS_MOVED: AtomicBool = AtomicBool::new(false);
    let server = NameServer::start(|question| {
        let address = if HAS_MOVED.load(Relaxed) { "127.0.0.9" } else { BY_DNS };
        Answer::Addresses(address, if question.name == "brief.test" { 1 } else { 600 })
    });
    let machine = Machine::new(&server, "");
    assert_eq!([machine.find("brief.test").await, machine.find("lasting.test").await], [BY_DNS; 2]);
    HAS_MOVED.store(true, Relaxed);
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!([machine.find("brief.test").await, machine.find("lasting.test").await], ["127.0.0.9", BY_DNS]);
}

#[tokio::test]
async fn a_lost_query_is_sent_again_and_a_truncated_answer_is_fetched_over_tcp() {
    static WAS_LOST: AtomicBool = AtomicBool::new(false);
    let server = NameServer::start(|question| match question.udp_port {
        Some(_) if !question.is_for_ipv6 && !WAS_LOST.swap(true, Relaxed) => Answer::Silence,
        Some(_) => Answer::Truncated,
        None => FOUND,
    });
    assert_eq!(Machine::new(&server, "options attempts:1").find("shop.test").await, BY_DNS);
}

#[tokio::test]
async fn the_next_server_stands_in_for_a_failed_one_but_does_not_overrule_a_slow_one() {
    let first = NameServer::start(|question| match &*question.name {
        "mute.test" => Answer::Silence,
        "private.test" => Answer::Late("127.0.0.9", 700),
        "gone.test" => NXDOMAIN,
        _ => REFUSED,
    });
    let second = NameServer::start(|question| if question.name == "private.test" { NXDOMAIN } else { FOUND });
    let resolver = Resolver::new(vec![first.address, second.address]);
    let found = ["mute.test", "refused.test", "private.test", "gone.test"].map(|name| find(&resolver, name, None));
    assert_eq!(futures_util::future::join_all(found).await, [BY_DNS, BY_DNS, "127.0.0.9", "NotFound"]);
}

#[tokio::test]
async fn a_slow_family_is_waited_for_only_if_it_is_needed() {
    let server = NameServer::start(|question| match (&*question.name, question.is_for_ipv6) {
        (_, false) => FOUND,
        ("slow.test", true) => Answer::Late("::1", 300),
        (_, true) => Answer::Silence,
    });
    let machine = Machine::new(&server, "options timeout:30");
    assert_eq!(machine.find("mute.test").await, BY_DNS);
    assert!(find(&machine.resolver, "slow.test", Some(Family::V6)).await.contains("::1"));
}

#[test]
fn the_families_take_turns() {
    let addresses = ["::1", "::1", "127.0.0.1", "127.0.0.2", "127.0.0.3"].map(|text| text.parse().unwrap());
    let ordered = order::for_dialling(addresses.into());
    assert!(ordered[..4].windows(2).all(|pair| pair[0].is_ipv4() != pair[1].is_ipv4()), "{ordered:?}");
    assert_eq!(Vec::from_iter(ordered.into_iter().filter(IpAddr::is_ipv4)), addresses[2..]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_system_is_asked_only_for_names_that_it_may_know_better() {
    let server = NameServer::start(|question| match question.name.split('-').next() {
        Some("mute") => Answer::Silence,
        Some("broken") => SERVFAIL,
        _ => NXDOMAIN,
    });
    let machine = Machine::new(&server, "options timeout:1 attempts:1");
    machine.write("nsswitch.conf", "hosts: files mdns4_minimal [NOTFOUND=return] dns\n");
    let cases = [
        ("nss.docker", BY_SYSTEM),
        ("mute-nss.local", BY_SYSTEM),
        ("broken-nss", BY_SYSTEM),
        ("gone.local", "NotFound"),
        ("nss.example.com", "NotFound"),
        ("mute-nss.example.com", "TimedOut"),
    ];
    let found = futures_util::future::join_all(cases.map(|(name, _)| machine.find(name))).await;
    assert_eq!(found, cases.map(|(_, expected)| expected));

    machine.write("nsswitch.conf", "hosts: files ldap dns\n");
    assert_eq!(machine.find("nss.example.com").await, BY_SYSTEM);
    assert_eq!(machine.find("broken-nss.example.com").await, "Other");
    // A socket that is connected elsewhere keeps the port, and lets the system refuse what else is sent there.
    let closed = std::net::UdpSocket::bind(("127.0.0.2", server.address.port())).unwrap();
    closed.connect(server.address).unwrap();
    machine.write("resolv.conf", "nameserver 127.0.0.2\n");
    assert_eq!(machine.find("nss.example.com").await, BY_SYSTEM);
}
