use schema::records;

use super::*;
use crate::fixtures::{at, rate, secs};
use crate::{ClockOffset, ExitId, Outcome, Quota, Report, Signal, Ticket};

const REFUSED: Outcome = Outcome::Pushback(Signal::TooManyRequests);

fn with_answer<T>(host: &str, per_second: f64, report: Report, then: impl FnOnce(&HostAnswer) -> T) -> T {
    let ticket = Ticket { rate: Some(rate(per_second)), ..Ticket::new(at(0.0), ExitId(0), RequestInfo::default()) };
    then(&HostAnswer {
        host,
        ticket: &ticket,
        report: &report,
        was_pushback: report.outcome == REFUSED,
        has_answered: true,
    })
}

fn refuse(server: &mut Server, seconds: f64, host: &str, per_second: f64) {
    with_answer(host, per_second, refusal(), |answer| {
        server.on_lone_answer(at(seconds), answer, &Policy::default(), 1)
    });
}

fn joint(hosts: &[&str]) -> Server {
    let mut server = Server::default();
    for host in hosts {
        refuse(&mut server, 0.0, host, 1.0);
    }
    server
}

fn heard(server: &mut Server, seconds: f64, host: &str, report: Report) -> Report {
    with_answer(host, 1.0, report, |answer| server.on_member_answer(at(seconds), answer, &Policy::default(), 1))
}

fn refusal() -> Report {
    Report { outcome: REFUSED, ..Report::default() }
}

fn members(server: &Server) -> Vec<&str> {
    server.hosts(Standing::Member).map(|host| &**host).collect()
}

#[test]
fn hosts_refused_at_very_different_rates_and_times_are_not_tested() {
    for (second_rate, is_tested) in [(2.0, true), (8.0, false), (0.2, false)] {
        let mut server = joint(&["a"]);
        refuse(&mut server, 30.0, "b", second_rate);
        assert_eq!(server.has_members(), is_tested, "{second_rate}");
    }
}

#[test]
fn two_refused_hosts_among_many_that_are_served_are_not_tested() {
    let mut server = joint(&["a"]);
    for n in 0..50 {
        with_answer(&format!("h{n}"), 1.0, Report::default(), |answer| {
            server.on_lone_answer(at(1.0), answer, &Policy::default(), 1);
        });
    }
    refuse(&mut server, 1.0, "b", 1.0);
    assert!(!server.has_members());
}

#[test]
fn nobody_is_welcomed_before_there_is_proof() {
    let mut server = joint(&["a", "b"]);
    server.welcome(at(1.0), "c");
    assert_eq!(members(&server), ["a", "b"]);
}

#[test]
fn a_host_that_fails_while_others_are_served_does_not_hold_them() {
    let mut server = joint(&["a", "b"]);
    assert_eq!(heard(&mut server, 100.0, "a", refusal()).outcome, REFUSED);
    assert_eq!(heard(&mut server, 101.0, "a", refusal()).outcome, REFUSED);
    let outcomes = [102.0, 104.0, 106.0].map(|seconds| {
        heard(&mut server, seconds, "b", Report::default());
        heard(&mut server, seconds + 1.0, "a", refusal()).outcome
    });
    assert_eq!(outcomes, [REFUSED, Outcome::Unknown, Outcome::Unknown]);
    assert_eq!(server.standing("a"), Some(Standing::OwnLimit));
}

#[test]
fn a_spent_quota_or_a_long_wait_binds_only_its_host() {
    let mut server = joint(&["a", "b"]);
    let retry_after = Some(secs(3600.0));
    let spent = Report { quotas: vec![Quota { remaining: Some(0), ..Quota::default() }], retry_after, ..refusal() };
    assert_eq!(heard(&mut server, 100.0, "a", spent).retry_after, None);
    assert_eq!(heard(&mut server, 100.0, "b", Report { retry_after, ..refusal() }).retry_after, Some(secs(60.0)));
}

#[test]
fn a_fixed_rate_a_scope_or_observing_rules_a_server_out() {
    let fixed = Policy { rate: RateMode::Fixed(rate(1.0)), ..Policy::default() };
    let scoped = Policy { scope: Scope::Origin, ..Policy::default() };
    for policy in [fixed, scoped, Policy { observe: true, ..Policy::default() }] {
        assert_eq!(Server::policy(&policy), None);
    }
}

#[test]
fn copies_at_one_step_pool_their_members_and_a_later_step_stands() {
    let merge = |into: &mut Server, from: &Server| {
        into.merge(&from.save(ClockOffset::NONE), at(1.0), ClockOffset::NONE, &Policy::default())
    };
    let (mut one, mut other) = (joint(&["a", "b"]), joint(&["b", "c"]));
    assert!(merge(&mut one, &other) && !merge(&mut other, &one));
    assert_eq!([members(&one), members(&other)], [["a", "b", "c"]; 2]);
    one.forget(at(1.0));
    assert!(merge(&mut one, &other) && !merge(&mut other, &one));
    assert!(!one.has_members() && !other.has_members());
}

#[test]
fn the_roster_is_bounded() {
    let stored = records::Server { members: (0..10_000).map(|n| n.to_string()).collect(), ..Default::default() };
    assert_eq!(members(&Server::restore(&stored, at(0.0), ClockOffset::NONE)).len(), 512);
}
