//! Which exit a request takes, and who is to blame when an exit does not get it to the site.

use std::sync::Arc;
use std::time::Duration;

use pace::{Moment, Outcome, Report, Signal};

use super::context::RequestContext;
use super::exit_checks::{self, Progress};
use super::retry::{MAX_EXIT_TRIES, RetryCause};
use super::wait::Attempt;
use crate::base::local_reply::{LocalReply, spoken};
use crate::base::outcome::RequestOutcome;
use crate::egress::{Exit, Failure, Penalty, SiteId, Standing};
use crate::origin::Permit;

pub struct Route {
    /// The exit that the request is tied to. Without one, the origin chooses.
    pub only: Option<Arc<Exit>>,
    /// Whether that exit, or else any, can be used now.
    pub is_open: bool,
}

/// What has gone wrong with exits since the site was last reached.
#[derive(Default)]
pub(super) struct ExitFailures {
    pub since: Moment,
    /// Exits that answered but did not reach the site. Whose fault that was shows when another is tried.
    pub fell_short: Vec<Arc<Exit>>,
    /// How many of those were not known to be down.
    pub witnesses: u32,
    /// How many of them had been working.
    pub proven: u32,
    pub tries: u32,
    /// Tries in which an exit was handed the request.
    pub maybe_delivered: u32,
    /// The time that the slowest of the tries took.
    pub longest: Duration,
    /// The next try is to take another exit.
    pub moves_on: bool,
    /// More exits were worth trying.
    pub is_out_of_time: bool,
    pub last_cause: String,
    pub last_reply: Option<LocalReply>,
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
    exit_checks::note(context, Progress::Asked);
    let sessions = &context.forwarder.sessions;
    let after_miss = context.exit_failures.as_deref().and_then(|failures| after_miss(context, failures, now));
    let chosen = after_miss.or_else(|| sessions.exit_for(context.directives.session.as_deref()?, exits, now));
    Ok(Route { is_open: chosen.is_some() || exits.pool.any_up(), only: chosen.cloned() })
}

/// The site answered through this exit, or took a tunnel.
pub fn reached_site(context: &mut RequestContext, exit: &Arc<Exit>) {
    got_through(context, exit);
    exit_checks::note(context, Progress::Reached);
}

/// This exit connected to the site, so those that did not are at fault.
fn got_through(context: &mut RequestContext, exit: &Arc<Exit>) {
    count_attempt(context, exit);
    let supervisor = &context.forwarder.supervisor;
    supervisor.on_success(exit);
    if exit.settings.via.is_some() {
        exit.note_reached(SiteId::of(&context.target));
    }
    if let Some(failures) = context.exit_failures.take() {
        let why = format!("it did not reach {}, which {} did", context.target.origin(), exit.name);
        for other in failures.fell_short.iter().filter(|other| other.name != exit.name) {
            supervisor.on_failure(other, &why, Penalty::Rest { took: failures.longest });
        }
        if let Some(session) = context.directives.session.as_deref().filter(|_| failures.moves_on) {
            context.forwarder.sessions.move_to(session, exit);
        }
    }
}

/// For an attempt that failed through no fault of its exit.
pub fn site_failed(context: &mut RequestContext, exit: &Arc<Exit>, failure: &Failure) {
    match failure {
        Failure::Local(_) => {}
        Failure::Tls(_) | Failure::NoClientCertificate | Failure::Timeout | Failure::Broken(_) => {
            got_through(context, exit);
        }
        // There was no connection, so it shows nothing about any proxy.
        _ => {
            count_attempt(context, exit);
            context.exit_failures = None;
            if exit.settings.via.is_none() {
                context.forwarder.supervisor.on_success(exit);
            }
        }
    }
}

