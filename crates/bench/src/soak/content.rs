//! Bodies that the other side can check byte by byte, knowing only their number.

use std::sync::LazyLock;

use bytes::Bytes;

/// More than the socket buffers between a site and a client that has stopped reading.
pub const LONGEST: usize = 8 << 20;
/// A prime, so that bodies with different numbers start at different places.
const STARTS: usize = 1_000_003;

static LETTERS: LazyLock<Bytes> = LazyLock::new(|| {
    let mut dice = fastrand::Rng::with_seed(0);
    let letters: Vec<u8> = (0..STARTS).map(|_| dice.u8(b'a'..=b'z')).collect();
    letters.repeat(LONGEST / STARTS + 2).into()
});

/// A body is the start of this.
pub fn of(number: usize) -> Bytes {
    let start = number % STARTS;
    LETTERS.slice(start..start + LONGEST)
}
