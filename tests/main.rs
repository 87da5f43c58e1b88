//! The real binary between clients and sites on loopback.
//!
//! A test judges by what its sites and clients recorded. It asserts orders and lower bounds on time, never speed.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "the harness fails a test by panicking")]

mod harness;

mod access;
mod bad_input;
mod bodies;
mod commitments;
mod dead_exits;
mod dns;
mod exits;
mod experiments;
mod fleet;
mod formats;
mod forwarding;
mod http2;
mod interim;
mod layers;
mod lifecycle;
mod limits;
mod manual;
mod memory;
mod odd_sites;
mod pacing;
mod probing;
mod quotas;
mod reports;
mod robots;
mod routes;
mod run;
mod run_reports;
mod samples;
mod servers;
mod signals;
mod stoppages;
mod transfer;
mod tunnels;
