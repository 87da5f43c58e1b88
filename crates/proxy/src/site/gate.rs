//! Waiting for a turn.

use std::sync::Arc;
use std::time::Duration;

use pace::{Cause, ExitId, Moment, Place, Queue, Ticket, Wait, Want};
use store::InstanceId;
use tokio::sync::oneshot;

use super::role::Role;
use super::{Permit, Site, State};
use crate::ending::Ending;
use crate::fleet::Message;
use crate::refusal::{Refusal, spoken};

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

/// Who gets the ticket when a place in the queue comes up.
pub enum Claimant {
    Here(oneshot::Sender<Ticket>),
    Follower(InstanceId, u64),
}

enum Entrance<'a> {
    Straight(Ticket),
    InLine(Waiter<'a>),
    /// The fleet has yet to say who leads. Look again then at the latest.
    Unsettled(Moment),
}

/// A place in line. It is given up when dropped, so a request whose client left is never sent.
struct Waiter<'a> {
    site: &'a Arc<Site>,
    spot: Option<Spot>,
    ticket: oneshot::Receiver<Ticket>,
}

#[derive(Clone, Copy)]
enum Spot {
    Queue(Place),
    /// In the queue of a leader elsewhere.
    Ask(u64),
}

const MOST_QUEUED_PER_ORIGIN: usize = 10_000;
const MOST_QUEUED: usize = 100_000;
const CHECK_EXITS_EVERY: Duration = Duration::from_secs(3);
/// What a paused origin's clients are told, since nobody knows when it will be resumed.
const RETRY_WHEN_PAUSED: Duration = Duration::from_secs(60);
/// Even a request that will not wait at all gives the fleet this long to answer.
const LEAST_PATIENCE_IN_A_FLEET: Duration = Duration::from_millis(100);

impl Site {
    pub async fn admit(self: &Arc<Self>, want: &Want, patience: Patience) -> Result<Permit, Stop> {
        if self.services.fleet.is_some() {
            return Box::pin(self.admit_in_fleet(*want, patience)).await;
        }
        match self.enter(want, patience)? {
            Entrance::Straight(ticket) => Ok(Permit::new(self.clone(), ticket.exit(), ticket, None)),
            Entrance::InLine(waiter) => Box::pin(waiter.wait(want, patience)).await?.ok_or_else(shutting_down),
            Entrance::Unsettled(_) => Err(shutting_down()),
        }
    }

