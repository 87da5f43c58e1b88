//! Mechanisms that delay requests. Each enforces the limit that it is given, and none decides what the site's limit is.

mod aimd;
mod hold;
mod origin_limits;
mod pacer;
mod quota;
mod retry_budget;

pub(crate) use aimd::Aimd;
pub(crate) use hold::{Hold, HoldSource};
pub(crate) use origin_limits::OriginLimits;
pub(crate) use pacer::{Pace, Pacer};
pub(crate) use quota::{QuotaChange, Quotas};
pub(crate) use retry_budget::RetryBudget;
