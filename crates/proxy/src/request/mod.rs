//! A request's way to its site and back. Clients' requests, tunnels, probes and robots.txt all take it.
//!
//! [`forward`] is the one loop over attempts, and [`retry::decide`] the one decision whether there is another.

mod asset;
mod context;
mod control;
mod control_holders;
mod download;
mod download_permit;
mod exit_checks;
mod exit_doubts;
mod experiment;
mod failover;
mod forward;
mod forwarder;
pub mod heartbeat;
mod http;
mod meter;
mod reply;
mod retry;
mod silence;
mod tunnel;
mod upstream;
mod wait;

pub use context::RequestContext;
pub use download::ReplyBody;
pub use exit_checks::ExitChecks;
pub use experiment::fetch;
pub use forward::forward;
pub use forwarder::Forwarder;
pub use meter::ByteMeter;
pub use reply::SiteReply;
pub use tunnel::{SiteTunnel, TunnelRequest, take_turn_in_tunnel};
pub use upstream::{OWN_USER_AGENT, UpstreamRequest};
