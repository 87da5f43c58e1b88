//! A client's request, and the experiment that follows if its reply is in doubt.

use std::pin::pin;
use std::sync::Arc;

use pace::RequestKind;
use signal::{Doubt, Experiment, Role, Step};

use super::context::RequestContext;
use super::control::{Checked, send_control};
use super::forward::forward_with;
use super::heartbeat::{self, Awaited};
use super::reply::SiteReply;
use super::retry::Used;
use super::upstream::UpstreamRequest;
use crate::base::clock;
use crate::base::kept_request::KeptRequest;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::origin::OriginHandle;

/// Ends its test when it is dropped, as when the client hangs up.
struct Running {
    experiment: Experiment<Arc<KeptRequest>>,
    origin: Arc<OriginHandle>,
}

pub async fn fetch(context: &mut RequestContext, mut request: UpstreamRequest) -> Result<SiteReply, LocalReply> {
    if request.may_renew_session(context) {
        // Behind the requests that still have the old cookies, a login would wait out a hold for each of them.
        context.info.kind = RequestKind::Retry;
    }
    let mut used = Used::default();
    let reply = forward_with(context, &mut request, &mut used).await?;
    match reply.doubt {
        Some(doubt) if !context.is_observing() => Ok(Box::pin(settle(context, request, used, reply, doubt)).await),
        _ => Ok(reply),
    }
}

/// Returns the site's latest answer to the request.
async fn settle(
    context: &mut RequestContext,
    mut request: UpstreamRequest,
    mut used: Used,
    mut reply: SiteReply,
    doubt: Doubt,
) -> SiteReply {
    let experiment = Experiment::new(doubt, request.may_use_controls(&context.rule.policy), clock::wall());
    let mut running = Running { experiment, origin: context.origin.clone() };
    let is_doubtful = |reply: &SiteReply| reply.doubt.is_some_and(|latest| latest.kind == doubt.kind);
    context.pinned_exit.clone_from(&context.exit);
    context.info.kind = RequestKind::Retry;
    // An answer is here already, so nothing is waited for that cannot come in time.
    context.deadline.is_strict = true;
    request.role = Role::Repeat(doubt.kind);
    loop {
        let may_repeat = is_doubtful(&reply)
            && reply.outcome != RequestOutcome::Denied
            && request.is_safe_to_repeat(&context.rule.policy)
            && used.has_repeat(context.rule.policy.retries);
        let step = running.next(may_repeat);
        if matches!(step, Step::Deliver) || !reply.read_whole().await {
            break;
        }
        let may_go_on = match step {
            Step::Control(kept) => send_control(context, &kept, Some(doubt.kind)).await != Checked::Unknown,
            Step::Wait(until) => {
                let is_over = running.origin.until(|view| !view.pages.is_testing(doubt.kind));
                wait_for(context, tokio::time::timeout(until.since(clock::wall()), is_over)).await
            }
            Step::Repeat(pause) if context.now() + pause > context.deadline.at => false,
            Step::Repeat(pause) => {
                if !pause.is_zero() && !wait_for(context, tokio::time::sleep(pause)).await {
                    break;
                }
                used.count_repeat();
                let Ok(latest) = forward_with(context, &mut request, &mut used).await else { break };
                reply = latest;
                true
            }
            Step::Deliver => false,
        };
        if !may_go_on {
            break;
        }
    }
    let is_refusal = running.origin.view(|view| view.pages.may_be_refusal(doubt.kind));
    if is_refusal && is_doubtful(&reply) && reply.outcome == RequestOutcome::Ok {
        reply.outcome = RequestOutcome::Suspect;
    }
    reply
}

/// `false` if the request's deadline or a shutdown came first.
async fn wait_for(context: &mut RequestContext, event: impl Future) -> bool {
    context.start_waiting();
    let (services, event) = (context.services(), pin!(event));
    tokio::select! {
        _ = heartbeat::during(context, Awaited::Experiment, event) => true,
        () = services.clock.sleep_until(context.deadline.at) => false,
        () = services.shutdown.cancelled() => false,
    }
}

impl Running {
    fn next(&mut self, may_repeat: bool) -> Step<Arc<KeptRequest>> {
        self.origin.experiment(|pages| pages.next_step(&mut self.experiment, may_repeat, clock::wall()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.experiment.is_testing() {
            self.origin.experiment(|pages| pages.abandon(&mut self.experiment, clock::wall()));
        }
    }
}
