//! When a waiting client is sent a sign of life, which restarts its read timeout. `server` knows what to send.
//!
//! A timeout must still mean something, so only the pace and what the site asked for earn one.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use pace::{Cause, Moment, Wait};

use super::context::RequestContext;
use super::failover;
use crate::base::activity::Activity;
use crate::origin;

/// The connection of a request that may have signs of life.
#[derive(Clone)]
pub struct Heartbeat {
    pub connection: Arc<Activity>,
    pub arrived: Moment,
}

#[derive(Clone, Copy)]
pub enum Awaited {
    /// The request's turn, or a step of an experiment.
    Turn,
    /// The end of a delay that the site asked of this request alone.
    Delay { until: Moment },
    /// robots.txt. From `overdue` on only its turn counts, and not a site that is slow to answer.
    Robots { overdue: Moment },
}

/// Runs `wait`, with a beat each second for as long as the wait earns one.
pub async fn during<F: Future>(context: &RequestContext, awaited: Awaited, wait: Pin<&mut F>) -> F::Output {
    let Some(heartbeat) = &context.heartbeat else { return wait.await };
    let mut is_beating = false;
    // Nothing is allocated for a request that does not wait.
    let beats = async { Box::pin(heartbeat.run(context, awaited, &mut is_beating)).await };
    let output = tokio::select! {
        biased;
        output = wait => output,
        never = beats => match never {},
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
        let now = context.now();
        let has_budget = context.setup.accounts.exhausted(now).is_none() && context.accounts.exhausted(now).is_none();
        let is_earned = has_budget
            && failover::has_a_working_exit(context)
            && origin::waits_unless_down(&context.origin, &context.info)
                .is_some_and(|waits| earns_a_beat(awaited, &waits, self.arrived, now));
        if is_earned {
            self.connection.ask_for_beat();
        }
        is_earned
    }
}

/// `waits` are those at the request's origin and at its server.
fn earns_a_beat(awaited: Awaited, waits: &[Wait], arrived: Moment, now: Moment) -> bool {
    let end = arrived + LONGEST;
    let is_bearable = |wait: &Wait| match wait.cause {
        // The limit on requests in flight is part of the pace.
        Cause::Pace | Cause::Concurrency => true,
        Cause::Hold | Cause::Quota => wait.until.is_none_or(|until| until <= end),
        Cause::Paused | Cause::NoExit => false,
    };
    let blocks = |wait: &Wait| wait.cause == Cause::Hold || wait.until.is_some_and(|until| until > now);
    let is_awaited = match awaited {
        Awaited::Turn => true,
        Awaited::Delay { until } => until <= end,
        Awaited::Robots { overdue } => now < overdue || waits.iter().any(blocks),
    };
    (arrived + FIRST_AFTER..end).contains(&now) && is_awaited && waits.iter().all(is_bearable)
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

    fn beats_at(now: u64, awaited: Awaited, waits: &[Wait]) -> bool {
        earns_a_beat(awaited, waits, at(0), at(now))
    }

    #[test]
    fn beats_begin_after_two_seconds_and_end_after_ten_minutes() {
        let beats = [1, 2, 599, 600].map(|now| beats_at(now, Awaited::Turn, &[wait(Cause::Pace, 3000)]));
        assert_eq!(beats, [false, true, true, false]);
    }

    #[test]
    fn a_wait_that_the_site_asked_for_earns_beats_only_if_it_ends_in_time() {
        for (until, expected) in [(600, true), (601, false)] {
            assert_eq!(beats_at(300, Awaited::Turn, &[wait(Cause::Hold, until)]), expected);
            assert_eq!(beats_at(300, Awaited::Turn, &[wait(Cause::Quota, until)]), expected);
            assert_eq!(beats_at(300, Awaited::Turn, &[wait(Cause::Pace, 301), wait(Cause::Hold, until)]), expected);
            assert_eq!(beats_at(300, Awaited::Delay { until: at(until) }, &[wait(Cause::Pace, 300)]), expected);
        }
    }

    #[test]
    fn a_wait_with_no_known_end_earns_beats_unless_it_is_for_a_resume_or_an_exit() {
        let beats = [Cause::Concurrency, Cause::Hold, Cause::Paused, Cause::NoExit]
            .map(|cause| beats_at(5, Awaited::Turn, &[Wait { cause, until: None }]));
        assert_eq!(beats, [true, true, false, false]);
    }

    #[test]
    fn an_overdue_robots_txt_earns_beats_only_while_it_waits_for_its_turn() {
        let robots = Awaited::Robots { overdue: at(3) };
        assert!(beats_at(2, robots, &[wait(Cause::Pace, 2)]));
        assert!(!beats_at(5, robots, &[wait(Cause::Pace, 5)]));
        assert!(beats_at(5, robots, &[wait(Cause::Hold, 30)]));
    }
}
