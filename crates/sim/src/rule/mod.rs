//! Whatever stands between the scraper and the site.

mod curtsy;
mod rivals;

use pace::Report;

pub use curtsy::Curtsy;
pub use rivals::{Rival, Throttle};

pub trait Rule {
    /// A client wants a page.
    fn ask(&mut self, now: f64, url: u64);

    /// Adds those who leave now to `leaving`, and returns when to ask again.
    fn release(&mut self, now: f64, leaving: &mut Vec<Attempt>) -> Option<f64>;

    /// Returns whether the page will be tried again. If not, the client gets this answer.
    fn answer(&mut self, now: f64, attempt: Attempt, report: &Report) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub url: u64,
    pub exit: usize,
}

/// curtsy's default, and Scrapy's.
const RETRIES: u32 = 2;
