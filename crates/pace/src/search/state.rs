//! The states of the adaptive search, and what each remembers.

use std::time::Duration;

use schema::working::{self, SearchState};

use super::curve::Refusal;
use super::estimate::TokenBucket;
use super::stage_plan::StagePlan;
use crate::{ClockOffset, Phase, Rate};

#[derive(Clone, Copy, Debug)]
pub(super) enum State {
    Climb(Climb),
    /// At the highest rate that is allowed or can be reached, with no pushback so far.
    AtMaxRate(Climb),
    Rest(Rest),
    Confirm {
        after: Refusal,
    },
    /// `stage` counts from 1.
    Creep {
        after: Refusal,
        stage: u32,
    },
    /// Starts while the limiter has nothing to spare, so a rate that passes is not living off a burst allowance.
    Prove {
        after: Refusal,
        alternative: Option<TokenBucket>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Climb {
    pub from: Rate,
    /// For how long the stages done kept the site under load.
    pub busy: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rest {
    pub after: Refusal,
    pub candidate: Rate,
    pub if_windowed: Option<IfWindowed>,
}

/// How to go on after the climb if the site turns out to count over a window, and not to refill steadily.
#[derive(Clone, Copy, Debug)]
pub(super) struct IfWindowed {
    pub candidate: Rate,
    pub allowance: u32,
    pub rest: StagePlan,
}

impl State {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Climb(_) => Phase::Climb,
            Self::Rest(_) => Phase::Rest,
            Self::AtMaxRate(_) | Self::Confirm { .. } | Self::Prove { .. } => Phase::Confirm,
            Self::Creep { .. } => Phase::Creep,
        }
    }

    pub fn last_refusal(&self) -> Option<Refusal> {
        match *self {
            Self::Climb(_) | Self::AtMaxRate(_) => None,
            Self::Rest(Rest { after, .. })
            | Self::Confirm { after }
            | Self::Creep { after, .. }
            | Self::Prove { after, .. } => Some(after),
        }
    }

    pub fn save(&self, clock: ClockOffset) -> SearchState {
        match *self {
            Self::Climb(Climb { from, busy }) => SearchState::Climb { from: from.get(), took: busy },
            Self::AtMaxRate(Climb { from, busy }) => SearchState::AtMaxRate { from: from.get(), took: busy },
            Self::Rest(rest) => SearchState::Rest {
                after: rest.after.save(clock),
                candidate: rest.candidate.get(),
                if_windowed: rest.if_windowed.map(|windowed| working::Windowed {
                    candidate: windowed.candidate.get(),
                    allowance: windowed.allowance,
                    rest: windowed.rest.save(),
                }),
            },
            Self::Confirm { after } => SearchState::Confirm(after.save(clock)),
            Self::Creep { after, stage } => SearchState::Creep(after.save(clock), stage),
            Self::Prove { after, alternative } => SearchState::Prove {
                after: after.save(clock),
                alternative: alternative.map(|bucket| (bucket.rate.get(), bucket.size)),
            },
        }
    }

    pub fn restore(stored: &SearchState, clock: ClockOffset) -> Self {
        match *stored {
            SearchState::Climb { from, took } => Self::Climb(Climb { from: from.into(), busy: took }),
            SearchState::AtMaxRate { from, took } => Self::AtMaxRate(Climb { from: from.into(), busy: took }),
            SearchState::Rest { after, candidate, if_windowed } => Self::Rest(Rest {
                after: Refusal::restore(&after, clock),
                candidate: candidate.into(),
                if_windowed: if_windowed.map(|windowed| IfWindowed {
                    candidate: windowed.candidate.into(),
                    allowance: windowed.allowance,
                    rest: StagePlan::restore(&windowed.rest),
                }),
            }),
            SearchState::Confirm(after) => Self::Confirm { after: Refusal::restore(&after, clock) },
            SearchState::Creep(after, stage) => Self::Creep { after: Refusal::restore(&after, clock), stage },
            SearchState::Prove { after, alternative } => Self::Prove {
                after: Refusal::restore(&after, clock),
                alternative: alternative.map(|(rate, size)| TokenBucket { rate: rate.into(), size }),
            },
        }
    }
}

impl Climb {
    pub fn longer_by(self, span: Duration) -> Self {
        Self { busy: self.busy.saturating_add(span), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};

    #[test]
    fn every_state_is_restored_as_it_was_saved() {
        let after = Refusal { sent: at(1.0), rate: rate(8.0), opens_at: Some(at(3.0)) };
        let climb = Climb { from: rate(1.0), busy: secs(9.0) };
        let rest = StagePlan { rate: rate(0.5), length: 7 };
        let if_windowed = Some(IfWindowed { candidate: rate(2.0), allowance: 90, rest });
        for state in [
            State::Climb(climb),
            State::AtMaxRate(climb),
            State::Rest(Rest { after, candidate: rate(4.0), if_windowed }),
            State::Confirm { after },
            State::Creep { after, stage: 3 },
            State::Prove { after, alternative: Some(TokenBucket { rate: rate(3.0), size: 20.0 }) },
        ] {
            let restored = State::restore(&state.save(ClockOffset::NONE), ClockOffset::NONE);
            assert_eq!(format!("{restored:?}"), format!("{state:?}"));
        }
    }
}
