//! An origin's state in sentences. Each one is said only in the states where it is true.

use std::time::Duration;

use jiff::Timestamp;
use pace::{BucketView, Limit, LimitDetail, Note, Phase, Policy, Rate, RateMode, SetBy, Snapshot, Source, StageResult};

use super::origin_rows::lead_bucket;
use crate::base::local_reply::spoken;
use crate::base::wait_cause::WaitCause;
use crate::origin::{Description, History};

pub struct Sentences<'a> {
    pub name: &'a str,
    pub snapshot: &'a Snapshot,
    pub stoppage: Option<&'a (WaitCause, Description)>,
    pub policy: &'a Policy,
    pub history: &'a History,
    /// Among the instances of a fleet.
    pub policies_differ: bool,
    pub idle_for: Duration,
    pub measured_on: Option<Timestamp>,
}

/// After this long without a request, a scraper has finished rather than asked for little.
const IDLE: Duration = Duration::from_secs(60);
/// Rates this close are the same rate, to a reader.
const SAME: f64 = 0.99;

impl Sentences<'_> {
    /// Written for the site's owner as much as for the user, so it names no setting.
    pub fn summary(&self) -> String {
        if self.policy.observe {
            return format!("Requests to {} are observed, and not paced.", self.name);
        }
        let cause = if self.snapshot.paused { None } else { self.standstill().or_else(|| self.cause()) };
        let has_quota = self.snapshot.limits.iter().any(|limit| limit.source == Source::Quota);
        let quota = has_quota.then(|| "We keep within the quota that its answers announce.".to_owned());
        let sentences = [Some(self.pace()), cause, quota, self.measurement(), self.hold()];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn advice(&self) -> Vec<String> {
        let (name, lead) = (self.name, self.lead());
        let is_paced = !self.policy.observe && !self.snapshot.paused && self.stoppage.is_none();
        let is_cruising = is_paced && self.policy.rate == RateMode::Auto && !self.is_measuring();
        let is_uncut = |lead: &BucketView| lead.held_for.is_zero() && self.shortfall(lead).is_none();
        let tried = lead
            .filter(|lead| is_cruising && lead.lower_bound && self.binds(Source::Knee) && is_uncut(lead))
            .and_then(|lead| lead.knee);
        let cuts = self.history.events.iter().filter(|entry| &*entry.kind == "cut").count();

        let worded = |note: &Note| match note {
            // Its own words suspect the TLS handshake, which takes refusals of intercepted connections.
            Note::NeverAnswered if self.history.refused_from_the_start == 0 => {
                "No request has had a good answer yet, so the rate may not be the cause.".to_owned()
            }
            note => wording::note(note),
        };
        // In a tunnel the scraper makes its own handshake.
        let obstacle = self.history.obstacle.as_deref().filter(|_| !self.history.unseen);
        let is_needed = |note: &&Note| obstacle.is_none() || **note != Note::NeverAnswered;
        let stoppage = self.stoppage.filter(|(cause, it)| *cause != WaitCause::Paused && it.remedy.is_some());
        let mut advice = Vec::from_iter(stoppage.map(|(_, description)| description.sentence()));
        advice.extend(obstacle.map(str::to_owned));
        advice.extend(self.snapshot.notes.iter().filter(is_needed).map(worded));
        let mut say = |applies: bool, text: &str| advice.extend(applies.then(|| text.to_owned()));
        say(self.snapshot.paused, &format!("`curtsy resume {name}` lets requests through again."));
        say(
            self.policies_differ,
            "The fleet's instances have different policies for this origin. The stricter applies.",
        );
        say(
            self.history.unseen,
            "This origin is unseen: its answers pass in a tunnel, so no reply is noticed, and requests are counted \
             from the sizes of TLS records. Give it a fixed `rate`, or report refusals to POST /v1/feedback.",
        );
        say(
            is_paced
                && self.idle_for < IDLE
                && lead.is_some_and(|lead| lead.set_by == SetBy::Demand && lead.rate.is_some()),
            "Fewer requests are coming in than the rate allows. If the scraper has work left, have it send more at once.",
        );
        say(
            tried.is_some_and(|tried| tried >= self.policy.max_rate.times(SAME)),
            "The site took everything up to `max_rate`. Raise that to find out whether it takes more.",
        );
        say(
            tried.is_some_and(|tried| tried < self.policy.max_rate.times(SAME)),
            "The last measurement ended before it found the limit. `curtsy probe URL` measures again.",
        );
        say(is_paced && self.binds(Source::MaxTotalRate), "`max_total_rate` sets the rate. Raise it for more.");
        say(
            is_paced && self.binds(Source::Robots),
            "The rate is the one in robots.txt. Ask the site's owner for more.",
        );
        say(
            self.binds(Source::FixedRate) && cuts >= 3,
            "The site has pushed back several times. Lower the fixed `rate`, or set `rate = \"auto\"` to have it measured.",
        );
        say(
            is_cruising
                && self.binds(Source::Knee)
                && self.policy.margin < 0.8
                && lead.is_some_and(|lead| !lead.lower_bound && self.shortfall(lead).is_none()),
            "For more speed, raise `margin`, or ask the site's owner for a higher limit.",
        );
        advice
    }

    fn pace(&self) -> String {
        let (name, exits) = (self.name, self.exits().count());
        if self.snapshot.paused {
            return format!("Requests to {name} are paused.");
        }
        let Some(rate) = self.snapshot.rate else {
            return format!("We set no limit on the rate of requests to {name}.");
        };
        let manner = match exits {
            0 | 1 if self.binds(Source::Quota) => " on average".to_owned(),
            0 | 1 if self.policy.burst == 1 => ", evenly spaced".to_owned(),
            0 | 1 => format!(" on average, in bursts of up to {}", self.policy.burst),
            _ => format!(" in all, from up to {exits} addresses"),
        };
        let for_now = if self.is_measuring() { "For now we" } else { "We" };
        format!("{for_now} send {name} at most {}{manner}.", in_words(rate, "request"))
    }

    /// Why fewer requests leave than the rate allows, though there are more to send.
    fn standstill(&self) -> Option<String> {
        let sentence = match self.stoppage?.0 {
            WaitCause::Budget => "Just now we send nothing, because a budget that we set ourselves is spent.",
            WaitCause::Exit => "Just now requests wait, because they have no working address to be sent from.",
            WaitCause::Concurrency => "Just now we send fewer, because we wait for earlier answers to end.",
            WaitCause::Outage => "It is down, or we cannot reach it.",
            _ => return None,
        };
        Some(sentence.to_owned())
    }

    /// What makes the rate this one, unless that is the knee or a quota.
    fn cause(&self) -> Option<String> {
        let lead = self.lead()?;
        let each = if self.is_pool() { " for each address" } else { "" };
        Some(match self.shortfall(lead) {
            _ if self.binds(Source::Quota) => return None,
            _ if self.binds(Source::Robots) => "That is what its robots.txt asks for.".to_owned(),
            _ if self.is_measuring() => {
                "We are measuring how much it accepts, step by step, and step back when it pushes back.".to_owned()
            }
            _ if self.binds(Source::MaxTotalRate) => "That is the most that we allow ourselves.".to_owned(),
            _ if self.policy.rate == RateMode::Auto && lead.knee.is_none() => {
                "We have not measured how much it accepts yet.".to_owned()
            }
            Some(ceiling) => {
                format!("That is less than our usual {}{each}, because it pushed back.", in_words(ceiling, "request"))
            }
            None if self.binds(Source::FixedRate) => format!("That comes from a ceiling that we chose{each}."),
            None if self.binds(Source::MaxRate) => format!("That comes from the most that we allow ourselves{each}."),
            None => return None,
        })
    }

    fn measurement(&self) -> Option<String> {
        let lead = self.lead()?;
        let (knee, date) = (lead.knee?, self.measured_on?.strftime("%-d %B %Y"));
        let whose = match (self.exits().count() > 1, self.snapshot.shared_limit) {
            (false, _) => "",
            (true, false) => " from one address",
            (true, true) => " from all of them together",
        };
        let amount = format!("{}{whose}", in_words(knee, "request"));
        let finding = if lead.lower_bound {
            format!("On {date} it accepted {amount}, and we did not find its limit.")
        } else {
            let evidence = self.refused_at(knee).map(|rate| format!(": it pushed back at {rate}")).unwrap_or_default();
            format!("On {date} we measured its limit at about {amount}{evidence}.")
        };
        if self.policy.rate != RateMode::Auto || self.is_measuring() {
            return Some(finding);
        }
        // A search that could not send any faster leaves no margin.
        let is_used_whole = |limit: &Limit| matches!(limit.detail, LimitDetail::Knee { margin: 1.0.., .. });
        if self.snapshot.limits.iter().any(is_used_whole) {
            return Some(finding);
        }
        let (of, percent) =
            (if lead.lower_bound { "what it accepted" } else { "that limit" }, self.policy.margin * 100.0);
        Some(format!("{finding} To leave it room, we use no more than {percent:.0}% of {of}."))
    }

    fn hold(&self) -> Option<String> {
        let holds = || self.exits().map(|view| view.held_for).filter(|span| !span.is_zero());
        let whole = |span: Duration| Duration::from_secs(span.as_secs().max(1));
        let (held, shortest, longest) = (holds().count(), whole(holds().min()?), whole(holds().max()?));
        Some(match self.exits().count() {
            all if held == all && !self.is_pool() => {
                format!("It pushed back, so we send nothing for the next {}.", spoken(shortest))
            }
            _ => format!("It pushed back on {held} of the addresses, where we wait for up to {}.", spoken(longest)),
        })
    }

    /// The lowest rate over the knee that failed in the staircase behind it.
    fn refused_at(&self, knee: Rate) -> Option<Rate> {
        let staircase = self.snapshot.staircase.as_ref().filter(|staircase| staircase.knee == Some(knee))?;
        let failed = staircase.stages.iter().filter(|stage| stage.verdict == Some(StageResult::Fail));
        failed.map(|stage| stage.rate).filter(|rate| *rate > knee).reduce(Rate::min)
    }

    /// The ceiling, if pushback has the bucket below it.
    fn shortfall(&self, lead: &BucketView) -> Option<Rate> {
        let own = match self.policy.rate {
            RateMode::Auto => lead.knee?.times(self.policy.margin).min(self.policy.max_rate),
            RateMode::Fixed(rate) => rate,
            RateMode::Unlimited => return None,
        };
        let is_outer = |source| matches!(source, Source::Robots | Source::MaxTotalRate);
        let outer = self.snapshot.limits.iter().filter(|limit| is_outer(limit.source));
        let ceiling = outer.map(|limit| limit.rate).fold(own, Rate::min);
        (lead.rate? < ceiling.times(SAME)).then_some(ceiling)
    }

    fn lead(&self) -> Option<&BucketView> {
        lead_bucket(self.snapshot)
    }

    fn exits(&self) -> impl Iterator<Item = &BucketView> {
        self.snapshot.buckets.iter().filter(|view| view.exit.is_some())
    }

    /// Whether several exits each have an allowance.
    fn is_pool(&self) -> bool {
        self.exits().count() > 1 && !self.snapshot.shared_limit
    }

    fn is_measuring(&self) -> bool {
        self.lead().is_some_and(|lead| lead.phase != Phase::Cruise)
    }

    fn binds(&self, source: Source) -> bool {
        self.snapshot.limits.iter().any(|limit| limit.binding && limit.source == source)
    }
}

/// `2.5/min` as `2.5 requests a minute`.
fn in_words(rate: Rate, noun: &str) -> String {
    let short = rate.to_string();
    let (count, unit) = short.split_once('/').unwrap_or((&short, "s"));
    let span = match unit {
        "s" => "a second",
        "min" => "a minute",
        "hour" => "an hour",
        "day" => "a day",
        _ => "a year",
    };
    format!("{count} {noun}{} {span}", if count == "1" { "" } else { "s" })
}
