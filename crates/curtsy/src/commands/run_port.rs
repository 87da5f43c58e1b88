//! A run's side of having a port of its own on the proxy.

use std::cell::Cell;
use std::net::SocketAddr;

use proxy::RunReport;
use serde_json::{Value, json};

use crate::client::Api;

pub struct RunPort<'a> {
    api: &'a Api,
    path: String,
    pub address: SocketAddr,
    /// The most that any answer has counted, since a daemon that was restarted counts from 0.
    requests: Cell<u64>,
}

impl<'a> RunPort<'a> {
    /// `None` if the proxy gives none: it is an earlier release, wants an admin token, or has too many runs.
    pub async fn claim(api: &'a Api) -> Option<Self> {
        let path = format!("/v1/runs/{}", getrandom::u64().ok()?);
        let run: RunReport = api.post(&path, &json!({})).await.ok()?;
        Some(Self { api, path, address: run.listen, requests: Cell::new(0) })
    }

    /// Keeps the port, and has a daemon that was restarted open it again.
    pub async fn renew(&self) -> Option<RunReport> {
        let run: RunReport = self.api.post(&self.path, &json!({ "port": self.address.port() })).await.ok()?;
        self.requests.set(self.requests.get().max(run.requests));
        Some(RunReport { requests: self.requests.get(), ..run })
    }

    pub async fn release(self) {
        let _ = self.api.post::<Value>(&format!("{}/end", self.path), &json!({})).await;
    }
}
