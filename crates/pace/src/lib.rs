//! curtsy's decisions: when a request may leave, through which exit, and what its answer teaches.
//!
//! Time and seeds come in as arguments and deadlines go out, so the daemon and the simulator run the same code.
//!
//! A request's life is [`Origin::admit`] (or a wait in a [`Queue`]), [`Origin::depart`], [`Origin::report`] and
//! [`Origin::release`]. The path of an answer is `origin`, `scope`, `bucket`, `diagnosis`, and back to `bucket`.
//!
//! Modules import only from their own group and those above it, and never in a circle.

// Values, and every factor.
mod answer;
mod budget;
mod effective_policy;
mod event;
mod journal;
mod knee;
mod measurements;
mod moment;
mod outcome;
mod policy;
mod pool;
mod rate;
mod request_form;
mod rng;
mod route;
mod saturated_run;
mod snapshot;
mod stage;
mod ticket;
mod tuning;
mod wait;

// Mechanisms, each with one question to answer.
mod detect;
mod limit;
mod recovery;
mod schedule;
mod search;

// One controller.
mod bucket;
mod diagnosis;

// The parts of an origin.
mod assets;
mod exits;
mod probe;
mod refusal_history;
mod routes;
mod scope;

// What callers drive.
mod origin;
mod queue;
mod server;

pub use bucket::{Forget, Inherit};
pub use budget::{Allowance, Period, Spending};
pub use event::{Event, EventKind};
pub use measurements::{Imported, Measurements, NotTaken, Uptake, date, moment};
pub use moment::{ClockOffset, Moment};
pub use origin::Origin;
pub use outcome::{Outcome, Quota, Report, Signal};
pub use policy::{Hours, Policy, RateMode, Scope};
pub use pool::{Availability, ExitId, ExitPool, Fingerprint, PoolMember, Rules};
pub use probe::ProbeRefused;
pub use queue::{Place, Queue};
pub use rate::{Rate, RateError};
pub use request_form::RequestForm;
pub use route::Route;
pub use search::{Plan, estimate};
pub use server::{Experiment, Finding, HostAnswer, Role, Server, Standing};
pub use snapshot::{
    BucketView, Limit, LimitDetail, Note, QuotaScope, Reason, RouteLimit, SetBy, Snapshot, Source, Summary,
};
pub use stage::{Phase, Remaining, Stage, StageResult, StaircaseView, Trigger};
pub use ticket::{Departure, RequestInfo, RequestKind, Ticket};
pub use wait::{Cause, Constraint, Wait};

#[cfg(test)]
mod fixtures;
