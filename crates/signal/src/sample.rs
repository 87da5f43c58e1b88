//! Comparing the sizes of replies.

/// What is needed to count a reply once its length is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub(crate) url: u64,
    pub(crate) folder: u64,
    pub(crate) is_compressed: bool,
    /// It counts towards the usual size of the origin's HTML pages.
    pub(crate) is_page: bool,
}

impl Sample {
    pub(crate) fn weigh(self, wire_bytes: u64) -> u64 {
        weigh(wire_bytes, self.is_compressed)
    }
}

/// Puts plain and compressed bodies on one scale without decoding them: sites often compress all but the block page.
pub fn weigh(wire_bytes: u64, is_compressed: bool) -> u64 {
    wire_bytes.saturating_mul(if is_compressed { COMPRESSION } else { 1 })
}

pub fn kib(bytes: u64) -> String {
    if bytes < 2048 { format!("{bytes} bytes") } else { format!("{} KiB", bytes / 1024) }
}

/// HTML usually shrinks to between a third and a sixth.
const COMPRESSION: u64 = 4;
