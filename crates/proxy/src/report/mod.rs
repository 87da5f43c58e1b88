//! The proxy's state as the admin API and the commands show it. These shapes are public, and kept for good.
//!
//! Rates are requests per second, and spans are seconds unless their name says otherwise.

mod explain;
mod lists;
mod shapes;
mod story;

pub use lists::{OriginQuery, Sort};
pub use shapes::*;
