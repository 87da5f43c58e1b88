//! The threads that read single documents for requests. They do nothing else, so no slow work can occupy them.

use std::io;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::database::LOOKUPS_AT_ONCE;
use crate::base::watchdog::Watchdog;

pub struct Lookups(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Lookups {
    pub fn start(watchdog: &Watchdog) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..LOOKUPS_AT_ONCE {
            let receiver = receiver.clone();
            let next = move || receiver.lock().recv().ok();
            watchdog.spawn_thread("store-lookup", "reads the database", move || {
                while let Some(lookup) = next() {
                    lookup();
                }
            })?;
        }
        Ok(Self(sender))
    }

    /// `None` if the thread died.
    pub async fn run<T: Send + 'static>(&self, lookup: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move || {
            if !sender.is_closed() {
                let _ = sender.send(lookup());
            }
        }));
        result.await.ok()
    }
}
