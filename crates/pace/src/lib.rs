//! curtsy's decisions: when a request may leave, through which exit, and what its answer teaches.
//!
//! Time and seeds come in as arguments and deadlines go out, so the daemon and the simulator run the same code.

mod budget;
mod moment;
mod outcome;
mod policy;
mod rate;

pub use budget::{Allowance, Period, Spending};
pub use moment::Moment;
pub use outcome::{Outcome, Quota, Report, Signal};
pub use policy::{Hours, Policy, RateMode, Scope};
pub use rate::{Rate, RateError};
