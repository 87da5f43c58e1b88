//! What is kept about an origin beside its pace, and how a replica's effects are carried out.

use std::sync::Arc;
use std::time::Duration;

use fleet::{Admission, Effect};
use pace::{ClockOffset, Event, EventKind, Moment, Role, Rules};
use schema::format1::Story;
use tokio::sync::{Notify, oneshot};

use super::history::{Entry, History};
use super::stalls::Stalls;
use super::waiters::Waiters;
use crate::base::kept_request::Memory;
use crate::base::target::Target;
use crate::fleet_link::Command;
use crate::metrics::Series;
use crate::services::Services;
use crate::setup::Rule;

/// How a waiting request is told that it may go.
pub type Wakeup = oneshot::Sender<Admission>;

pub struct Details {
    pub rule: Arc<Rule>,
    pub pages: Memory,
    pub history: History,
    pub stalls: Stalls,
    /// Set while requests wait, and for a moment longer.
    pub waiters: Option<Box<Waiters>>,
    pub last_target: Option<Arc<Target>>,
    pub last_used: Moment,
    /// Clients' requests lately, by which the busiest origins get metric series.
    pub recent_requests: u32,
    pub series: Option<Arc<Series>>,
    /// Set while a task sends probe requests for this origin when they are due.
    pub prober: Option<Arc<Notify>>,
    /// The last change of groups whose commitments have been taken over.
    pub regrouped_at: Moment,
    /// A request from then on has it saved, so that a stored origin which is in use does not look old.
    pub renew_at: Moment,
    /// Set while the host is a member of a server.
    pub role: Option<Role>,
}

/// What carrying out effects leaves for the origin's handle to do.
#[derive(Default)]
pub struct FollowUp {
    pub wake_waiters: bool,
    pub save: bool,
}

impl Details {
    pub fn new(rule: Arc<Rule>, now: Moment) -> Self {
        Self {
            rule,
            pages: Memory::default(),
            history: History::default(),
            stalls: Stalls::default(),
            waiters: None,
            last_target: None,
            last_used: now,
            recent_requests: 0,
            series: None,
            prober: None,
            regrouped_at: Moment::EPOCH,
            renew_at: Moment::NEVER,
            role: None,
        }
    }

    /// The rules for the origin's own controller.
    pub fn pace_rules(&self) -> Rules {
        let configured = &self.rule.pace;
        match self.role {
            Some(role) if self.rule.server_class.is_some() => {
                Rules { policy: Arc::new(role.policy(&configured.policy)), pool: configured.pool.clone() }
            }
            _ => configured.clone(),
        }
    }

    /// The origin's own metric series if there is room for them, else those of "other".
    pub fn series(&mut self, name: &Arc<str>, services: &Services) -> &Arc<Series> {
        self.series.get_or_insert_with(|| services.metrics.series_for(name))
    }

    pub fn wake_prober(&self) {
        if let Some(prober) = &self.prober {
            prober.notify_one();
        }
    }

    pub fn carry_out(&mut self, effects: Vec<Effect<Wakeup>>, name: &Arc<str>, services: &Services) -> FollowUp {
        let mut follow_up = FollowUp::default();
        for effect in effects {
            match effect {
                // A waiter is cancelled before it stops listening, so the admission always arrives.
                Effect::Admit(waiter, admission) => drop(waiter.send(admission)),
                Effect::Event(event) => {
                    follow_up.wake_waiters |= matches!(event.kind, EventKind::Held { .. } | EventKind::Paused);
                    self.record(&event, name, services);
                }
                Effect::Story(story, clock) => {
                    let has_changed = self.take_story(story, clock, name, services);
                    follow_up.wake_waiters |= has_changed;
                    follow_up.save |= has_changed;
                }
                Effect::Forgotten => {
                    self.pages = Memory::default();
                    self.history.clear();
                }
                // A member's role reaches the other instances a moment later.
                Effect::PoliciesDiffer if self.role.is_some() => {}
                Effect::PoliciesDiffer => {
                    let text =
                        "The fleet's instances have different policies for this origin; the stricter one applies.";
                    services.notices.warn(Some(name), None, text.to_owned());
                }
                Effect::Unreadable => services.notices.hint_unreadable_fleet_data(),
                Effect::Progress => {
                    follow_up.wake_waiters = true;
                    self.wake_prober();
                }
                Effect::Send(..) | Effect::Claim { .. } | Effect::Resign | Effect::Publish(_) => {
                    if let (Some(fleet), Some(command)) = (&services.fleet, Command::of_effect(name, effect)) {
                        fleet.send(command);
                    }
                }
            }
        }
        follow_up
    }

    /// Adds to the history, and tells the log.
    pub fn add_entry(&mut self, entry: Entry, name: &str, services: &Services) {
        self.log(&entry, name, services);
        self.history.add(entry);
    }

    fn record(&mut self, event: &Event, name: &Arc<str>, services: &Services) {
        match event.kind {
            EventKind::Pushback { signal } => self.series(name, services).count_pushback(signal),
            EventKind::ProbeStarted { trigger } => {
                self.series(name, services).count_probe(trigger);
                self.wake_prober();
            }
            _ => {}
        }
        let exit = event.exit.and_then(|id| self.rule.exits.identity(id)).cloned();
        self.add_entry(Entry::of_event(event, exit), name, services);
    }

    /// Takes a leader's events, and logs those that have only just happened. Returns whether there were new ones.
    fn take_story(&mut self, story: Story, clock: ClockOffset, name: &str, services: &Services) -> bool {
        let known = self.history.event_count;
        self.history.take_story(story, clock);
        let recently = services.clock.now() - RECENT;
        for entry in self.history.events_after(known).filter(|entry| entry.at > recently) {
            self.log(entry, name, services);
        }
        self.history.event_count != known
    }

    fn log(&self, entry: &Entry, name: &str, services: &Services) {
        // With one exit, naming it in every line says nothing.
        let exit = entry.exit.as_deref().filter(|_| self.rule.exits.identities() > 1);
        if entry.notable {
            services.notices.tell(Some(name), exit, entry.text.clone());
        } else {
            tracing::debug!(origin = name, exit, "{}", entry.text);
        }
    }
}

const RECENT: Duration = Duration::from_secs(5);
