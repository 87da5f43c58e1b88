use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::time::Duration;

use http::Method;

use super::{Case, Finding, holds, repeats, replies};
use crate::rig::Protocol;
use crate::soak::record::{Act, Answer, Call, Edit, End, Fault, Record, Visit};

const EXIT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const OTHER_EXIT: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 1, 2));
const HOLD: Act = Act::Refuse { status: 429, retry_after: Some(Duration::from_secs(3)) };
const BARE: Act = Act::Refuse { status: 429, retry_after: None };
const LATE: Act = Act::RefuseLate { silence: Duration::from_secs(1), hold: Duration::from_secs(3) };
const EDITS: [Fault; 3] = [Fault::Edit(Edit::Groups), Fault::Edit(Edit::ExitNames), Fault::Edit(Edit::Passwords)];
const RESET: Act = Act::Reset(Duration::ZERO);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Requests that were all made at the start, each with its visits, and each given the reply to its last.
fn record(calls: &[&[(u64, Act)]]) -> Record {
    let mut record = Record { heartbeats: (0..400).map(|beat| ms(50 * beat)).collect(), ..Record::default() };
    for (call, visits) in calls.iter().enumerate() {
        let visit = |&(at, act)| Visit { call, site: 0, exit: EXIT, at: ms(at), is_upload_true: true, act, length: 10 };
        record.visits.extend(visits.iter().map(visit));
    }
    record.visits.sort_by_key(|visit| visit.at);
    for call in 0..calls.len() {
        let (reply, last) = record.visits.iter().enumerate().rfind(|(_, visit)| visit.call == call).unwrap();
        let answer =
            Answer { status: last.act.status(), outcome: "ok".into(), reply: Some(reply), length: 10, is_true: true };
        record.calls.push(Call {
            site: 0,
            method: Method::GET,
            protocol: Protocol::Plain,
            span: ms(0)..last.answered_at() + ms(5),
            connection_used: ms(0),
            answer: Some(answer),
            end: End::Complete,
        });
    }
    record
}

fn with(mut record: Record, change: impl FnOnce(&mut Record)) -> Record {
    change(&mut record);
    record
}

fn suffering(record: Record, fault: Fault, during: Range<u64>) -> Record {
    with(record, |record| record.faults.push((fault, ms(during.start)..ms(during.end))))
}

/// Leaves out the complaint that a promise was not put to the test.
fn breaks(judge: fn(&Case) -> Finding, record: &Record) -> bool {
    judge(&Case::new(record)).violations.iter().any(|violation| violation.contains("request"))
}

/// A refusal at one second, retried in good time, and another request.
fn visit_after_refusal(at: u64) -> Record {
    record(&[&[(1000, HOLD), (9000, Act::Serve)], &[(at, Act::Serve)]])
}

#[test]
fn a_record_that_tests_nothing_does_not_pass() {
    assert!(super::judge(&Record::default()).iter().all(|finding| !finding.violations.is_empty()));
}

#[test]
fn only_requests_in_flight_may_arrive_during_a_hold() {
    for (at, is_violation) in [(900, false), (1100, false), (1400, true), (3900, true), (4000, false)] {
        assert_eq!(breaks(holds::judge, &visit_after_refusal(at)), is_violation, "at {at} ms");
    }
}

#[test]
fn a_hold_binds_one_site_and_one_exit() {
    assert!(!breaks(holds::judge, &with(visit_after_refusal(2000), |record| record.visits[1].exit = OTHER_EXIT)));
    assert!(!breaks(holds::judge, &with(visit_after_refusal(2000), |record| record.visits[1].site = 1)));
}

#[test]
fn a_slow_machine_gets_longer_to_read_a_refusal() {
    let slow = |record: &mut Record| record.heartbeats = (0..100).map(|beat| ms(200 * beat)).collect();
    assert!(!breaks(holds::judge, &with(visit_after_refusal(2000), slow)));
    assert!(breaks(holds::judge, &with(visit_after_refusal(3000), slow)));
}

