//! Probes that somebody asked for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Uri;
use pace::{Limit, Plan, ProbeRefused, Rate, Source};
use serde::{Deserialize, Serialize};
use signal::{Checks, SoftBlock};
use tokio::sync::Notify;

use super::Probes;
use super::feed::Feed;
use crate::control::{ControlError, exit_of};
use crate::proxy::Proxy;
use crate::refusal::spoken;
use crate::report::{ProbeReport, StageRow};
use crate::settings::SoftBlockRule;
use crate::site::Order;
use crate::target::Target;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProbeRequest {
    pub url: String,
    pub exit: Option<String>,
    /// Text that every good page has.
    pub sentinel: Option<String>,
    pub max_requests: Option<u32>,
    /// Requests per second, rising. With them, each stage is `requests` long and the last clean one is the knee.
    #[serde(default)]
    pub stages: Vec<f64>,
    pub requests: Option<u32>,
}

pub struct Job {
    id: u64,
    feed: Feed,
    expected: (u32, Duration),
    stop: Notify,
    result: OnceLock<ProbeReport>,
}

const REQUESTS_PER_STAGE: u32 = 40;
/// Less than a command waits for the daemon's answer.
const ROBOTS_WITHIN: Duration = Duration::from_secs(20);
const MOST_STAGES: usize = 32;
const MOST_RUNNING: usize = 8;
const MOST_REMEMBERED: usize = 64;

impl Proxy {
    pub async fn start_probe(self: &Arc<Self>, request: ProbeRequest) -> Result<ProbeReport, ControlError> {
        let invalid = |why: &dyn ToString| ControlError::Invalid(why.to_string());
        let (url, target) =
            parse_url(&request.url).ok_or_else(|| invalid(&"give a whole URL, such as https://example.com/list"))?;
        let setup = self.setup.load_full();
        setup.guard.check_target(&target).map_err(|refusal| invalid(&refusal))?;
        let (name, rule) = setup.place_of(&target);
        let site = self.sites.get(name, rule).await;
        let plan = plan(&request, exit_of(&site, request.exit.as_deref())?).map_err(|why| invalid(&why))?;
        let max_requests = request.max_requests.unwrap_or(rule.policy.probe_max_requests);
        let mut feed = Feed::new(site.clone(), url, Arc::new(target.clone()), max_requests);
        if request.sentinel.is_some() {
            let checks = Checks::new(&SoftBlock { sentinel: request.sentinel, ..SoftBlock::default() });
            feed.soft_block =
                Some(Arc::new(SoftBlockRule { checks: checks.map_err(|why| invalid(&why))?, pass: true }));
        }
        let summary = site.step(|state, now| state.origin.summary(now, &state.rule.pace));
        if summary.paused {
            return Err(ControlError::Conflict(format!("{name} is paused; run `curtsy resume {name}` first")));
        }
        let Ok(robots) = tokio::time::timeout(ROBOTS_WITHIN, feed.read_robots(self)).await else {
            return Err(ControlError::Conflict(match summary.held_for.saturating_sub(ROBOTS_WITHIN) {
                Duration::ZERO => format!("{name} has not sent its robots.txt yet; try again later"),
                left => format!("{name} is on hold for {}; try again after that", spoken(left)),
            }));
        };
        robots.map_err(|refusal| ControlError::Conflict(refusal.to_string()))?;

        let (requests, span) = pace::estimate(&rule.policy.pace, &plan);
        // Held until the job is listed, so that two callers cannot both find room.
        let _one_at_a_time = self.probes.starting.lock().await;
        let running = self.probes.manual.lock().iter().filter(|job| job.result.get().is_none()).count();
        if running >= MOST_RUNNING || self.probes.is_manual(name) {
            let busy = format!("a probe of {name}, or {MOST_RUNNING} of others, is running; wait for it");
            return Err(ControlError::Conflict(busy));
        }
        site.order(Order::StartProbe(plan)).await.map_err(|why| match why {
            ProbeRefused::Paused | ProbeRefused::Busy | ProbeRefused::NoExit => ControlError::Conflict(why.to_string()),
            _ => invalid(&why),
        })?;
        let mut jobs = self.probes.manual.lock();
        let id = jobs.back().map_or(1, |last| last.id + 1);
        let job = Arc::new(Job {
            id,
            feed,
            expected: (
                requests.min(max_requests),
                span.div_f64((f64::from(requests) / f64::from(max_requests.max(1))).max(1.0)),
            ),
            stop: Notify::new(),
            result: OnceLock::new(),
        });
        if let Some(oldest) =
            jobs.iter().position(|job| job.result.get().is_some()).filter(|_| jobs.len() >= MOST_REMEMBERED)
        {
            jobs.remove(oldest);
        }
        jobs.push_back(job.clone());
        tokio::spawn(job.clone().run(self.clone()));
        Ok(job.report(self))
    }