/// Blames the exit as far as the evidence goes. `None` if the failure is not an exit's.
pub fn blame_exit(context: &mut RequestContext, attempt: &Attempt, failure: &Failure) -> Option<RetryCause> {
    let exit = &attempt.exit;
    let (why, refusal) = match failure {
        Failure::ExitDown(why) => (why.clone(), None),
        Failure::ExitRefused { why, site_may_be_down } => (why.clone(), Some(*site_may_be_down)),
        _ if may_be_a_false_tunnel(context, exit, failure) => (FALSE_TUNNEL.to_owned(), Some(true)),
        _ => return None,
    };
    context.exit = Some(exit.clone());
    let (reply, took) = (failure.reply(&context.target, &exit.name), context.now().since(attempt.began));
    let took = took.min(context.rule.policy.timeouts.connect);
    let failures = exit_failures(context);
    failures.last_reply = Some(reply);
    failures.last_cause.clone_from(&why);
    if let Some(may_pass) = refusal {
        failures.longest = failures.longest.max(took);
        return Some(fell_short(context, attempt, may_pass));
    }
    context.forwarder.supervisor.on_failure(exit, &why, Penalty::Rest { took });
    let can_move = !is_tied(context) && has_a_working_exit(context);
    Some(RetryCause::ExitDown { can_wait: can_move || context.now() < give_up_on_exits_at(context) })
}

/// Settles whose fault it is that no exit reached the site. Returns a reply if it is the site's.
pub fn give_up(context: &mut RequestContext, permit: &mut Permit, cause: RetryCause) -> Option<LocalReply> {
    let RetryCause::ExitRefused { may_pass, has_other_exit, .. } = cause else { return None };
    let failures = context.exit_failures.as_deref()?;
    let ExitFailures { fell_short, last_cause, .. } = failures;
    let site = context.target.origin();
    if failures.witnesses < 2 {
        if let Some(reply) = failures.last_reply.as_ref().filter(|_| fell_short.len() == 1) {
            context.origin.note_failure(reply.to_string());
        }
        let why = format!("it no longer reaches {site} ({last_cause})");
        for exit in fell_short.iter().filter(|exit| exit.forget_reached(SiteId::of(&context.target))) {
            // The site may have gone down, and then the exit's other sites must not wait.
            context.forwarder.supervisor.on_failure(exit, &why, Penalty::Demotion);
        }
        return None;
    }
    if !may_pass || has_other_exit || failures.is_out_of_time && failures.proven < MAX_EXIT_TRIES {
        return None;
    }
    permit.report(&Report { outcome: Outcome::Denial(Signal::ConnectionRefused), ..Report::default() });
    for exit in fell_short {
        context.forwarder.supervisor.on_site_at_fault(exit);
    }
    let exits = fell_short.len();
    let sentence = format!("None of {exits} exits reached {site} ({last_cause}); check that the site is up.");
    context.origin.note_failure(sentence.clone());
    Some(LocalReply::new(RequestOutcome::UpstreamError, sentence))
}

pub fn give_up_on_exits_at(context: &mut RequestContext) -> Moment {
    context.deadline.at.min(exit_failures(context).since + WAIT_FOR_AN_EXIT)
}

/// Whether any exit is not known to be down.
pub fn has_a_working_exit(context: &RequestContext) -> bool {
    context.rule.exits.has_any(&[Standing::Worked, Standing::Checked, Standing::Untried, Standing::Missed])
}

pub fn is_tied(context: &RequestContext) -> bool {
    tied_to(context).is_some()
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

/// The exit to name after one has fallen short. `None` leaves the choice to the origin, which knows their paces.
fn after_miss<'a>(context: &'a RequestContext, failures: &ExitFailures, now: Moment) -> Option<&'a Arc<Exit>> {
    let exits = &context.rule.exits;
    if !failures.moves_on {
        return exits.named(&failures.fell_short.last()?.name).filter(|exit| exit.unusable_until(now).is_none());
    }
    let other = exits.other_than(&failures.fell_short, SiteId::of(&context.target), now)?;
    let may_meet_one_again = failures.fell_short.iter().any(|exit| exits.pool.is_up(exit.id));
    // Only an exit that works can show that the site is down.
    let needs_proof = failures.tries > 1 && other.is_working();
    (may_meet_one_again || needs_proof).then_some(other)
}

