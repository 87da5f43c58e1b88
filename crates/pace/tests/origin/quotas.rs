//! Which requests an announced quota binds.

use super::*;

/// Sends a request a second, to a site whose quotas reset in an hour.
struct Caller {
    origin: Origin,
    rules: Rules,
    now: f64,
}

impl Caller {
    fn new() -> Self {
        let rules = rules(Policy { rate: RateMode::Unlimited, ..Policy::default() }, &[0, 1]);
        Self { origin: Origin::new(at(0.0), &rules, 0), rules, now: 0.0 }
    }

    #[track_caller]
    fn call(&mut self, request: RequestInfo, report: Report) {
        self.now += 1.0;
        let mut ticket = self.origin.admit(at(self.now), &self.rules, &request).unwrap();
        self.origin.report(at(self.now), &self.rules, &mut ticket, &report);
        self.origin.release(at(self.now), &self.rules, ticket);
    }

    #[track_caller]
    fn hear(&mut self, request: RequestInfo, remaining: u64, limit: u64) {
        let reset = Some(Duration::from_secs_f64(3600.0 - self.now));
        let quotas = vec![Quota { limit: Some(limit), remaining: Some(remaining), reset, window: None }];
        self.call(request, Report { quotas, ..Report::default() });
    }

    /// For minutes, and not merely for its turn in the second half of a quota.
    fn waits(&self, request: RequestInfo) -> bool {
        self.origin.clone().admit(at(self.now + 300.0), &self.rules, &request).is_err()
    }

    /// Also after a restart, a merge into a fresh copy, and `forget`.
    #[track_caller]
    fn assert_binds_only(&self, bound: RequestInfo, free: RequestInfo) {
        let (now, rules) = (at(self.now), &self.rules);
        let stored = self.origin.save(now, rules, ClockOffset::NONE);
        let mut restarted = Origin::restore(&stored, now, rules, ClockOffset::NONE);
        restarted.restarted(now, rules);
        let mut merged = Origin::new(now, rules, 1);
        merged.keep_commitments_of(now, rules, &self.origin, Inherit::Waits);
        let mut forgotten = self.origin.clone();
        forgotten.forget(now, rules, Forget::Learned);
        for (position, origin) in [self.origin.clone(), restarted, merged, forgotten].into_iter().enumerate() {
            let copy = Self { origin, rules: rules.clone(), now: self.now };
            assert!(copy.waits(bound), "copy {position} lost the spent quota");
            assert!(!copy.waits(free), "copy {position} binds too much");
        }
    }
}

fn get(path: &str) -> RequestInfo {
    let route = path.split('/').nth(1).unwrap().bytes().map(u64::from).sum();
    RequestInfo { exit: Some(ExitId(0)), route, template: Route::of(false, path), ..RequestInfo::default() }
}

fn via(exit: u64) -> RequestInfo {
    RequestInfo { exit: Some(ExitId(exit)), ..get("/items") }
}

fn with_key(credential: u64) -> RequestInfo {
    RequestInfo { credential, ..get("/items") }
}

#[test]
fn a_spent_route_stops_neither_a_known_route_nor_a_new_one() {
    let mut caller = Caller::new();
    caller.hear(get("/api/messages/1"), 899, 900);
    caller.hear(get("/api/rename/1"), 0, 1);
    caller.assert_binds_only(get("/api/rename/2"), get("/api/messages/2"));
    assert!(!caller.waits(get("/api/users")));
}

#[test]
fn a_new_route_draws_on_the_quota_of_the_routes_around_it() {
    let mut caller = Caller::new();
    caller.hear(get("/search"), 29, 30);
    caller.hear(get("/users/ada"), 1, 2);
    caller.hear(get("/users/bob"), 0, 2);
    caller.assert_binds_only(get("/users/eve"), get("/search"));
}

