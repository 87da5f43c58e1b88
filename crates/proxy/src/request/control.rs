//! Sending a request that the site has answered well again: to test a doubtful reply, or to see if the site has reopened.

use std::sync::Arc;

use pace::{Moment, Outcome, RequestKind, Signal};
use signal::{KindId, Role};

use super::context::RequestContext;
use super::forward::{Outbound, Sent, assign_blame};
use super::forwarder::Forwarder;
use super::heartbeat;
use super::upstream::UpstreamRequest;
use super::wait::next_attempt;
use crate::base::headers::Directives;
use crate::base::kept_request::KeptRequest;
use crate::base::run::Run;
use crate::base::wait_cause::WaitCause;
use crate::egress::Exit;
use crate::origin::Deadline;

/// What came of a control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// The site answered without pushing back.
    Open,
    Shut,
    /// A health check timed out.
    Silent,
    /// It could not leave before its deadline, or it failed in another way.
    Unknown,
}

/// Sends one control for the waiting `client`, through the exit that the client's request is tied to.
///
/// Without a `tested` kind it is a health check.
pub async fn send_control(client: &mut RequestContext, kept: &Arc<KeptRequest>, tested: Option<KindId>) -> Checked {
    client.start_waiting();
    client.count_as_waiting(if tested.is_some() { WaitCause::Experiment } else { WaitCause::Hold });
    let kind = if tested.is_some() { RequestKind::Control } else { RequestKind::HealthCheck };
    let begun = begin(
        &client.forwarder,
        client.directives.run.clone(),
        kept,
        kind,
        client.pinned_exit.clone(),
        client.deadline.at,
    )
    .await;
    let Some(mut context) = begun else { return Checked::Unknown };
    context.heartbeat.clone_from(&client.heartbeat);
    send(context, kept, tested).await
}

/// Sends a health check beside a request that is still in flight, if it can leave `before` that time.
///
/// If the site is silent to it too, the origin's stalls show that.
pub fn spawn_control(client: &RequestContext, kept: Arc<KeptRequest>, exit: Arc<Exit>, before: Moment) {
    let (forwarder, run) = (client.forwarder.clone(), client.directives.run.clone());
    tokio::spawn(async move {
        if let Some(context) = begin(&forwarder, run, &kept, RequestKind::HealthCheck, Some(exit), before).await {
            send(context, &kept, None).await;
        }
    });
}

/// A request that shows whether the site answers the sender of this one.
pub fn health_check_for(context: &RequestContext, request: &UpstreamRequest, exit: &Exit) -> Option<Arc<KeptRequest>> {
    if !request.may_use_controls(&context.rule.policy) {
        return None;
    }
    let sender = request.sender(context, exit);
    context.origin.view(|view| view.pages.health_check(sender, request.path.as_str()))
}

async fn begin(
    forwarder: &Arc<Forwarder>,
    run: Option<Arc<Run>>,
    kept: &KeptRequest,
    kind: RequestKind,
    exit: Option<Arc<Exit>>,
    deadline: Moment,
) -> Option<RequestContext> {
    let mut context =
        RequestContext::begin(forwarder, kept.target.clone(), Directives::for_run(run), kind).await.ok()?;
    context.pinned_exit = exit;
    context.deadline = Deadline { at: deadline, is_strict: true };
    Some(context)
}

async fn send(mut context: RequestContext, kept: &KeptRequest, tested: Option<KindId>) -> Checked {
    let mut request = UpstreamRequest::from_kept(kept, Role::Control(tested));
    request.describe_to(&mut context);
    let mut has_lost_a_connection = false;
    loop {
        let Ok(mut attempt) = next_attempt(&mut context).await else { return Checked::Unknown };
        heartbeat::once(&context);
        match request.send(&mut context, &mut attempt).await {
            Sent::Deferred => {}
            Sent::ConnectionLost(_) if !has_lost_a_connection => has_lost_a_connection = true,
            Sent::ConnectionLost(failure) | Sent::Failed(failure) => {
                assign_blame(&mut context, &mut attempt, &failure, false);
                let is_silent = tested.is_none() && failure.outcome() == Outcome::Failure(Signal::Timeout);
                return if is_silent { Checked::Silent } else { Checked::Unknown };
            }
            Sent::Answered(mut reply, _) => {
                // Reading it to the end keeps the connection.
                reply.read_whole().await;
                heartbeat::once(&context);
                return if request.is_shut_out { Checked::Shut } else { Checked::Open };
            }
        }
    }
}

/// Keeps a request's last retry until the site is open, so that a short ban loses no URL.
pub async fn await_reopening(context: &mut RequestContext, request: &UpstreamRequest) {
    let Some(kept) = context.pinned_exit.as_ref().and_then(|exit| health_check_for(context, request, exit)) else {
        // It goes behind the waiting requests, which have retries to spare.
        context.info.kind = RequestKind::First;
        return;
    };
    for _ in 0..MAX_HEALTH_CHECKS {
        if matches!(send_control(context, &kept, None).await, Checked::Open | Checked::Unknown) {
            return;
        }
    }
}

/// With the default window, the holds before so many add up to about eight minutes.
const MAX_HEALTH_CHECKS: usize = 5;
