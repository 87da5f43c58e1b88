//! Whether the hosts of one server share a limit.
//!
//! 1. Hosts that are refused together become *members*, and take turns under one controller, an ordinary
//!    [`Origin`](crate::Origin) that the caller keeps. That ends the refusals, and measures their knee together.
//! 2. Hosts with equal limits of their own would meet a knee too. So the member that was refused at it runs a solo
//!    trial (`trial`). If it passes, the limit is shared. If it is refused, each host goes back to its own controller.
//! 3. Every later knee is followed by another trial, which finds out a member that has a limit of its own.
//!
//! A member keeps its own controller for what is its alone: holds, a pause, quotas and robots.txt. A request waits for
//! that one first, under the policy of its [`Role`], and then for the server's.

mod answers;
mod roster;
mod stored;
mod trial;
mod view;

use std::sync::Arc;
use std::time::Duration;

use crate::detect::SharedLimitDetector;
use crate::tuning::TUNING;
use crate::{Moment, Phase, Policy, Rate, RateMode, Reason, RequestInfo, Scope, Snapshot};
use roster::Roster;
use trial::Trial;

pub use answers::HostAnswer;
pub use roster::Standing;
pub use trial::Experiment;

#[derive(Clone, Debug, Default)]
pub struct Server {
    roster: Roster,
    detector: SharedLimitDetector<Arc<str>>,
    /// Whether it has members.
    is_joint: bool,
    /// Until then the limiter may remember what the members sent before they joined, so nothing is measured.
    settles_at: Moment,
    restarts: u32,
    suspect: Option<Suspect>,
    trial: Option<Trial>,
    /// The trial that showed the limit to be shared.
    proof: Option<Experiment>,
    tested_knee: Option<Rate>,
    /// Tests in a row that proved nothing.
    failures: u32,
    /// No test or trial starts before then.
    quiet_until: Moment,
    last_clean: Moment,
    /// The last refusal while it had no members.
    last_refusal: Moment,
    next_review: Moment,
    /// Since when its members have had traffic without a long break.
    busy_since: Moment,
    /// Counts the steps of the test, so that a fleet can tell which copy is the latest.
    serial: u64,
    findings: Vec<Finding>,
    is_dirty: bool,
}

/// The member that was last refused.
#[derive(Clone, Debug)]
struct Suspect {
    host: Arc<str>,
    /// Its part of the server's traffic at the time.
    share: f64,
    at: Moment,
    /// Counts the members' refusals.
    number: u64,
}

/// How a member is paced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    TakesTurns,
    /// In a trial, at this rate, and ahead of the others' turns.
    Favoured(Rate),
    /// In a trial, by its own controller only.
    Alone(Rate),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    RefusedTogether {
        hosts: usize,
    },
    /// What the server's controller has learned does not hold for the present members. It must forget that.
    KneeOutdated,
    TrialStarted(Experiment),
    Shared(Experiment),
    /// The host was refused in its trial, and has left.
    OwnLimit(Experiment),
    /// The host was refused again and again while others were served, and has left.
    SingledOut(Arc<str>),
    /// Each host is paced by itself again.
    Dissolved,
}

impl Role {
    /// Whether its requests wait for the server's controller too.
    pub fn waits_for_server(self) -> bool {
        !matches!(self, Self::Alone(_))
    }

    /// The policy for the member's own controller, which measures nothing.
    pub fn policy(self, configured: &Policy) -> Policy {
        let rate = match self {
            Self::TakesTurns => RateMode::Unlimited,
            Self::Favoured(rate) | Self::Alone(rate) => RateMode::Fixed(rate),
        };
        Policy { rate, max_total_rate: Some(configured.max_exit_rate()), ..configured.clone() }
    }
}

impl Server {
    /// The policy for the controller of a server whose hosts have this one. `None` if the user has set their rate or
    /// their scope.
    pub fn policy(hosts: &Policy) -> Option<Policy> {
        let max_rate = hosts.total_rate()?;
        let concurrency = hosts.concurrency.saturating_mul(TUNING.server_concurrency_factor);
        let is_left_to_us = hosts.measures() && hosts.scope == Scope::Auto;
        is_left_to_us.then(|| Policy { max_rate, concurrency, path_rates: Vec::new(), ..hosts.clone() })
    }

    /// What a member's request asks of the server's controller. It names no route: a host has one request in line at
    /// a time, and one that waited for a route would keep all its others waiting.
    pub fn request(of_host: &RequestInfo) -> RequestInfo {
        RequestInfo { path: None, template: crate::Route::default(), is_asset: false, ..*of_host }
    }

