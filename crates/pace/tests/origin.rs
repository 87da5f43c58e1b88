//! Single decisions of an origin and its queue. Long runs are in the simulator.
#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use curtsy_pace::*;
use schema::Document;

const DAY: f64 = 86_400.0;

/// Seconds after noon on the first of January 2025, UTC.
fn at(seconds: f64) -> Moment {
    Moment::from_unix(Duration::from_secs(1_735_732_800) + Duration::from_secs_f64(seconds))
}

/// Each exit is named by its position, and leads to the account given.
fn rules(policy: Policy, accounts: &[u32]) -> Rules {
    let exits = accounts.iter().zip(0..).map(|(&account, id)| (id, account + 1, 0));
    rules_with(policy, &exits.collect::<Vec<_>>())
}

/// Each exit is an id, an account and a password.
fn rules_with(policy: Policy, exits: &[(u64, u32, u16)]) -> Rules {
    let exit = |&(id, account, login)| PoolMember {
        id: ExitId(id),
        name: "exit".into(),
        fingerprint: Fingerprint { account, login },
    };
    Rules { policy: Arc::new(policy), pool: Arc::new(ExitPool::new(exits.iter().map(exit).collect())) }
}

fn fixed(per_second: f64) -> Rules {
    rules(Policy { rate: RateMode::Fixed(Rate::per_second(per_second)), ..Policy::default() }, &[0])
}

fn refusal(retry_after: Option<u64>) -> Report {
    let retry_after = retry_after.map(Duration::from_secs);
    Report { outcome: Outcome::Pushback(Signal::TooManyRequests), retry_after, ..Report::default() }
}

fn exchange(origin: &mut Origin, rules: &Rules, now: Moment, report: &Report) -> Result<(), Wait> {
    let mut ticket = origin.admit(now, rules, &RequestInfo::default())?;
    origin.report(now, rules, &mut ticket, report);
    origin.release(now, rules, ticket);
    Ok(())
}

/// An origin after `seconds` of steady demand and no pushback.
fn crawled(rules: &Rules, seconds: f64) -> Origin {
    let (mut origin, mut now) = (Origin::new(at(0.0), rules, 0), at(0.0));
    while now < at(seconds) {
        now = exchange(&mut origin, rules, now, &Report::default()).err().and_then(|wait| wait.until).unwrap_or(now);
    }
    origin
}

fn to_json(origin: &Origin, now: Moment, rules: &Rules) -> String {
    Document { pacing: origin.save(now, rules, ClockOffset::NONE), ..Document::default() }.to_json().unwrap()
}

fn reloaded(origin: &Origin, now: Moment, rules: &Rules) -> Origin {
    let (document, lost) = Document::from_json(&to_json(origin, now, rules)).unwrap();
    assert_eq!(lost, []);
    let mut origin = Origin::restore(&document.pacing, now, rules, ClockOffset::NONE);
    origin.restarted(now, rules);
    origin
}

#[test]
fn a_request_that_was_admitted_before_its_quota_proved_spent_is_not_written() {
    let rules = fixed(100.0);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    let [mut first, mut second] = [0.0, 0.5].map(|now| origin.admit(at(now), &rules, &RequestInfo::default()).unwrap());
    let spent = Quota { limit: Some(10), remaining: Some(0), reset: Some(Duration::from_secs(60)), window: None };
    origin.report(at(1.0), &rules, &mut first, &Report { quotas: vec![spent], ..refusal(Some(60)) });
    assert_eq!(origin.depart(at(2.0), &rules, &mut second), Departure::Requeue);
}

/// Sends a request as soon as it may leave, and moves `now` to then.
fn exchange_when_ready(origin: &mut Origin, rules: &Rules, now: &mut Moment, is_asset: bool, outcome: Outcome) {
    loop {
        match origin.admit(
            *now,
            rules,
            &RequestInfo { is_asset, url: now.to_unix().as_millis() as u64, ..RequestInfo::default() },
        ) {
            Ok(mut ticket) => {
                origin.report(*now, rules, &mut ticket, &Report { outcome, ..Report::default() });
                return origin.release(*now, rules, ticket);
            }
            Err(wait) => *now = wait.until.unwrap(),
        }
    }
}

