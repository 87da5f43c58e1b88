//! Guesses what was meant by a key or a name that does not exist.

use crate::keys::Scope;

/// Advice for an unknown key, given by its full dotted name within `scope`.
pub fn for_key(scope: Scope, key: &str) -> String {
    let table = if scope == Scope::Top && key.starts_with("defaults.") { "defaults." } else { "" };
    let bare = key.strip_prefix(table).unwrap_or(key);
    let neighbours = scope.keys().filter_map(|known| known.strip_prefix(table).map(str::to_owned));
    if let Some(advice) = placement(bare, scope).or_else(|| placement_without_table(bare, scope)) {
        return advice;
    }
    match nearest(bare, neighbours).or_else(|| synonym(bare).map(str::to_owned)) {
        Some(near) => format!("unknown key; did you mean `{near}`?"),
        None => "unknown key; docs/configuration.md lists them all".to_owned(),
    }
}

/// Where a correctly spelled key belongs.
fn placement(key: &str, found_in: Scope) -> Option<String> {
    let is_in = |scope: Scope| scope.shape(key).is_some();
    let place = if Scope::Top.shape(&format!("defaults.{key}")).is_some() {
        "under [defaults] or in an [[origins]] entry"
    } else if key == "exits" && found_in == Scope::Top {
        "in an [[origins]] entry, or in [[exits]] entries of its own"
    } else if is_in(Scope::Top) {
        "at the top of the file, above the first [table]"
    } else if is_in(Scope::Origin) {
        "in an [[origins]] entry"
    } else if is_in(Scope::Exit) && !(key == "url" && found_in == Scope::Origin) {
        "in an [[exits]] entry"
    } else {
        return None;
    };
    Some(format!("`{key}` belongs {place}"))
}

/// A key that follows a header such as `[log]` becomes part of that table.
fn placement_without_table(key: &str, found_in: Scope) -> Option<String> {
    let (_, rest) = key.split_once('.')?;
    let is_misspelt_table = nearest(key, found_in.keys()).is_some_and(|near| near.ends_with(&format!(".{rest}")));
    if is_misspelt_table { None } else { placement(rest, found_in) }
}

/// What other tools call the same thing.
fn synonym(key: &str) -> Option<&'static str> {
    match key {
        "host" | "hosts" | "domain" | "domains" | "url" => Some("match"),
        "proxy" | "proxies" => Some("exits"),
        "port" | "address" => Some("listen"),
        "delay" | "limit" | "rate_limit" | "rps" => Some("rate"),
        _ => None,
    }
}

/// The candidate that is a few typos away, or else the one that `word` is the last part of.
pub fn nearest(word: &str, candidates: impl IntoIterator<Item = String>) -> Option<String> {
    let word = word.to_lowercase();
    let max_typos = (word.len() / 3).clamp(1, 3);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        if lower.len().abs_diff(word.len()) <= max_typos {
            let distance = strsim::osa_distance(&word, &lower);
            if distance <= max_typos {
                return Some((distance, candidate));
            }
        }
        let is_ending = lower.strip_suffix(&word).is_some_and(|front| front.ends_with(['.', '_']));
        if is_ending { Some((usize::MAX, candidate)) } else { None }
    });
    scored.min_by_key(|(score, _)| *score).map(|(_, candidate)| candidate)
}
