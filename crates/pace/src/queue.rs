//! The requests that wait for one origin.

use std::collections::{BTreeMap, BTreeSet};

use crate::ticket::{Obstacle, Stop};
use crate::{Kind, Moment, Origin, Rules, Ticket, Wait, Want};

/// First in, first out, with retries ahead and our own probes behind. A waiter that something of its own holds up
/// steps into a siding and lets the others pass; only the head of a siding is ever looked at again.
#[derive(Debug)]
pub struct Queue<W> {
    /// Most origins have nobody waiting.
    yard: Option<Box<Yard<W>>>,
    arrivals: u64,
}

/// A waiter's place in its queue. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u64);

#[derive(Debug)]
struct Yard<W> {
    waiters: BTreeMap<Place, Waiter<W>>,
    /// Those to try next: all that are in no siding, and the head of each siding that may have cleared.
    line: BTreeSet<Place>,
    sidings: BTreeMap<Obstacle, Siding>,
    alarms: BTreeSet<(Moment, Obstacle)>,
    pool_revision: u32,
}

#[derive(Debug)]
struct Waiter<W> {
    want: Want,
    payload: W,
    siding: Option<Obstacle>,
}

#[derive(Debug, Default)]
struct Siding {
    places: BTreeSet<Place>,
    alarm: Option<Moment>,
}

impl<W> Queue<W> {
    pub fn push(&mut self, want: Want, payload: W) -> Place {
        self.arrivals += 1;
        let place = Place::new(want.kind, self.arrivals);
        let yard = self.yard.get_or_insert_with(|| {
            let (waiters, line, sidings, alarms) = Default::default();
            Box::new(Yard { waiters, line, sidings, alarms, pool_revision: 0 })
        });
        yard.waiters.insert(place, Waiter { want, payload, siding: None });
        yard.line.insert(place);
        place
    }

    pub fn remove(&mut self, place: Place) -> Option<W> {
        let payload = self.yard.as_mut()?.take(place);
        self.yard.take_if(|yard| yard.waiters.is_empty());
        payload
    }

    pub fn len(&self) -> usize {
        self.yard.as_ref().map_or(0, |yard| yard.waiters.len())
    }

    pub fn is_empty(&self) -> bool {
        self.yard.is_none()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = W> + use<W> {
        self.yard.take().into_iter().flat_map(|yard| yard.waiters.into_values()).map(|waiter| waiter.payload)
    }

    /// Admits everyone who may leave now, and returns when to call again. Call it also after anything that changes the
    /// queue, the origin or its rules.
    pub fn release(
        &mut self,
        now: Moment,
        origin: &mut Origin,
        rules: &Rules,
        mut leave: impl FnMut(W, Ticket),
    ) -> Option<Moment> {
        let cleared = origin.take_cleared();
        let yard = self.yard.as_mut()?;
        let pool_changed = std::mem::replace(&mut yard.pool_revision, rules.pool.revision()) != yard.pool_revision;
        yard.wake(now, if pool_changed { Cleared::All } else { cleared });
        let mut alarm = None;
        while let Some(&place) = yard.line.first()
            && let Some(waiter) = yard.waiters.get(&place)
        {
            match origin.try_admit(now, rules, &waiter.want) {
                Ok(ticket) => {
                    yard.take(place).into_iter().zip([ticket]).for_each(|(payload, ticket)| leave(payload, ticket))
                }
                Err(Stop { obstacle: Some(obstacle), alarm, .. }) => yard.shunt(place, obstacle, alarm),
                Err(stop) => {
                    alarm = stop.alarm;
                    break;
                }
            }
        }
        let alarm = alarm.into_iter().chain(yard.alarms.first().map(|&(moment, _)| moment)).min();
        self.yard.take_if(|yard| yard.waiters.is_empty());
        alarm
    }

    /// The soonest that a newcomer could leave, counting those ahead of it, and the main reason for the wait.
    pub fn forecast(&self, now: Moment, origin: &Origin, rules: &Rules, want: &Want) -> Wait {
        let last = Place::new(want.kind, self.arrivals + 1);
        let ahead = |obstacle: Option<Obstacle>| {
            let Some(yard) = &self.yard else { return 0 };
            let places = match obstacle {
                Some(obstacle) => yard.sidings.get(&obstacle).map(|siding| &siding.places),
                None => Some(&yard.line),
            };
            // Few come after a client's first attempt, and few before anything else.
            places.map_or(0, |places| match want.kind {
                Kind::First | Kind::Probe => places.len() - places.range(last..).count(),
                Kind::Retry | Kind::Robots => places.range(..last).count(),
            })
        };
        origin.forecast(now, rules, want, ahead)
    }
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { yard: None, arrivals: 0 }
    }
}

