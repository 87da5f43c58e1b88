//! Hosts that share a limit, across instances.

use super::*;
use crate::servers::{HOSTS, LIMIT, SERVER, config, crawl, is_proved, limited_by, origin, server_scope};

#[test]
#[ignore = "needs redis-server"]
fn instances_agree_on_a_server_keep_to_its_rate_and_forget_it_together() {
    let (redis, site) = (Redis::start(), limited_by(|_| "all"));
    let [one, other] = &fleet::<2>(&redis, &config(""));
    let host = origin(&site, HOSTS[0]);
    crawl(&[one, other], &site, &HOSTS, || {
        until("both know the limit to be shared", || is_proved(one, &host) && is_proved(other, &host));
        let (start, before) = (Instant::now(), site.seen().len());
        site.until_seen(before + 60);
        assert!(60.0 / start.elapsed().as_secs_f64() < LIMIT);
    });
    assert_eq!(server_scope(one, &host), server_scope(other, &host));

    let newcomer = home(&redis.url(), &config("")).serve();
    until("a new instance knows it", || is_proved(&newcomer, SERVER));
    assert_eq!(newcomer.admin_post(&format!("/v1/origins/{SERVER}/forget"), "{}").status(), 200);
    until("all have forgotten it", || [one, other].iter().all(|curtsy| server_scope(curtsy, &host).is_null()));
}
