use schema::export::Scope::{self, AllExits, EachExit, Exit};

use super::*;
use crate::fixtures::{assert_near, at, knee, rules, secs};
use crate::measurements::RouteKnee;
use crate::{ExitId, Outcome, Plan, Policy, Report, RequestInfo, Route, Signal};

const DAY: f64 = 86_400.0;

struct Bench {
    origin: Origin,
    rules: Rules,
}

impl Bench {
    fn new(exits: u64) -> Self {
        let rules = rules(Policy::default(), exits);
        Self { origin: Origin::new(at(0.0), &rules, 1), rules }
    }

    fn import(&mut self, seconds: f64, knees: &[ExitKnee]) -> Vec<Uptake> {
        let offered = Measurements { knees: knees.to_vec(), ..Measurements::default() };
        self.origin.import(at(seconds), &self.rules, &offered).knees
    }

    fn answer(&mut self, seconds: f64, report: &Report) {
        let (now, rules) = (at(seconds), &self.rules);
        let exit = self.origin.scopes.exits.table.lead().map(|lead| lead.exit());
        let request = RequestInfo { url: seconds as u64, exit, ..RequestInfo::default() };
        let mut ticket = self.origin.admit(now, rules, &request).unwrap();
        self.origin.report(now, rules, &mut ticket, report);
        self.origin.release(now, rules, ticket);
    }

    fn refuse(&mut self, seconds: f64) {
        self.answer(seconds, &Report::default());
        let (outcome, retry_after) = (Outcome::Pushback(Signal::TooManyRequests), Some(secs(100.0)));
        self.answer(seconds + 2.0, &Report { outcome, retry_after, ..Report::default() });
    }

    #[track_caller]
    fn assert_rate(&self, seconds: f64, per_second: f64) {
        assert_near(self.origin.summary(at(seconds), &self.rules).rate.unwrap(), per_second);
    }
}

/// Measured `seconds` after the start, or before it if that is negative.
fn offer(exit: u64, scope: Scope, per_second: f64, seconds: f64) -> ExitKnee {
    let measured_at = if seconds < 0.0 { at(0.0) - secs(-seconds) } else { at(seconds) };
    let knee = Knee { measured_at, ..knee(per_second) };
    ExitKnee { exit: Some(ExitId(exit)), scope, knee, max_in_flight: None }
}

#[test]
fn a_knee_ends_the_first_search_and_is_measured_again_by_its_own_date() {
    let mut bench = Bench::new(1);
    bench.answer(0.0, &Report::default());
    assert_eq!(bench.import(1.0, &[offer(0, Exit, 10.0, -DAY)]), [Uptake::Taken]);
    bench.answer(2.0, &Report::default());
    bench.assert_rate(2.0, 6.0);
    let due = bench.origin.next_probe(&bench.rules).unwrap();
    assert!(!bench.origin.probing() && due > at(DAY) && due + secs(DAY) <= at(0.0) + bench.rules.policy.probe_every);
}

#[test]
fn only_a_newer_knee_replaces_one() {
    let mut bench = Bench::new(1);
    bench.import(100.0, &[offer(0, Exit, 10.0, 50.0)]);
    for seconds in [10.0, 50.0, 50.1] {
        assert_eq!(bench.import(100.0, &[offer(0, Exit, 2.0, seconds)]), [Uptake::Skipped(NotTaken::NotNewer)]);
    }
    assert_eq!(bench.import(100.0, &[offer(0, Exit, 2.0, 1e6)]), [Uptake::Skipped(NotTaken::Postdated)]);
    bench.assert_rate(100.0, 6.0);
    assert_eq!(bench.import(100.0, &[offer(0, Exit, 15.0, 60.0)]), [Uptake::Taken]);
    bench.assert_rate(100.0, 9.0);
}

#[test]
fn a_cut_origin_takes_only_a_lower_knee_and_keeps_its_cut_hold_and_pause() {
    let mut bench = Bench::new(1);
    bench.import(0.0, &[offer(0, Exit, 10.0, 0.0)]);
    bench.refuse(1.0);
    bench.origin.pause(at(4.0));
    let held_until = bench.origin.waits_until();
    assert_eq!(bench.import(20.0, &[offer(0, Exit, 15.0, 10.0)]), [Uptake::Skipped(NotTaken::Cut)]);
    bench.assert_rate(20.0, 3.0);
    assert_eq!(bench.import(20.0, &[offer(0, Exit, 5.0, 10.0)]), [Uptake::Taken]);
    bench.assert_rate(20.0, 1.5);
    assert!(bench.origin.is_paused() && bench.origin.waits_until() == held_until && held_until >= at(103.0));
}

