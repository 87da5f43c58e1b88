//! How often one kind comes among an origin's replies.

/// Positions are counts of the origin's replies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Frequency {
    last: u64,
    /// Sightings, each fading as further replies come.
    faded: f32,
    /// A CUSUM of sightings against twice their long-run share. It grows only when the share has more than doubled.
    excess: f32,
    drain: f32,
    /// Sightings with no other reply between them.
    run: u32,
    /// The latest gaps that were within a factor of two of their mean, and their sum.
    even_gaps: (u32, u64),
}

impl Frequency {
    /// Counts a sighting, and returns how many other replies came since the one before, if there was one.
    ///
    /// A share of up to half `max_drain` can pass for normal.
    pub fn add(&mut self, position: u64, max_drain: f32) -> Option<u64> {
        let gap = (self.run > 0).then(|| position.saturating_sub(self.last + 1));
        self.drain = (2.0 * self.share(position)).clamp(MIN_DRAIN, max_drain);
        self.excess = self.excess(position.saturating_sub(1)) + 1.0 - self.drain;
        self.faded = self.faded * fading(position.saturating_sub(self.last)) + 1.0;
        self.run = if gap == Some(0) { self.run.saturating_add(1) } else { 1 };
        self.last = position;
        if let Some(gap) = gap {
            let (count, sum) = self.even_gaps;
            let scaled = gap.saturating_mul(count.into());
            let is_even = gap > 0 && (sum / 2..=sum.saturating_mul(2)).contains(&scaled);
            self.even_gaps = if is_even { (count.saturating_add(1), sum.saturating_add(gap)) } else { (1, gap) };
        }
        gap
    }

    /// Counts the last sighting twice.
    pub fn emphasise(&mut self) {
        self.excess += 1.0;
    }

    /// Of the last few hundred replies.
    pub fn share(&self, position: u64) -> f32 {
        let replies = MEMORY * (1.0 - fading(position));
        self.faded * fading(position.saturating_sub(self.last)) / replies.max(1.0)
    }

    pub fn excess(&self, position: u64) -> f32 {
        (self.excess - self.drain * position.saturating_sub(self.last) as f32).max(0.0)
    }

    pub fn even_gaps(&self) -> u32 {
        self.even_gaps.0
    }

    pub fn run(&self) -> u32 {
        self.run
    }
}

fn fading(replies: u64) -> f32 {
    (-(replies as f32) / MEMORY).exp()
}

/// The number of replies over which the long-run share is taken.
const MEMORY: f32 = 256.0;
/// A sighting is forgotten after 64 other replies at the latest.
const MIN_DRAIN: f32 = 1.0 / 64.0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_share_builds_no_excess_and_a_risen_one_does() {
        let mut frequency = Frequency::default();
        for position in (10..=2000).step_by(10) {
            frequency.add(position, 1.0);
        }
        assert!((0.09..0.11).contains(&frequency.share(2000)) && frequency.excess(2000) < 1.0, "{frequency:?}");
        for position in (2002..=2020).step_by(2) {
            assert_eq!(frequency.add(position, 1.0), Some(1));
        }
        assert!(frequency.excess(2020) > 5.0 && frequency.excess(2060) == 0.0, "{frequency:?}");
    }
}
