//! When the groups change, a site goes by another name. Its holds, cuts, pause and spending go with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use schema::Document;
use schema::records::{self, GroupRule};
use store::Kind;

use super::former_groups::FormerGroup;
use super::handle::OriginHandle;
use super::table::OriginTable;
use crate::base::slow::run_slow;
use crate::base::target::Target;
use crate::budget::Ledger;
use crate::persist::Reader;
use crate::services::Services;
use crate::setup::{Groups, Setup};

pub struct Regrouper {
    current: Mutex<Arc<Groups>>,
    /// Held from before a reload looks at any origin until its setup is in force.
    reloading: tokio::sync::Mutex<()>,
    /// That setup, for as long.
    incoming: ArcSwapOption<Setup>,
    origins: Arc<OriginTable>,
    ledger: Arc<Ledger>,
    services: Arc<Services>,
}

/// The names that some of a group's hosts went by until now.
#[derive(Default)]
struct Donors {
    hosts: Vec<Arc<OriginHandle>>,
    /// By name.
    groups: BTreeMap<Arc<str>, FormerGroup>,
}

impl Regrouper {
    /// Loads the origins, and takes in any change of groups since the folder was last used.
    pub fn start(setup: &Setup, origins: Arc<OriginTable>, ledger: Arc<Ledger>, services: Arc<Services>) -> Self {
        let stored: Option<records::Groups> = services.store.get(Kind::Groups, RECORD);
        let latest = origins.read_latest();
        let rules = match stored {
            Some(stored) => {
                origins.former_groups.restore(stored.former, &setup.defaults);
                stored.rules
            }
            None => guess_rules(setup, &latest, &services),
        };
        origins.preload(setup, latest);
        let current = Mutex::new(Arc::new(Groups::new(rules)));
        let (reloading, incoming) = Default::default();
        let regrouper = Self { current, reloading, incoming, origins, ledger, services };
        // The start is about to fail, and must not save over what it could not read.
        if regrouper.services.store.first_read_error().is_none() {
            regrouper.apply(setup);
            regrouper.save();
        }
        regrouper
    }

    /// Takes in the change of groups, and then puts `new` in force. Returns the origins whose hosts may have left them.
    pub async fn reload(self: &Arc<Self>, in_force: &ArcSwap<Setup>, new: Arc<Setup>) -> Vec<Arc<OriginHandle>> {
        let _reloading = self.reloading.lock().await;
        self.incoming.store(Some(new.clone()));
        let (regrouper, setup) = (self.clone(), new.clone());
        let left_behind = run_slow(move || regrouper.apply(&setup)).await;
        in_force.store(new);
        self.incoming.store(None);
        left_behind
    }

    /// Waits for a reload that is under way, if that is taking the name `name` from `target`.
    pub async fn until_named(&self, target: &Target, name: &str) {
        if self.incoming.load().as_ref().is_some_and(|setup| setup.lookup(target).0 != name) {
            drop(self.reloading.lock().await);
        }
    }

    /// Call before `setup` is in force. It reads the database.
    fn apply(&self, setup: &Setup) -> Vec<Arc<OriginHandle>> {
        let (old, new) = (self.current.lock().clone(), &setup.groups);
        if old.rules == new.rules {
            return Vec::new();
        }
        let mut left_behind = self.retire_groups(&old, setup);
        let mut donors = self.group_donors(&old, new);
        let mut names = self.origins.all_names();
        names.extend(self.ledger.holders("origin"));
        for name in names.iter().filter(|name| !old.has(name) && !new.has(name)) {
            match (old.group_of(name), new.group_of(name)) {
                (None, Some(group)) => {
                    let Some(host) = self.load_donor(name, setup) else { continue };
                    donors.entry(group.clone()).or_default().hosts.push(host.clone());
                    left_behind.push(host);
                }
                (Some(_), None) => {
                    if let Some(host) = self.origins.load(name, setup.rule_of(name)) {
                        self.origins.former_groups.pass_on_to_host(&host);
                    }
                }
                _ => {}
            }
        }
        for (group, donors) in donors {
            self.fill_group(&group, donors, old.has(&group), setup);
        }
        *self.current.lock() = new.clone();
        self.save();
        left_behind
    }

    /// For a reply that came to `from` after a reload had given its site the name of `heir`.
    pub fn pass_on(&self, from: &OriginHandle, heir: &Arc<OriginHandle>) {
        heir.inherit(&from.name, Some(&from.document().pacing), None);
    }

    pub fn resume_former_group(&self, name: &str) {
        if self.origins.former_groups.resume(name) {
            self.save();
        }
    }

    pub fn drop_lapsed(&self) {
        if self.origins.former_groups.drop_lapsed() {
            self.save();
        }
    }

