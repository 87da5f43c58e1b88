//! Everything that is known about one origin or group, under one lock.

mod gate;
mod history;
mod lead;
mod order;
mod permit;
mod registry;
mod role;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use pace::{Event, EventKind, Moment, Origin, Queue, Rate};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use signal::Memory;
use tokio::sync::Notify;

use gate::Claimant;
pub use gate::{Patience, Stop};
pub use history::{BlockPage, Entry, History, Story};
pub use lead::Publication;
pub use order::Order;
pub use permit::Permit;
pub use registry::Sites;
use role::{Post, Role};

use crate::hash;
use crate::metrics::Series;
use crate::services::Services;
use crate::setup::Rule;
use crate::target::Target;

pub struct Site {
    pub name: Arc<str>,
    services: Arc<Services>,
    state: Mutex<State>,
    /// Wakes the task that times the queue.
    sooner: Notify,
    /// Tells waiters of a hold, a pause, or a change of role in the fleet.
    changed: Notify,
    /// Whether the keeper already has this site on its list.
    unsaved: AtomicBool,
}

pub struct State {
    pub rule: Arc<Rule>,
    pub origin: Origin,
    pub memory: Memory,
    pub history: History,
    pub queue: Queue<Claimant>,
    /// When the queue's task will look next. `None` if there is no such task.
    next_look: Option<Moment>,
    pub last_target: Option<Arc<Target>>,
    pub last_used: Moment,
    /// Clients' requests lately, by which the busiest origins get metric series.
    pub busyness: u32,
    pub series: Option<Arc<Series>>,
    /// The strictest limit that robots.txt gave any client lately, and when to take a laxer one.
    robots_limit: (Option<Rate>, Moment),
    /// Set while a task sends probe requests for this site when they are due.
    pub prober: Option<Arc<Notify>>,
    pub post: Option<Box<Post>>,
}

/// A site as it is stored.
#[derive(Serialize, Deserialize)]
pub struct Document<'a> {
    pace: Cow<'a, Origin>,
    #[serde(default)]
    pages: Cow<'a, Memory>,
    #[serde(default)]
    history: Cow<'a, History>,
    /// The scheme and host last used, for a `probe.url` that is only a path.
    #[serde(default)]
    url: Option<String>,
}

/// Long enough that two scrapers with different limits in one robots.txt both get the stricter.
const ROBOTS_LIMIT_LINGERS: Duration = Duration::from_secs(600);

impl Site {
    fn new(name: Arc<str>, rule: Arc<Rule>, stored: Option<Document<'_>>, services: Arc<Services>) -> Self {
        let now = services.clock.now();
        let (origin, memory, history, url) = match stored {
            Some(Document { pace, pages, history, url }) => {
                let mut origin = pace.into_owned();
                origin.restarted(now, &rule.pace);
                (origin, pages.into_owned(), history.into_owned(), url)
            }
            None => (Origin::new(now, &rule.pace, hash::random()), Memory::default(), History::default(), None),
        };
        let state = State {
            post: Post::new(&services, &rule),
            rule,
            origin,
            memory,
            last_used: history.last_at().unwrap_or(now),
            history,
            queue: Queue::default(),
            next_look: None,
            last_target: url.and_then(|url| Target::of(&url.parse().ok()?).ok()).map(Arc::new),
            busyness: 0,
            series: None,
            robots_limit: (None, Moment::EPOCH),
            prober: None,
        };
        Self {
            name,
            services,
            state: Mutex::new(state),
            sooner: Notify::new(),
            changed: Notify::new(),
            unsaved: false.into(),
        }
    }

