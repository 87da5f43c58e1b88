//! When an origin is probed, on which exit, and what is kept of the result.
//!
//! A *probe* is a search that stands for the whole origin: the first, a scheduled one, or one that someone asked for.

use schema::history;
use schema::learned::Learned;

use crate::bucket::{Bucket, End};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::exits::Coverage;
use crate::journal::Journal;
use crate::knee::Basis;
use crate::schedule::Schedule;
use crate::scope::{Context, LeadKnee, RulesChange, Scopes};
use crate::search::{MAX_STAGES, Start};
use crate::tuning::TUNING;
use crate::{
    ClockOffset, ExitId, Moment, Phase, Plan, Policy, Rate, RateMode, RequestInfo, RequestKind, StaircaseView, Trigger,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Prober {
    schedule: Schedule,
    /// No probe is due before then. It spares each request the calendar arithmetic of `probe.hours`.
    not_before: Moment,
    past: Option<Box<Past>>,
}

/// What earlier probes have left. Most origins never finish one.
#[derive(Clone, Debug, Default)]
struct Past {
    record: Option<Box<StaircaseView>>,
    /// A knee that can no longer be relied on, until a new one is found.
    hint: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProbeRefused {
    #[error("this origin is paused; resume it first")]
    Paused,
    #[error("this origin is only observed (observe = true), so nothing is probed")]
    Observing,
    #[error(
        "this origin's rate is set in the configuration, so a knee would not be used; set rate = \"auto\" to probe it"
    )]
    NotAuto,
    #[error("a probe that was asked for earlier is still under way")]
    Busy,
    #[error("that exit is down, or this origin may not use it")]
    NoSuchExit,
    #[error("the instances cannot reach each other, so none of them sees enough to measure")]
    Divided,
    #[error("no exit is up")]
    NoExit,
    #[error("every stage is over {0}, the most that max_rate and the site's announced limits allow")]
    TooFast(Rate),
    #[error("a probe can have at most {MAX_STAGES} stages")]
    TooManyStages,
}

impl Prober {
    /// The record of the last search that users would look for.
    pub fn last_record(&self) -> Option<&StaircaseView> {
        self.past.as_ref()?.record.as_deref()
    }

    pub fn hint(&self) -> Option<Rate> {
        self.past.as_ref()?.hint
    }

    /// `None` while a search is under way, and before the first.
    pub fn next_probe(&self, scopes: &Scopes, policy: &Policy) -> Option<Moment> {
        let is_searching = scopes.probed_bucket().is_some_and(|bucket| bucket.staircase().is_some());
        if is_searching || !policy.measures() || self.not_before == Moment::NEVER {
            return None;
        }
        Some(self.not_before)
    }

    /// Whether the schedule, if there is one yet, lets a probe start `now`.
    pub fn is_on_time(&self, now: Moment, policy: &Policy) -> bool {
        self.schedule.next(now, policy).is_none_or(|due| due <= now)
    }

    /// Call after the schedule or the policy may have changed.
    pub fn refresh(&mut self, policy: &Policy) {
        self.not_before = self.schedule.next(Moment::EPOCH, policy).unwrap_or(Moment::NEVER);
    }

    /// Starts the first probe or a scheduled one, if `request` finds one due. Returns whether it did.
    pub fn start_if_due(
        &mut self,
        request: &RequestInfo,
        scopes: &mut Scopes,
        cx: &Context,
        journal: &mut Journal,
    ) -> bool {
        if !cx.rules.policy.measures() || request.kind == RequestKind::Robots || scopes.copies().is_some() {
            return false;
        }
        if scopes.is_interrupted() {
            return false;
        }
        let bucket = scopes.probed_bucket();
        let is_searching = bucket.is_some_and(|bucket| bucket.staircase().is_some());
        if is_searching && !is_stranded(request, scopes, cx) {
            return false;
        }
        let goes_by_pool_knee = scopes.shared_bucket().is_none() && scopes.exits.pool_knee().is_some();
        let has_knee = bucket.and_then(Bucket::knee).is_some() || goes_by_pool_knee;
        let trigger = if has_knee {
            if is_searching || cx.now < self.not_before {
                return false;
            }
            let due = self.schedule.next(cx.now, &cx.rules.policy).unwrap_or(Moment::NEVER);
            if due > cx.now {
                self.not_before = due;
                return false;
            }
            Trigger::Schedule
        } else if request.kind == RequestKind::Probe {
            // It is left over from a probe that has ended.
            return false;
        } else {
            Trigger::First
        };
        if !cx.rules.pool.any_up() || !is_searching && scopes.probed_policy(cx).regime != Regime::Measured {
            return false;
        }
        let is_first = trigger == Trigger::First;
        // A search that is still under way is stranded. Its stages say as much about the next exit as its knee would have.
        let policy = scopes.probed_policy(cx);
        let stranded = scopes.probed_bucket_mut().and_then(|bucket| bucket.hand_over_search(&policy));
        move_probe(request.exit.filter(|&exit| is_first && cx.rules.pool.is_up(exit)), scopes, cx, journal);
        let policy = scopes.probed_policy(cx);
        let Some(bucket) = scopes.probed_bucket_mut() else { return true };
        // An exit that has met pushback of its own goes by that.
        if let Some(staircase) = stranded
            && !bucket.has_met_pushback()
        {
            bucket.take_over_search(staircase, &policy, journal);
            return true;
        }
        let from = match self.hint() {
            Some(hint) if is_first && !bucket.is_cut() => hint.times(policy.configured.margin * TUNING.hint_share),
            _ => bucket.rate(&policy).unwrap_or(policy.configured.start_rate),
        };
        if !is_first {
            bucket.forget_tolerated_latency();
        }
        bucket.forget_concurrency_limit();
        bucket.start_search(Start::Climb { trigger, from }, &policy, journal);
        true
    }

