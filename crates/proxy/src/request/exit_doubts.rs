//! What an attempt does when its exit may be dead: it does not wait out a slow connect, and it asks the exit itself
//! about a silence or an error page that could be either's.

use std::future::pending;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use tokio::time::{sleep, timeout};

use super::context::RequestContext;
use super::exit_checks::{self, Progress};
use super::failover;
use crate::egress::{self, Check, Exit, Failure, Standing, failure_by_status};

/// How often a request that waits for a doubtful exit looks for a better one.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Runs one step through the exit. If that has yet to work and is slow, checks of the others begin. `None` once one
/// of those works, and the request is to take it instead.
pub async fn unless_overtaken<T>(context: &RequestContext, exit: &Exit, step: impl Future<Output = T>) -> Option<T> {
    if !is_unproven(context, exit) || failover::is_tied(context) {
        return Some(step.await);
    }
    let overtaken = async {
        sleep(slow_after(context)).await;
        // One that has passed a check is only slow.
        while exit.standing(context.now()) > Standing::Checked {
            context.forwarder.supervisor.on_doubt(exit);
            exit_checks::note(context, Progress::Asked);
            if context.rule.exits.has_one_that_works() {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
        pending().await
    };
    tokio::select! {
        biased;
        output = step => Some(output),
        () = overtaken => None,
    }
}

/// For a request that cannot be sent twice, or has been handed to an exit in vain. In plain HTTP no handshake would show beforehand that its exit is dead.
pub async fn check_before_writing(context: &RequestContext, exit: &Exit) -> Result<(), Failure> {
    let dialer = context.dialer(exit);
    if !is_unproven(context, exit) || egress::takes_whole_urls(&dialer).is_none() {
        return Ok(());
    }
    if let Check::Failed(failure, _) = egress::check(&dialer, &context.rule.policy).await {
        return Err(failure);
    }
    context.forwarder.supervisor.on_check_passed(exit);
    Ok(())
}

/// What is learned of an exit while it keeps a plain request waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    /// So the silence is the site's.
    Answers,
    Silent,
    /// It is slow to answer, and another exit is known to work.
    Overtaken,
}

/// Waits until an answer is late, and then asks the exit about itself.
pub async fn liveness(context: &RequestContext, exit: &Exit, may_resend: bool) -> Liveness {
    let timeouts = &context.rule.policy.timeouts;
    let late_after = if exit.is_working() { timeouts.connect / 2 } else { slow_after(context) / 2 };
    sleep(late_after.min(timeouts.patience() / 2)).await;
    let ask = async {
        let dialer = context.dialer(exit);
        let is_silent = egress::is_silent(&dialer);
        if may_resend { unless_overtaken(context, exit, is_silent).await } else { Some(is_silent.await) }
    };
    match Box::pin(ask).await {
        Some(false) => Liveness::Answers,
        Some(true) => Liveness::Silent,
        None => Liveness::Overtaken,
    }
}

/// The failure that a reply to a plain request stands for, if the exit made it up.
pub async fn own_error(
    context: &RequestContext,
    exit: &Exit,
    status: StatusCode,
    headers: &HeaderMap,
) -> Option<Failure> {
    let failure = || failure_by_status(status, headers, "the request");
    if signal::exit_error(status, headers).is_some() {
        return Some(failure());
    }
    let names_a_wait = headers.contains_key(RETRY_AFTER);
    if exit.is_working() && names_a_wait
        || !signal::may_be_exit_error(status, headers)
        || exit.health().was_just_checked(context.now())
    {
        return None;
    }
    // No site can have a say in the answer to a CONNECT. The limit is short, because the site's pushback waits for it.
    let dialer = context.dialer(exit);
    match timeout(slow_after(context), Box::pin(egress::check(&dialer, &context.rule.policy))).await {
        Ok(Check::Failed(_, Some(own))) if own == status => Some(failure()),
        Ok(Check::Failed(..)) if !exit.health().has_worked && status.is_server_error() && !names_a_wait => {
            Some(failure())
        }
        _ => {
            context.forwarder.supervisor.on_check_passed(exit);
            None
        }
    }
}

/// Whether it is one proxy of several, and neither a request nor a check has just shown it to work.
fn is_unproven(context: &RequestContext, exit: &Exit) -> bool {
    !exit.is_working() && context.rule.exits.members.len() > 1 && exit.standing(context.now()) > Standing::Checked
}

fn slow_after(context: &RequestContext) -> Duration {
    context.rule.policy.timeouts.connect / 5
}
