//! What holds for any sequence of events, judged from outside.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use curtsy_pace::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[derive(Clone, Debug)]
enum Step {
    Ask(RequestInfo),
    HangUp(usize),
    Wait(Duration),
    /// Until the queue's own alarm.
    Sleep,
    /// A request that has its ticket has connected, and asks to be written.
    Depart(usize),
    Answer(usize, Report),
    Drop(usize),
    Feedback(Option<u64>, Option<Duration>),
    SetUp(u64, bool),
    Pause(bool),
    Forget,
    Probe(Vec<Rate>),
    StopProbe,
    Reload(Scope),
    Crash,
}

/// A daemon that keeps its own record of what it was told and what it sent.
struct Bench {
    now: Moment,
    rules: Rules,
    origin: Origin,
    queue: Queue<usize>,
    alarm: Option<Moment>,
    asked: usize,
    waiting: BTreeMap<usize, (Place, RequestInfo)>,
    finished: BTreeSet<usize>,
    connecting: Vec<(Ticket, RequestInfo)>,
    in_flight: Vec<Ticket>,
    /// The origin as it was when it last asked to be saved.
    saved: schema::Pacing,
    /// How many requests had been admitted at each crash.
    crashes: Vec<usize>,
    sent: Vec<(Moment, ExitId, RequestInfo)>,
    /// What the site asked for. A quota's wait is only for its own requests, and is left out.
    held_until: BTreeMap<ExitId, Moment>,
    paused: bool,
}

impl Bench {
    fn new(policy: Policy, exits: u64) -> Self {
        let exit = |n: u64| PoolMember {
            id: ExitId(n),
            name: "exit".into(),
            fingerprint: Fingerprint { account: n as u32 + 1, login: 0 },
        };
        let rules = Rules { policy: Arc::new(policy), pool: Arc::new(ExitPool::new((0..exits).map(exit).collect())) };
        let now = Moment::from_unix(Duration::from_secs(1_700_000_000));
        let (queue, alarm, asked, waiting, finished, in_flight, sent, held_until, paused) = Default::default();
        let (connecting, saved, crashes) = Default::default();
        let origin = Origin::new(now, &rules, exits);
        Self {
            now,
            rules,
            origin,
            queue,
            alarm,
            asked,
            waiting,
            finished,
            connecting,
            in_flight,
            saved,
            crashes,
            sent,
            held_until,
            paused,
        }
    }

    fn step(&mut self, step: Step) {
        let (now, rules, exits) = (self.now, &self.rules.clone(), self.rules.pool.len() as u64);
        match step {
            Step::Ask(request) => {
                let request = RequestInfo { exit: request.exit.map(|exit| ExitId(exit.0 % exits)), ..request };
                self.asked += 1;
                assert!(self.queue.forecast(now, &self.origin, rules, &request).until.is_none_or(|until| until >= now));
                self.waiting.insert(self.asked, (self.queue.push(request, self.asked), request));
            }
            Step::HangUp(which) => {
                if let Some((&id, &(place, _))) = self.waiting.iter().nth(which) {
                    assert_eq!((self.queue.remove(place), self.queue.remove(place)), (Some(id), None));
                    self.finish(id);
                }
            }
            Step::Wait(span) => self.now = now + span,
            Step::Sleep => self.now = self.alarm.unwrap_or(now),
            Step::Depart(which) if !self.connecting.is_empty() => self.depart(which % self.connecting.len()),
            Step::Answer(which, report) if !self.in_flight.is_empty() => {
                let mut ticket = self.in_flight.remove(which % self.in_flight.len());
                self.origin.report(now, rules, &mut ticket, &report);
                assert!(self.origin.claim_retry(now, rules, &ticket).is_none_or(|at| at >= now));
                if matches!(report.outcome, Outcome::Pushback(_) | Outcome::Clean) && report.quotas.is_empty() {
                    self.hold(ticket.exit(), report.retry_after);
                }
                self.origin.release(now, rules, ticket);
            }
            Step::Drop(which) if which < self.in_flight.len() => {
                self.origin.release(now, rules, self.in_flight.remove(which))
            }
            Step::Depart(_) | Step::Answer(..) | Step::Drop(_) => {}
            Step::Feedback(exit, span) => {
                let exit = exit.map(|exit| ExitId(exit % exits));
                self.origin.feedback(now, rules, exit, span);
                (0..exits)
                    .map(ExitId)
                    .filter(|&id| exit.is_none_or(|exit| exit == id))
                    .for_each(|id| self.hold(id, span));
            }
            Step::SetUp(exit, up) => rules.pool.set_up(ExitId(exit), up),
            Step::Pause(paused) => {
                self.paused = paused;
                if paused { self.origin.pause(now) } else { self.origin.resume(now) }
            }
            Step::Forget => self.origin.forget(now, rules, Forget::Learned),
            Step::Probe(stages) => {
                _ = self.origin.start_probe(now, rules, Plan { stages, requests_per_stage: 3, ..Plan::default() })
            }
            Step::StopProbe => self.origin.stop_probe(now, rules),
            Step::Reload(scope) => {
                self.rules.policy = Arc::new(Policy { scope, ..(*rules.policy).clone() });
                self.origin.reconfigure(now, &self.rules);
            }
            Step::Crash => {
                self.in_flight.clear();
                self.connecting.clear();
                self.crashes.push(self.sent.len());
                self.origin = Origin::restore(&self.saved, now, rules, ClockOffset::NONE);
                self.origin.restarted(now, rules);
            }
        }
        self.release();
    }

