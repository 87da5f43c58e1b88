//! Settings arranged for lookup. A reload builds a new one and swaps it in whole.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::HashMap;
use pace::Moment;

use crate::budget::Accounts;
use crate::exit::{Exit, Roster};
use crate::guard::Guard;
use crate::host::{Endpoint, Host};
use crate::settings::{Access, Settings, SitePolicy};
use crate::target::Target;
use crate::tls::Trust;

pub struct Setup {
    pub access: Access,
    pub guard: Guard,
    pub trust: Trust,
    pub resolve: HashMap<Host, Vec<IpAddr>>,
    /// The whole proxy's budgets.
    pub accounts: Accounts,
    pub access_log: bool,
    pub all_exits: Arc<Roster>,
    /// Each set of exits that some rule uses, once.
    pub rosters: Vec<Arc<Roster>>,
    pub defaults: Arc<Rule>,
    pub rules: Vec<Arc<Rule>>,
    exact: HashMap<Host, Vec<ForPort>>,
    /// By the name that follows `*.`.
    wildcards: HashMap<Box<str>, Vec<ForPort>>,
    groups: HashMap<Arc<str>, Arc<Rule>>,
}

/// Everything that applies to one origin.
pub struct Rule {
    /// Counts reloads, so that a request that began before one cannot bring the old rule back.
    pub generation: u64,
    pub policy: Arc<SitePolicy>,
    pub pace: pace::Rules,
    pub exits: Arc<Roster>,
    group: Option<Arc<str>>,
}

type ForPort = (Option<u16>, Arc<Rule>);

impl Setup {
    pub fn new(
        settings: Settings,
        exits: Vec<Arc<Exit>>,
        accounts: Accounts,
        own: Vec<SocketAddr>,
        generation: u64,
        now: Moment,
    ) -> Self {
        let all_exits = Arc::new(Roster::new(exits, now));
        let mut rosters = HashMap::from_iter([(Vec::new(), all_exits.clone())]);
        let mut rule = |policy: Arc<SitePolicy>, names: Vec<String>, group: Option<String>| {
            let exits = rosters.entry(names).or_insert_with_key(|names: &Vec<String>| {
                Arc::new(Roster::new(names.iter().filter_map(|name| all_exits.named(name)).cloned().collect(), now))
            });
            let pace = pace::Rules { policy: policy.pace.clone(), pool: exits.pool.clone() };
            Arc::new(Rule { generation, policy, pace, exits: exits.clone(), group: group.map(Into::into) })
        };
        let mut setup = Self {
            guard: Guard { private_targets: settings.access.private_targets, own },
            access: settings.access,
            trust: Trust::new(settings.extra_roots),
            resolve: HashMap::default(),
            accounts,
            access_log: settings.access_log,
            defaults: rule(settings.defaults, Vec::new(), None),
            all_exits: all_exits.clone(),
            rosters: Vec::new(),
            rules: Vec::new(),
            exact: HashMap::default(),
            wildcards: HashMap::default(),
            groups: HashMap::default(),
        };
        for (host, address) in settings.resolve {
            setup.resolve.entry(host).or_default().push(address);
        }
        for entry in settings.origins {
            let rule = rule(entry.policy, entry.exits, entry.group);
            for pattern in entry.patterns {
                let for_host = match pattern.endpoint.host {
                    Host::Name(parent) if pattern.subdomains => setup.wildcards.entry(parent).or_default(),
                    host => setup.exact.entry(host).or_default(),
                };
                for_host.push((pattern.endpoint.port.map(as_origin_port), rule.clone()));
            }
            setup.groups.extend(rule.group.clone().map(|group| (group, rule.clone())));
            setup.rules.push(rule);
        }
        setup.rosters = rosters.into_values().collect();
        setup
    }