#[test]
fn a_refused_asset_is_counted_if_the_site_has_served_one_since_it_refused_a_page() {
    let (rules, refused) = (rules(Policy::default(), &[0]), refusal(None).outcome);
    for (between, note) in [(Outcome::Clean, true), (refused, false)] {
        let (mut origin, mut now) = (Origin::new(at(0.0), &rules, 0), at(0.0));
        for (is_asset, outcome) in [(false, Outcome::Clean), (false, refused), (true, between), (true, refused)] {
            exchange_when_ready(&mut origin, &rules, &mut now, is_asset, outcome);
        }
        assert_eq!(origin.snapshot(now, &rules).notes.contains(&Note::AssetsCounted), note);
    }
}

#[test]
fn good_assets_do_not_hide_failing_pages_and_scattered_bad_ones_stop_nothing() {
    let (rules, failure) = (rules(Policy::default(), &[0]), Outcome::Failure(Signal::ServerError));
    let is_held = |page: Outcome| {
        let (mut origin, mut now) = (Origin::new(at(0.0), &rules, 0), at(0.0));
        for _ in 0..3 {
            for n in 0..60 {
                exchange_when_ready(
                    &mut origin,
                    &rules,
                    &mut now,
                    true,
                    if n % 30 == 1 { failure } else { Outcome::Clean },
                );
            }
            exchange_when_ready(&mut origin, &rules, &mut now, false, page);
        }
        origin.waits_until() > now
    };
    assert_eq!([Outcome::Clean, failure].map(is_held), [false, true]);
}

#[test]
fn assets_whose_connections_open_together_are_written_apart() {
    let (rules, asset) = (rules(Policy::default(), &[0]), RequestInfo { is_asset: true, ..RequestInfo::default() });
    let mut origin = Origin::new(at(0.0), &rules, 0);
    let [mut first, mut second] = [0.0, 0.2].map(|now| origin.admit(at(now), &rules, &asset).unwrap());
    assert_eq!(origin.depart(at(5.0), &rules, &mut first), Departure::Now);
    assert!(matches!(origin.depart(at(5.0), &rules, &mut second), Departure::At(later) if later > at(5.05)));
}

#[test]
fn waiters_leave_in_order_with_retries_first_and_probes_last() {
    let (rules, mut queue, mut order) = (fixed(1.0), Queue::default(), String::new());
    let mut origin = Origin::new(at(0.0), &rules, 0);
    for (name, kind) in
        [('p', RequestKind::Probe), ('a', RequestKind::First), ('r', RequestKind::Retry), ('b', RequestKind::First)]
    {
        queue.push(RequestInfo { kind, ..RequestInfo::default() }, name);
    }
    let mut now = at(0.0);
    while let Some(alarm) = queue.admit_ready(now, &mut origin, &rules, |name, _| order.push(name)) {
        now = alarm;
    }
    assert_eq!((order.as_str(), now), ("rabp", at(3.0)));
}

#[test]
fn a_forecast_counts_the_hold_and_those_ahead() {
    let (rules, mut queue) = (fixed(1.0), Queue::default());
    let mut origin = Origin::new(at(0.0), &rules, 0);
    exchange(&mut origin, &rules, at(0.0), &refusal(Some(600))).unwrap();
    let alone = queue.forecast(at(1.0), &origin, &rules, &RequestInfo::default());
    assert!(alone.cause == Cause::Hold && (Some(at(600.0))..=Some(at(660.0))).contains(&alone.until));
    (0..1000).for_each(|_| _ = queue.push(RequestInfo::default(), ()));
    let last = queue.forecast(at(1.0), &origin, &rules, &RequestInfo::default());
    assert_eq!(last, Wait { until: alone.until.map(|until| until + Duration::from_secs(1000)), cause: Cause::Pace });
}

#[test]
fn after_a_hold_one_request_goes_first_and_a_lost_one_is_replaced() {
    let (rules, request) = (fixed(100.0), RequestInfo::default());
    let mut origin = Origin::new(at(0.0), &rules, 0);
    exchange(&mut origin, &rules, at(0.0), &refusal(None)).unwrap();
    let first = origin.admit(at(2.0), &rules, &request).unwrap();
    assert_eq!(origin.admit(at(3.0), &rules, &request).err(), Some(Wait { until: None, cause: Cause::Hold }));
    origin.release(at(3.0), &rules, first);
    let _never_reported = origin.admit(at(3.0), &rules, &request).unwrap();
    assert!(origin.admit(at(30.0), &rules, &request).is_err() && origin.admit(at(34.0), &rules, &request).is_ok());
}

