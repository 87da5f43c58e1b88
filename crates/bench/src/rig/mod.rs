//! What stands around curtsy in every benchmark: sites, clients and gauges.

mod client;
mod instance;
mod process;
mod server;
mod table;
mod tls;

pub use client::{Connection, Protocol};
pub use instance::{Instance, free_address};
pub use process::Process;
pub use server::{Reply, Server, host, listen, reply};
pub use table::Table;
pub use tls::{Authority, Trust};
