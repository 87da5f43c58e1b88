//! Reads a reply's head and first bytes, and says whether the site is asking us to slow down.
//!
//! Start an [`Inspection`], feed it while it wants more, and finish it with the origin's [`Memory`] for a [`Verdict`].
//! Nothing here reads a clock or a socket, and what a verdict does to the rate is decided in `pace`.

mod body;
mod brevity;
mod checks;
mod decode;
mod exit;
mod glob;
mod head;
mod inspection;
mod json;
mod limits;
mod markup;
mod meaning;
mod memory;
mod outline;
mod prose;
mod quota;
mod reading;
mod retry_after;
mod robots;
mod sample;
mod search;
mod stated_wait;
mod status;
mod time;
mod vendor;
mod verdict;

pub use checks::{Checks, ChecksError, SoftBlock};
pub use decode::decode;
pub use exit::exit_error;
pub use glob::Glob;
pub use head::Head;
pub use inspection::Inspection;
pub use limits::{MAX_BUFFERED_BYTES, MAX_BUFFERING_TIME, MAX_DECODED_BYTES};
pub use memory::{Memory, Usual};
pub use robots::{ROBOTS_MAX_BYTES, Robots};
pub use sample::Sample;
pub use verdict::{Label, RetryAdvice, Verdict};
