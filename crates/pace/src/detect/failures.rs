//! Tells overload from chance among answers that prove nothing alone: bare 5xx, timeouts and 403s.

use schema::working;

use crate::tuning::TUNING;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FailureAccrual {
    /// A CUSUM: each failure adds one, and each answer drains a little.
    sum: f32,
    failures_in_a_row: u8,
    denials_in_a_row: u8,
}

impl FailureAccrual {
    pub fn on_clean(&mut self) {
        *self = Self { sum: (self.sum - TUNING.failure_drain).max(0.0), ..Self::default() };
    }

    /// Counts a failure, and returns whether there have been too many for chance.
    pub fn on_failure(&mut self) -> bool {
        self.sum += 1.0 - TUNING.failure_drain;
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.sum >= TUNING.failure_threshold || self.failures_in_a_row >= TUNING.failure_run
    }

    /// Counts a denial, and returns whether it completes an unbroken run.
    pub fn on_denial(&mut self) -> bool {
        self.denials_in_a_row = self.denials_in_a_row.saturating_add(1);
        self.denials_in_a_row >= TUNING.denial_run
    }

    pub fn save(&self) -> working::Failures {
        let Self { sum, failures_in_a_row, denials_in_a_row } = *self;
        working::Failures { sum, failures_in_a_row, denials_in_a_row }
    }

    pub fn restore(stored: &working::Failures) -> Self {
        let working::Failures { sum, failures_in_a_row, denials_in_a_row } = *stored;
        Self { sum, failures_in_a_row, denials_in_a_row }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which failure is one too many, with `gap` clean answers after each.
    fn tripping_failure(gap: usize) -> Option<usize> {
        let mut accrual = FailureAccrual::default();
        for failure in 1..=1000 {
            if accrual.on_failure() {
                return Some(failure);
            }
            for _ in 0..gap {
                accrual.on_clean();
            }
        }
        None
    }

    #[test]
    fn three_failures_in_a_row_or_five_close_together_are_too_many() {
        assert_eq!([0, 1, 30].map(tripping_failure), [Some(3), Some(5), None]);
    }

    #[test]
    fn a_clean_answer_breaks_a_run_of_denials() {
        let mut accrual = FailureAccrual::default();
        assert!((0..4).all(|_| !accrual.on_denial()));
        accrual.on_clean();
        assert_eq!((1..=9).find(|_| accrual.on_denial()), Some(5));
    }
}
