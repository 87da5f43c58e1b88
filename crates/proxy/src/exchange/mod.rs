//! A request's trip to its site and back: wait, send, classify, and go again if that is safe and worth it.
//!
//! Clients' requests, probes and robots.txt all take it.

mod answer;
mod attempt;
mod call;
mod download;
mod upload;

use pace::{Outcome, Report};
use signal::Retry;

pub use answer::Answer;
pub use call::{Call, OWN_USER_AGENT};
pub use download::ReplyBody;
pub use upload::{ReplayMemory, Upload, UploadBody};

use crate::failure::Failure;
use crate::journey::{Journey, Turn};
use crate::refusal::Refusal;

/// What an attempt came to, kept in case no later one does better.
type Result = std::result::Result<Answer, Refusal>;

pub async fn exchange(journey: &mut Journey, mut call: Call) -> Result {
    let mut earlier: Option<Box<Result>> = None;
    loop {
        let mut turn = match journey.turn().await {
            Ok(turn) => turn,
            Err(refusal) => return earlier.map_or(Err(refusal), |earlier| *earlier),
        };
        let (result, retry) = match attempt::send(journey, &mut turn, &mut call).await {
            Ok(None) => continue,
            Ok(Some(reply)) => {
                let (answer, retry) = answer::classify(journey, &mut turn, &call, reply).await;
                (Ok(answer), retry)
            }
            Err(failure @ (Failure::ExitDown(_) | Failure::ExitRefused { .. })) => {
                let may_move = call.upload.is_available() && (!call.was_written || call.is_safe_to_repeat(journey));
                let refusal = (!may_move).then(|| failure.refusal(&journey.target, &turn.exit.name));
                match journey.exit_failed(&mut turn, failure).err().or(refusal) {
                    None => continue,
                    Some(refusal) => return earlier.map_or(Err(refusal), |earlier| *earlier),
                }
            }
            Err(failure) => {
                let retry = report_failure(journey, &mut turn, &failure);
                (Err(failure.refusal(&journey.target, &turn.exit.name)), retry)
            }
        };
        if !will_retry(journey, &mut turn, &mut call, retry) {
            return result.map(|answer| answer.holding(turn.permit));
        }
        if let Some(kept) = Box::pin(prepare_retry(journey, turn, result, retry)).await {
            earlier = Some(Box::new(kept));
        }
    }
}

/// Tells the origin of an attempt that got no answer.
pub fn report_failure(journey: &mut Journey, turn: &mut Turn, failure: &Failure) -> Retry {
    let outcome = failure.outcome();
    if !matches!(failure, Failure::Refused(_)) {
        journey.reached_site(&turn.exit);
    }
    let evidence = failure.refusal(&journey.target, &turn.exit.name).to_string();
    answer::note_trouble(journey, outcome, Some(evidence), matches!(failure, Failure::Tls(_)));
    turn.permit.report(&Report { outcome, ..Report::default() });
    if outcome == Outcome::Unknown { Retry::No } else { Retry::Yes }
}

fn will_retry(journey: &Journey, turn: &mut Turn, call: &mut Call, retry: Retry) -> bool {
    if retry == Retry::No || journey.is_observing() || !journey.is_for_a_client() || !call.upload.is_available() {
        return false;
    }
    let delay = match retry {
        Retry::SecondLook => return !std::mem::replace(&mut call.has_looked_again, true),
        Retry::After(delay) => delay,
        Retry::Yes | Retry::No => std::time::Duration::ZERO,
    };
    let retries_used = journey.attempts.saturating_sub(1 + u32::from(call.has_looked_again)) + journey.repeats;
    retries_used < journey.rule.policy.retries
        && (!call.was_written || call.is_safe_to_repeat(journey))
        && turn.permit.retry_at().is_some_and(|at| at.max(journey.now() + delay) <= journey.patience.deadline)
}

/// Frees the turn and the connection, and returns the result if it is small enough to keep meanwhile.
async fn prepare_retry(journey: &mut Journey, turn: Turn, result: Result, retry: Retry) -> Option<Result> {
    let kept = match result {
        Ok(answer) => answer.put_aside().await.map(Ok),
        Err(refusal) => Some(Err(refusal)),
    };
    drop(turn.permit);
    journey.retry_on(turn.exit);
    // A hold that grows past the deadline makes the wait pointless: the site's answer is here already.
    journey.patience.strict |= kept.is_some();
    if let Retry::After(delay) = retry {
        journey.start_waiting();
        let _ = tokio::time::timeout(delay, journey.proxy.services.until_stopping()).await;
    }
    kept
}
