//! Errands gathered for one round trip.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use pace::Moment;
use store::{Answer, InstanceId, Step};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Errand, Letter, Message, message};
use crate::site::{Publication, Site};

#[derive(Default)]
pub struct Batch {
    steps: Vec<(Step, Then)>,
    letters: HashMap<Option<InstanceId>, Vec<Letter>>,
    to_publish: Vec<Arc<Site>>,
    /// Sites to publish with the next beat.
    later: Vec<Arc<Site>>,
    pub due: Option<Instant>,
}

/// What to do with a step's answer.
pub enum Then {
    Nothing,
    Beat,
    Settle(Arc<Site>),
    /// If the save was refused, the site has another leader.
    CheckLead(Arc<Site>),
    /// If nobody heard the message, that instance is gone.
    CheckHeard(InstanceId),
    Reply(oneshot::Sender<Answer>),
}

/// Long enough for a scraper's next request to come, and short enough not to tie up the slot that it frees.
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(5);
/// A round trip must stay short, or the beat behind it is late.
const MOST_PUBLISHED: usize = 200;

impl Batch {
    pub fn add(&mut self, errand: Errand, me: InstanceId) {
        let mut wait = Duration::ZERO;
        match errand {
            Errand::Claim(site) => self.steps.push((Step::Claim { origin: site.name.clone() }, Then::Settle(site))),
            Errand::Publish { site, at_once: true } => self.to_publish.push(site),
            Errand::Publish { site, at_once: false } => return self.later.push(site),
            Errand::Step(step, reply) => self.steps.push((step, reply.map_or(Then::Nothing, Then::Reply))),
            Errand::Leave(reply) => self.steps.push((Step::Expel(me), Then::Reply(reply))),
            Errand::Tell(to, letter) => {
                wait = if letter.message.can_wait() { WAIT_FOR_COMPANY } else { wait };
                self.letters.entry(to).or_default().push(letter);
            }
        }
        let due = Instant::now() + wait;
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    pub fn add_beat(&mut self, beat: Step) {
        self.steps.insert(0, (beat, Then::Beat));
        self.to_publish.append(&mut self.later);
        self.due = Some(Instant::now());
    }

    /// Steps go before letters, so that what a letter speaks of is in Redis when it arrives.
    pub fn take(&mut self, me: InstanceId, now: Moment) -> (Vec<Step>, Vec<Then>) {
        for site in self.to_publish.split_off(self.to_publish.len().saturating_sub(MOST_PUBLISHED)) {
            let Some(publication) = site.publication() else { continue };
            self.steps.push((save(&site.name, &publication, me, now), Then::CheckLead(site.clone())));
            let Publication { copy, followers, is_news, .. } = publication;
            let states =
                followers.into_iter().map(|(to, heard)| (Some(to), Message::State { heard, copy: copy.clone() }));
            for (to, message) in states.chain(is_news.then(|| (None, Message::News(copy.clone())))) {
                self.letters.entry(to).or_default().push(Letter { site: site.name.clone(), message });
            }
        }
        for (to, letters) in self.letters.drain() {
            let send = Step::Send { to, message: message::write(me, now, letters) };
            self.steps.push((send, to.map_or(Then::Nothing, Then::CheckHeard)));
        }
        self.due = (!self.to_publish.is_empty()).then(Instant::now);
        self.steps.drain(..).unzip()
    }
}

impl Publication {
    /// For a leader that is about to stand down, and cannot wait for its turn in a batch.
    pub fn last_save(&self, origin: &Arc<str>, now: Moment) -> Errand {
        Errand::Step(save(origin, self, 0, now), None)
    }
}

fn save(origin: &Arc<str>, publication: &Publication, me: InstanceId, now: Moment) -> Step {
    let copy = &publication.copy;
    Step::Save {
        origin: origin.clone(),
        state: message::write(me, now, [&copy.origin]),
        story: copy.story.as_ref().map(|story| message::write(me, now, [story])),
        keep_for: publication.keep_for,
    }
}
