use super::*;
use crate::Quota;
use crate::fixtures::{at, policy_at, secs};

/// Hears that `remaining` of 100 are left for a minute, in answer to a request sent at `sent`.
fn hear(quotas: &mut Quotas, request: RequestInfo, sent: f64, remaining: u64, in_flight: u32) -> QuotaChange {
    let quota = Quota { limit: Some(100), remaining: Some(remaining), reset: Some(secs(60.0)), window: None };
    let report = Report { quotas: vec![quota], ..Report::default() };
    quotas.update(at(10.0), &Ticket::new(at(sent), ExitId(0), request), &report, in_flight, &Policy::default())
}

fn is_blocked(quotas: &Quotas, request: RequestInfo) -> bool {
    quotas.check(&request, &policy_at(69.0)).is_err()
}

#[test]
fn a_spent_quota_blocks_only_its_own_credential() {
    let mut quotas = Quotas::default();
    let spender = RequestInfo { credential: 1, ..RequestInfo::default() };
    assert_eq!(hear(&mut quotas, spender, 9.0, 0, 0).spent_until, Some(at(70.0)));
    assert!(is_blocked(&quotas, spender) && !is_blocked(&quotas, RequestInfo::default()));
}

#[test]
fn requests_in_flight_are_taken_off_the_count() {
    let mut quotas = Quotas::default();
    assert_eq!(hear(&mut quotas, RequestInfo::default(), 9.0, 3, 3).spent_until, None);
    assert!(is_blocked(&quotas, RequestInfo::default()));
}

#[test]
fn an_overtaken_answer_does_not_bring_back_an_old_count() {
    let mut quotas = Quotas::default();
    hear(&mut quotas, RequestInfo::default(), 9.0, 0, 0);
    hear(&mut quotas, RequestInfo::default(), 8.0, 90, 0);
    assert!(is_blocked(&quotas, RequestInfo::default()));
}

#[test]
fn a_late_answer_under_another_name_leaves_its_route_waiting() {
    let mut quotas = Quotas::default();
    for (resource, sent, remaining) in [(u64::MAX, 9.0, 0), (u64::MAX - 1, 8.0, 90)] {
        let quota = Quota { limit: Some(100), remaining: Some(remaining), reset: Some(secs(60.0)), window: None };
        let report = Report { quotas: vec![quota], resource, ..Report::default() };
        let ticket = Ticket::new(at(sent), ExitId(0), RequestInfo::default());
        quotas.update(at(10.0), &ticket, &report, 0, &Policy::default());
    }
    assert!(is_blocked(&quotas, RequestInfo::default()));
}

#[test]
fn a_count_is_worth_saving_each_time_that_it_halves() {
    let mut quotas = Quotas::default();
    let saved = [90, 60, 49, 30, 24].map(|left| hear(&mut quotas, RequestInfo::default(), 9.0, left, 0).worth_saving);
    assert_eq!(saved, [false, false, true, false, true]);
}
