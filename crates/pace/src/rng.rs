//! Seeded jitter.

use std::time::Duration;

/// The whole generator is one number, so it is stored with its origin and a run can be replayed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rng(pub u64);

impl Rng {
    /// Evenly from 0 up to 1.
    pub fn roll(&mut self) -> f64 {
        let mut rng = fastrand::Rng::with_seed(self.0);
        let roll = rng.f64();
        self.0 = rng.get_seed();
        roll
    }

    /// Up to a tenth more than `span`, so that those who were stopped together do not return together.
    pub fn pad(&mut self, span: Duration) -> Duration {
        span.saturating_add(scale(span, 0.1 * self.roll()))
    }
}

/// [`Duration::mul_f64`], saturating where that would panic.
pub(crate) fn scale(span: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64((span.as_secs_f64() * factor).max(0.0)).unwrap_or(Duration::MAX)
}
