//! `curtsy exits`.

use std::cmp::Reverse;

use anyhow::Result;
use configuration::Config;
use proxy::Condition;
use proxy::report::{ExitRow, Exits};
use serde_json::{Value, json};

use crate::cli::ExitCommand;
use crate::client::{Api, escaped};
use crate::output::Column::{Number, Prose, Word};
use crate::output::{Cell, Screen, Table, Tone, count, print, print_json, printable, remark, words};

const MAX_LISTED: usize = 25;
const POOL_SAMPLE_SIZE: usize = 10;

pub async fn list(config: Config, all: bool, as_json: bool) -> Result<()> {
    let mut report: Exits = Api::for_report(config)?.get("/v1/exits").await?;
    if as_json {
        return Ok(print_json(&report)?);
    }
    let (screen, exits) = (Screen::now(), &mut report.exits);
    let mut totals = totals(exits);
    if exits.len() > MAX_LISTED && !all {
        exits.sort_by_key(|exit| (exit.health == Condition::Up, Reverse(exit.wasted_bytes), Reverse(exit.bytes)));
        exits.truncate(POOL_SAMPLE_SIZE);
        totals.push_str(" The list has those out of use first, then those that waste the most; --all shows the rest.");
    }
    Ok(print(format_args!("{}\n\n{}", table(exits).render(screen), Table::paragraph(totals).render(screen)))?)
}

pub async fn control(config: Config, command: ExitCommand, as_json: bool) -> Result<()> {
    let (verb, name) = match command {
        ExitCommand::Disable { name } => ("disable", name),
        ExitCommand::Enable { name } => ("enable", name),
    };
    let api = Api::for_writing(config)?;
    let answer: Value = api.post(&format!("/v1/exits/{}/{verb}", escaped(&name)), &json!({})).await?;
    if api.is_stored() {
        remark("no daemon is running, so this changed the stored state");
    }
    let Exits { exits } = api.get("/v1/exits").await?;
    if exits.iter().all(|exit| exit.health == Condition::Disabled) {
        remark("every exit is disabled now, so no request can go out");
    }
    if as_json {
        return Ok(print_json(&answer)?);
    }
    Ok(print(format_args!("Exit {} is {verb}d.", printable(&name)))?)
}

fn table(exits: &[ExitRow]) -> Table {
    let mut table = Table::new([
        Word("EXIT"),
        Word("KIND"),
        Word("IDENTITY"),
        Word("HEALTH"),
        Number("REQUESTS"),
        Number("TRAFFIC"),
        Number("WASTED"),
        Number("COST"),
        Prose("BUDGET"),
        Prose("LAST ERROR"),
    ]);
    for exit in exits {
        let (health, tone) = health(exit.health);
        table.row([
            Cell::toned(&exit.name, Tone::Strong),
            (&exit.kind).into(),
            if exit.identity == exit.name { "" } else { &exit.identity }.into(),
            Cell::toned(health, tone),
            words::number(exit.requests).into(),
            words::bytes(exit.bytes).into(),
            words::bytes(exit.wasted_bytes).into(),
            exit.cost.map(|cost| format!("{cost:.2}")).unwrap_or_default().into(),
            exit.budgets.iter().map(words::budget).collect::<Vec<_>>().join("; ").into(),
            exit.last_error.as_deref().unwrap_or_default().into(),
        ]);
    }
    table
}

fn totals(exits: &[ExitRow]) -> String {
    let in_health = |condition| {
        let exits = exits.iter().filter(|exit| exit.health == condition).count();
        (exits > 0).then(|| format!("{} {}", words::number(exits), health(condition).0))
    };
    let conditions = [Condition::Up, Condition::Down, Condition::Disabled, Condition::BudgetSpent];
    let conditions: Vec<_> = conditions.into_iter().filter_map(in_health).collect();
    let sum = |of: fn(&ExitRow) -> u64| exits.iter().map(of).fold(0, u64::saturating_add);
    let price = |of: fn(&ExitRow) -> Option<f64>| {
        let cost = exits.iter().filter_map(of).reduce(|a, b| a + b);
        cost.map(|cost| format!(" (cost {cost:.2})")).unwrap_or_default()
    };
    format!(
        "{}: {}. {} and {}{}, with {}{} wasted on refusals and block pages.",
        count(exits.len(), "exit"),
        conditions.join(", "),
        count(sum(|exit| exit.requests), "request"),
        words::bytes(sum(|exit| exit.bytes)),
        price(|exit| exit.cost),
        words::bytes(sum(|exit| exit.wasted_bytes)),
        price(|exit| exit.wasted_cost),
    )
}

fn health(condition: Condition) -> (&'static str, Tone) {
    match condition {
        Condition::Up => ("up", Tone::Good),
        Condition::Down => ("down", Tone::Bad),
        Condition::Disabled => ("disabled", Tone::Faint),
        Condition::BudgetSpent => ("over budget", Tone::Warning),
    }
}
