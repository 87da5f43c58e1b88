//! Keeping a staircase supplied with requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use http::Uri;
use pace::Kind;

use crate::ending::Ending;
use crate::exchange::{Call, exchange};
use crate::fields::Directives;
use crate::journey::Journey;
use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::robots;
use crate::settings::SoftBlockRule;
use crate::site::Site;
use crate::target::Target;

pub struct Feed {
    pub site: Arc<Site>,
    pub url: Uri,
    pub target: Arc<Target>,
    pub soft_block: Option<Arc<SoftBlockRule>>,
    pub max_requests: u32,
    pub sent: AtomicU32,
    begun: AtomicU32,
    has_succeeded: AtomicBool,
    failures_in_a_row: AtomicU32,
}

/// Counts a request that was sent, also if its worker is stopped while it waits for the answer.
struct Counted<'a>(Journey, &'a AtomicU32);

const MOST_WORKERS: u32 = 64;
const CHECK_EVERY: Duration = Duration::from_millis(50);
/// With no good answer at all, more of the same would measure nothing. After one, holds pace the retries.
const FAILURES_AT_THE_START: u32 = 4;
const FAILURES_LATER: u32 = 50;
/// A probe's page is read, as a scraper would read it, but a download that was named by mistake is not.
const LARGEST_PAGE: usize = 4 << 20;

impl Feed {
    pub fn new(site: Arc<Site>, url: Uri, target: Arc<Target>, max_requests: u32) -> Self {
        let (sent, begun, has_succeeded, failures_in_a_row) = Default::default();
        Self { site, url, target, soft_block: None, max_requests, sent, begun, has_succeeded, failures_in_a_row }
    }

    /// Returns when the staircase is over or the requests are used up. Ending the staircase is up to the caller.
    pub async fn run(&self, proxy: &Arc<Proxy>) -> Result<(), Refusal> {
        let workers = self.site.lock().rule.policy.pace.concurrency.clamp(1, MOST_WORKERS);
        tokio::select! {
            result = try_join_all((0..workers).map(|_| self.work(proxy))) => result.map(drop),
            () = self.until_over() => Ok(()),
        }
    }

    pub async fn until_over(&self) {
        while self.site.lock().origin.probing() {
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    pub async fn read_robots(&self, proxy: &Arc<Proxy>) -> Result<(), Refusal> {
        let mut journey = Journey::begin(proxy, self.target.clone(), Directives::default(), Kind::Probe).await?;
        robots::consult(&mut journey, None, self.url.path_and_query().map(|path| path.as_str())).await
    }

    async fn work(&self, proxy: &Arc<Proxy>) -> Result<(), Refusal> {
        while self.site.lock().origin.probing() && self.begun.fetch_add(1, Relaxed) < self.max_requests {
            match self.fetch(proxy).await {
                Ok(()) => {
                    self.has_succeeded.store(true, Relaxed);
                    self.failures_in_a_row.store(0, Relaxed);
                }
                Err(refusal) if refusal.ending.is_pushback() || refusal.ending == Ending::UpstreamError => {
                    let most = if self.has_succeeded.load(Relaxed) { FAILURES_LATER } else { FAILURES_AT_THE_START };
                    if self.failures_in_a_row.fetch_add(1, Relaxed) + 1 >= most {
                        return Err(refusal);
                    }
                }
                // The scraper's own requests had the turns, or a hold or a pause is long. None was sent.
                Err(refusal) if matches!(refusal.ending, Ending::WaitExceeded | Ending::Paused) => {
                    self.begun.fetch_sub(1, Relaxed);
                    tokio::time::sleep(CHECK_EVERY).await;
                }
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(())
    }

    async fn fetch(&self, proxy: &Arc<Proxy>) -> Result<(), Refusal> {
        let journey = Journey::begin(proxy, self.target.clone(), Directives::default(), Kind::Probe).await?;
        let Counted(journey, _) = &mut Counted(journey, &self.sent);
        let mut call = Call::own(&self.url, &self.target, None);
        call.soft_block = self.soft_block.clone();
        call.describe_to(journey);
        let answer = exchange(journey, call).await?;
        answer.body.collect_up_to(LARGEST_PAGE).await;
        if !answer.ending.is_pushback() && answer.head.status != 403 {
            return Ok(());
        }
        let (site, status, outcome) = (self.target.origin(), answer.head.status, answer.ending.name());
        let sentence = format!(
            "{site} keeps refusing the probe ({status}, {outcome}); `curtsy explain {site}` shows what was seen."
        );
        Err(Refusal::new(Ending::Denied, sentence))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.1.fetch_add(self.0.departures, Relaxed);
    }
}
