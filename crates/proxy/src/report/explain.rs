//! Why an origin has the rate that it has.

use pace::{BucketView, Moment, Phase, Rate, RateMode, SetBy, Snapshot, Source, Verdict};

use super::lists::{budget_rows, lead_bucket};
use super::shapes::millis;
use super::{BlockPageRow, EventRow, Explanation, LimitRow, SignalRow, StageRow, Staircase};
use crate::control::ControlError;
use crate::proxy::Proxy;
use crate::refusal::spoken;
use crate::site::State;

impl Proxy {
    pub async fn explain(&self, origin: &str) -> Result<Explanation, ControlError> {
        let site = self.known_site(origin).await?;
        let (state, clock) = (site.lock(), self.services.clock);
        let (now, rule, history) = (clock.now(), &state.rule, &state.history);
        let snapshot = state.origin.snapshot(now, &rule.pace);
        let accounts = self.ledger.accounts("origin", &site.name, rule.policy.budget);
        let limit = |limit: &pace::Limit| LimitRow {
            source: limit.source.name().to_owned(),
            rate: limit.rate.get(),
            binding: limit.binding,
            detail: match limit.source {
                Source::Path(n) => {
                    rule.policy.paths.get(n).map_or_else(String::new, |path| format!("for {}", path.pattern))
                }
                _ => limit.detail.clone(),
            },
        };
        Ok(Explanation {
            now: self.origin_row(&site, &state, &snapshot),
            summary: self.summary(&site.name, &state, &snapshot),
            shared_limit: snapshot.shared_limit,
            margin: rule.policy.pace.margin,
            window: snapshot.window.as_secs_f64(),
            latency_baseline_ms: snapshot.latency_baseline.map(millis),
            limits: snapshot.limits.iter().map(limit).collect(),
            budgets: budget_rows(&self.setup.load().accounts, now).chain(budget_rows(&accounts, now)).collect(),
            staircase: snapshot.staircase.as_ref().map(|staircase| Staircase {
                exit: staircase.exit.and_then(|id| rule.exits.identity(id)).map_or("*", |name| name).to_owned(),
                trigger: staircase.trigger.name().to_owned(),
                started_at: clock.date(staircase.started_at),
                running: staircase.running,
                knee: staircase.knee.map(Rate::get),
                lower_bound: staircase.lower_bound,
                stages: staircase.stages.iter().map(StageRow::from).collect(),
            }),
            next_probe: snapshot.next_probe.map(|at| clock.date(at)),
            signals: Vec::from_iter(history.sightings.iter().map(|seen| SignalRow {
                signal: seen.signal.name().to_owned(),
                count: seen.count,
                last_at: clock.date(seen.last_at),
                evidence: seen.evidence.clone(),
            })),
            last_block_page: history.last_block_page.clone().map(|page| BlockPageRow {
                at: clock.date(page.at),
                path: page.path,
                evidence: page.evidence,
                excerpt: page.excerpt,
            }),
            events: Vec::from_iter(history.events.iter().map(|entry| EventRow {
                at: clock.date(entry.at),
                exit: entry.exit.as_deref().map(str::to_owned),
                kind: entry.kind.to_string(),
                text: entry.text.clone(),
                rate: entry.rate.map(Rate::get),
                knee: entry.knee.map(Rate::get),
            })),
            advice: advice(&site.name, &state, &snapshot, now),
        })
    }

    /// Written for the site's owner as much as for the user, so it names no setting and no term of ours.
    fn summary(&self, name: &str, state: &State, snapshot: &Snapshot) -> String {
        let policy = &state.rule.policy.pace;
        let Some(lead) = lead_bucket(snapshot).filter(|_| !policy.observe) else {
            return format!("Requests to {name} are observed, and not paced.");
        };
        let exits = snapshot.buckets.iter().filter(|view| view.exit.is_some()).count();
        let mut sentences = vec![match (snapshot.rate, exits) {
            _ if snapshot.paused => format!("Requests to {name} are paused."),
            (None, _) => format!("We set no limit on the rate of requests to {name}, but stop whenever it asks."),
            (Some(rate), 0 | 1) => format!("We send {name} at most {}, evenly spaced.", in_words(rate)),
            (Some(rate), _) => format!("We send {name} at most {} in all, from {exits} addresses.", in_words(rate)),
        }];
        let binding = snapshot.limits.iter().find(|limit| limit.binding && !matches!(limit.source, Source::Path(_)));
        sentences.extend(match binding.map(|limit| limit.source) {
            Some(Source::Robots) => Some("That is what its robots.txt asks for.".to_owned()),
            Some(Source::Quota) => Some("That keeps within the quota that its answers announce.".to_owned()),
            Some(Source::FixedRate) => Some("That is a fixed ceiling that we chose.".to_owned()),
            Some(Source::MaxRate | Source::MaxTotalRate) => {
                Some("That is the most that we allow ourselves.".to_owned())
            }
            _ => None,
        });
        sentences.extend(self.measurement(lead, snapshot, policy.margin, exits > 1));
        if lead.phase != Phase::Cruise {
            sentences
                .push("We are measuring what it accepts, in small steps, and step back at each refusal.".to_owned());
        } else if let Some((rate, limit)) =
            lead.rate.zip(binding).filter(|(rate, limit)| *rate < limit.rate.times(0.99) && exits == 1)
        {
            sentences.push(format!("After recent pushback we are down to {rate}, on the way back to {}.", limit.rate));
        }
        if !lead.held_for.is_zero() {
            sentences.push(format!("Nothing is sent for the next {}, because it pushed back.", spoken(lead.held_for)));
        }
        sentences.join(" ")
    }