#[test]
fn a_request_that_follows_from_the_refusal_was_not_in_flight() {
    assert!(breaks(holds::judge, &record(&[&[(1000, HOLD), (1010, Act::Serve)]])));
    let passed_on = || record(&[&[(1000, HOLD)], &[(1020, Act::Serve)]]);
    assert!(!breaks(holds::judge, &passed_on()));
    assert!(breaks(holds::judge, &with(passed_on(), |record| record.calls[1].span.start = ms(1010))));
}

#[test]
fn a_lone_refusal_without_a_time_holds_for_a_second() {
    assert!(breaks(holds::judge, &record(&[&[(1000, BARE)], &[(1700, Act::Serve)]])));
    assert!(!breaks(holds::judge, &record(&[&[(1000, BARE)], &[(2000, Act::Serve)]])));
    assert!(!breaks(holds::judge, &record(&[&[(990, RESET)], &[(1000, BARE)], &[(1700, Act::Serve)]])));
}

#[test]
fn a_refusal_that_curtsy_may_not_have_read_binds_nobody() {
    let hung_up =
        |at| move |record: &mut Record| (record.calls[0].end, record.calls[0].span.end) = (End::HungUp, ms(at));
    assert!(!breaks(holds::judge, &with(visit_after_refusal(2000), hung_up(1001))));
    assert!(breaks(holds::judge, &with(visit_after_refusal(2000), hung_up(1900))));
    assert!(!breaks(holds::judge, &suffering(visit_after_refusal(2000), Fault::ExitDeath(EXIT), 1001..1500)));
    assert!(breaks(holds::judge, &suffering(visit_after_refusal(2000), Fault::ExitDeath(OTHER_EXIT), 1001..1500)));
}

#[test]
fn a_hold_outlives_a_kill_once_there_was_time_and_room_to_save_it() {
    let killed = |at| suffering(visit_after_refusal(3000), Fault::Kill, at..at + 100);
    assert!(breaks(holds::judge, &killed(2000)));
    assert!(!breaks(holds::judge, &killed(1400)));
    for fault in [Fault::FullDisk, Fault::StalledDisk] {
        assert!(!breaks(holds::judge, &suffering(killed(2000), fault, 500..2500)));
        assert!(breaks(holds::judge, &suffering(killed(2000), fault, 1900..2500)));
    }
}

#[test]
fn no_disk_reload_or_edit_excuses_a_living_process() {
    for fault in [Fault::FullDisk, Fault::StalledDisk, Fault::Reload].into_iter().chain(EDITS) {
        assert!(breaks(holds::judge, &suffering(visit_after_refusal(2000), fault, 500..2500)), "{fault:?}");
    }
}

#[test]
fn a_hold_outlives_an_edit_at_a_restart_and_its_violation_names_the_edit() {
    for edit in EDITS {
        let record = suffering(suffering(visit_after_refusal(3000), Fault::Kill, 2000..2100), edit, 2000..2100);
        let violations = holds::judge(&Case::new(&record)).violations;
        assert!(matches!(&violations[..], [only] if only.contains(&format!("{edit:?}"))), "{violations:?}");
    }
}

#[test]
fn holds_are_not_put_to_the_test_unless_one_spans_an_edit() {
    let passes = |at| {
        let record = suffering(visit_after_refusal(5000), EDITS[0], at..at + 10);
        holds::judge(&Case::new(&record)).violations.is_empty()
    };
    assert!(passes(2000));
    assert!(!passes(6000));
}

#[test]
fn the_hold_of_a_late_refusal_begins_when_it_is_written() {
    for (at, is_violation) in [(1800, false), (2100, false), (2400, true), (4900, true), (5000, false)] {
        let record = record(&[&[(1000, LATE)], &[(at, Act::Serve)]]);
        assert_eq!(breaks(holds::judge, &record), is_violation, "at {at} ms");
    }
}