    /// The name that a target's buckets go by (its origin or its group), and their rule.
    pub fn place_of<'a>(&'a self, target: &'a Target) -> (&'a str, &'a Arc<Rule>) {
        let rule = self.groups.get(target.origin()).unwrap_or_else(|| self.matching(&target.host, target.port));
        (rule.group.as_deref().unwrap_or(target.origin()), rule)
    }

    /// The same for a group, an origin or a URL as someone would type it.
    pub fn place_named(&self, text: &str) -> Option<(Arc<str>, &Arc<Rule>)> {
        let text = text.trim().to_lowercase();
        let after_scheme = text.split_once("://").map_or(&*text, |(_, rest)| rest);
        let authority = after_scheme.split(['/', '?', '#']).next()?.rsplit('@').next()?;
        let endpoint = authority.parse::<Endpoint>().ok();
        let origin = endpoint.as_ref().map(Endpoint::origin);
        if let Some((group, rule)) =
            self.groups.get_key_value(&*text).or_else(|| self.groups.get_key_value(origin.as_deref()?))
        {
            return Some((group.clone(), rule));
        }
        let rule = endpoint.map(|endpoint| self.matching(&endpoint.host, endpoint.port.unwrap_or(443)))?;
        Some((rule.group.clone().unwrap_or(origin?.into()), rule))
    }

    /// The rule of a site that goes by this name.
    pub fn rule_of(&self, name: &str) -> &Arc<Rule> {
        self.place_named(name).map_or(&self.defaults, |(_, rule)| rule)
    }

    /// A whole name beats a wildcard, a longer wildcard a shorter one, and a port no port.
    fn matching(&self, host: &Host, port: u16) -> &Arc<Rule> {
        let name = if let Host::Name(name) = host { &**name } else { "" };
        let parents = std::iter::successors(Some(name), |name| Some(name.split_once('.')?.1)).skip(1);
        let mut candidates =
            self.exact.get(host).into_iter().chain(parents.filter_map(|name| self.wildcards.get(name)));
        let on_port = |rules: &'_ Vec<ForPort>, port| rules.iter().position(|(own, _)| *own == port);
        let found = candidates
            .find_map(|rules| rules.get(on_port(rules, Some(as_origin_port(port))).or(on_port(rules, None))?));
        found.map_or(&self.defaults, |(_, rule)| rule)
    }
}

impl Rule {
    pub fn paced_by(&self, policy: pace::Policy) -> Self {
        let pace = pace::Rules { policy: Arc::new(policy), pool: self.pace.pool.clone() };
        Self { pace, policy: self.policy.clone(), exits: self.exits.clone(), group: self.group.clone(), ..*self }
    }
}

/// Ports 80 and 443 are one origin, so they have one rule.
fn as_origin_port(port: u16) -> u16 {
    if port == 80 { 443 } else { port }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::OriginRule;

    /// Each pattern gets a group named after its position.
    fn setup(patterns: &[&str]) -> Setup {
        let entry = |(n, pattern): (usize, &&str)| OriginRule {
            patterns: vec![pattern.parse().unwrap()],
            group: Some(format!("g{n}")),
            exits: Vec::new(),
            policy: Arc::default(),
        };
        let settings = Settings { origins: patterns.iter().enumerate().map(entry).collect(), ..Settings::default() };
        Setup::new(settings, Vec::new(), Accounts::default(), Vec::new(), 0, Moment::EPOCH)
    }

    #[test]
    fn the_most_specific_match_wins_whatever_the_order() {
        let setup = setup(&["*.shop.test", "*.api.shop.test", "www.shop.test", "www.shop.test:8443", "*.shop.test:81"]);
        for (url, place) in [
            ("https://a.shop.test/", "g0"),
            ("http://v1.api.shop.test:81/", "g1"),
            ("http://www.shop.test:81/", "g2"),
            ("https://WWW.shop.test.:8443/x?y", "g3"),
            ("http://a.b.shop.test:81/", "g4"),
            ("https://shop.test/", "shop.test"),
            ("https://user@badshop.test:444/", "badshop.test:444"),
        ] {
            let target = Target::of(&url.parse().unwrap()).unwrap();
            assert_eq!(setup.place_of(&target).0, place, "{url}");
            assert_eq!(&*setup.place_named(url).unwrap().0, place, "{url}");
        }
        assert_eq!(&*setup.place_named(" G3 ").unwrap().0, "g3");
        assert!(setup.place_named("<b>").is_none());
    }
}
