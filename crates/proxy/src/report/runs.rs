//! A `curtsy run`, as the admin API shows it.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Reports;
use super::run_limit::{RunLimit, most_limiting};
use crate::base::notices::Notice;
use crate::base::run::Run;
use crate::base::run_counts::RunCounts;
use crate::base::wait_cause::WaitCause;
use crate::control::ControlError;
use crate::origin::{Blocker, Description};
use crate::setup::ServerName;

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
    /// Those of them that wait.
    #[serde(default)]
    pub queued: usize,
    /// What most of those wait for, in words, unless that is their turn.
    pub reason: Option<String>,
    /// For how long at least one has waited.
    #[serde(default)]
    pub waiting_seconds: f64,
    #[serde(flatten)]
    pub counts: RunCounts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOrigins {
    /// The busiest first.
    pub origins: Vec<RunOrigin>,
    /// Whether the totals cover more than the list does.
    pub origins_cut: bool,
    /// `None` if the run's requests hardly had to wait.
    pub limited_by: Option<RunLimit>,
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
        let (queued, origin, waiting_time) = {
            let waits = run.waits.lock();
            (waits.count(), waits.origin_with_most(), waits.time(self.services.clock.now()))
        };
        RunReport {
            listen,
            since: Some(run.since),
            handshakes: run.handshakes(),
            pending,
            queued,
            reason: origin.and_then(|origin| self.stoppage_at(&origin)),
            waiting_seconds: waiting_time.as_secs_f64(),
            counts,
        }
    }

    pub fn run_origins(&self, id: u64) -> Result<RunOrigins, ControlError> {
        let run = self.services.run_ports.find(|run| run.id == id);
        let run = run.ok_or_else(|| ControlError::NotFound(format!("there is no run {id}")))?;
        let (origins, origins_cut) = run.origins();
        let mut origins: Vec<_> =
            origins.into_iter().map(|(origin, counts)| RunOrigin { origin: origin.to_string(), counts }).collect();
        origins.sort_by(|a, b| b.counts.requests.cmp(&a.counts.requests).then_with(|| a.origin.cmp(&b.origin)));
        Ok(RunOrigins { limited_by: self.limit_of(&run, &origins), origins, origins_cut })
    }

    /// With a `run`, only those that may concern it.
    pub fn notices_after(&self, id: u64, run: Option<u64>) -> Vec<Notice> {
        let mut notices = self.services.notices.after(id);
        if let Some(run) = run.and_then(|id| self.services.run_ports.find(|run| run.id == id)) {
            let concerns_it = |origin: &str| ServerName::parse(origin).is_some() || run.may_have_used(origin);
            notices.retain(|notice| notice.origin.as_deref().is_none_or(concerns_it));
        }
        notices
    }

    fn stoppage_at(&self, origin: &str) -> Option<String> {
        self.origins.resident(origin)?.view(|view| {
            let blocker = Blocker::of_origin(view, &self.budgets).filter(|it| it.cause() != WaitCause::Pace)?;
            Some(format!("{origin}: {}", Description::of(&blocker, view).reason))
        })
    }

    fn limit_of(&self, run: &Run, origins: &[RunOrigin]) -> Option<RunLimit> {
        let waiting_time = run.waits.lock().time(self.services.clock.now());
        let share = waiting_time.as_secs_f64() / Timestamp::now().duration_since(run.since).as_secs_f64();
        let RunOrigin { origin, counts } = most_limiting(origins, &run.total().0, share)?;
        let slowest = run.waits.lock().slowest_source(origin);
        Some(self.origins.resident(origin)?.view(|view| RunLimit::of(view, &self.budgets, counts, slowest)))
    }
}
