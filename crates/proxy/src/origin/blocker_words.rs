//! What stops requests, in words.

use pace::{Constraint, ExitId, SetBy, Source};

use super::blocker::Blocker;
use super::handle::OriginView;
use crate::base::local_reply::spoken;
use crate::base::wait_cause::WaitCause;
use crate::egress::Condition;

pub struct Description {
    pub set_by: SetBy,
    /// A clause, to stand in a table.
    pub reason: String,
    /// A clause that says what to do about it.
    pub remedy: Option<String>,
}

impl Description {
    pub fn of(blocker: &Blocker, view: &OriginView<'_>) -> Self {
        let (site, configuration) = (SetBy::Site, SetBy::Configuration);
        let plain = |set_by, reason: &str| Self { set_by, reason: reason.to_owned(), remedy: None };
        let constraint = if let Blocker::Controller(constraint) = blocker { Some(constraint) } else { None };
        match (blocker, blocker.cause()) {
            (Blocker::Budget(budget), _) => Self::of_sentence(configuration, &budget.reply(view.now).to_string()),
            (Blocker::Exit(id), _) => no_exit(view, *id),
            (_, WaitCause::Budget) => plain(configuration, "a budget is spent"),
            (_, WaitCause::Exit) => plain(configuration, "the exit that they need is out of use"),
            (_, WaitCause::Outage) => outage(view),
            (_, WaitCause::Concurrency) => concurrency(view),
            (_, WaitCause::Paused) => Self {
                remedy: Some(format!("`curtsy resume {}` lets requests through again", view.name)),
                ..plain(configuration, "paused")
            },
            (_, WaitCause::Pace) => Self::of_pace(view, blocker.source()),
            (_, WaitCause::Hold) => plain(site, &hold(view, constraint)),
            (_, WaitCause::Quota) => plain(site, "the site's quota"),
            (_, WaitCause::Robots) => plain(site, "robots.txt has not been read yet"),
            (_, WaitCause::Retry) => plain(site, "the site asked for a delay before a retry"),
            (_, WaitCause::Experiment) => plain(site, "a doubtful reply is being tested"),
            (_, WaitCause::Storage) => plain(configuration, "the state folder or Redis has not answered yet"),
        }
    }

    /// `source` is the path or the route whose rate it is.
    pub fn of_pace(view: &OriginView<'_>, source: Option<Source>) -> Self {
        let (set_by, reason) = match source {
            Some(Source::Path(n)) if let Some(path) = view.rule.policy.paths.get(n) => {
                (SetBy::Configuration, format!("the configured rate for {}", path.pattern))
            }
            Some(_) => (SetBy::Site, "the limit of one route".to_owned()),
            None => (SetBy::Site, "the pace".to_owned()),
        };
        Self { set_by, reason, remedy: None }
    }

    /// The sentence of a reply that a client would get: what is wrong, a semicolon, and what to do.
    fn of_sentence(set_by: SetBy, sentence: &str) -> Self {
        let (reason, remedy) = sentence.rsplit_once("; ").unwrap_or((sentence, ""));
        let mut reason = reason.to_owned();
        if let Some(first) = reason.get_mut(..1) {
            first.make_ascii_lowercase();
        }
        Self { set_by, reason, remedy: remedy.strip_suffix('.').map(str::to_owned) }
    }

    /// The reason and the remedy.
    pub fn in_full(&self) -> String {
        match &self.remedy {
            Some(remedy) => format!("{}; {remedy}", self.reason),
            None => self.reason.clone(),
        }
    }

    pub fn sentence(&self) -> String {
        let mut sentence = self.in_full() + ".";
        if let Some(first) = sentence.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        sentence
    }
}

/// To follow "wait for".
pub fn awaited(cause: WaitCause) -> &'static str {
    match cause {
        WaitCause::Pace => "their turn",
        WaitCause::Concurrency => "earlier answers",
        WaitCause::Quota => "the site's quota",
        WaitCause::Hold => "the hold to end",
        WaitCause::Paused => "the pause to end",
        WaitCause::Budget => "a budget",
        WaitCause::Exit => "an exit",
        WaitCause::Outage => "the site to come back",
        WaitCause::Robots => "robots.txt",
        WaitCause::Retry => "a retry",
        WaitCause::Experiment => "the test of a reply",
        WaitCause::Storage => "the state folder or Redis",
    }
}

fn no_exit(view: &OriginView<'_>, id: Option<ExitId>) -> Description {
    let exits = Vec::from_iter(view.rule.exits.behind(id));
    let disabled = exits.iter().filter(|exit| exit.condition(view.now) == Condition::Disabled).count();
    let (reason, remedy) = match exits[..] {
        [exit] if disabled == 1 => {
            (format!("the exit {} is disabled", exit.name), format!("run `curtsy exits enable {}`", exit.name))
        }
        [exit] => (
            format!("the exit {} is down ({})", exit.name, exit.health().last_error.unwrap_or_default()),
            "have it mended, or list another under [[exits]]".to_owned(),
        ),
        _ => (
            format!("no exit works: {} down, {disabled} disabled", exits.len() - disabled),
            "`curtsy exits` shows each exit's health".to_owned(),
        ),
    };
    Description { set_by: SetBy::Configuration, reason, remedy: Some(remedy) }
}

fn outage(view: &OriginView<'_>) -> Description {
    let Some(sentence) = view.history.lasting_failure() else {
        let seen = view.history.sightings.iter().find(|seen| seen.signal.suggests_outage());
        let evidence = seen.map(|seen| format!(": {}", wording::signal(seen.signal))).unwrap_or_default();
        return Description { set_by: SetBy::Site, reason: format!("the site is down{evidence}"), remedy: None };
    };
    let failure = Description::of_sentence(SetBy::Site, sentence);
    Description { reason: format!("down or unreachable: {}", failure.reason), ..failure }
}

fn concurrency(view: &OriginView<'_>) -> Description {
    let lowered = view.snapshot().notes.iter().find_map(|note| match note {
        pace::Note::ConcurrencyLowered { to } => Some(*to),
        _ => None,
    });
    let most = lowered.unwrap_or(view.replica.rules().policy.concurrency);
    let reason = format!("concurrency is at its limit of {most}, until an answer ends");
    match lowered {
        Some(_) => Description { set_by: SetBy::Site, reason, remedy: None },
        None => {
            let remedy = "raise `concurrency` if the site can take more at once".to_owned();
            Description { set_by: SetBy::Configuration, reason, remedy: Some(remedy) }
        }
    }
}

fn hold(view: &OriginView<'_>, constraint: Option<&Constraint>) -> String {
    let what = if constraint.is_some_and(|constraint| constraint.source.is_some()) { "one route" } else { "the site" };
    match constraint.and_then(|constraint| constraint.wait.until) {
        Some(until) => format!("{what} is on hold for another {}", spoken(until.since(view.now))),
        None => format!("{what} has not answered the first request since its hold"),
    }
}
