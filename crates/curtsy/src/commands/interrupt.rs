//! For commands that have something to finish when they are told to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C, `kill`, or a terminal that was closed.
pub struct Interrupts {
    signals: [Signal; 3],
    has_come: bool,
}

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        let signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        Ok(Self { signals, has_come: false })
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        self.has_come = true;
    }

    pub fn has_come(&self) -> bool {
        self.has_come
    }
}
