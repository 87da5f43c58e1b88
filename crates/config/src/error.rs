//! What is wrong, and where it was written.

use std::fmt::{self, Write};

/// Shown as `place: key: cause` on one line. The place is a file and line, a variable or a flag.
#[derive(Debug)]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(place: &str, key: &str, cause: impl fmt::Display) -> Self {
        let parts = [place, key, &cause.to_string()].map(str::to_owned);
        Self(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
    }
}

/// Key and file names are the user's text, which must not drive a terminal.
impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

impl std::error::Error for ConfigError {}