impl Place {
    fn new(kind: Kind, arrival: u64) -> Self {
        let rank: u64 = match kind {
            Kind::Retry | Kind::Robots => 0,
            Kind::First => 1,
            Kind::Probe => 2,
        };
        Self(rank << 62 | arrival)
    }
}

impl<W> Yard<W> {
    fn take(&mut self, place: Place) -> Option<W> {
        let waiter = self.waiters.remove(&place)?;
        let was_awake = self.line.remove(&place);
        if let Some(obstacle) = waiter.siding {
            self.leave_siding(place, obstacle, was_awake);
        }
        Some(waiter.payload)
    }

    fn shunt(&mut self, place: Place, obstacle: Obstacle, alarm: Option<Moment>) {
        self.line.remove(&place);
        let before = self.waiters.get_mut(&place).and_then(|waiter| waiter.siding.replace(obstacle));
        if let Some(before) = before.filter(|&before| before != obstacle) {
            self.leave_siding(place, before, true);
        }
        self.sidings.entry(obstacle).or_default().places.insert(place);
        self.set_alarm(obstacle, alarm);
    }

    /// If the one who leaves `was_awake`, the obstacle may be gone for the next as well.
    fn leave_siding(&mut self, place: Place, obstacle: Obstacle, was_awake: bool) {
        let Some(siding) = self.sidings.get_mut(&obstacle) else { return };
        siding.places.remove(&place);
        if siding.places.is_empty() {
            self.set_alarm(obstacle, None);
            self.sidings.remove(&obstacle);
        } else if was_awake {
            self.line.extend(siding.places.first());
        }
    }

    fn set_alarm(&mut self, obstacle: Obstacle, alarm: Option<Moment>) {
        let Some(siding) = self.sidings.get_mut(&obstacle) else { return };
        if let Some(old) = std::mem::replace(&mut siding.alarm, alarm) {
            self.alarms.remove(&(old, obstacle));
        }
        self.alarms.extend(alarm.map(|moment| (moment, obstacle)));
    }

    fn wake(&mut self, now: Moment, cleared: Cleared) {
        let head = |siding: &Siding| siding.places.first().copied();
        while let Some(&(_, obstacle)) = self.alarms.first().filter(|&&(moment, _)| moment <= now) {
            self.set_alarm(obstacle, None);
            self.line.extend(self.sidings.get(&obstacle).and_then(head));
        }
        match cleared {
            Cleared::Nothing => {}
            Cleared::All => self.line.extend(self.sidings.values().filter_map(head)),
            Cleared::Exit(exit) => {
                let own = self.sidings.get(&Obstacle::Exit(exit));
                let shared = self.sidings.range(Obstacle::FreeExits..).map(|(_, siding)| siding);
                self.line.extend(own.into_iter().chain(shared).filter_map(head));
            }
        }
    }
}

/// Which obstacles may have gone since the queue last looked, other than by the passing of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cleared {
    Nothing,
    /// That exit's, and any that belongs to no one exit.
    Exit(crate::ExitId),
    #[default]
    All,
}

impl Cleared {
    pub fn add(&mut self, exit: crate::ExitId) {
        *self = if [Self::Nothing, Self::Exit(exit)].contains(self) { Self::Exit(exit) } else { Self::All };
    }
}