#[test]
fn a_held_origin_goes_on_at_the_rate_that_it_had() {
    let mut bench = Bench::new(1);
    bench.answer(0.0, &Report { retry_after: Some(secs(100.0)), ..Report::default() });
    let before = bench.origin.summary(at(1.0), &bench.rules);
    assert_eq!(bench.import(1.0, &[offer(0, Exit, 15.0, 0.0)]), [Uptake::Taken]);
    bench.assert_rate(1.0, before.rate.unwrap().get());
    assert!(bench.origin.waits_until() >= at(100.0));
}

#[test]
fn a_search_that_was_asked_for_or_has_been_refused_goes_on() {
    let (mut asked, mut refused) = (Bench::new(1), Bench::new(1));
    asked.origin.start_probe(at(0.0), &asked.rules, Plan::default()).unwrap();
    refused.refuse(0.0);
    for mut bench in [asked, refused] {
        assert_eq!(bench.import(5.0, &[offer(0, Exit, 10.0, -5.0)]), [Uptake::Skipped(NotTaken::BeingMeasured)]);
        assert!(bench.origin.probing());
    }
}

#[test]
fn a_knee_of_an_unknown_exit_or_an_old_one_only_sets_where_the_search_starts() {
    for (offer, reason) in
        [(offer(7, Exit, 20.0, 0.0), NotTaken::UnknownExit), (offer(0, Exit, 20.0, -400.0 * DAY), NotTaken::Expired)]
    {
        let mut bench = Bench::new(1);
        assert_eq!(bench.import(0.0, &[offer]), [Uptake::Hint(reason)]);
        bench.answer(1.0, &Report::default());
        bench.assert_rate(1.0, 6.0);
        assert!(bench.origin.probing() && bench.origin.measured_at().is_none());
    }
}

#[test]
fn a_pool_takes_each_scope_and_exports_it_again() {
    let knees: [&[ExitKnee]; 2] =
        [&[offer(1, EachExit, 10.0, 0.0), offer(2, Exit, 2.0, -9.0)], &[offer(0, AllExits, 5.0, 0.0)]];
    for knees in knees {
        let mut bench = Bench::new(3);
        bench.answer(0.0, &Report::default());
        assert!(bench.import(1.0, knees).iter().all(|uptake| *uptake == Uptake::Taken));
        bench.answer(5.0, &Report::default());
        assert!(!bench.origin.probing());
        assert_eq!(bench.origin.export(at(5.0), &bench.rules).knees, knees);
        assert!(bench.import(6.0, knees).iter().all(|uptake| *uptake == Uptake::Skipped(NotTaken::NotNewer)));
    }
}

#[test]
fn one_exits_knee_serves_a_pool_that_has_none() {
    let mut bench = Bench::new(3);
    bench.import(1.0, &[offer(2, Exit, 10.0, 0.0)]);
    assert_eq!(bench.origin.export(at(1.0), &bench.rules).knees, [offer(2, EachExit, 10.0, 0.0)]);
}

#[test]
fn a_pool_with_a_cut_exit_takes_no_knee_that_could_speed_it_up() {
    let mut bench = Bench::new(3);
    bench.import(0.0, &[offer(0, EachExit, 5.0, 0.0)]);
    bench.refuse(1.0);
    for scope in [Exit, EachExit, AllExits] {
        assert_eq!(bench.import(20.0, &[offer(1, scope, 15.0, 10.0)]), [Uptake::Skipped(NotTaken::Cut)]);
    }
}

#[test]
fn an_imported_route_slows_only_its_own_requests() {
    let (mut bench, route) = (Bench::new(1), Route::of(false, "/search"));
    let routes = vec![RouteKnee { route, knee: knee(0.1), refusals: 3 }];
    let offered = Measurements { knees: vec![offer(0, Exit, 10.0, 0.0)], routes, assets_counted_until: Some(at(50.0)) };
    bench.origin.import(at(0.0), &bench.rules, &offered);
    assert_eq!(bench.origin.export(at(0.0), &bench.rules), offered);
    let mut leaves = |seconds, path| {
        let request = RequestInfo { template: Route::of(false, path), ..RequestInfo::default() };
        bench.origin.admit(at(seconds), &bench.rules, &request).is_ok()
    };
    assert_eq!([leaves(1.0, "/search/7"), leaves(2.0, "/search/8"), leaves(3.0, "/item/1")], [true, false, true]);
}
