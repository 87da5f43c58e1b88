//! How much of a reply is looked at.

use std::time::Duration;

/// The most of a reply, in wire bytes, that is held back from the client. Nearly every HTML page is smaller.
pub const MAX_BUFFERED_BYTES: usize = 2 << 20;

/// The longest that a reply is held back after its head. Block pages come at once; what is slow is a real page.
pub const MAX_BUFFERING_TIME: Duration = Duration::from_secs(2);

/// Decoding stops here, whatever a body expands to.
pub const MAX_DECODED_BYTES: usize = 8 << 20;

/// The most text of one reply that is compared with others.
pub(crate) const MAX_COMPARED_BYTES: u64 = 1 << 20;
