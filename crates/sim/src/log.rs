//! What the site saw. Every score comes from here, and none from the rule's own opinion.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// In order of arrival.
    pub hits: Vec<Hit>,
    /// Requests sent after a Retry-After had come back on their exit, and before it ran out.
    pub inside_retry_after: usize,
    /// Pages that the scraper did not get, retries and all.
    pub lost: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub at: f64,
    pub exit: u32,
    pub status: u16,
    pub limited: bool,
}

impl Log {
    pub fn during(&self, span: Range<f64>) -> &[Hit] {
        let position = |moment: f64| self.hits.partition_point(|hit| hit.at < moment);
        &self.hits[position(span.start)..position(span.end)]
    }

    /// Requests a second that no limiter refused.
    pub fn rate(&self, span: Range<f64>) -> f64 {
        self.during(span.clone()).iter().filter(|hit| !hit.limited).count() as f64 / (span.end - span.start)
    }

    pub fn refusals(&self) -> usize {
        self.hits.iter().filter(|hit| hit.limited).count()
    }

    /// The most requests in any `seconds`.
    pub fn busiest(&self, seconds: f64) -> usize {
        self.hits.iter().map(|hit| self.during(hit.at..hit.at + seconds).len()).max().unwrap_or(0)
    }
}