    /// Takes in the `record` of any search that has ended, and sets the next probe's date if it stood for the origin.
    pub fn on_search_ended(
        &mut self,
        record: Box<StaircaseView>,
        scopes: &mut Scopes,
        cx: &Context,
        journal: &mut Journal,
    ) {
        let coverage = scopes.exits.on_search_ended(&record, &cx.rules.pool, &scopes.exit_policy(cx));
        if coverage == Coverage::OtherExit {
            return;
        }
        if coverage == Coverage::Origin {
            self.schedule = Schedule::after_probe(cx.now, &mut journal.rng);
            if record.knee.is_some() {
                self.past.get_or_insert_default().hint = None;
            }
        }
        self.keep_record(record);
    }

    pub fn keep_record(&mut self, record: Box<StaircaseView>) {
        self.past.get_or_insert_default().record = Some(record);
    }

    /// The same for a probe that concluded nothing. A schedule that is already counting down keeps its date.
    pub fn on_probe_abandoned(
        &mut self,
        record: Box<StaircaseView>,
        scopes: &mut Scopes,
        cx: &Context,
        journal: &mut Journal,
    ) {
        let before = self.schedule;
        self.on_search_ended(record, scopes, cx, journal);
        if before.next(cx.now, &cx.rules.policy) > Some(cx.now) {
            self.schedule = before;
        }
        journal.dirty = true;
    }

    pub fn on_rules_changed(&mut self, change: RulesChange, scopes: &Scopes, cx: &Context) {
        if let Some(record) = self.past.as_mut().and_then(|past| past.record.as_mut()) {
            for (old, new) in change.renamed {
                if record.exit == Some(old) {
                    record.exit = Some(new);
                }
            }
        }
        if let Some(knee) = change.lost_knee {
            self.keep_as_hint(knee);
        }
        // A knee that only shows how far the probe was allowed to go is out of date once it may go further.
        let max_rate = scopes.probed_policy(cx).max_rate;
        let knee = scopes.probed_bucket().and_then(Bucket::knee);
        let may_go_further = knee.is_some_and(|knee| knee.basis == Basis::MaxRate && knee.rate < max_rate);
        if may_go_further || change.lead_knee == LeadKnee::InDoubt {
            self.make_due();
        }
    }

    /// Turns a knee that has missed its probe by far into a hint.
    pub fn expire_knee(&mut self, scopes: &mut Scopes, cx: &Context, journal: &mut Journal) {
        let Some(knee) = scopes.probed_bucket().and_then(Bucket::knee).or(scopes.exits.pool_knee()) else { return };
        if knee.has_expired(cx.now, &cx.rules.policy) {
            scopes.abandon_searches(cx, journal);
            scopes.drop_knees();
            self.keep_as_hint(knee.rate);
        }
    }

    /// The next probe starts as soon as `probe.hours` allows.
    pub fn make_due(&mut self) {
        self.schedule = self.schedule.overdue();
    }

    /// Writes its own fields of `learned`, and returns the last record.
    pub fn save(&self, learned: &mut Learned, clock: ClockOffset) -> Option<history::Staircase> {
        learned.schedule = self.schedule.save(clock);
        learned.hint = self.hint().map(Rate::get);
        self.last_record().map(|record| record.save(clock))
    }

