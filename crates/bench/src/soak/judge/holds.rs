//! After a refusal, nothing reaches that site through that exit until the time is up.
//!
//! A site is an address, and an exit is the address that a site sees. So no edit to curtsy's names for them ends a hold.

use std::ops::Range;
use std::time::Duration;

use super::{Case, Finding, overlap};
use crate::soak::HEADER_TIMEOUT;
use crate::soak::record::{Act, End, Fault, Visit};

/// A hold goes to disk on another thread, after a short wait for more to write.
const BEATS_TO_SAVE: usize = 12;
/// Across a restart curtsy goes by the wall clock, and the sites do not.
const CLOCKS_DIFFER_BY: Duration = Duration::from_millis(10);
/// What curtsy holds for, at the least, when the site names no time.
const SHORTEST_HOLD: Duration = Duration::from_secs(1);

pub fn judge(case: &Case) -> Finding {
    let (mut holds, mut violations) = (Vec::new(), Vec::new());
    for (number, refusal) in case.record.visits.iter().enumerate() {
        let Some(hold) = hold_after(case, number) else { continue };
        let Some(call) = case.record.calls.get(refusal.call) else { continue };
        let start = refusal.answered_at();
        let reading = refusal.at..case.noticed(start);
        let was_passed_on = call.answer.as_ref().is_some_and(|answer| answer.reply == Some(number));
        let was_abandoned = call.end == End::HungUp && call.span.end <= reading.end;
        let may_be_lost =
            was_abandoned || case.was_cut_off(refusal.exit, &reading) || case.happened(Fault::Kill, &reading);
        if may_be_lost && !was_passed_on {
            continue;
        }
        let end = (start + hold - CLOCKS_DIFFER_BY).min(forgotten_at(case, start));
        holds.push(start..end);

        // Only a request that may have left before curtsy read the refusal is excused.
        let may_have_been_in_flight = |visit: &Visit| {
            let was_made_later = |made: Duration| was_passed_on && made > call.span.end;
            visit.at <= reading.end
                && visit.call != refusal.call
                && !case.record.calls.get(visit.call).is_some_and(|other| was_made_later(other.span.start))
        };
        let during = case.record.visits[number + 1..].iter().take_while(|visit| visit.at < end);
        let mut intruders = during.filter(|visit| {
            (visit.site, visit.exit) == (refusal.site, refusal.exit) && !may_have_been_in_flight(visit)
        });
        if let Some(first) = intruders.next() {
            let (late, faults) = (first.at.saturating_sub(start), faults_during(case, &(start..first.at)));
            let (more, told) = (intruders.count(), case.tell(first.call));
            violations.push(format!(
                "{late:.0?} into the hold of {refusal:?}, after {faults:?}, came {told}, and {more} more"
            ));
        }
    }
    let across =
        |is_it: fn(&Fault) -> bool| holds.iter().filter(|hold| faults_during(case, hold).iter().any(is_it)).count();
    let kills = across(|fault| *fault == Fault::Kill);
    let edits = across(|fault| matches!(fault, Fault::Edit(_)));
    let stalls = across(|fault| *fault == Fault::StalledDisk);
    let evidence = format!("{} holds; {kills} across a kill, {edits} an edit, {stalls} a stall", holds.len());
    Finding::new("No request inside a hold", edits, evidence, violations)
}

fn faults_during(case: &Case, span: &Range<Duration>) -> Vec<Fault> {
    case.record.faults.iter().filter(|(_, during)| overlap(during, span)).map(|(fault, _)| *fault).collect()
}

/// Without a Retry-After, a refusal counts only if it stands alone: curtsy reacts once to trouble that comes together.
fn hold_after(case: &Case, number: usize) -> Option<Duration> {
    let (visits, refusal) = (&case.record.visits, &case.record.visits[number]);
    if !refusal.act.is_refusal() {
        return None;
    }
    let around = refusal.at.saturating_sub(2 * HEADER_TIMEOUT)..case.noticed(refusal.at);
    let first = visits.partition_point(|visit| visit.at < around.start);
    let nearby = visits[first..].iter().take_while(|visit| visit.at <= around.end);
    let troubles =
        nearby.filter(|visit| (visit.site, visit.exit) == (refusal.site, refusal.exit) && visit.act != Act::Serve);
    let stands_alone = troubles.count() == 1 && !case.was_cut_off(refusal.exit, &around);
    refusal.act.retry_after().or(stands_alone.then_some(SHORTEST_HOLD))
}

/// The first kill, if the hold may not have been on disk by then.
fn forgotten_at(case: &Case, start: Duration) -> Duration {
    let saving = start..case.beats_after(start, BEATS_TO_SAVE);
    let may_be_unsaved =
        [Fault::Kill, Fault::FullDisk, Fault::StalledDisk].into_iter().any(|fault| case.happened(fault, &saving));
    let first_kill = kills_after(case, start).min();
    first_kill.filter(|_| may_be_unsaved).unwrap_or(Duration::MAX)
}

fn kills_after<'a>(case: &'a Case, moment: Duration) -> impl Iterator<Item = Duration> + 'a {
    let kills = case.record.faults.iter().filter(move |(fault, during)| *fault == Fault::Kill && during.end >= moment);
    kills.map(|(_, during)| during.start)
}
