//! How the rest of the proxy reaches Redis. `fleet_task` owns the connection, and carries out what is sent here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use fleet::{Effect, InstanceId, Link, Membership, Mode, Urgency};
use parking_lot::RwLock;
use schema::message::Message;
use store::{Step, StepReply};
use tokio::sync::{mpsc, oneshot};

pub struct FleetLink {
    link: RwLock<Link>,
    instances: AtomicU32,
    pub round_trips: AtomicU64,
    commands: mpsc::UnboundedSender<Command>,
}

pub enum Command {
    Claim {
        origin: Arc<str>,
        term: u64,
    },
    Publish {
        origin: Arc<str>,
        urgency: Urgency,
    },
    Send {
        origin: Arc<str>,
        to: Option<InstanceId>,
        message: Message,
    },
    Step(Step, Option<oneshot::Sender<StepReply>>),
    /// Take this instance off the roster, and say when that is done.
    Leave(oneshot::Sender<StepReply>),
}

impl FleetLink {
    pub fn new(membership: &Membership) -> (Arc<Self>, mpsc::UnboundedReceiver<Command>) {
        let (commands, receiver) = mpsc::unbounded_channel();
        let (link, instances) = (RwLock::new(membership.link()), membership.instances().get().into());
        (Arc::new(Self { link, instances, round_trips: 0.into(), commands }), receiver)
    }

    pub fn link(&self) -> Link {
        *self.link.read()
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.link().mode, Mode::Shared { .. })
    }

    pub fn instances(&self) -> u32 {
        self.instances.load(Relaxed)
    }

    pub fn update(&self, membership: &Membership) {
        self.instances.store(membership.instances().get(), Relaxed);
        *self.link.write() = membership.link();
    }

    /// It is dropped if there is no connection.
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    /// The step is on its way when this returns. The reply is `None` if Redis is away.
    pub fn ask(&self, step: Step) -> impl Future<Output = Option<StepReply>> + use<> {
        let (sender, reply) = oneshot::channel();
        if self.is_shared() {
            self.send(Command::Step(step, Some(sender)));
        }
        async { reply.await.ok() }
    }
}

impl Command {
    /// `None` for an effect that does not concern Redis.
    pub fn of_effect<W>(origin: &Arc<str>, effect: Effect<W>) -> Option<Self> {
        let origin = origin.clone();
        match effect {
            Effect::Send(to, message) => Some(Self::Send { origin, to, message }),
            Effect::Claim { term } => Some(Self::Claim { origin, term }),
            Effect::Resign => Some(Self::Step(Step::Resign { origin }, None)),
            Effect::Publish(urgency) => Some(Self::Publish { origin, urgency }),
            _ => None,
        }
    }
}

pub fn stored_texts(store::Stored { state, document, story, age }: store::Stored) -> fleet::Stored {
    fleet::Stored { state, document, story, age }
}
