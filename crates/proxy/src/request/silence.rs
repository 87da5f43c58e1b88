//! Waiting for the head of an answer: how long, and what it means if none comes.
//!
//! | After | The request is | What happens |
//! |---|---|---|
//! | A quarter of [`Timeouts::patience`] | Stalled | It counts as evidence about others, and a control is sent |
//! | All of it | Overdue | If the site is found to drop requests, that is a failure, and it may be sent again |
//! | [`Timeouts::longest`] | Given up on | A failure, with no retry unless the site was dropping requests |

use std::task::{Context, Poll, ready};
use std::time::Duration;

use configuration::Timeouts;
use pace::{Outcome, Report, RequestKind, Signal};
use tokio::time::Instant;

use super::context::RequestContext;
use super::control;
use super::forward::note_signal;
use super::upstream::UpstreamRequest;
use super::wait::Attempt;
use crate::base::alarm::Alarm;
use crate::base::hash;
use crate::origin::{Delay, Stall};

/// The wait of one attempt. Dropping it, as when the client hangs up, ends its stall.
pub struct Silence<'a> {
    context: &'a RequestContext,
    request: &'a UpstreamRequest,
    start: Instant,
    /// How long after the request's end to look again.
    next_look: Duration,
    stall: Option<Box<Stall>>,
    is_overdue: bool,
    is_dropped: bool,
}

impl<'a> Silence<'a> {
    pub fn begin(context: &'a RequestContext, request: &'a UpstreamRequest) -> Self {
        let next_look = look_every(&context.rule.policy.timeouts);
        Self { context, request, start: Instant::now(), next_look, stall: None, is_overdue: false, is_dropped: false }
    }

    /// Ready when the answer should no longer be waited for.
    pub fn poll_give_up(&mut self, cx: &mut Context<'_>, alarm: &mut Alarm, attempt: &mut Attempt) -> Poll<()> {
        let timeouts = &self.context.rule.policy.timeouts;
        loop {
            let (moved, is_sent) = self.request.upload.last_moved(self.start);
            if !is_sent {
                return alarm.poll_until(cx, moved + timeouts.idle.max(timeouts.patience()));
            }
            ready!(alarm.poll_until(cx, moved + self.next_look));
            if !self.keeps_waiting(attempt) {
                return Poll::Ready(());
            }
            self.next_look += look_every(timeouts);
        }
    }

    pub fn has_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn is_dropped(&self) -> bool {
        self.is_dropped
    }

    /// Returns how long the answer took.
    pub fn end_with_answer(mut self) -> Duration {
        let delay = match (self.is_overdue, self.has_stalled()) {
            (true, _) => Delay::Overdue,
            (false, true) => Delay::Late,
            (false, false) => Delay::Quick,
        };
        self.context.origin.with_stalls(|stalls| stalls.on_answer(route(self.context), delay));
        self.is_overdue = false;
        self.start.elapsed()
    }

    fn keeps_waiting(&mut self, attempt: &mut Attempt) -> bool {
        let (context, timeouts) = (self.context, &self.context.rule.policy.timeouts);
        let stall = match &self.stall {
            Some(stall) => **stall,
            None => self.begin_stall(attempt),
        };
        self.is_overdue = self.next_look >= timeouts.patience();
        if !self.is_overdue {
            return true;
        }
        // Nobody has use for a late answer to one of curtsy's own requests.
        let may_wait = context.is_for_a_client() && self.next_look < timeouts.longest();
        if self.is_dropped {
            return may_wait;
        }
        self.is_dropped = context.origin.with_stalls(|stalls| stalls.is_dropped(&stall, context.now()));
        if !self.is_dropped || !may_wait {
            return may_wait;
        }
        if attempt.has_retry && self.request.is_safe_to_repeat(&context.rule.policy) {
            return false;
        }
        // The pace must hear of it now. The client loses nothing if its request is listened to for longer.
        let outcome = Outcome::Failure(Signal::Timeout);
        note_signal(context, outcome, Some("Several requests got no answer.".to_owned()), false);
        attempt.permit.report(&Report { outcome, ..Report::default() });
        attempt.permit.release();
        true
    }

    fn begin_stall(&mut self, attempt: &Attempt) -> Stall {
        let (context, stall) = (self.context, stall_of(self.context, attempt, self.start.elapsed()));
        context.origin.with_stalls(|stalls| stalls.begin(stall));
        self.stall = Some(Box::new(stall));
        let until = context.now() + context.rule.policy.timeouts.patience();
        if context.is_for_a_client()
            && let Some(kept) = control::health_check_for(context, self.request, &attempt.exit)
            && context.origin.with_stalls(|stalls| stalls.claim_control(&stall, context.now(), until))
        {
            control::spawn_control(context, kept, attempt.exit.clone(), until);
        }
        stall
    }
}

impl Drop for Silence<'_> {
    fn drop(&mut self) {
        if let Some(stall) = &self.stall {
            let given_up = self.is_overdue.then(|| self.context.now());
            self.context.origin.with_stalls(|stalls| stalls.end(stall, given_up));
        }
    }
}

/// A firewall that drops a request's packets drops those of a new connection too.
pub fn note_connect_timeout(context: &RequestContext, attempt: &Attempt) {
    let stall = stall_of(context, attempt, context.rule.policy.timeouts.connect);
    context.origin.with_stalls(|stalls| stalls.end(&stall, Some(context.now())));
}

fn stall_of(context: &RequestContext, attempt: &Attempt, silent_for: Duration) -> Stall {
    Stall {
        exit: attempt.exit.id,
        url: context.info.url,
        route: route(context),
        sent: context.now() - silent_for,
        is_control: matches!(context.info.kind, RequestKind::Control | RequestKind::HealthCheck),
    }
}

fn route(context: &RequestContext) -> u32 {
    hash::quick(context.info.template) as u32
}

/// A control that is sent at the first look has time to stall before the request is overdue.
fn look_every(timeouts: &Timeouts) -> Duration {
    timeouts.patience() / 4
}
