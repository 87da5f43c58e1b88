//! The pacing core behind the real classifier and its experiments, driven the way that the daemon drives them.

use std::collections::BTreeMap;

use http::Method;
use pace::{ExitId, Moment, Outcome, Report, RequestInfo, RequestKind};
use signal::{Checks, Doubt, Experiment, Head, Inspection, Label, Memory, RetryAdvice, Role, Sender, Step, Verdict};

use super::{Attempt, Curtsy, RETRIES, Rule};
use crate::disguise::Disguise;

/// For one exit. A control is known by its URL.
pub struct Inspecting {
    pub curtsy: Curtsy,
    pub memory: Memory<u64>,
    pub uses_controls: bool,
    /// Odd replies that reached a client with their own status and as `ok` or `suspect`.
    pub passed_on: usize,
    /// Those that reached it as a refusal.
    pub refused: usize,
    pub controls_sent: usize,
    disguise: Disguise,
    /// By URL.
    clients: BTreeMap<u64, Client>,
    /// The client that each control under way is for.
    controls: BTreeMap<u64, (u64, RequestKind)>,
    finished: Vec<bool>,
    replies: u64,
}

#[derive(Default)]
struct Client {
    retries: u32,
    has_repeated: bool,
    health_checks: u32,
    experiment: Option<(Doubt, Experiment<u64>)>,
    /// Its latest reply, and whether that was an odd one.
    verdict: Verdict,
    is_odd: bool,
    idle: Option<Idle>,
}

#[derive(Clone, Copy, PartialEq)]
enum Idle {
    ForVerdict(Moment),
    BeforeRepeat(Moment),
}

impl Inspecting {
    pub fn new(curtsy: Curtsy, disguise: Disguise) -> Self {
        let (memory, clients, controls, finished) = Default::default();
        Self {
            curtsy,
            memory,
            uses_controls: true,
            passed_on: 0,
            refused: 0,
            controls_sent: 0,
            disguise,
            clients,
            controls,
            finished,
            replies: 0,
        }
    }

    fn inspect(&mut self, now: Moment, url: u64, role: Role, is_odd: bool) -> Verdict {
        self.replies += 1;
        let page = if is_odd { self.disguise.odd_reply(url, self.replies) } else { self.disguise.good_reply(url) };
        let head = Head {
            method: &Method::GET,
            host: "shop.test",
            path_and_query: &format!("/item/{url}"),
            url,
            status: page.status,
            headers: &page.headers,
            now,
            sender: Sender::default(),
            role,
        };
        let checks = Checks::default();
        let mut inspection = Inspection::start(&head, &checks, &mut self.memory);
        inspection.feed(page.body.as_bytes());
        let verdict = inspection.end(&head, true).judge(&head, &mut self.memory);
        if let Some(slot) = verdict.control.filter(|_| self.uses_controls) {
            self.memory.keep_control(slot, page.body.len() as u64, url);
        }
        verdict
    }

    fn send(&mut self, url: u64, kind: RequestKind) {
        self.curtsy.enqueue(url, RequestInfo { url, kind, exit: Some(ExitId(0)), ..RequestInfo::default() });
    }

    /// `false` if that URL is under way already, which the model cannot tell from a second copy.
    fn send_control(&mut self, client: u64, url: u64, kind: RequestKind) -> bool {
        let is_free = !self.controls.contains_key(&url) && !self.clients.contains_key(&url);
        if is_free {
            self.controls.insert(url, (client, kind));
            self.send(url, kind);
        }
        is_free
    }

    fn retry(&mut self, url: u64, is_shut_out: bool) {
        let Some(client) = self.clients.get_mut(&url) else { return };
        if !is_shut_out || client.retries < RETRIES || client.health_checks >= MAX_HEALTH_CHECKS {
            return self.send(url, RequestKind::Retry);
        }
        client.health_checks += 1;
        let control = self.memory.health_check(Sender::default(), "/item/0");
        if !control.is_some_and(|control| self.send_control(url, control, RequestKind::HealthCheck)) {
            self.send(url, RequestKind::First);
        }
    }

