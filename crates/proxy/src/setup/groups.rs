//! Which hosts go by a group's name, in a form that can be stored and compared with a later configuration's.

use std::collections::BTreeSet;
use std::sync::Arc;

use configuration::{Endpoint, Host, Pattern};
use schema::records::GroupRule;

use super::matcher::Matcher;

#[derive(Default)]
pub struct Groups {
    pub rules: Vec<GroupRule>,
    patterns: Vec<Pattern>,
    matcher: Matcher<Option<Arc<str>>>,
    names: BTreeSet<Arc<str>>,
}

impl Groups {
    /// Without any group, the rules make no difference and are left out.
    pub fn new(rules: Vec<GroupRule>) -> Self {
        let mut groups = Self::default();
        if rules.iter().all(|rule| rule.group.is_none()) {
            return groups;
        }
        for rule in &rules {
            let Ok(pattern) = rule.pattern.parse::<Pattern>() else { continue };
            let name = rule.group.as_deref().map(Arc::<str>::from);
            groups.names.extend(name.clone());
            groups.patterns.push(pattern.clone());
            groups.matcher.insert(pattern, name);
        }
        Self { rules, ..groups }
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// The group whose patterns take in this origin.
    pub fn group_of(&self, origin: &str) -> Option<&Arc<str>> {
        let endpoint: Endpoint = origin.parse().ok()?;
        self.matcher.find(&endpoint.host, endpoint.port.unwrap_or(443))?.as_ref()
    }

    /// Origins that stand for all: any origin is treated like one of these by each of `all`.
    pub fn sample_origins(all: &[&Self]) -> BTreeSet<String> {
        let patterns = || all.iter().flat_map(|groups| &groups.patterns);
        let mut ports: BTreeSet<u16> = patterns().filter_map(|pattern| pattern.endpoint.port).collect();
        let unnamed_port = (1..u16::MAX).find(|port| !ports.contains(port));
        ports.extend(unnamed_port);
        let mut samples = BTreeSet::new();
        for pattern in patterns() {
            let host = match &pattern.endpoint.host {
                Host::Name(parent) if pattern.subdomains => format!("any-other-host.{parent}"),
                host => host.to_string(),
            };
            samples.extend(ports.iter().map(|port| format!("{host}:{port}")));
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(rules: &[(&str, Option<&str>)]) -> Groups {
        let rule = |&(pattern, group): &(&str, Option<&str>)| GroupRule {
            pattern: pattern.into(),
            group: group.map(Into::into),
        };
        Groups::new(rules.iter().map(rule).collect())
    }

    #[test]
    fn the_samples_show_every_way_in_which_hosts_change_groups() {
        let old = groups(&[("*.shop.test", Some("shop")), ("cdn.shop.test", None)]);
        let new = groups(&[("*.api.shop.test:8443", Some("api")), ("cdn.shop.test", Some("static"))]);
        let name = |group: Option<&Arc<str>>| group.map_or("-".to_owned(), ToString::to_string);
        let samples = Groups::sample_origins(&[&old, &new]);
        let moves: BTreeSet<_> =
            samples.iter().map(|host| name(old.group_of(host)) + ">" + &name(new.group_of(host))).collect();
        assert_eq!(Vec::from_iter(moves), ["->static", "shop>-", "shop>api"]);
    }
}
