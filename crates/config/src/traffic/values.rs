//! Reduces each setting that affects traffic to one text, which is the same however the setting was written.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Budget, ExitSettings, FleetSettings, ProbeUrl, Settings, SoftBlockRule};
use aws_lc_rs::digest::{SHA256, digest};
use pace::{Allowance, Rate, RateMode};
use rustls::pki_types::CertificateDer;

use crate::table::{Table, or_empty, verbatim};
use crate::{ConfigError, exits, origins, policy};

/// A key, or one part of a key that lists several things.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub key: String,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Whole,
    /// One host of `resolve`, or one certificate of `tls.extra_roots`.
    Item(String),
    /// The pattern of an `[[origins]]` entry.
    Origin(String),
}

pub type Values = BTreeMap<Name, String>;

/// Not a key: the set of proxies and local addresses, without the exits' names and budgets.
pub const ROUTES: &str = "routes";

impl Name {
    pub fn whole(key: &str) -> Self {
        Self { key: key.to_owned(), part: Part::Whole }
    }

    pub fn id(&self) -> String {
        match &self.part {
            Part::Whole => self.key.clone(),
            Part::Item(part) | Part::Origin(part) => format!("{} {part}", self.key),
        }
    }
}

/// The keys outside `[defaults]` and `[[origins]]`.
pub fn general(settings: &Settings, fleet: Option<&FleetSettings>, ca_chain: &[CertificateDer<'_>]) -> Values {
    let whole = [
        ("exits", set(settings.exits.iter().map(exit))),
        (ROUTES, set(settings.exits.iter().map(route))),
        ("budget.requests", allowance(settings.budget.requests)),
        ("budget.bytes", allowance(settings.budget.bytes)),
        ("access.private_targets", settings.access.private_targets.to_string()),
        ("tls.ca_cert", ca_chain.first().map(certificate).unwrap_or_default()),
        ("nameservers", settings.nameservers.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
        ("fleet.redis", fleet.map(|fleet| fleet.redis.location()).unwrap_or_default()),
        ("fleet.prefix", fleet.map(|fleet| fleet.prefix.clone()).unwrap_or_default()),
    ];
    let mut values: Values = whole.into_iter().map(|(key, value)| (Name::whole(key), value)).collect();
    let item = |key: &str, part: String| Name { key: key.to_owned(), part: Part::Item(part) };
    let mut addresses = BTreeMap::<String, Vec<String>>::new();
    for (host, address) in &settings.resolve {
        addresses.entry(host.to_string()).or_default().push(address.to_string());
    }
    for (host, addresses) in addresses {
        values.insert(item("resolve", host), set(addresses));
    }
    for root in &settings.extra_roots {
        values.insert(item("tls.extra_roots", certificate(root)), "trusted".to_owned());
    }
    values
}

/// The keys of [`general`], except the exits, as the user wrote them and without reading the files that they name.
pub fn as_written(top: &Table) -> Values {
    let keys = [
        "resolve",
        "nameservers",
        "budget.requests",
        "budget.bytes",
        "access.private_targets",
        "tls.extra_roots",
        "tls.ca_cert",
        "fleet.redis",
        "fleet.prefix",
    ];
    keys.into_iter().filter_map(|key| Some((Name::whole(key), set(top.list(key, verbatim).ok()??)))).collect()
}

/// Every key of `[defaults]`, and for each pattern the keys that its `[[origins]]` entry sets.
pub fn policies(top: &Table) -> Result<Values, ConfigError> {
    let defaults = top.section("defaults.");
    let mut values = Values::new();
    for (key, value) in policy_values(&defaults, &Table::default())? {
        values.insert(Name::whole(&format!("defaults.{key}")), value);
    }
    for entry in top.entries("origins") {
        let mut own = policy_values(&entry, &defaults)?;
        own.push(("group", entry.get("group", origins::group)?.unwrap_or_default()));
        own.push(("exits", set(entry.words("exits", exits::name)?.unwrap_or_default())));
        own.retain(|(key, _)| entry.has(key));
        for pattern in entry.words("match", origins::pattern)?.unwrap_or_default() {
            for (key, value) in &own {
                values.insert(Name { key: (*key).to_owned(), part: Part::Origin(pattern.to_string()) }, value.clone());
            }
        }
    }
    Ok(values)
}

fn policy_values(own: &Table, inherited: &Table) -> Result<Vec<(&'static str, String)>, ConfigError> {
    let site = policy::read(own, inherited, &mut Vec::new())?;
    let (pace, table) = (&site.pace, own.over(inherited));
    let mode = match pace.rate {
        RateMode::Auto => "auto".to_owned(),
        RateMode::Unlimited => "unlimited".to_owned(),
        RateMode::Fixed(fixed) => rate(fixed),
    };
    let probe_url = match &site.probe_url {
        None => String::new(),
        Some(ProbeUrl::Path(path)) => path.to_string(),
        Some(ProbeUrl::Full(url)) => url.to_string(),
    };
    let hours = pace.probe_hours.as_ref().map(|hours| {
        format!("{} {} {:?} {:?}", hours.from, hours.to, hours.zone.iana_name(), hours.zone.to_fixed_offset().ok())
    });
    let mut paths = Vec::new();
    for ((entry, rule), limit) in own.entries("paths").zip(&site.paths).zip(&pace.path_rates) {
        let soft_block = soft_block_values(&entry.over(&table), rule.soft_block.as_ref().unwrap_or(&site.soft_block))?;
        paths.push((rule.pattern.to_string(), limit.map(rate), soft_block));
    }
    let mut values = vec![
        ("rate", mode),
        ("start_rate", rate(pace.start_rate)),
        ("min_rate", rate(pace.min_rate)),
        ("max_rate", rate(pace.max_rate)),
        ("max_total_rate", pace.max_total_rate.map(rate).unwrap_or_default()),
        ("margin", rounded(pace.margin)),
        ("window", format!("{:?}", pace.window)),
        ("burst", pace.burst.to_string()),
        ("concurrency", pace.concurrency.to_string()),
        ("scope", format!("{:?}", pace.scope)),
        ("max_wait", format!("{:?}", site.max_wait)),
        ("max_hold", format!("{:?}", pace.max_hold)),
        ("interim_responses", site.interim_responses.to_string()),
        ("retries", site.retries.to_string()),
        ("retry_methods", set(&site.retry_methods)),
        ("robots", site.robots.to_string()),
        ("obey_disallow", site.obey_disallow.to_string()),
        ("intercept", site.intercept.to_string()),
        ("verify_tls", site.verify_tls.to_string()),
        ("observe", pace.observe.to_string()),
        ("timeout.connect", format!("{:?}", site.timeouts.connect)),
        ("timeout.header", site.timeouts.header.map(|span| format!("{span:?}")).unwrap_or_default()),
        ("timeout.idle", format!("{:?}", site.timeouts.idle)),
        ("probe.every", format!("{:?}", pace.probe_every)),
        ("probe.max_requests", site.probe_max_requests.to_string()),
        ("probe.url", probe_url),
        ("probe.hours", hours.unwrap_or_default()),
        ("budget.requests", allowance(site.budget.requests)),
        ("budget.bytes", allowance(site.budget.bytes)),
        ("paths", format!("{paths:?}")),
    ];
    values.extend(soft_block_values(&table, &site.soft_block)?);
    Ok(values)
}

fn soft_block_values(table: &Table, rule: &SoftBlockRule) -> Result<[(&'static str, String); 8], ConfigError> {
    let rules = policy::soft_block_rules(table)?;
    let text = |key| Ok::<_, ConfigError>(table.get(key, or_empty(verbatim))?.flatten());
    Ok([
        ("soft_block.pass", rule.pass.to_string()),
        ("soft_block.controls", rule.controls.to_string()),
        ("soft_block.sentinel", text("soft_block.sentinel")?.unwrap_or_default()),
        ("soft_block.selector", text("soft_block.selector")?.unwrap_or_default()),
        ("soft_block.markers", set(&rules.markers)),
        ("soft_block.min_bytes", rules.min_bytes.unwrap_or(0).to_string()),
        ("soft_block.redirects", set(rules.redirects.iter().map(|pattern| pattern.trim()))),
        ("soft_block.statuses", set(&rules.statuses)),
    ])
}

/// Without `cost_per_gb`, which only reports use.
fn exit(exit: &ExitSettings) -> String {
    let Budget { requests, bytes } = exit.budget;
    let identity = exit.identity.as_ref().unwrap_or(&exit.name);
    format!("{:?}", (&exit.name, identity, route(exit), allowance(requests), allowance(bytes)))
}

fn route(exit: &ExitSettings) -> String {
    let via = exit.via.as_ref().map(|via| {
        let login = via.credentials.as_ref().map(|login| (&login.user, &login.password));
        (via.protocol, via.host.to_string(), via.port, login)
    });
    format!("{via:?} {:?}", exit.bind)
}

fn allowance(allowance: Option<Allowance>) -> String {
    allowance.map(|allowance| format!("{}/{:?}", allowance.amount, allowance.period)).unwrap_or_default()
}

fn certificate(der: &CertificateDer<'_>) -> String {
    hex(digest(&SHA256, der).as_ref())
}

fn rate(rate: Rate) -> String {
    rounded(rate.get())
}

/// `6/min` and `1/10s` may differ in the last bit.
fn rounded(number: f64) -> String {
    format!("{number:.9e}")
}

/// For a list whose order and repeats have no meaning.
fn set(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("{:?}", items.into_iter().map(|item| item.to_string()).collect::<BTreeSet<_>>())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::Scope;

    /// These do not change what happens to a request that the proxy has let in. `exits_file` is part of `exits`.
    const NOT_COMPARED: &str = "listen state_dir exits_file drain admin.listen admin.token log.level log.format \
        log.access tls.ca_key access.users access.clients fleet.client_cert metrics.max_origins origins";

    #[test]
    fn every_key_is_either_compared_or_listed_as_not_compared() {
        let mut values = general(&Settings::default(), None, &[]);
        values.extend(policies(&Table::default()).unwrap());
        let mut known: Vec<_> = values.keys().map(|name| name.key.as_str()).collect();
        known.extend(NOT_COMPARED.split_whitespace().chain(["resolve", "tls.extra_roots"]));
        let forgotten: Vec<_> = Scope::Top.keys().filter(|key| !known.contains(&key.as_str())).collect();
        assert_eq!(forgotten, [""; 0]);
    }
}
