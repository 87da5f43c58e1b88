//! A line at the foot of a terminal that another program writes to.
//!
//! The rows above it become the terminal's scrolling region, so that neither writes over the other.

use std::io::{self, IsTerminal, Write};

use rustix::process::getpgrp;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};
use unicode_width::UnicodeWidthChar;

use super::printable;

/// On stderr. Dropping it gives the row back.
pub struct StatusLine {
    text: String,
    /// The terminal's size when the line was drawn, if it is on show.
    shown_in: Option<Size>,
}

#[derive(Clone, Copy, PartialEq)]
struct Size {
    rows: u16,
    columns: u16,
}

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Down a row, in the same column. It scrolls if the cursor is on the last.
const INDEX: &str = "\x1bD";
const UP: &str = "\x1b[A";
const SCROLL_ALL_ROWS: &str = "\x1b[r";
const ERASE_BELOW: &str = "\x1b[J";
const ERASE_ROW: &str = "\x1b[2K";
const PLAIN: &str = "\x1b[0m";
const MIN_ROWS: u16 = 4;

impl StatusLine {
    /// `None` unless stderr is a terminal that can be drawn on.
    pub fn open() -> Option<Self> {
        let is_capable = std::env::var("TERM").is_ok_and(|term| !term.is_empty() && term != "dumb");
        let has_size = tcgetwinsize(io::stderr()).is_ok_and(|size| size.ws_row > 0);
        (io::stderr().is_terminal() && is_capable && has_size).then(|| Self { text: String::new(), shown_in: None })
    }

    pub fn show(&mut self, text: &str) {
        self.text = printable(text).replace('\n', " ");
        self.redraw();
    }

    /// Sets the region each time, since a resize or the other program may have reset it.
    pub fn redraw(&mut self) {
        let Some(size) = room().filter(|_| !self.text.is_empty()) else { return self.hide() };
        // A resize can leave the old line on any row under the cursor.
        let erase = if self.shown_in.is_some_and(|old| old != size) { ERASE_BELOW } else { "" };
        let (last, above, text) = (size.rows, size.rows - 1, fitted(&self.text, size.columns));
        write(&format!(
            "{SAVE_CURSOR}{SCROLL_ALL_ROWS}{RESTORE_CURSOR}{INDEX}{UP}\
             {SAVE_CURSOR}{INDEX}\r{PLAIN}{erase}\x1b[1;{above}r\x1b[{last}H{ERASE_ROW}{text}{RESTORE_CURSOR}"
        ));
        self.shown_in = Some(size);
    }

    pub fn hide(&mut self) {
        if let Some(Size { rows, .. }) = self.shown_in.take() {
            write(&format!("{SAVE_CURSOR}{SCROLL_ALL_ROWS}\x1b[{rows}H{PLAIN}{ERASE_ROW}{RESTORE_CURSOR}"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}

/// `None` in the background, and while a program reads single keys, as a shell, a pager or an editor does.
fn room() -> Option<Size> {
    let terminal = io::stderr();
    let is_foreground = tcgetpgrp(&terminal).ok()? == getpgrp();
    let reads_lines = tcgetattr(&terminal).ok()?.local_modes.contains(LocalModes::ICANON);
    let size = tcgetwinsize(&terminal).ok()?;
    (is_foreground && reads_lines && size.ws_row >= MIN_ROWS)
        .then_some(Size { rows: size.ws_row, columns: size.ws_col })
}

/// Leaves the last column free, since some terminals wrap as soon as it is written.
fn fitted(text: &str, columns: u16) -> String {
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width < usize::from(columns)
    };
    text.chars().take_while(fits).collect()
}

/// In one write, so that the other program's output cannot come in between.
fn write(sequence: &str) {
    let _ = io::stderr().write_all(sequence.as_bytes());
}