#[test]
fn a_slow_connect_does_not_bunch_two_requests() {
    let rules = fixed(1.0);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    let [mut slow, mut next] = [0.0, 1.0].map(|now| origin.admit(at(now), &rules, &RequestInfo::default()).unwrap());
    assert_eq!(origin.depart(at(0.99), &rules, &mut slow), Departure::Now);
    let Departure::At(moment) = origin.depart(at(1.0), &rules, &mut next) else { panic!("sent at once") };
    assert!(moment > at(1.8) && origin.depart(moment, &rules, &mut next) == Departure::Now);
}

#[test]
fn a_hold_catches_a_request_that_is_still_connecting() {
    let rules = fixed(1.0);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    let mut connecting = origin.admit(at(0.0), &rules, &RequestInfo::default()).unwrap();
    exchange(&mut origin, &rules, at(1.0), &refusal(Some(5))).unwrap();
    assert_eq!(origin.depart(at(1.1), &rules, &mut connecting), Departure::Requeue);
}

#[test]
fn robots_txt_does_not_cost_the_first_request_a_long_interval() {
    let rules = fixed(1.0 / 60.0);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    let mut robots =
        origin.admit(at(0.0), &rules, &RequestInfo { kind: RequestKind::Robots, ..RequestInfo::default() }).unwrap();
    assert_eq!(origin.depart(at(0.0), &rules, &mut robots), Departure::Now);
    origin.set_robots_limit(at(0.1), &rules, Some(Rate::per_second(0.01)));
    let mut first = origin.admit(at(0.1), &rules, &RequestInfo::default()).unwrap();
    assert_eq!(origin.depart(at(0.1), &rules, &mut first), Departure::Now);
}

#[test]
fn forgetting_keeps_a_hold_that_the_site_asked_for() {
    let rules = fixed(1.0);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    exchange(&mut origin, &rules, at(0.0), &refusal(Some(900))).unwrap();
    let mut origin = reloaded(&origin, at(5.0), &rules);
    for (what, held) in [(Forget::Learned, true), (Forget::LearnedAndHolds, false)] {
        origin.forget(at(5.0), &rules, what);
        assert_eq!(origin.admit(at(5.0), &rules, &RequestInfo::default()).is_err(), held);
    }
}

#[test]
fn an_origin_that_has_learned_nothing_is_small_and_need_not_be_saved() {
    let rules = rules(Policy::default(), &[0]);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    (0..100).for_each(|n| exchange(&mut origin, &rules, at(f64::from(n) * 5.0), &Report::default()).unwrap());
    assert!(!origin.take_dirty() && to_json(&origin, at(495.0), &rules).len() < 1300);
    assert!(!origin.evictable(at(495.5), &rules) && origin.evictable(at(496.0), &rules));
}

#[test]
fn an_old_knee_or_one_from_another_address_is_only_a_hint() {
    let origin = crawled(&rules(Policy::default(), &[7]), 300.0);
    for (days, address, hint) in [(20.0, 7, false), (50.0, 7, true), (1.0, 8, true)] {
        let (now, rules) = (at(days * DAY), rules(Policy::default(), &[address]));
        let mut origin = reloaded(&origin, now, &rules);
        origin.tick(now, &rules);
        let snapshot = origin.snapshot(now, &rules);
        assert_eq!(snapshot.notes.contains(&Note::KneeIsAHint { knee: Rate::per_second(10.0) }), hint);
        assert_eq!((origin.probing(), snapshot.buckets[0].knee.is_none()), (hint, hint));
        assert!(snapshot.rate <= Some(Rate::per_second(6.0)));
    }
}

#[test]
fn a_scheduled_probe_waits_for_its_hours_across_a_restart() {
    let (from, to) = (jiff::civil::time(23, 0, 0, 0), jiff::civil::time(1, 0, 0, 0));
    let zone = jiff::tz::TimeZone::get("Asia/Tokyo").unwrap();
    let rules = rules(Policy { probe_hours: Some(Hours { from, to, zone }), ..Policy::default() }, &[0]);
    let mut origin = reloaded(&crawled(&rules, 300.0), at(DAY), &rules);
    let due = origin.next_probe(&rules).unwrap();
    assert!((at(27.0 * DAY)..at(31.0 * DAY)).contains(&due));
    assert!((14..16).contains(&(due.to_unix().as_secs() / 3600 % 24)), "23:00 in Tokyo is 14:00 UTC");
    for (now, probing) in [(at(20.1 * DAY), false), (at(35.0 * DAY), false), (at(35.0 * DAY + 3.5 * 3600.0), true)] {
        origin.tick(now, &rules);
        assert_eq!(origin.probing(), probing);
    }
}

