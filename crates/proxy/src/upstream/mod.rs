//! HTTP connections to sites.

mod link;
mod pool;

pub use link::{Key, Link, may_be_sent_again};
pub use pool::Pool;
