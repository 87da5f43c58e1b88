//! The references under docs/ say what the code does, no more and no less.

use std::collections::BTreeSet;

use crate::harness::{Home, assert_has};

const COMMANDS: &str = include_str!("../docs/commands.md");
const API: &str = include_str!("../docs/api.md");

#[test]
fn every_command_has_examples_and_a_section_with_exactly_its_flags() {
    let (home, mut commands) = (Home::new(""), BTreeSet::new());
    let mut unvisited = vec![String::new()];
    while let Some(command) = unvisited.pop() {
        let help = home.run(&command.split_whitespace().chain(["--help"]).collect::<Vec<_>>()).succeeds().stdout;
        let inner = listed(&help, "Commands:").filter(|name| *name != "help");
        unvisited.extend(inner.map(|name| format!("{command} {name}")));
        assert_has(help.split_once("\nExample").unwrap_or_default().1, &format!("curtsy{command}"));
        if command.is_empty() {
            continue;
        }
        let section = COMMANDS.split_once(&format!("### `curtsy{command}`\n")).unwrap_or_default().1;
        let options = help.split_once("\nOptions:").unwrap().1.split("\nExample").next().unwrap();
        assert_eq!(flags(section.split("\n#").next().unwrap()), flags(options), "curtsy{command}");
        commands.insert(command);
    }
    let sections = COMMANDS.lines().filter_map(|line| line.strip_prefix("### `curtsy")?.strip_suffix('`'));
    assert_eq!(sections.map(str::to_owned).collect::<BTreeSet<_>>(), commands);
}

#[test]
fn the_table_of_routes_is_the_router() {
    let route = |call: &str| {
        let (path, rest) = call.trim_start().strip_prefix('"').unwrap().split_once("\",").unwrap();
        format!("{} {path}", rest.split('(').next().unwrap().trim().to_uppercase())
    };
    let routed = include_str!("../crates/curtsy/src/admin/routes.rs").split(".route(").skip(1).map(route);
    let rows = API.split_once("## Routes").unwrap().1.split("\n#").next().unwrap().lines();
    let documented = rows.filter_map(|row| Some(row.strip_prefix("| `")?.split('`').next()?.to_owned()));
    assert_eq!(documented.collect::<BTreeSet<_>>(), routed.collect());
}

#[test]
fn every_field_of_an_answer_is_documented() {
    let source = include_str!("../crates/proxy/src/report/shapes.rs").replace("#[serde(flatten)]\n    pub ", "");
    let fields = source.lines().filter_map(|line| Some(line.strip_prefix("    pub ")?.split_once(':')?.0));
    let (documented, missing): (Vec<_>, Vec<_>) = fields.partition(|field| API.contains(&format!("`{field}`")));
    assert!(missing.is_empty() && !documented.is_empty(), "not in docs/api.md: {missing:?}");
}

/// The first word of each entry under a heading of `--help`.
fn listed<'a>(help: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    let entries = help.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.is_empty());
    entries.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next())
}

/// Without those that every command has.
fn flags(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    let is_flag = |word: &&str| word.starts_with("--") && word.ends_with(|c: char| c.is_ascii_lowercase());
    words.filter(is_flag).filter(|flag| !["--config", "--help"].contains(flag)).collect()
}
