//! The proxy's events, printed as remarks.

use proxy::Notice;
use serde::Deserialize;

use crate::client::Api;
use crate::output::{count, remark};

pub struct EventPrinter<'a> {
    api: &'a Api,
    last_id: u64,
    /// Leaves out what concerns only other clients.
    filter: String,
}

#[derive(Deserialize)]
struct Events {
    events: Vec<Notice>,
}

/// A broad crawl has more events than a terminal can show.
const MAX_LINES_AT_ONCE: usize = 8;

impl<'a> EventPrinter<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { api, last_id: 0, filter: String::new() }
    }

    /// For a proxy that others use too.
    pub async fn keep_to(&mut self, run: Option<u64>) {
        self.fetch_new().await;
        self.filter = run.map(|id| format!("&run={id}")).unwrap_or_default();
    }

    pub async fn print_new(&mut self) {
        let events = self.fetch_new().await;
        for Notice { origin, exit, text, .. } in events.iter().take(MAX_LINES_AT_ONCE) {
            let subject = [origin.clone(), exit.as_ref().map(|exit| format!("exit {exit}"))];
            let subject = subject.into_iter().flatten().collect::<Vec<_>>().join(", ");
            remark(format_args!("{subject}{}{text}", if subject.is_empty() { "" } else { ": " }));
        }
        if events.len() > MAX_LINES_AT_ONCE {
            remark(format_args!(
                "and {}; `curtsy status` shows the state of each origin",
                count(events.len() - MAX_LINES_AT_ONCE, "more event")
            ));
        }
    }

    async fn fetch_new(&mut self) -> Vec<Notice> {
        let Ok(Events { events }) = self.api.get(&format!("/v1/events?after={}{}", self.last_id, self.filter)).await
        else {
            return Vec::new();
        };
        if let Some(last) = events.last() {
            self.last_id = last.id;
        }
        events
    }
}