    pub fn role(&self, host: &str) -> Option<Role> {
        match self.trial().filter(|trial| *trial.host == *host) {
            Some(trial) if trial.takes_turns => Some(Role::Favoured(trial.rate)),
            Some(trial) => Some(Role::Alone(trial.rate)),
            None => (self.standing(host) == Some(Standing::Member)).then_some(Role::TakesTurns),
        }
    }

    pub fn standing(&self, host: &str) -> Option<Standing> {
        self.roster.get(host).map(|host| host.standing)
    }

    pub fn hosts(&self, standing: Standing) -> impl Iterator<Item = &Arc<str>> {
        self.roster.named(standing)
    }

    pub fn has_members(&self) -> bool {
        self.is_joint
    }

    pub fn proof(&self) -> Option<&Experiment> {
        self.proof.as_ref()
    }

    pub fn trial(&self) -> Option<&Experiment> {
        self.trial.as_ref().map(|trial| &trial.experiment)
    }

    /// Whether dropping it would lose nothing.
    pub fn is_spent(&self, now: Moment, policy: &Policy) -> bool {
        let remembered = policy.window.saturating_mul(TUNING.shared_memories);
        !self.is_joint && now > self.last_refusal + remembered && now > self.quiet_until + self.quiet_span(policy)
    }

    /// Makes a host that has not been seen before a member, if the limit has proved to be shared.
    pub fn welcome(&mut self, now: Moment, host: &str) {
        if self.proof.is_some()
            && self.roster.get(host).is_none()
            && let Some(host) = self.roster.entry(host)
        {
            host.standing = Standing::Member;
            host.last_seen = now;
            self.is_dirty = true;
        }
    }

    /// For a host whose settings no longer allow it to be a member.
    pub fn remove(&mut self, now: Moment, host: &str, policy: &Policy) {
        self.roster.retain(|name, _| name != host);
        self.trial.take_if(|trial| *trial.experiment.host == *host);
        self.advance();
        if self.is_joint && self.hosts(Standing::Member).count() < 2 {
            self.dissolve(now, policy);
        }
    }

    pub fn forget(&mut self, now: Moment) {
        // It is kept for a while, so that a fleet's other copies give way to it.
        *self = Self { serial: self.serial, quiet_until: now, ..Self::default() };
        self.advance();
    }

    /// When a member may go on to the server's queue. During a trial this reserves a turn, or else gives the time of
    /// the next, which is after `latest`.
    pub fn take_turn(&mut self, now: Moment, host: &str, latest: Moment, instances: u32) -> Result<Moment, Moment> {
        match &mut self.trial {
            Some(trial) if *trial.experiment.host != *host => trial.take_turn(now, latest, instances),
            _ => Ok(now),
        }
    }

    /// Whether to call [`Self::review`], after an answer.
    pub fn is_review_due(&self, now: Moment) -> bool {
        self.is_joint && now >= self.next_review
    }

    /// Takes the next step of the test, given the state of the server's controller. `policy` is the hosts'.
    pub fn review(&mut self, now: Moment, controller: &Snapshot, policy: &Policy) {
        // A break in the traffic is no reason to give up.
        if now.since(self.next_review) > policy.window.saturating_mul(TUNING.shared_memories) {
            self.busy_since = now;
            self.trial = self.trial().map(|trial| Trial::new(Experiment { started_at: now, ..trial.clone() }));
        }
        self.next_review = now + policy.window / TUNING.server_reviews_per_window;
        self.make_room(now, policy);
        if let Some(trial) = &self.trial {
            if trial.is_overdue(now) {
                self.postpone(now, policy);
            }
            return;
        }
        let Some(bucket) = controller.buckets.first() else { return };
        let refused_at = self.suspect.as_ref().map_or(self.settles_at, |suspect| suspect.at.max(self.settles_at));
        let (Phase::Cruise, Some(knee)) = (bucket.phase, bucket.knee) else {
            let stage = bucket.rate.map_or(Duration::ZERO, |rate| rate.interval().saturating_mul(TUNING.stage_answers));
            let patience = stage.max(controller.window).saturating_mul(TUNING.server_max_clean_stages);
            if self.proof.is_none() && now.since(refused_at.max(self.busy_since)) > patience {
                self.dissolve(now, policy);
            }
            return;
        };
        if bucket.lower_bound {
            return self.dissolve(now, policy);
        }
        // The search ends with the limiter nearly empty.
        let is_rested = now >= refused_at + controller.window && bucket.reason != Reason::Recovering;
        if self.tested_knee != Some(knee) && is_rested && now >= self.quiet_until {
            self.start_trial(now, knee, controller.window, policy);
        }
    }

