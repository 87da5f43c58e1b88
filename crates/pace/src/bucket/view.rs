//! How a bucket describes itself.

use std::time::Duration;

use super::Bucket;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::event::doing;
use crate::recovery::Episode;
use crate::{BucketView, Limit, Note, Phase, SetBy};

impl Bucket {
    /// `outer` is the tightest limit on the origin as a whole, which may be what really sets the rate.
    pub fn view(&self, terms: &EffectivePolicy, outer: Option<&Limit>) -> BucketView {
        let knee = self.knee().or(terms.pool_knee);
        let own = self.rate(terms);
        let outer = outer.filter(|limit| own.is_none_or(|own| limit.rate <= own));
        let held_for = self.hold.until().since(terms.now);
        let episode = self.recovery.as_ref().and_then(|recovery| recovery.episode);
        let (set_by, reason) = match (outer, episode) {
            _ if terms.configured.observe => (SetBy::Demand, "only observing".into()),
            _ if !held_for.is_zero() && self.hold.was_asked() => (SetBy::Site, "held, as the site asked".into()),
            (_, Some(Episode { signal, .. })) => (SetBy::Site, format!("backing off after {}", signal.description())),
            (Some(limit), None) => (limit.source.set_by(), limit.detail.clone()),
            (None, None) => self.reason(terms),
        };
        BucketView {
            exit: self.exit,
            phase: self.phase(terms),
            rate: outer.map(|limit| limit.rate).or(own),
            knee: knee.map(|knee| knee.rate),
            lower_bound: knee.is_some_and(|knee| knee.is_lower_bound()),
            measured_at: knee.map(|knee| knee.measured_at),
            held_for,
            set_by: if held_for.is_zero() && !self.is_busy(terms) && outer.is_none() { SetBy::Demand } else { set_by },
            reason,
        }
    }

    pub fn phase(&self, terms: &EffectivePolicy) -> Phase {
        self.staircase().filter(|staircase| !staircase.is_parked(terms.announced)).map_or(Phase::Cruise, |s| s.phase())
    }

    pub fn latency_baseline(&self) -> Option<Duration> {
        self.latency.baseline()
    }

    pub fn has_answered(&self) -> bool {
        self.answered
    }

    pub fn notes(&self) -> impl Iterator<Item = Note> {
        let episode = self.recovery.as_ref().and_then(|recovery| recovery.episode);
        [
            self.overlap.limit().map(|limit| Note::ConcurrencyLowered { to: limit }),
            self.is_noisy().then_some(Note::RandomRefusals),
            episode
                .filter(|episode| episode.signal.suggests_outage())
                .map(|Episode { since, .. }| Note::Failing { since }),
        ]
        .into_iter()
        .flatten()
    }

    /// Whether demand fills the rate just now.
    fn is_busy(&self, terms: &EffectivePolicy) -> bool {
        self.filled && self.rested_at(terms).max(self.hold.until()) + Duration::from_secs(1) > terms.now
    }

    fn reason(&self, terms: &EffectivePolicy) -> (SetBy, String) {
        let percent = (terms.configured.margin * 100.0).round();
        match (self.phase(terms), terms.regime, self.knee().or(terms.pool_knee)) {
            (Phase::Cruise, ..) if self.staircase.is_some() => {
                (SetBy::Site, "at the limit that the site announced".into())
            }
            (Phase::Cruise, ..) if self.aimd.is_cut() => (SetBy::Site, "recovering from pushback".into()),
            (Phase::Cruise, Regime::Unlimited | Regime::HoldOnly, _) => (SetBy::Demand, "no rate is set".into()),
            (Phase::Cruise, Regime::Fixed(_) | Regime::Announced(_) | Regime::UnderSharedLimit, _) => {
                (SetBy::Configuration, "the configured rate".into())
            }
            (Phase::Cruise, Regime::Measured, None) => {
                (SetBy::Configuration, "start_rate, until there is a knee".into())
            }
            (Phase::Cruise, Regime::Measured, Some(_)) if self.ceiling(terms) == Some(terms.max_rate) => {
                (SetBy::Configuration, "max_rate".into())
            }
            (Phase::Cruise, Regime::Measured, Some(knee)) if knee.is_lower_bound() => {
                (SetBy::Configuration, format!("{percent}% of the highest rate tried, which drew no pushback"))
            }
            (Phase::Cruise, Regime::Measured, Some(_)) => (SetBy::Site, format!("{percent}% of the knee")),
            (phase, ..) => (SetBy::Site, format!("looking for the knee: {}", doing(phase))),
        }
    }
}
