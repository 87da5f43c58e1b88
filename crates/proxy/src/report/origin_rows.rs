//! An origin's rows in a report: one for each bucket, and their total.

use std::cmp::Ordering;
use std::time::Duration;

use pace::{BucketView, Phase, Rate, Reason, SetBy, Snapshot, Source};

use super::rows::keep_first;
use super::shapes::{BucketRow, OriginRow};
use crate::base::clock::Clock;
use crate::base::wait_cause::WaitCause;
use crate::origin::{Blocker, Budgets, Description, OriginView};

pub struct OriginRows<'a> {
    origin: &'a OriginView<'a>,
    pub snapshot: Snapshot,
    /// `None` if no request waits.
    waiting_for: Option<WaitCause>,
    stopped_by: Option<WaitCause>,
    /// What stops requests, where the buckets' own reasons would not tell.
    pub stoppage: Option<(WaitCause, Description)>,
    clock: Clock,
}

impl<'a> OriginRows<'a> {
    pub fn new(origin: &'a OriginView<'a>, budgets: &Budgets, clock: Clock) -> Self {
        let (mut snapshot, blocker) = (origin.snapshot(), Blocker::of_origin(origin, budgets));
        snapshot.rate = origin.working_rate().filter(|&rate| rate > 0.0).map(Rate::per_second).or(snapshot.rate);
        let waiting_for = blocker.as_ref().map(Blocker::cause).filter(|_| origin.waiting() > 0);
        if let Some(path @ Source::Path(_)) = blocker.as_ref().and_then(Blocker::source) {
            snapshot.limits.iter_mut().filter(|limit| limit.source == path).for_each(|limit| limit.binding = true);
        }
        if snapshot.buckets.is_empty() && waiting_for.is_some() {
            snapshot.buckets.push(no_exit_yet(snapshot.rate));
        }
        let stopped_by = blocker.as_ref().and_then(Blocker::standstill);
        if blocker.as_ref().is_some_and(is_the_buckets_pace) {
            for view in snapshot.buckets.iter_mut().filter(|view| view.set_by == SetBy::Demand) {
                view.set_by = view.reason.set_by();
            }
        }
        let set_by = lead_bucket(&snapshot).map(|lead| lead.set_by);
        let told = blocker.filter(|blocker| is_told(blocker.cause(), set_by, waiting_for.is_some()));
        let stoppage = told.map(|blocker| (blocker.cause(), Description::of(&blocker, origin)));
        Self { origin, snapshot, waiting_for, stopped_by, stoppage, clock }
    }

    pub fn total(&self) -> OriginRow {
        let Self { origin, snapshot, clock, .. } = self;
        let summary = origin.summary();
        let exits = || snapshot.buckets.iter().filter(|view| view.exit.is_some());
        let lead = lead_bucket(snapshot);
        let (set_by, reason) = self.reason(lead);
        OriginRow {
            origin: origin.name.to_string(),
            phase: lead.map_or(Phase::Cruise, |view| view.phase).name().to_owned(),
            rate: origin.working_rate(),
            knee: summary.knee.map(Rate::get),
            lower_bound: lead.is_some_and(|view| view.lower_bound),
            held_for: summary.held_for.as_secs_f64(),
            queued: origin.waiting(),
            waiting_for: self.waiting_for.map(|cause| cause.name().to_owned()),
            reason,
            set_by: set_by.name().to_owned(),
            paused: snapshot.paused,
            unseen: origin.history.unseen,
            server: origin.server.map(|server| server.name.to_string()),
            last_used: clock.date(origin.last_used),
            stopped_by: self.stopped_by.map(|cause| cause.name().to_owned()),
            exits: exits().count(),
            exits_held: exits().filter(|view| !view.held_for.is_zero()).count(),
            buckets: self.shown().iter().enumerate().map(|(n, view)| self.bucket(view, n == 0)).collect(),
        }
    }

    pub fn bucket(&self, view: &BucketView, is_first: bool) -> BucketRow {
        let origin = self.origin;
        let (set_by, reason) = self.why_out_of_use(view).unwrap_or_else(|| self.reason(Some(view)));
        BucketRow {
            origin: origin.name.to_string(),
            exit: view.exit.and_then(|id| origin.rule.exits.identity(id)).map_or("*", |name| name).to_owned(),
            phase: view.phase.name().to_owned(),
            rate: view.rate.map(Rate::get),
            knee: view.knee.map(Rate::get),
            lower_bound: view.lower_bound,
            held_for: view.held_for.as_secs_f64(),
            queued: if is_first { origin.waiting() } else { 0 },
            waiting_for: self.waiting_for.filter(|_| is_first).map(|cause| cause.name().to_owned()),
            reason,
            set_by: set_by.name().to_owned(),
            measured_at: view.measured_at.map(|at| self.clock.date(at)),
            paused: self.snapshot.paused,
            unseen: origin.history.unseen,
            server: origin.server.map(|server| server.name.to_string()),
        }
    }

