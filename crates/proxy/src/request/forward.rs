//! The loop over a request's attempts: wait, send, judge, and go again if that is safe and worth it.

use std::pin::pin;
use std::time::Duration;

use pace::{Outcome, Report, RequestKind};
use signal::RetryAdvice;

use super::context::RequestContext;
use super::failover;
use super::heartbeat::{self, Awaited};
use super::retry::{self, Next, Replay, RetryCause, Used};
use super::wait::{Attempt, next_attempt};
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::egress::Failure;
use crate::origin::{Obstacle, Permit};

/// What is sent to a site: an HTTP request, or the opening of a tunnel.
pub trait Outbound {
    type Reply;

    /// Makes one attempt, and reports a reply to the origin.
    async fn send(&mut self, context: &mut RequestContext, attempt: &mut Attempt) -> Sent<Self::Reply>;

    fn replay(&self, context: &RequestContext) -> Replay;

    /// Whether the site's failure to answer the last attempt is worth a retry.
    fn retries_failures(&self) -> bool;

    /// Makes a reply cheap to keep while its retry waits. `None` if it cannot be kept.
    async fn buffer(reply: Self::Reply) -> Option<Self::Reply>;

    /// Called before the last retry that the request has.
    async fn before_last_retry(&self, _: &mut RequestContext) {}

    /// Gives the final reply its permit, to hold for as long as it counts as in flight.
    fn finish(reply: Self::Reply, permit: Permit) -> Self::Reply;
}

pub enum Sent<R> {
    Answered(R, RetryAdvice),
    /// A hold, a pause or a spent budget came before the write, or the request is to take a better exit.
    Deferred,
    /// The connection broke, and may be redialled. If it is not, this failure is reported.
    ConnectionLost(Failure),
    Failed(Failure),
}

pub async fn forward<O: Outbound>(context: &mut RequestContext, mut outbound: O) -> Result<O::Reply, LocalReply> {
    forward_with(context, &mut outbound, &mut Used::default()).await
}

/// The same for a request that may have `used` some of its attempts already.
pub(super) async fn forward_with<O: Outbound>(
    context: &mut RequestContext,
    outbound: &mut O,
    used: &mut Used,
) -> Result<O::Reply, LocalReply> {
    // Kept in case no later attempt reaches the site.
    let mut last_site_answer: Option<Box<Result<O::Reply, LocalReply>>> = None;
    let mut redial = None;
    loop {
        used.redial &= redial.is_some();
        let mut attempt = match redial.take() {
            Some(attempt) => attempt,
            None => match next_attempt(context).await {
                Ok(attempt) => attempt,
                Err(reply) => return prefer_sites_answer(last_site_answer, reply),
            },
        };
        attempt.has_retry = used.has_retry(context.retry_limits());
        let sent = outbound.send(context, &mut attempt).await;
        let (replay, limits) = (outbound.replay(context), context.retry_limits());
        let is_connection_lost = matches!(sent, Sent::ConnectionLost(_));
        let (result, cause) = match sent {
            Sent::Deferred => continue,
            Sent::Answered(reply, RetryAdvice::No) => return Ok(O::finish(reply, attempt.permit)),
            Sent::Answered(reply, advice) => (Ok(reply), RetryCause::Site(advice)),
            Sent::ConnectionLost(failure) | Sent::Failed(failure) => {
                if is_connection_lost {
                    let next = retry::decide(RetryCause::ConnectionLost, replay, limits, used, || None);
                    if next == Next::Redial {
                        redial = Some(attempt);
                        continue;
                    }
                }
                let cause = assign_blame(context, &mut attempt, &failure, outbound.retries_failures());
                (Err(failure.reply(&context.target, &attempt.exit.name)), cause)
            }
        };
        match retry::decide(cause, replay, limits, used, || attempt.permit.claim_retry()) {
            Next::Failover | Next::Redial => {}
            Next::Retry { delay } => {
                if let Some(kept) = Box::pin(prepare_retry::<O>(context, attempt, result, delay)).await {
                    last_site_answer = Some(Box::new(kept));
                }
                if limits.retries == Some(used.retries) {
                    Box::pin(outbound.before_last_retry(context)).await;
                }
            }
            Next::GiveUp => {
                return match (result, cause) {
                    (Ok(reply), _) => Ok(O::finish(reply, attempt.permit)),
                    (Err(reply), RetryCause::Site(_)) => Err(reply),
                    (Err(reply), _) => {
                        let reply = failover::give_up(context, &mut attempt.permit, cause).unwrap_or(reply);
                        prefer_sites_answer(last_site_answer, reply)
                    }
                };
            }
        }
    }
}

