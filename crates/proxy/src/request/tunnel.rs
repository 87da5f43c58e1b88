//! Opening a connection to a site for bytes that curtsy does not read, and taking turns for the requests in it.

use std::sync::Arc;

use pace::{Outcome, RateMode, Report, Signal};
use signal::RetryAdvice;

use super::context::RequestContext;
use super::exit_doubts::unless_overtaken;
use super::failover;
use super::forward::{Outbound, Sent, forward};
use super::meter::ByteMeter;
use super::retry::Replay;
use super::wait::{self, Attempt};
use crate::base::local_reply::LocalReply;
use crate::base::stream::Stream;
use crate::budget::Accounts;
use crate::egress::Exit;
use crate::egress::Failure;
use crate::origin::Permit;

pub struct TunnelRequest;

/// An open connection to a site, which took one turn at its origin.
pub struct SiteTunnel {
    pub stream: Stream,
    pub meter: ByteMeter,
    /// Its holds stall the client's bytes.
    pub exit: Arc<Exit>,
    /// The budgets of bytes. One that is spent ends the tunnel.
    pub budgets: Vec<Accounts>,
}

/// A request that is sent through a tunnel which is open already.
struct Turn;

/// Returns when one more request may go into a tunnel through this exit.
pub async fn take_turn_in_tunnel(context: &mut RequestContext, exit: Arc<Exit>) -> Result<(), LocalReply> {
    context.pinned_exit = Some(exit);
    forward(context, Turn).await
}

impl Outbound for TunnelRequest {
    type Reply = SiteTunnel;

    async fn send(&mut self, context: &mut RequestContext, attempt: &mut Attempt) -> Sent<SiteTunnel> {
        let dialer = context.dialer(&attempt.exit);
        let stream = match unless_overtaken(context, &attempt.exit, Box::pin(dialer.tunnel())).await {
            Some(Ok(stream)) => stream,
            Some(Err(failure)) => return Sent::Failed(failure),
            None => return Sent::Deferred,
        };
        match wait::depart(context, attempt).await {
            Ok(true) => {}
            Ok(false) => return Sent::Deferred,
            Err(reply) => return Sent::Failed(Failure::Local(reply)),
        }
        failover::reached_site(context, &attempt.exit);
        report_unread(context, &mut attempt.permit);
        let (meter, budgets) = (ByteMeter::new(context, attempt.exit.clone(), 0), byte_budgets(context, &attempt.exit));
        Sent::Answered(SiteTunnel { stream, meter, exit: attempt.exit.clone(), budgets }, RetryAdvice::No)
    }

    fn replay(&self, _: &RequestContext) -> Replay {
        Replay { is_available: true, may_have_arrived: false, is_safe: true }
    }

    /// The client sees its connection close, and has retries of its own.
    fn retries_failures(&self) -> bool {
        false
    }

    async fn buffer(_: SiteTunnel) -> Option<SiteTunnel> {
        None
    }

    /// A tunnel is not meant to end, so it does not count as in flight.
    fn finish(tunnel: SiteTunnel, _: Permit) -> SiteTunnel {
        tunnel
    }
}

impl Outbound for Turn {
    type Reply = ();

    async fn send(&mut self, context: &mut RequestContext, attempt: &mut Attempt) -> Sent<()> {
        match wait::depart(context, attempt).await {
            Ok(true) => {}
            Ok(false) => return Sent::Deferred,
            Err(reply) => return Sent::Failed(Failure::Local(reply)),
        }
        context.exit = Some(attempt.exit.clone());
        report_unread(context, &mut attempt.permit);
        Sent::Answered((), RetryAdvice::No)
    }

    fn replay(&self, context: &RequestContext) -> Replay {
        TunnelRequest.replay(context)
    }

    fn retries_failures(&self) -> bool {
        false
    }

    async fn buffer((): ()) -> Option<()> {
        None
    }

    fn finish((): (), _: Permit) {}
}

/// What goes into a tunnel proves nothing about the site's limit, unless the scraper reports what it sees.
fn report_unread(context: &RequestContext, permit: &mut Permit) {
    let has_feedback = context.origin.view(|view| view.history.has_seen(Signal::Feedback));
    if context.rule.policy.pace.rate == RateMode::Auto && !has_feedback {
        permit.report(&Report { outcome: Outcome::Unknown, unread: context.target.tls, ..Report::default() });
    } else {
        permit.report(&Report::default());
    }
}

fn byte_budgets(context: &RequestContext, exit: &Arc<Exit>) -> Vec<Accounts> {
    if context.is_observing() {
        return Vec::new();
    }
    let with_bytes = context.payers(exit).into_iter().filter(|payer| payer.bytes.is_some());
    with_bytes.map(|payer| Accounts { requests: None, bytes: payer.bytes.clone() }).collect()
}