#[test]
fn raising_max_rate_measures_a_lower_bound_again() {
    let mut origin = crawled(&rules(Policy::default(), &[0]), 300.0);
    let raised = rules(Policy { max_rate: Rate::per_second(50.0), ..Policy::default() }, &[0]);
    origin.reconfigure(at(600.0), &raised);
    origin.tick(at(600.0), &raised);
    assert_eq!((origin.probing(), origin.summary(at(600.0), &raised).rate), (true, Some(Rate::per_second(6.0))));
}

#[test]
fn a_stopped_probe_keeps_its_clean_stages_and_is_not_started_again() {
    let (rules, now) = (rules(Policy::default(), &[0]), at(25.0));
    let mut origin = crawled(&rules, 25.0);
    origin.stop_probe(now, &rules);
    origin.tick(now, &rules);
    let view = origin.snapshot(now, &rules).staircase.unwrap();
    assert_eq!((view.running, view.knee, view.lower_bound), (false, Some(Rate::per_second(2.0)), true));
}

#[test]
fn a_probe_that_cannot_run_says_why() {
    let (auto, now) = (rules(Policy::default(), &[0]), at(0.0));
    let start = |rules: &Rules, plan| Origin::new(now, rules, 0).start_probe(now, rules, plan);
    let too_fast = Plan { stages: vec![Rate::per_second(11.0)], ..Plan::default() };
    assert_eq!(start(&auto, too_fast), Err(ProbeRefused::TooFast(Rate::per_second(10.0))));
    assert_eq!(start(&auto, Plan { exit: Some(ExitId(9)), ..Plan::default() }), Err(ProbeRefused::NoSuchExit));
    assert_eq!(start(&fixed(1.0), Plan::default()), Err(ProbeRefused::NotAuto));
    let mut origin = Origin::new(now, &auto, 0);
    let twice = [(); 2].map(|()| origin.start_probe(now, &auto, Plan::default()));
    assert_eq!(twice, [Ok(()), Err(ProbeRefused::Busy)]);
}

#[test]
fn the_textbook_estimate_is_exact() {
    let plan =
        Plan { stages: [1.0, 2.0, 99.0].map(Rate::per_second).to_vec(), requests_per_stage: 40, ..Plan::default() };
    assert_eq!(estimate(&Policy::default(), &plan), (80, Duration::from_secs(60)));
}

#[test]
fn copies_divide_the_rate_and_never_raise_it() {
    let rules = rules(Policy::default(), &[0]);
    let (whole, mut sent) = (crawled(&rules, 25.0), Vec::new());
    for copy in 0..4 {
        let (mut origin, mut now) = (reloaded(&whole, at(25.0), &rules), at(25.0) + Duration::from_nanos(copy));
        origin.set_share(now, &rules, std::num::NonZeroU32::new(4));
        while now < at(125.0) {
            match exchange(&mut origin, &rules, now, &Report::default()) {
                Ok(()) => sent.push(now),
                Err(wait) => now = wait.until.unwrap(),
            }
        }
        origin.set_share(now, &rules, None);
        assert_eq!((origin.probing(), origin.summary(now, &rules).rate), (true, Some(Rate::per_second(4.0))));
    }
    sent.sort();
    sent.dedup_by(|a, b| a.since(*b) < Duration::from_millis(1));
    assert!((396..=400).contains(&sent.len()), "{} requests apart from each other", sent.len());
}

#[test]
fn the_holds_and_spent_quotas_of_a_copy_are_kept_without_its_cut() {
    let quota = Quota { remaining: Some(0), reset: Some(Duration::from_secs(90)), ..Quota::default() };
    for scope in [Scope::Exit, Scope::Origin] {
        for report in [refusal(Some(90)), Report { quotas: vec![quota], ..Report::default() }] {
            let rules = rules(Policy { scope, ..Policy::clone(&fixed(1.0).policy) }, &[0, 1]);
            let [mut ours, mut theirs] = [(); 2].map(|()| Origin::new(at(0.0), &rules, 0));
            exchange(&mut theirs, &rules, at(0.0), &report).unwrap();
            ours.keep_commitments_of(at(1.0), &rules, &theirs, Inherit::Waits);
            let request = RequestInfo { exit: Some(ExitId(0)), ..RequestInfo::default() };
            assert!(ours.admit(at(89.0), &rules, &request).is_err() && ours.admit(at(100.0), &rules, &request).is_ok());
            assert_eq!(ours.summary(at(110.0), &rules).rate, Some(Rate::per_second(1.0)));
        }
    }
}

