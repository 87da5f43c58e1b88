//! Seeded random numbers.

/// The whole generator is one number, so it is stored with its origin and a run can be replayed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rng(pub u64);

impl Rng {
    /// Uniform, from 0 up to 1.
    pub fn fraction(&mut self) -> f64 {
        let mut rng = fastrand::Rng::with_seed(self.0);
        let fraction = rng.f64();
        self.0 = rng.get_seed();
        fraction
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_state_continues_the_same_sequence() {
        let mut rng = Rng(7);
        let first = rng.fraction();
        let mut restored = Rng(rng.0);
        let second = rng.fraction();
        assert_ne!(first, second);
        assert_eq!(restored.fraction(), second);
    }
}
