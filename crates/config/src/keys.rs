//! Every key, and the table it belongs in.

/// A table with keys of its own. `[defaults]` is part of `Top`, so that variables and flags reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Top,
    Exit,
    Origin,
    Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    One,
    List,
    Tables(Scope),
}

use Shape::{List, One, Tables};

type Keys = &'static [(&'static str, Shape)];

impl Scope {
    pub fn shape(self, key: &str) -> Option<Shape> {
        self.groups().iter().find_map(|(prefix, keys)| {
            let key = key.strip_prefix(prefix)?;
            keys.iter().find(|(name, _)| *name == key).map(|(_, shape)| *shape)
        })
    }

    pub fn keys(self) -> impl Iterator<Item = String> {
        self.groups().iter().flat_map(|(prefix, keys)| keys.iter().map(move |(name, _)| format!("{prefix}{name}")))
    }

    fn groups(self) -> &'static [(&'static str, Keys)] {
        match self {
            Self::Top => {
                &[("", TOP), ("", BUDGET), ("defaults.", POLICY), ("defaults.", SOFT_BLOCK), ("defaults.", BUDGET)]
            }
            Self::Exit => &[("", EXIT), ("", BUDGET)],
            Self::Origin => &[("", ORIGIN), ("", POLICY), ("", SOFT_BLOCK), ("", BUDGET)],
            Self::Path => &[("", PATH), ("", SOFT_BLOCK)],
        }
    }
}

const TOP: Keys = &[
    ("listen", One),
    ("state_dir", One),
    ("exits_file", One),
    ("resolve", List),
    ("nameservers", List),
    ("drain", One),
    ("admin.listen", One),
    ("admin.token", One),
    ("log.level", One),
    ("log.format", One),
    ("log.access", One),
    ("tls.extra_roots", List),
    ("tls.ca_cert", One),
    ("tls.ca_key", One),
    ("access.users", List),
    ("access.clients", List),
    ("access.private_targets", One),
    ("fleet.redis", One),
    ("fleet.prefix", One),
    ("fleet.client_cert", List),
    ("metrics.max_origins", One),
    ("exits", Tables(Scope::Exit)),
    ("origins", Tables(Scope::Origin)),
];

const EXIT: Keys =
    &[("name", One), ("url", One), ("count", One), ("bind", One), ("identity", One), ("cost_per_gb", One)];

const ORIGIN: Keys = &[("match", List), ("group", One), ("exits", List), ("paths", Tables(Scope::Path))];

const PATH: Keys = &[("match", One), ("rate", One)];

const BUDGET: Keys = &[("budget.requests", One), ("budget.bytes", One)];

const POLICY: Keys = &[
    ("rate", One),
    ("start_rate", One),
    ("min_rate", One),
    ("max_rate", One),
    ("max_total_rate", One),
    ("margin", One),
    ("window", One),
    ("burst", One),
    ("concurrency", One),
    ("scope", One),
    ("max_wait", One),
    ("max_hold", One),
    ("interim_responses", One),
    ("retries", One),
    ("retry_methods", List),
    ("robots", One),
    ("obey_disallow", One),
    ("intercept", One),
    ("verify_tls", One),
    ("observe", One),
    ("timeout.connect", One),
    ("timeout.header", One),
    ("timeout.idle", One),
    ("probe.every", One),
    ("probe.max_requests", One),
    ("probe.url", One),
    ("probe.hours", One),
];

const SOFT_BLOCK: Keys = &[
    ("soft_block.pass", One),
    ("soft_block.controls", One),
    ("soft_block.sentinel", One),
    ("soft_block.selector", One),
    ("soft_block.markers", List),
    ("soft_block.min_bytes", One),
    ("soft_block.redirects", List),
    ("soft_block.statuses", List),
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const SCOPES: [Scope; 4] = [Scope::Top, Scope::Exit, Scope::Origin, Scope::Path];

    fn every_key() -> BTreeSet<String> {
        SCOPES.into_iter().flat_map(Scope::keys).map(|key| key.trim_start_matches("defaults.").to_owned()).collect()
    }

    #[test]
    fn the_reference_has_a_row_for_every_key_and_no_other() {
        let mut in_key_table = false;
        let mut rows = BTreeSet::new();
        for line in include_str!("../../../docs/configuration.md").lines() {
            in_key_table = line.starts_with("| Key |") || in_key_table && line.starts_with('|');
            if in_key_table && let Some(row) = line.strip_prefix("| `") {
                rows.extend(row.split('`').next().map(str::to_owned));
            }
        }
        assert_eq!(rows, every_key());
    }

    #[test]
    fn the_annotated_example_shows_every_key_and_no_other() {
        let lines = include_str!("../../../config/curtsy.toml").lines().map(|line| line.trim_start_matches('#'));
        let shown = lines.filter_map(|line| match line.strip_prefix("[[") {
            Some(header) => header.trim_end_matches(']').rsplit('.').next(),
            None => line.split_once(" = ").map(|(key, _)| key).filter(|key| !key.contains(' ')),
        });
        assert_eq!(shown.map(str::to_owned).collect::<BTreeSet<_>>(), every_key());
    }
}
