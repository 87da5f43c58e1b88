//! Waiting for a turn.

use std::sync::Arc;
use std::time::Duration;

use fleet::{Admission, WaiterId};
use pace::{Cause, ExitId, Moment, Queue, RequestInfo, Route, Server, Wait};
use tokio::sync::oneshot;

use super::handle::{FleetReplica, OriginHandle, OriginView};
use super::permit::Permit;
use super::servers::{Servers, Turn};
use crate::base::local_reply::{LocalReply, spoken};
use crate::base::outcome::RequestOutcome;

#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub at: Moment,
    /// Give up as soon as the deadline is known to be too near, and not only when it comes.
    pub is_strict: bool,
}

pub enum NotAdmitted {
    Rejected(LocalReply),
    /// The request's exit has gone out of use, or a reload has given its origin another name, or its host has left a
    /// server.
    RouteChanged,
}

/// A place in line. It is given up when dropped, so a request whose client left is never sent.
struct Waiter<'a> {
    origin: &'a Arc<OriginHandle>,
    /// `None` once it has left the line.
    id: Option<WaiterId>,
    admission: oneshot::Receiver<Admission>,
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once, and a box would cost every request")]
enum Entry<'a> {
    Admitted(Admission),
    Waiting(Waiter<'a>),
}

pub async fn admit(
    origin: &Arc<OriginHandle>,
    servers: &Arc<Servers>,
    request: &RequestInfo,
    deadline: Deadline,
) -> Result<Permit, NotAdmitted> {
    let admission = match enter(origin, request, deadline).map_err(NotAdmitted::Rejected)? {
        Entry::Admitted(admission) => admission,
        Entry::Waiting(waiter) => Box::pin(waiter.wait(request, deadline)).await?,
    };
    Ok(Permit::new(origin.clone(), servers.clone(), admission))
}

/// Waits for the server's controller too, and adds its admission to the host's `permit`.
pub async fn take_turn(
    permit: &mut Permit,
    turn: Turn,
    request: &RequestInfo,
    deadline: Deadline,
) -> Result<(), NotAdmitted> {
    let (controller, request) = (&turn.controller, Server::request(request));
    let services = &controller.services;
    let too_late = |until| {
        let wait = Wait { cause: Cause::Pace, until: Some(until) };
        NotAdmitted::Rejected(rejection(&controller.name, wait, services.clock.now()))
    };
    check_outlook(controller, &request, deadline).map_err(NotAdmitted::Rejected)?;
    let _first_of_its_host = tokio::select! {
        biased;
        guard = turn.line.lock() => guard,
        () = services.clock.sleep_until(deadline.at) => {
            let wait = controller.view(|view| view.replica.forecast(view.now, &request));
            return Err(NotAdmitted::Rejected(rejection(&controller.name, wait, services.clock.now())));
        }
    };
    let at = turn.reserve(deadline.at).ok_or(NotAdmitted::RouteChanged)?.map_err(too_late)?;
    if at > services.clock.now() {
        services.shutdown.run_until_cancelled(services.clock.sleep_until(at)).await;
    }
    let admission = match enter(controller, &request, deadline).map_err(NotAdmitted::Rejected)? {
        Entry::Admitted(admission) => admission,
        Entry::Waiting(waiter) => waiter.wait(&request, deadline).await?,
    };
    permit.add_turn(controller.clone(), admission);
    if turn.is_current() { Ok(()) } else { Err(NotAdmitted::RouteChanged) }
}

/// Rejects a request with a strict deadline that could not leave in time even if it were first in line.
pub fn check_outlook(origin: &OriginHandle, request: &RequestInfo, deadline: Deadline) -> Result<(), LocalReply> {
    origin.view(|view| check_wait(&origin.name, outlook(view, request), view.now, deadline))
}

/// Waits out a hold or a pause, for traffic that has no requests to queue.
pub async fn until_unheld(origin: &OriginHandle, exit: ExitId) {
    while let Some(until) = held_until(origin, exit, Route::default()) {
        // A resume or a `forget --hold` can end either early.
        let look_again = origin.services.clock.now() + Duration::from_secs(1);
        origin.services.clock.sleep_until(until.min(look_again)).await;
    }
}

/// Whether a hold or a pause stops the origin's traffic on this route through this exit.
pub fn is_held(origin: &OriginHandle, exit: ExitId, template: Route) -> bool {
    held_until(origin, exit, template).is_some()
}

fn held_until(origin: &OriginHandle, exit: ExitId, template: Route) -> Option<Moment> {
    let request = RequestInfo { exit: Some(exit), template, ..RequestInfo::default() };
    let (wait, now, server) = origin.view(|view| (outlook(view, &request), view.now, view.server.cloned()));
    let own = match wait.cause {
        Cause::Hold => wait.until.filter(|&until| until > now),
        Cause::Paused => Some(Moment::NEVER),
        _ => None,
    };
    own.or_else(|| held_until(&*server?, exit, template))
}

