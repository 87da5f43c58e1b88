//! What `steps.lua` does, for one origin.

use std::collections::BTreeMap;
use std::time::Duration;

use curtsy_fleet::{Beat, BeatReply, InstanceId, Membership, Stored};

#[derive(Default)]
pub struct Redis {
    last_beats: BTreeMap<InstanceId, Duration>,
    quiet_until: Duration,
    slow_until: Duration,
    leader: Option<InstanceId>,
    stored: Stored,
    saved_at: Duration,
}

pub enum Step {
    Beat(Beat),
    Claim,
    Resign,
    Save(Stored),
    Expel(InstanceId),
}

pub enum Reply {
    Alive(BeatReply),
    /// The instance had been taken for dead.
    Forgotten,
    Leader(InstanceId, Stored),
    Done(bool),
}

impl Redis {
    pub fn run(&mut self, caller: InstanceId, step: Step, now: Duration) -> Reply {
        match step {
            Step::Beat(beat) => self.beat(caller, beat, now),
            Step::Claim => {
                let is_alive =
                    |id: &InstanceId| self.last_beats.get(id).is_some_and(|at| *at + Membership::LAPSE > now);
                let leader = self.leader.filter(is_alive).unwrap_or(caller);
                self.leader = Some(leader);
                Reply::Leader(leader, Stored { age: now - self.saved_at, ..self.stored.clone() })
            }
            Step::Resign => Reply::Done(self.leader.take_if(|leader| *leader == caller).is_some()),
            Step::Save(_) if self.leader != Some(caller) => Reply::Done(false),
            Step::Save(mut stored) => {
                if stored.story.is_empty() {
                    stored.story = std::mem::take(&mut self.stored.story);
                }
                (self.stored, self.saved_at) = (stored, now);
                Reply::Done(true)
            }
            Step::Expel(member) => Reply::Done(self.last_beats.remove(&member).is_some()),
        }
    }

    fn beat(&mut self, caller: InstanceId, beat: Beat, now: Duration) -> Reply {
        self.last_beats.retain(|_, at| *at + Membership::LAPSE > now);
        if !beat.is_joining && !self.last_beats.contains_key(&caller) {
            return Reply::Forgotten;
        }
        self.last_beats.insert(caller, now);
        if let Some(previous) = beat.replaces {
            self.last_beats.remove(&previous);
            if self.quiet_until <= now {
                self.quiet_until = now + Membership::QUIET;
            }
        }
        if beat.is_slow {
            self.slow_until = now + Membership::QUIET;
        }
        Reply::Alive(BeatReply {
            quiet_for: self.quiet_until.saturating_sub(now),
            slow_for: self.slow_until.saturating_sub(now),
            members: Some(self.last_beats.keys().copied().collect()),
        })
    }
}
