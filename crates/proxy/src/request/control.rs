//! Sending a request that the site has answered well again: to test a doubtful reply, or to see if the site has reopened.

use std::sync::Arc;

use pace::RequestKind;
use signal::{KindId, Role};

use super::context::RequestContext;
use super::forward::{Outbound, Sent, assign_blame};
use super::heartbeat;
use super::upstream::UpstreamRequest;
use super::wait::next_attempt;
use crate::base::headers::Directives;
use crate::base::kept_request::KeptRequest;
use crate::origin::Deadline;

/// What came of a control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// The site answered without pushing back.
    Open,
    Shut,
    /// It could not leave before its client's deadline, or it got no answer.
    Unknown,
}

/// Sends one control for the waiting `client`, through the exit that the client's request is tied to.
///
/// Without a `tested` kind it is a health check.
pub async fn send_control(client: &mut RequestContext, kept: &Arc<KeptRequest>, tested: Option<KindId>) -> Checked {
    client.start_waiting();
    let kind = if tested.is_some() { RequestKind::Control } else { RequestKind::HealthCheck };
    let begun = RequestContext::begin(&client.forwarder, kept.target.clone(), Directives::default(), kind).await;
    let Ok(mut context) = begun else { return Checked::Unknown };
    context.pinned_exit.clone_from(&client.pinned_exit);
    context.heartbeat.clone_from(&client.heartbeat);
    context.deadline = Deadline { is_strict: true, ..client.deadline };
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
                return Checked::Unknown;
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
    let sender = context.pinned_exit.as_ref().map(|exit| request.sender(context, exit));
    let usable = sender.filter(|_| request.may_use_controls(&context.rule.policy));
    let Some(kept) =
        usable.and_then(|sender| context.origin.view(|view| view.pages.health_check(sender, request.path.as_str())))
    else {
        // It goes behind the waiting requests, which have retries to spare.
        context.info.kind = RequestKind::First;
        return;
    };
    for _ in 0..MAX_HEALTH_CHECKS {
        if send_control(context, &kept, None).await != Checked::Shut {
            return;
        }
    }
}

/// With the default window, the holds before so many add up to about eight minutes.
const MAX_HEALTH_CHECKS: usize = 5;
