//! What one host's answer says about its server, and what the server's controller hears of it.

use std::sync::Arc;

use super::roster::{Host, Refusal};
use super::{Finding, Role, Server, Standing, Suspect};
use crate::ticket::RetryCost;
use crate::tuning::TUNING;
use crate::{Moment, Outcome, Policy, Report, RequestKind, Signal, Ticket};

/// An answer, after the host's own controller has heard it.
#[derive(Clone, Copy, Debug)]
pub struct HostAnswer<'a> {
    pub host: &'a str,
    /// From the host's own controller.
    pub ticket: &'a Ticket,
    pub report: &'a Report,
    /// Whether that controller took it as pushback, which for a 503 depends on what came before.
    pub was_pushback: bool,
    /// Whether the host has ever served a page. A server is watched only from its first refusal, so it cannot know.
    pub has_answered: bool,
}

impl HostAnswer<'_> {
    /// Whether it is pushback that a limit on the server could explain.
    pub fn is_refusal(&self) -> bool {
        self.was_pushback && !self.concerns_only_its_host()
    }

    fn is_clean(&self) -> bool {
        self.report.outcome == Outcome::Clean && !self.was_pushback && self.ticket.request.kind != RequestKind::Robots
    }

    /// A spent quota, spent credit, or a URL that is always refused.
    fn concerns_only_its_host(&self) -> bool {
        match self.report.outcome {
            Outcome::Unrelated(_) => true,
            Outcome::Pushback(_) => {
                self.ticket.retry == RetryCost::Pointless || self.report.quotas.iter().any(|it| it.remaining == Some(0))
            }
            _ => false,
        }
    }

    fn signal(&self) -> Option<Signal> {
        match self.report.outcome {
            Outcome::Pushback(signal) | Outcome::Failure(signal) | Outcome::Denial(signal) => Some(signal),
            _ => None,
        }
    }
}

impl Server {
    /// For a request that only its host's controller admitted. `policy` is the hosts'.
    pub fn on_lone_answer(&mut self, now: Moment, answer: &HostAnswer, policy: &Policy, instances: u32) {
        match self.role(answer.host) {
            Some(Role::Alone(_)) => self.on_trial_answer(now, answer, policy, instances),
            // It left before the host joined.
            Some(Role::TakesTurns | Role::Favoured(_)) => {}
            None => self.on_outside_answer(now, answer, policy),
        }
    }

    /// For a request that took a turn. Returns the report for the server's controller.
    pub fn on_member_answer(&mut self, now: Moment, answer: &HostAnswer, policy: &Policy, instances: u32) -> Report {
        // If it is refused it leaves, and the refusal is its own.
        if let Some(Role::Favoured(_)) = self.role(answer.host) {
            self.on_trial_answer(now, answer, policy, instances);
        }
        let is_settling = now < self.settles_at;
        let mut report = Report { quotas: Vec::new(), ..answer.report.clone() };
        report.provisional |= is_settling;
        // Until the limit has proved shared, a long wait binds only the host that was told to wait.
        if self.proof.is_none() {
            report.retry_after = report.retry_after.map(|span| span.min(policy.window));
        }
        if answer.concerns_only_its_host() || self.role(answer.host).is_none() {
            return Report { outcome: Outcome::Unknown, ..Report::default() };
        }
        self.roster.count_answer(answer.host);
        let Some(host) = self.roster.entry(answer.host) else { return report };
        host.last_seen = now;
        let Some(signal) = answer.signal() else {
            if answer.report.outcome == Outcome::Clean {
                host.failing_since = None;
                host.lone_failures = 0;
                self.last_clean = now;
            }
            return report;
        };
        if host.failing_since.replace(now).is_some_and(|since| self.last_clean > since) && !is_settling {
            host.lone_failures = host.lone_failures.saturating_add(1);
        }
        // One host that is down or has banned us must not stop those that are being served.
        if host.lone_failures > TUNING.server_heard_lone_failures {
            if host.lone_failures >= TUNING.server_max_lone_refusals && matches!(report.outcome, Outcome::Pushback(_)) {
                self.single_out(now, answer.host, policy);
            }
            return Report { outcome: Outcome::Unknown, ..Report::default() };
        }
        if is_settling && answer.is_refusal() {
            report.outcome = Outcome::Unrelated(signal);
        }
        report
    }

    /// Call if the server's controller took a member's answer as pushback.
    pub fn on_member_refused(&mut self, now: Moment, host: &str, policy: &Policy) {
        let share = self.roster.share(host);
        if self.role(host).is_none() {
            return;
        }
        if let Some(member) = self.roster.entry(host) {
            member.was_refused_as_member = true;
        }
        self.is_dirty = true;
        if self.trial.take().is_some() {
            // Something else is using the limit, so the trial would show nothing. It is run again after a rest.
            self.tested_knee = None;
            self.advance();
        }
        let number = self.suspect.as_ref().map_or(0, |suspect| suspect.number.saturating_add(1));
        self.suspect = Some(Suspect { host: host.into(), share, at: now, number });
        self.take_in_refused(now, policy);
    }

