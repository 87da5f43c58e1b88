//! Waiting for a turn.

use std::sync::Arc;
use std::time::Duration;

use pace::{Cause, Departure, ExitId, Moment, Place, Queue, Report, Ticket, Wait, Want};
use tokio::sync::oneshot;

use super::{Site, State};
use crate::ending::Ending;
use crate::refusal::{Refusal, spoken};

/// The right to send one attempt. Dropping it frees its slot, reported or not.
pub struct Permit {
    site: Arc<Site>,
    exit: ExitId,
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub deadline: Moment,
    /// Refuse as soon as the deadline is known to be too near, and not only when it comes.
    pub strict: bool,
}

pub enum Stop {
    Refused(Refusal),
    /// No exit that the request may use is up.
    Stranded,
}

/// A place in the queue. It is given up when dropped, so a request whose client left is never sent.
struct Waiter<'a> {
    site: &'a Arc<Site>,
    place: Option<Place>,
    ticket: oneshot::Receiver<Ticket>,
}

const MOST_QUEUED_PER_ORIGIN: usize = 10_000;
const MOST_QUEUED: usize = 100_000;
const CHECK_EXITS_EVERY: Duration = Duration::from_secs(3);
/// What a paused origin's clients are told, since nobody knows when it will be resumed.
const RETRY_WHEN_PAUSED: Duration = Duration::from_secs(60);

impl Site {
    pub async fn admit(self: &Arc<Self>, want: &Want, patience: Patience) -> Result<Permit, Stop> {
        let entered = self.step(|state, now| {
            if self.services.is_stopping() {
                return Err(Refusal::shutting_down());
            }
            if state.queue.is_empty()
                && let Ok(ticket) = state.origin.admit(now, &state.rule.pace, want)
            {
                return Ok(Ok(ticket));
            }
            self.join_queue(state, now, want, patience).map(Err)
        });
        let ticket = match entered.map_err(Stop::Refused)? {
            Ok(ticket) => ticket,
            Err(waiter) => Box::pin(waiter.wait(want, patience)).await?,
        };
        Ok(Permit { site: self.clone(), exit: ticket.exit(), ticket: Some(ticket) })
    }

    /// Refuses a strict request that could not leave in time even if it were first in line.
    pub fn check_outlook(&self, want: &Want, patience: Patience) -> Result<(), Refusal> {
        let (state, now) = (self.lock(), self.services.clock.now());
        self.judge(state.outlook(now, want), now, patience)
    }

    /// Waits out a hold or a pause, for traffic that has no requests to queue.
    pub async fn until_unheld(&self, exit: ExitId) {
        let want = Want { exit: Some(exit), ..Want::default() };
        loop {
            let now = self.services.clock.now();
            let Wait { until, cause } = self.lock().outlook(now, &want);
            // A resume or a `forget --hold` can end either early.
            let look_again = now + Duration::from_secs(1);
            match (cause, until) {
                (Cause::Hold, Some(until)) if until > now => {
                    self.services.clock.sleep_until(until.min(look_again)).await
                }
                (Cause::Paused, _) => self.services.clock.sleep_until(look_again).await,
                _ => return,
            }
        }
    }

    fn join_queue<'a>(
        self: &'a Arc<Self>,
        state: &mut State,
        now: Moment,
        want: &Want,
        patience: Patience,
    ) -> Result<Waiter<'a>, Refusal> {
        let is_full = state.queue.len() >= MOST_QUEUED_PER_ORIGIN || self.services.queued() >= MOST_QUEUED;
        if is_full || patience.strict {
            let wait = state.queue.forecast(now, &state.origin, &state.rule.pace, want);
            if is_full {
                let sentence = format!("Too many requests are waiting for {}; send fewer at once.", self.name);
                return Err(Refusal::new(Ending::QueueFull, sentence).retry_after(wait.until.unwrap_or(now).since(now)));
            }
            self.judge(wait, now, patience)?;
        }
        let (sender, ticket) = oneshot::channel();
        Ok(Waiter { site: self, place: Some(state.queue.push(*want, sender)), ticket })
    }

    fn judge(&self, wait: Wait, now: Moment, patience: Patience) -> Result<(), Refusal> {
        let is_too_long =
            matches!(wait.cause, Cause::Paused) || wait.until.is_some_and(|at| at > patience.deadline.max(now));
        if patience.strict && is_too_long { Err(self.refusal(wait, now)) } else { Ok(()) }
    }

    fn refusal(&self, wait: Wait, now: Moment) -> Refusal {
        let (name, span) = (&self.name, wait.until.unwrap_or(now).since(now));
        let why = match wait.cause {
            Cause::Paused => {
                let sentence = format!("{name} is paused; run `curtsy resume {name}` to let requests through.");
                return Refusal::new(Ending::Paused, sentence).retry_after(RETRY_WHEN_PAUSED);
            }
            Cause::Hold => format!("{name} pushed back and is on hold for another {}", spoken(span)),
            Cause::Quota => format!("The quota that {name} announced has no room for another {}", spoken(span)),
            Cause::Pace => format!("At the rate of {name} the next free turn is {} away", spoken(span)),
            Cause::Concurrency => format!("Earlier requests to {name} have not been answered yet"),
            Cause::NoExit => format!("No exit for {name} is free"),
        };
        let sentence = format!("{why}, and this request may wait no longer; ask again after Retry-After.");
        Refusal::new(Ending::WaitExceeded, sentence).retry_after(span)
    }

    pub(super) fn release_waiters(self: &Arc<Self>, state: &mut State, now: Moment) {
        // A waiter leaves the queue before it stops listening, so the ticket always arrives.
        let hand_over = |waiter: oneshot::Sender<Ticket>, ticket| drop(waiter.send(ticket));
        let next = state.queue.release(now, &mut state.origin, &state.rule.pace, hand_over).unwrap_or(Moment::NEVER);
        let Some(planned) = state.next_look else {
            if !state.queue.is_empty() {
                state.next_look = Some(next);
                self.services.runtime.spawn(self.clone().time_queue());
            }
            return;
        };
        if next < planned || state.queue.is_empty() {
            self.sooner.notify_one();
        }
        state.next_look = Some(next);
    }

    /// Runs only while somebody waits.
    async fn time_queue(self: Arc<Self>) {
        loop {
            let exits_changed = self.services.exits_changed.notified();
            self.step(|_, _| ());
            let next = {
                let mut state = self.lock();
                state.next_look = state.next_look.filter(|_| !state.queue.is_empty());
                state.next_look
            };
            let Some(next) = next else { return };
            tokio::select! {
                () = self.services.clock.sleep_until(next) => {}
                () = self.sooner.notified() => {}
                () = exits_changed => {}
            }
        }
    }
}

