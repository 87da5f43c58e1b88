//! A download's place in `concurrency`. One that its client does not read gives it up, so that no other request waits
//! for that client.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::origin::Permit;

pub enum DownloadPermit {
    /// So far it fits in a socket's buffers, whether or not the client reads.
    Short(Permit),
    Watched(Arc<Mutex<Watched>>),
}

pub struct Watched {
    permit: Option<Permit>,
    /// `None` while the download waits for the site.
    unread_since: Option<Instant>,
}

impl DownloadPermit {
    /// Call whenever the client asks for more, with the bytes so far and whether the site had any to give.
    pub fn on_read(self, bytes: u64, was_ready: bool) -> Self {
        let this = if bytes >= WATCH_FROM { self.watched() } else { self };
        if let Self::Watched(watched) = &this {
            watched.lock().unread_since = was_ready.then(Instant::now);
        }
        this
    }

    /// For a client that may take no byte at all.
    pub fn watched(self) -> Self {
        let Self::Short(permit) = self else { return self };
        let watched = Arc::new(Mutex::new(Watched { permit: Some(permit), unread_since: Some(Instant::now()) }));
        tokio::spawn(release_when_unread(Arc::downgrade(&watched)));
        Self::Watched(watched)
    }
}

/// A task of its own, since nothing polls a body that is not read.
async fn release_when_unread(watched: Weak<Mutex<Watched>>) {
    let mut since = Instant::now();
    loop {
        sleep_until(since + UNREAD_FOR).await;
        let Some(watched) = watched.upgrade() else { return };
        since = watched.lock().unread_since.unwrap_or_else(Instant::now);
        if since.elapsed() >= UNREAD_FOR {
            let permit = watched.lock().permit.take();
            return drop(permit);
        }
    }
}

const WATCH_FROM: u64 = 64 << 10;
const UNREAD_FOR: Duration = Duration::from_secs(2);
