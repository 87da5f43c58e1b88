//! `curtsy explain`.

use anyhow::{Error, Result, anyhow};
use configuration::Config;
use proxy::report::{Explanation, Origins, Staircase};

use super::{buckets, stages};
use crate::cli::Usage;
use crate::client::{Api, escaped};
use crate::output::Column::{Number, Prose, Word};
use crate::output::{Cell, Screen, Table, Tone, print, print_json, words};

/// `--json` prints every event, host and stage.
const MAX_EVENTS: usize = 10;
const MAX_HOSTS: usize = 20;
const MAX_STAGES: usize = 16;

pub async fn explain(config: Config, origin: &str, as_json: bool) -> Result<()> {
    let api = Api::for_report(config)?;
    let explanation: Explanation = match api.get(&format!("/v1/origins/{}", escaped(origin))).await {
        Ok(explanation) => explanation,
        Err(error) => return Err(with_suggestions(error, &api, origin).await),
    };
    if as_json {
        return Ok(print_json(&explanation)?);
    }
    // Prose is hard to read in longer lines.
    let screen = Screen::now();
    let screen = Screen { width: screen.width.map(|width| width.min(110)), ..screen };
    print(Table::paragraph(&explanation.summary).render(screen))?;
    let sections = [
        ("Now".to_owned(), now(&explanation)),
        ("Limits".to_owned(), limits(&explanation)),
        ("Hosts on one server".to_owned(), server(&explanation)),
        explanation.staircase.as_ref().map_or_else(|| (String::new(), Table::new([])), staircase),
        ("Pushback seen".to_owned(), signals(&explanation)),
        ("Last block page".to_owned(), block_page(&explanation)),
        ("Learned about its pages".to_owned(), list(&explanation.pages)),
        ("Budgets".to_owned(), budgets(&explanation)),
        ("Recent events".to_owned(), events(&explanation)),
        ("Next probe".to_owned(), next_probe(&explanation)),
        ("Advice".to_owned(), list(&explanation.advice)),
    ];
    for (title, table) in sections.into_iter().filter(|(_, table)| !table.is_empty()) {
        let title = Table::paragraph(Cell::toned(title, Tone::Strong));
        print(format_args!("\n{}\n{}", title.render(screen), table.indented().render(screen)))?;
    }
    Ok(())
}

/// Adds similar origins to the error, since users often leave out a `www.` or a port.
async fn with_suggestions(error: Error, api: &Api, origin: &str) -> Error {
    let path = format!("/v1/origins?limit=3&search={}", escaped(origin.trim_start_matches("www.")));
    match api.get(&path).await {
        Ok(Origins { origins, .. }) if !origins.is_empty() && !error.is::<Usage>() => {
            let names: Vec<_> = origins.into_iter().map(|row| row.origin).collect();
            anyhow!("{error}. Did you mean {}?", names.join(" or "))
        }
        _ => error,
    }
}

fn now(explanation: &Explanation) -> Table {
    let mut table = buckets::bucket_table();
    buckets::add_origin(&mut table, &explanation.now, "", true);
    table
}

fn limits(explanation: &Explanation) -> Table {
    let mut table = Table::new([Word(""), Number(""), Word(""), Prose("")]);
    for limit in &explanation.limits {
        let mark = Cell::toned(if limit.binding { "in force" } else { "" }, Tone::Good);
        table.row([(&limit.source).into(), words::rate(limit.rate).into(), mark, (&limit.detail).into()]);
    }
    table
}

fn server(explanation: &Explanation) -> Table {
    let mut table = Table::new([Word(""), Prose("")]);
    if let Some(server) = &explanation.server_scope {
        let mut hosts = server.hosts.iter().take(MAX_HOSTS).cloned().collect::<Vec<_>>().join(", ");
        if server.hosts.len() > MAX_HOSTS {
            hosts += &format!(", and {} more", server.hosts.len() - MAX_HOSTS);
        }
        for (label, fact) in [("server", &server.name), ("hosts", &hosts), ("evidence", &server.evidence)] {
            table.row([Cell::toned(label, Tone::Faint), fact.into()]);
        }
    }
    table
}

fn staircase(staircase: &Staircase) -> (String, Table) {
    let why = match staircase.trigger.as_str() {
        "first" => "at the first request",
        "schedule" => "on schedule",
        "failures" => "after pushback",
        _ => "on request",
    };
    let skipped = staircase.stages.len().saturating_sub(MAX_STAGES);
    let title = format!(
        "{}, begun {} {why}, on {}{}",
        if staircase.running { "Staircase under way" } else { "Last staircase" },
        words::from_now(staircase.started_at),
        if staircase.exit == "*" { "all exits together".to_owned() } else { format!("exit {}", staircase.exit) },
        if skipped > 0 { format!(" (the last {MAX_STAGES} stages)") } else { String::new() },
    );
    (title, stages::table(&staircase.stages[skipped..]))
}

fn signals(explanation: &Explanation) -> Table {
    let mut table = Table::new([Word("SIGNAL"), Number("TIMES"), Number("LAST"), Prose("EVIDENCE")]);
    for seen in &explanation.signals {
        let evidence = seen.evidence.as_deref().unwrap_or_default();
        table.row([
            (&seen.signal).into(),
            words::number(seen.count).into(),
            words::from_now(seen.last_at).into(),
            evidence.into(),
        ]);
    }
    table
}

fn block_page(explanation: &Explanation) -> Table {
    let mut table = Table::new([Word(""), Prose("")]);
    if let Some(page) = &explanation.last_block_page {
        let when = words::from_now(page.at);
        let facts = [
            ("when", Some(&when)),
            ("path", Some(&page.path)),
            ("given away by", page.evidence.as_ref()),
            ("it said", page.excerpt.as_ref()),
        ];
        for (label, fact) in facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))) {
            table.row([Cell::toned(label, Tone::Faint), fact.into()]);
        }
    }
    table
}

fn budgets(explanation: &Explanation) -> Table {
    let mut table = Table::new([Word(""), Prose("")]);
    for budget in &explanation.budgets {
        let tone = if budget.used >= budget.limit { Tone::Bad } else { Tone::Plain };
        table.row([(&budget.scope).into(), Cell::toned(words::budget(budget), tone)]);
    }
    table
}

/// Without the steps of a staircase, which has its own table.
fn events(explanation: &Explanation) -> Table {
    let mut table = Table::new([Number(""), Word(""), Prose("")]);
    let events: Vec<_> = explanation.events.iter().filter(|event| event.kind != "stage-started").collect();
    for event in events.iter().skip(events.len().saturating_sub(MAX_EVENTS)) {
        let exit = if explanation.now.exits > 1 { event.exit.as_deref().unwrap_or_default() } else { "" };
        table.row([Cell::toned(words::from_now(event.at), Tone::Faint), exit.into(), (&event.text).into()]);
    }
    table
}

fn next_probe(explanation: &Explanation) -> Table {
    match explanation.next_probe {
        None => Table::new([]),
        Some(at) if at > jiff::Timestamp::now() => {
            Table::paragraph(format!("{}, {}", at.strftime("%-d %B %Y at %H:%M UTC"), words::from_now(at)))
        }
        Some(_) => Table::paragraph("It is due, and starts when there are requests to measure with."),
    }
}

fn list(items: &[String]) -> Table {
    let mut table = Table::new([Word(""), Prose("")]);
    for item in items {
        table.row(["-".into(), item.into()]);
    }
    table
}
