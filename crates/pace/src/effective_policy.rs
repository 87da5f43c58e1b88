//! What a bucket is told for one step, and where it writes what happened.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::knee::Knee;
use crate::limit::Pace;
use crate::rng::Rng;
use crate::{Event, EventKind, ExitId, Moment, Policy, Rate, RateMode};

/// The policy as it applies to one bucket now. An exit's terms differ from the gate's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EffectivePolicy<'a> {
    pub now: Moment,
    pub configured: &'a Policy,
    pub mode: RateMode,
    /// The highest rate that may be tried or used under [`RateMode::Auto`].
    pub max_rate: Rate,
    /// The knee of the probing exit, for a bucket that has none of its own.
    pub pool_knee: Option<Knee>,
    /// A limit that the site announced. It is never probed past.
    pub announced: Option<Rate>,
    /// The probing exit has found that the site refuses at random.
    pub noisy: bool,
    /// Set while this is one of several copies that divide each rate.
    pub copies: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Journal {
    pub rng: Rng,
    pub events: Vec<Event>,
    /// How many of the events have their totals filled in.
    pub totalled: u32,
    pub dirty: bool,
}

impl EffectivePolicy<'_> {
    /// The rate that cruising returns to after a cut, given a bucket's own knee. `None` is unlimited.
    pub fn ceiling(&self, knee: Option<Knee>) -> Option<Rate> {
        let policy = self.configured;
        match (self.mode, knee.or(self.pool_knee)) {
            (RateMode::Unlimited, _) => None,
            (RateMode::Fixed(rate), _) => Some(rate),
            (RateMode::Auto, Some(knee)) => {
                Some(knee.rate.times(policy.margin).max(policy.min_rate).min(self.max_rate))
            }
            (RateMode::Auto, None) => Some(policy.start_rate.min(self.max_rate)),
        }
    }

    pub fn pace(&self, rate: Rate, burst: u32) -> Pace {
        Pace::new(rate, burst, self.cost())
    }

    /// How many slots a request takes.
    pub fn cost(&self) -> u32 {
        self.copies.map_or(1, NonZeroU32::get)
    }

    /// Whether it sees all of the origin's traffic. Nothing can be measured on a part.
    pub fn is_whole(&self) -> bool {
        self.copies.is_none()
    }

    /// The configured window, or what the site is known to remember if that is longer.
    pub fn window(&self, knee: Option<Knee>) -> Duration {
        knee.or(self.pool_knee).map_or(Duration::ZERO, |knee| knee.memory()).max(self.configured.window)
    }
}

impl Journal {
    pub fn record(&mut self, at: Moment, exit: Option<ExitId>, kind: EventKind) {
        // An origin whose first probe has only begun has learned nothing, and is not worth a row on disk.
        self.dirty |= !matches!(kind, EventKind::ProbeStarted { .. } | EventKind::Pushback { .. });
        self.events.push(Event { at, exit, kind, rate: None, knee: None });
    }
}
