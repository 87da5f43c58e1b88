use super::control::Reaction;
use super::*;
use crate::answer::Answer;
use crate::fixtures::{at, clean_at, knee, policy_at, rate, refused_at, secs};
use crate::search::Start;
use crate::{EventKind, Outcome, SetBy, Signal, Trigger};

/// A bucket that cruises at 6/s, under a knee of 10/s.
fn cruising() -> Bucket {
    let mut bucket = Bucket::new(ExitId(0));
    bucket.set_knee(Some(knee(10.0)));
    hear(&mut bucket, clean_at(0.0));
    bucket
}

fn searching_from(per_second: f64) -> Bucket {
    let mut bucket = cruising();
    let start = Start::Climb { trigger: Trigger::Schedule, from: rate(per_second) };
    bucket.start_search(start, &policy_at(0.0), &mut Journal::default());
    bucket
}

/// The answer comes half a second after its request left. Returns the names of its events too.
fn hear(bucket: &mut Bucket, answer: Answer) -> (Reaction, Vec<&'static str>) {
    let mut journal = Journal::default();
    let reaction =
        bucket.on_answer(&answer, &EffectivePolicy { now: answer.sent + secs(0.5), ..policy_at(0.0) }, &mut journal);
    (reaction, journal.take_events().iter().map(|event| EventKind::name(&event.kind)).collect())
}

fn per_second(bucket: &Bucket) -> f64 {
    bucket.rate(&policy_at(0.0)).unwrap().get()
}

#[test]
fn a_wave_of_refusals_cuts_and_holds_once() {
    let mut bucket = cruising();
    assert_eq!(hear(&mut bucket, refused_at(1.0)).1, ["pushback", "cut", "held"]);
    assert_eq!(hear(&mut bucket, refused_at(1.2)).1, ["pushback"]);
    assert_eq!(per_second(&bucket), 3.0);
}

#[test]
fn unread_answers_leave_only_max_rate_unless_a_limit_was_met() {
    let unread = Answer { outcome: Outcome::Unknown, unread: true, ..clean_at(1.0) };
    let (mut new, mut measured) = (Bucket::new(ExitId(0)), cruising());
    hear(&mut new, unread);
    hear(&mut measured, unread);
    assert_eq!([&new, &measured].map(per_second), [1000.0, 6.0]);
    new.start_search(
        Start::Climb { trigger: Trigger::First, from: rate(1.0) },
        &policy_at(1.0),
        &mut Journal::default(),
    );
    hear(&mut new, Answer::from_scraper(at(2.0), None));
    hear(&mut new, unread);
    assert_eq!(per_second(&new), 125.0, "feedback cuts from the rate that was in force");
}

#[test]
fn a_stale_refusal_still_has_its_retry_after_obeyed() {
    let mut bucket = cruising();
    hear(&mut bucket, refused_at(1.0));
    hear(&mut bucket, Answer { retry_after: Some(secs(100.0)), ..refused_at(1.2) });
    assert!((at(101.7)..at(111.7)).contains(&bucket.hold().until()));
}

#[test]
fn a_refusal_after_the_hold_holds_for_longer_and_cuts_no_further() {
    let mut bucket = cruising();
    hear(&mut bucket, refused_at(1.0));
    assert_eq!(hear(&mut bucket, refused_at(3.0)).1, ["pushback", "held"]);
    assert!(bucket.hold().until() >= at(18.5));
}

#[test]
fn a_second_episode_puts_the_knee_in_doubt() {
    let mut bucket = cruising();
    assert_eq!(hear(&mut bucket, refused_at(1.0)).0.setback, Some(Setback::First));
    assert!(hear(&mut bucket, clean_at(3.0)).0.closure.is_some());
    assert_eq!(hear(&mut bucket, refused_at(20.0)).0.setback, Some(Setback::Repeated));
}

#[test]
fn a_refusal_just_after_the_reopening_holds_for_longer_and_cuts_no_further() {
    let mut bucket = cruising();
    hear(&mut bucket, refused_at(1.0));
    hear(&mut bucket, clean_at(3.0));
    assert_eq!(hear(&mut bucket, refused_at(5.0)).1, ["pushback", "held"]);
    assert!(bucket.hold().until() >= at(20.5));
}

#[test]
fn a_cache_hit_does_not_show_that_the_site_has_reopened() {
    let mut bucket = cruising();
    hear(&mut bucket, refused_at(1.0));
    assert!(hear(&mut bucket, Answer { cached: true, ..clean_at(3.0) }).0.closure.is_none());
    assert!(hear(&mut bucket, clean_at(4.0)).0.closure.is_some());
}

#[test]
fn an_unrelated_refusal_holds_without_a_cut() {
    let mut bucket = cruising();
    let spent_credit = Answer { outcome: Outcome::Unrelated(Signal::CreditSpent), ..clean_at(1.0) };
    assert_eq!(hear(&mut bucket, spent_credit).1, ["held"]);
    assert_eq!(per_second(&bucket), 6.0);
}

#[test]
fn each_end_of_a_search_leaves_its_own_rate() {
    for (end, expected) in
        [(End::Finished(Some(knee(5.0))), 3.0), (End::Stopped, 6.0), (End::Abandoned, 1.5), (End::Invalidated, 6.0)]
    {
        let mut bucket = searching_from(2.0);
        let record = bucket.end_search(end, &policy_at(1.0), &mut Journal::default());
        assert!(record.is_some() && bucket.staircase().is_none());
        assert_eq!(per_second(&bucket), expected, "{end:?}");
    }
}

#[test]
fn a_copy_cuts_where_it_would_fail_a_stage_and_the_search_resumes_from_the_cut() {
    let mut bucket = searching_from(8.0);
    let as_copy = EffectivePolicy { copies: std::num::NonZeroU32::new(2), ..policy_at(1.0) };
    bucket.on_copies_changed(0.0, &as_copy);
    bucket.on_answer(&refused_at(0.9), &as_copy, &mut Journal::default());
    assert!(bucket.is_cut());
    bucket.on_copies_changed(0.0, &policy_at(9.0));
    assert_eq!((bucket.is_cut(), bucket.staircase().map(Staircase::rate)), (false, Some(rate(4.0))));
}

#[test]
fn a_new_address_drops_the_knee_and_keeps_the_hold() {
    let mut bucket = cruising();
    hear(&mut bucket, refused_at(1.0));
    bucket.on_address_change(&policy_at(2.0), &mut Journal::default());
    assert!(bucket.knee().is_none() && bucket.is_cut() && bucket.check(&policy_at(2.0)).is_err());
}

#[test]
fn the_rate_is_set_by_demand_until_that_fills_it() {
    let mut bucket = cruising();
    let mut set_by_after_sending = |seconds| {
        bucket.take(&mut Ticket::new(at(seconds), ExitId(0), crate::RequestInfo::default()), &policy_at(seconds));
        describe_bucket(&bucket, &policy_at(seconds), None).set_by
    };
    assert_eq!([1.0, 5.0, 5.17].map(&mut set_by_after_sending), [SetBy::Demand, SetBy::Demand, SetBy::Site]);
}

#[test]
fn a_bucket_in_an_episode_is_restored_as_it_was_saved() {
    let mut bucket = searching_from(8.0);
    hear(&mut bucket, refused_at(1.0));
    let (policy, clock) = (policy_at(2.0), crate::ClockOffset::NONE);
    let saved = StoredBucket::of(&bucket, &policy, clock);
    assert_eq!(StoredBucket::of(&saved.restore(bucket.exit(), clock), &policy, clock), saved);
}
