//! Compares the settings that a command was given with those of a running proxy.
//!
//! The proxy publishes a [`Fingerprint`], which has a salted digest in place of each value. The command computes the
//! same digests for the keys that it sets, so no secret passes between the two.

mod values;

use std::collections::{BTreeMap, BTreeSet};

use crate::{FleetSettings, Pattern, Settings};
use aws_lc_rs::digest::{Context, SHA256};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::ConfigError;
use crate::layers::Layers;
use crate::table::Table;
use values::{Name, Part, ROUTES, Values};

/// The settings that decide what happens to a request. The values include secrets, so this has no `Debug`.
pub struct TrafficSettings {
    values: Values,
    /// What the file alone says, before variables and flags.
    file_values: Values,
    /// Those of `file_values` that variables or flags replace.
    overridden: Values,
    explicit: Vec<ExplicitSetting>,
    patterns: Vec<String>,
    logins: Vec<String>,
    ca_chain: Vec<Vec<u8>>,
    extra_roots: Vec<Vec<u8>>,
}

/// A setting that the user wrote, as opposed to a default.
struct ExplicitSetting {
    name: Name,
    /// A file and line, a variable or a flag.
    place: String,
    is_from_file: bool,
}

/// A running proxy's [`TrafficSettings`], in a form that is safe to store.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fingerprint {
    pub salt: u64,
    digests: BTreeMap<String, String>,
    /// Digests of the values in the proxy's file that its variables or flags replace.
    overridden: BTreeMap<String, String>,
    /// The keys that were written, each with the ids of its parts in `digests`.
    explicit: BTreeMap<String, Vec<String>>,
    patterns: BTreeSet<String>,
    logins: BTreeSet<String>,
    ca_chain: Vec<Vec<u8>>,
    extra_roots: Vec<Vec<u8>>,
}

/// What to make of a value that the proxy's file has too, but that its variables or flags override.
#[derive(Clone, Copy, PartialEq)]
pub enum Overrides {
    Accept,
    Refuse,
}

impl TrafficSettings {
    pub(crate) fn new(
        layers: &Layers,
        settings: &Settings,
        fleet: Option<&FleetSettings>,
        ca_chain: &[CertificateDer<'_>],
    ) -> Result<Self, ConfigError> {
        let mut values = values::general(settings, fleet, ca_chain);
        values.extend(values::policies(&layers.merged)?);
        // The file need not be valid without the variables.
        let mut file_values = values::policies(&layers.file).unwrap_or_default();
        file_values.extend(values::as_written(&layers.file));
        // Traffic must not leave through an exit that the command did not list, whatever overrides it.
        file_values.retain(|name, _| name.key != "exits");

        let mut overridden = file_values.clone();
        overridden.retain(|name, value| match name.part {
            Part::Whole if !name.key.starts_with("defaults.") => layers.overrides.has(&name.key),
            _ => values.get(name) != Some(value),
        });

        let mut entries = BTreeMap::new();
        for entry in layers.merged.entries("origins") {
            for pattern in entry.words("match", crate::origins::pattern)?.unwrap_or_default() {
                entries.insert(pattern.to_string(), entry.clone());
            }
        }
        let explicit = values.keys().filter_map(|name| ExplicitSetting::find(name, layers, &entries)).collect();
        Ok(Self {
            values,
            file_values,
            overridden,
            explicit,
            patterns: entries.into_keys().collect(),
            logins: settings.access.users.iter().map(|login| format!("{}:{}", login.user, login.password)).collect(),
            ca_chain: ca_chain.iter().map(|der| der.to_vec()).collect(),
            extra_roots: settings.extra_roots.iter().map(|der| der.to_vec()).collect(),
        })
    }

    pub fn fingerprint(&self, salt: u64) -> Fingerprint {
        let entry = |(name, value): (&Name, &String)| (name.id(), digest(salt, value));
        let mut explicit = BTreeMap::<_, Vec<_>>::new();
        for ExplicitSetting { name, .. } in &self.explicit {
            let key = if matches!(name.part, Part::Origin(_)) { "origins" } else { &name.key };
            explicit.entry(key.to_owned()).or_default().push(name.id());
        }
        Fingerprint {
            salt,
            digests: self.values.iter().map(entry).collect(),
            overridden: self.overridden.iter().map(entry).collect(),
            explicit,
            patterns: self.patterns.iter().cloned().collect(),
            logins: self.logins.iter().map(|login| digest(salt, login)).collect(),
            ca_chain: self.ca_chain.clone(),
            extra_roots: self.extra_roots.clone(),
        }
    }

    /// Each setting that was written, with its place.
    pub fn explicit(&self) -> Vec<String> {
        labels(self.explicit.iter())
    }

    /// The written settings that `proxy` does not have, each with its place.
    pub fn missing_from(&self, proxy: &Fingerprint, overrides: Overrides) -> Vec<String> {
        let own: BTreeSet<_> = self.patterns.iter().collect();
        let others = proxy.patterns.iter().filter(|pattern| !own.contains(pattern));
        let others: Vec<_> = others.filter_map(|text| Some((text.as_str(), text.parse::<Pattern>().ok()?))).collect();
        labels(self.explicit.iter().filter(|setting| {
            let expected = digest(proxy.salt, &self.values[&setting.name]);
            let is_overridden = overrides == Overrides::Accept && self.is_overridden_in(setting, proxy);
            !is_overridden && !proxy.has(&setting.name, &expected, &others)
        }))
    }

    /// Whether `setting` comes from the file, and the proxy's file says the same but is overridden.
    fn is_overridden_in(&self, setting: &ExplicitSetting, proxy: &Fingerprint) -> bool {
        let name = match setting.name.part {
            Part::Item(_) => Name::whole(&setting.name.key),
            Part::Whole | Part::Origin(_) => setting.name.clone(),
        };
        let Some(value) = self.file_values.get(&name) else { return false };
        setting.is_from_file && proxy.overridden.get(&name.id()) == Some(&digest(proxy.salt, value))
    }

    /// The keys that `proxy` was given and that these settings lack.
    pub fn inherited_from<'a>(&self, proxy: &'a Fingerprint) -> Vec<&'a str> {
        let own = self.fingerprint(proxy.salt);
        let differs = |id: &String| own.digests.get(id) != proxy.digests.get(id);
        proxy.explicit.iter().filter(|(_, ids)| ids.iter().any(differs)).map(|(key, _)| key.as_str()).collect()
    }

    /// Whether traffic would leave `proxy` by the same upstream proxies and local addresses.
    pub fn has_routes_of(&self, proxy: &Fingerprint) -> bool {
        let own = self.values.get(&Name::whole(ROUTES)).map(|routes| digest(proxy.salt, routes));
        own.as_ref() == proxy.digests.get(ROUTES)
    }

    /// Whether `proxy` lets in the first of `access.users`, which is the login that a program is given.
    pub fn can_log_in_to(&self, proxy: &Fingerprint) -> bool {
        proxy.logins.is_empty()
            || self.logins.first().is_some_and(|login| proxy.logins.contains(&digest(proxy.salt, login)))
    }
}

