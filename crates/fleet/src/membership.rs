//! Whether an instance may rely on Redis, and how many instances there are.
//!
//! Each beat that Redis answers renews a lease. Leaders and followers send only under a lease, and the others take an
//! instance for dead a second after its lease has ended, so an origin never has two leaders.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use pace::Moment;

use crate::effect::{InstanceId, Link, Mode};

pub struct Membership {
    link: Link,
    session: Option<Session>,
    /// The last connection that joined the fleet.
    previous: Option<InstanceId>,
    instances: NonZeroU32,
    /// The most members seen lately, and when. Instances that lost Redis a moment before us still count.
    most_members: Option<(NonZeroU32, Moment)>,
    last_tick: Moment,
    /// When this process last woke from being frozen, until Redis has answered a beat sent since.
    woke_at: Option<Moment>,
    changes: Vec<Change>,
}

/// One connection's time in the fleet.
struct Session {
    id: InstanceId,
    has_sent_join: bool,
    next_beat: Moment,
    /// Since when an answer has been owed.
    last_answer: Moment,
    lease_until: Moment,
    /// When sharing may start, if beats are answered in time until then.
    share_from: Moment,
    /// Redis answers, but too late for a lease.
    is_slow: bool,
    members: BTreeSet<InstanceId>,
}

/// Tells Redis that this instance is alive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Beat {
    pub is_joining: bool,
    /// Set when joining after a break. Those who join then stay apart until all have had time to return.
    pub replaces: Option<InstanceId>,
    /// This instance is apart although it reaches Redis, so nobody may use a whole rate.
    pub is_slow: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BeatReply {
    /// For how long those who have just joined stay apart.
    pub quiet_for: Duration,
    /// For how long everyone stays apart, because a member is slow.
    pub slow_for: Duration,
    /// `None` if they have not changed.
    pub members: Option<Vec<InstanceId>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The link has a new epoch, so every replica needs an update.
    Link,
    Gone(InstanceId),
}

impl Membership {
    /// Redis takes an instance for dead after this long without a beat.
    pub const LAPSE: Duration = Duration::from_millis(2500);
    /// For how long a beat that replaces another, or is slow, keeps instances apart.
    pub const QUIET: Duration = Duration::from_secs(2);

    pub fn new(now: Moment) -> Self {
        Self {
            link: Link {
                mode: Mode::Apart { share: ASSUMED_INSTANCES, from: now + FIRST_CONNECTION_WITHIN },
                epoch: 0,
            },
            session: None,
            previous: None,
            instances: ASSUMED_INSTANCES,
            most_members: None,
            last_tick: now,
            woke_at: None,
            changes: Vec::new(),
        }
    }

    pub fn link(&self) -> Link {
        self.link
    }