    /// For reading, and for what has no bearing on the pace. Anything else goes through [`Self::step`].
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes a change, and then does all that follows from it: lets waiters go, tells the story, and saves.
    pub fn step<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut state = self.state.lock();
        let (now, queued) = (self.services.clock.now(), state.waiting_here());
        let result = change(&mut state, now);
        if queued > 0 || state.waiting_here() > 0 {
            self.release_waiters(&mut state, now);
            self.services.count_queued(queued, state.waiting_here());
        }
        self.announce_events(&mut state);
        if state.origin.take_dirty() | state.memory.take_dirty() {
            self.save();
        }
        self.publish_soon(&mut state);
        result
    }

    pub fn save(self: &Arc<Self>) {
        if !self.unsaved.swap(true, Relaxed) {
            self.services.keeper.save_site(self.clone());
        }
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let state = self.state.lock();
        self.unsaved.store(false, Relaxed);
        serde_json::to_string(&Document {
            pace: Cow::Borrowed(&state.origin),
            pages: Cow::Borrowed(&state.memory),
            history: Cow::Borrowed(&state.history),
            url: state.last_target.as_ref().map(ToString::to_string),
        })
    }

    /// The site's own metric series if there is room for them, else those of "other".
    pub fn series(&self, state: &mut State) -> Arc<Series> {
        state.series.get_or_insert_with(|| self.services.metrics.series_for(&self.name)).clone()
    }

    /// Moves to a rule from a later reload. In a fleet, the others must hear of it, so the role is sought anew.
    pub fn follow(&self, state: &mut State, rule: &Arc<Rule>, now: Moment) {
        if rule.generation <= state.rule.generation {
            return;
        }
        if let Some(post) = &mut state.post {
            let is_the_same = post.own_rule.pace.policy == rule.pace.policy && !post.policies_differ;
            post.own_rule = rule.clone();
            if !is_the_same {
                self.give_up_role(state, now);
            }
        }
        if state.rule.pace.policy.observe != rule.pace.policy.observe {
            state.post = Post::new(&self.services, rule);
        }
        state.rule = rule.clone();
        state.origin.reconfigure(now, &rule.pace);
        state.robots_limit.1 = Moment::EPOCH;
        state.prober.iter().for_each(|prober| prober.notify_one());
    }

    /// Sends every waiter away, for a shutdown.
    pub fn close(self: &Arc<Self>) {
        self.step(|state, now| {
            self.give_up_role(state, now);
            state.queue.drain().for_each(drop);
        });
    }

    /// `true` if one of them was pushback.
    fn announce_events(&self, state: &mut State) -> bool {
        let events = state.origin.take_events();
        let pushed_back = events.iter().any(|event| matches!(event.kind, EventKind::Pushback { .. }));
        // What happens to a copy also happens to the leader's original, and is told there.
        if !state.is_a_copy() {
            events.into_iter().for_each(|event| self.announce(state, event));
        }
        pushed_back
    }

    fn announce(&self, state: &mut State, event: Event) {
        match event.kind {
            EventKind::Pushback { signal, .. } => self.series(state).count_pushback(signal),
            EventKind::Held { .. } => self.changed.notify_waiters(),
            EventKind::ProbeStarted { trigger, .. } => {
                self.series(state).count_probe(trigger);
                state.prober.iter().for_each(|prober| prober.notify_one());
            }
            _ => {}
        }
        let exit = event.exit.and_then(|id| state.rule.exits.identity(id)).cloned();
        if let Some(Role::Leading(lead)) = state.role_mut() {
            lead.note(&event.kind);
        }
        let entry = Entry::new(&event, exit);
        self.tell(state, &entry);
        state.history.add(entry);
    }

    fn tell(&self, state: &State, entry: &Entry) {
        // With one exit, naming it in every line says nothing.
        let exit = entry.exit.as_deref().filter(|_| state.rule.exits.identities() > 1);
        if entry.notable {
            self.services.journal.tell(Some(&self.name), exit, entry.text.clone());
        } else {
            tracing::debug!(origin = &*self.name, exit, "{}", entry.text);
        }
    }
}

impl State {
    pub fn limit_by_robots(&mut self, limit: Option<Rate>, now: Moment) {
        let (current, lapses) = self.robots_limit;
        let is_as_strict = current.is_none_or(|current| limit.is_some_and(|limit| limit <= current));
        if is_as_strict || now >= lapses {
            if limit != current || now >= lapses {
                self.origin.set_robots_limit(now, &self.rule.pace, limit);
            }
            self.robots_limit = (limit, now + ROBOTS_LIMIT_LINGERS);
        }
    }
}
