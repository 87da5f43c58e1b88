//! Hashes and seeds.

use std::hash::{BuildHasher, Hash, RandomState};

use aws_lc_rs::digest::{Context, SHA256};

/// The same in every process and release, so it may be stored. It hides what went in.
pub fn stable(parts: &[&[u8]]) -> u64 {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// Cheap enough for every request. It may collide, and may change with a release.
pub fn quick(value: impl Hash) -> u64 {
    foldhash::fast::FixedState::default().hash_one(value)
}

/// Unpredictable enough for jitter and for ids that need only differ.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}
