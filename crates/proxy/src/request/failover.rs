//! Which exit a request takes, and who is to blame when an exit does not get it to the site.

use std::sync::Arc;
use std::time::Duration;

use pace::{Moment, Outcome, Report, Signal};

use super::context::{ExitFailures, RequestContext};
use super::retry::RetryCause;
use crate::base::hash;
use crate::base::local_reply::{LocalReply, spoken};
use crate::base::outcome::RequestOutcome;
use crate::egress::{Condition, Exit, Failure};
use crate::origin::Permit;

pub struct Route {
    /// The exit that the request is tied to. Without one, the origin chooses.
    pub only: Option<Arc<Exit>>,
    /// Whether that exit, or else any, can be used now.
    pub is_open: bool,
}

pub fn route(context: &RequestContext, now: Moment) -> Result<Route, LocalReply> {
    let exits = &context.rule.exits;
    if let Some(name) = tied_to(context) {
        let Some(exit) = exits.named(name) else {
            let sentence = format!("{} has no exit named {name:?}; `curtsy exits` lists them.", context.origin.name);
            return Err(LocalReply::bad_request(sentence));
        };
        return Ok(Route { is_open: exit.unusable_until(now).is_none(), only: Some(exit.clone()) });
    }
    let chosen = match (&context.directives.session, &context.exit_failures) {
        (Some(session), _) => context.forwarder.sessions.exit_for(session, exits, now),
        (None, Some(failures)) if !failures.fell_short.is_empty() => exits.other_than(&failures.fell_short, now),
        (None, _) => None,
    };
    Ok(Route { is_open: chosen.is_some() || exits.pool.any_up(), only: chosen.cloned() })
}

/// The site answered, or failed to, through this exit. So the exits that did not reach it are at fault.
pub fn reached_site(context: &mut RequestContext, exit: &Arc<Exit>) {
    context.attempts += 1;
    context.exit = Some(exit.clone());
    let supervisor = &context.forwarder.supervisor;
    supervisor.on_success(exit);
    let Some(failures) = context.exit_failures.take() else { return };
    for other in failures.fell_short.iter().filter(|other| other.name != exit.name) {
        supervisor.on_failure(other, &format!("it did not reach {}, which {} did", context.target.origin(), exit.name));
    }
}

/// Blames the exit as far as the evidence goes. `None` if the failure is not an exit's.
pub fn blame_exit(context: &mut RequestContext, exit: &Arc<Exit>, failure: &Failure) -> Option<RetryCause> {
    let (why, refusal) = match failure {
        Failure::ExitDown(why) => (why, None),
        Failure::ExitRefused { why, site_may_be_down } => (why, Some(*site_may_be_down)),
        _ => return None,
    };
    context.exit = Some(exit.clone());
    let reply = failure.reply(&context.target, &exit.name);
    let failures = exit_failures(context);
    failures.last_reply = Some(reply);
    failures.last_cause.clone_from(why);

    let site = hash::quick(context.target.origin());
    if let Some(may_pass) = refusal
        && !exit.change_health(|health| health.did_not_reach(site))
    {
        return Some(fell_short(context, exit, may_pass));
    }
    context.forwarder.supervisor.on_failure(exit, why);
    let can_move = tied_to(context).is_none() && has_a_working_exit(context);
    Some(RetryCause::ExitDown { can_wait: can_move || context.now() < give_up_on_exits_at(context) })
}

/// If several exits have failed to reach the site, it is the site that is down. Returns the reply that says so.
pub fn give_up(context: &mut RequestContext, permit: &mut Permit, cause: RetryCause) -> Option<LocalReply> {
    let RetryCause::ExitRefused { may_pass: true, is_only_exit_tried: false, .. } = cause else { return None };
    permit.report(&Report { outcome: Outcome::Denial(Signal::ConnectionRefused), ..Report::default() });
    let ExitFailures { fell_short, last_cause, .. } = context.exit_failures.as_deref()?;
    let (exits, site) = (fell_short.len(), context.target.origin());
    let sentence = format!("None of {exits} exits reached {site} ({last_cause}); check that the site is up.");
    Some(LocalReply::new(RequestOutcome::UpstreamError, sentence))
}

pub fn give_up_on_exits_at(context: &mut RequestContext) -> Moment {
    context.deadline.at.min(exit_failures(context).since + WAIT_FOR_AN_EXIT)
}

pub fn has_a_working_exit(context: &RequestContext) -> bool {
    let now = context.now();
    context.rule.exits.members.iter().any(|exit| exit.condition(now) == Condition::Up)
}

/// The reply for a request that none of these exits can take.
pub fn no_exit(context: &RequestContext, candidates: &[Arc<Exit>]) -> LocalReply {
    if let Some(reply) = context.exit_failures.as_ref().and_then(|failures| failures.last_reply.clone()) {
        return reply;
    }
    let failed = candidates.iter().find_map(|exit| Some(format!("{}: {}", exit.name, exit.health().last_error?)));
    let (site, waited) = (&context.origin.name, spoken(context.waited()));
    let why = failed.unwrap_or_else(|| "disabled".to_owned());
    let sentence = format!("No exit for {site} came up in {waited} ({why}); `curtsy exits` shows each exit's health.");
    LocalReply::new(RequestOutcome::ExitError, sentence)
}

fn fell_short(context: &mut RequestContext, exit: &Arc<Exit>, may_pass: bool) -> RetryCause {
    let (exits, now) = (context.rule.exits.clone(), context.now());
    let can_move = tied_to(context).is_none() && context.directives.session.is_none();
    let ExitFailures { fell_short, tries, .. } = exit_failures(context);
    *tries += 1;
    if fell_short.iter().all(|known| known.name != exit.name) {
        fell_short.push(exit.clone());
    }
    let has_other_exit = can_move && exits.other_than(fell_short, now).is_some();
    RetryCause::ExitRefused { may_pass, has_other_exit, is_only_exit_tried: fell_short.len() == 1, tries: *tries }
}

fn tied_to(context: &RequestContext) -> Option<&str> {
    context.pinned_exit.as_ref().map(|exit| &*exit.name).or(context.directives.exit.as_deref())
}

fn exit_failures(context: &mut RequestContext) -> &mut ExitFailures {
    let since = context.now();
    let none = || ExitFailures { since, fell_short: Vec::new(), tries: 0, last_cause: String::new(), last_reply: None };
    context.exit_failures.get_or_insert_with(|| Box::new(none()))
}

/// Long enough to ride out an exit's restart and to keep a scraper from burning its queue; short enough that a wrong
/// password shows as an error and not as a hang.
const WAIT_FOR_AN_EXIT: Duration = Duration::from_secs(15);
