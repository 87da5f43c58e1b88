//! The protocol by which several instances look like one to a site. Inputs and a time go in, and effects come out.
//!
//! Each instance has one [`Membership`], which says whether it can rely on Redis, and a [`Replica`] of each origin.
//! One replica of an origin *leads*: it runs the controller and the queue, and lends tickets to the *followers*. They
//! keep a copy of its state, on which each runs at its share while *apart*, and from which the next leader carries on.
//!
//! Two rules keep a commitment from being lost on the way:
//!
//! - Two copies meet only in `State::merge`, in which no hold gets shorter and only a later resume ends a pause.
//! - An order or a refusal stays *pending* on the instance that saw it, until it is known to be in Redis.
//!
//! Outside a fleet a replica has no role, and is only the origin's controller and queue.

mod effect;
mod follower;
mod gate;
mod leader;
mod member;
mod membership;
mod order;
mod pending;
mod replica;
mod state;
pub mod wire;

pub use effect::{Admission, Context, Effect, InstanceId, Link, Mode, Urgency};
pub use gate::WaiterId;
pub use leader::{Publication, SaveReceipt};
pub use member::disown;
pub use membership::{Beat, BeatReply, Change, Membership};
pub use order::Order;
pub use pending::Sequence;
pub use replica::Replica;
pub use wire::Stored;