    /// A change of role sends every waiter back to the entrance.
    async fn admit_in_fleet(self: &Arc<Self>, mut want: Want, mut patience: Patience) -> Result<Permit, Stop> {
        let clock = self.services.clock;
        patience.deadline = patience.deadline.max(clock.now() + LEAST_PATIENCE_IN_A_FLEET);
        loop {
            let changed = self.changed.notified();
            let permit = match self.enter(&want, patience)? {
                Entrance::Straight(ticket) => Some(Permit::new(self.clone(), ticket.exit(), ticket, None)),
                Entrance::InLine(waiter) => waiter.wait(&want, patience).await?,
                Entrance::Unsettled(_) if clock.now() >= patience.deadline => {
                    return Err(Stop::Refused(self.late(&self.lock(), &want, clock.now())));
                }
                Entrance::Unsettled(until) => {
                    let _ = tokio::time::timeout(until.min(patience.deadline).since(clock.now()), changed).await;
                    None
                }
            };
            let Some(permit) = permit else { continue };
            // Each instance has its own view of which exits work, so a leader may offer one that is no use here.
            let (exits, now) = (self.lock().rule.exits.clone(), clock.now());
            if want.exit.is_some() || exits.pick(permit.exit(), now).is_some() {
                return Ok(permit);
            }
            want.exit = Some(exits.other_than(&[], now).ok_or(Stop::Stranded)?.id);
        }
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

    fn enter<'a>(self: &'a Arc<Self>, want: &Want, patience: Patience) -> Result<Entrance<'a>, Stop> {
        self.step(|state, now| {
            if self.services.is_stopping() {
                return Err(shutting_down());
            }
            if let Some(until) = self.seek_role(state, now) {
                return Ok(Entrance::Unsettled(until));
            }
            if state.queue.is_empty()
                && !state.is_a_copy()
                && let Ok(ticket) = state.origin.admit(now, &state.rule.pace, want)
            {
                return Ok(Entrance::Straight(ticket));
            }
            self.check_room(state, now, want, patience).map_err(Stop::Refused)?;
            let (sender, ticket) = oneshot::channel();
            Ok(Entrance::InLine(Waiter { site: self, spot: Some(self.line_up(state, want, sender)), ticket }))
        })
    }

    fn check_room(&self, state: &State, now: Moment, want: &Want, patience: Patience) -> Result<(), Refusal> {
        let wait = || state.queue.forecast(now, &state.origin, &state.rule.pace, want);
        if state.waiting() >= MOST_QUEUED_PER_ORIGIN || self.services.queued() >= MOST_QUEUED {
            let sentence = format!("Too many requests are waiting for {}; send fewer at once.", self.name);
            return Err(Refusal::new(Ending::QueueFull, sentence).retry_after(wait().until.unwrap_or(now).since(now)));
        }
        if patience.strict { self.judge(wait(), now, patience) } else { Ok(()) }
    }

    fn line_up(&self, state: &mut State, want: &Want, sender: oneshot::Sender<Ticket>) -> Spot {
        if let Some((fleet, post)) = self.services.fleet.as_ref().zip(state.post.as_mut())
            && let Role::Following(follow) = &mut post.role
        {
            post.last_ask += 1;
            follow.asks.insert(post.last_ask, sender);
            follow.say(
                fleet,
                &self.name,
                Message::Ask { id: post.last_ask, want: *want, robots: state.robots_limit.0 },
            );
            return Spot::Ask(post.last_ask);
        }
        Spot::Queue(state.queue.push(*want, Claimant::Here(sender)))
    }

    fn judge(&self, wait: Wait, now: Moment, patience: Patience) -> Result<(), Refusal> {
        let is_too_long = wait.cause == Cause::Paused || wait.until.is_some_and(|at| at > patience.deadline.max(now));
        if patience.strict && is_too_long { Err(self.refusal(wait, now)) } else { Ok(()) }
    }

    fn late(&self, state: &State, want: &Want, now: Moment) -> Refusal {
        self.refusal(state.queue.forecast(now, &state.origin, &state.rule.pace, want), now)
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
        let State { queue, origin, rule, post, .. } = state;
        let hand_over = |claimant, ticket| match (claimant, post.as_mut().map(|post| &mut post.role)) {
            // A waiter leaves the queue before it stops listening, so the ticket always arrives.
            (Claimant::Here(waiter), _) => drop(waiter.send(ticket)),
            (Claimant::Follower(instance, id), Some(Role::Leading(lead))) => {
                let grant = lead.lend(instance, id, ticket);
                self.services
                    .fleet
                    .iter()
                    .zip([grant])
                    .for_each(|(fleet, grant)| fleet.tell(instance, &self.name, grant));
            }
            (Claimant::Follower(..), _) => {}
        };
        let next = queue.release(now, origin, &rule.pace, hand_over).unwrap_or(Moment::NEVER);
        match state.next_look {
            None if state.queue.is_empty() => return,
            None => drop(self.services.runtime.spawn(self.clone().time_queue())),
            Some(planned) if next < planned || state.queue.is_empty() => self.sooner.notify_one(),
            Some(_) => {}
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
    /// `None` if the line was dissolved.
    async fn wait(mut self, want: &Want, patience: Patience) -> Result<Option<Permit>, Stop> {
        let (site, clock) = (self.site, self.site.services.clock);
        loop {
            let changed = site.changed.notified();
            let may_be_stranded = want.exit.is_some() || site.lock().rule.exits.can_run_out;
            let look_again = if may_be_stranded { clock.now() + CHECK_EXITS_EVERY } else { Moment::NEVER };
            tokio::select! {
                biased;
                ticket = &mut self.ticket => {
                    let loan = self.spot.take().and_then(Spot::loan);
                    let exit = |ticket: &Ticket| want.exit.filter(|_| loan.is_some()).unwrap_or(ticket.exit());
                    return Ok(ticket.ok().map(|ticket| Permit::new(site.clone(), exit(&ticket), ticket, loan)));
                }
                () = changed, if patience.strict => site.check_outlook(want, patience).map_err(Stop::Refused)?,
                () = clock.sleep_until(patience.deadline.min(look_again)) => {}
            }
            let (state, now) = (site.lock(), clock.now());
            let exits = &state.rule.exits;
            if !want.exit.map_or_else(|| exits.pool.any_up(), |id| exits.pick(id, now).is_some()) {
                return Err(Stop::Stranded);
            }
            if now >= patience.deadline {
                return Err(Stop::Refused(site.late(&state, want, now)));
            }
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        use oneshot::error::TryRecvError::{Closed, Empty};
        let Some(spot) = self.spot else { return };
        self.site.step(|state, now| match (self.ticket.try_recv(), spot) {
            (Err(Closed), _) => {}
            (Err(Empty), Spot::Queue(place)) => drop(state.queue.remove(place)),
            (ticket, _) => self.site.give_back(state, now, ticket.ok(), spot.loan()),
        });
    }
}

impl Spot {
    fn loan(self) -> Option<u64> {
        if let Self::Ask(id) = self { Some(id) } else { None }
    }
}

fn shutting_down() -> Stop {
    Stop::Refused(Refusal::shutting_down())
}
