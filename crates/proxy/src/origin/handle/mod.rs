//! One origin or group: its state under one lock, and the one step by which that changes.

mod commands;
mod traffic;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fleet::{Context, Replica};
use pace::{ClockOffset, Moment, Rate, Snapshot, Summary};
use parking_lot::Mutex;
use schema::Document;
use store::Kind;
use tokio::sync::Notify;

use super::history::History;
use super::state::{Details, Wakeup};
use super::waiters::Waiters;
use crate::base::hash;
use crate::base::kept_request::Memory;
use crate::base::target::Target;
use crate::persist::{BRIEF_FLUSH, Persistent};
use crate::services::Services;
use crate::setup::{Rule, ServerName};

pub struct OriginHandle {
    pub name: Arc<str>,
    pub(super) services: Arc<Services>,
    state: Mutex<State>,
    /// Wakes the task that times the queue.
    alarm_changed: Notify,
    /// Tells those who wait of a hold, a pause, or progress in the fleet.
    pub(super) changed: Notify,
    /// Whether the store already has this origin on its list.
    is_due_for_saving: AtomicBool,
    /// Whether its last document was slow to serialise.
    is_large: AtomicBool,
}

struct State {
    replica: FleetReplica,
    details: Details,
    /// The controller of the server that the host is a member of. It is locked after this one, never before.
    server: Option<Arc<OriginHandle>>,
    /// When the queue's task will look next. `None` if there is no such task.
    alarm: Option<Moment>,
}

pub type FleetReplica = Replica<Wakeup>;
pub type FleetContext = Context<Wakeup>;

/// An origin at one moment, for reading.
pub struct OriginView<'a> {
    pub name: &'a Arc<str>,
    pub now: Moment,
    pub rule: &'a Arc<Rule>,
    pub replica: &'a FleetReplica,
    pub history: &'a History,
    pub pages: &'a Memory,
    pub waiters: Option<&'a Waiters>,
    pub last_used: Moment,
    pub last_target: Option<&'a Arc<Target>>,
    /// The controller of the server that it is a member of.
    pub server: Option<&'a Arc<OriginHandle>>,
}

impl OriginHandle {
    pub(super) fn new(name: Arc<str>, rule: Arc<Rule>, stored: Option<Document>, services: Arc<Services>) -> Self {
        let (now, rules, is_in_fleet) = (services.clock.now(), rule.pace.clone(), services.fleet.is_some());
        let mut details = Details::new(rule, now);
        let is_large = stored.as_ref().is_some_and(is_large).into();
        let replica = match stored {
            Some(document) => {
                let clock = services.store.folder_clock();
                let replica = Replica::restore(&document, clock, now, rules, is_in_fleet);
                details.pages = Memory::restore(document.pages);
                details.history = History::restore(document.history, clock);
                details.last_used = details.history.last_at().unwrap_or(now);
                details.last_target = document.url.and_then(|url| Target::of(&url.parse().ok()?).ok()).map(Arc::new);
                details.renew_at = now;
                details.regrouped_at = clock.moment(document.regrouped_at);
                replica
            }
            None => Replica::new(pace::Origin::new(now, &rules, hash::random()), rules, is_in_fleet),
        };
        Self {
            name,
            services,
            state: Mutex::new(State { replica, details, server: None, alarm: None }),
            alarm_changed: Notify::new(),
            changed: Notify::new(),
            is_due_for_saving: false.into(),
            is_large,
        }
    }

