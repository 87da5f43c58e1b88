//! For commands that have something to finish when they are told to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C, `kill`, or a terminal that was closed.
pub struct Interrupts {
    signals: [Signal; 3],
    was_received: bool,
}

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        let signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        Ok(Self { signals, was_received: false })
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        self.was_received = true;
    }

    pub fn was_received(&self) -> bool {
        self.was_received
    }
}
