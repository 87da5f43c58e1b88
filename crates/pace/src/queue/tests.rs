use super::*;
use crate::fixtures::{at, rate, rules};
use crate::{Policy, RateMode, Report};

/// A queue whose requests are answered at once, and named by a letter.
struct Rig {
    rules: Rules,
    origin: Origin,
    queue: Queue<char>,
    now: Moment,
}

impl Rig {
    fn new(policy: Policy, exits: u64) -> Self {
        let rules = rules(policy, exits);
        Self { origin: Origin::new(at(0.0), &rules, 0), rules, queue: Queue::default(), now: at(0.0) }
    }

    /// The letter names the URL too.
    fn ask(&mut self, client: u32, names: &str, request: RequestInfo) -> Vec<Place> {
        names.chars().map(|name| self.queue.push(RequestInfo { client, url: name.into(), ..request }, name)).collect()
    }

    /// Runs until `count` or all have left.
    fn serve(&mut self, count: usize) -> String {
        let mut order = String::new();
        while order.len() < count && !self.queue.is_empty() {
            let mut left = Vec::new();
            let alarm = self
                .queue
                .admit_ready(self.now, &mut self.origin, &self.rules, |name, ticket| left.push((name, ticket)));
            if left.is_empty() {
                self.now = alarm.unwrap();
            }
            for (name, mut ticket) in left {
                order.push(name);
                self.origin.report(self.now, &self.rules, &mut ticket, &Report::default());
                self.origin.release(self.now, &self.rules, ticket);
            }
        }
        order
    }
}

fn one_a_second() -> Policy {
    Policy { rate: RateMode::Fixed(rate(1.0)), ..Policy::default() }
}

fn one_a_second_on_a_path() -> (Policy, RequestInfo) {
    let policy = Policy { rate: RateMode::Unlimited, path_rates: vec![Some(rate(1.0))], ..Policy::default() };
    (policy, RequestInfo { path: Some(0), ..RequestInfo::default() })
}

#[test]
fn waiters_behind_an_obstacle_let_others_pass_and_keep_their_own_order() {
    let (policy, on_path) = one_a_second_on_a_path();
    let mut rig = Rig::new(policy, 1);
    let places = rig.ask(1, "abcd", on_path);
    rig.ask(1, "x", RequestInfo::default());
    assert_eq!(rig.serve(2), "ax");
    assert_eq!(rig.queue.remove(places[1]), Some('b'));
    assert_eq!(rig.serve(9), "cd");
}

#[test]
fn clients_take_turns_whatever_they_wait_for() {
    let pool = Policy { max_total_rate: Some(rate(1.0)), ..one_a_second() };
    let pinned = RequestInfo { exit: Some(crate::ExitId(1)), ..RequestInfo::default() };
    let (by_path, on_path) = one_a_second_on_a_path();
    let plain = RequestInfo::default();
    for (policy, exits, request) in
        [(one_a_second(), 1, plain), (pool, 3, plain), (one_a_second(), 3, pinned), (by_path, 1, on_path)]
    {
        let mut rig = Rig::new(policy, exits);
        rig.ask(1, "abcdef", request);
        assert_eq!(rig.serve(2), "ab");
        rig.ask(2, "XY", request);
        rig.ask(3, "1", request);
        assert_eq!(rig.serve(9), "cX1dYef", "{exits} exits, {request:?}");
    }
}

#[test]
fn a_client_with_one_connection_gets_its_share_and_no_more() {
    let mut rig = Rig::new(one_a_second(), 1);
    rig.ask(1, "abcd", RequestInfo::default());
    let mut order = String::new();
    for _ in 0..3 {
        rig.ask(2, "X", RequestInfo::default());
        order += &rig.serve(2);
    }
    assert_eq!(order, "aXbXcX");
}

#[test]
fn a_forecast_counts_only_the_turns_that_come_first() {
    let mut rig = Rig::new(one_a_second(), 1);
    rig.ask(1, "abcdefgh", RequestInfo::default());
    rig.ask(2, "XY", RequestInfo::default());
    let wait = |client| {
        rig.queue.forecast(at(0.0), &rig.origin, &rig.rules, &RequestInfo { client, ..RequestInfo::default() }).until
    };
    assert_eq!([1, 2, 3].map(wait), [10.0, 5.0, 2.0].map(|seconds| Some(at(seconds))));
}

#[test]
fn a_request_that_is_asked_again_after_a_hang_up_keeps_its_place_once() {
    let mut rig = Rig::new(one_a_second(), 1);
    let given_up = rig.ask(1, "ab", RequestInfo::default());
    assert!(given_up.iter().all(|&place| rig.queue.remove(place).is_some()));
    rig.ask(1, "cdbab", RequestInfo::default());
    assert_eq!(rig.queue.remove(given_up[0]), None);
    assert_eq!(rig.serve(9), "abcdb");
}

#[test]
fn assets_pass_the_pages_that_wait_unless_the_rate_is_configured() {
    for (policy, exits, order) in
        [(Policy::default(), 1, "a123bc"), (Policy::default(), 3, "a123bc"), (one_a_second(), 1, "abc123")]
    {
        let mut rig = Rig::new(policy, exits);
        rig.ask(1, "abc", RequestInfo::default());
        rig.ask(1, "123", RequestInfo { is_asset: true, ..RequestInfo::default() });
        assert_eq!(rig.serve(9), order);
    }
}
