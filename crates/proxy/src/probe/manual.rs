//! Probes that somebody asked for.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use configuration::SoftBlockRule;
use fleet::Order;
use http::Uri;
use pace::{Limit, Moment, Plan, Rate, Remaining, Route, Source, Trigger};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use signal::{Checks, SoftBlock};
use tokio::sync::Notify;

use super::driver::ProbeDriver;
use crate::base::local_reply::spoken;
use crate::base::target::Target;
use crate::control::{ControlError, exit_of};
use crate::origin::{Blocker, Budgets, Description, OriginHandle, OriginView};
use crate::report::{ProbeReport, StageRow};
use crate::request::Forwarder;
use crate::robots::RobotsFiles;

pub struct Probes {
    /// The latest that were asked for, oldest first.
    jobs: Mutex<VecDeque<Arc<Job>>>,
    /// Held until a new job is listed, so that two callers cannot both find room.
    starting: tokio::sync::Mutex<()>,
    forwarder: Arc<Forwarder>,
    robots: Arc<RobotsFiles>,
}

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

struct Job {
    id: u64,
    driver: ProbeDriver,
    budgets: Budgets,
    /// The driver's origin, or the server that it takes turns on.
    measured: Arc<OriginHandle>,
    started_at: Moment,
    /// All of it, as it was expected to be at the start.
    planned: Remaining,
    stop: Notify,
    result: OnceLock<ProbeReport>,
}

const REQUESTS_PER_STAGE: u32 = 40;
/// Less than a command waits for the daemon's answer.
const ROBOTS_WITHIN: Duration = Duration::from_secs(20);
const MAX_STAGES: usize = 32;
const MAX_RUNNING: usize = 8;
const MAX_REMEMBERED: usize = 64;

impl Probes {
    pub(crate) fn new(forwarder: Arc<Forwarder>, robots: Arc<RobotsFiles>) -> Self {
        Self { jobs: Mutex::default(), starting: Default::default(), forwarder, robots }
    }

    pub async fn start(&self, request: ProbeRequest) -> Result<ProbeReport, ControlError> {
        let driver = self.driver_for(&request).await?;
        let origin = driver.origin.clone();
        let exit = exit_of(&origin, request.exit.as_deref())?;
        let plan = plan(&request, exit, Route::of(false, driver.url.path())).map_err(|why| invalid(&why))?;
        self.check_can_start(&driver).await?;
        let (requests, time) = origin.view(|view| pace::estimate(&view.rule.policy.pace, &plan));

        let _one_at_a_time = self.starting.lock().await;
        let running = self.jobs.lock().iter().filter(|job| job.is_running()).count();
        if running >= MAX_RUNNING || self.is_probing(&origin.name) {
            let busy = format!("a probe of {}, or {MAX_RUNNING} of others, is running; wait for it", origin.name);
            return Err(ControlError::Conflict(busy));
        }
        self.forwarder.servers.seat(&origin);
        let measured = origin.view(|view| view.server.unwrap_or(&origin).clone());
        measured.order(Order::StartProbe(plan)).await?;
        let mut jobs = self.jobs.lock();
        let job = Arc::new(Job {
            id: jobs.back().map_or(1, |last| last.id + 1),
            started_at: self.forwarder.services.clock.now(),
            planned: at_most(driver.max_requests, Remaining { requests, time }),
            driver,
            budgets: self.forwarder.budgets.clone(),
            measured,
            stop: Notify::new(),
            result: OnceLock::new(),
        });
        if jobs.len() >= MAX_REMEMBERED
            && let Some(oldest) = jobs.iter().position(|job| !job.is_running())
        {
            jobs.remove(oldest);
        }
        jobs.push_back(job.clone());
        job.spawn(self.forwarder.clone());
        Ok(job.report())
    }

    pub fn report(&self, id: u64) -> Result<ProbeReport, ControlError> {
        let job = self.job(id)?;
        Ok(job.result.get().cloned().unwrap_or_else(|| job.report()))
    }

    /// The stages that are done are kept.
    pub fn stop(&self, id: u64) -> Result<(), ControlError> {
        self.job(id)?.stop.notify_one();
        Ok(())
    }

