//! curtsy's sockets: the forward proxy around the pacing core. docs/architecture.md follows a request through it.
//!
//! The modules are listed from the bottom up, and each imports only from those before it.

mod base;
mod ca;

// What the process provides.
mod fleet_link;
mod metrics;
mod persist;
mod run_ports;

mod services;

// What a request needs, from the way out to the origin.
mod budget;

mod egress;

mod setup;

mod origin;

mod request;

mod robots;

// Reading and steering.
mod control;

pub mod report;
pub mod transfer;

// Where requests and the fleet's messages come from.
mod fleet_task;
mod probe;
mod server;

mod proxy;

pub use base::batch::on_worker_park;
pub use base::descriptors::{accept_with_reserve, is_reserve_in_use};
pub use base::local_reply::spoken;
pub use base::notices::{NOTICES, Notice};
pub use base::run_counts::RunCounts;
pub use base::slow::run_slow;
pub use base::watchdog::Watchdog;
pub use ca::{Ca, CaError, to_pem};
pub use control::{Control, ControlError, Feedback, FeedbackOutcome};
pub use egress::{Condition, reply_head};
pub use persist::{OpenError, Store};
pub use probe::{ProbeRequest, Probes};
pub use proxy::{Process, Proxy, StartError};
pub use server::{
    ACCESS, RequestCounter, TunnelProtocol, detect_protocol, escape_headers, escape_target, listen, reachable,
    same_secret,
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
