//! What stands around curtsy in every benchmark: sites, clients and gauges.

mod client;
mod instance;
mod load;
mod name_server;
mod process;
mod proxies;
mod server;
mod table;
mod times;
mod tls;

pub use client::{Connection, Protocol};
pub use instance::{Instance, free_address};
pub use load::{flood, keep_asking};
pub use name_server::NameServer;
pub use process::Process;
pub use proxies::{Behaviour, Proxy, read_head};
pub use server::{CLOSE, HTML, Reply, Server, host, listen, page, reply};
pub use table::Table;
pub use times::{Stopwatch, busiest, mean_rate, median_ms};
pub use tls::{Authority, Trust};
