//! Keeping a staircase supplied with requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use http::Uri;
use pace::RequestKind;

use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use crate::origin::OriginHandle;
use crate::request::{Forwarder, RequestContext, UpstreamRequest, forward};
use crate::robots::RobotsFiles;
use configuration::SoftBlockRule;

pub struct ProbeDriver {
    pub origin: Arc<OriginHandle>,
    pub url: Uri,
    pub target: Arc<Target>,
    pub soft_block: Option<Arc<SoftBlockRule>>,
    pub max_requests: u32,
    /// Nobody asked for the probe, so its requests count as added to a run that uses the origin.
    pub is_automatic: bool,
    pub sent: AtomicU32,
    /// A cache gave the latest answer.
    pub is_cached: AtomicBool,
    begun: AtomicU32,
    has_succeeded: AtomicBool,
    failures_in_a_row: AtomicU32,
}

/// Counts a request that was sent, also if its worker is stopped while it waits for the answer.
struct Counted<'a>(RequestContext, &'a AtomicU32);

const MAX_WORKERS: u32 = 64;
const CHECK_EVERY: Duration = Duration::from_millis(50);
/// With no good answer at all, more of the same would measure nothing. After one, holds pace the retries.
const FAILURES_AT_THE_START: u32 = 4;
const FAILURES_LATER: u32 = 50;
/// A probe's page is read, as a scraper would read it, but a download that was named by mistake is not.
const MAX_PAGE: usize = 4 << 20;

impl ProbeDriver {
    pub fn new(origin: Arc<OriginHandle>, url: Uri, target: Arc<Target>, max_requests: u32) -> Self {
        let (sent, is_cached, begun, has_succeeded, failures_in_a_row) = Default::default();
        Self {
            origin,
            url,
            target,
            soft_block: None,
            is_automatic: false,
            max_requests,
            sent,
            is_cached,
            begun,
            has_succeeded,
            failures_in_a_row,
        }
    }

    /// Returns when the staircase is over or the requests are used up. Ending the staircase is up to the caller.
    pub async fn run(&self, forwarder: &Arc<Forwarder>) -> Result<(), LocalReply> {
        let workers = self.origin.view(|view| view.rule.policy.pace.concurrency).clamp(1, MAX_WORKERS);
        tokio::select! {
            result = try_join_all((0..workers).map(|_| self.work(forwarder))) => result.map(drop),
            () = self.until_over() => Ok(()),
        }
    }

    pub fn is_probing(&self) -> bool {
        self.origin.view(|view| view.is_probing())
    }

    async fn until_over(&self) {
        while self.is_probing() {
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    pub async fn read_robots(&self, forwarder: &Arc<Forwarder>, robots: &Arc<RobotsFiles>) -> Result<(), LocalReply> {
        let mut context =
            RequestContext::begin(forwarder, self.target.clone(), Directives::default(), RequestKind::Probe).await?;
        robots.consult(&mut context, None, self.url.path_and_query().map(|path| path.as_str())).await
    }

    async fn work(&self, forwarder: &Arc<Forwarder>) -> Result<(), LocalReply> {
        while self.is_probing() && self.begun.fetch_add(1, Relaxed) < self.max_requests {
            match self.fetch(forwarder).await {
                Ok(()) => {
                    self.has_succeeded.store(true, Relaxed);
                    self.failures_in_a_row.store(0, Relaxed);
                }
                Err(reply) if reply.outcome.is_pushback() || reply.outcome == RequestOutcome::UpstreamError => {
                    let limit = if self.has_succeeded.load(Relaxed) { FAILURES_LATER } else { FAILURES_AT_THE_START };
                    if self.failures_in_a_row.fetch_add(1, Relaxed) + 1 >= limit {
                        return Err(reply);
                    }
                }
                // The scraper's own requests had the turns, or a hold or a pause is long. None was sent.
                Err(reply) if matches!(reply.outcome, RequestOutcome::WaitExceeded | RequestOutcome::Paused) => {
                    self.begun.fetch_sub(1, Relaxed);
                    tokio::time::sleep(CHECK_EVERY).await;
                }
                Err(reply) => return Err(reply),
            }
        }
        Ok(())
    }

    async fn fetch(&self, forwarder: &Arc<Forwarder>) -> Result<(), LocalReply> {
        let run = if self.is_automatic {
            forwarder.services.run_ports.find(|run| run.lists(&self.origin.name))
        } else {
            None
        };
        let context =
            RequestContext::begin(forwarder, self.target.clone(), Directives::for_run(run), RequestKind::Probe).await?;
        let Counted(context, _) = &mut Counted(context, &self.sent);
        let mut request = UpstreamRequest::own(&self.url, &self.target, None);
        request.soft_block = self.soft_block.clone();
        request.describe_to(context);
        let answer = forward(context, request).await?;
        self.is_cached.store(answer.is_cached, Relaxed);
        answer.body.collect_up_to(MAX_PAGE).await;
        if !answer.outcome.is_pushback() && answer.head.status != 403 {
            return Ok(());
        }
        let (site, status, outcome) = (self.target.origin(), answer.head.status, answer.outcome.name());
        let sentence = format!(
            "{site} keeps refusing the probe ({status}, {outcome}); `curtsy explain {site}` shows what was seen."
        );
        Err(LocalReply::new(RequestOutcome::Denied, sentence))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.1.fetch_add(self.0.departures, Relaxed);
    }
}
