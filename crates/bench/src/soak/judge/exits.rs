//! The direct exit always works, so the dead ones must never cost a client its answer.

use super::{Case, Finding};
use crate::soak::record::{Call, Fault};

pub fn judge(case: &Case) -> Finding {
    let calls = || case.record.calls.iter().enumerate();
    let has_excuse = |call: &Call| {
        let mut deaths = case.record.faults.iter().filter(|(fault, _)| matches!(fault, Fault::ExitDeath(_)));
        case.froze(&call.span) || deaths.any(|(death, _)| case.happened(*death, &call.span))
    };
    let is_lost = |&(number, call): &(usize, &Call)| {
        let is_error = |outcome: &str| matches!(outcome, "exit-error" | "upstream-error");
        case.visits_of[number].is_empty() && call.answer.as_ref().is_some_and(|answer| is_error(&answer.outcome))
    };
    let violations = calls().filter(is_lost).filter(|(_, call)| !has_excuse(call)).map(|(number, _)| case.tell(number));
    let answered = calls().filter(|(_, call)| call.answer.is_some()).count();
    Finding::new("No request lost to a dead exit", answered, format!("{answered} answers"), violations.collect())
}