    fn depart(&mut self, which: usize) {
        let (mut ticket, request) = self.connecting.remove(which);
        match self.origin.depart(self.now, &self.rules, &mut ticket) {
            Departure::Now => {
                self.assert_may_send(ticket.exit());
                self.in_flight.push(ticket);
            }
            Departure::At(moment) => {
                assert!(moment > self.now, "a departure that is already due would spin");
                self.connecting.push((ticket, request));
                self.now = moment;
            }
            Departure::Requeue => {
                self.origin.release(self.now, &self.rules, ticket);
                self.asked += 1;
                self.waiting.insert(self.asked, (self.queue.push(request, self.asked), request));
            }
        }
    }

    fn assert_may_send(&self, exit: ExitId) {
        assert!(!self.paused, "sent during a pause");
        assert!(self.held_until.get(&exit).is_none_or(|&until| until <= self.now), "sent inside a hold");
    }

    fn hold(&mut self, exit: ExitId, span: Option<Duration>) {
        let until = self.held_until.entry(exit).or_default();
        *until = (*until).max(self.now + span.unwrap_or_default().min(self.rules.policy.max_hold));
    }

    fn release(&mut self) {
        let mut left = Vec::new();
        self.alarm =
            self.queue.admit_ready(self.now, &mut self.origin, &self.rules, |id, ticket| left.push((id, ticket)));
        assert!(self.alarm.is_none_or(|alarm| alarm > self.now), "an alarm that is already due would spin");
        for (id, ticket) in left {
            let (exit, request) = (ticket.exit(), self.finish(id));
            assert!(self.rules.pool.is_up(exit) && request.exit.is_none_or(|wanted| wanted == exit));
            self.assert_may_send(exit);
            self.connecting.push((ticket, request));
            let tickets = self.in_flight.iter().chain(self.connecting.iter().map(|(ticket, _)| ticket));
            let overlap = tickets.filter(|ticket| ticket.exit() == exit).count();
            assert!(overlap <= self.rules.policy.concurrency as usize);
            self.sent.push((self.now, exit, request));
        }
        if self.origin.take_dirty() {
            self.saved = self.origin.save(self.now, &self.rules, ClockOffset::NONE);
        }
        assert_eq!(self.queue.len(), self.waiting.len());
        assert_eq!(self.origin.snapshot(self.now, &self.rules).paused, self.paused);
        assert!(self.origin.take_events().iter().all(|event| event.at <= self.now));
    }

    fn finish(&mut self, id: usize) -> RequestInfo {
        assert!(self.finished.insert(id), "served twice");
        self.waiting.remove(&id).expect("served without waiting").1
    }

    /// With the site healthy again, the queue's own alarms must get everyone out.
    fn drain(&mut self) {
        self.step(Step::Pause(false));
        (0..self.rules.pool.len() as u64).for_each(|exit| self.step(Step::SetUp(exit, true)));
        loop {
            self.step(match self.alarm {
                _ if !self.in_flight.is_empty() => Step::Answer(0, Report::default()),
                _ if !self.connecting.is_empty() => Step::Depart(0),
                Some(_) => Step::Sleep,
                None => break,
            });
        }
        assert_eq!((self.waiting.len(), self.finished.len()), (0, self.asked), "waiters were lost");
    }

