//! What the other modules are built from.

pub mod activity;
pub mod alarm;
pub mod batch;
pub mod clock;
pub mod descriptors;
pub mod guard;
pub mod hash;
pub mod headers;
pub mod kept_request;
pub mod local_reply;
pub mod notices;
pub mod outcome;
pub mod run;
pub mod run_counts;
pub mod run_waits;
pub mod slow;
pub mod stream;
pub mod target;
pub mod tls;
pub mod upload;
mod verifier;
pub mod wait_cause;
pub mod watchdog;