    pub fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    /// True once after anything that is stored has changed, the hosts' roles included.
    pub fn take_dirty(&mut self) -> bool {
        std::mem::take(&mut self.is_dirty)
    }

    fn start_trial(&mut self, now: Moment, knee: Rate, memory: Duration, policy: &Policy) {
        self.tested_knee = Some(knee);
        self.advance();
        let suspect = self.suspect.clone().filter(|suspect| self.role(&suspect.host).is_some());
        match suspect.and_then(|it| Experiment::design(now, it.host, it.share, knee, memory, policy)) {
            Some(experiment) => {
                self.findings.push(Finding::TrialStarted(experiment.clone()));
                self.trial = Some(Trial::new(experiment));
            }
            None if self.proof.is_some() => {}
            None => self.dissolve(now, policy),
        }
    }

    fn pass_trial(&mut self) {
        let Some(Trial { experiment, .. }) = self.trial.take() else { return };
        // One that has sent little has not shown that it is outside the limit, and counts as new.
        self.roster.retain(|_, host| host.standing != Standing::Bystander || host.answers >= TUNING.stage_answers);
        self.findings.push(Finding::Shared(experiment.clone()));
        self.proof = Some(experiment);
        self.failures = 0;
        self.advance();
    }

    /// The others may still share a limit if they had proved to, but the knee was this host's.
    fn fail_trial(&mut self, now: Moment, policy: &Policy) {
        let Some(Trial { experiment, .. }) = self.trial.take() else { return };
        let others = self.hosts(Standing::Member).count().saturating_sub(1);
        let host = experiment.host.clone();
        self.findings.push(Finding::OwnLimit(experiment));
        if self.proof.take().is_some() && others >= 2 {
            self.measure_again(now, policy);
        } else {
            self.dissolve(now, policy);
        }
        if let Some(host) = self.roster.entry(&host) {
            host.standing = Standing::OwnLimit;
        }
    }

    fn single_out(&mut self, now: Moment, host: &str, policy: &Policy) {
        self.findings.push(Finding::SingledOut(host.into()));
        if self.proof.is_some() {
            self.remove(now, host, policy);
        } else {
            self.dissolve(now, policy);
        }
        if let Some(host) = self.roster.entry(host) {
            host.standing = Standing::OwnLimit;
        }
    }

    /// For a trial whose host lacks demand. If only that host was ever refused, nothing speaks for a shared limit.
    fn postpone(&mut self, now: Moment, policy: &Policy) {
        let refused = self.roster.iter().filter(|(_, host)| host.was_refused_as_member).count();
        if self.proof.is_none() && refused < 2 {
            return self.dissolve(now, policy);
        }
        self.trial = None;
        if self.proof.is_none() {
            self.tested_knee = None;
            self.keep_quiet(now, policy);
        }
        self.advance();
    }

    fn measure_again(&mut self, now: Moment, policy: &Policy) {
        self.settles_at = now + policy.window;
        self.trial = None;
        self.tested_knee = None;
        self.findings.push(Finding::KneeOutdated);
        self.advance();
    }

    fn dissolve(&mut self, now: Moment, policy: &Policy) {
        self.roster = Roster::default();
        self.detector = SharedLimitDetector::default();
        self.is_joint = false;
        self.suspect = None;
        self.trial = None;
        self.proof = None;
        self.keep_quiet(now, policy);
        self.findings.push(Finding::Dissolved);
        self.advance();
    }

    fn keep_quiet(&mut self, now: Moment, policy: &Policy) {
        self.quiet_until = now + self.quiet_span(policy);
        self.failures = self.failures.saturating_add(1);
    }

    fn quiet_span(&self, policy: &Policy) -> Duration {
        policy.window.saturating_mul(
            TUNING.server_quiet_windows
                * TUNING.server_quiet_factor.pow(self.failures.min(TUNING.server_max_quiet_steps)),
        )
    }

    /// Drops idle hosts from a full roster. One that comes back counts as new.
    fn make_room(&mut self, now: Moment, policy: &Policy) {
        if self.roster.is_full() {
            let idle_after = policy.window.saturating_mul(TUNING.shared_memories);
            self.roster.retain(|_, host| now.since(host.last_seen) < idle_after);
            self.is_dirty |= !self.roster.is_full();
            if self.is_joint && self.trial.is_none() && !self.roster.is_full() {
                self.advance();
            }
        }
    }

    fn advance(&mut self) {
        self.serial = self.serial.saturating_add(1);
        self.is_dirty = true;
    }
}

#[cfg(test)]
mod tests;
