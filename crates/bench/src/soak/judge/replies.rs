//! Each client gets an answer, and that is the site's own reply to it or an honest one of curtsy's.

use super::{Case, Finding};
use crate::soak::record::{Answer, Call, End, Fault};

pub fn judge_truth(case: &Case) -> Finding {
    let (mut whole, mut violations) = (0, Vec::new());
    for (number, call) in case.record.calls.iter().enumerate() {
        let Some(answer) = &call.answer else { continue };
        whole += usize::from(answer.reply.is_some() && call.end == End::Complete);
        violations.extend(falsehood(case, number, call, answer).map(|why| format!("{why}: {}", case.tell(number))));
    }
    for visit in &case.record.visits {
        if !visit.is_upload_true || case.record.calls.get(visit.call).is_none_or(|call| call.site != visit.site) {
            violations.push(format!("the site got something else than was sent: {}", case.tell(visit.call)));
        }
    }
    Finding::new("Nothing altered or misdelivered", whole, format!("{whole} whole replies"), violations)
}

pub fn judge_answers(case: &Case) -> Finding {
    let calls = &case.record.calls;
    let failed = calls.iter().enumerate().filter(|(number, call)| !was_served(case, *number, call));
    let violations = failed.map(|(number, _)| case.tell(number)).collect();
    let count = |end: End| calls.iter().filter(|call| call.end == end).count();
    let (all, left, dropped) = (calls.len(), count(End::HungUp), count(End::Dropped));
    let evidence = format!("{all} requests; {left} hung up, {dropped} cut off for not reading");
    Finding::new("Every client answered", all, evidence, violations)
}

fn falsehood(case: &Case, number: usize, call: &Call, answer: &Answer) -> Option<&'static str> {
    let Some(reply) = answer.reply else {
        let is_marked = ["wait-exceeded", "exit-error", "upstream-error"].contains(&answer.outcome.as_str());
        return (!is_marked || answer.status < 500).then_some("no site sent this, and curtsy had no cause to");
    };
    let Some(visit) = case.record.visits.get(reply).filter(|visit| visit.call == number) else {
        return Some("it is the reply to another request");
    };
    if answer.status != visit.act.status() {
        Some("the status was changed")
    } else if !answer.is_true || answer.length > visit.length {
        Some("the body was changed")
    } else if call.end == End::Complete && answer.length < visit.length {
        Some("a part of the body passed for the whole")
    } else {
        None
    }
}

/// Whether the client got all that the site, the exits and the kills left it.
fn was_served(case: &Case, number: usize, call: &Call) -> bool {
    let visits = &case.visits_of[number];
    let has_excuse = || {
        let mut faults = case.record.faults.iter();
        let an_exit_died = faults.any(|(fault, _)| match fault {
            Fault::ExitDeath(exit) if visits.is_empty() || visits.iter().any(|visit| visit.exit == *exit) => {
                case.happened(*fault, &call.span)
            }
            _ => false,
        });
        an_exit_died || case.froze(&call.span) || visits.iter().any(|visit| !visit.act.sends_whole_reply())
    };
    match (&call.end, &call.answer) {
        (End::NeverEnded, _) => false,
        (End::Complete, Some(answer)) if answer.outcome == "upstream-error" => has_excuse(),
        (End::Complete | End::HungUp | End::Dropped, _) => true,
        (End::Broken(_), answer) => {
            // A client finds out about a kill when it next uses its connection.
            let since_last_use = call.connection_used..call.span.end;
            case.happened(Fault::Kill, &since_last_use)
                || case.froze(&since_last_use)
                || answer.is_some() && has_excuse()
        }
    }
}
