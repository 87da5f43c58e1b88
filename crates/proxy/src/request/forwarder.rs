//! The parts that every request uses on its way.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::mpsc;

use super::control_holders::ControlHolders;
use super::exit_checks::ExitChecks;
use crate::budget::Ledger;
use crate::egress::{ConnectionPool, Sessions, Supervisor};
use crate::origin::{Budgets, OriginHandle, OriginTable, Regrouper, Servers};
use crate::services::Services;
use crate::setup::Setup;

pub struct Forwarder {
    pub setup: Arc<ArcSwap<Setup>>,
    pub services: Arc<Services>,
    pub origins: Arc<OriginTable>,
    pub regrouper: Arc<Regrouper>,
    pub servers: Arc<Servers>,
    pub ledger: Arc<Ledger>,
    pub budgets: Budgets,
    pub supervisor: Arc<Supervisor>,
    pub sessions: Sessions,
    pub exit_checks: ExitChecks,
    pub connections: ConnectionPool,
    pub controls: ControlHolders,
    /// Origins that have a `probe.url` and no task that probes it.
    pub needs_prober: mpsc::UnboundedSender<Arc<OriginHandle>>,
}
