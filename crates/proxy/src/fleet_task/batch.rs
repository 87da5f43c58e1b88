//! Commands gathered for one round trip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleet::{InstanceId, SaveReceipt, Urgency, wire};
use pace::Moment;
use schema::message::{Envelope, Message, Outcome};
use store::{Step, StepReply, Stored};
use tokio::sync::oneshot;

use crate::fleet_link::Command;
use crate::origin::{OriginHandle, OriginTable};

pub struct Batch {
    me: InstanceId,
    steps: Vec<(Step, OnReply)>,
    /// By recipient. `None` is everyone.
    messages: BTreeMap<Option<InstanceId>, Vec<Envelope>>,
    to_publish: Vec<Arc<str>>,
    to_publish_with_beat: Vec<Arc<str>>,
    pub due: Option<Moment>,
}

/// What to do with a step's reply.
pub enum OnReply {
    Nothing,
    Beat {
        sent: Moment,
    },
    Claim {
        origin: Arc<str>,
        term: u64,
    },
    Save(Arc<OriginHandle>, SaveReceipt),
    /// If nobody heard the message, that instance is gone.
    CheckHeard(InstanceId),
    Forward(oneshot::Sender<StepReply>),
}

impl Batch {
    pub fn new(me: InstanceId) -> Self {
        let (steps, messages, to_publish, to_publish_with_beat) = Default::default();
        Self { me, steps, messages, to_publish, to_publish_with_beat, due: None }
    }

    pub fn add(&mut self, command: Command, now: Moment) {
        let mut due = now;
        match command {
            Command::Claim { origin, term } => {
                self.steps.push((Step::Claim { origin: origin.clone() }, OnReply::Claim { origin, term }));
            }
            Command::Publish { origin, urgency: Urgency::AtOnce } => self.to_publish.push(origin),
            Command::Publish { origin, urgency: Urgency::WithNextBeat } => {
                return self.to_publish_with_beat.push(origin);
            }
            Command::Step(step, reply) => self.steps.push((step, reply.map_or(OnReply::Nothing, OnReply::Forward))),
            Command::Leave(reply) => self.steps.push((Step::Expel(self.me), OnReply::Forward(reply))),
            Command::Send { origin, to, message } => {
                if can_wait(&message) {
                    due = now + WAIT_FOR_COMPANY;
                }
                self.add_message(&origin, to, message);
            }
        }
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    /// A beat is being sent, so what waits for one is due.
    pub fn on_beat(&mut self, now: Moment) {
        self.to_publish.append(&mut self.to_publish_with_beat);
        self.due = Some(now);
    }

    /// Saves the origins that asked for it. Their commands may follow, so take those in before [`Self::take`].
    pub fn add_publications(&mut self, origins: &OriginTable) {
        for name in self.to_publish.split_off(self.to_publish.len().saturating_sub(MAX_PUBLISHED)) {
            let Some(origin) = origins.resident(&name) else { continue };
            let Some(publication) = origin.publication(self.me) else { continue };
            let wire::Stored { state, document, story, age } = publication.stored;
            let stored = Stored { state, document, story, age };
            let save = Step::Save { origin: name.clone(), stored, keep_for: publication.keep_for };
            self.steps.push((save, OnReply::Save(origin, publication.receipt)));
            for (to, message) in publication.messages {
                self.add_message(&name, to, message);
            }
        }
    }

    /// Steps go before messages, so that what a message speaks of is in Redis when it arrives.
    pub fn take(&mut self, now: Moment) -> Vec<(Step, OnReply)> {
        for (to, envelopes) in std::mem::take(&mut self.messages) {
            let send = Step::Send { to, message: wire::write(self.me, now, envelopes) };
            self.steps.push((send, to.map_or(OnReply::Nothing, OnReply::CheckHeard)));
        }
        self.due = (!self.to_publish.is_empty()).then_some(now);
        std::mem::take(&mut self.steps)
    }

    fn add_message(&mut self, origin: &str, to: Option<InstanceId>, message: Message) {
        self.messages.entry(to).or_default().push(Envelope { origin: origin.to_owned(), message });
    }
}

/// The end of an ordinary request can wait a moment and travel with the next one's start.
fn can_wait(message: &Message) -> bool {
    match message {
        Message::Done { .. } => true,
        Message::Report { report, .. } => matches!(report.outcome, Outcome::Clean) && report.retry_after.is_none(),
        _ => false,
    }
}

/// Long enough for a scraper's next request to come, and short enough not to tie up the slot that it frees.
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(5);
/// A round trip must stay short, or the beat behind it is late.
const MAX_PUBLISHED: usize = 200;
