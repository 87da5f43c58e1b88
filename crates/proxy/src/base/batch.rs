//! Has a busy worker take one step for all its requests before it takes the next step for any.
//!
//! A write runs so much of the kernel that curtsy's own code has left the processor's caches by its end. With the writes
//! done together, and the work between them too, a request takes a quarter less time.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll};

thread_local! {
    /// The steps that this worker has taken lately.
    static LOAD: Cell<u8> = const { Cell::new(0) };
}

/// More than a single client can cause. Below it a yield would only wake another worker for nothing.
const BUSY_FROM: u8 = 8;
const MAX_LOAD: u8 = 4 * BUSY_FROM;

/// The runtime must call this whenever a worker runs out of tasks.
pub fn on_worker_park() {
    LOAD.set(LOAD.get() / 2);
}

/// Stands before a step, and may be used again for the next.
#[derive(Default)]
pub struct BatchGate {
    has_yielded: bool,
}

impl BatchGate {
    /// Pending once if the worker is busy, which puts the task behind all that are ready.
    pub fn poll_pass(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if std::mem::take(&mut self.has_yielded) {
            return Poll::Ready(());
        }
        let load = LOAD.replace((LOAD.get() + 1).min(MAX_LOAD));
        if load < BUSY_FROM {
            return Poll::Ready(());
        }
        self.has_yielded = true;
        // tokio's `yield_now` would also poll the sockets, and that costs half of the gain.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    pub async fn pass(mut self) {
        poll_fn(|cx| self.poll_pass(cx)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Waker;

    use parking_lot::Mutex;

    use super::*;

    fn yields() -> bool {
        BatchGate::default().poll_pass(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    #[test]
    fn a_single_client_yields_in_one_request_however_busy_the_worker_was() {
        assert_eq!((0..1000).filter(|_| yields()).count(), 1000 - usize::from(BUSY_FROM));
        let request = |_| {
            on_worker_park();
            let to_site = yields();
            on_worker_park();
            to_site | yields() | yields()
        };
        assert_eq!([0; 5].map(request), [true, false, false, false, false]);
    }

    #[tokio::test]
    async fn a_busy_worker_takes_each_step_for_all_tasks_in_turn() {
        LOAD.set(BUSY_FROM);
        let (steps, mut tasks) = (Arc::new(Mutex::new(String::new())), tokio::task::JoinSet::new());
        for _ in 0..3 {
            let steps = steps.clone();
            tasks.spawn(async move {
                for step in ['a', 'b'] {
                    BatchGate::default().pass().await;
                    steps.lock().push(step);
                }
            });
        }
        tasks.join_all().await;
        assert_eq!(*steps.lock(), "aaabbb");
    }
}