fn fell_short(context: &mut RequestContext, attempt: &Attempt, may_pass: bool) -> RetryCause {
    let (exit, site, now) = (&attempt.exit, SiteId::of(&context.target), context.now());
    let (standing, give_up_at) = (exit.standing(now), exit_failures(context).since + WAIT_FOR_AN_EXIT);
    context.forwarder.supervisor.on_miss(exit, site);
    let exits = context.rule.exits.clone();
    // One stray failure is not worth a session's address.
    let keeps_session = context.directives.session.is_some()
        && standing == Standing::Worked
        && exit_failures(context).tries == 0
        && context.retry_limits().retries > Some(0)
        && may_pass;
    let can_move = !is_tied(context) && !keeps_session;
    let suspicion = Suspicion {
        site_has_answered: context.origin.view(|view| view.history.has_answered),
        list_has_dead_exits: exits.has_any(&[Standing::Dead, Standing::Resting]),
    };

    let failures = exit_failures(context);
    failures.tries += 1;
    failures.maybe_delivered += u32::from(attempt.has_departed);
    if failures.fell_short.iter().all(|known| known.name != exit.name) {
        failures.fell_short.push(exit.clone());
        failures.proven += u32::from(standing == Standing::Worked);
        failures.witnesses += u32::from(standing <= Standing::Untried || standing == Standing::Missed);
    }
    let next = if can_move { exits.other_than(&failures.fell_short, site, now) } else { None };
    let is_worth_it =
        next.is_some_and(|next| is_worth_trying(failures, next.standing(now), next.has_missed(site), suspicion));
    failures.is_out_of_time = is_worth_it && failures.tries >= MAX_EXIT_TRIES && now >= give_up_at;
    failures.moves_on = is_worth_it && !failures.is_out_of_time;
    RetryCause::ExitRefused {
        may_pass,
        has_other_exit: failures.moves_on,
        is_only_exit_tried: failures.fell_short.len() == 1,
        tries: failures.tries,
    }
}

/// Reasons to think that exits which miss a site are themselves at fault.
#[derive(Clone, Copy)]
struct Suspicion {
    site_has_answered: bool,
    list_has_dead_exits: bool,
}

/// Whether to go on to the best of the remaining exits, which has this `standing`.
fn is_worth_trying(failures: &ExitFailures, standing: Standing, has_missed_site: bool, suspicion: Suspicion) -> bool {
    // The request itself may be what breaks the site's answer.
    if failures.maybe_delivered >= MAX_EXIT_TRIES {
        return false;
    }
    if failures.tries < MAX_EXIT_TRIES {
        return standing < Standing::Dead || failures.proven == 0;
    }
    if standing == Standing::Dead || has_missed_site {
        return false;
    }
    failures.proven == 0
        || suspicion.site_has_answered
        || suspicion.list_has_dead_exits && failures.proven < MAX_EXIT_TRIES
}

/// Some dead proxies grant every tunnel, and then close it or pass nothing on.
fn may_be_a_false_tunnel(context: &RequestContext, exit: &Exit, failure: &Failure) -> bool {
    let has_seen_no_site = match failure {
        Failure::Tls(_) => true,
        Failure::Broken(_) => !context.target.tls,
        _ => false,
    };
    has_seen_no_site
        && matches!(failure.outcome(), Outcome::Failure(_))
        && exit.settings.via.is_some()
        && context.rule.exits.members.len() > 1
        && !exit.health().has_worked
}

fn count_attempt(context: &mut RequestContext, exit: &Arc<Exit>) {
    context.attempts += 1;
    context.exit = Some(exit.clone());
}

fn tied_to(context: &RequestContext) -> Option<&str> {
    context.pinned_exit.as_ref().map(|exit| &*exit.name).or(context.directives.exit.as_deref())
}

fn exit_failures(context: &mut RequestContext) -> &mut ExitFailures {
    let since = context.now();
    context.exit_failures.get_or_insert_with(|| Box::new(ExitFailures { since, ..ExitFailures::default() }))
}

const FALSE_TUNNEL: &str =
    "nothing came through its tunnel; a site that works without curtsy may need `intercept = false`";
/// Long enough to ride out an exit's restart and to keep a scraper from burning its queue; short enough that a wrong
/// password shows as an error and not as a hang.
const WAIT_FOR_AN_EXIT: Duration = Duration::from_secs(15);