    pub(crate) fn is_probing(&self, origin: &str) -> bool {
        self.jobs.lock().iter().any(|job| *job.driver.origin.name == *origin && job.is_running())
    }

    async fn driver_for(&self, request: &ProbeRequest) -> Result<ProbeDriver, ControlError> {
        let (url, target) =
            parse_url(&request.url).ok_or_else(|| invalid(&"give a whole URL, such as https://example.com/list"))?;
        let setup = self.forwarder.setup.load_full();
        setup.network.guard.check_target(&target).map_err(|reply| invalid(&reply))?;
        let (name, rule) = setup.lookup(&target);
        let origin = self.forwarder.origins.get(name, rule).await?;
        let max_requests = request.max_requests.unwrap_or(rule.policy.probe_max_requests);
        let mut driver = ProbeDriver::new(origin, url, Arc::new(target), max_requests);
        if request.sentinel.is_some() {
            let checks = Checks::new(&SoftBlock { sentinel: request.sentinel.clone(), ..SoftBlock::default() });
            driver.soft_block = Some(Arc::new(SoftBlockRule {
                checks: checks.map_err(|why| invalid(&why))?,
                pass: true,
                controls: false,
            }));
        }
        Ok(driver)
    }

    /// The origin must not be paused, and its robots.txt must have been read.
    async fn check_can_start(&self, driver: &ProbeDriver) -> Result<(), ControlError> {
        let (name, summary) = (&driver.origin.name, driver.origin.view(|view| view.summary()));
        if summary.paused {
            return Err(ControlError::Conflict(format!("{name} is paused; run `curtsy resume {name}` first")));
        }
        let Ok(robots) = tokio::time::timeout(ROBOTS_WITHIN, driver.read_robots(&self.forwarder, &self.robots)).await
        else {
            return Err(ControlError::Conflict(match summary.held_for.saturating_sub(ROBOTS_WITHIN) {
                Duration::ZERO => format!("{name} has not sent its robots.txt yet; try again later"),
                left => format!("{name} is on hold for {}; try again after that", spoken(left)),
            }));
        };
        robots.map_err(|reply| ControlError::Conflict(reply.to_string()))
    }

    fn job(&self, id: u64) -> Result<Arc<Job>, ControlError> {
        let job = self.jobs.lock().iter().find(|job| job.id == id).cloned();
        job.ok_or_else(|| ControlError::NotFound(format!("there is no probe {id}")))
    }
}

impl Job {
    fn is_running(&self) -> bool {
        self.result.get().is_none()
    }

    /// Not in the caller's future, which would have the request path compiled again in the crate that polls it.
    #[inline(never)]
    fn spawn(self: &Arc<Self>, forwarder: Arc<Forwarder>) {
        tokio::spawn(self.clone().run(forwarder));
    }

    async fn run(self: Arc<Self>, forwarder: Arc<Forwarder>) {
        let error = tokio::select! {
            result = self.driver.run(&forwarder) => result.err().map(|reply| reply.to_string()),
            () = self.stop.notified() => None,
        };
        let origin = &self.driver.origin;
        if self.driver.is_probing() {
            let _ = self.measured.order(if error.is_some() { Order::AbandonProbe } else { Order::StopProbe }).await;
        }
        let error = error.or_else(|| origin.view(announced_limit)).or_else(|| self.cache_warning());
        let report = ProbeReport { running: false, error, seconds_left: None, ..self.report() };
        forwarder.services.store.flush().await;
        let _ = self.result.set(report);
    }

    fn cache_warning(&self) -> Option<String> {
        let report = self.report();
        let has_met_limit = report.knee.is_some() && !report.lower_bound;
        (self.driver.is_cached.load(Relaxed) && !has_met_limit).then(|| {
            format!(
                "A cache answers that URL, so it shows nothing of the limit at {}. Probe one that is not cached.",
                report.origin
            )
        })
    }

    fn report(&self) -> ProbeReport {
        self.driver.origin.view(|view| self.report_of(view))
    }