    fn why_out_of_use(&self, view: &BucketView) -> Option<(SetBy, String)> {
        let blocker = Blocker::of_exit(self.origin, Some(view.exit?)).filter(|_| view.held_for.is_zero())?;
        let Description { set_by, reason, .. } = Description::of(&blocker, self.origin);
        Some((set_by, reason))
    }

    /// Of a large pool, the shared bucket, those on hold and the slowest.
    fn shown(&self) -> Vec<&BucketView> {
        let mut shown: Vec<_> = self.snapshot.buckets.iter().collect();
        if shown.len() > BUCKETS_SHOWN {
            let speed = |view: &BucketView| view.rate.map_or(f64::MAX, Rate::get);
            keep_first(&mut shown, BUCKETS_SHOWN, |a, b| {
                a.exit
                    .is_some()
                    .cmp(&b.exit.is_some())
                    .then(b.held_for.cmp(&a.held_for))
                    .then(speed(a).total_cmp(&speed(b)))
            });
        }
        shown
    }

    fn reason(&self, view: Option<&BucketView>) -> (SetBy, String) {
        let set_by = view.map(|view| view.set_by);
        if let Some((cause, description)) = &self.stoppage
            && is_told(*cause, set_by, self.waiting_for.is_some())
        {
            return (description.set_by, description.reason.clone());
        }
        let Some(view) = view else { return (SetBy::Configuration, String::new()) };
        let unseen = if self.origin.history.unseen { "; unseen: its answers pass in a tunnel" } else { "" };
        let turns = self.origin.server.map(|server| format!("takes turns on {}; ", server.name)).unwrap_or_default();
        let routes: Vec<String> = self.snapshot.routes().map(|limit| limit.route.to_string()).collect();
        let apart = if routes.is_empty() { String::new() } else { format!("; paced apart: {}", routes.join(", ")) };
        (view.set_by, format!("{turns}{}{apart}{unseen}", wording::reason(&view.reason)))
    }
}

/// The bucket that speaks for its origin: the shared one, else one that is measuring, else one of middling rate.
pub fn lead_bucket(snapshot: &Snapshot) -> Option<&BucketView> {
    let all = || snapshot.buckets.iter();
    all().find(|view| view.exit.is_none()).or_else(|| all().find(|view| view.phase != Phase::Cruise)).or_else(|| {
        let mut views: Vec<_> = all().collect();
        views.sort_by(|a, b| a.rate.partial_cmp(&b.rate).unwrap_or(Ordering::Equal));
        views.get(views.len() / 2).copied()
    })
}

/// A row for requests that wait at an origin where none has had an exit.
fn no_exit_yet(rate: Option<Rate>) -> BucketView {
    BucketView {
        exit: None,
        phase: Phase::Cruise,
        rate,
        knee: None,
        lower_bound: false,
        measured_at: None,
        held_for: Duration::ZERO,
        set_by: SetBy::Demand,
        reason: Reason::StartRate,
    }
}

fn is_the_buckets_pace(blocker: &Blocker) -> bool {
    blocker.cause() == WaitCause::Pace && blocker.source().is_none()
}

/// Whether `cause` is shown in place of the reason of a bucket whose rate is `set_by` that.
fn is_told(cause: WaitCause, set_by: Option<SetBy>, has_waiters: bool) -> bool {
    match set_by {
        None | Some(SetBy::Demand) => true,
        // A hold, a cut or a quota is worth knowing of, until requests wait for something else.
        Some(SetBy::Site) if !has_waiters => cause == WaitCause::Outage,
        Some(_) => stops_every_request(cause),
    }
}

/// The others are a bucket's own reason, or may stop a few requests while the rest fill the rate.
fn stops_every_request(cause: WaitCause) -> bool {
    !matches!(cause, WaitCause::Pace | WaitCause::Quota | WaitCause::Hold | WaitCause::Retry)
}

const BUCKETS_SHOWN: usize = 8;