    fn on_trial_answer(&mut self, now: Moment, answer: &HostAnswer, policy: &Policy, instances: u32) {
        if let Some(host) = self.roster.entry(answer.host) {
            host.last_seen = now;
        }
        let Some(trial) = &mut self.trial else { return };
        if answer.is_refusal() {
            self.fail_trial(now, policy);
        } else if answer.is_clean() && trial.on_clean(now, answer.ticket, instances) {
            self.pass_trial();
        }
    }

    fn on_outside_answer(&mut self, now: Moment, answer: &HostAnswer, policy: &Policy) {
        if answer.is_refusal() {
            self.make_room(now, policy);
        }
        let Some(host) = self.roster.entry(answer.host) else { return };
        host.last_seen = now;
        let had_answered = host.has_answered;
        host.has_answered |= answer.has_answered;
        if answer.is_clean() {
            host.answers = host.answers.saturating_add(1).min(TUNING.stage_answers);
            self.detector.on_clean();
            // Its refusal did not count while it might have refused everything.
            if let (false, Some(refusal)) = (had_answered, host.refusal) {
                self.weigh_refusal(now, answer.host, refusal, policy);
            }
            return;
        }
        let Some(rate) = answer.ticket.rate.filter(|_| answer.is_refusal()) else { return };
        // Further refusals of one episode come at a rate that has been cut.
        let highest =
            host.refusal.filter(|last| now.since(last.at) < policy.window).map_or(rate, |it| it.rate.max(rate));
        let refusal = Refusal { at: now, rate: highest };
        host.refusal = Some(refusal);
        self.weigh_refusal(now, answer.host, refusal, policy);
    }

    fn weigh_refusal(&mut self, now: Moment, host: &str, refusal: Refusal, policy: &Policy) {
        if self.is_joint {
            return self.take_in_refused(now, policy);
        }
        self.last_refusal = now;
        if now >= self.quiet_until {
            self.consider_test(now, host.into(), refusal, policy);
        }
    }

    fn consider_test(&mut self, now: Moment, host: Arc<str>, refusal: Refusal, policy: &Policy) {
        // A failed trial is out of date by the time that a whole further quiet span has passed.
        if now > self.quiet_until + self.quiet_span(policy) {
            self.roster.retain(|_, host| host.standing != Standing::OwnLimit);
        }
        let in_use = self.roster.in_use(now, policy.window);
        let seems_shared = self.detector.on_refusal(now, host, in_use, policy.window);
        let is_alike = |host: &Host| {
            let is_near = |own: Refusal| {
                own.rate <= refusal.rate.times(TUNING.server_alike_ratio) || own.coincides(refusal.at, policy)
            };
            host.was_refused_with(refusal, policy) && host.refusal.is_some_and(is_near)
        };
        let hosts = self.roster.iter().filter(|(_, host)| is_alike(host)).count();
        if !seems_shared || hosts < 2 {
            return;
        }
        for host in self.roster.iter_mut().filter(|host| is_alike(host)) {
            host.join();
        }
        self.is_joint = true;
        self.restarts = 0;
        self.measure_again(now, policy);
        self.findings.push(Finding::RefusedTogether { hosts });
    }

    /// Makes members of the bystanders that were refused at about the time that a member was.
    pub(super) fn take_in_refused(&mut self, now: Moment, policy: &Policy) {
        let members = self.roster.iter().filter(|(_, host)| host.standing == Standing::Member);
        let slowest = members.filter_map(|(_, host)| Some(host.refusal?.rate)).reduce(crate::Rate::min);
        let last_joined = self.settles_at - policy.window;
        let at = self.suspect.as_ref().map_or(last_joined, |suspect| suspect.at.max(last_joined));
        let refusal = Refusal { at, rate: slowest.unwrap_or(policy.min_rate) };
        let mut has_grown = false;
        for host in self.roster.iter_mut().filter(|host| host.was_refused_with(refusal, policy)) {
            host.join();
            has_grown = true;
        }
        self.is_dirty |= has_grown;
        if !has_grown || self.proof.is_some() || self.restarts >= TUNING.server_max_restarts {
            return;
        }
        // The newcomer has been using the limit unseen, so the search has been misled.
        if now < self.settles_at {
            self.settles_at = now + policy.window;
        } else {
            self.restarts += 1;
            self.measure_again(now, policy);
        }
    }
}

impl Host {
    /// A host that has never answered, or that was refused at a far lower rate, has a cause of its own.
    fn was_refused_with(&self, other: Refusal, policy: &Policy) -> bool {
        let Some(own) = self.refusal else { return false };
        let is_near = own.gap(other.at) <= policy.window.saturating_mul(TUNING.server_together_windows);
        let is_together =
            own.coincides(other.at, policy) || is_near && own.rate.times(TUNING.server_alike_ratio) >= other.rate;
        self.standing == Standing::Bystander && self.has_answered && is_together
    }

    fn join(&mut self) {
        self.standing = Standing::Member;
        self.answers = 0;
    }
}

impl Refusal {
    fn gap(self, other: Moment) -> std::time::Duration {
        self.at.since(other).max(other.since(self.at))
    }

    fn coincides(self, other: Moment, policy: &Policy) -> bool {
        self.gap(other) <= policy.window / TUNING.server_coincident_divisor
    }
}