    pub fn view<T>(&self, read: impl FnOnce(&OriginView<'_>) -> T) -> T {
        let state = self.state.lock();
        let details = &state.details;
        read(&OriginView {
            name: &self.name,
            now: self.services.clock.now(),
            rule: &details.rule,
            replica: &state.replica,
            history: &details.history,
            pages: &details.pages,
            waiters: details.waiters.as_deref(),
            last_used: details.last_used,
            last_target: details.last_target.as_ref(),
            server: state.server.as_ref(),
        })
    }

    /// Makes a change, and then does all that follows from it: lets waiters go, logs, tells the fleet, and saves.
    pub(super) fn step<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut FleetReplica, &mut Details, &mut FleetContext) -> T,
    ) -> T {
        let services = &*self.services;
        let mut state = self.state.lock();
        let State { replica, details, .. } = &mut *state;
        let link = services.fleet.as_ref().map(|fleet| fleet.link()).unwrap_or_default();
        let mut cx = Context::new(services.clock.now(), link);
        let waiting = replica.waiting_here();
        let (result, alarm) = replica.update(&mut cx, |replica, cx| change(replica, details, cx));
        services.count_queued(waiting, replica.waiting_here());
        let mut is_dirty = replica.take_dirty() | details.pages.take_dirty();
        if !cx.effects.is_empty() {
            let follow_up = details.carry_out(cx.effects, &self.name, services);
            is_dirty |= follow_up.save;
            if follow_up.wake_waiters {
                self.changed.notify_waiters();
            }
        }
        if is_dirty {
            self.save();
        }
        self.set_alarm(&mut state, alarm);
        result
    }

    pub fn save(self: &Arc<Self>) {
        if !self.is_due_for_saving.swap(true, Relaxed) {
            self.services.store.save_soon(Kind::Origin, self.name.clone(), self.clone());
        }
    }

    /// Saves it, and waits up to a second for that. A large origin waits for a batch, and keeps no other waiting.
    pub async fn save_and_wait(self: &Arc<Self>) {
        let store = &self.services.store;
        self.save();
        if self.is_large.load(Relaxed) {
            return store.flush_briefly().await;
        }
        let saved = store.save_now(vec![((Kind::Origin, self.name.clone()), self.clone())]);
        let _ = tokio::time::timeout(BRIEF_FLUSH, saved).await;
    }

    /// Times are on the state folder's clock.
    pub(super) fn document(&self) -> Document {
        let (state, clock) = (self.state.lock(), self.services.store.folder_clock());
        let details = &state.details;
        Document {
            pages: details.pages.save(),
            history: details.history.save(clock),
            url: details.last_target.as_ref().map(ToString::to_string),
            regrouped_at: clock.time(details.regrouped_at),
            ..state.replica.save(self.services.clock.now(), clock)
        }
    }

    /// When it was last used, if dropping it from memory can speed nothing up and loses nothing.
    pub(super) fn evictable_since(&self) -> Option<Moment> {
        let State { replica, details, .. } = &*self.state.lock();
        let has_series = details.series.as_ref().is_some_and(|series| series.is_own());
        let is_at_rest = replica.pacing().evictable(self.services.clock.now(), replica.rules());
        (is_at_rest && !has_series && !replica.is_needed()).then_some(details.last_used)
    }

    /// Whether the fleet has no use for it here.
    pub(super) fn is_out_of_the_fleet(&self) -> bool {
        !self.state.lock().replica.is_needed()
    }

    /// An origin has a task and a timer only while something waits for it.
    fn set_alarm(self: &Arc<Self>, state: &mut State, alarm: Option<Moment>) {
        let is_needed = alarm.is_some() || state.replica.queued() > 0;
        let next = alarm.unwrap_or(Moment::NEVER);
        match state.alarm {
            None if !is_needed => return,
            None => drop(self.services.runtime.spawn(self.clone().run_alarm())),
            Some(planned) if next < planned || !is_needed => self.alarm_changed.notify_one(),
            Some(_) => {}
        }
        state.alarm = Some(next);
    }

    async fn run_alarm(self: Arc<Self>) {
        let _watch = self.services.watchdog.watch("times an origin's queue");
        loop {
            let exits_changed = self.services.exits_changed.notified();
            self.step(|_, _, _| ());
            let alarm = {
                let mut state = self.state.lock();
                if state.alarm == Some(Moment::NEVER) && state.replica.queued() == 0 {
                    state.alarm = None;
                }
                state.alarm
            };
            let Some(alarm) = alarm else { return };
            tokio::select! {
                () = self.services.clock.sleep_until(alarm) => {}
                () = self.alarm_changed.notified() => {}
                () = exits_changed => {}
            }
        }
    }
}

impl Persistent for OriginHandle {
    fn to_json(&self, _: ClockOffset) -> serde_json::Result<String> {
        // First, so that a change from now on is saved again.
        self.is_due_for_saving.store(false, Relaxed);
        self.with_details(|details| details.renew_at = self.services.clock.now() + RENEW_EVERY);
        let document = self.document();
        self.is_large.store(is_large(&document), Relaxed);
        document.to_json()
    }
}

fn is_large(document: &Document) -> bool {
    document.pacing.commitments.exits.len() > MAX_EXITS_IF_SMALL
}

impl OriginView<'_> {
    /// A member of a server shows the server's knee, the lower rate and the longer hold.
    pub fn summary(&self) -> Summary {
        let own = self.replica.pacing().summary(self.now, self.replica.rules());
        match self.server {
            Some(server) => own.on_server(&server.view(|view| view.summary())),
            None => own,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let own = self.replica.pacing().snapshot(self.now, self.replica.rules());
        match self.server {
            Some(server) => own.on_server(server.view(|view| view.snapshot())),
            None => own,
        }
    }

    /// Requests a second through the exits that work, which is 0 if none does. `None` is unlimited.
    pub fn working_rate(&self) -> Option<f64> {
        let (exits, now) = (&self.rule.exits, self.now);
        if !exits.works(None, now) {
            return Some(0.0);
        }
        let own = self.replica.pacing().rate_through(now, self.replica.rules(), |id| exits.works(Some(id), now));
        let servers = self.server.and_then(|server| server.view(|view| view.working_rate()));
        own.map(Rate::get).into_iter().chain(servers).reduce(f64::min)
    }

    /// Clients' requests that wait on this instance, whatever for.
    pub fn waiting_here(&self) -> usize {
        self.waiters.map_or(0, Waiters::count)
    }

    /// The same, with those that other instances have in the fleet's queue. A server has only its queue.
    pub fn waiting(&self) -> usize {
        if ServerName::parse(self.name).is_some() {
            return self.replica.waiting();
        }
        self.waiting_here() + self.replica.waiting() - self.replica.waiting_here()
    }

    /// A member is measured by its server's probe.
    pub fn is_probing(&self) -> bool {
        self.replica.pacing().probing() || self.server.is_some_and(|server| server.view(|view| view.is_probing()))
    }

    pub fn next_probe(&self) -> Option<Moment> {
        self.replica.pacing().next_probe(self.replica.rules())
    }
}

/// So many take about a tenth of a millisecond to serialise.
const MAX_EXITS_IF_SMALL: usize = 64;
const RENEW_EVERY: Duration = Duration::from_secs(86_400);
