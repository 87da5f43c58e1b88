//! Mechanisms that delay requests. Each enforces the limit that it is given, and none decides what the site's limit is.

mod aimd;
mod hold;
mod pacer;
mod quota;
mod quota_window;

pub(crate) use aimd::Aimd;
pub(crate) use hold::{Hold, HoldSource};
pub(crate) use pacer::{Pace, Pacer};
pub(crate) use quota::Quotas;