    /// Removes only what is reported for the oldest waiter, again and again. That must get everyone out.
    fn remove_reported_causes(&mut self) {
        let mut removals = 0;
        while let Some((&id, &(_, request))) = self.waiting.first_key_value() {
            let constraint = self.origin.constraint(self.now, &self.rules, &request);
            let has_tickets = !self.in_flight.is_empty() || !self.connecting.is_empty();
            let (sent, wait) = (self.sent.len(), constraint.map(|constraint| constraint.wait));
            match wait {
                Some(Wait { cause: Cause::Paused, .. }) => {
                    assert!(self.paused);
                    self.step(Step::Pause(false));
                }
                Some(Wait { cause: Cause::NoExit, .. }) => {
                    let exit = request.exit.unwrap_or(ExitId(0));
                    assert!(!self.rules.pool.is_up(exit) && (request.exit.is_some() || !self.rules.pool.any_up()));
                    self.step(Step::SetUp(exit.0, true));
                }
                Some(Wait { until: Some(until), .. }) => self.step(Step::Wait(until.since(self.now))),
                Some(Wait { until: None, cause }) => {
                    assert!(has_tickets, "{cause:?} waits for an answer, and none is due");
                    self.step(if self.in_flight.is_empty() {
                        Step::Depart(0)
                    } else {
                        Step::Answer(0, Report::default())
                    });
                }
                None => panic!("request {id} waits, and no cause is reported"),
            }
            removals = if self.sent.len() > sent { 0 } else { removals + 1 };
            assert!(removals < 200, "request {id} still waits for {wait:?}");
        }
    }

    /// Only intervals of ten seconds and more are kept across a crash.
    fn assert_no_faster_than(&self, rate: Rate, burst: u32, counts: impl Fn(ExitId, &RequestInfo) -> bool) {
        let crashes = if rate.interval() >= Duration::from_secs(10) { &[][..] } else { &self.crashes };
        let mut start = 0;
        for end in crashes.iter().copied().chain([self.sent.len()]) {
            let counted = |&&(_, exit, request): &&(_, _, RequestInfo)| {
                request.kind != RequestKind::Robots && counts(exit, &request)
            };
            let times: Vec<Moment> = self.sent[start..end].iter().filter(counted).map(|sent| sent.0).collect();
            Self::assert_spaced(&times, rate, burst);
            start = end;
        }
    }

    /// A request may make up for a timer that was up to 50 ms late.
    fn assert_spaced(times: &[Moment], rate: Rate, burst: u32) {
        for (first, &start) in times.iter().enumerate() {
            for (more, &end) in times[first..].iter().enumerate() {
                let allowed = (end.since(start).as_secs_f64() + 0.05) * rate.get() + f64::from(burst);
                assert!(more as f64 + 1.0 <= allowed, "{} requests where {rate} allows {allowed:.2}", more + 1);
            }
        }
    }
}

fn span() -> impl Strategy<Value = Duration> {
    prop_oneof![
        8 => (1..400u64).prop_map(Duration::from_millis),
        4 => (1..20u64).prop_map(Duration::from_secs),
        // A laptop's sleep, or a clock that steps forward.
        1 => (3600..5_000_000u64).prop_map(Duration::from_secs),
    ]
}

fn report() -> impl Strategy<Value = Report> {
    let outcome = prop_oneof![
        12 => Just(Outcome::Clean),
        3 => Just(Outcome::Pushback(Signal::TooManyRequests)),
        2 => Just(Outcome::Failure(Signal::ServerError)),
        1 => Just(Outcome::Denial(Signal::ConnectionRefused)),
        1 => prop::sample::select(&[Outcome::Unrelated(Signal::CreditSpent), Outcome::Doubtful, Outcome::Unknown]),
    ];
    let count = || prop::option::of(prop_oneof![0..6u64, Just(u64::MAX)]);
    let wait = |share| {
        prop::option::weighted(share, prop_oneof![9 => span(), 1 => Just(Duration::MAX), 1 => Just(Duration::ZERO)])
    };
    let quota = (count(), count(), wait(0.7), wait(0.3));
    let quota = quota.prop_map(|(limit, remaining, reset, window)| Quota { limit, remaining, reset, window });
    (outcome, wait(0.1), wait(0.9), prop::option::weighted(0.06, quota), 0..2u64).prop_map(
        |(outcome, retry_after, latency, quota, resource)| Report {
            outcome,
            retry_after,
            latency,
            quotas: quota.into_iter().collect(),
            resource,
            ..Report::default()
        },
    )
}