    fn measurement(&self, lead: &BucketView, snapshot: &Snapshot, margin: f64, is_pool: bool) -> Option<String> {
        let (knee, date) = (in_words(lead.knee?), self.services.clock.date(lead.measured_at?).strftime("%-d %B %Y"));
        let whose = match (is_pool, snapshot.shared_limit) {
            (false, _) => "",
            (true, false) => " from one address",
            (true, true) => " from all of them together",
        };
        let share = format!("we stay at {:.0}% of that to leave it room", margin * 100.0);
        if lead.lower_bound {
            return Some(format!("On {date} it accepted {knee}{whose}, the most that we tried, and {share}."));
        }
        let failed =
            snapshot.staircase.iter().filter(|staircase| !staircase.running).flat_map(|staircase| &staircase.stages);
        let refused =
            failed.filter(|stage| stage.verdict == Some(Verdict::Fail)).map(|stage| stage.rate).reduce(Rate::min);
        let evidence = refused.map(|rate| format!(" (it pushed back at {rate})")).unwrap_or_default();
        Some(format!("On {date} we measured its limit, the knee, at about {knee}{whose}{evidence}, and {share}."))
    }
}

fn advice(name: &str, state: &State, snapshot: &Snapshot, now: Moment) -> Vec<String> {
    let mut advice: Vec<_> = snapshot.notes.iter().map(ToString::to_string).chain(state.memory.notes(now)).collect();
    let (lead, policy) = (lead_bucket(snapshot), &state.rule.policy.pace);
    let binds = |source| snapshot.limits.iter().any(|limit| limit.binding && limit.source == source);
    let mut say = |applies: bool, text: &str| advice.extend(applies.then(|| text.to_owned()));
    say(snapshot.paused, &format!("`curtsy resume {name}` lets requests through again."));
    say(
        state.history.unseen,
        "This origin is unseen: its answers pass in a tunnel, so only connections are paced and no refusal is noticed. \
         Give it a fixed `rate`, or report refusals to POST /v1/feedback.",
    );
    say(
        lead.is_some_and(|view| view.set_by == SetBy::Demand),
        "The scraper asks for less than it may have, so it sets the rate. For more, have it send more requests at once.",
    );
    say(
        lead.is_some_and(|view| view.lower_bound),
        "The site never pushed back. Raise `max_rate` to find out if it takes more.",
    );
    say(binds(Source::MaxTotalRate), "The exits could carry more than `max_total_rate` allows.");
    say(binds(Source::Robots), "The rate is the one in robots.txt. Only the site's owner can raise it.");
    say(
        binds(Source::FixedRate) && state.history.events.iter().filter(|entry| &*entry.kind == "cut").count() >= 3,
        "The site keeps pushing back under the fixed `rate`. Lower it, or set `rate = \"auto\"` to have it measured.",
    );
    say(
        binds(Source::Knee)
            && policy.rate == RateMode::Auto
            && policy.margin < 0.8
            && lead.is_some_and(|view| !view.lower_bound),
        "For more speed, raise `margin`, or ask the site's owner for a higher limit.",
    );
    advice
}

/// `2.5/min` as `2.5 requests a minute`.
fn in_words(rate: Rate) -> String {
    let short = rate.to_string();
    let (count, unit) = short.split_once('/').unwrap_or((&short, "s"));
    let span = match unit {
        "s" => "a second",
        "min" => "a minute",
        "hour" => "an hour",
        "day" => "a day",
        _ => "a year",
    };
    format!("{count} {} {span}", if count == "1" { "request" } else { "requests" })
}