/// What the site said to an earlier attempt tells the client more than why a later one failed.
fn prefer_sites_answer<R>(answer: Option<Box<Result<R, LocalReply>>>, own: LocalReply) -> Result<R, LocalReply> {
    match answer {
        Some(answer) => *answer,
        None => Err(own),
    }
}

/// Tells the exit or the origin of an attempt that got no answer, whichever is at fault.
pub(super) fn assign_blame(
    context: &mut RequestContext,
    attempt: &mut Attempt,
    failure: &Failure,
    may_retry: bool,
) -> RetryCause {
    if let Some(cause) = failover::blame_exit(context, attempt, failure) {
        return cause;
    }
    failover::site_failed(context, &attempt.exit, failure);
    let outcome = failure.outcome();
    let reply = failure.reply(&context.target, &attempt.exit.name);
    if reply.outcome == RequestOutcome::UpstreamError {
        context.origin.note_failure(reply.to_string());
    }
    note_signal(context, outcome, Some(reply.to_string()), matches!(failure, Failure::Tls(_) | Failure::Broken(_)));
    if matches!(failure, Failure::NoClientCertificate) {
        context.origin.note_obstacle(Obstacle::ClientCertificate);
    } else if failure.is_incompatible_tls() {
        context.origin.note_obstacle(Obstacle::Handshake);
    }
    attempt.permit.report(&Report { outcome, ..Report::default() });
    if may_retry && failure.is_temporary_dns() {
        return RetryCause::Site(RetryAdvice::After(LOOK_UP_AGAIN_AFTER));
    }
    RetryCause::Site(if may_retry && outcome != Outcome::Unknown { RetryAdvice::Yes } else { RetryAdvice::No })
}

/// Keeps the evidence for `explain`. `may_be_our_handshake` marks refusals that a TLS fingerprint would explain.
pub fn note_signal(context: &RequestContext, outcome: Outcome, evidence: Option<String>, may_be_our_handshake: bool) {
    if let Outcome::Pushback(signal) | Outcome::Failure(signal) | Outcome::Denial(signal) | Outcome::Unrelated(signal) =
        outcome
    {
        context.origin.note_signal(signal, evidence, may_be_our_handshake && context.target.tls);
    }
}

/// Frees the permit and the connection, and returns the result if it is small enough to keep meanwhile.
async fn prepare_retry<O: Outbound>(
    context: &mut RequestContext,
    attempt: Attempt,
    result: Result<O::Reply, LocalReply>,
    delay: Duration,
) -> Option<Result<O::Reply, LocalReply>> {
    let kept = match result {
        Ok(reply) => O::buffer(reply).await.map(Ok),
        Err(reply) => Some(Err(reply)),
    };
    drop(attempt.permit);
    context.pinned_exit = Some(attempt.exit);
    context.info.kind = RequestKind::Retry;
    // A hold that grows past the deadline makes the wait pointless: the site's answer is here already.
    context.deadline.is_strict |= kept.is_some();
    if !delay.is_zero() {
        context.start_waiting();
        let sleep = pin!(tokio::time::timeout(delay, context.services().shutdown.cancelled()));
        let _ = heartbeat::during(context, Awaited::Delay { until: context.now() + delay }, sleep).await;
    }
    kept
}

const LOOK_UP_AGAIN_AFTER: Duration = Duration::from_secs(1);
