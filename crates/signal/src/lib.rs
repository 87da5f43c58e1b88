//! Reads a reply's head and first bytes, and says whether the site is asking us to slow down.
//!
//! Start an [`Inspection`], feed it while it wants more, end it, and judge it by the origin's [`Memory`] for a
//! [`Verdict`]. If that has a [`Doubt`], follow an [`Experiment`] before the client gets the reply.
//!
//! Nothing here reads a clock or a socket, and what a verdict does to the rate is decided in `pace`.

mod body;
mod brevity;
mod checks;
mod credential;
mod decode;
mod exit;
mod experiment;
mod glob;
mod hash;
mod head;
mod inspection;
mod json;
mod limits;
mod list;
mod markup;
mod meaning;
mod memory;
mod outline;
mod prose;
mod quota;
mod reading;
mod request;
mod retry_after;
mod robots;
mod sample;
mod search;
mod secret;
mod stated_wait;
mod status;
mod time;
mod vendor;
mod verdict;

pub use checks::{Checks, ChecksError, SoftBlock};
pub use credential::credential;
pub use decode::decode;
pub use exit::{exit_error, may_be_exit_error, proxy_error};
pub use experiment::{ControlSlot, Doubt, Experiment, ImportedVerdict, Step};
pub use glob::Glob;
pub use head::{Head, starts_with};
pub use inspection::{Examined, Inspection};
pub use limits::{MAX_BUFFERED_BYTES, MAX_BUFFERING_TIME, MAX_DECODED_BYTES};
pub use memory::Memory;
pub use request::{KindId, Role, Sender};
pub use robots::{ROBOTS_MAX_BYTES, Robots};
pub use sample::Sample;
pub use secret::has_secret;
pub use verdict::{Label, RetryAdvice, Verdict};
