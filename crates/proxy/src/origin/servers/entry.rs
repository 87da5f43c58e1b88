//! One server: its test, its controller, and the lines in which its hosts wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pace::{Moment, Role, Server, Standing};
use parking_lot::Mutex;

use crate::origin::handle::OriginHandle;
use crate::setup::ServerName;

pub struct Entry {
    pub name: Arc<str>,
    /// It is locked before any origin and before the tables of servers, never after.
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub server: Server,
    /// Set while it has members.
    pub controller: Option<Arc<OriginHandle>>,
    /// The members, as their handles were last told.
    pub seats: BTreeMap<Arc<str>, Seat>,
    /// Whether a host that is new here joins without being refused first.
    pub is_open: bool,
    /// Whether it has ever been saved.
    pub is_stored: bool,
    /// Whether it has changes that Redis lacks.
    pub is_unshared: bool,
}

pub struct Seat {
    pub role: Role,
    pub line: Arc<tokio::sync::Mutex<()>>,
}

/// What a member's request has to wait for.
pub struct Turn {
    pub(in crate::origin) controller: Arc<OriginHandle>,
    /// A host has one request at a time in the controller's queue, so turns go round however many clients each has.
    pub(in crate::origin) line: Arc<tokio::sync::Mutex<()>>,
    pub(super) entry: Arc<Entry>,
    pub(super) host: Arc<str>,
    pub(super) instances: u32,
}

impl Entry {
    pub fn new(name: Arc<str>) -> Arc<Self> {
        Arc::new(Self { name, state: Mutex::default() })
    }

    pub fn class(&self) -> &str {
        ServerName::parse(&self.name).map_or("", |name| name.class)
    }

    /// A CDN has thousands of unrelated sites at one address, and a few of one customer's may share a limit. So an
    /// address is open only if its limit spans several domains, and nearly every host that was seen there.
    pub fn should_be_open(&self, server: &Server) -> bool {
        if server.proof().is_none() {
            return false;
        }
        if !ServerName::parse(&self.name).is_some_and(ServerName::is_an_address) {
            return true;
        }
        let members = || server.hosts(Standing::Member);
        let domains: BTreeSet<_> = members().filter_map(|host| ServerName::domain_of(host)).collect();
        let outside = server.hosts(Standing::Bystander).count() + server.hosts(Standing::OwnLimit).count();
        domains.len() >= MIN_DOMAINS && outside * MEMBERS_PER_OUTSIDER <= members().count()
    }
}

impl Turn {
    /// When the request may enter the controller's queue, or else the time after `latest` at which it could. `None` if
    /// its host no longer takes turns.
    pub(in crate::origin) fn reserve(&self, latest: Moment) -> Option<Result<Moment, Moment>> {
        self.controller.note_use();
        let (server, now) = (&mut self.entry.state.lock().server, self.controller.services.clock.now());
        server
            .role(&self.host)
            .is_some_and(Role::waits_for_server)
            .then(|| server.take_turn(now, &self.host, latest, self.instances))
    }

    pub(in crate::origin) fn is_current(&self) -> bool {
        self.entry.state.lock().server.role(&self.host).is_some_and(Role::waits_for_server)
    }
}

const MIN_DOMAINS: usize = 3;
const MEMBERS_PER_OUTSIDER: usize = 4;