#[test]
fn an_older_release_still_reads_a_spent_route() {
    let mut caller = Caller::new();
    caller.hear(get("/messages/1"), 899, 900);
    caller.hear(get("/rename/1"), 0, 1);
    let mut stored = caller.origin.save(at(2.0), &caller.rules, ClockOffset::NONE);
    stored.commitments.quotas.as_mut().unwrap().templates.clear();
    caller.origin = Origin::restore(&stored, at(2.0), &caller.rules, ClockOffset::NONE);
    caller.assert_binds_only(get("/rename/2"), get("/messages/2"));
}

#[test]
fn one_exit_is_tried_when_another_has_spent_a_quota_without_a_key() {
    let mut caller = Caller::new();
    caller.hear(via(0), 0, 60);
    caller.hear(via(1), 59, 60);
    caller.assert_binds_only(via(0), via(1));

    let mut caller = Caller::new();
    caller.hear(via(0), 0, 60);
    caller.hear(via(1), 0, 60);
    assert!(caller.waits(via(0)) && caller.waits(via(1)));
}

#[test]
fn a_quota_for_each_exit_is_in_force_once_it_holds_every_exit_back() {
    let mut caller = Caller::new();
    let in_force = |caller: &Caller| {
        let limits = caller.origin.snapshot(at(caller.now), &caller.rules).limits;
        limits.iter().filter(|limit| limit.binding).map(|limit| limit.source).collect::<Vec<_>>()
    };
    caller.hear(via(0), 0, 60);
    caller.hear(via(1), 59, 60);
    caller.hear(via(1), 58, 60);
    assert_eq!(in_force(&caller), []);
    caller.hear(via(1), 0, 60);
    assert_eq!(in_force(&caller), [Source::Quota]);
}

#[test]
fn two_keys_of_one_account_are_spent_together() {
    let mut caller = Caller::new();
    for (key, remaining) in [(1, 99), (2, 98), (3, 99), (1, 97), (2, 0)] {
        caller.hear(with_key(key), remaining, 100);
    }
    caller.assert_binds_only(with_key(1), with_key(3));
}

#[test]
fn a_request_that_leaves_the_count_as_it_was_does_not_wait() {
    let conditional = RequestInfo { form: RequestForm::Conditional, ..get("/items") };
    let mut caller = Caller::new();
    caller.hear(get("/items"), 55, 60);
    (0..3).for_each(|_| caller.hear(conditional, 55, 60));
    caller.hear(get("/items"), 0, 60);
    caller.hear(conditional, 0, 60);
    assert!(caller.waits(get("/items")) && !caller.waits(conditional));
}

#[test]
fn a_route_that_a_cache_answers_is_not_charged_until_it_misses() {
    let mut caller = Caller::new();
    caller.hear(get("/hot"), 59, 60);
    caller.hear(get("/cold"), 58, 60);
    (0..40).for_each(|_| caller.call(get("/hot"), Report { cached: true, ..Report::default() }));
    caller.hear(get("/cold"), 9, 60);
    assert!(caller.waits(get("/cold")) && !caller.waits(get("/hot")));
    caller.hear(get("/hot"), 8, 60);
    assert!(caller.waits(get("/hot")));
}

#[test]
fn what_is_learned_is_bounded_and_a_spent_quota_outlasts_the_rest() {
    let mut caller = Caller::new();
    caller.hear(get("/other"), 899, 900);
    caller.hear(get("/rename"), 0, 1);
    for n in 0..600u64 {
        let [a, b] = [n / 26, n % 26].map(|letter| char::from(b'a' + letter as u8));
        caller.hear(RequestInfo { credential: n + 1, ..get(&format!("/{a}{b}")) }, 999 + n, 1000 + n);
    }
    let stored = caller.origin.save(at(caller.now), &caller.rules, ClockOffset::NONE).commitments.quotas.unwrap();
    assert!(stored.accounts.len() <= 256 && stored.templates.len() <= 128);
    assert!(caller.waits(get("/rename")));
}
