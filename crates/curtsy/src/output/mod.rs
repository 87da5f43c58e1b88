//! Writing for people and for programs. `println!` would panic on a closed pipe.

mod screen;
mod status_line;
mod table;
pub mod words;

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

pub use screen::{Canvas, Screen, Tone};
pub use status_line::StatusLine;
pub use table::{Cell, Column, Table};
pub use words::count;

/// A result, on stdout.
pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// A remark, on stderr.
pub fn remark(text: impl Display) {
    // In one write, so that it does not mix with the output of a run's program.
    let _ = io::stderr().write_all(format!("curtsy: {}\n", printable(&text.to_string())).as_bytes());
}

/// Replaces control characters, so that text from a site or a file cannot send escape sequences to the terminal.
pub fn printable(text: &str) -> String {
    let is_control =
        |c: char| c.is_control() && c != '\n' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_control(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}