    /// Takes the next step of the client's experiment, if it has one, and otherwise hands it its reply.
    fn proceed(&mut self, now: Moment, url: u64) {
        let Some(client) = self.clients.get_mut(&url) else { return };
        client.idle = None;
        if let (None, Some(doubt)) = (&client.experiment, client.verdict.doubt) {
            client.experiment = Some((doubt, Experiment::new(doubt, self.uses_controls, now)));
        }
        let Some((doubt, experiment)) = &mut client.experiment else { return self.deliver(now, url) };
        let is_doubtful = client.verdict.doubt.is_some_and(|latest| latest.kind == doubt.kind);
        let may_repeat = is_doubtful && (!client.has_repeated || client.retries < RETRIES);
        match self.memory.next_step(experiment, may_repeat, now) {
            Step::Control(control) => {
                if !self.send_control(url, control, RequestKind::Control) {
                    self.deliver(now, url);
                }
            }
            Step::Repeat(pause) => {
                client.retries += u32::from(client.has_repeated);
                client.has_repeated = true;
                client.idle = Some(Idle::BeforeRepeat(now + pause));
            }
            Step::Wait(until) => client.idle = Some(Idle::ForVerdict(until)),
            Step::Deliver => self.deliver(now, url),
        }
    }

    fn deliver(&mut self, now: Moment, url: u64) {
        let Some(mut client) = self.clients.remove(&url) else { return };
        if let Some((_, experiment)) = &mut client.experiment {
            self.memory.abandon(experiment, now);
        }
        match client.verdict.label {
            _ if !client.is_odd => {}
            Label::Ok | Label::Suspect => self.passed_on += 1,
            _ => self.refused += 1,
        }
        self.finished.push(!client.is_odd);
    }

    /// Returns when the next of the idle clients is due.
    fn wake(&mut self, now: Moment) -> Option<Moment> {
        let is_due = |client: &Client| match (client.idle, &client.experiment) {
            (Some(Idle::ForVerdict(until)), Some((doubt, _))) => now >= until || !self.memory.is_testing(doubt.kind),
            (Some(Idle::BeforeRepeat(until)), _) => now >= until,
            _ => false,
        };
        if let Some((&url, client)) = self.clients.iter_mut().find(|(_, client)| is_due(client)) {
            match client.idle.take() {
                Some(Idle::BeforeRepeat(_)) => self.send(url, RequestKind::Retry),
                _ => self.proceed(now, url),
            }
            return self.wake(now);
        }
        let idle = self.clients.values().filter_map(|client| client.idle);
        idle.map(|(Idle::ForVerdict(until) | Idle::BeforeRepeat(until))| until).min()
    }
}

impl Rule for Inspecting {
    fn ask(&mut self, now: f64, url: u64) {
        self.clients.insert(url, Client::default());
        self.curtsy.ask(now, url);
    }

    fn release(&mut self, seconds: f64, leaving: &mut Vec<Attempt>) -> Option<f64> {
        let now = Curtsy::moment(seconds);
        let idle_until = self.wake(now).map(|until| until.since(Curtsy::moment(0.0)).as_secs_f64());
        let alarm = self.curtsy.release(seconds, leaving);
        self.controls_sent += leaving.iter().filter(|attempt| self.controls.contains_key(&attempt.url)).count();
        alarm.into_iter().chain(idle_until).min_by(f64::total_cmp)
    }

    fn answer(&mut self, seconds: f64, attempt: Attempt, model: &Report) -> bool {
        let (now, url, is_odd) = (Curtsy::moment(seconds), attempt.url, model.status != Some(200));
        let control = self.controls.remove(&url);
        let client_url = control.map_or(url, |(client, _)| client);
        let tested = self.clients.get(&client_url).and_then(|client| Some(client.experiment.as_ref()?.0.kind));
        let role = match (control, tested) {
            (Some((_, RequestKind::HealthCheck)), _) => Role::Control(None),
            (Some(_), tested) => Role::Control(tested),
            (None, tested) => tested.map_or(Role::Request, Role::Repeat),
        };
        let mut verdict = self.inspect(now, url, role, is_odd);
        verdict.report.latency = model.latency;
        let was_pushback = self.curtsy.settle(seconds, url, Some(&verdict.report));
        if was_pushback && matches!(verdict.report.outcome, Outcome::Denial(_)) {
            verdict = Verdict { label: Label::Throttled, retry: RetryAdvice::Yes, ..Verdict::default() };
        }
        match (control, self.clients.get_mut(&client_url)) {
            (Some((_, RequestKind::HealthCheck)), _) => self.retry(client_url, was_pushback),
            (None, Some(client)) => {
                let is_retried = verdict.retry == RetryAdvice::Yes && client.retries < RETRIES;
                client.retries += u32::from(is_retried);
                client.verdict = verdict;
                client.is_odd = is_odd;
                if is_retried { self.retry(url, was_pushback) } else { self.proceed(now, url) }
            }
            _ => self.proceed(now, client_url),
        }
        true
    }

    fn take_finished(&mut self) -> Vec<bool> {
        std::mem::take(&mut self.finished)
    }
}

const MAX_HEALTH_CHECKS: u32 = 5;
