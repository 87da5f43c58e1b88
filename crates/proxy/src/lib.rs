//! curtsy's sockets: the forward proxy around the pacing core.
//!
//! ```text
//! client -> server -> target -> guard -> gate -> exit -> site
//!                                        ^  (waits; hands out a Permit)  |
//!                                        +----- Outcome <- classify <----+--> client
//! ```
//!
//! Start reading at `server::relay`, which hands each request to `exchange`.

// What the user chose.
mod host;
mod settings;
mod setup;

// The way in.
mod access;
mod ca;
mod fields;
mod guard;
mod server;
mod target;

// The trip to a site and back.
mod ending;
mod exchange;
mod failure;
mod journey;
mod receipt;
mod refusal;
mod robots;

// The way out.
mod exit;
mod tls;
mod upstream;

// What is known, kept and told.
mod budget;
mod fleet;
mod journal;
mod keeper;
mod metrics;
pub mod report;
mod site;

// The process around all that.
mod alarm;
mod clock;
mod control;
mod hash;
mod probe;
mod proxy;
mod services;
mod stream;

pub use access::same_secret;
pub use ca::{Ca, CaError};
pub use control::{ControlError, Feedback, FeedbackOutcome};
pub use exit::Condition;
pub use host::{Endpoint, Host, HostError, Pattern};
pub use journal::{Notice, STORY};
pub use keeper::{Keeper, OpenError};
pub use probe::ProbeRequest;
pub use proxy::{Process, Proxy};
pub use refusal::spoken;
pub use server::{ACCESS, Speech, escape_target, recognise};
pub use settings::*;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
