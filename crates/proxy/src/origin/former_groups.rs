//! Groups that have lost hosts. A wildcard's hosts cannot be listed, so each takes over when it is next seen.

use std::sync::Arc;
use std::time::Duration;

use pace::{Moment, Spending};
use parking_lot::RwLock;
use schema::{Document, records};

use super::handle::OriginHandle;
use crate::budget::{Ledger, Spent};
use crate::services::Services;
use crate::setup::{Groups, Rule};

pub struct FormerGroups {
    /// Oldest first.
    list: RwLock<Vec<FormerGroup>>,
    services: Arc<Services>,
    ledger: Arc<Ledger>,
}

/// A group as it was when it lost some of its hosts.
#[derive(Clone)]
pub struct FormerGroup {
    pub name: Arc<str>,
    /// The groups of that time.
    pub groups: Arc<Groups>,
    pub document: Document,
    spent: Spent,
    changed_at: Moment,
    /// After this its holds are over, and its cut is out of date.
    binds_until: Moment,
}

impl FormerGroups {
    pub fn new(services: Arc<Services>, ledger: Arc<Ledger>) -> Self {
        Self { list: RwLock::default(), services, ledger }
    }

    /// `rule` can be any.
    pub fn add(&self, name: Arc<str>, groups: Arc<Groups>, document: Document, rule: &Rule) {
        let (spent, now) = (self.ledger.spent_by("origin", &name), self.services.clock.now());
        let former = self.assemble(name, groups, document, (spent, now), rule);
        let mut list = self.list.write();
        list.retain(|old| old.name != former.name || old.groups.rules != former.groups.rules);
        list.push(former);
    }

    /// Those that this origin was in, oldest first.
    pub fn of_origin(&self, origin: &str) -> Vec<FormerGroup> {
        let list = self.list.read();
        list.iter().filter(|former| former.groups.group_of(origin) == Some(&former.name)).cloned().collect()
    }

    pub fn all_groupings(&self) -> Vec<Arc<Groups>> {
        self.list.read().iter().map(|former| former.groups.clone()).collect()
    }

    /// Whether the name is only that of a group which is gone, and no host's.
    pub fn is_only_a_name(&self, name: &str) -> bool {
        let is_named = self.list.read().iter().any(|former| *former.name == *name);
        is_named && self.of_origin(name).is_empty()
    }

    /// Gives a host what it has not yet taken over from the groups that it has left.
    pub fn pass_on_to_host(&self, host: &Arc<OriginHandle>) {
        for former in self.of_origin(&host.name) {
            if host.mark_regrouped(former.changed_at) && former.name != host.name {
                host.save();
                // The host's own pause is from before it joined the group, and so is out of date.
                self.pass_on(&former, host, Some(former.is_paused()));
            }
        }
    }

    pub fn pass_on(&self, former: &FormerGroup, heir: &Arc<OriginHandle>, is_paused: Option<bool>) {
        let pacing = (self.services.clock.now() < former.binds_until).then_some(&former.document.pacing);
        heir.inherit(&format!("the group {}", former.name), pacing, is_paused);
        self.ledger.inherit("origin", &heir.name, former.spent);
    }

    /// Hosts that have not been seen yet no longer take over a pause from this group. Returns whether it had one.
    pub fn resume(&self, name: &str) -> bool {
        let mut was_paused = false;
        for former in self.list.write().iter_mut().filter(|former| *former.name == *name) {
            was_paused |= std::mem::take(&mut former.document.pacing.commitments.paused);
        }
        was_paused
    }

    /// Drops those with nothing left to pass on, oldest first, since a later one can overrule an earlier pause.
    pub fn drop_lapsed(&self) -> bool {
        let (now, wall) = (self.services.clock.now(), self.services.clock.wall_offset());
        let has_lapsed = |former: &&FormerGroup| {
            let has_spent = former.spent.iter().flatten().any(|spending| now < spending.lapses_at(wall));
            now >= former.binds_until && !former.is_paused() && !has_spent
        };
        let mut list = self.list.write();
        let lapsed = list.iter().take_while(has_lapsed).count();
        list.drain(..lapsed);
        lapsed > 0
    }

    pub fn save(&self) -> Vec<records::FormerGroup> {
        let clock = self.services.store.folder_clock();
        let save = |former: &FormerGroup| {
            Some(records::FormerGroup {
                name: former.name.to_string(),
                rules: former.groups.rules.clone(),
                changed_at: clock.time(former.changed_at),
                document: former.document.to_json().ok()?,
                spending: former.spent.map(|spending| spending.map(|spending| spending.save(clock))),
            })
        };
        self.list.read().iter().filter_map(save).collect()
    }

    pub fn restore(&self, stored: Vec<records::FormerGroup>, rule: &Rule) {
        let clock = self.services.store.folder_clock();
        for former in stored {
            let Ok((document, _)) = Document::from_json(&former.document) else { continue };
            let spent = former.spending.map(|spending| spending.map(|spending| Spending::restore(&spending, clock)));
            let groups = Arc::new(Groups::new(former.rules));
            let former =
                self.assemble(former.name.into(), groups, document, (spent, clock.moment(former.changed_at)), rule);
            self.list.write().push(former);
        }
    }

    fn assemble(
        &self,
        name: Arc<str>,
        groups: Arc<Groups>,
        document: Document,
        (spent, changed_at): (Spent, Moment),
        rule: &Rule,
    ) -> FormerGroup {
        let pacing =
            pace::Origin::restore(&document.pacing, changed_at, &rule.pace, self.services.store.folder_clock());
        let binds_until = pacing.waits_until().max(changed_at) + CUT_BINDS_FOR;
        FormerGroup { name, groups, document, spent, changed_at, binds_until }
    }
}

impl FormerGroup {
    pub fn is_paused(&self) -> bool {
        self.document.pacing.commitments.paused
    }
}

const CUT_BINDS_FOR: Duration = Duration::from_secs(86_400);
