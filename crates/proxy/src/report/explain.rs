//! Why an origin has the rate that it has.

use pace::{Rate, Source, Stage};

use super::origin_rows::{OriginRows, lead_bucket};
use super::rows::budget_rows;
use super::sentences::Sentences;
use super::shapes::{
    BlockPageRow, EventRow, Explanation, LimitRow, ServerScope, SignalRow, StageRow, Staircase, millis,
};
use crate::base::clock::Clock;
use crate::origin::{Budgets, OriginView, ServerView};

pub fn explain(view: &OriginView<'_>, budgets: &Budgets, server: Option<ServerView>, clock: Clock) -> Explanation {
    let rows = OriginRows::new(view, budgets, clock);
    let (now, rule, history, snapshot) = (view.now, view.rule, view.history, &rows.snapshot);
    let accounts = [budgets.setup.load().accounts.clone(), budgets.of_origin(view)];
    let limit = |limit: &pace::Limit| LimitRow {
        source: limit.source.name().to_owned(),
        rate: limit.rate.get(),
        binding: limit.binding,
        detail: match limit.source {
            Source::Path(n) => {
                rule.policy.paths.get(n).map_or_else(String::new, |path| format!("for {}", path.pattern))
            }
            _ => wording::limit(&limit.detail),
        },
    };
    let sentences = Sentences {
        name: view.name,
        snapshot,
        stoppage: rows.stoppage.as_ref(),
        policy: &rule.policy.pace,
        history,
        policies_differ: view.replica.policies_differ(),
        idle_for: now.since(view.last_used),
        measured_on: lead_bucket(snapshot).and_then(|lead| lead.measured_at).map(|at| clock.date(at)),
    };
    // One that has reached a limit that the site announced goes no further, and its open stage shows nothing.
    let is_shown = |stage: &&Stage, running| running || stage.verdict.is_some();
    let staircase =
        snapshot.staircase.as_ref().filter(|view| view.stages.iter().any(|stage| is_shown(&stage, view.running)));
    let mut summary = sentences.summary();
    if let Some(server) = &server {
        let (name, hosts) = (&server.controller.name, server.hosts.len());
        summary += &format!(" That rate is for the {hosts} hosts of {name} together, which take turns.");
    }
    Explanation {
        now: rows.total(),
        summary,
        shared_limit: snapshot.shared_limit,
        margin: rule.policy.pace.margin,
        window: snapshot.window.as_secs_f64(),
        latency_baseline_ms: snapshot.latency_baseline.map(millis),
        limits: snapshot.limits.iter().map(limit).collect(),
        budgets: accounts.iter().flat_map(|accounts| budget_rows(accounts, now)).collect(),
        staircase: staircase.map(|staircase| Staircase {
            exit: staircase.exit.and_then(|id| rule.exits.identity(id)).map_or("*", |name| name).to_owned(),
            trigger: staircase.trigger.name().to_owned(),
            started_at: clock.date(staircase.started_at),
            running: staircase.running,
            knee: staircase.knee.map(Rate::get),
            lower_bound: staircase.lower_bound,
            stages: staircase
                .stages
                .iter()
                .filter(|stage| is_shown(stage, staircase.running))
                .map(StageRow::from)
                .collect(),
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
        pages: view.pages.notes(crate::base::clock::wall()),
        advice: sentences.advice(),
        server_scope: server.map(|server| ServerScope {
            name: server.controller.name.to_string(),
            hosts: server.hosts,
            proved: server.is_proved,
            evidence: server.evidence,
        }),
    }
}
