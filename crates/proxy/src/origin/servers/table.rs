//! The servers that are watched or have members, and the carrying out of what their tests decide.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use pace::{Finding, Policy, Standing};
use parking_lot::RwLock;
use store::Kind;
use tokio::sync::watch;

use super::entry::{Entry, Seat, State};
use super::sentences;
use crate::origin::handle::OriginHandle;
use crate::origin::table::OriginTable;
use crate::services::Services;
use crate::setup::Setup;

pub struct ServerTable {
    /// A server is also listed under the other names that its first members could have given it.
    by_name: RwLock<HashMap<Arc<str>, Arc<Entry>>>,
    by_member: RwLock<HashMap<Arc<str>, Arc<Entry>>>,
    /// These two spare ordinary traffic the locks.
    has_entries: AtomicBool,
    has_members: AtomicBool,
    /// Counts the exchanges of records with a fleet.
    pub exchanges: watch::Sender<u64>,
    pub setup: Arc<ArcSwap<Setup>>,
    pub origins: Arc<OriginTable>,
    pub services: Arc<Services>,
}

impl ServerTable {
    pub fn new(setup: Arc<ArcSwap<Setup>>, origins: Arc<OriginTable>, services: Arc<Services>) -> Self {
        let (by_name, by_member, has_entries, has_members, exchanges) = Default::default();
        Self { by_name, by_member, has_entries, has_members, exchanges, setup, origins, services }
    }

    pub fn has_entries(&self) -> bool {
        self.has_entries.load(Relaxed)
    }

    pub fn has_members(&self) -> bool {
        self.has_members.load(Relaxed)
    }

    pub fn named(&self, name: &str) -> Option<Arc<Entry>> {
        self.by_name.read().get(name).cloned()
    }

    pub fn of_member(&self, host: &str) -> Option<Arc<Entry>> {
        if self.has_members() { self.by_member.read().get(host).cloned() } else { None }
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.by_name.read().iter().filter(|(name, entry)| **name == entry.name).map(|(_, it)| it.clone()).collect()
    }

    /// The server that is listed under this name, or a new one. `None` if there is no room.
    pub fn watch(&self, name: &str) -> Option<Arc<Entry>> {
        let mut by_name = self.by_name.write();
        if by_name.len() < MAX_NAMES && !by_name.contains_key(name) {
            let name = Arc::<str>::from(name);
            by_name.insert(name.clone(), Entry::new(name));
            self.has_entries.store(true, Relaxed);
        }
        by_name.get(name).cloned()
    }

    /// The server whose own name this is, for a stored record.
    pub fn watch_exactly(&self, name: &str) -> Option<Arc<Entry>> {
        if self.named(name).is_some_and(|entry| *entry.name != *name) {
            self.by_name.write().remove(name);
        }
        self.watch(name)
    }

    /// Sends what happens under `name` to `entry`, so that the same hosts do not start a second test.
    pub fn add_alias(&self, name: &str, entry: &Arc<Entry>) {
        let Some(known) = self.named(name) else { return };
        let has_been_tested = known.state.lock().is_stored;
        if !has_been_tested {
            self.by_name.write().insert(name.into(), entry.clone());
        }
    }

    pub fn remove(&self, entry: &Arc<Entry>) {
        let mut by_name = self.by_name.write();
        by_name.retain(|_, known| !Arc::ptr_eq(known, entry));
        self.has_entries.store(!by_name.is_empty(), Relaxed);
    }

    /// Makes a change to a server, and then does all that follows from it.
    pub fn step<T>(&self, entry: &Arc<Entry>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = entry.state.lock();
        let result = change(&mut state);
        if state.server.take_dirty() {
            state.is_unshared = true;
            self.follow(entry, &mut state);
        }
        result
    }