impl Fingerprint {
    /// Takes over from `earlier` the settings that a reload does not apply.
    pub fn keep_startup_settings(&mut self, earlier: &Self) {
        for key in ["tls.ca_cert", "fleet.redis", "fleet.prefix"] {
            for (own, earlier) in [(&mut self.digests, &earlier.digests), (&mut self.overridden, &earlier.overridden)] {
                match earlier.get(key) {
                    Some(digest) => own.insert(key.to_owned(), digest.clone()),
                    None => own.remove(key),
                };
            }
        }
        self.ca_chain.clone_from(&earlier.ca_chain);
    }

    /// The proxy's `tls.ca_cert` and `tls.extra_roots`, which its clients must trust.
    pub fn certificates(&self) -> impl Iterator<Item = CertificateDer<'static>> {
        self.ca_chain.iter().chain(&self.extra_roots).cloned().map(Into::into)
    }

    /// `others` are the proxy's patterns that the command does not have.
    fn has(&self, name: &Name, expected: &str, others: &[(&str, Pattern)]) -> bool {
        let Part::Origin(text) = &name.part else {
            return self.digests.get(&name.id()).is_some_and(|digest| digest == expected);
        };
        let Ok(pattern) = text.parse::<Pattern>() else { return false };
        let has_for = |text: &str| {
            let own = Name { key: name.key.clone(), part: Part::Origin(text.to_owned()) };
            let digest = self.digests.get(&own.id()).or(self.digests.get(&format!("defaults.{}", name.key)));
            digest.is_some_and(|digest| digest == expected)
        };
        self.patterns.contains(text)
            && has_for(text)
            && others.iter().filter(|(_, other)| takes_hosts_from(other, &pattern)).all(|(text, _)| has_for(text))
    }
}

impl ExplicitSetting {
    /// `None` if `name` has its default. `entries` has the `[[origins]]` entry of each pattern.
    fn find(name: &Name, layers: &Layers, entries: &BTreeMap<String, Table>) -> Option<Self> {
        let top = &layers.merged;
        let (place, top_key) = match (&name.part, name.key.as_str()) {
            (Part::Origin(pattern), key) => (entries.get(pattern)?.place(key), "origins"),
            (_, "exits") if top.has("exits_file") => (top.place("exits_file"), "exits_file"),
            (_, "fleet.prefix") if !top.has("fleet.redis") => return None,
            (_, key) if top.has(key) => (top.place(key), key),
            _ => return None,
        };
        Some(Self { name: name.clone(), place: place.to_owned(), is_from_file: !layers.overrides.has(top_key) })
    }

    fn label(&self) -> String {
        match &self.name.part {
            Part::Origin(pattern) => format!("`{}` for {pattern} ({})", self.name.key, self.place),
            Part::Whole | Part::Item(_) => format!("`{}` ({})", self.name.key, self.place),
        }
    }
}

fn labels<'a>(settings: impl Iterator<Item = &'a ExplicitSetting>) -> Vec<String> {
    let mut labels: Vec<_> = settings.map(ExplicitSetting::label).collect();
    labels.dedup();
    labels
}

/// Whether `narrow` is the closer match for some host and port that `wide` matches too.
fn takes_hosts_from(narrow: &Pattern, wide: &Pattern) -> bool {
    if narrow.endpoint.host == wide.endpoint.host && narrow.subdomains == wide.subdomains {
        return wide.endpoint.port.is_none();
    }
    let port = narrow.endpoint.port.or(wide.endpoint.port).unwrap_or(0);
    wide.subdomains && wide.matches(&narrow.endpoint.host, port)
}

fn digest(salt: u64, value: &str) -> String {
    let mut context = Context::new(&SHA256);
    context.update(&salt.to_be_bytes());
    context.update(value.as_bytes());
    values::hex(context.finish().as_ref())
}
