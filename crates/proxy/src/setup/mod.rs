//! Settings arranged for lookup. A reload builds a new one and swaps it in whole.

mod groups;
mod matcher;
mod servers;

use std::net::SocketAddr;
use std::sync::Arc;

use configuration::{Access, Endpoint, Host, Settings, SitePolicy};
use foldhash::HashMap;
use pace::Moment;
use schema::records::GroupRule;

pub use groups::Groups;
use matcher::Matcher;
pub use servers::ServerName;
use servers::ServerRules;

use crate::base::guard::Guard;
use crate::base::target::Target;
use crate::base::tls::Trust;
use crate::budget::Accounts;
use crate::egress::{Exit, ExitTable, Network, Resolver};

pub struct Setup {
    pub access: Access,
    pub network: Network,
    /// The whole proxy's budgets.
    pub accounts: Accounts,
    pub access_log: bool,
    pub all_exits: Arc<ExitTable>,
    /// Each set of exits that some rule uses, once.
    pub exit_tables: Vec<Arc<ExitTable>>,
    pub defaults: Arc<Rule>,
    pub rules: Vec<Arc<Rule>>,
    pub groups: Arc<Groups>,
    by_pattern: Matcher<Arc<Rule>>,
    by_group: HashMap<Arc<str>, Arc<Rule>>,
    servers: ServerRules<Arc<Rule>>,
}

/// Everything that applies to one origin.
pub struct Rule {
    /// Counts reloads, so that a request that began before one cannot bring the old rule back.
    pub generation: u64,
    pub policy: Arc<SitePolicy>,
    pub pace: pace::Rules,
    pub exits: Arc<ExitTable>,
    pub group: Option<Arc<str>>,
    /// Set if its hosts may be paced as one server, with others of the same class.
    pub server_class: Option<Arc<str>>,
}

impl Setup {
    pub fn new(
        settings: Settings,
        exits: Vec<Arc<Exit>>,
        accounts: Accounts,
        own: Arc<arc_swap::ArcSwap<Vec<SocketAddr>>>,
        generation: u64,
        now: Moment,
    ) -> Self {
        let all_exits = Arc::new(ExitTable::new(exits, now));
        let mut tables = HashMap::from_iter([(Vec::new(), all_exits.clone())]);
        let mut servers = ServerRules::default();
        let mut rule = |policy: Arc<SitePolicy>, names: Vec<String>, group: Option<&str>, pattern: Option<String>| {
            let exits = tables.entry(names).or_insert_with_key(|names: &Vec<String>| {
                Arc::new(ExitTable::new(names.iter().filter_map(|name| all_exits.named(name)).cloned().collect(), now))
            });
            let pace = pace::Rules { policy: policy.pace.clone(), pool: exits.pool.clone() };
            let server_rule = |of_server: Arc<pace::Policy>| {
                let pace = pace::Rules { policy: of_server.clone(), pool: exits.pool.clone() };
                let policy = Arc::new(SitePolicy { pace: of_server, ..SitePolicy::default() });
                Arc::new(Rule { generation, policy, pace, exits: exits.clone(), group: None, server_class: None })
            };
            let may_share = group.is_none() && policy.probe_url.is_none();
            let server_class = if may_share { servers.class_of(&pace, pattern, server_rule) } else { None };
            Arc::new(Rule {
                generation,
                policy,
                pace,
                exits: exits.clone(),
                group: group.map(Into::into),
                server_class,
            })
        };
        let defaults = rule(settings.defaults, Vec::new(), None, None);
        let (mut rules, mut group_rules, mut by_pattern, mut by_group) =
            (Vec::new(), Vec::new(), Matcher::default(), HashMap::default());
        for entry in settings.origins {
            let first_pattern = entry.patterns.first().map(ToString::to_string);
            let rule = rule(entry.policy, entry.exits, entry.group.as_deref(), first_pattern);
            for pattern in entry.patterns {
                group_rules.push(GroupRule { pattern: pattern.to_string(), group: entry.group.clone() });
                by_pattern.insert(pattern, rule.clone());
            }
            if let Some(group) = &rule.group {
                by_group.insert(group.clone(), rule.clone());
            }
            rules.push(rule);
        }
        let mut network = Network {
            guard: Guard { private_targets: settings.access.private_targets, own },
            trust: Trust::new(settings.extra_roots, generation),
            resolve: HashMap::default(),
            resolver: Resolver::new(settings.nameservers),
        };
        for (host, address) in settings.resolve {
            network.resolve.entry(host).or_default().push(address);
        }
        Self {
            access: settings.access,
            network,
            accounts,
            access_log: settings.access_log,
            all_exits,
            exit_tables: tables.into_values().collect(),
            defaults,
            rules,
            groups: Arc::new(Groups::new(group_rules)),
            by_pattern,
            by_group,
            servers,
        }
    }

