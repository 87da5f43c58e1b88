//! After a refusal, nothing reaches that site through that exit until the time is up.

use std::time::Duration;

use super::{Case, Finding};
use crate::soak::HEADER_TIMEOUT;
use crate::soak::record::{Act, End, Fault, Visit};

/// A hold goes to disk on another thread, after a short wait for more to write.
const BEATS_TO_SAVE: usize = 12;
/// Across a restart curtsy goes by the wall clock, and the sites do not.
const CLOCKS_DIFFER_BY: Duration = Duration::from_millis(10);
/// What curtsy holds for, at the least, when the site names no time.
const SHORTEST_HOLD: Duration = Duration::from_secs(1);

pub fn judge(case: &Case) -> Finding {
    let (mut binding, mut across_kills, mut violations) = (0, 0, Vec::new());
    for (number, refusal) in case.record.visits.iter().enumerate() {
        let Some(hold) = hold_after(case, number) else { continue };
        let Some(call) = case.record.calls.get(refusal.call) else { continue };
        let reading = refusal.at..case.noticed(refusal.at);
        let was_passed_on = call.answer.as_ref().is_some_and(|answer| answer.reply == Some(number));
        let was_abandoned = call.end == End::HungUp && call.span.end <= reading.end;
        let may_be_lost =
            was_abandoned || case.was_cut_off(refusal.exit, &reading) || case.happened(Fault::Kill, &reading);
        if may_be_lost && !was_passed_on {
            continue;
        }
        let end = (refusal.at + hold - CLOCKS_DIFFER_BY).min(forgotten_at(case, refusal));
        binding += 1;
        across_kills += usize::from(kills_after(case, refusal.at).any(|kill| kill < end));

        // Only a request that may have left before curtsy read the refusal is excused.
        let may_have_been_in_flight = |visit: &Visit| {
            let was_made_later = |made: Duration| was_passed_on && made > call.span.end;
            visit.at <= reading.end
                && visit.call != refusal.call
                && !case.record.calls.get(visit.call).is_some_and(|other| was_made_later(other.span.start))
        };
        for visit in case.record.visits[number + 1..].iter().take_while(|visit| visit.at < end) {
            if (visit.site, visit.exit) == (refusal.site, refusal.exit) && !may_have_been_in_flight(visit) {
                let (late, told) = (visit.at - refusal.at, case.tell(visit.call));
                violations.push(format!("{late:.0?} into the hold of {refusal:?} came {told}"));
            }
        }
    }
    let evidence = format!("{binding} holds, {across_kills} of them across a kill");
    Finding::new("No request inside a hold", binding, evidence, violations)
}

/// Without a Retry-After, a refusal counts only if it stands alone: curtsy reacts once to trouble that comes together.
fn hold_after(case: &Case, number: usize) -> Option<Duration> {
    let (visits, refusal) = (&case.record.visits, &case.record.visits[number]);
    let Act::Refuse { retry_after, .. } = refusal.act else { return None };
    let around = refusal.at.saturating_sub(2 * HEADER_TIMEOUT)..case.noticed(refusal.at);
    let first = visits.partition_point(|visit| visit.at < around.start);
    let nearby = visits[first..].iter().take_while(|visit| visit.at <= around.end);
    let troubles =
        nearby.filter(|visit| (visit.site, visit.exit) == (refusal.site, refusal.exit) && visit.act != Act::Serve);
    let stands_alone = troubles.count() == 1 && !case.was_cut_off(refusal.exit, &around);
    retry_after.or(stands_alone.then_some(SHORTEST_HOLD))
}

/// The first kill, if the hold may not have been on disk by then.
fn forgotten_at(case: &Case, refusal: &Visit) -> Duration {
    let saving = refusal.at..case.beats_after(refusal.at, BEATS_TO_SAVE);
    let may_be_unsaved = case.happened(Fault::Kill, &saving) || case.happened(Fault::FullDisk, &saving);
    let first_kill = kills_after(case, refusal.at).min();
    first_kill.filter(|_| may_be_unsaved).unwrap_or(Duration::MAX)
}

fn kills_after<'a>(case: &'a Case, moment: Duration) -> impl Iterator<Item = Duration> + 'a {
    let kills = case.record.faults.iter().filter(move |(fault, during)| *fault == Fault::Kill && during.end >= moment);
    kills.map(|(_, during)| during.start)
}
