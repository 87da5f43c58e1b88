//! Bounds the traffic that retries add.

use crate::tuning::TUNING;

/// Retries are taken on credit, and first attempts pay that off.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RetryBudget {
    /// In retries.
    debt: f32,
}

impl RetryBudget {
    pub fn has_credit(&self) -> bool {
        self.debt + 1.0 <= TUNING.retry_credit
    }

    pub fn charge(&mut self) {
        self.debt += 1.0;
    }

    pub fn on_first_attempt(&mut self) {
        self.debt = (self.debt - TUNING.retries_per_request).max(0.0);
    }

    pub fn save(&self) -> f32 {
        self.debt
    }

    pub fn restore(debt: f32) -> Self {
        Self { debt }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spend_all(budget: &mut RetryBudget) -> u32 {
        let mut retries = 0;
        while budget.has_credit() {
            budget.charge();
            retries += 1;
        }
        retries
    }

    #[test]
    fn ten_retries_are_free_and_then_five_first_attempts_earn_one() {
        let mut budget = RetryBudget::default();
        assert_eq!(spend_all(&mut budget), 10);
        for _ in 0..16 {
            budget.on_first_attempt();
        }
        assert_eq!(spend_all(&mut budget), 3);
    }
}