    /// `None` if the name has nothing to pass on. An origin that has only spent from a budget has no stored document.
    fn load_donor(&self, name: &str, setup: &Setup) -> Option<Arc<OriginHandle>> {
        let rule = setup.rule_of(name);
        if let Some(origin) = self.origins.load(name, rule) {
            return Some(origin);
        }
        let has_spent = self.ledger.spent_by("origin", name).iter().any(Option::is_some);
        has_spent.then(|| self.origins.insert(name, rule, None))
    }

    /// Keeps a copy of each group that loses hosts, and returns those groups.
    fn retire_groups(&self, old: &Arc<Groups>, setup: &Setup) -> Vec<Arc<OriginHandle>> {
        let samples = Groups::sample_origins(&[old, &setup.groups]);
        let moved = samples.iter().filter(|sample| old.group_of(sample) != setup.groups.group_of(sample));
        let shrunk: BTreeSet<_> = moved.filter_map(|sample| old.group_of(sample)).collect();
        let mut retired = Vec::new();
        for name in shrunk {
            let Some(group) = self.load_donor(name, setup) else { continue };
            self.origins.former_groups.add(name.clone(), old.clone(), group.document(), &setup.defaults);
            if !setup.groups.has(name) && self.origins.former_groups.is_only_a_name(name) {
                self.origins.unload(name);
            }
            retired.push(group);
        }
        retired
    }

    /// For each group that gains hosts, the former groups that those were last in.
    fn group_donors(&self, old: &Groups, new: &Groups) -> BTreeMap<Arc<str>, Donors> {
        let mut donors = BTreeMap::<Arc<str>, Donors>::new();
        let former_groups = self.origins.former_groups.all_groupings();
        let all: Vec<&Groups> = former_groups.iter().map(|groups| &**groups).chain([old, new]).collect();
        for sample in Groups::sample_origins(&all) {
            if let Some(group) = new.group_of(&sample).filter(|&group| old.group_of(&sample) != Some(group))
                && let Some(former) = self.origins.former_groups.of_origin(&sample).pop()
            {
                donors.entry(group.clone()).or_default().groups.insert(former.name.clone(), former);
            }
        }
        donors
    }

    fn fill_group(&self, name: &str, donors: Donors, did_exist: bool, setup: &Setup) {
        let hosts: Vec<_> = donors.hosts.iter().map(|host| (host, host.document())).collect();
        // A host has the later word on a pause than a group that it left in an earlier change.
        let is_overruled = |former: &FormerGroup| {
            hosts.iter().any(|(host, _)| former.groups.group_of(&host.name) == Some(&former.name))
        };
        let pauses = |former: &FormerGroup| former.is_paused() && !is_overruled(former);
        let is_paused =
            hosts.iter().any(|(_, host)| host.pacing.commitments.paused) || donors.groups.values().any(pauses);

        let rule = setup.rule_of(name);
        // A group with nothing of its own also takes the knee and the history, as when it is only renamed.
        let first =
            donors.groups.values().map(|former| &former.document).chain(hosts.iter().map(|(_, host)| host)).next();
        let group = self.origins.load(name, rule).unwrap_or_else(|| {
            let document = first.map(|first| Document { pause_serial: 0, ..first.clone() });
            self.origins.insert(name, rule, document)
        });
        group.set_rule(rule);
        // A pause from an earlier time under this name is out of date.
        if !did_exist && !is_paused {
            group.inherit(name, None, Some(false));
        }
        for former in donors.groups.values() {
            self.origins.former_groups.pass_on(former, &group, pauses(former).then_some(true));
        }
        for (host, document) in &hosts {
            group.inherit(&host.name, Some(&document.pacing), document.pacing.commitments.paused.then_some(true));
            self.ledger.inherit("origin", name, self.ledger.spent_by("origin", &host.name));
            self.origins.unload(&host.name);
        }
    }

    fn save(&self) {
        let record =
            records::Groups { rules: self.current.lock().rules.clone(), former: self.origins.former_groups.save() };
        self.services.store.save(Kind::Groups, RECORD.into(), &record);
    }
}

/// Format 1 did not keep its groups. A group's document names the host last used, and the rest is taken to be as now.
fn guess_rules(setup: &Setup, latest: &[(String, Option<Document>)], services: &Services) -> Vec<GroupRule> {
    let mut rules = Vec::new();
    for (name, document) in latest {
        let url = document.as_ref().and_then(|document| document.url.as_ref()?.parse().ok());
        let Some(target) = url.and_then(|url| Target::of(&url).ok()) else { continue };
        if target.origin() != name && setup.lookup(&target).0 != name {
            rules.push(GroupRule { pattern: format!("{}:{}", target.host, target.port), group: Some(name.clone()) });
        }
    }
    let was_used = |rule: &&GroupRule| {
        rule.group.as_ref().is_none_or(|group| matches!(services.store.origin(group, Reader::Scan), Ok(Some(_))))
    };
    rules.extend(setup.groups.rules.iter().filter(was_used).cloned());
    rules
}

const RECORD: &str = "groups";