#[test]
fn an_abandoned_probe_leaves_the_knee_and_the_schedule_as_they_were() {
    let (rules, now) = (rules(Policy::default(), &[0]), at(400.0));
    let mut origin = crawled(&rules, 300.0);
    let before = (origin.summary(now, &rules).knee, origin.next_probe(&rules));
    origin.start_probe(now, &rules, Plan::default()).unwrap();
    origin.abandon_probe(now, &rules);
    assert_eq!((origin.summary(now, &rules).knee, origin.next_probe(&rules)), before);
    assert!(origin.snapshot(now, &rules).staircase.is_some_and(|view| !view.running && view.knee.is_none()));
}

#[test]
fn a_requested_probe_outlasts_a_hold_on_all_exits() {
    for is_held_first in [true, false] {
        let rules = rules(Policy::default(), &[0, 1]);
        let mut origin = crawled(&rules, 300.0);
        if is_held_first {
            origin.feedback(at(400.0), &rules, None, Some(Duration::from_secs(5)));
        }
        origin.start_probe(at(401.0), &rules, Plan::default()).unwrap();
        if !is_held_first {
            origin.feedback(at(402.0), &rules, None, Some(Duration::from_secs(5)));
        }
        assert!(origin.probing());
        exchange(&mut origin, &rules, at(500.0), &Report::default()).unwrap();
        let view = origin.snapshot(at(500.0), &rules).staircase.unwrap();
        assert_eq!((view.trigger, view.running), (Trigger::Manual, true));
    }
}

#[test]
fn exits_show_their_own_rates_during_a_hold_on_all() {
    let rules = rules(Policy::clone(&fixed(2.0).policy), &[0, 1]);
    let mut origin = crawled(&rules, 10.0);
    origin.feedback(at(11.0), &rules, None, Some(Duration::from_secs(5)));
    let rates: Vec<_> = origin.snapshot(at(12.0), &rules).buckets.iter().map(|bucket| bucket.rate).collect();
    assert_eq!(rates, [Some(Rate::per_second(2.0)); 2]);
}

#[test]
fn a_probe_that_is_parked_at_an_announced_limit_is_not_in_the_way() {
    let (rules, now) = (rules(Policy::default(), &[0]), at(0.0));
    let mut origin = Origin::new(now, &rules, 0);
    origin.set_robots_limit(now, &rules, Some(Rate::per_second(0.5)));
    assert_eq!([(); 2].map(|()| origin.start_probe(now, &rules, Plan::default())), [Ok(()), Ok(())]);
}

#[test]
fn a_quota_that_binds_shows_in_the_rate() {
    let (rules, minute) = (fixed(10.0), Some(Duration::from_secs(60)));
    let mut origin = Origin::new(at(0.0), &rules, 0);
    let quotas = vec![Quota { limit: Some(30), remaining: Some(5), reset: minute, window: minute }];
    exchange(&mut origin, &rules, at(0.0), &Report { quotas, ..Report::default() }).unwrap();
    assert_eq!(origin.summary(at(1.0), &rules).rate, Some(Rate::per_second(0.5)));
}

#[test]
fn a_hold_keeps_its_length_on_a_clock_that_differs() {
    let rules = fixed(1.0);
    let mut origin = Origin::new(at(0.0), &rules, 0);
    exchange(&mut origin, &rules, at(0.0), &refusal(Some(60))).unwrap();
    let stored = origin.save(at(1.0), &rules, ClockOffset::NONE);
    let offset = ClockOffset::new(at(DAY), ClockOffset::NONE.time(at(1.0)));
    let restored = Origin::restore(&stored, at(DAY), &rules, offset);
    assert_eq!(restored.summary(at(DAY), &rules), origin.summary(at(1.0), &rules));
    assert_eq!(restored.save(at(DAY), &rules, offset), stored);
}