impl State {
    fn outlook(&self, now: Moment, want: &Want) -> Wait {
        Queue::<()>::default().forecast(now, &self.origin, &self.rule.pace, want)
    }
}

impl Waiter<'_> {
    async fn wait(mut self, want: &Want, patience: Patience) -> Result<Ticket, Stop> {
        let (site, clock) = (self.site, self.site.services.clock);
        loop {
            let setback = site.setback.notified();
            let (now, exits) = (clock.now(), site.lock().rule.exits.clone());
            let may_be_stranded = exits.can_run_out || want.exit.is_some();
            let look_again = if may_be_stranded { now + CHECK_EXITS_EVERY } else { Moment::NEVER };
            tokio::select! {
                biased;
                ticket = &mut self.ticket => {
                    self.place = None;
                    return ticket.map_err(|_| Stop::Refused(Refusal::shutting_down()));
                }
                () = setback, if patience.strict => site.check_outlook(want, patience).map_err(Stop::Refused)?,
                () = clock.sleep_until(patience.deadline.min(look_again)) => {}
            }
            let (state, now) = (site.lock(), clock.now());
            let exits = &state.rule.exits;
            if !want.exit.map_or_else(|| exits.pool.any_up(), |id| exits.pick(id, now).is_some()) {
                return Err(Stop::Stranded);
            }
            if now >= patience.deadline {
                let wait = state.queue.forecast(now, &state.origin, &state.rule.pace, want);
                return Err(Stop::Refused(site.refusal(wait, now)));
            }
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        self.site.step(|state, now| match self.ticket.try_recv() {
            Ok(ticket) => state.origin.release(now, &state.rule.pace, ticket),
            Err(oneshot::error::TryRecvError::Empty) => drop(state.queue.remove(place)),
            Err(oneshot::error::TryRecvError::Closed) => {}
        });
    }
}

impl Permit {
    pub fn exit(&self) -> ExitId {
        self.exit
    }

    /// Spacing counts where a request is written. `false` if a hold or a pause began while it was connecting.
    pub async fn depart(&mut self) -> bool {
        loop {
            match self.step(|state, now, ticket| state.origin.depart(now, &state.rule.pace, ticket)) {
                Some(Departure::Now) => return true,
                Some(Departure::At(moment)) => Box::pin(self.site.services.clock.sleep_until(moment)).await,
                Some(Departure::Requeue) | None => return false,
            }
        }
    }

    /// `true` if the origin took it as pushback, which for a 403 depends on what came before.
    pub fn report(&mut self, report: &Report) -> bool {
        let Some(ticket) = &mut self.ticket else { return false };
        self.site.step(|state, now| {
            state.origin.report(now, &state.rule.pace, ticket, report);
            self.site.announce_events(state)
        })
    }

    /// When a retry could leave. `None` if the origin can afford none.
    pub fn retry_at(&mut self) -> Option<Moment> {
        self.step(|state, now, ticket| state.origin.retry_at(now, &state.rule.pace, ticket))?
    }

    fn step<T>(&mut self, change: impl FnOnce(&mut State, Moment, &mut Ticket) -> T) -> Option<T> {
        let ticket = self.ticket.as_mut()?;
        Some(self.site.step(|state, now| change(state, now, ticket)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.site.step(|state, now| state.origin.release(now, &state.rule.pace, ticket));
        }
    }
}
