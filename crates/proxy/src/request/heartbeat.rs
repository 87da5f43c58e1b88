//! When a waiting client is sent a sign of life, which restarts its read timeout. `server` knows what to send.
//!
//! A timeout must still mean something, so only the pace and what the site asked for earn one.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_immediate;
use pace::{Cause, Moment, Wait};

use super::context::RequestContext;
use crate::base::activity::Activity;
use crate::base::wait_cause::WaitCause;
use crate::origin::{self, Blocker};

/// The connection of a request that may have signs of life.
#[derive(Clone)]
pub struct Heartbeat {
    pub connection: Arc<Activity>,
    pub arrived: Moment,
}

#[derive(Clone, Copy)]
pub enum Awaited {
    Turn,
    /// A step of an experiment.
    Experiment,
    /// The end of a delay that the site asked of this request alone.
    Delay {
        until: Moment,
    },
    /// robots.txt. From `overdue` on only its turn counts, and not a site that is slow to answer.
    Robots {
        overdue: Moment,
    },
}

/// Runs `wait`. Unless that is over at once, the request counts as waiting, and has a beat each second that earns one.
pub async fn during<F: Future>(context: &RequestContext, awaited: Awaited, mut wait: Pin<&mut F>) -> F::Output {
    if let Some(output) = poll_immediate(wait.as_mut()).await {
        return output;
    }
    context.count_as_waiting(awaited.cause());
    let Some(heartbeat) = &context.heartbeat else { return wait.await };
    let mut is_beating = false;
    let output = tokio::select! {
        biased;
        output = wait => output,
        // In a box, so that it takes no room in a request that does not wait.
        never = Box::pin(heartbeat.run(context, awaited, &mut is_beating)) => match never {},
    };
    if is_beating {
        // This leaves the site the whole of the client's timeout to answer in.
        heartbeat.connection.ask_for_beat();
    }
    output
}

/// One beat, so that the time which a control takes does not add to that of the client's own request.
pub fn once(context: &RequestContext) {
    if let Some(heartbeat) = &context.heartbeat {
        heartbeat.beat_if_earned(context, Awaited::Turn);
    }
}

impl Awaited {
    fn cause(self) -> WaitCause {
        match self {
            Self::Turn => WaitCause::Pace,
            Self::Experiment => WaitCause::Experiment,
            Self::Delay { .. } => WaitCause::Retry,
            Self::Robots { .. } => WaitCause::Robots,
        }
    }
}

impl Heartbeat {
    async fn run(&self, context: &RequestContext, awaited: Awaited, is_beating: &mut bool) -> Infallible {
        let clock = &context.services().clock;
        clock.sleep_until(self.arrived + FIRST_AFTER).await;
        while clock.now() < self.arrived + LONGEST {
            *is_beating = self.beat_if_earned(context, awaited);
            tokio::time::sleep(EVERY).await;
        }
        *is_beating = false;
        std::future::pending().await
    }

    fn beat_if_earned(&self, context: &RequestContext, awaited: Awaited) -> bool {
        let (budgets, request) = (&context.forwarder.budgets, &context.info);
        let is_earned = context.origin.view(|view| {
            let wait = match Blocker::of_request(view, budgets, request) {
                Some(Blocker::Controller(constraint)) => Some(constraint.wait),
                Some(_) => return false,
                None => None,
            };
            !origin::is_down(view, request.exit) && earns_a_beat(awaited, wait, self.arrived, view.now)
        });
        if is_earned {
            self.connection.ask_for_beat();
        }
        is_earned
    }
}

/// `wait` is the one at the request's origin or at its server.
fn earns_a_beat(awaited: Awaited, wait: Option<Wait>, arrived: Moment, now: Moment) -> bool {
    let end = arrived + LONGEST;
    let is_bearable = |wait: Wait| match wait.cause {
        // The limit on requests in flight is part of the pace.
        Cause::Pace | Cause::Concurrency => true,
        Cause::Hold | Cause::Quota => wait.until.is_none_or(|until| until <= end),
        Cause::Paused | Cause::NoExit => false,
    };
    let blocks = |wait: Wait| wait.cause == Cause::Hold || wait.until.is_some_and(|until| until > now);
    let is_awaited = match awaited {
        Awaited::Turn | Awaited::Experiment => true,
        Awaited::Delay { until } => until <= end,
        Awaited::Robots { overdue } => now < overdue || wait.is_some_and(blocks),
    };
    (arrived + FIRST_AFTER..end).contains(&now) && is_awaited && wait.is_none_or(is_bearable)
}

const FIRST_AFTER: Duration = Duration::from_secs(2);
const EVERY: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(600);

#[cfg(test)]
mod tests {
    use super::*;

    /// Seconds after the request arrived.
    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(1000 + seconds)
    }

    fn wait(cause: Cause, until: u64) -> Wait {
        Wait { cause, until: Some(at(until)) }
    }

    fn beats_at(now: u64, awaited: Awaited, wait: Wait) -> bool {
        earns_a_beat(awaited, Some(wait), at(0), at(now))
    }

    #[test]
    fn beats_begin_after_two_seconds_and_end_after_ten_minutes() {
        let beats = [1, 2, 599, 600].map(|now| beats_at(now, Awaited::Turn, wait(Cause::Pace, 3000)));
        assert_eq!(beats, [false, true, true, false]);
    }

    #[test]
    fn a_wait_that_the_site_asked_for_earns_beats_only_if_it_ends_in_time() {
        for (until, expected) in [(600, true), (601, false)] {
            assert_eq!(beats_at(300, Awaited::Turn, wait(Cause::Hold, until)), expected);
            assert_eq!(beats_at(300, Awaited::Turn, wait(Cause::Quota, until)), expected);
            assert_eq!(beats_at(300, Awaited::Delay { until: at(until) }, wait(Cause::Pace, 300)), expected);
        }
    }

    #[test]
    fn a_wait_with_no_known_end_earns_beats_unless_it_is_for_a_resume_or_an_exit() {
        let beats = [Cause::Concurrency, Cause::Hold, Cause::Paused, Cause::NoExit]
            .map(|cause| beats_at(5, Awaited::Turn, Wait { cause, until: None }));
        assert_eq!(beats, [true, true, false, false]);
    }

    #[test]
    fn an_overdue_robots_txt_earns_beats_only_while_it_waits_for_its_turn() {
        let robots = Awaited::Robots { overdue: at(3) };
        assert!(beats_at(2, robots, wait(Cause::Pace, 2)));
        assert!(!beats_at(5, robots, wait(Cause::Pace, 5)));
        assert!(beats_at(5, robots, wait(Cause::Hold, 30)));
    }
}
