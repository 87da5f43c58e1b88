//! What the tests are built from: a [`Curtsy`], [`Site`]s behind it, and [`Wire`]s to speak on.

mod daemon;
mod exit;
pub mod frames;
mod home;
pub mod http2;
mod message;
pub mod name_server;
mod site;
pub mod tls;
mod wire;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use daemon::{Curtsy, request};
pub use exit::{Exit, Mood, direct_exits};
pub use home::Home;
pub use message::Message;
pub use site::{DeadPort, Site, page, reply};
pub use wire::Wire;

/// How long anything may take before the test fails. Only a hang comes near it.
pub const PATIENCE: Duration = Duration::from_secs(40);

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        pause(10);
    }
}

pub fn pause(millis: u64) {
    sleep(Duration::from_millis(millis));
}

/// Runs `work(0)` to `work(count - 1)` at once.
pub fn together<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || work(n))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Fails unless `later` is at least so many milliseconds after `earlier`.
#[track_caller]
pub fn assert_apart(earlier: Instant, later: Instant, millis: u64) {
    let gap = later.saturating_duration_since(earlier);
    assert!(gap >= Duration::from_millis(millis), "only {gap:?} apart, and not {millis} ms");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn basic(credentials: &str) -> String {
    use base64::Engine;
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(credentials))
}

/// When a yearly budget is next renewed, in Unix seconds.
pub fn next_new_year() -> i64 {
    let year = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).year();
    format!("{}-01-01T00:00:00Z", year + 1).parse::<jiff::Timestamp>().unwrap().as_second()
}

/// Calls `ask` over and over on a thread for each of the `clients`, with a new number each time, while `meanwhile` runs.
pub fn keep_asking<C: Send, T>(
    clients: impl Iterator<Item = C>,
    ask: impl Fn(&C, usize) + Sync,
    meanwhile: impl FnOnce() -> T,
) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, count, ask) = (&AtomicBool::new(false), &AtomicUsize::new(0), &ask);
    std::thread::scope(|scope| {
        for client in clients {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    ask(&client, count.fetch_add(1, Relaxed));
                }
            });
        }
        let _stop = Stop(is_over);
        meanwhile()
    })
}
