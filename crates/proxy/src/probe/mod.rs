//! Probes that send requests of curtsy's own. A staircase without them rides on the scraper's.

mod background;
mod driver;
mod manual;

pub use background::Scheduler;
pub use manual::{ProbeRequest, Probes};
