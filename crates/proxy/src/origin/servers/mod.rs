//! Hosts that share a limit. `pace::Server` decides which do. This finds each host's server and feeds it answers.
//!
//! A server's controller is an origin of its own, so it is stored, reported and shared in a fleet like any other.

mod entry;
mod sentences;
mod sharing;
mod table;
mod transfer;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use pace::{HostAnswer, Policy, Report, Server, Standing};
use schema::records;
use store::Kind;

use super::handle::OriginHandle;
use super::table::OriginTable;
use crate::services::Services;
use crate::setup::{Rule, ServerName, Setup};
use entry::{Entry, State};
use table::ServerTable;

pub use entry::Turn;

pub struct Servers {
    table: ServerTable,
}

/// A server that has members, for reports.
pub struct ServerView {
    pub controller: Arc<OriginHandle>,
    pub hosts: Vec<String>,
    pub is_proved: bool,
    pub evidence: String,
}

/// Starting, reloading and reporting.
impl Servers {
    /// It reads the database.
    pub fn load(setup: Arc<ArcSwap<Setup>>, origins: Arc<OriginTable>, services: Arc<Services>) -> Self {
        let table = ServerTable::new(setup, origins, services);
        let (store, now) = (&table.services.store, table.services.clock.now());
        for (name, record) in store.all::<records::Server>(Kind::Server) {
            let Some(entry) = table.watch(&name) else { break };
            let mut state = entry.state.lock();
            state.server = Server::restore(&record, now, store.folder_clock());
            state.is_stored = true;
            if !state.server.has_members() {
                continue;
            }
            state.controller = table.origins.load(&name, table.setup.load().rule_of(&name));
            // The start is about to fail, and must not save over what it could not read.
            if store.first_read_error().is_some() {
                break;
            }
            // They are seated first, so that one which the settings now rule out takes the server's hold along.
            if let Some(controller) = state.controller.clone() {
                table.seat_members(&entry, &mut state, &controller);
            }
            table.follow(&entry, &mut state);
        }
        Self { table }
    }

    /// Runs for as long as the proxy is in a fleet.
    pub async fn share(self: Arc<Self>) {
        sharing::share(&self.table).await;
    }

    /// Call after a reload.
    pub fn follow_setup(&self) {
        for entry in self.table.all() {
            let mut state = entry.state.lock();
            if state.server.has_members() {
                self.table.follow(&entry, &mut state);
            }
        }
    }

    /// For housekeeping.
    pub fn drop_spent(&self) {
        let services = &self.table.services;
        for entry in self.table.all() {
            let state = entry.state.lock();
            if state.server.is_spent(services.clock.now(), &self.table.policy(&entry)) {
                self.table.remove(&entry);
                if state.is_stored {
                    services.store.delete(Kind::Server, entry.name.clone());
                }
            }
        }
    }

    /// For a name whose stored origin has expired. If it is a server's, its hosts are paced by themselves again.
    pub fn expire(&self, name: &str) {
        if let Some(entry) = self.table.named(name).filter(|entry| *entry.name == *name) {
            self.table.step(&entry, |state| {
                if state.server.has_members() {
                    state.server.forget(self.table.services.clock.now());
                }
            });
        }
    }

    /// Drops all that is known of the server of this name, or of any that has seen this host.
    pub fn forget(&self, name: &str) {
        let own = self.table.of_member(name);
        for entry in self.table.all() {
            self.table.step(&entry, |State { server, .. }| {
                let is_its_own = *entry.name == *name || own.as_ref().is_some_and(|own| Arc::ptr_eq(own, &entry));
                if is_its_own || !server.has_members() && server.standing(name).is_some() {
                    server.forget(self.table.services.clock.now());
                } else if server.standing(name).is_some() {
                    server.remove(self.table.services.clock.now(), name, &self.table.policy(&entry));
                }
            });
        }
    }

    /// The server of this name, or the one that this host is a member of.
    pub fn view(&self, name: &str) -> Option<ServerView> {
        let entry = self.table.of_member(name).or_else(|| self.table.named(name).filter(|it| *it.name == *name))?;
        let State { server, controller, .. } = &*entry.state.lock();
        Some(ServerView {
            controller: controller.clone()?,
            hosts: server.hosts(Standing::Member).map(ToString::to_string).collect(),
            is_proved: server.proof().is_some(),
            evidence: sentences::evidence(server),
        })
    }
}

/// Requests and their answers.
impl Servers {
    /// Whether any server wants to hear of good answers.
    pub(super) fn is_watching(&self) -> bool {
        self.table.has_entries()
    }