fn scope() -> impl Strategy<Value = Scope> {
    prop::sample::select(&[Scope::Auto, Scope::Auto, Scope::Exit, Scope::Origin])
}

fn step() -> impl Strategy<Value = Step> {
    let kind = prop::sample::select(&[
        RequestKind::First,
        RequestKind::First,
        RequestKind::First,
        RequestKind::Retry,
        RequestKind::Robots,
        RequestKind::Probe,
    ]);
    let request =
        (prop::option::weighted(0.3, 0..20u64), prop::option::weighted(0.25, 0..4usize), 0..2u64, 0..6u64, kind);
    let rates = prop::collection::vec((1..40u32).prop_map(|n| Rate::per_second(n.into())), 0..3);
    prop_oneof![
        60 => request.prop_map(|(exit, path, credential, url, kind)| {
            let template = curtsy_pace::Route::of(false, ["/item/1", "/search"][url as usize % 2]);
            let form = if url == 5 { curtsy_pace::RequestForm::Head } else { curtsy_pace::RequestForm::Plain };
            let (exit, route, client, is_asset) = (exit.map(ExitId), url % 2, (url % 3) as u32, url == 4);
            Step::Ask(RequestInfo { exit, path, credential, route, template, form, url, client, is_asset, kind })
        }),
        60 => (0..8usize, report()).prop_map(|(which, report)| Step::Answer(which, report)),
        70 => (0..8usize).prop_map(Step::Depart),
        50 => Just(Step::Sleep),
        10 => span().prop_map(Step::Wait),
        6 => prop_oneof![(0..8usize).prop_map(Step::HangUp), (0..4usize).prop_map(Step::Drop)],
        3 => (0..4u64, prop::bool::weighted(0.6)).prop_map(|(exit, up)| Step::SetUp(exit, up)),
        2 => prop::bool::weighted(0.2).prop_map(Step::Pause),
        2 => (prop::option::of(0..4u64), prop::option::of(span())).prop_map(|(exit, span)| Step::Feedback(exit, span)),
        2 => prop_oneof![rates.prop_map(Step::Probe), Just(Step::StopProbe)],
        3 => prop_oneof![Just(Step::Forget), Just(Step::Crash), scope().prop_map(Step::Reload)],
    ]
}

fn policy() -> impl Strategy<Value = Policy> {
    let mode = prop::sample::select(vec![RateMode::Auto, RateMode::Auto, RateMode::Fixed(EACH), RateMode::Unlimited]);
    (mode, scope(), 1..4u32, 1..5u32).prop_map(|(rate, scope, burst, concurrency)| Policy {
        rate,
        scope,
        burst,
        concurrency,
        start_rate: Rate::per_second(5.0),
        max_rate: EACH,
        max_total_rate: Some(TOTAL),
        window: Duration::from_secs(1),
        path_rates: vec![Some(PATH), None, Some(SLOW_PATH)],
        ..Policy::default()
    })
}

const EACH: Rate = Rate::per_second(8.0);
const TOTAL: Rate = Rate::per_second(12.0);
const PATH: Rate = Rate::per_second(1.0);
const SLOW_PATH: Rate = Rate::per_second(0.1);

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn holds_and_ceilings_are_kept_and_every_waiter_leaves_once(
        policy in policy(),
        exits in prop::sample::select(&[1, 1, 2, 3, 20]),
        steps in prop::collection::vec(step(), 0..700),
    ) {
        let mut bench = Bench::new(policy.clone(), exits);
        steps.into_iter().for_each(|step| bench.step(step));
        bench.drain();
        bench.assert_no_faster_than(TOTAL, policy.burst, |_, _| true);
        bench.assert_no_faster_than(PATH, 1, |_, request| request.path == Some(0));
        bench.assert_no_faster_than(SLOW_PATH, 1, |_, request| request.path == Some(2));
        for id in (0..exits).map(ExitId).filter(|_| policy.rate != RateMode::Unlimited) {
            bench.assert_no_faster_than(EACH, policy.burst, |exit, _| exit == id);
        }
    }

    #[test]
    fn removing_the_reported_causes_lets_every_waiter_leave(
        policy in policy(),
        exits in prop::sample::select(&[1, 1, 2, 3, 20]),
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let mut bench = Bench::new(policy, exits);
        steps.into_iter().for_each(|step| bench.step(step));
        bench.remove_reported_causes();
    }
}
