//! One count that a site keeps, with the keys and the exits that draw on it.

use schema::commitments;

use super::reading::{Reading, Refill, Trend};
use super::routes::Cost;
use super::window::{Evidence, QuotaWindow};
use crate::limit::pacer::{Pace, Pacer};
use crate::tuning::TUNING;
use crate::{ClockOffset, ExitId, Moment, Policy, Rate, Report};

#[derive(Clone, Debug, Default)]
pub(super) struct Account {
    pub credential: u64,
    pub resource: u64,
    /// Other credentials whose counts run with this one, oldest first.
    sharers: Vec<u64>,
    /// A credential that was taken to draw on this count has shown another, and none has joined since.
    excludes_new_keys: bool,
    /// Above zero if each exit has a count of its own. This account then only compares them, and binds nothing.
    /// `None` until two exits have been compared.
    exits_apart: Option<i8>,
    windows: Vec<QuotaWindow>,
    pacer: Pacer,
    /// Requests charged so far. It wraps.
    charged: u32,
    /// Those of them that have not been answered.
    unanswered: u32,
    last_sent: Moment,
    /// When the request left whose answer gave the counts. Answers to earlier requests are out of date.
    as_of: Moment,
    last: Option<Reading>,
    /// How many charged requests had been answered at the last reading. It wraps.
    answered_at_last: u32,
    refill: Refill,
}

/// What explains a count that is not this account's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Difference {
    Key,
    Route,
    Exit,
    Nothing,
}

impl Account {
    pub fn new(credential: u64, resource: u64, last_sent: Moment) -> Self {
        Self { credential, resource, last_sent, ..Self::default() }
    }

    pub fn has_key(&self, credential: u64) -> bool {
        self.credential == credential || self.sharers.contains(&credential)
    }

    /// Whether so many keys run together that the site seems not to count by key.
    pub fn takes_new_keys(&self) -> bool {
        self.sharers.len() >= TUNING.quota_sharers_for_any_key && !self.excludes_new_keys
    }

    pub fn keys(&self) -> usize {
        self.sharers.len() + usize::from(self.credential != 0)
    }

    pub fn add_key(&mut self, credential: u64) {
        if !self.has_key(credential) {
            self.sharers.drain(..(self.sharers.len() + 1).saturating_sub(MAX_SHARERS));
            self.sharers.push(credential);
            self.excludes_new_keys = false;
        }
    }

    /// Returns false if no other key is left.
    pub fn remove_key(&mut self, credential: u64) -> bool {
        self.excludes_new_keys |= !self.has_key(credential);
        self.sharers.retain(|&sharer| sharer != credential);
        if self.credential == credential {
            let Some(heir) = self.sharers.pop() else { return false };
            self.credential = heir;
        }
        true
    }

    pub fn is_per_exit(&self) -> bool {
        self.exits_apart > Some(0)
    }

    pub fn last_exit(&self) -> Option<ExitId> {
        self.last.map(|last| last.exit)
    }

    /// Without a key a site can hardly count by anything but the address, so one request may try another exit.
    pub fn may_try(&self, exit: ExitId) -> bool {
        self.keys() == 0 && self.exits_apart.is_none() && self.last_exit().is_some_and(|last| last != exit)
    }

    /// A request has left by another exit than the last, and its answer will tell.
    pub fn note_other_exit(&mut self) {
        self.exits_apart.get_or_insert(0);
    }

    /// Weighs a reading from another exit than the last. Counts in lockstep seem to run together half of the time, so
    /// a sign that they are apart weighs double.
    pub fn compare_exits(&mut self, reading: &Reading, trend: Trend) {
        let Some(last) = self.last.filter(|last| last.exit != reading.exit) else { return };
        let vote = match trend {
            Trend::Apart | Trend::OtherLimit => 2,
            Trend::Fell(_) if !reading.overlaps(&last) => -1,
            _ => 0,
        };
        let votes = self.exits_apart.unwrap_or(0).saturating_add(vote);
        self.exits_apart = Some(votes.clamp(-TUNING.quota_max_votes_together, TUNING.quota_max_votes_apart));
    }

    pub fn join_exits(&mut self) {
        self.exits_apart = None;
    }

    pub fn has_limits_of(&self, report: &Report) -> bool {
        let mut pairs = self.windows.iter().zip(&report.quotas);
        pairs.all(|(window, quota)| quota.limit.is_none_or(|limit| limit.max(1) == window.limit))
    }

