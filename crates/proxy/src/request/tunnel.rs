//! Opening a connection to a site for bytes that curtsy does not read.

use std::sync::Arc;

use pace::{ExitId, Outcome, RateMode, Report, Signal};
use signal::RetryAdvice;

use super::context::RequestContext;
use super::failover;
use super::forward::{Outbound, Sent};
use super::meter::ByteMeter;
use super::retry::Replay;
use super::wait::{self, Attempt};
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
    pub exit: ExitId,
    /// The budgets of bytes. One that is spent ends the tunnel.
    pub budgets: Vec<Accounts>,
}

impl Outbound for TunnelRequest {
    type Reply = SiteTunnel;

    async fn send(&mut self, context: &mut RequestContext, attempt: &mut Attempt) -> Sent<SiteTunnel> {
        let stream = match context.dialer(&attempt.exit).tunnel().await {
            Ok(stream) => stream,
            Err(failure) => return Sent::Failed(failure),
        };
        match wait::depart(context, attempt).await {
            Ok(true) => {}
            Ok(false) => return Sent::Deferred,
            Err(reply) => return Sent::Failed(Failure::Local(reply)),
        }
        failover::reached_site(context, &attempt.exit);
        // A tunnel that opens proves nothing about the site's limit, unless the scraper reports what it sees.
        let has_feedback = context.origin.view(|view| view.history.has_seen(Signal::Feedback));
        let is_blind = context.rule.policy.pace.rate == RateMode::Auto && !has_feedback;
        attempt
            .permit
            .report(&Report { outcome: if is_blind { Outcome::Unknown } else { Outcome::Clean }, ..Report::default() });
        let (meter, budgets) = (ByteMeter::new(context, attempt.exit.clone(), 0), byte_budgets(context, &attempt.exit));
        Sent::Answered(SiteTunnel { stream, meter, exit: attempt.exit.id, budgets }, RetryAdvice::No)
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

fn byte_budgets(context: &RequestContext, exit: &Arc<Exit>) -> Vec<Accounts> {
    if context.is_observing() {
        return Vec::new();
    }
    let with_bytes = context.payers(exit).into_iter().filter(|payer| payer.bytes.is_some());
    with_bytes.map(|payer| Accounts { requests: None, bytes: payer.bytes.clone() }).collect()
}
