//! A run's side of having a port of its own on the proxy.

use proxy::RunCounts;
use proxy::report::{RunOrigins, RunReport};
use serde_json::{Value, json};

use crate::client::Api;

pub struct RunPort<'a> {
    api: &'a Api,
    pub id: u64,
    path: String,
    /// The proxy's last answer.
    pub latest: RunReport,
    /// What was counted before the daemon was restarted.
    earlier: RunCounts,
    earlier_waiting_seconds: f64,
    was_restarted: bool,
    /// The last renewal got no answer.
    is_silent: bool,
}

impl<'a> RunPort<'a> {
    /// Fails if the proxy is an earlier release, wants an admin token, or has too many runs.
    pub async fn claim(api: &'a Api) -> anyhow::Result<Self> {
        let id = getrandom::u64().map_err(anyhow::Error::msg)?;
        let path = format!("/v1/runs/{id}");
        let latest = api.post(&path, &json!({})).await?;
        Ok(Self {
            api,
            id,
            path,
            latest,
            earlier: RunCounts::default(),
            earlier_waiting_seconds: 0.0,
            was_restarted: false,
            is_silent: false,
        })
    }

    /// Keeps the port and reads its counts. A daemon that was restarted opens it again.
    pub async fn renew(&mut self) {
        let answer = self.api.post::<RunReport>(&self.path, &json!({ "port": self.latest.listen.port() })).await;
        self.is_silent = answer.is_err();
        let Ok(report) = answer else { return };
        let has_fallen = report.since.is_none() && report.counts.requests < self.latest.counts.requests;
        if report.since != self.latest.since || has_fallen {
            self.earlier += &self.latest.counts;
            self.earlier_waiting_seconds += self.latest.waiting_seconds;
            self.was_restarted = true;
        }
        self.latest = report;
    }

    /// Since the run began.
    pub fn counts(&self) -> RunCounts {
        let mut counts = self.earlier.clone();
        counts += &self.latest.counts;
        counts
    }

    pub fn waiting_seconds(&self) -> f64 {
        self.earlier_waiting_seconds + self.latest.waiting_seconds
    }

    /// `false` for an earlier release, which counts only how many requests there were.
    pub fn is_detailed(&self) -> bool {
        self.latest.since.is_some()
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent
    }

    /// Whether the counts have all that the program did.
    pub fn is_complete(&self) -> bool {
        self.is_detailed() && !self.was_restarted && !self.is_silent
    }

    pub async fn origins(&self) -> RunOrigins {
        match self.api.get::<RunOrigins>(&format!("{}/origins", self.path)).await {
            Ok(list) => RunOrigins { origins_cut: list.origins_cut || self.was_restarted, ..list },
            Err(_) => RunOrigins { origins_cut: true, ..RunOrigins::default() },
        }
    }

    pub async fn release(self) {
        let _ = self.api.post::<Value>(&format!("{}/end", self.path), &json!({})).await;
    }
}
