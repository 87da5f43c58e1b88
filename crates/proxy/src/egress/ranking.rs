//! A list's exits by standing, and which standings are offered to requests that name no exit.

use std::collections::BTreeSet;

use strum::EnumCount;

use super::health::Standing;
use crate::base::hash;

/// Exits are known by their positions in the list.
#[derive(Default)]
pub struct Ranking {
    /// Each exit's standing, and its key in that standing's set.
    places: Vec<(Standing, u64)>,
    sets: [BTreeSet<(u64, usize)>; Standing::COUNT],
    changes: u64,
    /// So many of the exits tried have failed that an untried one is checked before it gets a request.
    doubts_untried: bool,
}

pub const USABLE: [Standing; 6] =
    [Standing::Worked, Standing::Checked, Standing::Untried, Standing::Recovering, Standing::Missed, Standing::Dead];
/// Doubt begins when one in this many of the exits tried has failed.
const DOUBT_FROM: usize = 5;
/// It ends below one in this many. The gap keeps a large list from changing sides with each exit.
const DOUBT_UNTIL: usize = 10;

impl Ranking {
    pub fn new(standings: impl Iterator<Item = Standing>) -> Self {
        let mut ranking = Self::default();
        for (position, standing) in standings.enumerate() {
            let place = ranking.insert(position, standing);
            ranking.places.push(place);
        }
        ranking.review_doubt();
        ranking
    }

    pub fn set(&mut self, position: usize, standing: Standing) {
        let (before, key) = self.places[position];
        if before != standing {
            self.sets[before as usize].remove(&(key, position));
            self.places[position] = self.insert(position, standing);
            self.review_doubt();
        }
    }

    pub fn standing(&self, position: usize) -> Standing {
        self.places[position].0
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.sets[standing as usize].len()
    }

    /// The worst standing that is offered. While no exit is known to work, it is the best that any usable one has.
    pub fn worst_offered(&self) -> Standing {
        if !self.doubts_untried && self.count(Standing::Untried) > 0 {
            return Standing::Untried;
        }
        let best = USABLE.into_iter().find(|&standing| self.count(standing) > 0);
        best.unwrap_or(Standing::Checked).max(Standing::Checked)
    }

    /// Whether a check could bring an exit into use, now or after its rest.
    pub fn needs_checks(&self) -> bool {
        let failed = [Standing::Recovering, Standing::Missed, Standing::Dead, Standing::Resting];
        failed.into_iter().any(|standing| self.count(standing) > 0)
    }

    pub fn doubts_untried(&self) -> bool {
        self.doubts_untried
    }

    /// The exits of one standing, round from the key `start`. From 0, those that have failed come oldest first.
    pub fn members(&self, standing: Standing, start: u64) -> impl Iterator<Item = usize> {
        let set = &self.sets[standing as usize];
        set.range((start, 0)..).chain(set.range(..(start, 0))).map(|&(_, position)| position)
    }

    fn insert(&mut self, position: usize, standing: Standing) -> (Standing, u64) {
        self.changes += 1;
        // Neighbours in a list tend to share a subnet, and so a fate.
        let key = if standing <= Standing::Untried { hash::quick(position) } else { self.changes };
        self.sets[standing as usize].insert((key, position));
        (standing, key)
    }

    fn review_doubt(&mut self) {
        let good = self.count(Standing::Worked) + self.count(Standing::Checked);
        let tried = self.places.len() - self.count(Standing::Untried) - self.count(Standing::Off);
        let one_in = if self.doubts_untried { DOUBT_UNTIL } else { DOUBT_FROM };
        self.doubts_untried = tried > good && (tried - good) * one_in >= tried;
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    fn ranking(parts: &[(usize, Standing)]) -> Ranking {
        Ranking::new(parts.iter().flat_map(|&(count, standing)| std::iter::repeat_n(standing, count)))
    }

    #[test]
    fn untried_exits_are_offered_until_a_fifth_of_those_tried_have_failed() {
        assert_eq!(ranking(&[(9, Untried)]).worst_offered(), Untried);
        assert_eq!(ranking(&[(9, Untried), (5, Worked), (1, Resting)]).worst_offered(), Untried);
        assert_eq!(ranking(&[(9, Untried), (4, Worked), (1, Resting)]).worst_offered(), Checked);
    }

    #[test]
    fn doubt_ends_once_checks_show_the_list_to_be_good() {
        let mut ranking = ranking(&[(99, Untried), (1, Dead)]);
        let checks = (0..99).position(|position| {
            ranking.set(position, Checked);
            !ranking.doubts_untried()
        });
        assert_eq!((checks, ranking.worst_offered()), (Some(9), Untried));
    }

    #[test]
    fn with_none_that_works_the_untried_come_before_the_dead() {
        assert_eq!(ranking(&[(1, Untried), (9, Dead)]).worst_offered(), Untried);
        assert_eq!(ranking(&[(1, Recovering), (9, Dead)]).worst_offered(), Recovering);
        assert_eq!(ranking(&[(1, Resting), (9, Dead)]).worst_offered(), Dead);
        assert_eq!(ranking(&[(1, Resting), (1, Off)]).worst_offered(), Checked);
    }

    #[test]
    fn the_dead_take_turns() {
        let mut ranking = ranking(&[(3, Dead)]);
        ranking.set(0, Resting);
        ranking.set(0, Dead);
        assert_eq!(Vec::from_iter(ranking.members(Dead, 0)), [1, 2, 0]);
    }
}