    /// The turn that a request must wait for, if any. `host` is its target's own name, which `origin` may not be.
    pub fn turn_for(&self, origin: &Arc<OriginHandle>, host: &str, rule: &Rule) -> Option<Turn> {
        if !self.table.has_members() {
            return None;
        }
        let class = rule.server_class.as_deref()?;
        if self.table.of_member(host).is_none() {
            self.welcome(host, ServerName { place: &ServerName::domain_of(host)?, class });
        }
        self.seat(origin)
    }

    /// Tells a member's handle its role, which a new handle does not know. Returns its turn, if it takes turns.
    pub fn seat(&self, origin: &Arc<OriginHandle>) -> Option<Turn> {
        let entry = self.table.of_member(&origin.name)?;
        let state = entry.state.lock();
        let (seat, controller) = (state.seats.get(&origin.name)?, state.controller.clone()?);
        origin.join_server(&controller, seat.role);
        let (line, host, instances) = (seat.line.clone(), origin.name.clone(), self.instances());
        seat.role.waits_for_server().then(|| Turn { controller, line, entry: entry.clone(), host, instances })
    }

    /// Returns whether the host takes turns, now that its address is known.
    pub(super) fn welcome_at(&self, origin: &Arc<OriginHandle>, address: SocketAddr) -> bool {
        if !self.table.has_members() {
            return false;
        }
        if self.table.of_member(&origin.name).is_none()
            && let Some(class) = origin.view(|view| view.rule.server_class.clone())
        {
            self.welcome(&origin.name, ServerName { place: &address.to_string(), class: &class });
        }
        self.seat(origin).is_some()
    }

    /// `tell_controller` returns whether the server's controller took the report as pushback.
    pub(super) fn on_member_answer(
        &self,
        origin: &OriginHandle,
        answer: &HostAnswer,
        tell_controller: impl FnOnce(&Report) -> bool,
    ) {
        let Some(entry) = self.table.of_member(answer.host) else { return };
        let (now, policy) = origin.view(|view| (view.now, view.rule.pace.policy.clone()));
        self.table.step(&entry, |state| {
            let heard = state.server.on_member_answer(now, answer, &policy, self.instances());
            if tell_controller(&heard) {
                state.server.on_member_refused(now, answer.host, &policy);
            }
            review(state, &policy);
        });
    }

    /// For a request that took no turn. A server is watched from the first refusal on it.
    pub(super) fn on_lone_answer(&self, origin: &OriginHandle, answer: &HostAnswer, address: Option<SocketAddr>) {
        let (now, rule) = origin.view(|view| (view.now, view.rule.clone()));
        let Some(class) = &rule.server_class else { return };
        let tell = |entry: &Arc<Entry>| {
            self.table.step(entry, |state| {
                state.server.on_lone_answer(now, answer, &rule.pace.policy, self.instances());
                review(state, &rule.pace.policy);
                state.server.role(answer.host).is_some()
            })
        };
        if let Some(entry) = self.table.of_member(answer.host) {
            tell(&entry);
            return;
        }
        let places = [ServerName::domain_of(answer.host), address.map(|address| address.to_string())];
        let names: Vec<_> = places.iter().flatten().map(|place| ServerName { place, class }.to_string()).collect();
        let find = |name: &String| if answer.is_refusal() { self.table.watch(name) } else { self.table.named(name) };
        let mut entries: Vec<_> = names.iter().filter_map(find).collect();
        entries.dedup_by(|one, other| Arc::ptr_eq(one, other));
        if let Some(joined) = entries.iter().find(|entry| tell(entry)) {
            for name in &names {
                self.table.add_alias(name, joined);
            }
        }
    }

    fn welcome(&self, host: &str, name: ServerName) {
        let name = name.to_string();
        if let Some(entry) = self.table.named(&name).filter(|entry| *entry.name == name) {
            self.table.step(&entry, |state| {
                if state.is_open {
                    state.server.welcome(self.table.services.clock.now(), host);
                }
            });
        }
    }

    fn instances(&self) -> u32 {
        self.table.services.fleet.as_ref().map_or(1, |fleet| fleet.instances())
    }
}

/// Only the instance that leads the controller is sure to know its state.
fn review(State { server, controller, .. }: &mut State, policy: &Policy) {
    let Some(controller) = controller else { return };
    let now = controller.services.clock.now();
    if server.is_review_due(now)
        && let Some(snapshot) = controller.view(|view| view.replica.is_in_charge().then(|| view.snapshot()))
    {
        server.review(now, &snapshot, policy);
    }
}
