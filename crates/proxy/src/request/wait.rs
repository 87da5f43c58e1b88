//! Waiting until a request may be written: for budgets, for an exit, and for its turn at the origin and its server.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pace::{Moment, RequestKind};

use super::context::{RETRY_WHEN_DISK_FAILS, RequestContext};
use super::failover::{self, Route};
use super::heartbeat::{self, Awaited};
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::wait_cause::WaitCause;
use crate::budget::Payers;
use crate::egress::{Condition, Exit};
use crate::origin::{self, NotAdmitted, Permit};

/// A permit, and the exit that it is for.
pub struct Attempt {
    pub permit: Permit,
    pub exit: Arc<Exit>,
    /// A request has been written under this permit, or was about to be.
    pub has_departed: bool,
    /// The request may be tried again if this attempt fails.
    pub has_retry: bool,
    pub began: Moment,
}

pub async fn next_attempt(context: &mut RequestContext) -> Result<Attempt, LocalReply> {
    context.start_waiting();
    let attempt = wait(context).await;
    context.stop_waiting();
    attempt
}

/// The last step before a request is written. `false` if it has to wait for another permit after all.
pub async fn depart(context: &mut RequestContext, attempt: &mut Attempt) -> Result<bool, LocalReply> {
    if context.info.kind == RequestKind::Probe && !context.origin.view(|view| view.is_probing()) {
        // Its staircase has ended, and its driver is about to notice and drop it.
        tokio::time::sleep(LOOK_AGAIN).await;
        return Ok(false);
    }
    let has_budget = context.payers(&attempt.exit).iter().any(|payer| payer.any());
    // The charge waits for the disk, so it comes before the last look at holds.
    let is_paid = has_budget && Box::pin(charge(context, context.payers(&attempt.exit))).await?;
    let mut may_leave = (is_paid || !has_budget || context.is_observing())
        && heartbeat::during(context, Awaited::Turn, pin!(attempt.permit.depart())).await;
    context.stop_counting_as_waiting();
    let (forwarder, payers) = (&context.forwarder, context.payers(&attempt.exit));
    if may_leave && attempt.permit.has_turn() {
        // The server had the last word, and may have made it wait.
        may_leave = !origin::is_held(&context.origin, attempt.exit.id, context.info.template);
    }
    if is_paid && !may_leave {
        forwarder.ledger.refund_request(payers);
    }
    if has_budget {
        forwarder.supervisor.charge_traffic(&attempt.exit);
    }
    if may_leave {
        attempt.exit.usage.count_request();
        attempt.has_departed = true;
        if context.departures > 0 || !context.is_for_a_client() {
            context.count_for_run(|counts| counts.count_added(context.info.kind));
        }
        context.departures += 1;
    }
    Ok(may_leave)
}

/// `false` if one of the budgets is spent.
async fn charge(context: &RequestContext, payers: Payers<'_>) -> Result<bool, LocalReply> {
    let ledger = &context.forwarder.ledger;
    let patience = context.deadline.at.since(context.now()).max(LEAST_WAIT_FOR_A_CHARGE);
    context.count_as_waiting(WaitCause::Storage);
    if let Ok(is_paid) = tokio::time::timeout(patience, ledger.charge_request(payers)).await {
        return Ok(is_paid);
    }
    ledger.refund_request(payers);
    let sentence = "The request's charge to its budget was not saved in time; check the state folder's disk.";
    Err(LocalReply::new(RequestOutcome::WaitExceeded, sentence).retry_after(RETRY_WHEN_DISK_FAILS))
}

async fn wait(context: &mut RequestContext) -> Result<Attempt, LocalReply> {
    // Each instance of a fleet has its own view of which exits work, so a leader may offer one that is no use here.
    let mut must_name_exit = false;
    loop {
        let now = context.now();
        let Route { mut only, is_open } = failover::route(context, now)?;
        context.info.exit = only.as_ref().map(|exit| exit.id);
        if let Some(budget) = context.setup.accounts.exhausted(now).or_else(|| context.accounts.exhausted(now))
            && !context.is_observing()
        {
            Box::pin(wait_briefly(context, WaitCause::Budget, budget.until, context.deadline.at, budget.reply(now)))
                .await?;
            continue;
        }
        if !is_open {
            Box::pin(wait_for_an_exit(context, only)).await?;
            continue;
        }
        if must_name_exit && only.is_none() {
            only = context.rule.exits.any_offered(now).cloned();
        }
        let Some(permit) = wait_for_a_permit(context, only.as_deref()).await? else { continue };
        if let Some(exit) = exit_for(context, &permit, only.as_deref()) {
            return Ok(Attempt { permit, exit, has_departed: false, has_retry: false, began: context.now() });
        }
        must_name_exit = permit.is_lent();
    }
}

