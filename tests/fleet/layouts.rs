//! The ways in which Redis is run.

use std::path::Path;

use super::*;
use crate::harness::{Wire, tls};

/// Two instances at this URL share a pause.
fn shares(url: &str) -> [Curtsy; 2] {
    let fleet = [(); 2].map(|()| home(url, "defaults.rate = '50/s'").serve());
    shares_a_pause(&fleet);
    fleet
}

fn shares_a_pause(fleet: &[Curtsy]) {
    let site = Site::healthy();
    until_shared(fleet);
    fleet.iter().for_each(|one| drop(one.get(&site.url("/")).is_ok()));
    fleet[1].home.run(&["pause", &site.origin()]).succeeds();
    until("the other is paused", || fleet[0].bucket(&site.origin())["paused"] == true);
}

#[test]
#[ignore = "needs redis-server"]
fn with_a_user_a_password_and_tls() {
    let (files, key) = (tempfile::tempdir().unwrap(), rcgen::KeyPair::generate().unwrap());
    let leaf =
        rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &tls::SITES_CA).unwrap();
    let pem = files.path().join("redis.pem");
    std::fs::write(&pem, leaf.pem() + &key.serialize_pem()).unwrap();
    let tls = |port| {
        let files = format!("tls-cert-file {0}\ntls-key-file {0}\ntls-auth-clients no", pem.display());
        format!(
            "port 0\ntls-port {port}\n{files}\nuser default off\nuser scraper on >p@ss ~{{curtsy}}:* &{{curtsy}}:* +@all -@dangerous"
        )
    };
    let redis = Redis::with(tls, &[]);
    shares(&format!("rediss://scraper:p%40ss@127.0.0.1:{}/3", redis.port));

    let wrong = home(&format!("rediss://scraper:guess@127.0.0.1:{}", redis.port), "").serve();
    wrong.until_logged("WRONGPASS");
}

#[test]
#[ignore = "needs redis-server"]
fn two_prefixes_are_two_fleets() {
    let redis = Redis::start();
    let other = home(&redis.url(), "fleet.prefix = 'other'").serve();
    let _fleet = shares(&redis.url());
    until_shared(&[other]);
}

#[test]
#[ignore = "needs redis-server"]
fn behind_a_sentinel_and_through_a_failover() {
    let first = Redis::with(|_| "repl-diskless-sync-delay 0".into(), &[]);
    let second = Redis::with(|_| format!("replicaof 127.0.0.1 {}", first.port), &[]);
    until("the replica is in step", || {
        second.ask(&["INFO", "replication"]).iter().any(|line| line == "master_link_status:up")
    });
    let sentinel = Redis::with(
        |_| format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000", first.port),
        &["--sentinel"],
    );
    let nothing = crate::harness::DeadPort::new();
    let fleet = shares(&format!("redis+sentinel://{},127.0.0.1:{}/main", nothing.address, sentinel.port));
    until("the sentinel knows the replica", || !sentinel.ask(&["SENTINEL", "REPLICAS", "main"]).is_empty());
    drop(first);
    fleet.iter().for_each(|one| one.until_logged("is away"));
    shares_a_pause(&fleet);
}

#[test]
#[ignore = "needs redis-server"]
fn in_a_cluster_by_way_of_any_node() {
    let nodes = [(); 2].map(|()| Redis::with(|_| "cluster-enabled yes".into(), &[]));
    nodes[0].ask(&["CLUSTER", "ADDSLOTSRANGE", "0", "8191"]);
    nodes[1].ask(&["CLUSTER", "ADDSLOTSRANGE", "8192", "16383"]);
    nodes[0].ask(&["CLUSTER", "MEET", "127.0.0.1", &nodes[1].port.to_string()]);
    until("the cluster is up", || {
        nodes.iter().all(|node| node.ask(&["CLUSTER", "INFO"]).contains(&"cluster_state:ok".into()))
    });
    shares_a_pause(&nodes.each_ref().map(|node| home(&node.url(), "defaults.rate = '50/s'").serve()));
}

