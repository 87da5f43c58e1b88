//! Comparing the sizes of pages.

/// How to weigh a page once its length is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub(crate) compressed: bool,
}

impl Sample {
    /// Puts plain and compressed pages on one scale without decoding them: sites often compress all but the block page.
    pub(crate) fn weigh(self, wire_bytes: u64) -> u64 {
        wire_bytes.saturating_mul(if self.compressed { COMPRESSION } else { 1 })
    }
}

/// HTML usually shrinks to between a third and a sixth.
const COMPRESSION: u64 = 4;