#[test]
fn without_its_search_or_its_knee_an_origin_resumes_no_faster() {
    let rules = rules(Policy::default(), &[0]);
    let mut origin = crawled(&rules, 5.0);
    exchange(&mut origin, &rules, at(6.0), &refusal(Some(60))).unwrap();
    let before = origin.summary(at(7.0), &rules);
    assert!(before.rate < Some(Rate::per_second(0.5)), "{before:?}");
    for keeps_learned in [true, false] {
        let mut stored = origin.save(at(7.0), &rules, ClockOffset::NONE);
        stored.working = None;
        stored.learned.take_if(|_| !keeps_learned);
        let mut restored = Origin::restore(&stored, at(7.0), &rules, ClockOffset::NONE);
        assert_eq!(restored.summary(at(7.0), &rules).held_for, before.held_for);
        exchange(&mut restored, &rules, at(80.0), &Report::default()).unwrap();
        assert!(
            restored.probing() && restored.summary(at(80.0), &rules).rate <= before.rate.map(|rate| rate.times(1.001))
        );
    }
}

/// Which of the exits in `after` are held and cut, once exit 0 of `before` has been refused.
fn restricted_after(before: &[(u64, u32, u16)], after: &[(u64, u32, u16)], is_in_flight: bool) -> Vec<u64> {
    let policy = Policy { scope: Scope::Exit, ..Policy::clone(&fixed(1.0).policy) };
    let (old, new) = (rules_with(policy.clone(), before), rules_with(policy, after));
    let on = |id| RequestInfo { exit: Some(ExitId(id)), ..RequestInfo::default() };
    let mut origin = Origin::new(at(0.0), &old, 0);
    let mut ticket = origin.admit(at(0.0), &old, &on(0)).unwrap();
    origin.report(at(0.0), &old, &mut ticket, &Report::default());
    origin.release(at(0.0), &old, ticket);
    let mut ticket = origin.admit(at(1.0), &old, &on(0)).unwrap();
    let rules = if is_in_flight { &new } else { &old };
    origin.reconfigure(at(1.0), rules);
    origin.report(at(1.0), rules, &mut ticket, &refusal(Some(600)));
    origin.release(at(1.0), rules, ticket);

    let mut origin = reloaded(&origin, at(2.0), &new);
    let mut held = Vec::new();
    for (&(id, ..), second) in after.iter().zip(5..) {
        if origin.admit(at(second.into()), &new, &on(id)).is_err() {
            held.push(id);
        }
    }
    for bucket in origin.snapshot(at(20.0), &new).buckets {
        let is_held = held.contains(&bucket.exit.unwrap().0);
        assert!(!is_held || bucket.rate == Some(Rate::per_second(0.5)), "{bucket:?}");
    }
    held
}

#[test]
fn a_hold_and_a_cut_follow_the_way_out_and_not_its_name() {
    let before = [(0, 10, 1), (1, 11, 1)];
    for is_in_flight in [false, true] {
        let held = |after: &[_]| restricted_after(&before, after, is_in_flight);
        assert_eq!(held(&[(5, 10, 1), (1, 11, 1)]), [5], "renamed");
        assert_eq!(held(&[(1, 10, 1), (0, 11, 1)]), [1], "names swapped");
        assert_eq!(held(&[(0, 10, 2), (1, 11, 1)]), [0], "a new password");
        assert_eq!(held(&[(5, 10, 2), (6, 11, 2)]), [5], "a new password, and so a new generated name");
        assert_eq!(held(&[(5, 12, 1), (1, 11, 1)]), [0u64; 0], "another exit altogether");
    }
    let sessions_in_passwords =
        restricted_after(&[(0, 10, 1), (1, 10, 2)], &[(5, 10, 3), (6, 10, 4), (7, 11, 1)], false);
    assert_eq!(sessions_in_passwords, [5, 6]);
}

#[test]
fn another_name_for_the_site_takes_over_its_hold_and_its_cut() {
    let rules = fixed(1.0);
    let mut theirs = crawled(&rules, 3.0);
    exchange(&mut theirs, &rules, at(4.0), &refusal(Some(90))).unwrap();
    let mut ours = Origin::new(at(5.0), &rules, 0);
    ours.keep_commitments_of(at(5.0), &rules, &theirs, Inherit::WaitsAndCuts);
    assert_eq!(ours.summary(at(5.0), &rules), theirs.summary(at(5.0), &rules));
    assert_eq!(ours.summary(at(5.0), &rules).rate, Some(Rate::per_second(0.5)));
}

#[path = "origin/quotas.rs"]
mod quotas;
