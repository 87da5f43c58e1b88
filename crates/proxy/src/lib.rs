//! curtsy's sockets: the forward proxy around the pacing core.

mod host;
mod settings;

pub use host::{Endpoint, Host, HostError, Pattern};
pub use settings::*;
