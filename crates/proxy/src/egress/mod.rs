//! The ways out: exits and their health, DNS, dialling, TLS, and the connections that are kept.

mod check;
mod connection;
mod dial;
mod dns;
mod exit;
mod failure;
mod health;
mod http2;
mod lenient;
mod meter;
mod pool;
mod ranking;
mod records;
pub mod reply_head;
mod supervisor;
mod table;
mod via;

pub use check::{Check, check, is_silent, takes_whole_urls};
pub use connection::{Connection, PoolKey, SendError, Unprocessed, is_tls_error, unprocessed};
pub use dial::{Dialer, Network};
pub use dns::Resolver;
pub use exit::{Exit, SiteId};
pub use failure::Failure;
pub use health::{Condition, Penalty, Standing};
pub use pool::ConnectionPool;
pub use records::ExitRecords;
pub use supervisor::Supervisor;
pub use table::{ExitTable, Sessions};
pub use via::{authorization, failure_by_status};
