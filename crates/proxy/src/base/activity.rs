//! Whether a client's connection has requests under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(Default)]
pub struct Activity {
    begun: AtomicU32,
    unfinished: AtomicU32,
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