    pub fn trend(&self, reading: &Reading, report: &Report) -> Trend {
        if !self.has_limits_of(report) {
            return Trend::OtherLimit;
        }
        let counted = self.windows.iter().filter(|window| window.remaining.is_some());
        let (Some(last), Some(window)) = (&self.last, counted.max_by_key(|window| window.limit)) else {
            return Trend::Unclear;
        };
        reading.trend_since(last, window.limit, window.fastest_refill(), self.refill)
    }

    /// Whether a request by another key or exit than the last has surely left the same count as that did.
    pub fn is_tied_by_another(&self, reading: &Reading) -> bool {
        self.last.is_some_and(|last| !reading.overlaps(&last) && !is_same_sender(reading, &last))
    }

    pub fn difference(&self, reading: &Reading, trend: Trend) -> Difference {
        let Some(last) = &self.last else {
            let is_only_key = self.sharers.is_empty();
            return if is_only_key { Difference::Route } else { Difference::Key };
        };
        let is_other_key = last.credential != reading.credential;
        let is_other_exit = last.exit != reading.exit;
        let is_other_route = last.endpoint != reading.endpoint && trend != Trend::Unchanged;
        if is_other_route && trend == Trend::OtherLimit {
            Difference::Route
        } else if is_other_exit && self.is_per_exit() {
            Difference::Exit
        } else if is_other_key && self.has_key(reading.credential) && !self.sharers.is_empty() {
            Difference::Key
        } else if is_other_route {
            Difference::Route
        } else if is_other_exit && (!is_other_key || self.exits_apart.unwrap_or(0) >= 0) {
            Difference::Exit
        } else if !self.has_key(reading.credential) {
            Difference::Key
        } else if trend == Trend::OtherLimit {
            Difference::Route
        } else {
            Difference::Nothing
        }
    }

    pub fn note_gradual_refill(&mut self) {
        self.refill = Refill::Gradual;
    }

    /// By how much the count fell beyond the requests that were charged to it.
    fn uncharged_fall(&self, trend: Trend) -> u64 {
        let (Trend::Fell(fall) | Trend::Plunged(fall)) = trend else { return 0 };
        fall.saturating_sub(self.charged.wrapping_sub(self.answered_at_last).into())
    }

    /// Whether that is more than requests which overtook the last reading explain.
    pub fn is_spent_by_others(&self, trend: Trend) -> bool {
        self.last.is_some_and(|last| self.uncharged_fall(trend) > last.in_flight.into())
    }

    pub fn cost(&self, reading: &Reading, trend: Trend, was_charged: bool) -> Option<Cost> {
        if reading.is_refusal {
            return Some(Cost::Refused);
        }
        let Some(last) = &self.last else { return (reading.remaining == Some(0)).then_some(Cost::Refused) };
        match trend {
            Trend::Unchanged if is_same_sender(reading, last) || !self.is_per_exit() => {
                (reading.remaining > Some(0)).then_some(Cost::Free)
            }
            Trend::Fell(_) | Trend::Plunged(_) if was_charged || self.uncharged_fall(trend) > 0 => Some(Cost::Counted),
            _ => None,
        }
    }

    /// Returns the request's serial number.
    pub fn charge(&mut self, sent: Moment, slots: u32) -> u32 {
        if let Some(pace) = self.steady_pace(slots) {
            self.pacer.take(sent, pace, Moment::EPOCH);
        }
        for window in &mut self.windows {
            window.spend(slots);
        }
        self.charged = self.charged.wrapping_add(1);
        self.unanswered = self.unanswered.saturating_add(1);
        self.last_sent = sent;
        self.charged
    }