    /// As last known.
    pub fn instances(&self) -> NonZeroU32 {
        self.instances
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn on_connected(&mut self, id: InstanceId, now: Moment) {
        self.last_tick = now;
        self.session = Some(Session {
            id,
            has_sent_join: false,
            next_beat: now,
            last_answer: now,
            lease_until: Moment::EPOCH,
            share_from: Moment::EPOCH,
            is_slow: false,
            members: BTreeSet::new(),
        });
    }

    pub fn on_disconnected(&mut self, now: Moment) {
        self.session = None;
        self.go_apart(now + OTHERS_NOTICE_BREAK);
    }

    /// Whether the connection has been silent for so long that a new one should be made.
    pub fn is_connection_dead(&self, now: Moment) -> bool {
        self.session.as_ref().is_some_and(|session| now.since(session.last_answer) > DEAD_AFTER)
    }

    /// When to call [`Self::tick`] again, while there is a connection.
    pub fn next_tick(&self) -> Moment {
        let next = self.last_tick + TICK;
        self.session.as_ref().map_or(next, |session| next.min(session.next_beat))
    }

    /// Call first after every wait, before any input is handled. Returns a beat to send.
    pub fn tick(&mut self, now: Moment) -> Option<Beat> {
        let session = self.session.as_mut()?;
        if now.since(std::mem::replace(&mut self.last_tick, now)) > FRESH_FOR {
            self.woke_at = Some(now);
            session.next_beat = now;
            session.last_answer = now;
        }
        if session.lease_until != Moment::EPOCH && now >= session.lease_until {
            session.lease_until = Moment::EPOCH;
            session.is_slow = self.woke_at.is_none();
            session.next_beat = now;
            self.go_apart(now + OTHERS_NOTICE_SLOWNESS);
        }
        self.refresh(now);

        let session = self.session.as_mut().filter(|session| now >= session.next_beat)?;
        session.next_beat = now + BEAT_EVERY;
        let is_joining = !std::mem::replace(&mut session.has_sent_join, true);
        // The others did not notice a freeze, and have nothing to return from.
        let replaces = self.previous.filter(|_| is_joining && self.woke_at.is_none());
        Some(Beat { is_joining, replaces, is_slow: session.is_slow })
    }

    /// Call after the messages that came before the reply have been handled.
    pub fn on_beat_reply(&mut self, sent: Moment, reply: BeatReply, now: Moment) {
        let Some(session) = &mut self.session else { return };
        session.last_answer = now;
        self.previous = Some(session.id);
        if self.woke_at.is_some_and(|woke_at| sent < woke_at) {
            // The reply may have waited out the freeze, and says nothing about now.
            return self.count_members(reply.members, now);
        }
        self.woke_at = None;
        let is_shared = matches!(self.link.mode, Mode::Shared { .. });
        if is_shared || now.since(sent) <= MAX_ROUND_TRIP_TO_SHARE {
            session.lease_until = sent + LEASE;
            session.is_slow = false;
        } else {
            session.is_slow = true;
        }
        let wait = if is_shared { reply.slow_for } else { reply.slow_for.max(reply.quiet_for) };
        session.share_from = if wait.is_zero() { session.share_from.min(now) } else { now + wait };
        if !reply.slow_for.is_zero() {
            self.go_apart(now + OTHERS_NOTICE_SLOWNESS);
        }
        self.count_members(reply.members, now);
        self.refresh(now);
    }

    /// Starts sharing when it is time to, and keeps a shared link fresh.
    fn refresh(&mut self, now: Moment) {
        let Some(session) = &self.session else { return };
        if self.woke_at.is_some() || session.is_slow || now >= session.lease_until || now < session.share_from {
            return;
        }
        if let Mode::Apart { .. } = self.link.mode {
            self.link.epoch += 1;
            self.changes.push(Change::Link);
            self.instances = count(&session.members);
            if let Some((_, seen)) = &mut self.most_members {
                *seen = now;
            }
        }
        self.link.mode = Mode::Shared { fresh_until: session.lease_until.min(now + FRESH_FOR) };
    }

    fn go_apart(&mut self, from: Moment) {
        if let Mode::Shared { .. } = self.link.mode {
            self.instances = self.most_members.map_or(ASSUMED_INSTANCES, |(most, _)| most);
            self.link = Link { mode: Mode::Apart { share: self.instances, from }, epoch: self.link.epoch + 1 };
            self.changes.push(Change::Link);
        }
    }

    fn count_members(&mut self, members: Option<Vec<InstanceId>>, now: Moment) {
        let Some(session) = &mut self.session else { return };
        if let Some(members) = members {
            let before = std::mem::replace(&mut session.members, BTreeSet::from_iter(members));
            self.changes.extend(before.difference(&session.members).map(|&gone| Change::Gone(gone)));
        }
        let members = count(&session.members);
        let is_shared = matches!(self.link.mode, Mode::Shared { .. });
        if is_shared {
            self.instances = members;
        }
        let is_outdated = |seen: Moment| is_shared && now > seen + MEMBERS_REMEMBERED_FOR;
        if self.most_members.is_none_or(|(most, seen)| members >= most || is_outdated(seen)) {
            self.most_members = Some((members, now));
        }
    }
}

fn count(members: &BTreeSet<InstanceId>) -> NonZeroU32 {
    NonZeroU32::new(members.len() as u32).unwrap_or(NonZeroU32::MIN)
}

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// From when a beat was sent. With a beat every half second, round trips of up to a second keep it.
const LEASE: Duration = Duration::from_millis(1500);
/// Under what keeps a lease, so that an instance at the edge does not go in and out.
const MAX_ROUND_TRIP_TO_SHARE: Duration = Duration::from_millis(850);
/// A process that misses its ticks for `FRESH_FOR` was frozen, and sends nothing until it has caught up.
const TICK: Duration = Duration::from_millis(100);
const FRESH_FOR: Duration = Duration::from_millis(300);
/// The others notice a closed or emptied Redis at most one beat later.
const OTHERS_NOTICE_BREAK: Duration = Duration::from_millis(600);
/// Within one lease, the others have either heard that an instance is slow or lost their own.
const OTHERS_NOTICE_SLOWNESS: Duration = Duration::from_millis(1600);
const DEAD_AFTER: Duration = Duration::from_secs(3);
const MEMBERS_REMEMBERED_FOR: Duration = Duration::from_secs(10);
/// An instance that has never seen Redis cannot know how many others there are.
const ASSUMED_INSTANCES: NonZeroU32 = NonZeroU32::new(10).unwrap();
const FIRST_CONNECTION_WITHIN: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment::from_unix(Duration::from_millis(1_000_000 + millis))
    }

    fn reply(slow_for: Duration) -> BeatReply {
        BeatReply { quiet_for: Duration::ZERO, slow_for, members: Some(vec![1, 2, 3]) }
    }

    fn sharing() -> Membership {
        let mut membership = Membership::new(at(0));
        membership.on_connected(1, at(0));
        assert_eq!(membership.tick(at(0)), Some(Beat { is_joining: true, replaces: None, is_slow: false }));
        membership.on_beat_reply(at(0), reply(Duration::ZERO), at(1));
        assert_eq!(membership.link().mode, Mode::Shared { fresh_until: at(301) });
        membership
    }

    #[test]
    fn after_a_short_freeze_nothing_is_sent_until_redis_has_answered_again() {
        let mut membership = sharing();
        assert!(membership.tick(at(900)).is_some());
        assert_eq!(membership.link(), Link { mode: Mode::Shared { fresh_until: at(301) }, epoch: 1 });
        membership.on_beat_reply(at(900), reply(Duration::ZERO), at(901));
        assert_eq!(membership.link(), Link { mode: Mode::Shared { fresh_until: at(1201) }, epoch: 1 });
    }

    #[test]
    fn a_lease_that_runs_out_says_so_and_waits_for_the_others_to_hear() {
        let mut membership = sharing();
        let beats: Vec<_> = (1..=15).filter_map(|tick| membership.tick(at(100 * tick))).collect();
        assert_eq!(beats.iter().map(|beat| beat.is_slow).collect::<Vec<_>>(), [false, false, true]);
        assert_eq!(membership.link().mode, Mode::Apart { share: NonZeroU32::new(3).unwrap(), from: at(3100) });
    }

    #[test]
    fn one_slow_member_takes_the_others_apart() {
        let mut membership = sharing();
        membership.on_beat_reply(at(0), reply(Membership::QUIET), at(2));
        assert!(matches!(membership.link().mode, Mode::Apart { .. }));
    }
}
