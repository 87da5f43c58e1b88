//! curtsy's decisions: when a request may leave, through which exit, and what its answer teaches.
//!
//! Time and seeds come in as arguments and deadlines go out, so the daemon and the simulator run the same code.
//!
//! A request's life is [`Origin::admit`] (or a wait in a [`Queue`]), [`Origin::depart`], [`Origin::report`] and
//! [`Origin::release`]. An origin has a bucket for each exit, and a bucket joins a few small controllers that know
//! nothing of each other.

// The vocabulary.
mod answer;
mod budget;
mod event;
mod moment;
mod outcome;
mod policy;
mod pool;
mod rate;
mod snapshot;
mod stage;
mod ticket;
mod tuning;
mod wait;

// The controllers, each with one question to answer.
mod detect;
mod knee;
mod limit;
mod pool_state;
mod recovery;
mod rng;
mod saturated_run;
mod schedule;
mod search;

// What joins them.
mod bucket;
mod diagnosis;
mod effective_policy;
mod exit_table;
mod journal;
mod origin;
mod queue;

pub use bucket::Inherit;
pub use budget::{Allowance, Period, Spending};
pub use event::{Event, EventKind};
pub use moment::{ClockOffset, Moment};
pub use origin::{Origin, ProbeRefused};
pub use outcome::{Outcome, Quota, Report, Signal};
pub use policy::{Hours, Policy, RateMode, Scope};
pub use pool::{ExitId, Fingerprint, Pool, PoolExit, Rules};
pub use queue::{Place, Queue};
pub use rate::{Rate, RateError};
pub use search::{Plan, estimate};
pub use snapshot::{BucketView, Limit, Note, SetBy, Snapshot, Source, Summary};
pub use stage::{Phase, Stage, StaircaseView, Trigger, Verdict};
pub use ticket::{Departure, Kind, Ticket, Want};
pub use wait::{Cause, Wait};

#[cfg(test)]
mod fixtures;
