//! The crate through its public interface: replies in, verdicts out, on virtual time.
#![allow(clippy::unwrap_used, clippy::panic, reason = "clippy exempts tests, but not their helpers")]

mod checks;
mod decoding;
mod experiments;
mod properties;
mod quotas;
mod reading;
mod reply;
mod retry_after;
mod robots;
mod statuses;
mod vendors;
