//! Which exit a request takes, and who is to blame when an exit does not get it to the site.

use std::sync::Arc;
use std::time::Duration;

use pace::{Kind, Moment, Outcome, Report, Signal};

use super::{Journey, Turn};
use crate::ending::Ending;
use crate::exit::{Condition, Exit};
use crate::failure::Failure;
use crate::hash;
use crate::refusal::{Refusal, spoken};

pub struct Route {
    /// The exit that the request is tied to. Without one, the gate chooses.
    pub only: Option<Arc<Exit>>,
    /// Whether that exit, or else any, can be used now.
    pub is_open: bool,
}

/// What has gone wrong with exits on the way.
pub struct Detour {
    since: Moment,
    /// Exits that answered but did not reach the site. Whose fault that was shows when another is tried.
    fell_short: Vec<Arc<Exit>>,
    tries: u32,
    last_error: Option<Refusal>,
}

/// Long enough to ride out an exit's restart and to keep a scraper from burning its queue; short enough that a wrong
/// password shows as an error and not as a hang.
const WAIT_FOR_AN_EXIT: Duration = Duration::from_secs(15);
/// When so many exits in a row cannot reach a site, it is the site that is down.
const MOST_TRIES: u32 = 3;

impl Journey {
    pub(super) fn route(&self, now: Moment) -> Result<Route, Refusal> {
        let (exits, site) = (&self.rule.exits, &self.site.name);
        if let Some(name) = self.tied_to() {
            let unknown =
                || Refusal::bad_request(format!("{site} has no exit named {name:?}; `curtsy exits` lists them."));
            let exit = exits.named(name).ok_or_else(unknown)?;
            return Ok(Route { is_open: exit.unusable_until(now).is_none(), only: Some(exit.clone()) });
        }
        let fell_short = self.detour.as_ref().map_or(&[][..], |detour| &detour.fell_short);
        let chosen = match &self.directives.session {
            Some(session) => self.proxy.sessions.exit_for(session, exits, now),
            None if !fell_short.is_empty() => exits.other_than(fell_short, now),
            None => None,
        };
        Ok(Route { is_open: chosen.is_some() || exits.pool.any_up(), only: chosen.cloned() })
    }

    pub fn retry_on(&mut self, exit: Arc<Exit>) {
        self.stays_on = Some(exit);
        self.want.kind = Kind::Retry;
    }

    /// The site answered, or failed to, through this exit.
    pub fn reached_site(&mut self, exit: &Arc<Exit>) {
        self.attempts += 1;
        self.exit = Some(exit.clone());
        self.proxy.exit_worked(exit);
        let fell_short = self.detour.take().into_iter().flat_map(|detour| detour.fell_short);
        for other in fell_short.filter(|other| other.name != exit.name) {
            let why = format!("it did not reach {}, which {} did", self.target.origin(), exit.name);
            self.proxy.exit_failed(&other, &why);
        }
    }

    /// Blames the exit as far as the evidence goes. `Ok` if another turn is worth waiting for.
    pub fn exit_failed(&mut self, turn: &mut Turn, failure: Failure) -> Result<(), Refusal> {
        let (exit, site) = (turn.exit.clone(), hash::quick(self.target.origin()));
        let refusal = failure.refusal(&self.target, &exit.name);
        self.exit = Some(exit.clone());
        self.detour().last_error = Some(refusal.clone());
        let goes_on = match failure {
            Failure::ExitRefused { why, site_may_be_down } if !exit.change_health(|it| it.did_not_reach(site)) => {
                let goes_on = self.fell_short(&exit, site_may_be_down);
                if !goes_on && site_may_be_down && self.detour().fell_short.len() > 1 {
                    return Err(self.blame_the_site(turn, &why));
                }
                goes_on
            }
            Failure::ExitRefused { why, .. } | Failure::ExitDown(why) => {
                self.proxy.exit_failed(&exit, &why);
                self.now() < self.gives_up_on_exits_at() || self.tied_to().is_none() && self.has_a_working_exit()
            }
            _ => false,
        };
        if goes_on { Ok(()) } else { Err(refusal) }
    }

    /// Whether to try another exit, or else the same one: a gateway has a new address behind it each time.
    fn fell_short(&mut self, exit: &Arc<Exit>, may_pass: bool) -> bool {
        let (exits, now) = (self.rule.exits.clone(), self.now());
        let may_move = self.tied_to().is_none() && self.directives.session.is_none();
        let may_repeat = may_pass && self.is_for_a_client() && !self.is_observing() && now < self.patience.deadline;
        let has_a_retry = self.attempts + self.repeats < self.rule.policy.retries;
        let Detour { fell_short, tries, .. } = self.detour();
        *tries += 1;
        if fell_short.iter().all(|known| known.name != exit.name) {
            fell_short.push(exit.clone());
        }
        let has_another = may_move && exits.other_than(fell_short, now).is_some();
        let goes_on = *tries < MOST_TRIES && (has_another || fell_short.len() == 1 && may_repeat && has_a_retry);
        self.repeats += u32::from(goes_on && !has_another);
        goes_on
    }

    fn blame_the_site(&mut self, turn: &mut Turn, why: &str) -> Refusal {
        turn.permit.report(&Report { outcome: Outcome::Denial(Signal::ConnectionRefused), ..Report::default() });
        let (exits, site) = (self.detour().fell_short.len(), self.target.origin());
        let sentence = format!("None of {exits} exits reached {site} ({why}); check that the site is up.");
        Refusal::new(Ending::UpstreamError, sentence)
    }

    fn tied_to(&self) -> Option<&str> {
        self.stays_on.as_ref().map(|exit| &*exit.name).or(self.directives.exit.as_deref())
    }

    fn detour(&mut self) -> &mut Detour {
        let since = self.now();
        self.detour
            .get_or_insert_with(|| Box::new(Detour { since, fell_short: Vec::new(), tries: 0, last_error: None }))
    }

    pub(super) fn gives_up_on_exits_at(&mut self) -> Moment {
        self.patience.deadline.min(self.detour().since + WAIT_FOR_AN_EXIT)
    }

    pub(super) fn has_a_working_exit(&self) -> bool {
        let now = self.now();
        self.rule.exits.members.iter().any(|exit| exit.condition(now) == Condition::Up)
    }

    pub(super) fn no_exit(&self, candidates: &[Arc<Exit>]) -> Refusal {
        if let Some(refusal) = self.detour.as_ref().and_then(|detour| detour.last_error.clone()) {
            return refusal;
        }
        let failed = candidates.iter().find_map(|exit| Some(format!("{}: {}", exit.name, exit.health().last_error?)));
        let (site, waited) = (&self.site.name, spoken(self.waited()));
        let why = failed.unwrap_or_else(|| "disabled".to_owned());
        let sentence =
            format!("No exit for {site} came up in {waited} ({why}); `curtsy exits` shows each exit's health.");
        Refusal::new(Ending::ExitError, sentence)
    }
}
