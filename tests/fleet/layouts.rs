//! The ways in which Redis is run.

use super::*;
use crate::harness::tls;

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
