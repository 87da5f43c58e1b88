//! A scraper, a pacing rule and a site, on virtual time. Never shipped.
//!
//! Times are seconds since the start of a run, and rates are requests per second.

pub mod disguise;
pub mod hazards;
pub mod limiter;
pub mod log;
pub mod pools;
pub mod refusals;
pub mod rule;
pub mod servers;
pub mod shapes;
pub mod site;
pub mod steady;
pub mod world;
