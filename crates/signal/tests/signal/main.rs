//! The crate through its public interface: replies in, verdicts out, on virtual time.
#![allow(clippy::unwrap_used, clippy::panic, reason = "clippy exempts tests, but not their helpers")]

mod learned_size;
mod reply;
