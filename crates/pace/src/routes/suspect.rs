//! The route that an origin's latest refusals have all fallen on.

use schema::learned;

use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Route};

#[derive(Clone, Debug)]
pub(super) struct Suspect {
    /// The longest that covers them all.
    route: Route,
    pub since: Moment,
    pub evidence: Evidence,
    /// The answers since the first refusal, each fading as more come: all of them, and those under each prefix.
    answers: f32,
    under: [f32; Route::MAX_DEPTH + 1],
}

/// What speaks for a limit on one route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Evidence {
    pub refusals: u16,
    /// How likely a limit on the whole origin was to put them all there.
    pub chance: f32,
}

impl Suspect {
    /// The first refusal only picks the route.
    pub fn new(route: Route, now: Moment) -> Self {
        let evidence = Evidence { refusals: 1, chance: 1.0 };
        Self { route: route.without_trailing_ids(), since: now, evidence, answers: 0.0, under: Default::default() }
    }

    pub fn route(&self) -> Route {
        self.route
    }

    pub fn on_answer(&mut self, route: &Route) {
        let fading = 1.0 - 1.0 / TUNING.route_share_answers;
        let shared = self.route.common_prefix(route).map_or(0, |prefix| prefix.depth() + 1);
        self.answers = self.answers * fading + 1.0;
        for (depth, count) in self.under.iter_mut().enumerate() {
            *count = *count * fading + f32::from(depth < shared);
        }
    }

    /// Widens to cover a refused `route`. `false` if only the whole origin would.
    pub fn widen_to(&mut self, route: &Route) -> bool {
        let Some(prefix) = self.route.common_prefix(route) else { return false };
        let prefix = prefix.without_trailing_ids();
        // A limit on all writes is common, and one on all reads is the origin's.
        if prefix.depth() == 0 && !prefix.is_write() {
            return false;
        }
        if prefix != self.route {
            // The refusals so far were weighed by the share of a narrower route.
            self.route = prefix;
            self.evidence.chance = self.share().powi(i32::from(self.evidence.refusals) - 1);
        }
        true
    }

    /// Counts a refusal that could as well have fallen on any other request.
    pub fn count_refusal(&mut self) {
        self.evidence.add(self.share());
    }

    /// Of the latest answers. It starts from 1, so that a few answers accuse nothing.
    pub fn share(&self) -> f32 {
        let under = self.under.get(self.route.depth()).copied().unwrap_or(self.answers);
        ((under + TUNING.route_share_prior) / (self.answers + TUNING.route_share_prior)).clamp(0.0, 1.0)
    }

    pub fn save(&self, clock: ClockOffset) -> learned::Suspect {
        let Evidence { refusals, chance } = self.evidence;
        let (answers, under) = (self.answers, self.under.to_vec());
        learned::Suspect { route: self.route.save(), since: clock.time(self.since), refusals, chance, answers, under }
    }

    pub fn restore(stored: &learned::Suspect, clock: ClockOffset) -> Self {
        let mut suspect = Self::new(Route::restore(&stored.route), clock.moment(stored.since));
        suspect.evidence = Evidence { refusals: stored.refusals, chance: stored.chance };
        suspect.answers = stored.answers.max(0.0);
        for (count, stored) in suspect.under.iter_mut().zip(&stored.under) {
            *count = stored.max(0.0);
        }
        suspect
    }
}

impl Evidence {
    pub fn add(&mut self, share: f32) {
        self.refusals = self.refusals.saturating_add(1);
        self.chance *= share;
    }

    pub fn is_a_hint(&self) -> bool {
        self.chance <= TUNING.route_hint_chance
    }

    pub fn is_proof(&self) -> bool {
        self.chance <= TUNING.route_proof_chance
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn read(path: &str) -> Route {
        Route::of(false, path)
    }

    #[test]
    fn a_suspect_widens_within_its_first_segment_and_its_share_with_it() {
        let mut suspect = Suspect::new(read("/api/export/7"), at(0.0));
        for path in ["/api/export/8", "/api/users/8", "/blog", "/blog"].repeat(200) {
            suspect.on_answer(&read(path));
        }
        suspect.count_refusal();
        assert_eq!(suspect.route(), read("/api/export"));
        assert!((0.24..0.28).contains(&suspect.evidence.chance), "{suspect:?}");
        assert!(suspect.widen_to(&read("/api/users/9")) && !suspect.widen_to(&read("/blog")));
        assert!((0.49..0.53).contains(&suspect.evidence.chance) && suspect.route() == read("/api"), "{suspect:?}");
    }
}
