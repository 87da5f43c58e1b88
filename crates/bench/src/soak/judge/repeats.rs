//! A request reaches its site twice only when that is safe, and only so often.

use http::Method;

use super::{Case, Finding};
use crate::soak::RETRIES;
use crate::soak::record::{Act, Visit};

pub fn judge(case: &Case) -> Finding {
    let repeated = case.visits_of.iter().enumerate().filter(|(_, visits)| visits.len() > 1);
    let objection = |(call, visits): (usize, &Vec<&Visit>)| {
        Some(format!("{}: {}", object(case, &case.record.calls[call].method, visits)?, case.tell(call)))
    };
    let (count, violations) = (repeated.clone().count(), repeated.filter_map(objection).collect());
    Finding::new("None sent twice, but for a safe retry", count, format!("{count} sent again"), violations)
}

fn object(case: &Case, method: &Method, visits: &[&Visit]) -> Option<&'static str> {
    if !method.is_idempotent() {
        return Some("it is not idempotent");
    }
    let retries = if method.is_safe() { RETRIES } else { 0 };
    let (mut retried, mut was_resent) = (0, false);
    for pair in visits.windows(2) {
        let (earlier, later) = (pair[0], pair[1]);
        match earlier.act {
            // Moving off a failed exit uses no retry.
            _ if case.was_cut_off(earlier.exit, &(earlier.at..later.at)) => was_resent = false,
            // From here on it may serve as a control, through that exit.
            Act::Serve | Act::Trickle if method == Method::GET => {
                let mut controls = visits.iter().filter(|visit| visit.at > earlier.at);
                if controls.any(|visit| visit.exit != earlier.exit) {
                    return Some("it was a control for another exit");
                }
                break;
            }
            Act::Serve | Act::Trickle => return Some("it had been answered"),
            act if act.is_refusal() && later.exit != earlier.exit => {
                return Some("it evaded a refusal by another exit");
            }
            // This looks like a kept connection that went stale, for which each attempt may be sent once more.
            Act::Reset(_) if !was_resent => was_resent = true,
            _ => (retried, was_resent) = (retried + 1, false),
        }
    }
    (retried > retries).then_some("it had no retry left")
}