    pub fn restore(learned: &Learned, record: Option<&history::Staircase>, clock: ClockOffset) -> Self {
        let record = record.and_then(|record| StaircaseView::restore(record, clock)).map(Box::new);
        let hint = learned.hint.map(Rate::from);
        let past = (record.is_some() || hint.is_some()).then(|| Box::new(Past { record, hint }));
        Self { schedule: Schedule::restore(&learned.schedule, clock), not_before: Moment::EPOCH, past }
    }

    /// The next probe is due when it would have been where the knee was measured.
    pub fn on_knee_imported(&mut self, measured_at: Moment) {
        self.schedule = Schedule::after(measured_at);
        if let Some(past) = &mut self.past {
            past.hint = None;
        }
    }

    pub fn keep_as_hint(&mut self, knee: Rate) {
        self.schedule = Schedule::default();
        self.past.get_or_insert_default().hint = Some(knee);
    }
}

/// Starts the probe that someone asked for, in place of any search of the origin's own, or of its URL's route.
pub(crate) fn start_requested(
    plan: &Plan,
    scopes: &mut Scopes,
    cx: &Context,
    journal: &mut Journal,
) -> Result<(), ProbeRefused> {
    check_request(plan, scopes, cx)?;
    let mut textbook = None;
    if !plan.stages.is_empty() {
        let policy = scopes.probed_policy(cx);
        let max_rate = policy.announced.map_or(policy.max_rate, |limit| limit.min(policy.max_rate));
        textbook = Some(Start::textbook(plan, max_rate).ok_or(ProbeRefused::TooFast(max_rate))?);
    }
    let start = |bucket: &mut Bucket, policy: &EffectivePolicy, journal: &mut Journal| {
        let start_rate = policy.configured.start_rate;
        let from = bucket.rate(policy).map_or(start_rate, |rate| rate.min(start_rate));
        bucket.start_search(textbook.unwrap_or(Start::Climb { trigger: Trigger::Manual, from }), policy, journal);
    };
    let policy = scopes.exit_policy(cx).for_route();
    if let Some((route, bucket)) = scopes.routes.as_mut().and_then(|routes| routes.covering(plan.template, &policy)) {
        journal.about(route, |journal| start(bucket, &policy, journal));
        return Ok(());
    }
    move_probe(plan.exit, scopes, cx, journal);
    let policy = scopes.probed_policy(cx);
    if let Some(bucket) = scopes.probed_bucket_mut() {
        start(bucket, &policy, journal);
    }
    Ok(())
}

/// Ends the probe of a route that someone asked for, and returns its record if there was one.
pub(crate) fn end_route_probe(
    end: End,
    scopes: &mut Scopes,
    cx: &Context,
    journal: &mut Journal,
) -> Option<Box<StaircaseView>> {
    let policy = scopes.exit_policy(cx).for_route();
    let routes = scopes.routes.as_mut()?;
    let (route, bucket) = routes.covering(routes.probed()?.0, &policy)?;
    journal.about(route, |journal| bucket.end_search(end, &policy, journal))
}

/// Ends the search on the probed bucket, and returns its record if there was one.
pub(crate) fn end_probe(
    end: End,
    scopes: &mut Scopes,
    cx: &Context,
    journal: &mut Journal,
) -> Option<Box<StaircaseView>> {
    let policy = scopes.probed_policy(cx);
    scopes.probed_bucket_mut()?.end_search(end, &policy, journal)
}

fn check_request(plan: &Plan, scopes: &Scopes, cx: &Context) -> Result<(), ProbeRefused> {
    let running = scopes.probed_bucket().and_then(Bucket::staircase).map(|staircase| staircase.trigger());
    if cx.rules.policy.observe {
        return Err(ProbeRefused::Observing);
    }
    if cx.rules.policy.rate != RateMode::Auto {
        return Err(ProbeRefused::NotAuto);
    }
    if running == Some(Trigger::Manual) && scopes.is_probing(cx.limits) || scopes.probed_route().is_some() {
        return Err(ProbeRefused::Busy);
    }
    if scopes.copies().is_some() {
        return Err(ProbeRefused::Divided);
    }
    if plan.stages.len() > MAX_STAGES {
        return Err(ProbeRefused::TooManyStages);
    }
    match plan.exit {
        Some(exit) if !cx.rules.pool.is_up(exit) => Err(ProbeRefused::NoSuchExit),
        None if !cx.rules.pool.any_up() => Err(ProbeRefused::NoExit),
        _ => Ok(()),
    }
}