    /// Gives each host the role that the server has for it, tells the log, and saves.
    pub fn follow(&self, entry: &Arc<Entry>, state: &mut State) {
        let setup = self.setup.load();
        self.remove_ineligible(entry, state, &setup);
        let findings = state.server.take_findings();
        if state.controller.is_none() && state.server.has_members() {
            let rule = setup.rule_of(&entry.name);
            let controller =
                self.origins.resident(&entry.name).unwrap_or_else(|| self.origins.insert(&entry.name, rule, None));
            // A server expires with its controller's document, so there must be one.
            controller.save();
            state.controller = Some(controller);
        }
        if let Some(controller) = state.controller.clone() {
            if findings.contains(&Finding::KneeOutdated) {
                controller.start_over();
            }
            for (kind, text) in findings.iter().filter_map(sentences::event) {
                controller.tell(kind, text);
            }
            self.seat_members(entry, state, &controller);
            self.release_leavers(state, &controller, &setup);
        }
        if !state.server.has_members() {
            state.controller = None;
        }
        state.is_open = entry.should_be_open(&state.server);
        state.is_stored = true;
        state.server.take_dirty();
        let store = &self.services.store;
        store.save(Kind::Server, entry.name.clone(), &state.server.save(store.folder_clock()));
    }

    /// The pacing policy of a server's controller, whose window is its hosts'.
    pub fn policy(&self, entry: &Entry) -> Arc<Policy> {
        self.setup.load().rule_of(&entry.name).pace.policy.clone()
    }

    /// The user's settings win, and a host is a member of one server at most.
    fn remove_ineligible(&self, entry: &Arc<Entry>, state: &mut State, setup: &Setup) {
        let is_ineligible = |host: &&Arc<str>| {
            setup.rule_of(host).server_class.as_deref() != Some(entry.class())
                || self.of_member(host).is_some_and(|other| !Arc::ptr_eq(&other, entry))
        };
        let hosts: Vec<_> = state.server.hosts(Standing::Member).filter(is_ineligible).cloned().collect();
        for host in hosts {
            state.server.remove(self.services.clock.now(), &host, &self.policy(entry));
        }
    }

    pub fn seat_members(&self, entry: &Arc<Entry>, state: &mut State, controller: &Arc<OriginHandle>) {
        for host in state.server.hosts(Standing::Member) {
            let Some(role) = state.server.role(host) else { continue };
            match state.seats.get_mut(host) {
                Some(seat) if seat.role == role => continue,
                Some(seat) => seat.role = role,
                None => {
                    state.seats.insert(host.clone(), Seat { role, line: Arc::default() });
                    self.by_member.write().insert(host.clone(), entry.clone());
                    self.has_members.store(true, Relaxed);
                }
            }
            if let Some(origin) = self.origins.resident(host) {
                origin.join_server(controller, role);
            }
        }
    }

    fn release_leavers(&self, state: &mut State, controller: &Arc<OriginHandle>, setup: &Setup) {
        let leavers: Vec<_> = state.seats.keys().filter(|host| state.server.role(host).is_none()).cloned().collect();
        let is_held = controller.view(|view| view.replica.pacing().waits_until() > view.now);
        for host in &leavers {
            // It may go by a group's name now.
            let Some((name, rule)) = setup.lookup_name(host) else { continue };
            let mut origin = self.origins.resident(&name);
            if origin.is_none() && is_held {
                // A blank origin would be saved over one that could not be read.
                let Ok(stored) = self.origins.try_load(&name, rule) else { continue };
                origin = Some(stored.unwrap_or_else(|| self.origins.insert(&name, rule, None)));
            }
            if let Some(origin) = origin {
                origin.leave_server(controller);
            }
        }
        if leavers.is_empty() {
            return;
        }
        let mut by_member = self.by_member.write();
        for host in &leavers {
            state.seats.remove(host);
            by_member.remove(host);
        }
        self.has_members.store(!by_member.is_empty(), Relaxed);
        drop(by_member);
        controller.dismiss_waiters();
    }
}

/// A server that is refused again and again gets a place when another is dropped.
const MAX_NAMES: usize = 2048;
