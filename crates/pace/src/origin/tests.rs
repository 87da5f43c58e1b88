use super::*;
use crate::ExitId;
use crate::fixtures::{at, rate, rules, secs};
use crate::wait::Obstacle;
use crate::{Outcome, Policy, Quota, RateMode, Report, Signal, Source};

fn fixed(exits: u64) -> Rules {
    rules(Policy { rate: RateMode::Fixed(rate(1.0)), ..Policy::default() }, exits)
}

/// Returns the names of the events, and when a retry could leave.
fn exchange(origin: &mut Origin, seconds: f64, url: u64, report: &Report) -> (Vec<&'static str>, Option<Moment>) {
    let (now, rules) = (at(seconds), &fixed(1));
    let mut ticket = origin.admit(now, rules, &RequestInfo { url, ..RequestInfo::default() }).unwrap();
    origin.report(now, rules, &mut ticket, report);
    let retry_at = origin.claim_retry(now, rules, &ticket);
    origin.release(now, rules, ticket);
    (origin.take_events().iter().map(|event| event.kind.name()).collect(), retry_at)
}

fn refusal() -> Report {
    Report { outcome: Outcome::Pushback(Signal::TooManyRequests), ..Report::default() }
}

#[test]
fn a_spent_quota_explains_a_refusal_unless_its_reset_is_already_here() {
    for (reset, events) in [(30.0, &["pushback", "quota-spent"][..]), (0.1, &["pushback", "cut", "held"])] {
        let mut origin = Origin::new(at(0.0), &fixed(1), 0);
        exchange(&mut origin, 0.0, 0, &Report::default());
        let quotas = vec![Quota { remaining: Some(0), reset: Some(secs(reset)), ..Quota::default() }];
        assert_eq!(exchange(&mut origin, 1.0, 0, &Report { quotas, ..refusal() }).0, events);
    }
}

#[test]
fn a_url_that_is_always_refused_is_not_retried_but_its_retry_after_holds() {
    let mut origin = Origin::new(at(0.0), &fixed(1), 0);
    let outcomes = [0.0, 100.0, 200.0, 300.0].map(|seconds| {
        exchange(&mut origin, seconds, 1, &Report::default());
        exchange(&mut origin, seconds + 50.0, 7, &Report { retry_after: Some(secs(20.0)), ..refusal() })
    });
    assert!(outcomes[2].1 >= Some(at(270.0)));
    assert_eq!(outcomes[3], (vec!["pushback", "url-always-refused", "held"], None));
}

#[test]
fn a_forecast_counts_only_those_who_wait_for_the_same_thing() {
    let rules = fixed(2);
    let origin = Origin::new(at(0.0), &rules, 0);
    let ten_at_exit_0 = |obstacle| if obstacle == Some(Obstacle::Exit(ExitId(0))) { 10 } else { 0 };
    let until = |exit| {
        forecast(
            &origin,
            at(0.0),
            &rules,
            &RequestInfo { exit: Some(ExitId(exit)), ..RequestInfo::default() },
            ten_at_exit_0,
        )
        .until
    };
    assert_eq!([0, 1].map(until), [Some(at(10.0)), Some(at(0.0))]);
}

#[test]
fn the_lower_of_the_configured_rate_and_robots_txt_is_shown_as_binding() {
    for (robots, source) in [(0.5, Source::Robots), (2.0, Source::FixedRate)] {
        let mut origin = Origin::new(at(0.0), &fixed(1), 0);
        origin.set_robots_limit(at(0.0), &fixed(1), Some(rate(robots)));
        let limits = origin.snapshot(at(0.0), &fixed(1)).limits;
        assert_eq!(Vec::from_iter(limits.iter().filter(|limit| limit.binding).map(|limit| limit.source)), [source]);
    }
}
