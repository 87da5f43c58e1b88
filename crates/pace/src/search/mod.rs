//! The search for the knee. It rides on whatever requests pass, and only sets their rate.
//!
//! A [`Staircase`] runs stages and keeps their record. Which stage comes next is up to its method: `adaptive`, which
//! is curtsy's own, or `textbook`.

mod adaptive;
mod curve;
mod estimate;
mod stage_plan;
mod staircase;
mod state;
mod tally;
mod textbook;

pub(crate) use curve::Refusal;
pub(crate) use estimate::LimiterState;
pub use stage_plan::{Plan, estimate};
pub(crate) use staircase::{MAX_STAGES, Progress, Restart, Staircase, Start};
