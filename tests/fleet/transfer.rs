//! An import reaches the origin's leader, and an export has what the fleet knows.

use super::*;
use crate::harness::{assert_has, page, pause};
use crate::transfer::{config, knee, sample};

#[test]
#[ignore = "needs redis-server"]
fn an_import_reaches_the_leader_from_a_follower_and_without_a_daemon() {
    let (redis, site) = (Redis::start(), Site::http(|_, _| page("hello")));
    let [leader, follower] = &fleet::<2>(&redis, "");
    leader.get(&site.url("/")).is_ok();
    let report = follower.admin_post("/v1/import", &knee(&site.origin(), "direct", 15.0)).json();
    assert_eq!((&report["items"][0]["result"], &report["pending"]), (&"taken".into(), &false.into()), "{report}");
    assert_eq!(leader.bucket(&site.origin())["rate"], 9.0);

    // The next knee has to be distinctly newer.
    pause(1000);
    let job = home(&redis.url(), "");
    job.write("learned.json", knee(&site.origin(), "direct", 5.0));
    assert_has(&job.run(&["import", "learned.json"]).succeeds().stdout, "Took 1,");
    assert_eq!(leader.bucket(&site.origin())["rate"], 3.0);
    assert_has(&home(&redis.url(), "").run(&["export"]).succeeds().stdout, "\"rate\": 5.0");
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_one_job_imports_is_in_the_next_jobs_export() {
    let redis = Redis::start();
    let job = home(&redis.url(), &config());
    job.write("learned.json", sample());
    let run = job.run(&["import", "learned.json"]).succeeds();
    assert!(!run.stderr.contains("not confirmed"), "{}", run.stderr);
    let export = home(&redis.url(), &config()).run(&["export"]).succeeds().stdout;
    for part in ["a.shop.test", "12.5", "GET /search/*", "all-exits", "each-exit", "assets_counted_until"] {
        assert_has(&export, part);
    }
}