/// A certificate for `name` under the CA that every test's curtsy trusts, and its key.
fn certificate(name: &str) -> (String, String) {
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &tls::SITES_CA).unwrap();
    (leaf.pem(), key.serialize_pem())
}

/// A server that speaks only TLS, with a certificate for `name`. Clients need a certificate too.
fn tls_server(files: &Path, name: &str, more: &str) -> Redis {
    let (pem, ca) = (files.join(format!("{name}.pem")), files.join("ca.pem"));
    let (leaf, key) = certificate(name);
    std::fs::write(&pem, leaf + &key).unwrap();
    std::fs::write(&ca, tls::SITES_CA.pem()).unwrap();
    let files = format!("tls-cert-file {0}\ntls-key-file {0}\ntls-ca-cert-file {1}", pem.display(), ca.display());
    Redis::with(|port| format!("port 0\ntls-port {port}\n{files}\n{more}"), &[])
}

fn with_client_certificate(url: &str) -> Home {
    let home = home(url, "defaults.rate = '50/s'\nfleet.client_cert = ['redis.crt', 'redis.key']");
    let (leaf, key) = certificate("scraper");
    home.write("redis.crt", leaf);
    home.write("redis.key", key);
    home
}

#[test]
#[ignore = "needs redis-server"]
fn with_a_client_certificate() {
    let files = tempfile::tempdir().unwrap();
    let redis = tls_server(files.path(), "127.0.0.1", "");
    let url = format!("rediss://127.0.0.1:{}", redis.port);
    home(&url, "").serve().until_logged("it requires a client certificate; set `fleet.client_cert`");
    shares_a_pause(&[(); 2].map(|()| with_client_certificate(&url).serve()));

    let stranger = with_client_certificate(&url);
    let self_signed = rcgen::generate_simple_self_signed(["scraper".to_owned()]).unwrap();
    stranger.write("redis.crt", self_signed.cert.pem());
    stranger.run(&["check"]).fails(2, "fleet.client_cert: has a private key that does not belong");
    stranger.write("redis.key", self_signed.signing_key.serialize_pem());
    stranger.serve().until_logged("it rejected the certificate in `fleet.client_cert`");
}

#[test]
fn check_finds_a_client_certificate_that_cannot_be_used() {
    with_client_certificate("redis://127.0.0.1").run(&["check"]).fails(2, "fleet.client_cert: needs TLS");
    let home = with_client_certificate("rediss://127.0.0.1");
    home.run(&["check"]).succeeds();
    home.write("redis.key", "");
    home.run(&["check"]).fails(2, "fleet.client_cert: has no unencrypted PEM private key");
    std::fs::remove_file(home.path("redis.key")).unwrap();
    home.run(&["check"]).fails(2, "fleet.client_cert: item 2: cannot read");
}

/// Two nodes. The first has a certificate for `localhost` and no slot, and the second has every slot.
fn tls_cluster(files: &Path, owner_name: &str, owner_config: &str) -> [Redis; 2] {
    let cluster = "cluster-enabled yes\ntls-cluster yes\ntls-auth-clients no\n";
    let nodes =
        [tls_server(files, "localhost", cluster), tls_server(files, owner_name, &format!("{cluster}{owner_config}"))];
    let ask = |node: usize, name: &str, command: &str| {
        let wire = Wire::to(([127, 0, 0, 1], nodes[node].port).into());
        let mut wire = tls::connect(wire, name, tls::client(&files.join("ca.pem"), &[]));
        wire.send(format!("{command}\r\nECHO end\r\n"));
        std::iter::from_fn(|| wire.line()).take_while(|line| line != "end").collect::<String>()
    };
    ask(1, owner_name, "CLUSTER ADDSLOTSRANGE 0 16383");
    ask(0, "localhost", &format!("CLUSTER MEET 127.0.0.1 {}", nodes[1].port));
    until("the cluster is up", || {
        ask(0, "localhost", "EXISTS key").contains(&format!("127.0.0.1:{}", nodes[1].port))
            && ask(1, owner_name, "EXISTS key").starts_with(":0")
    });
    nodes
}