    /// The name that a target's buckets go by (its origin or its group), and their rule.
    pub fn lookup<'a>(&'a self, target: &'a Target) -> (&'a str, &'a Arc<Rule>) {
        let rule = self.by_group.get(target.origin()).unwrap_or_else(|| self.matching(&target.host, target.port));
        (rule.group.as_deref().unwrap_or(target.origin()), rule)
    }

    /// The same for a group, a server, an origin or a URL as someone would type it.
    pub fn lookup_name(&self, text: &str) -> Option<(Arc<str>, &Arc<Rule>)> {
        let text = text.trim().to_lowercase();
        if let Some((group, rule)) = self.by_group.get_key_value(&*text) {
            return Some((group.clone(), rule));
        }
        if let Some(server) = ServerName::parse(&text) {
            return Some((text.as_str().into(), self.servers.get(server.class)?));
        }
        let after_scheme = text.split_once("://").map_or(&*text, |(_, rest)| rest);
        let endpoint: Endpoint = after_scheme.split(['/', '?', '#']).next()?.rsplit('@').next()?.parse().ok()?;
        let origin = endpoint.origin();
        let rule =
            self.by_group.get(&*origin).unwrap_or_else(|| self.matching(&endpoint.host, endpoint.port.unwrap_or(443)));
        Some((rule.group.clone().unwrap_or_else(|| origin.into()), rule))
    }

    /// The rule for a stored name. `None` if nothing goes by that name now.
    pub fn rule_named(&self, name: &str) -> Option<&Arc<Rule>> {
        let (current, rule) = self.lookup_name(name)?;
        (*current == *name).then_some(rule)
    }

    /// The rule that the traffic of this name is under now, whatever it goes by.
    pub fn rule_of(&self, name: &str) -> &Arc<Rule> {
        self.lookup_name(name).map_or(&self.defaults, |(_, rule)| rule)
    }

    fn matching(&self, host: &Host, port: u16) -> &Arc<Rule> {
        self.by_pattern.find(host, port).unwrap_or(&self.defaults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use configuration::OriginRule;

    /// Each pattern gets a group named after its position.
    fn setup(patterns: &[&str]) -> Setup {
        let entry = |(n, pattern): (usize, &&str)| OriginRule {
            patterns: vec![pattern.parse().unwrap()],
            group: Some(format!("g{n}")),
            exits: Vec::new(),
            policy: Arc::default(),
        };
        let settings = Settings { origins: patterns.iter().enumerate().map(entry).collect(), ..Settings::default() };
        Setup::new(settings, Vec::new(), Accounts::default(), Arc::default(), 0, Moment::EPOCH)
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
            assert_eq!(setup.lookup(&target).0, place, "{url}");
            assert_eq!(&*setup.lookup_name(url).unwrap().0, place, "{url}");
        }
        assert_eq!(&*setup.lookup_name(" G3 ").unwrap().0, "g3");
        assert!(setup.lookup_name("<b>").is_none());
    }
}
