//! Where the refusals that went to the origin's bucket have fallen.

use schema::learned;

use super::suspect::Suspect;
use crate::answer::Answer;
use crate::effective_policy::EffectivePolicy;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Outcome, RequestKind, Route};

#[derive(Clone, Debug, Default)]
pub(super) struct Watch {
    pub suspect: Option<Suspect>,
    /// Where they have fallen since the origin's last knee was found.
    spread: Spread,
    /// The suspect's share of the traffic when that knee was found, if it rests on the suspect's refusals alone.
    pub share_at_knee: Option<f32>,
    /// The same at the last refusal of the search under way. It is not stored, since it only saves time.
    share_at_refusal: Option<f32>,
    /// A trial needs a smaller share than one that came to nothing.
    pub tried_at_share: Option<f32>,
    closed_since: Option<Moment>,
    /// The site has stayed closed for so long that it may ban.
    may_ban: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Spread {
    #[default]
    Nowhere,
    OnSuspect,
    Scattered,
}

impl Watch {
    /// Call when the origin's bucket has ended a search.
    pub fn on_search_ended(&mut self) {
        let is_the_cause = |suspect: &&Suspect| self.spread == Spread::OnSuspect || suspect.evidence.is_a_hint();
        self.share_at_knee = self.suspect.as_ref().filter(is_the_cause).map(Suspect::share);
        self.spread = Spread::Nowhere;
        self.share_at_refusal = None;
        self.tried_at_share = None;
    }

    /// True once, when the route that met all of a search's refusals has become rare.
    pub fn has_suspect_receded(&mut self) -> bool {
        let Some(suspect) = &self.suspect else { return false };
        let has_receded = |before: &mut f32| suspect.share() <= *before * TUNING.route_receded_share;
        self.spread == Spread::OnSuspect && !self.may_ban && self.share_at_refusal.take_if(has_receded).is_some()
    }

    /// The largest share of the traffic at which the suspect is worth a trial.
    pub fn trial_share(&self) -> Option<f32> {
        let share_at_knee = self.share_at_knee?;
        Some(match self.tried_at_share {
            Some(tried) => tried / 2.0,
            // Only traffic that has moved elsewhere is worth the risk of a second ban.
            None if self.may_ban => share_at_knee / 2.0,
            None => TUNING.route_trial_share,
        })
    }

    pub fn on_answer(&mut self, route: Route, answer: &Answer, policy: &EffectivePolicy) {
        // Any other request went first because of an earlier refusal, so its route is no accident.
        let is_fair = answer.kind == RequestKind::First && !answer.is_outside_pace();
        match answer.outcome {
            Outcome::Clean => {
                if let Some(since) = self.closed_since.take_if(|since| answer.sent > *since) {
                    self.may_ban |= policy.now.since(since) > policy.configured.window * TUNING.route_ban_windows;
                }
                if let Some(suspect) = self.suspect.as_mut().filter(|_| is_fair) {
                    suspect.on_answer(&route);
                }
            }
            Outcome::Pushback(_) => {
                self.closed_since.get_or_insert(policy.now);
                if let Some(suspect) = &mut self.suspect
                    && suspect.widen_to(&route)
                {
                    if is_fair {
                        suspect.count_refusal();
                        suspect.on_answer(&route);
                        self.share_at_refusal = Some(suspect.share());
                    }
                    if suspect.evidence.is_a_hint() {
                        self.share_at_knee.get_or_insert(suspect.share());
                    }
                    if self.spread == Spread::Nowhere {
                        self.spread = Spread::OnSuspect;
                    }
                } else {
                    let suspect = Suspect::new(route, policy.now);
                    let is_narrow = suspect.route() != Route::default();
                    self.spread =
                        if is_narrow && self.spread == Spread::Nowhere { Spread::OnSuspect } else { Spread::Scattered };
                    self.suspect = is_narrow.then_some(suspect);
                    self.share_at_knee = None;
                    self.share_at_refusal = None;
                }
            }
            _ => {}
        }
    }

    pub fn save(&self, clock: ClockOffset) -> learned::RouteWatch {
        learned::RouteWatch {
            suspect: self.suspect.as_ref().map(|suspect| suspect.save(clock)),
            is_sole: match self.spread {
                Spread::Nowhere => None,
                spread => Some(spread == Spread::OnSuspect),
            },
            share_at_knee: self.share_at_knee,
            tried_at_share: self.tried_at_share,
            closed_since: self.closed_since.map(|since| clock.time(since)),
            may_ban: self.may_ban,
        }
    }

    pub fn restore(stored: &learned::RouteWatch, clock: ClockOffset) -> Self {
        Self {
            suspect: stored.suspect.as_ref().map(|suspect| Suspect::restore(suspect, clock)),
            spread: match stored.is_sole {
                None => Spread::Nowhere,
                Some(true) => Spread::OnSuspect,
                Some(false) => Spread::Scattered,
            },
            share_at_knee: stored.share_at_knee.map(|share| share.clamp(f32::EPSILON, 1.0)),
            share_at_refusal: None,
            tried_at_share: stored.tried_at_share,
            closed_since: stored.closed_since.map(|since| clock.moment(since)),
            may_ban: stored.may_ban,
        }
    }
}