#[test]
#[ignore = "needs redis-server"]
fn in_a_tls_cluster_whose_certificates_have_only_names() {
    for (name, config) in [("localhost", ""), ("owner.test", "cluster-announce-hostname owner.test")] {
        let files = tempfile::tempdir().unwrap();
        let nodes = tls_cluster(files.path(), name, config);
        shares(&format!("rediss://localhost:{}", nodes[0].port));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_node_with_a_certificate_for_another_name_is_refused() {
    let files = tempfile::tempdir().unwrap();
    let nodes = tls_cluster(files.path(), "other.test", "");
    let one = home(&format!("rediss://localhost:{}", nodes[0].port), "").serve();
    one.until_logged(&format!("points to 127.0.0.1:{}: invalid peer certificate", nodes[1].port));
    assert_eq!(one.metric("curtsy_fleet_shared", ""), 0.0);
}

fn replica_of(primary: &Redis, more: &str) -> Redis {
    Redis::with(|_| format!("replicaof 127.0.0.1 {}\n{more}", primary.port), &[])
}

fn has_members(redis: &Redis) -> bool {
    redis.ask(&["EXISTS", "{curtsy}:1:members"]) == [":1"]
}

#[test]
#[ignore = "needs redis-server"]
fn an_address_that_names_a_replica_leads_to_its_primary() {
    for config in ["", "replica-read-only no"] {
        let primary = Redis::start();
        let replica = replica_of(&primary, config);
        let _fleet = shares(&replica.url());
        assert!(has_members(&primary));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_may_not_be_asked_for_its_primary_is_passed_over() {
    let user = "user scraper on >007 ~{curtsy}:* &{curtsy}:* +@all -@dangerous";
    let primary = Redis::with(|_| user.into(), &[]);
    let replica = replica_of(&primary, user);
    let url = format!("redis://scraper:007@127.0.0.1:{}", replica.port);
    home(&url, "").serve().until_logged("is a replica, and did not name its primary");
    shares(&format!("{url},127.0.0.1:{}", primary.port));
}

#[test]
#[ignore = "needs redis-server"]
fn a_sentinel_that_names_a_replica_leads_to_its_primary() {
    let primary = Redis::start();
    let replica = replica_of(&primary, "");
    let sentinel = Redis::with(|_| format!("sentinel monitor main 127.0.0.1 {} 2", replica.port), &["--sentinel"]);
    let _fleet = shares(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port));
    assert!(has_members(&primary));
    home(&sentinel.url(), "").serve().until_logged("is a Sentinel; write redis+sentinel://");
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_that_becomes_a_replica_is_left_for_the_new_one() {
    let (first, second) = (Redis::start(), Redis::start());
    let fleet = shares(&first.url());
    first.ask(&["REPLICAOF", "127.0.0.1", &second.port.to_string()]);
    until("the fleet has moved", || has_members(&second));
    shares_a_pause(&fleet);
}

#[test]
#[ignore = "needs redis-server"]
fn data_of_format_1_opens_whole() {
    let redis = Redis::start();
    for origin in ["measured", "held", "measuring"] {
        for field in ["state", "story"] {
            let sample = format!("{}/../../tests/fixtures/redis-1/{origin}.{field}", env!("CARGO_MANIFEST_DIR"));
            let text = std::fs::read_to_string(sample).unwrap();
            redis.ask(&["HSET", &format!("{{curtsy}}:1:origin:{origin}"), field, &text]);
        }
    }
    let [one] = fleet(&redis, crate::formats::CONFIG);
    crate::formats::assert_origins_are_whole(|origin| one.admin_get(&format!("/v1/origins/{origin}")).json());
}