    fn report_of(&self, view: &OriginView<'_>) -> ProbeReport {
        let (rule, snapshot) = (view.rule, view.snapshot());
        let staircase = snapshot.staircase.as_ref();
        let knee = staircase.and_then(|staircase| staircase.knee);
        let exit = staircase.and_then(|staircase| rule.exits.identity(staircase.exit?));
        let exits = if snapshot.shared_limit { 1 } else { rule.exits.identities() };
        let recommended = knee.map(|knee| knee.get() * rule.policy.pace.margin);
        let max_total = rule.policy.pace.total_rate().map_or(f64::INFINITY, Rate::get);
        let (sent, held_for) = (self.driver.sent.load(Relaxed), view.summary().held_for);
        let remaining = staircase
            .filter(|staircase| staircase.trigger == Trigger::Manual)
            .and_then(|staircase| staircase.remaining)
            .map(|remaining| at_most(self.driver.max_requests.saturating_sub(sent), remaining));
        let seconds_left = remaining.map(|remaining| remaining.time.as_secs_f64() + held_for.as_secs_f64());
        let seconds_spent = view.now.since(self.started_at).as_secs_f64();
        let blocker = Blocker::in_force(view, &self.budgets);
        ProbeReport {
            reason: blocker.filter(Blocker::stops_all).map(|blocker| Description::of(&blocker, view).in_full()),
            id: self.id,
            running: true,
            origin: view.name.to_string(),
            exit: exit.map_or("*", |name| name).to_owned(),
            knee: knee.map(Rate::get),
            lower_bound: staircase.is_some_and(|staircase| staircase.lower_bound),
            recommended,
            exits,
            total: recommended.map(|rate| (rate * exits as f64).min(max_total)),
            requests: sent,
            expected_requests: remaining.map_or(self.planned.requests, |left| sent.saturating_add(left.requests)),
            expected_seconds: seconds_left.map_or(self.planned.time.as_secs_f64(), |left| seconds_spent + left),
            seconds_left,
            held_for: held_for.as_secs_f64(),
            stages: staircase.iter().flat_map(|staircase| &staircase.stages).map(StageRow::from).collect(),
            error: None,
        }
    }
}

/// The part of `whole` that so many requests cover.
fn at_most(requests: u32, whole: Remaining) -> Remaining {
    if whole.requests <= requests {
        return whole;
    }
    Remaining { requests, time: (whole.time / whole.requests).saturating_mul(requests) }
}

/// A staircase that reaches a limit which the site announced waits there, and gives no knee.
fn announced_limit(view: &OriginView<'_>) -> Option<String> {
    let snapshot = view.snapshot();
    let is_announced = |limit: &&Limit| limit.binding && matches!(limit.source, Source::Robots | Source::Quota);
    let limit = snapshot.limits.iter().find(is_announced)?;
    if snapshot.staircase.as_ref().is_some_and(|staircase| staircase.knee.is_some()) {
        return None;
    }
    Some(format!("{} announces a limit of {}, which curtsy keeps to and never probes past.", view.name, limit.rate))
}

fn invalid(why: &dyn ToString) -> ControlError {
    ControlError::Invalid(why.to_string())
}

/// As a browser's address bar would read it.
fn parse_url(text: &str) -> Option<(Uri, Target)> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url: Uri = url::Url::parse(&format!("{scheme}{}", text.trim())).ok()?.as_str().parse().ok()?;
    Target::of(&url).ok().map(|target| (url, target))
}

fn plan(request: &ProbeRequest, exit: Option<pace::ExitId>, template: Route) -> Result<Plan, &'static str> {
    let stages = &request.stages;
    if stages.len() > MAX_STAGES || !stages.iter().all(|rate| *rate > 0.0) || !stages.is_sorted_by(|a, b| a < b) {
        return Err("stages must be at most 32 rates, each higher than the last");
    }
    if request.requests == Some(0) || request.max_requests == Some(0) {
        return Err("a probe needs at least one request");
    }
    let stages = stages.iter().copied().map(Rate::per_second).collect();
    Ok(Plan { exit, template, stages, requests_per_stage: request.requests.unwrap_or(REQUESTS_PER_STAGE) })
}
