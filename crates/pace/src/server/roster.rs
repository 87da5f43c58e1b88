//! The hosts that have been seen on one server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::{Moment, Rate};

#[derive(Clone, Debug, Default)]
pub(super) struct Roster {
    hosts: BTreeMap<Arc<str>, Host>,
    /// The sum of the members' `answers`.
    answers: u32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub standing: Standing,
    pub last_seen: Moment,
    pub has_answered: bool,
    /// Its last refusal while it was paced by itself.
    pub refusal: Option<Refusal>,
    /// Set while the last answer that it got as a member was a bad one.
    pub failing_since: Option<Moment>,
    /// Its bad answers since then that followed a good answer to another member.
    pub lone_failures: u8,
    pub was_refused_as_member: bool,
    /// Recent answers. Those of all members are halved together.
    pub answers: u32,
}

/// How a host stands to its server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// It is paced by itself, and joins if it is refused together with the members.
    #[default]
    Bystander,
    Member,
    /// It was refused alone.
    OwnLimit,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    pub at: Moment,
    pub rate: Rate,
}

impl Roster {
    pub fn get(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Host)> {
        self.hosts.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Host> {
        self.hosts.values_mut()
    }

    pub fn named(&self, standing: Standing) -> impl Iterator<Item = &Arc<str>> {
        self.hosts.iter().filter(move |(_, host)| host.standing == standing).map(|(name, _)| name)
    }

    /// Adds the host if it is new. `None` if there is no room.
    pub fn entry(&mut self, name: &str) -> Option<&mut Host> {
        if self.hosts.len() < MAX_HOSTS && !self.hosts.contains_key(name) {
            self.hosts.insert(name.into(), Host::default());
        }
        self.hosts.get_mut(name)
    }

    pub fn is_full(&self) -> bool {
        self.hosts.len() >= MAX_HOSTS
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Host) -> bool) {
        self.hosts.retain(|name, host| keep(name, host));
    }

    pub fn in_use(&self, now: Moment, within: Duration) -> usize {
        self.hosts.values().filter(|host| now.since(host.last_seen) <= within).count()
    }

    pub fn count_answer(&mut self, member: &str) {
        let Some(host) = self.hosts.get_mut(member) else { return };
        host.answers += 1;
        self.answers += 1;
        if self.answers as usize > ANSWERS_PER_HOST * self.hosts.len() {
            for host in self.members_mut() {
                host.answers /= 2;
            }
            self.answers = self.members_mut().map(|host| host.answers).sum();
        }
    }

    /// The member's part of the recent answers.
    pub fn share(&self, member: &str) -> f64 {
        let members = self.hosts.values().filter(|host| host.standing == Standing::Member);
        let total: u32 = members.map(|host| host.answers).sum();
        f64::from(self.get(member).map_or(0, |host| host.answers).max(1)) / f64::from(total.max(1))
    }

    fn members_mut(&mut self) -> impl Iterator<Item = &mut Host> {
        self.hosts.values_mut().filter(|host| host.standing == Standing::Member)
    }
}

const MAX_HOSTS: usize = 512;
/// Enough to know a share to within a few percent.
const ANSWERS_PER_HOST: usize = 48;