fn enter<'a>(
    origin: &'a Arc<OriginHandle>,
    request: &RequestInfo,
    deadline: Deadline,
) -> Result<Entry<'a>, LocalReply> {
    origin.step(|replica, _, cx| {
        if origin.services.shutdown.is_cancelled() {
            return Err(LocalReply::shutting_down());
        }
        if let Some(admission) = replica.try_admit(request, cx) {
            return Ok(Entry::Admitted(admission));
        }
        check_room(origin, replica, request, cx.now)?;
        // Until it has a role, this instance's copy may be out of date.
        if deadline.is_strict && replica.has_role() {
            check_wait(&origin.name, replica.forecast(cx.now, request), cx.now, deadline)?;
        }
        let (wakeup, admission) = oneshot::channel();
        Ok(Entry::Waiting(Waiter { origin, id: Some(replica.enqueue(*request, wakeup, cx)), admission }))
    })
}

impl Waiter<'_> {
    async fn wait(mut self, request: &RequestInfo, deadline: Deadline) -> Result<Admission, NotAdmitted> {
        let (origin, services) = (self.origin, &self.origin.services);
        let least_wait = if services.fleet.is_some() { LEAST_WAIT_IN_A_FLEET } else { Duration::ZERO };
        let give_up_at = deadline.at.max(services.clock.now() + least_wait);
        loop {
            let changed = origin.changed.notified();
            let (may_lose_exit, has_role) = origin.view(|view| (view.rule.exits.can_run_out, view.replica.has_role()));
            if deadline.is_strict && has_role {
                check_outlook(origin, request, deadline).map_err(NotAdmitted::Rejected)?;
            }
            let look_again = if may_lose_exit || request.exit.is_some() {
                services.clock.now() + CHECK_EXITS_EVERY
            } else {
                Moment::NEVER
            };
            tokio::select! {
                biased;
                admission = &mut self.admission => {
                    self.id = None;
                    return admission.map_err(|_| NotAdmitted::RouteChanged);
                }
                () = changed, if deadline.is_strict => {}
                () = services.clock.sleep_until(give_up_at.min(look_again)) => {
                    origin.view(|view| check_still_waiting(view, request, give_up_at))?;
                }
            }
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        self.origin.step(|replica, _, cx| match self.admission.try_recv() {
            Ok(admission) => replica.release(admission, cx),
            Err(_) => replica.cancel(id, cx),
        });
    }
}

/// The wait of a request that is first in line.
fn outlook(view: &OriginView<'_>, request: &RequestInfo) -> Wait {
    Queue::<()>::default().forecast(view.now, view.replica.pacing(), view.replica.rules(), request)
}

fn check_room(
    origin: &OriginHandle,
    replica: &FleetReplica,
    request: &RequestInfo,
    now: Moment,
) -> Result<(), LocalReply> {
    if replica.waiting() < MAX_QUEUED_PER_ORIGIN && origin.services.queued() < MAX_QUEUED {
        return Ok(());
    }
    let wait = replica.forecast(now, request).until.unwrap_or(now).since(now);
    let sentence = format!("Too many requests are waiting for {}; send fewer at once.", origin.name);
    Err(LocalReply::new(RequestOutcome::QueueFull, sentence).retry_after(wait))
}

fn check_wait(name: &str, wait: Wait, now: Moment, deadline: Deadline) -> Result<(), LocalReply> {
    let is_too_long = wait.cause == Cause::Paused || wait.until.is_some_and(|at| at > deadline.at.max(now));
    if deadline.is_strict && is_too_long { Err(rejection(name, wait, now)) } else { Ok(()) }
}

fn check_still_waiting(view: &OriginView<'_>, request: &RequestInfo, give_up_at: Moment) -> Result<(), NotAdmitted> {
    let exits = &view.rule.exits;
    let has_exit = match request.exit {
        Some(id) => exits.pick(id, view.now).is_some(),
        None => exits.pool.any_up(),
    };
    if !has_exit {
        return Err(NotAdmitted::RouteChanged);
    }
    if view.now >= give_up_at {
        return Err(NotAdmitted::Rejected(rejection(view.name, view.replica.forecast(view.now, request), view.now)));
    }
    Ok(())
}

fn rejection(name: &str, wait: Wait, now: Moment) -> LocalReply {
    let span = wait.until.unwrap_or(now).since(now);
    let why = match wait.cause {
        Cause::Paused => {
            let sentence = format!("{name} is paused; run `curtsy resume {name}` to let requests through.");
            return LocalReply::new(RequestOutcome::Paused, sentence).retry_after(RETRY_WHEN_PAUSED);
        }
        Cause::Hold => format!("{name} pushed back and is on hold for another {}", spoken(span)),
        Cause::Quota => format!("The quota that {name} announced has no room for another {}", spoken(span)),
        Cause::Pace => format!("At the rate of {name} the next free turn is {} away", spoken(span)),
        Cause::Concurrency => format!("Earlier requests to {name} have not been answered yet"),
        Cause::NoExit => format!("No exit for {name} is free"),
    };
    let sentence = format!("{why}, and this request may wait no longer; ask again after Retry-After.");
    LocalReply::new(RequestOutcome::WaitExceeded, sentence).retry_after(span)
}

const MAX_QUEUED_PER_ORIGIN: usize = 10_000;
const MAX_QUEUED: usize = 100_000;
const CHECK_EXITS_EVERY: Duration = Duration::from_secs(3);
/// What a paused origin's clients are told, since nobody knows when it will be resumed.
const RETRY_WHEN_PAUSED: Duration = Duration::from_secs(60);
/// Even a request that will not wait at all gives the fleet this long to answer.
const LEAST_WAIT_IN_A_FLEET: Duration = Duration::from_millis(100);
