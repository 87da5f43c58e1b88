//! Whatever stands between the scraper and the site.

mod curtsy;
mod inspecting;
mod rivals;

use pace::Report;

pub use curtsy::Curtsy;
pub use inspecting::Inspecting;
pub use rivals::{Rival, Throttle};

pub trait Rule {
    /// A client wants a page.
    fn ask(&mut self, now: f64, url: u64);

    /// Adds those who leave now to `leaving`, and returns when to ask again.
    fn release(&mut self, now: f64, leaving: &mut Vec<Attempt>) -> Option<f64>;

    /// Returns whether the client has to wait on. If not, the client gets this answer.
    fn answer(&mut self, now: f64, attempt: Attempt, report: &Report) -> bool;

    /// The clients that were left waiting and are done now, each with whether it got its page.
    fn take_finished(&mut self) -> Vec<bool> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub url: u64,
    pub exit: usize,
}

/// curtsy's default, and Scrapy's.
const RETRIES: u32 = 2;