    pub fn probe(&self, id: u64) -> Result<ProbeReport, ControlError> {
        let job = self.probes.job(id)?;
        Ok(job.result.get().cloned().unwrap_or_else(|| job.report(self)))
    }

    /// The stages that are done are kept.
    pub fn stop_probe(&self, id: u64) -> Result<(), ControlError> {
        self.probes.job(id).map(|job| job.stop.notify_one())
    }
}

impl Probes {
    pub fn is_manual(&self, site: &str) -> bool {
        self.manual.lock().iter().any(|job| *job.feed.site.name == *site && job.result.get().is_none())
    }

    fn job(&self, id: u64) -> Result<Arc<Job>, ControlError> {
        let job = self.manual.lock().iter().find(|job| job.id == id).cloned();
        job.ok_or_else(|| ControlError::NotFound(format!("there is no probe {id}")))
    }
}

impl Job {
    async fn run(self: Arc<Self>, proxy: Arc<Proxy>) {
        let error = tokio::select! {
            result = self.feed.run(&proxy) => result.err().map(|refusal| refusal.to_string()),
            () = self.stop.notified() => None,
        };
        let site = &self.feed.site;
        if site.lock().origin.probing() {
            let _ = site.order(if error.is_some() { Order::AbandonProbe } else { Order::StopProbe }).await;
        }
        let error = error.or_else(|| self.announced_limit(&proxy));
        let report = ProbeReport { running: false, error, ..self.report(&proxy) };
        proxy.services.keeper.flush().await;
        let _ = self.result.set(report);
    }

    /// A staircase that reaches a limit which the site announced waits there, and gives no knee.
    fn announced_limit(&self, proxy: &Proxy) -> Option<String> {
        let (site, now) = (&self.feed.site, proxy.services.clock.now());
        let snapshot = site.step(|state, _| state.origin.snapshot(now, &state.rule.pace));
        let is_announced = |limit: &&Limit| limit.binding && matches!(limit.source, Source::Robots | Source::Quota);
        let limit = snapshot.limits.iter().find(is_announced)?;
        let has_knee = snapshot.staircase.is_some_and(|staircase| staircase.knee.is_some());
        (!has_knee).then(|| {
            format!("{} announces a limit of {}, which curtsy keeps to and never probes past.", site.name, limit.rate)
        })
    }

    fn report(&self, proxy: &Proxy) -> ProbeReport {
        let (state, now) = (self.feed.site.lock(), proxy.services.clock.now());
        let (rule, snapshot) = (&state.rule, state.origin.snapshot(now, &state.rule.pace));
        let staircase = snapshot.staircase.as_ref();
        let knee = staircase.and_then(|staircase| staircase.knee);
        let exit = staircase.and_then(|staircase| rule.exits.identity(staircase.exit?));
        let exits = if snapshot.shared_limit { 1 } else { rule.exits.identities() };
        let recommended = knee.map(|knee| knee.get() * rule.policy.pace.margin);
        let most = rule.policy.pace.max_total_rate.map_or(100.0f64.max(recommended.unwrap_or(0.0)), Rate::get);
        ProbeReport {
            id: self.id,
            running: true,
            origin: self.feed.site.name.to_string(),
            exit: exit.map_or("*", |name| name).to_owned(),
            knee: knee.map(Rate::get),
            lower_bound: staircase.is_some_and(|staircase| staircase.lower_bound),
            recommended,
            exits,
            total: recommended.map(|rate| (rate * exits as f64).min(most)),
            requests: self.feed.sent.load(Relaxed),
            expected_requests: self.expected.0,
            expected_seconds: self.expected.1.as_secs_f64(),
            held_for: state.origin.summary(now, &rule.pace).held_for.as_secs_f64(),
            stages: staircase.iter().flat_map(|staircase| &staircase.stages).map(StageRow::from).collect(),
            error: None,
        }
    }
}

/// As a browser's address bar would read it.
fn parse_url(text: &str) -> Option<(Uri, Target)> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url: Uri = url::Url::parse(&format!("{scheme}{}", text.trim())).ok()?.as_str().parse().ok()?;
    Target::of(&url).ok().map(|target| (url, target))
}

fn plan(request: &ProbeRequest, exit: Option<pace::ExitId>) -> Result<Plan, &'static str> {
    let stages = &request.stages;
    if stages.len() > MOST_STAGES || !stages.iter().all(|rate| *rate > 0.0) || !stages.is_sorted_by(|a, b| a < b) {
        return Err("stages must be at most 32 rates, each higher than the last");
    }
    if request.requests == Some(0) || request.max_requests == Some(0) {
        return Err("a probe needs at least one request");
    }
    let stages = stages.iter().copied().map(Rate::per_second).collect();
    Ok(Plan { exit, stages, requests_per_stage: request.requests.unwrap_or(REQUESTS_PER_STAGE) })
}
