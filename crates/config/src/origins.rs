//! Reads the `[[origins]]` entries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::{ExitSettings, OriginRule, Pattern, ProbeUrl};
use http::Uri;

use crate::table::Table;
use crate::{ConfigError, exits, policy, suggest};

pub fn read(
    top: &Table,
    defaults: &Table,
    exits: &[ExitSettings],
    warnings: &mut Vec<String>,
) -> Result<Vec<OriginRule>, ConfigError> {
    let exit_names: HashSet<&str> = exits.iter().map(|exit| exit.name.as_str()).collect();
    let mut rules: Vec<(OriginRule, Table)> = Vec::new();
    let mut matched = HashMap::new();
    let mut groups = HashMap::new();
    for entry in top.entries("origins") {
        let patterns = patterns(&entry, &mut matched)?;
        let group = entry.get("group", group)?;
        let position = match &group {
            Some(group) => *groups.entry(group.clone()).or_insert(rules.len()),
            None => rules.len(),
        };
        if let Some((rule, first)) = rules.get_mut(position) {
            refuse_differences(&entry, first)?;
            rule.patterns.extend(patterns);
            continue;
        }
        let exits = chosen_exits(&entry, &exit_names)?;
        let policy = Arc::new(policy::read(&entry, defaults, warnings)?);
        rules.push((OriginRule { patterns, group, exits, policy }, entry));
    }
    let checked = |(rule, entry): (OriginRule, Table)| match &rule.policy.probe_url {
        Some(ProbeUrl::Full(url)) if !covers(&rule.patterns, url) => {
            Err(entry.error("probe.url", "is on a host or port that this entry's `match` does not cover"))
        }
        _ => Ok(rule),
    };
    rules.into_iter().map(checked).collect()
}

/// `matched` has the place of every pattern so far.
fn patterns(entry: &Table, matched: &mut HashMap<Pattern, String>) -> Result<Vec<Pattern>, ConfigError> {
    let patterns = entry.words("match", pattern)?.filter(|patterns| !patterns.is_empty());
    let patterns = patterns.ok_or_else(|| entry.error("match", "is missing; name a host, as in \"example.com\""))?;
    for pattern in &patterns {
        if let Some(first) = matched.insert(pattern.clone(), entry.place("match").to_owned()) {
            return Err(entry.error("match", format!("{pattern} is already matched at {first}; keep one of the two")));
        }
    }
    Ok(patterns)
}

pub fn pattern(text: &str) -> Result<Pattern, String> {
    let text = text.split_once("://").map_or(text, |(_scheme, rest)| rest);
    match text.split_once('/').unwrap_or((text, "")) {
        ("*", _) => Err("what applies to every host goes under [defaults]".into()),
        (host, _) if host.starts_with('.') => Err("for the hosts below a name, write \"*.example.com\"".into()),
        (host, "" | "*") => host.parse::<Pattern>().map_err(|error| error.to_string()),
        _ => {
            Err("takes a host without a path; for a path, add paths = [{ match = \"/search*\", rate = \"…\" }]".into())
        }
    }
}

pub fn group(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let is_name = is_plain && name.len() <= 100 && name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if !is_name {
        return Err("expected a name of up to 100 ASCII letters, digits, dots, - and _");
    }
    Ok(name)
}

/// A group has one set of buckets, and so one policy.
fn refuse_differences(entry: &Table, first: &Table) -> Result<(), ConfigError> {
    let mut keys = entry.keys().chain(first.keys()).filter(|key| !["match", "group"].contains(key));
    let Some(key) = keys.find(|key| !entry.agrees(first, key)) else { return Ok(()) };
    let other = first.place("group");
    let cause = format!("differs from the entry with the same group at {other}; list all its hosts in one `match`");
    Err(entry.error(key, cause))
}

fn chosen_exits(entry: &Table, known: &HashSet<&str>) -> Result<Vec<String>, ConfigError> {
    let existing = |text: &str| {
        let name = exits::name(text)?;
        if known.contains(name.as_str()) {
            return Ok(name);
        }
        let mut names: Vec<_> = known.iter().map(|name| (*name).to_owned()).collect();
        names.sort();
        let first_few = names.iter().take(5).cloned().collect::<Vec<_>>().join(", ");
        Err(match suggest::nearest(&name, names) {
            Some(near) => format!("no exit has that name; did you mean \"{near}\"?"),
            None => format!("no exit has that name; there are {first_few}{}", if known.len() > 5 { ", …" } else { "" }),
        })
    };
    match entry.words("exits", existing)? {
        Some(names) if names.is_empty() => Err(entry.error("exits", "is empty; leave the key out to use every exit")),
        names => {
            let mut seen = HashSet::new();
            Ok(names.into_iter().flatten().filter(|name| seen.insert(name.clone())).collect())
        }
    }
}

fn covers(patterns: &[Pattern], url: &Uri) -> bool {
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let host = url.host().and_then(|host| host.parse().ok());
    host.is_some_and(|host| patterns.iter().any(|pattern| pattern.matches(&host, port)))
}