    pub fn on_answered(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    pub fn refund(&mut self) {
        self.windows.iter_mut().for_each(QuotaWindow::refund);
    }

    /// Takes the counts in `report`, less the requests that were charged after the one with this `serial`.
    pub fn read(&mut self, reading: &Reading, report: &Report, serial: Option<u32>, policy: &Policy) {
        self.unanswered = self.unanswered.min(reading.in_flight);
        if reading.sent < self.as_of && report.retry_after.is_none() {
            return;
        }
        let unseen = serial.map_or(reading.in_flight, |serial| self.charged.wrapping_sub(serial));
        let overtaken = self.last.filter(|last| reading.overlaps(last)).map(|last| reading.requests_since(&last));
        let evidence = Evidence {
            now: reading.heard,
            sent: reading.sent,
            was_counted: serial.is_some() && !reading.is_refusal && !reading.endpoint.form.is_often_free(),
            overtaken: overtaken.unwrap_or(0),
        };
        self.windows.truncate(report.quotas.len());
        for (position, quota) in report.quotas.iter().take(MAX_WINDOWS).enumerate() {
            let mut window = QuotaWindow::read(quota, self.windows.get(position), evidence, policy);
            if let (Some(0), Some(span)) = (window.remaining, report.retry_after) {
                window.resets_at = reading.heard + span.min(policy.max_hold);
            }
            window.spend(unseen.min(reading.in_flight));
            match self.windows.get_mut(position) {
                Some(known) => *known = window,
                None => self.windows.push(window),
            }
        }
        self.as_of = reading.sent;
        self.last = Some(self.last.map_or(*reading, |last| reading.following(&last)));
        self.answered_at_last = self.charged.wrapping_sub(self.unanswered);
    }

    pub fn ready_at(&self, slots: u32) -> Moment {
        let steady = self.steady_pace(slots).map_or(Moment::EPOCH, |pace| self.pacer.ready_at(pace));
        self.windows.iter().map(|window| window.ready_at(self.last_sent, slots)).fold(steady, Moment::max)
    }

    pub fn tightest(&self) -> Option<&QuotaWindow> {
        self.windows.iter().min_by_key(|window| std::cmp::Reverse(window.rate().interval()))
    }

    /// `None` once any window is past its free half.
    pub fn opening_rate(&self) -> Option<Rate> {
        self.windows.iter().try_fold(Rate::MAX, |least, window| Some(least.min(window.opening_rate()?)))
    }

    pub fn spent_until(&self) -> Option<Moment> {
        let spent = self.windows.iter().filter(|window| window.remaining == Some(0) && !self.is_per_exit());
        spent.map(|window| window.resets_at).max()
    }

    pub fn is_over(&self, now: Moment) -> bool {
        self.windows.iter().all(|window| window.resets_at <= now)
    }

    /// How many times the remainder of the most depleted window has halved.
    pub fn halvings(&self) -> u32 {
        self.windows.iter().filter_map(QuotaWindow::halvings).max().unwrap_or(0)
    }

    pub fn halve_remainders(&mut self) {
        for window in &mut self.windows {
            window.remaining = window.remaining.map(|remaining| remaining / 2);
        }
    }

    pub fn forget_sharers(&mut self) {
        self.sharers.clear();
    }

    pub fn save(&self, clock: ClockOffset) -> commitments::QuotaAccount {
        commitments::QuotaAccount {
            credential: self.credential,
            resource: self.resource,
            windows: self.windows.iter().map(|window| window.save(clock)).collect(),
            slot: self.pacer.save(clock),
            charged: self.charged,
            last_sent: clock.time(self.last_sent),
            as_of: clock.time(self.as_of),
            sharers: self.sharers.clone(),
            excludes_new_keys: self.excludes_new_keys,
            exits_apart: self.exits_apart,
        }
    }

    pub fn restore(stored: &commitments::QuotaAccount, clock: ClockOffset) -> Self {
        Self {
            sharers: stored.sharers.clone(),
            excludes_new_keys: stored.excludes_new_keys,
            exits_apart: stored.exits_apart,
            windows: stored.windows.iter().map(|window| QuotaWindow::restore(window, clock)).collect(),
            pacer: Pacer::restore(&stored.slot, clock),
            charged: stored.charged,
            as_of: clock.moment(stored.as_of),
            ..Self::new(stored.credential, stored.resource, clock.moment(stored.last_sent))
        }
    }

    /// For windows whose count the site does not give.
    fn steady_pace(&self, slots: u32) -> Option<Pace> {
        let uncounted = self.windows.iter().filter(|window| window.remaining.is_none());
        Some(Pace::new(uncounted.map(QuotaWindow::rate).reduce(Rate::min)?.times(TUNING.quota_steady_share), 1, slots))
    }
}

fn is_same_sender(a: &Reading, b: &Reading) -> bool {
    a.credential == b.credential && a.exit == b.exit
}

const MAX_WINDOWS: usize = 8;
const MAX_SHARERS: usize = 16;
