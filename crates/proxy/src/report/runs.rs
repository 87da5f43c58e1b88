//! A `curtsy run`, as the admin API shows it.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Reports;
use crate::base::run::Run;
use crate::base::run_counts::RunCounts;
use crate::control::ControlError;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunReport {
    pub listen: SocketAddr,
    /// When counting began. `None` from a release that counts only requests and handshakes.
    pub since: Option<Timestamp>,
    /// TLS handshakes in which curtsy showed its own certificate.
    pub handshakes: u64,
    /// Those of its requests that have not ended.
    #[serde(default)]
    pub pending: u64,
    #[serde(flatten)]
    pub counts: RunCounts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOrigins {
    /// The busiest first.
    pub origins: Vec<RunOrigin>,
    /// Whether the totals cover more than the list does.
    pub origins_cut: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunOrigin {
    pub origin: String,
    #[serde(flatten)]
    pub counts: RunCounts,
}

impl Reports {
    pub(crate) fn run(&self, run: &Run, listen: SocketAddr) -> RunReport {
        let (counts, pending) = run.total();
        RunReport { listen, since: Some(run.since), handshakes: run.handshakes(), pending, counts }
    }

    pub fn run_origins(&self, id: u64) -> Result<RunOrigins, ControlError> {
        let run = self.services.run_ports.find(|run| run.id == id);
        let (origins, origins_cut) =
            run.ok_or_else(|| ControlError::NotFound(format!("there is no run {id}")))?.origins();
        let mut origins: Vec<_> =
            origins.into_iter().map(|(origin, counts)| RunOrigin { origin: origin.to_string(), counts }).collect();
        origins.sort_by(|a, b| b.counts.requests.cmp(&a.counts.requests).then_with(|| a.origin.cmp(&b.origin)));
        Ok(RunOrigins { origins, origins_cut })
    }
}
