//! Several instances that look like one to a site.
//!
//! For each origin one instance leads: it runs the controller and the queue for all, and lends tickets to the others
//! through Redis. They keep a copy of its state, on which each runs at its share while Redis is away, and from which
//! the next leader carries on. `site::role` has the roles; this module carries their messages.

mod batch;
mod courier;
mod message;
mod shared;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use pace::Moment;
use parking_lot::Mutex;
use store::{Answer, InstanceId, Step};
use tokio::sync::{mpsc, oneshot};

pub use message::{Copy, Letter, Message, is_news};

use crate::budget::Line;
use crate::report::FleetStatus;
use crate::settings::FleetSettings;
use crate::site::Site;

pub struct Fleet {
    settings: FleetSettings,
    standing: Mutex<Standing>,
    /// The share while apart, else 0, for the budgets.
    ration: Arc<AtomicU32>,
    pub instances: AtomicU32,
    pub round_trips: AtomicU64,
    errands: mpsc::UnboundedSender<Errand>,
    /// The courier takes it.
    outbox: Mutex<Option<mpsc::UnboundedReceiver<Errand>>>,
    /// Budgets in use, whose last bytes may not have reached Redis yet.
    lines: Mutex<HashMap<Arc<str>, Line>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Shared,
    /// Until `from`, a leader elsewhere may not have noticed, and may still be using the whole rate.
    Apart {
        share: NonZeroU32,
        from: Moment,
    },
}

/// Something for the courier to take to Redis.
pub enum Errand {
    Claim(Arc<Site>),
    /// Save a led site and bring its followers up to date: now, or with the next beat.
    Publish {
        site: Arc<Site>,
        at_once: bool,
    },
    Tell(Option<InstanceId>, Letter),
    /// Take this instance off the roster, and say when that is done.
    Leave(oneshot::Sender<Answer>),
    Step(Step, Option<oneshot::Sender<Answer>>),
}

/// An instance that has never seen Redis cannot know how many others there are.
const ASSUMED_INSTANCES: NonZeroU32 = NonZeroU32::new(10).unwrap();
const FIRST_CONNECTION_WITHIN: Duration = Duration::from_secs(1);

impl Fleet {
    pub fn new(settings: FleetSettings, ration: Arc<AtomicU32>, now: Moment) -> Self {
        let (errands, outbox) = mpsc::unbounded_channel();
        Self {
            settings,
            standing: Mutex::new(Standing::Apart { share: ASSUMED_INSTANCES, from: now + FIRST_CONNECTION_WITHIN }),
            ration,
            instances: ASSUMED_INSTANCES.get().into(),
            round_trips: 0.into(),
            errands,
            outbox: Mutex::new(Some(outbox)),
            lines: Mutex::default(),
        }
    }

    pub fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    pub fn is_shared(&self) -> bool {
        self.standing() == Standing::Shared
    }

    pub fn status(&self) -> FleetStatus {
        let mode = if self.is_shared() { "shared" } else { "apart" };
        FleetStatus { mode: mode.to_owned(), instances: self.instances.load(Relaxed) }
    }

    pub fn send(&self, errand: Errand) {
        let _ = self.errands.send(errand);
    }

    pub fn tell(&self, to: InstanceId, site: &Arc<str>, message: Message) {
        self.send(Errand::Tell(Some(to), Letter { site: site.clone(), message }));
    }

    /// The step is on its way when this returns. The answer is `None` if Redis is away.
    fn ask(&self, step: Step) -> impl Future<Output = Option<Answer>> + use<> {
        let (sender, answer) = oneshot::channel();
        if self.is_shared() {
            self.send(Errand::Step(step, Some(sender)));
        }
        async { answer.await.ok() }
    }

    fn stand(&self, standing: Standing) {
        *self.standing.lock() = standing;
        self.ration.store(if let Standing::Apart { share, .. } = standing { share.get() } else { 0 }, Relaxed);
    }
}