/// `None` if the route has changed meanwhile.
async fn wait_for_a_permit(context: &mut RequestContext, only: Option<&Exit>) -> Result<Option<Permit>, LocalReply> {
    context.info.exit = only.map(|exit| exit.id);
    let RequestContext { forwarder, origin, target, rule, info, deadline, .. } = &*context;
    let mut admitted =
        heartbeat::during(context, Awaited::Turn, pin!(origin::admit(origin, &forwarder.servers, info, *deadline)))
            .await;
    if let Ok(permit) = &mut admitted
        && let Some(turn) = forwarder.servers.turn_for(origin, target.origin(), rule)
    {
        let mut taking = Box::pin(origin::take_turn(permit, turn, info, *deadline));
        let taken = heartbeat::during(context, Awaited::Turn, taking.as_mut()).await;
        drop(taking);
        admitted = taken.and(admitted);
    }
    let has_moved = context.follow_reloads().await.is_some();
    match admitted {
        Ok(permit) if !has_moved => Ok(Some(permit)),
        Ok(_) | Err(NotAdmitted::RouteChanged) => Ok(None),
        Err(NotAdmitted::Rejected(reply)) => {
            if reply.outcome == RequestOutcome::WaitExceeded && !failover::has_a_working_exit(context) {
                return Err(failover::no_exit(context, &context.rule.exits.members));
            }
            Err(reply)
        }
    }
}

/// `None` if the permit's exit has gone out of use.
fn exit_for(context: &RequestContext, permit: &Permit, only: Option<&Exit>) -> Option<Arc<Exit>> {
    let (exits, now) = (&context.rule.exits, context.now());
    let exit = match only {
        Some(only) => {
            exits.named(&only.name).filter(|exit| exit.id == permit.exit() && exit.unusable_until(now).is_none())
        }
        None => exits.pick(permit.exit(), now).filter(|exit| exits.is_offered(exit, now)),
    };
    if exit.is_none() {
        exits.refresh(permit.exit(), now);
    }
    exit.cloned()
}

async fn wait_for_an_exit(context: &mut RequestContext, only: Option<Arc<Exit>>) -> Result<(), LocalReply> {
    let (exits, now) = (context.rule.exits.clone(), context.now());
    let candidates = if only.is_some() { only.as_slice() } else { &exits.members };
    let back_at = candidates.iter().map(|exit| exit.unusable_until(now).unwrap_or(now)).min().unwrap_or(now);
    let over_budget = candidates.iter().filter(|exit| exit.condition(now) == Condition::BudgetSpent);
    let (give_up_at, reply) =
        match over_budget.filter_map(|exit| exit.accounts.exhausted(now)).min_by_key(|budget| budget.until) {
            Some(budget) => (context.deadline.at, budget.reply(now)),
            None => (failover::give_up_on_exits_at(context), failover::no_exit(context, candidates)),
        };
    wait_briefly(context, WaitCause::Exit, back_at, give_up_at, reply).await
}

/// Waits for something that should end at `until`, but only for a moment, since a reload or an order can end it early.
async fn wait_briefly(
    context: &mut RequestContext,
    cause: WaitCause,
    until: Moment,
    give_up_at: Moment,
    reply: LocalReply,
) -> Result<(), LocalReply> {
    let (now, services) = (context.now(), context.services());
    if now >= give_up_at || context.deadline.is_strict && until > context.deadline.at {
        return Err(reply);
    }
    if services.shutdown.is_cancelled() {
        return Err(LocalReply::shutting_down());
    }
    context.count_as_waiting(cause);
    services.clock.sleep_until(until.min(give_up_at).min(now + LOOK_AGAIN)).await;
    context.follow_reloads().await;
    Ok(())
}

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Even a request that will not wait at all gives the disk and Redis this long.
const LEAST_WAIT_FOR_A_CHARGE: Duration = Duration::from_secs(3);
