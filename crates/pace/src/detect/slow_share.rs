//! Detects a site that delays only the requests past its limit, which may be too few to move a median.

use crate::tuning::TUNING;

/// Compares the share of slow answers in the latest *run* of them with the share before it. A run begins with a slow
/// answer, and ends with a long gap between two.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct SlowShare {
    before: Count,
    run: Count,
    /// Quick answers since the last slow one.
    gap: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Count {
    slow: u8,
    all: u8,
}

impl SlowShare {
    /// Counts an answer, and returns whether the run has too many slow ones for chance.
    pub fn observe(&mut self, is_slow: bool) -> bool {
        self.gap = if is_slow { 0 } else { self.gap.saturating_add(1) };
        self.run = self.run.plus(Count { slow: is_slow.into(), all: 1 });
        if self.run.slow == 0 || self.gap >= TUNING.slow_run_gap || self.run.all == u8::MAX {
            self.before = self.before.plus(self.run);
            self.drop_run();
        }
        is_slow && self.evidence() >= TUNING.slow_share_evidence
    }

    pub fn drop_run(&mut self) {
        self.run = Count::default();
    }

    /// The log-likelihood ratio for a higher share in the run, against one share throughout: `Σ O ln(O / E)` over the
    /// slow answers observed and expected in the two parts.
    fn evidence(&self) -> f32 {
        let [slow_before, before, slow_in_run, in_run] =
            [self.before.slow, self.before.all, self.run.slow, self.run.all].map(f32::from);
        if slow_in_run * before <= slow_before * in_run {
            return 0.0;
        }
        let share = (slow_before + slow_in_run) / (before + in_run);
        let term = |slow: f32, all: f32| if slow > 0.0 { slow * (slow / (share * all)).ln() } else { 0.0 };
        term(slow_before, before) + term(slow_in_run, in_run)
    }
}

impl Count {
    /// Halves both counts where they would overflow, so old answers fade.
    fn plus(self, other: Self) -> Self {
        match self.all.checked_add(other.all) {
            Some(all) => Self { slow: self.slow + other.slow, all },
            None => Self { slow: self.slow.midpoint(other.slow), all: self.all.midpoint(other.all) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether 200 answers, of which one in `every` is slow, show a rise.
    fn rises(share: &mut SlowShare, every: u32) -> bool {
        (1..=200).any(|answer| share.observe(answer % every == 0))
    }

    #[test]
    fn one_slow_answer_in_eight_is_a_rise_only_where_there_were_fewer() {
        for (before, is_rise) in [(1000, true), (8, false)] {
            let mut share = SlowShare::default();
            assert!(!rises(&mut share, before));
            assert_eq!(rises(&mut share, 8), is_rise);
        }
    }
}
