//! Whether a client's connection has requests under way, and whether one of them asks for a sign of life.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::Waker;

use futures_util::task::AtomicWaker;

#[derive(Default)]
pub struct Activity {
    begun: AtomicU32,
    unfinished: AtomicU32,
    wants_beat: AtomicBool,
    /// Only HTTP/2 needs it. In HTTP/1.1 a request runs in the task of its connection.
    writer: AtomicWaker,
}

/// Marks a request as unfinished for as long as any part of it is held.
pub struct ActiveRequest(Arc<Activity>);

impl Activity {
    pub fn begin_request(self: &Arc<Self>) -> ActiveRequest {
        self.begun.fetch_add(1, Relaxed);
        self.unfinished.fetch_add(1, Relaxed);
        ActiveRequest(self.clone())
    }

    pub fn requests_begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.unfinished.load(Relaxed) > 0
    }

    pub fn ask_for_beat(&self) {
        self.wants_beat.store(true, Relaxed);
        self.writer.wake();
    }

    pub fn wake_for_beat(&self, waker: &Waker) {
        self.writer.register(waker);
    }

    pub fn take_beat(&self) -> bool {
        self.wants_beat.swap(false, Relaxed)
    }
}

impl Clone for ActiveRequest {
    fn clone(&self) -> Self {
        self.0.unfinished.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.0.unfinished.fetch_sub(1, Relaxed);
    }
}