/// Abandons the probe under way, and chooses the exit for the next.
fn move_probe(requested: Option<ExitId>, scopes: &mut Scopes, cx: &Context, journal: &mut Journal) {
    end_probe(End::Abandoned, scopes, cx, journal);
    scopes.exits.choose_probed(requested, &cx.rules.pool, &scopes.exit_policy(cx));
}

/// Whether the first probe waits on an exit that is down, or that the scraper has stopped using.
fn is_stranded(request: &RequestInfo, scopes: &Scopes, cx: &Context) -> bool {
    if cx.rules.pool.len() <= 1 {
        return false;
    }
    let Some(bucket) = scopes.probed_bucket() else { return false };
    let (Some(exit), Some(staircase)) = (bucket.exit(), bucket.staircase()) else { return false };
    if staircase.trigger() != Trigger::First {
        return false;
    }
    if !cx.rules.pool.is_up(exit) {
        return true;
    }
    if request.exit.is_none_or(|named| named == exit) || staircase.phase() != Phase::Climb {
        return false;
    }
    let idle_since = bucket.rested_at(&scopes.exit_policy(cx)).max(bucket.hold().until());
    idle_since + cx.rules.policy.window < cx.now
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rules;
    use crate::fixtures::{at, knee, rate, rules};
    use crate::limit::OriginLimits;

    const DAY: f64 = 86_400.0;

    struct Bench {
        prober: Prober,
        scopes: Scopes,
        rules: Rules,
    }

    impl Bench {
        fn new(exits: u64) -> Self {
            Self { prober: Prober::default(), scopes: Scopes::default(), rules: rules(Policy::default(), exits) }
        }

        /// With a knee of 10/s, found at the start.
        fn measured() -> Self {
            let mut bench = Self::new(1);
            bench.start(0.0, RequestInfo::default());
            bench.with(0.0, |prober, scopes, cx, journal| {
                let record = end_probe(End::Finished(Some(knee(10.0))), scopes, cx, journal).unwrap();
                prober.on_search_ended(record, scopes, cx, journal);
            });
            bench
        }

        fn with<T>(
            &mut self,
            seconds: f64,
            act: impl FnOnce(&mut Prober, &mut Scopes, &Context, &mut Journal) -> T,
        ) -> T {
            let cx = Context { now: at(seconds), rules: &self.rules, limits: &OriginLimits::default() };
            let result = act(&mut self.prober, &mut self.scopes, &cx, &mut Journal::default());
            self.prober.refresh(&self.rules.policy);
            result
        }

        /// The trigger and the rate of the probe that `request` starts, if any.
        fn start(&mut self, seconds: f64, request: RequestInfo) -> Option<(Trigger, Rate)> {
            if !self.with(seconds, |prober, scopes, cx, journal| prober.start_if_due(&request, scopes, cx, journal)) {
                return None;
            }
            self.scopes.probed_bucket()?.staircase().map(|staircase| (staircase.trigger(), staircase.rate()))
        }
    }

    #[test]
    fn the_first_client_request_starts_one_probe() {
        let mut bench = Bench::new(1);
        let started = [RequestKind::Robots, RequestKind::Probe, RequestKind::First, RequestKind::First]
            .map(|kind| bench.start(0.0, RequestInfo { kind, ..RequestInfo::default() }));
        assert_eq!(started, [None, None, Some((Trigger::First, rate(1.0))), None]);
    }

    #[test]
    fn a_scheduled_probe_starts_from_the_cruising_rate() {
        let mut bench = Bench::measured();
        assert_eq!(bench.start(26.0 * DAY, RequestInfo::default()), None);
        assert_eq!(bench.start(30.0 * DAY, RequestInfo::default()), Some((Trigger::Schedule, rate(6.0))));
    }

    #[test]
    fn an_expired_knee_starts_a_first_probe_from_half_the_old_cruising_rate() {
        let mut bench = Bench::measured();
        bench.with(46.0 * DAY, Prober::expire_knee);
        assert_eq!(bench.prober.hint(), Some(rate(10.0)));
        assert_eq!(bench.start(46.0 * DAY, RequestInfo::default()), Some((Trigger::First, rate(3.0))));
    }

    #[test]
    fn the_first_probe_leaves_an_exit_that_goes_down() {
        let mut bench = Bench::new(2);
        bench.start(0.0, RequestInfo::default());
        bench.rules.pool.set_up(ExitId(0), false);
        assert!(bench.start(1.0, RequestInfo::default()).is_some());
        assert_eq!(bench.scopes.probed_exit(), Some(ExitId(1)));
    }
}
