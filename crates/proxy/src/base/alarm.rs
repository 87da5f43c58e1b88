//! A timer for deadlines that nearly always move before they are due.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep, sleep_until};

/// Arming a timer takes the runtime's lock. This one stays armed for the earliest deadline that it was given, and
/// only looks at the current one when that has passed.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        loop {
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Waker;
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rings_at_the_last_deadline_given_whether_earlier_or_later() {
        for (first, last) in [(5, 60), (60, 5)] {
            let (mut alarm, start) = (Alarm::default(), Instant::now());
            let after = |seconds| start + Duration::from_secs(seconds);
            assert!(alarm.poll_until(&mut Context::from_waker(Waker::noop()), after(first)).is_pending());
            poll_fn(|cx| alarm.poll_until(cx, after(last))).await;
            assert_eq!(start.elapsed().as_secs(), last);
        }
    }
}
