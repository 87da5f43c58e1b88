//! Keeping the live line right while the terminal is resized or the run is suspended.

use std::io;

use rustix::process::{Signal, getpgrp, getpid, getsid, kill_process};
use signal_hook::consts::SIGTSTP;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::watch;

use crate::output::StatusLine;

pub struct LiveLine {
    line: StatusLine,
    text: watch::Receiver<String>,
    resized: unix::Signal,
    suspended: unix::Signal,
}

impl LiveLine {
    /// Also returns where to send its text.
    pub fn new(line: StatusLine) -> io::Result<(Self, watch::Sender<String>)> {
        let (sender, text) = watch::channel(String::new());
        let (resized, suspended) = (signal(SignalKind::window_change())?, signal(SignalKind::from_raw(SIGTSTP))?);
        Ok((Self { line, text, resized, suspended }, sender))
    }

    pub async fn keep_showing<T>(mut self) -> T {
        loop {
            tokio::select! {
                Ok(()) = self.text.changed() => self.line.show(&self.text.borrow_and_update()),
                _ = self.resized.recv() => self.line.redraw(),
                _ = self.suspended.recv() => {
                    self.line.hide();
                    suspend();
                }
            }
        }
    }
}

/// What Ctrl-Z does by default. It does nothing to a session's own group, which no shell would resume.
fn suspend() {
    if getsid(None).is_ok_and(|session| session != getpgrp()) {
        let _ = kill_process(getpid(), Signal::STOP);
    }
}