#[test]
fn each_method_is_repeated_only_as_far_as_is_safe() {
    let cases: [(Method, &[Act], bool); 10] = [
        (Method::GET, &[HOLD, Act::Stall, Act::Serve], false),
        (Method::GET, &[HOLD, HOLD, HOLD, Act::Serve], true),
        (Method::GET, &[Act::Serve, Act::Serve], false),
        (Method::PUT, &[Act::Serve, Act::Serve], true),
        (Method::GET, &[RESET; 6], false),
        (Method::GET, &[RESET; 7], true),
        (Method::PUT, &[RESET, Act::Serve], false),
        (Method::PUT, &[RESET, RESET, Act::Serve], true),
        (Method::PUT, &[HOLD, Act::Serve], true),
        (Method::POST, &[RESET, Act::Serve], true),
    ];
    for (method, acts, is_violation) in cases {
        let visits: Vec<_> = (1000..).zip(acts.iter().copied()).collect();
        let record = with(record(&[&visits]), |record| record.calls[0].method = method.clone());
        assert_eq!(breaks(repeats::judge, &record), is_violation, "{method} {acts:?}");
    }
}

#[test]
fn a_dead_exit_excuses_a_second_get_but_no_second_post() {
    let twice = || suffering(record(&[&[(1000, Act::Serve), (1200, Act::Serve)]]), Fault::ExitDeath(EXIT), 1001..1100);
    assert!(!breaks(repeats::judge, &twice()));
    assert!(breaks(repeats::judge, &with(twice(), |record| record.calls[0].method = Method::POST)));
}

#[test]
fn neither_a_refused_request_nor_a_control_may_change_its_exit() {
    let twice = record(&[&[(1000, Act::Serve), (1200, Act::Serve)]]);
    assert!(breaks(repeats::judge, &with(twice, |record| record.visits[1].exit = OTHER_EXIT)));
    assert!(breaks(repeats::judge, &with(visit_after_refusal(5000), |record| record.visits[2].exit = OTHER_EXIT)));
    let late = record(&[&[(1000, LATE), (9000, Act::Serve)]]);
    assert!(breaks(repeats::judge, &with(late, |record| record.visits[1].exit = OTHER_EXIT)));
}

#[test]
fn any_change_to_a_reply_or_an_upload_is_found() {
    let honest = || record(&[&[(1000, Act::Serve)], &[(1100, Act::Serve)]]);
    assert!(!breaks(replies::judge_truth, &honest()));
    let changes: [fn(&mut Answer); 6] = [
        |answer| answer.reply = Some(1),
        |answer| answer.reply = None,
        |answer| answer.status = 503,
        |answer| answer.is_true = false,
        |answer| answer.length -= 1,
        |answer| answer.length += 1,
    ];
    for change in changes {
        let record = with(honest(), |record| change(record.calls[0].answer.as_mut().unwrap()));
        assert!(breaks(replies::judge_truth, &record), "{:?}", record.calls[0]);
    }
    assert!(breaks(replies::judge_truth, &with(honest(), |record| record.visits[0].is_upload_true = false)));
    assert!(breaks(replies::judge_truth, &with(honest(), |record| record.visits[0].site = 1)));
}

#[test]
fn only_a_kill_excuses_a_connection_that_closes_without_an_answer() {
    let ending = |end| with(record(&[&[(1000, RESET)]]), |it| (it.calls[0].answer, it.calls[0].end) = (None, end));
    let broken = || ending(End::Broken("reset".into()));
    assert!(breaks(replies::judge_answers, &broken()));
    assert!(breaks(replies::judge_answers, &suffering(broken(), Fault::Kill, 2000..2100)));
    assert!(!breaks(replies::judge_answers, &suffering(broken(), Fault::Kill, 1001..1100)));
    assert!(breaks(replies::judge_answers, &suffering(ending(End::NeverEnded), Fault::Kill, 1001..1100)));
}

#[test]
fn a_reply_may_break_off_or_become_an_error_only_if_the_site_failed() {
    let spoilers: [fn(&mut Record); 2] = [
        |record| record.calls[0].end = End::Broken("reset".into()),
        |record| record.calls[0].answer.as_mut().unwrap().outcome = "upstream-error".into(),
    ];
    for spoil in spoilers {
        assert!(breaks(replies::judge_answers, &with(record(&[&[(1000, Act::Serve)]]), spoil)));
        assert!(!breaks(replies::judge_answers, &with(record(&[&[(1000, Act::ResetInBody)]]), spoil)));
    }
}
